"""Rows that lie in files, which the workers read for themselves."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl
from dask.utils import natural_sort_key

from nearkin.distributed import parts
from nearkin.distributed.parts import Part
from nearkin.files.collection import Layout, read_collection
from nearkin.files.options import BadFile, ReadOptions
from nearkin.files.vectors import holds_an_array, read_array

_SUFFIXES = (".parquet", ".parq", ".pq", ".npy", ".fbin", ".u8bin", ".i8bin")
_HIVE_BLANK = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Folder:
    """A folder of Parquet or array files, or one such file, and what to take from each."""

    path: Path
    layout: Layout = field(default_factory=Layout)
    kept: Sequence[str] | None = None  # the metadata columns; None is all that are left
    taken: Mapping[str, Callable[[Any], Part]] = field(default_factory=dict)  # columns with another use

    def files(self) -> list[Path]:
        """In the order of their names, with part-2 before part-10."""
        self.path.stat()
        found = [
            file
            for file in (self.path.rglob("*") if self.path.is_dir() else [self.path])
            if file.suffix.lower() in _SUFFIXES and file.is_file() and not self._is_set_aside(file)
        ]
        if not found:
            raise ValueError(f"{self.path}: there are no .parquet or .npy files")
        return sorted(found, key=lambda file: [natural_sort_key(name) for name in file.parts])

    def _is_set_aside(self, file: Path) -> bool:
        """Tools that write such folders mark their own records and unfinished work like this."""
        names = file.relative_to(self.path).parts
        return any(name.startswith((".", "_")) and "=" not in name for name in names)

    def measure(self, file: Path) -> tuple[int, int]:
        """The number of rows, and about how many bytes they take."""
        try:
            if holds_an_array(file):
                count = len(read_array(file).vectors)
            else:
                count = pl.scan_parquet(file, glob=False).select(pl.len()).collect().item()
        except (BadFile, pl.exceptions.PolarsError) as error:
            raise ValueError(f"{file}: {error}") from None
        return count, file.stat().st_size

    def read(self, file: Path, rows: slice) -> Part:
        found = read_collection(file, self.layout, ReadOptions())
        assert found.vectors is not None
        table = {column.name: column for column in found.metadata}
        for folder in file.relative_to(self.path).parts[:-1]:
            name, sign, value = map(unquote, folder.partition("="))
            if sign and name not in self.layout.drop:
                same = pl.repeat(value, len(found.vectors), eager=True)
                table.setdefault(name, same.replace(_HIVE_BLANK, None))
        kept = [name for name in table if name not in self.taken] if self.kept is None else self.kept
        try:
            if missing := [name for name in (*self.taken, *kept) if name not in table]:
                raise ValueError(f"there is no column {missing[0]!r} among {list(table)}")
            part = parts.of_vectors(found.vectors[rows])
            part |= parts.of_metadata({name: table[name][rows] for name in kept})
            for name, convert in self.taken.items():
                part |= parts.cut(convert(table[name]), rows)
            return part if found.ids is None else part | parts.cut(parts.of_ids(found.ids), rows)
        except (ValueError, TypeError) as error:
            raise ValueError(f"{file}: {error}") from None


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike | Folder)


def folder_at(source: Any, column: str | None) -> Folder:
    """With an absolute path, since the workers have folders of their own."""
    folder = source if isinstance(source, Folder) else Folder(Path(source), Layout(vectors=column))
    return replace(folder, path=folder.path.expanduser().resolve())
