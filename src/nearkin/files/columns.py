"""From cells of text to typed columns: what each column holds, and which way its values are written."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import polars as pl

from nearkin.files.dates import read_dates
from nearkin.files.numbers import are_codes, is_currency, read_numbers
from nearkin.files.options import LINE, BadFile, Kind, ReadOptions, quoted

# These mean "blank" among numbers and dates. Among words they are words.
_BLANK = r"(?i)^(?:n/?a|n\.a\.|nan|nat|null|none|missing|unknown|\\N|[-\u2013\u2014?.]+|#[a-z/0_]+[!?]?)$"
_SAMPLE = 2_000
# A column of figures with one odd value in this many has a typo; with more, it holds categories.
_VALUES_PER_TYPO = 10


@dataclass
class _Convention:
    """A choice between two ways of writing, settled by the values that can be read only one way."""

    ways: tuple[str, str]
    stated: str | None
    question: str
    shown: dict[str, set[str]] = field(default_factory=dict)
    doubts: dict[str, tuple[str, int]] = field(default_factory=dict)

    def observe(self, cells: pl.Series, readings: pl.DataFrame, lines: pl.Series) -> None:
        one, other = (readings[way] for way in self.ways)
        shown = self.shown.setdefault(cells.name, set())
        for way, this, that in zip(self.ways, (one, other), (other, one), strict=True):
            if (this.is_not_null() & that.is_null()).any():
                shown.add(way)
        if cells.name not in self.doubts and len(differing := (one != other).arg_true()):
            self.doubts[cells.name] = cells[differing[0]], lines[differing[0]]

    def values(self, name: str, readings: pl.DataFrame, usual: Callable[[str], str | None]) -> pl.Series:
        if self.stated:
            return readings[self.stated]
        if name not in self.doubts:
            return readings[self.ways[0]].fill_null(readings[self.ways[1]])
        cell, line = self.doubts[name]
        ways = self.shown[name] or set().union(*self.shown.values()) or set(filter(None, [usual(cell)]))
        if len(ways) != 1:
            mixed = " The column is written both ways." if self.shown[name] else ""
            raise BadFile(f"{quoted(cell)} in column {quoted(name)} {self.question}{mixed}", line)
        # Remembered, so that a later block that says otherwise is refused rather than read differently.
        self.shown[name] = ways
        return readings[next(iter(ways))]


class Converter:
    """Types the blocks of one file alike. A column with no kind gets one from the first block."""

    def __init__(
        self,
        kinds: Mapping[str, Kind | None],
        options: ReadOptions,
        separator: str | None,
        note: Callable[[str], None],
    ) -> None:
        self._kinds = dict(kinds)
        self._guessed: set[str] = set()
        self._separator, self._note = separator, note
        self._units: dict[str, str | None] = {}
        self._conventions = {
            "number": _Convention(
                (".", ","),
                options.decimal,
                "may have decimals or thousands. Name the decimal mark: --decimal . or --decimal ,",
            ),
            "date": _Convention(
                ("dmy", "mdy"),
                options.dates,
                "may have the day or the month first. Pass --dates dmy or --dates mdy.",
            ),
        }

    def convert(self, block: pl.DataFrame) -> pl.DataFrame:
        lines = block[LINE]
        done: dict[str, pl.Series] = {}
        pending = []
        for column in block.drop(LINE):
            name = column.name
            if (typed := _already_typed(column, self._kinds.get(name), lines)) is not None:
                done[name] = typed
                continue
            cells = _as_text(column)
            if (kind := self._kinds.get(name)) is None:
                kind = self._kinds[name] = _kind_of(cells)
                self._guessed.add(name)
            if kind == "text":
                done[name] = cells
                continue
            cells = _without_blanks(cells)
            readings = (
                read_dates(cells, True) if kind == "date" else self._in_one_unit(name, read_numbers(cells))
            )
            self._conventions[kind].observe(cells, readings, lines)
            pending.append((kind, cells, readings))
        # Only now has every column had its say on how the file is written.
        for kind, cells, readings in pending:
            usual = self._usual_mark if kind == "number" else lambda cell: None
            values = self._conventions[kind].values(cells.name, readings, usual)
            done[cells.name] = self._checked(cells, values, f"a {kind}", lines)
        return pl.DataFrame({name: done[name] for name in block.columns if name != LINE})

    def _usual_mark(self, cell: str) -> str | None:
        """Files are separated by semicolons where the comma is the decimal mark, and by commas where not."""
        if self._separator == "," or "$" in cell or (self._separator != ";" and "," not in cell):
            return "."
        return None

    def _in_one_unit(self, name: str, readings: pl.DataFrame) -> pl.DataFrame:
        """Unread the numbers in another unit than most. A currency sign may be left off."""
        unit = pl.col("unit")
        if name not in self._units:
            read = readings.filter(pl.coalesce(".", ",").is_not_null())
            if read.is_empty():
                return readings
            signs = read.filter(is_currency(unit))
            self._units[name] = common = (signs if len(signs) else read)["unit"].mode().sort()[0]
            if common and common != "%" and signs.is_empty():
                self._note(f"read column {quoted(name)} as numbers, without the unit {quoted(common)}")
        expected = pl.lit(self._units[name], pl.String)
        alike = unit.eq_missing(expected) | (unit.is_null() & is_currency(expected))
        alike |= expected.is_null() & is_currency(unit)
        return readings.select(pl.when(alike).then(pl.nth(0, 1)).name.keep())

    def _checked(self, cells: pl.Series, values: pl.Series, expected: str, lines: pl.Series) -> pl.Series:
        if values.null_count() == cells.null_count():
            return values
        at = (values.is_null() & cells.is_not_null()).arg_true()[0]
        name = cells.name
        if unit := self._units.get(name):
            expected += f" in {quoted(unit)}"
        remedy = f", or pass --category {quoted(name)}" if name in self._guessed else ""
        raise BadFile(
            f"{quoted(cells[at])} in column {quoted(name)} is not {expected}. "
            f"Correct or empty the cell{remedy}.",
            lines[at],
        )


def _already_typed(column: pl.Series, kind: Kind | None, lines: pl.Series) -> pl.Series | None:
    """A Parquet column that holds what is wanted, in the type that text would have been read to."""
    dtype = column.dtype
    if dtype.is_nested() or dtype == pl.Binary:
        raise BadFile(
            f"column {quoted(column.name)} holds {dtype}, not single values. Leave it out with --drop."
        )
    if dtype == pl.Duration and kind in (None, "number"):
        return column.dt.total_seconds(fractional=True)
    if (dtype.is_numeric() and kind in (None, "number")) or (dtype == pl.Boolean and kind == "number"):
        numbers = column.cast(pl.Float64).fill_nan(None)
        if len(infinite := numbers.is_infinite().arg_true()):
            raise BadFile(
                f"column {quoted(column.name)} is infinite. Correct or empty the cell.", lines[infinite[0]]
            )
        return numbers
    if dtype in (pl.Date, pl.Datetime) and kind in (None, "date"):
        return column.dt.epoch("us").cast(pl.Datetime("us"))
    return None


def _as_text(column: pl.Series) -> pl.Series:
    if column.dtype.is_float():
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if column.dtype != pl.String:
        return column.cast(pl.String)
    if (column.str.len_bytes() == column.str.len_chars()).all():
        return column
    return column.str.normalize("NFC").str.replace_all("[\u00a0\u202f]", " ")


def _without_blanks(cells: pl.Series) -> pl.Series:
    blank = cells.str.contains(_BLANK)
    return cells.clone().scatter(blank.arg_true(), None) if blank.any() else cells


def _kind_of(cells: pl.Series) -> Kind:
    distinct = _without_blanks(cells.unique(maintain_order=True)).drop_nulls()
    if distinct.is_empty():
        return "text" if cells.count() else "number"
    sample = distinct.gather_every(-(-len(distinct) // _SAMPLE))

    def nearly_all(count: int) -> bool:
        return (len(sample) - count) * _VALUES_PER_TYPO <= count

    numbers = read_numbers(sample).filter(pl.coalesce(".", ",").is_not_null())
    # 1a, 1b and 2a are names, though each could be a number and a unit. Many such are mixed units.
    one_unit = numbers.filter(~is_currency(pl.col("unit")).fill_null(False))["unit"].n_unique() <= 1
    if nearly_all(len(numbers)) and (one_unit or _mostly_one_unit(numbers)):
        return "text" if are_codes(distinct) else "number"
    if sample.str.contains(r"\d\d").any():
        dates = read_dates(sample, False).select(pl.coalesce("dmy", "mdy")).to_series()
        if nearly_all(dates.count()):
            return "date"
    return "text"


def _mostly_one_unit(numbers: pl.DataFrame) -> bool:
    commonest = numbers["unit"].value_counts(sort=True)["count"][0]
    return bool(commonest >= _VALUES_PER_TYPO and 2 * commonest >= len(numbers))
