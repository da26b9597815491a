"""Where the table is, among the titles, empty rows and totals that people put around it."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from difflib import get_close_matches
from itertools import chain
from typing import NamedTuple

import polars as pl

from nearkin.explanations.wording import series
from nearkin.files.options import LINE, BadFile, quoted

HEADER_WITHIN = 100  # rows from the top
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|totale|totaal|suma):?", re.IGNORECASE)
_UNIT = re.compile(r"(?!(n/?a|nan|null|none)$)\D{1,12}[23]?[)\]]?", re.IGNORECASE)


class Header(NamedTuple):
    """The likeliest header among some rows. The greater of two is the more convincing."""

    names_found: int
    rows_as_wide: int
    width: int
    position: int


def plain(name: str) -> str:
    """A column's name without the case, spacing and width of letters, which people do not keep."""
    return re.sub(r"[\s_\-]+", "", unicodedata.normalize("NFKC", name).casefold())


def find_header(rows: Sequence[Sequence[str]], expected: Collection[str]) -> Header:
    """The first full row that holds the most of the `expected` names."""
    wanted = {plain(name) for name in expected}
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    if not any(filled):
        return Header(0, 0, 0, 0)
    fullest = max(filled)
    found = [len(wanted.intersection(map(plain, row))) if wanted else 0 for row in rows]
    position = max(range(len(rows)), key=lambda at: (found[at], 2 * filled[at] > fullest, -at))
    width = len(rows[position])
    as_wide = sum(len(row) == width for row in rows[position:]) if width > 1 else 0
    return Header(found[position], as_wide, width, position)


def match_columns(
    header: Sequence[str], wanted: Iterable[str], optional: Collection[str], keep_others: bool
) -> dict[str, int]:
    """The position of each column to read, in the file's order, under the name that was asked for."""
    names = [name.strip() or f"column {at + 1}" for at, name in enumerate(header)]
    exact, similar = dict[str, list[int]](), dict[str, list[int]]()
    for at, name in enumerate(names):
        exact.setdefault(name, []).append(at)
        similar.setdefault(plain(name), []).append(at)
    wanted = list(wanted)
    claimed = {at for name in wanted for at in exact.get(name, [])}
    taken: dict[int, str] = {}
    missing = []
    for name in wanted:
        places = exact.get(name) or [at for at in similar.get(plain(name), []) if at not in claimed]
        taken.update(dict.fromkeys(places, name))
        if not places and name not in optional:
            missing.append(name)
    if missing:
        raise BadFile(_missing(missing, [name for at, name in enumerate(names) if at not in taken]))
    if keep_others:
        taken = dict(enumerate(names)) | taken
    for name, count in Counter(taken.values()).items():
        if count > 1:
            raise BadFile(f"{count} columns are called {quoted(name)}. Rename or delete the extra ones.")
    return {taken[at]: at for at in sorted(taken)}


def _missing(missing: list[str], unused: list[str]) -> str:
    problem = f"there is no column called {listed(missing, 'or')}."
    by_plain = {plain(name): name for name in unused}
    for name in missing:
        if near := get_close_matches(plain(name), by_plain, n=1):
            return f"{problem} Is {quoted(by_plain[near[0]])} meant for {quoted(name)}? The names must match."
    return f"{problem} Left unmatched: {listed(unused, 'and')}." if unused else problem


def listed(names: Sequence[str], joiner: str, most: int = 6) -> str:
    return series([quoted(name) for name in names], most, joiner)


def grid_of(rows: list[list[str]], lines: Iterable[int], width: int) -> pl.DataFrame:
    """Rows of text as a frame whose columns are named by position. Each row must be `width` wide."""
    numbers = list(lines)
    if set(map(len, rows)) != {width}:
        kept = [at for at, row in enumerate(rows) if "".join(row).strip()]
        for at in kept:
            row = rows[at]
            if len(row) < width or "".join(row[width:]).strip():
                remedy = (
                    "Complete or delete it."
                    if len(row) < width
                    else "Put quotes around cells that hold the separator."
                )
                raise BadFile(
                    f"this row starts with {quoted(row[0])} and has {len(row)} of the header's "
                    f"{width} cells. {remedy}",
                    numbers[at],
                )
        rows, numbers = [rows[at][:width] for at in kept], [numbers[at] for at in kept]
    grid = pl.DataFrame(rows, schema={str(at): pl.String for at in range(width)}, orient="row")
    return grid.with_columns(pl.Series(LINE, numbers, pl.Int64))


def numbered(grid: pl.DataFrame, first: int) -> pl.DataFrame:
    return grid.with_columns(pl.int_range(first, first + len(grid), dtype=pl.Int64).alias(LINE))


def without_empty_rows(grid: pl.DataFrame) -> pl.DataFrame:
    """Trim the cells, turn empty ones to null, and drop the rows that have nothing else."""
    grid = trimmed(grid)
    return grid.filter(pl.any_horizontal(pl.exclude(LINE).is_not_null()))


def trimmed(grid: pl.DataFrame) -> pl.DataFrame:
    return grid.with_columns(pl.col(pl.String).str.strip_chars().replace("", None))


def without_extras(grids: Iterator[pl.DataFrame], note: Callable[[str], None]) -> Iterator[pl.DataFrame]:
    """The rows of data, without the units above them and the totals below."""
    for first in grids:
        yield from _without_total(chain([_without_units(first, note)], grids), note)


def _without_units(grid: pl.DataFrame, note: Callable[[str], None]) -> pl.DataFrame:
    """Drop a first row that has nothing but a unit here and there, each above a column of figures."""
    if len(grid) < 3 or grid.width < 3:
        return grid
    filled = [column for column in grid.drop(LINE).head(20) if column[0] is not None]
    if not all(_UNIT.fullmatch(each[0]) and _are_figures(each[1:].drop_nulls()) for each in filled):
        return grid
    note(f"skipped the row of units at line {grid[LINE][0]}")
    return grid[1:]


def _are_figures(cells: pl.Series) -> bool:
    return len(cells) > 0 and bool(cells.str.contains(r"^[-+(\p{Sc}]*[0-9][-0-9.,'/: eE%)]*$").all())


def _without_total(grids: Iterator[pl.DataFrame], note: Callable[[str], None]) -> Iterator[pl.DataFrame]:
    """Drop a last row that says "Total" and otherwise holds only figures."""
    held = next(grids)
    for grid in grids:
        if len(grid):
            yield held
            held = grid
    if len(held):
        *row, line = held.row(-1)
        label, *others = [cell for cell in row if cell is not None]
        # A category may be called "total" too, and then it appears above as well.
        alone = (held[:, row.index(label)] == label).sum() == 1
        if _TOTAL.fullmatch(label) and alone and all(re.search(r"\d", cell) for cell in others):
            note(f"skipped the row of totals at line {line}")
            held = held.head(-1)
    yield held
