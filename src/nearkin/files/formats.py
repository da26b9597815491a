"""Each format as a header and blocks of cells, named by position, with their line numbers."""

import csv
import io
import json
import re
import zipfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import IO, Any, NamedTuple

import polars as pl

from nearkin.files.layout import (
    HEADER_WITHIN,
    find_header,
    grid_of,
    listed,
    numbered,
    plain,
    trimmed,
    without_empty_rows,
    without_extras,
)
from nearkin.files.options import BadFile, ReadOptions, quoted

BLOCK_CELLS = 400_000
SEPARATORS = ",;\t|"
LARGEST_WORKBOOK = 2 << 30  # bytes, unpacked


class Sheet(NamedTuple):
    header: list[str]
    blocks: Iterator[pl.DataFrame]
    separator: str | None = None
    counted_in: str = "line"
    height: int | None = None


class Request(NamedTuple):
    expected: Collection[str]
    options: ReadOptions
    note: Callable[[str], None]


def open_sheet(stream: io.BufferedReader, request: Request) -> Sheet:
    """Tell the format from the first bytes, which serves standard input and misnamed files alike."""
    start = stream.peek(256)
    if start.startswith(b"PAR1"):
        return _parquet(_seekable(stream))
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return _workbook(_seekable(stream), request)
    encoding = request.options.encoding
    text = decoded(stream, encoding)
    with text_errors(encoding):
        top = list(islice(text, HEADER_WITHIN))
    if any("\0" in line for line in top[:1]):
        raise BadFile("this is not a table in text. If it was saved as Unicode text, pass --encoding utf-16.")
    is_json = re.search(r'(?m)^\s*(\[\s*)?\{\s*"[^"]', "".join(top[:3]))
    return _json(top, text, request) if is_json else _delimited(top, text, request)


def decoded(stream: IO[bytes], encoding: str) -> io.TextIOWrapper:
    try:
        return io.TextIOWrapper(stream, "utf-8-sig" if plain(encoding) == "utf8" else encoding, newline="")
    except LookupError:
        raise BadFile(f"{quoted(encoding)} is not an encoding. Try utf-8, cp1252 or utf-16.") from None


def _seekable(stream: io.BufferedReader) -> IO[bytes]:
    return stream if stream.seekable() else io.BytesIO(stream.read())


