"""Read a table from a file or from standard input, whole or a block at a time."""

import io
import sys
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nearkin.files.columns import Converter
from nearkin.files.formats import Request, open_sheet
from nearkin.files.layout import match_columns
from nearkin.files.options import LINE, BadFile, Kind, ReadOptions
from nearkin.files.sampling import Reservoir

STANDARD_INPUT = "-"
_WORTH_READING_AHEAD = 4 << 20  # bytes. A pipe has no size, and a thread waiting on one would delay Ctrl-C.
_NUMBER, _SLOT = "\0number", "\0slot"

Source = str | Path | bytes


class FileNote(UserWarning):
    """Something about a file that was understood, and that its owner should still hear of."""


def warn_of(note: str) -> None:
    warnings.warn(note, FileNote, stacklevel=3)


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


def _read_ahead(blocks: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Read each block while the caller works on the one before."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, blocks, None)
        while (block := coming.result()) is not None:
            coming = reader.submit(next, blocks, None)
            yield block


def _latest(blocks: list[pl.DataFrame]) -> pl.DataFrame:
    """The last row to take each slot."""
    return pl.concat(blocks).unique(_SLOT, keep="last")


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
    note : callable, optional
        Takes each remark on the file, in place of a `FileNote` warning.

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
        note: Callable[[str], None] | None = None,
    ) -> None:
        options = options or ReadOptions()
        self.name, self._stream = name_of(source), opened(source)
        self._size = _size_of(self._stream)
        self._tell = note or warn_of
        self._counted_in = "line"
        self.progress: float | None = None  # the share that has been read, where that can be known
        with self._closing_on_error():
            self._sheet = open_sheet(self._stream, Request(columns, options, self._note))
            self._counted_in = self._sheet.counted_in
            positions = match_columns(self._sheet.header, columns, optional, others)
        self._positions = {name: at for name, at in positions.items() if name not in skip}
        self._converter = Converter(columns, options, self._sheet.separator, self._note)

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
        blocks = map(self._converter.convert, self._cells())
        with self._closing_on_error():
            yield from _read_ahead(blocks) if self._size > _WORTH_READING_AHEAD else blocks

    def read(self) -> pl.DataFrame:
        """All the rows, so that each of them has a say in what a column holds."""
        with self._closing_on_error():
            return self._whole(pl.concat(self._cells()))

    def sample(self, size: int, seed: int) -> tuple[pl.DataFrame, NDArray[np.int64]]:
        """At most `size` random rows in the file's order, and their numbers. The others are never held."""
        reservoir, held = Reservoir(size, seed), []
        with self._closing_on_error():
            for block in self._cells():
                first = reservoir.seen
                rows, slots = reservoir.admit(len(block))
                # By way of bytes, or else the cells would keep the whole block's text alive.
                kept = pl.read_ipc(
                    block[rows].write_ipc(None, compat_level=pl.CompatLevel.oldest()).getvalue()
                )
                held.append(kept.with_columns(pl.Series(_NUMBER, first + rows), pl.Series(_SLOT, slots)))
                if sum(map(len, held)) > 2 * size:
                    held = [_latest(held)]
            cells = _latest(held).sort(_NUMBER)
            if reservoir.seen > size:
                self._note(f"took a random sample of {size:,} of its {reservoir.seen:,} rows")
            return self._whole(cells.drop(_NUMBER, _SLOT)), cells[_NUMBER].to_numpy()

    def _whole(self, cells: pl.DataFrame) -> pl.DataFrame:
        unnamed = [name for name, at in self._positions.items() if not self._sheet.header[at].strip()]
        return self._converter.convert(cells.drop(name for name in unnamed if not cells[name].count()))

    def _cells(self) -> Iterator[pl.DataFrame]:
        chosen = [pl.nth(at).alias(name) for name, at in self._positions.items()]
        count = 0
        for block in self._sheet.blocks:
            if len(block):
                count += len(block)
                if self._sheet.height:
                    self.progress = count / self._sheet.height
                elif self._size:
                    self.progress = 1.0 if self._stream.closed else self._stream.tell() / self._size
                yield block.select(*chosen, LINE)
        if not count:
            raise BadFile("there are no rows below the header.")
        self._stream.close()

    def _note(self, text: str) -> None:
        self._tell(f"{self.name}: {text}")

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
