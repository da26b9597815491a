"""Numbers as people write them, read once with a decimal point and once with a decimal comma."""

import polars as pl

_CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|(?:USD|EUR|GBP|CHF) ?)"
_WRITTEN = (
    rf"^(?P<sign>[-+(])?\s*(?P<currency>{_CURRENCY})?\s*(?P<inner>[-+(])?"
    r"(?P<digits>[0-9](?:[0-9.,' ]*[0-9.])?|[.,][0-9]+)(?P<exponent>[eE][-+]?[0-9]+)?"
    r"\s*(?P<unit>[%\p{Sc}]|[\p{L}°][\p{L}/.]{0,7}[23]?)?(?P<end>[-)])?$"
)
# These multiply the number, or make a rank of it, so they cannot be dropped as a unit can.
_NOT_UNITS = ["k", "K", "M", "B", "bn", "mn", "st", "nd", "rd", "th"]
_GROUP_OR_DECIMALS = r"^[-+]?[1-9][0-9]{0,2}\.[0-9]{3}$"


def read_numbers(cells: pl.Series) -> pl.DataFrame:
    """Each cell's value under "." and "," as the decimal mark (null where there is none), and its unit."""
    frame = pl.DataFrame({"cell": cells, "plain": cells.cast(pl.Float64, strict=False)})
    cell, plain = pl.col("cell"), pl.col("plain")
    if frame["plain"].null_count() == cells.null_count():
        point = pl.when(plain.is_finite()).then(plain)
        comma = (
            pl.when(~cell.str.contains(".", literal=True))
            .then(point)
            .when(cell.str.contains(_GROUP_OR_DECIMALS))
            .then((plain * 1000).round())
        )
        return frame.select(point.alias("."), comma.alias(","), unit=pl.lit(None, pl.String))

    tidy = cell.str.normalize("NFKC").str.replace_many(["\u2212", "\u2013", "\u2019"], ["-", "-", "'"])
    parts = frame.select(tidy.str.extract_groups(_WRITTEN)).unnest("cell")
    signs = pl.concat_str("sign", "inner", "end", ignore_nulls=True)
    unit = pl.concat_str(pl.col("currency").str.strip_chars(), "unit", ignore_nulls=True)
    sign = signs.replace_strict({"": 1.0, "+": 1.0, "-": -1.0, "()": -1.0}, default=None)
    # Shifting the exponent, unlike dividing, gives the very number that a spreadsheet holds for 12.3%.
    exponent = pl.when(unit == "%").then(pl.lit("e-2")).otherwise(pl.col("exponent").fill_null(""))
    usable = ~pl.col("unit").is_in(_NOT_UNITS).fill_null(False)

    def under(mark: str, group: str) -> pl.Expr:
        thousands = rf"[1-9][0-9]{{0,2}}(?:[{group}' ][0-9]{{3}})+"
        lakhs = rf"[1-9][0-9]?(?:[{group}][0-9]{{2}})+[{group}][0-9]{{3}}"
        digits = pl.col("digits")
        bare = digits.str.replace_all(f"[{group}' ]", "").str.replace(",", ".", literal=True)
        value = sign * (bare + exponent).cast(pl.Float64, strict=False)
        fits = digits.str.contains(rf"^(?:[0-9]*|{thousands}|{lakhs})(?:[{mark}][0-9]*)?$")
        return pl.when(fits & usable & value.is_finite()).then(value).alias(mark)

    return parts.select(under(".", ","), under(",", "."), unit=unit.replace("", None))


def is_currency(unit: pl.Expr) -> pl.Expr:
    return unit.str.contains(f"^{_CURRENCY}$")


def are_codes(cells: pl.Series) -> bool:
    """Whether digits are there to be kept: a leading zero, or more of them than a number can hold."""
    return bool(cells.str.contains(r"^(?:0[0-9]{2,}|[0-9]{17,})$").any())
