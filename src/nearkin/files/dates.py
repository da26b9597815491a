"""Dates as people write them, read once with the day first and once with the month first."""

import polars as pl

_MONTHS = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
]
_MONTH_NUMBERS = {
    spelling: str(number) for number, name in enumerate(_MONTHS, 1) for spelling in (name, name[:3], name[:4])
}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_CLOCK = (
    r"(?:(?:t|,? +(?:at )?)(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt)?(?:(?P<east>[-+])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?)?"
)
_STAMP = f"^{_WEEKDAY}(?P<date>.+?){_CLOCK}$"
_DAY = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_CERTAIN = [
    r"^(?P<year>\d{4})[-/.年] ?(?P<month>\d{1,2}|[a-z]{3})[-/.月] ?(?P<day>\d{1,2})日?$",
    r"^(?P<year>(?:19|20)\d\d)-(?P<month>\d\d)(?P<day>)$",
    r"^(?P<day>\d{1,2})\. ?(?P<month>\d{1,2})\. ?(?P<year>\d{4})$",
    r"^(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)$",
    rf"^{_DAY}\.?[- /]?(?P<month>[a-z]{{3,9}})\.?,?[- /]?{_YEAR}$",
    rf"^(?P<month>[a-z]{{3,9}})\.?[- ]{_DAY},?[- ]{_YEAR}$",
]
_EITHER_WAY = [
    rf"^(?P<day>\d{{1,2}})/(?P<month>\d{{1,2}})/{_YEAR}$",
    r"^(?P<day>\d{1,2})-(?P<month>\d{1,2})-(?P<year>\d{4})$",
]
# Only where a date is expected, since these are numbers too.
_PACKED = r"^(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)$"
_SERIAL = r"^[1-7]\d{4}(?:\.\d+)?$"
_SERIAL_OF_1970 = 25_569


def read_dates(cells: pl.Series, expected: bool) -> pl.DataFrame:
    """Each cell's moment under "dmy" and "mdy", null where there is none. Offsets are turned to UTC."""
    if cells.str.contains(r"^\d{4}-\d\d-\d\d$").all():
        days = cells.str.to_datetime("%Y-%m-%d", time_unit="us", strict=False)
        return pl.DataFrame({"dmy": days, "mdy": days})

    tidy = cells.str.normalize("NFKC").str.to_lowercase()
    parts = tidy.str.extract_groups(_STAMP).struct.unnest()
    certain = [_day(parts["date"], pattern) for pattern in _CERTAIN + [_PACKED] * expected]
    if expected:
        serial = pl.when(pl.col("date").str.contains(_SERIAL)).then(
            pl.col("date").cast(pl.Float64, strict=False)
        )
        seconds = ((serial - _SERIAL_OF_1970) * 86_400).round().cast(pl.Int64)
        certain.append(parts.select((seconds * 1_000_000).cast(pl.Datetime("us"))).to_series())
    return parts.select(
        (
            pl.coalesce(*certain, *(_day(parts["date"], pattern, swap) for pattern in _EITHER_WAY))
            + _time_of_day()
        ).alias(order)
        for order, swap in (("dmy", False), ("mdy", True))
    )


def _day(dates: pl.Series, pattern: str, swap: bool = False) -> pl.Series:
    year = pl.col("year")
    century = pl.when(year.str.len_bytes() == 4).then(pl.lit("")).when(year < "50").then(pl.lit("20"))
    month, day = pl.col("month").replace(_MONTH_NUMBERS), pl.col("day").replace("", "1")
    if swap:
        month, day = day, month
    spelled = pl.concat_str(century.otherwise(pl.lit("19")) + year, month, day, separator="-")
    parts = dates.str.extract_groups(pattern).struct.unnest()
    return parts.select(spelled.str.to_datetime("%Y-%m-%d", time_unit="us", strict=False)).to_series()


def _time_of_day() -> pl.Expr:
    def count(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Int64, strict=False).fill_null(0)

    half = pl.col("half")
    hour = pl.when(half.is_null()).then(count("hour")).otherwise(count("hour") % 12 + 12 * (half == "pm"))
    zone = (60 * count("zone_hour") + count("zone_minute")) * pl.when(pl.col("east") == "-").then(
        -1
    ).otherwise(1)
    fraction = pl.col("fraction").str.pad_end(6, "0").str.head(6).cast(pl.Int64, strict=False).fill_null(0)
    since_midnight = pl.duration(
        hours=hour,
        minutes=count("minute") - zone,
        seconds=count("second"),
        microseconds=fraction,
        time_unit="us",
    )
    return pl.when((count("hour") <= 24) & (count("minute") < 60) & (count("second") <= 60)).then(
        since_midnight
    )
