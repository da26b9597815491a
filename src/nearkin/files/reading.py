"""Read a table from a file or from standard input, whole or a block at a time."""

import codecs
import io
import sys
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from nearkin.files.columns import Converter
from nearkin.files.formats import Request, open_sheet
from nearkin.files.layout import match_columns
from nearkin.files.options import LINE, BadFile, Kind, ReadOptions

STANDARD_INPUT = "-"

Source = str | Path | bytes


class FileNote(UserWarning):
    """Something about a file that was understood, and that its owner should still hear of."""


def name_of(source: Source) -> str:
    if isinstance(source, bytes):
        return "the table"
    return "standard input" if str(source) == STANDARD_INPUT else str(source)


def opened(source: Source) -> io.BufferedReader:
    if isinstance(source, bytes):
        return io.BufferedReader(io.BytesIO(source))
    piped = str(source) == STANDARD_INPUT
    return open(sys.stdin.fileno() if piped else source, "rb", closefd=not piped)


def _size_of(stream: io.BufferedReader) -> int:
    if not stream.seekable():
        return 0
    start, size = stream.tell(), stream.seek(0, io.SEEK_END)
    stream.seek(start)
    return size


class TableReader:
    """One pass over a CSV, TSV, JSON Lines, Parquet or workbook file.

    Parameters
    ----------
    source : path, "-" for standard input, or the bytes of a file
    columns : mapping of str to kind or None
        The columns to find, whatever their case and spacing in the file, and what each holds.
        None leaves that to the values.
    options : ReadOptions
    optional : names among `columns` that the file may lack
    skip : names among `columns` that must be there, and are not read
    others : bool
        Whether to read the remaining columns too.

    Columns come back as Float64, Datetime or String, with null for a blank.
    Every problem is a ValueError that names the file, and the line where there is one.
    """

    def __init__(
        self,
        source: Source,
        columns: Mapping[str, Kind | None],
        options: ReadOptions | None = None,
        *,
        optional: Collection[str] = (),
        skip: Collection[str] = (),
        others: bool = False,
    ) -> None:
        options = options or ReadOptions()
        try:
            codecs.lookup(options.encoding)
        except LookupError:
            raise ValueError(
                f"{options.encoding!r} is not an encoding. Try utf-8, cp1252 or utf-16."
            ) from None
        self.name, self._stream = name_of(source), opened(source)
        self._size = _size_of(self._stream)
        self._counted_in = "line"
        self._rows_read = 0
        with self._closing_on_error():
            self._sheet = open_sheet(self._stream, Request(columns, options, self._note))
            self._counted_in = self._sheet.counted_in
            positions = match_columns(self._sheet.header, columns, optional, others)
        self._positions = {name: at for name, at in positions.items() if name not in skip}
        self._converter = Converter(columns, options, self._sheet.separator, self._note)

    @property
    def progress(self) -> float | None:
        """The share of the file that has been read, where that can be known."""
        if self._sheet.height:
            return self._rows_read / self._sheet.height
        if not self._size:
            return None
        return 1.0 if self._stream.closed else self._stream.tell() / self._size

    @property
    def unread(self) -> list[str]:
        """The file's columns that were not asked for."""
        read = set(self._positions.values())
        return [name.strip() for at, name in enumerate(self._sheet.header) if at not in read]

    def spelling(self, name: str) -> str:
        """The file's own spelling of a column that is read."""
        return self._sheet.header[self._positions[name]].strip() or name

    def blocks(self) -> Iterator[pl.DataFrame]:
        """The rows in order, in blocks of bounded size."""
        with self._closing_on_error():
            for block in self._cells():
                yield self._converter.convert(block)

    def read(self) -> pl.DataFrame:
        """All the rows, so that each of them has a say in what a column holds."""
        with self._closing_on_error():
            cells = pl.concat(self._cells())
            unnamed = [name for name, at in self._positions.items() if not self._sheet.header[at].strip()]
            return self._converter.convert(cells.drop(name for name in unnamed if not cells[name].count()))

    def _cells(self) -> Iterator[pl.DataFrame]:
        chosen = [pl.nth(at).alias(name) for name, at in self._positions.items()]
        for block in self._sheet.blocks:
            if len(block):
                self._rows_read += len(block)
                yield block.select(*chosen, LINE)
        if not self._rows_read:
            raise BadFile("there are no rows below the header.")
        self._stream.close()

    def _note(self, text: str) -> None:
        warnings.warn(f"{self.name}: {text}", FileNote, stacklevel=2)

    @contextmanager
    def _closing_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._stream.close()
            if not isinstance(error, BadFile):
                raise
            place = "" if error.line is None else f", {self._counted_in} {error.line}"
            raise ValueError(f"{self.name}{place}: {error}") from None