def _block_rows(width: int) -> int:
    return max(100, BLOCK_CELLS // max(width, 8))


@contextmanager
def text_errors(encoding: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise BadFile(
            f"this is not {encoding.upper()} text. Save it as CSV UTF-8, "
            "or name its encoding, as in --encoding cp1252 or --encoding utf-16."
        ) from None


def _delimited(top: list[str], rest: Iterator[str], request: Request) -> Sheet:
    def sample(separator: str) -> list[list[str]]:
        try:
            return list(csv.reader(top, delimiter=separator, skipinitialspace=True))
        except csv.Error:
            return []

    headers = {separator: find_header(sample(separator), request.expected) for separator in SEPARATORS}
    separator = max(SEPARATORS, key=lambda each: headers[each][:3])
    if not headers[separator].width:
        raise BadFile("the file is empty, or is not a table.")
    header, *below = sample(separator)[headers[separator].position :]
    while not header[-1].strip() and not any("".join(row[len(header) - 1 :]).strip() for row in below):
        header.pop()

    def blocks() -> Iterator[pl.DataFrame]:
        lines = chain(top, rest)
        above = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        for _ in range(headers[separator].position + 1):
            next(above)
        line = above.line_num + 1
        with text_errors(request.options.encoding):
            while some := list(islice(lines, _block_rows(len(header)))):
                grid, taken = _regular(some, line, separator, len(header)), len(some)
                if grid is None:
                    grid, taken = _irregular(some, lines, line, separator, len(header))
                yield without_empty_rows(grid)
                line += taken

    return Sheet(header, without_extras(blocks(), request.note), separator)


def _regular(lines: list[str], first: int, separator: str, width: int) -> pl.DataFrame | None:
    """Lines that each hold `width` simple cells, which Polars splits many times faster."""
    text = "".join(lines)
    if text.count(separator) != (width - 1) * len(lines):
        return None
    # With that many separators, a row is short only if another is long, and Polars refuses a long one.
    schema = {str(at): pl.String for at in range(width)}
    try:
        grid = pl.read_csv(
            text.encode(), has_header=False, separator=separator, schema=schema, quote_char=None
        )
    except pl.exceptions.PolarsError:
        return None
    if len(grid) != len(lines):
        return None
    for column in grid if '"' in text else ():
        if column.str.contains('"', literal=True).any():
            if not column.str.contains(r'^(?:"[^"]*"|[^"]*)$').all():
                return None
            grid = grid.with_columns(column.str.strip_chars('"'))
    return numbered(grid, first)


def _irregular(
    lines: list[str], following: Iterator[str], first: int, separator: str, width: int
) -> tuple[pl.DataFrame, int]:
    """Any lines, and how many were taken, since the last row may run on into those that follow."""
    # Strict, because otherwise a quote that is never closed swallows the rows after it.
    reader = csv.reader(chain(lines, following), delimiter=separator, skipinitialspace=True, strict=True)
    rows, starts = [], []
    try:
        while reader.line_num < len(lines):
            starts.append(first + reader.line_num)
            rows.append(next(reader))
    except csv.Error as error:
        problem = f"a cell's quotation marks do not pair up, or it is too long ({error})."
        raise BadFile(problem, starts[-1]) from None
    return grid_of(rows, starts, width), reader.line_num


def _spelled(cell: Any) -> str:
    """A typed cell as text that reads only one way."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, float):
        if cell.is_integer() and abs(cell) < 1e16:
            return str(int(cell))
        text = repr(cell)
        return text + "0" if text[-4:-3] == "." else text  # 1.234 could be a thousand and more
    if isinstance(cell, bool | dict | list):
        return json.dumps(cell)
    return "" if cell is None else str(cell)


def _value_of_each_line(lines: Iterator[str]) -> Iterator[Any]:
    for text in lines:
        try:
            yield json.loads(text) if text.strip() else {}
        except (ValueError, RecursionError):
            yield None


def _values_of_an_array(lines: Iterator[str]) -> Iterator[Any]:
    try:
        return iter(json.loads("".join(lines)))
    except (json.JSONDecodeError, RecursionError) as error:
        raise BadFile(f"this is not a whole JSON array ({error}).") from None


def _json(top: list[str], rest: Iterator[str], request: Request) -> Sheet:
    is_array = "".join(top).lstrip().startswith("[")
    values = _values_of_an_array if is_array else _value_of_each_line

    def records() -> Iterator[tuple[int, dict[str, Any]]]:
        with text_errors(request.options.encoding):
            for line, record in enumerate(values(chain(top, rest)), 1):
                if not isinstance(record, dict):
                    raise BadFile(
                        "this is not one JSON object. Give one for each line, or one array of them.",
                        line,
                    )
                if record:
                    yield line, record

    remaining = records()
    first = list(islice(remaining, 10_000))
    header = list(dict.fromkeys(key for _, record in first for key in record))
    known = set(header)

    def blocks() -> Iterator[pl.DataFrame]:
        everything = chain(first, remaining)
        while block := list(islice(everything, _block_rows(len(header)))):
            for line, record in block:
                if not known.issuperset(record):
                    late = quoted(min(record.keys() - known))
                    raise BadFile(f"the key {late} is new. Give it to the first line too, as null.", line)
            rows = [[_spelled(record.get(key)) for key in header] for _, record in block]
            yield trimmed(grid_of(rows, (line for line, _ in block), len(header)))

    return Sheet(header, blocks(), counted_in="record" if is_array else "line")


def _worksheets(stream: IO[bytes], chosen: str | None) -> dict[str, Any]:
    """The sheet called `chosen`, or else all that are visible."""
    import python_calamine as calamine

    try:
        parts = zipfile.ZipFile(stream).infolist() if zipfile.is_zipfile(stream) else []
        if sum(part.file_size for part in parts) > LARGEST_WORKBOOK:
            raise BadFile("this workbook unpacks to more than 2 GB. Save the table as CSV.")
        stream.seek(0)
        book = calamine.CalamineWorkbook.from_filelike(stream)
        sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == calamine.SheetTypeEnum.WorkSheet]
        if chosen is None:
            names = [sheet.name for sheet in sheets if sheet.visible == calamine.SheetVisibleEnum.Visible]
        elif not (names := [sheet.name for sheet in sheets if plain(sheet.name) == plain(chosen)]):
            raise BadFile(f"there is no sheet {quoted(chosen)}, only {listed(book.sheet_names, 'and')}.")
        return {name: book.get_sheet_by_name(name, load_merged_cells=True) for name in names}
    except (calamine.CalamineError, zipfile.BadZipFile) as error:
        raise BadFile(f"this is not a workbook that can be read ({error}). Save it as xlsx or CSV.") from None


def _rows_of(sheet: Any, count: int | None = None) -> Iterator[list[str]]:
    rows = sheet.to_python(True, count)
    top, left = sheet.start or (0, 0)
    # A cell merged down over several rows belongs to each, though only the first stores it.
    for (first, column), (last, _) in sheet.merged_cell_ranges or ():
        if first >= top and 0 <= column - left < sheet.width:
            for row in rows[first - top + 1 : last - top + 1]:
                row[column - left] = rows[first - top][column - left]
    return ([_spelled(cell) for cell in row] for row in rows)


def _workbook(stream: IO[bytes], request: Request) -> Sheet:
    sheets = _worksheets(stream, request.options.sheet)
    headers = {
        name: find_header(list(_rows_of(sheet, HEADER_WITHIN)), request.expected)
        for name, sheet in sheets.items()
        if sheet.start
    }
    if not headers:
        raise BadFile("the workbook is empty.")
    name = max(headers, key=lambda each: headers[each][:2])
    sheet, (found, _, _, position) = sheets[name], headers[name]
    if found and len(rivals := [each for each in headers if headers[each].names_found == found]) > 1:
        raise BadFile(f"the sheets {listed(rivals, 'and')} hold these columns. Choose one with --sheet.")
    rows = islice(_rows_of(sheet), position, None)
    header = next(rows)

    def blocks() -> Iterator[pl.DataFrame]:
        line = sheet.start[0] + position + 2
        while block := list(islice(rows, _block_rows(len(header)))):
            yield without_empty_rows(grid_of(block, range(line, line + len(block)), len(header)))
            line += len(block)

    return Sheet(header, without_extras(blocks(), request.note), None, "row", sheet.height - position - 1)


@contextmanager
def parquet_errors() -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise BadFile(f"this Parquet file is damaged ({str(error).splitlines()[0]}).") from None


def _parquet(stream: IO[bytes]) -> Sheet:
    with parquet_errors():
        scan = pl.scan_parquet(stream)
        header = scan.collect_schema().names()
        height = scan.select(pl.len()).collect().item()
    by_position = scan.select(pl.nth(at).alias(str(at)) for at in range(len(header))).with_columns(
        pl.col(pl.Categorical, pl.Enum, pl.Null).cast(pl.String)
    )
    rows = _block_rows(len(header))

    def blocks() -> Iterator[pl.DataFrame]:
        # A slice decodes whole row groups, so take several blocks' worth at a time.
        for start in range(0, height, 8 * rows):
            with parquet_errors():
                part = by_position.slice(start, 8 * rows).collect()
            yield from trimmed(numbered(part, start)).iter_slices(rows)

    return Sheet(header, blocks(), counted_in="row", height=height)
