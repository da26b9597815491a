"""Tables that go with vectors: columns of metadata and ids, and perhaps a column of the vectors."""

from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
from numpy.typing import NDArray

from nearkin.files.errors import about
from nearkin.files.formats import parquet_errors
from nearkin.files.layout import match_columns
from nearkin.files.options import BadFile, Kind, ReadOptions, quoted
from nearkin.files.reading import TableReader, name_of
from nearkin.files.vectors import BLOCK_BYTES, gathered

_WRITTEN_VECTOR = r"^\[\s*[-+.0-9eE]+(?:[\s,]+[-+.0-9eE]+)+[\s,]*\]$"
_WRITTEN_NUMBER = r"[^\s,\[\]]+"


class Wanted(NamedTuple):
    """What to take from a table. Names match whatever their case and spacing in the file."""

    kinds: Mapping[str, Kind | None]
    optional: Collection[str] = ()
    skip: Collection[str] = ()
    others: bool = True


class Table:
    """A table's single values in `frame`. A Parquet file's types are kept, and its lists stay on disk."""

    def __init__(self, path: Path, wanted: Wanted, options: ReadOptions) -> None:
        self.name = name_of(path)
        self._lists: dict[str, pl.LazyFrame] = {}
        self._nested: list[str] = []
        if not _is_parquet(path):
            kinds, optional, skip, others = wanted
            frame = TableReader(path, kinds, options, optional=optional, skip=skip, others=others).read()
            self.frame = frame.with_columns(_whole_if_possible(column) for column in frame)
            self.height = len(frame)
            return
        with about(self.name), parquet_errors():
            self._read_parquet(pl.scan_parquet(path, glob=False), wanted)

    def _read_parquet(self, scan: pl.LazyFrame, wanted: Wanted) -> None:
        schema = scan.collect_schema()
        self.height = scan.select(pl.len()).collect().item()
        if not self.height:
            raise BadFile("there are no rows.")
        single = []
        for name, at in match_columns(schema.names(), wanted.kinds, wanted.optional, wanted.others).items():
            dtype, column = schema.dtypes()[at], pl.nth(at).alias(name)
            if name in wanted.skip:
                continue
            if isinstance(dtype, pl.List | pl.Array) and dtype.inner.is_numeric():
                self._lists[name] = scan.select(column)
            elif dtype.is_nested() or dtype in (pl.Binary, pl.Duration, pl.Object):
                if name in wanted.kinds:
                    raise BadFile(f"column {quoted(name)} holds {dtype}, not single values or vectors.")
                self._nested.append(name)
            else:
                is_words = dtype in (pl.Categorical, pl.Enum, pl.Time)
                single.append(column.cast(pl.String) if is_words else column)
        self.frame = scan.select(single).collect()

    @property
    def left_out(self) -> list[str]:
        """The columns that are not single values, and have not been taken as the vectors."""
        return [*self._nested, *self._lists]

    @property
    def vector_columns(self) -> list[str]:
        """The columns of lists of numbers, which may be written as text such as [0.5, 0.25]."""
        texts = self.frame.select(pl.col(pl.String))
        written = [
            each.name for each in texts if each.drop_nulls().head(5).str.contains(_WRITTEN_VECTOR).any()
        ]
        return [*self._lists, *written]

    def take_vectors(
        self, name: str, scratch: Path | None, progress: Callable[[float], None]
    ) -> NDArray[Any]:
        """The vectors in a column, which then is no longer in `frame`."""
        column = (
            self._lists.pop(name) if name in self._lists else self.frame.drop_in_place(name).to_frame().lazy()
        )

        def blocks() -> Iterator[NDArray[Any]]:
            first = 0
            with parquet_errors():
                width = _as_lists(column.head(1).collect().to_series(), 0).list.len()[0] or 1
                for block in column.collect_batches(chunk_size=max(1, BLOCK_BYTES // (8 * width))):
                    yield _stacked(_as_lists(block.to_series(), first), width, first)
                    first += len(block)
                    progress(first / self.height)

        with about(self.name):
            return gathered(blocks(), scratch)


def _is_parquet(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return stream.read(4) == b"PAR1"


def _whole_if_possible(column: pl.Series) -> pl.Series:
    is_whole = column.dtype.is_float() and ((column % 1 == 0) & (column.abs() < 2**53)).all()
    return column.cast(pl.Int64) if is_whole else column


def _as_lists(column: pl.Series, first: int) -> pl.Series:
    if isinstance(column.dtype, pl.Array):
        return column.arr.to_list()
    if isinstance(column.dtype, pl.List):
        return column
    cells = column.cast(pl.String)
    if len(bare := (~cells.str.contains(r"(?s)^\[.*\]$")).arg_true()):
        raise BadFile(
            f"{quoted(cells[bare[0]])} in row {first + bare[0]} of column {quoted(column.name)} "
            "is not a whole vector such as [0.5, 0.25]."
        )
    return cells.str.extract_all(_WRITTEN_NUMBER).cast(pl.List(pl.Float64), strict=False)


def _stacked(lists: pl.Series, width: int, first: int) -> NDArray[Any]:
    lengths, place = lists.list.len().fill_null(0), f"of column {quoted(lists.name)}"
    if len(odd := (lengths != width).arg_true()):
        length = lengths[odd[0]]
        problem = f"has {length:,} values, and row 0 has {width:,}" if length else "has no vector"
        raise BadFile(f"row {first + odd[0]} {place} {problem}.")
    values = lists.list.to_array(width).reshape((-1,))
    if values.has_nulls():
        row = first + values.is_null().arg_true()[0] // width
        raise BadFile(f"row {row} {place} has a value that is blank, or is not a number.")
    return (values.cast(pl.Float64) if values.dtype.is_decimal() else values).to_numpy().reshape(-1, width)
