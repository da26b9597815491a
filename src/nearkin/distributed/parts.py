"""A part is some consecutive rows: arrays of one length, by name. Workers make, cut and join them."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from nearkin.index.cells import Cells, cells_of, columns_of
from nearkin.index.columns import Column
from nearkin.index.ids import as_ids
from nearkin.rows import as_rows, is_sparse

Part: TypeAlias = dict[str, NDArray[Any]]

VECTORS, IDS, NUMBERS = "vectors", "ids", "numbers"
METADATA = "metadata."  # starts the name of each metadata column, which is a masked array


def dense_rows(rows: Any, what: str) -> NDArray[Any]:
    if is_sparse(rows):
        raise TypeError(f"{what} are sparse, and a distributed index needs dense ones")
    return as_rows(rows, what)


def of_vectors(rows: Any) -> Part:
    return {VECTORS: dense_rows(rows, "the rows")}


def of_ids(ids: Any) -> Part:
    return {IDS: as_ids(ids)}


def of_metadata(table: Any) -> Part:
    count = len(next(iter(table.values()))) if isinstance(table, Mapping) and table else len(table)
    return {METADATA + name: _masked(cells) for name, cells in columns_of(table, count).items()}


def metadata_in(part: Part) -> Part:
    return {name.removeprefix(METADATA): part[name] for name in part if name.startswith(METADATA)}


def carried_in(part: Part) -> Part:
    """What goes with a row into the answers of a search."""
    return {name: part[name] for name in part if name != VECTORS and not name.startswith(METADATA)}


def length(part: Part) -> int:
    return len(next(iter(part.values()), ()))


def cut(part: Part, rows: Any) -> Part:
    return {name: values[rows] for name, values in part.items()}


def joined(parts: Sequence[Part]) -> Part:
    """The rows of one part after another. A metadata column that a part lacks is blank there."""
    if len(parts) == 1:
        return parts[0]
    whole = {}
    for name in dict.fromkeys(name for part in parts for name in part):
        if name.startswith(METADATA):
            whole[name] = _joined_column(parts, name)
            continue
        if not all(name in part for part in parts):
            raise ValueError(f"only some of the rows have {name}")
        filled = [part[name] for part in parts if len(part[name])] or [parts[0][name]]
        if len({values.dtype.kind in "OUT" for values in filled}) > 1:
            raise TypeError(f"some of the {name} are text, and some are not")
        whole[name] = np.concatenate(filled)
    return whole


def _joined_column(parts: Sequence[Part], name: str) -> NDArray[Any]:
    column, title = Column.blank(0), f"metadata column {name.removeprefix(METADATA)!r}"
    for part in parts:
        cells = cells_of(part[name], title) if name in part else Cells.blank(length(part))
        column = column.appended(cells, title)
    return _masked(column.at(np.arange(len(column.present.values))))


def _masked(cells: Cells) -> NDArray[Any]:
    values = np.zeros(len(cells.present), cells.values.dtype)
    values[cells.present] = cells.values
    return np.ma.masked_array(values, ~cells.present)
