"""A caller's table, from whichever library, as named columns."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.explanations.wording import folded
from nearkin.tables.columns import Raw, as_text, from_array, from_objects
from nearkin.tables.notices import suggestion

# Up to this many rows, Python values are quicker to get than a frame's columns.
_FEW_ROWS = 16


@dataclass(frozen=True, eq=False)
class Table:
    """Columns that are read when they are asked for."""

    names: list[str]
    height: int
    column_at: Callable[[int], Raw]
    named: bool = True  # otherwise columns are matched by position
    block: NDArray[Any] | None = None  # all the cells, if they came as one array of numbers
    categorical: frozenset[str] = frozenset()  # columns whose own type says that they are categories

    @cached_property
    def _positions(self) -> dict[str, int]:
        positions = {name: position for position, name in enumerate(self.names)}
        if len(positions) < len(self.names):
            repeated = next(name for position, name in enumerate(self.names) if positions[name] != position)
            raise ValueError(f"two columns are called {repeated!r}; rename one")
        return positions

    def find(self, name: str) -> str | None:
        """The table's own spelling of a column's name."""
        if name in self._positions:
            return name
        alike = [own for own in self.names if folded(own) == folded(name)]
        return alike[0] if len(alike) == 1 else None

    def require(self, name: Any, known: Any = ()) -> str:
        """Like `find`, but a missing column is an error. Names in `known` are not suggested for it."""
        name = f"x{name}" if isinstance(name, int) and not self.named else str(name)
        if (found := self.find(name)) is None:
            others = (own for own in self.names if own not in known)
            raise ValueError(f"the table has no column {name!r}{suggestion(name, others)}")
        return found

    def without(self, name: str) -> "Table":
        others = [own for own in self.names if own != name]
        return Table(others, self.height, lambda position: self[others[position]], self.named)

    def __getitem__(self, name: str) -> Raw:
        return self.column_at(self._positions[name])


def read_table(data: Any, typed: bool = False) -> Table:
    """Read a frame, a 2-d array, a dict of columns or a list of rows. `typed` notes categorical types."""
    if isinstance(data, Table):
        return data
    if (sparse := sys.modules.get("scipy.sparse")) and sparse.issparse(data):
        raise TypeError("a sparse matrix is not a table; use KNeighborsClassifier, or pass X.toarray()")
    if isinstance(data, Mapping):
        return _from_columns(data)
    if isinstance(data, list | tuple) and data and all(isinstance(row, Mapping) for row in data):
        names = dict.fromkeys(name for row in data for name in row)
        return _from_columns({name: [row.get(name) for row in data] for name in names})
    if not isinstance(data, np.ndarray | list | tuple):
        import narwhals.stable.v2 as nw

        frame = nw.from_native(data, pass_through=True)
        if isinstance(frame, nw.LazyFrame):
            frame = frame.collect()
        if isinstance(frame, nw.DataFrame):
            return _from_frame(frame, typed)
    return _from_array(data)


def read_column(values: Any) -> Raw:
    """Read a series, a 1-d array or a list."""
    if isinstance(values, list | tuple) and not (values and np.ndim(values[0])):
        return from_objects(
            [cell.item() if isinstance(cell, np.number | np.bool_) else cell for cell in values]
        )
    if not isinstance(values, np.ndarray | list | tuple):
        import narwhals.stable.v2 as nw

        series = nw.from_native(values, series_only=True, pass_through=True)
        if isinstance(series, nw.Series):
            return _from_series(series)
    array = np.asarray(values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(f"y should be a 1d array, one value for each row, but has shape {array.shape}")
    return from_array(array)


def _from_columns(columns: Mapping[Any, Any]) -> Table:
    raws = [read_column([cells] if np.ndim(cells) == 0 else cells) for cells in columns.values()]
    heights = {len(raw) for raw in raws}
    if len(heights) > 1:
        raise ValueError(f"the columns differ in length, from {min(heights)} to {max(heights)}")
    return Table([str(name) for name in columns], max(heights, default=0), raws.__getitem__)


def _from_array(data: Any) -> Table:
    array = np.asarray(data)
    if array.dtype.kind in "US" and not isinstance(data, np.ndarray):
        array = np.array(data, object)
    if array.ndim != 2:
        raise ValueError(
            f"expected a table or a 2D array, but got shape {array.shape}. Reshape your data so that "
            "each case is a row"
        )
    names = [f"x{position}" for position in range(array.shape[1])]
    block = array if array.dtype.kind in "biuf" else None
    return Table(names, len(array), lambda position: from_array(array[:, position]), False, block)


def _from_frame(frame: Any, typed: bool) -> Table:
    import narwhals.stable.v2 as nw

    own_names = frame.columns
    names, height = [str(name) for name in own_names], len(frame)
    if 0 < height <= _FEW_ROWS and not typed:
        cells = list(zip(*_rows_of(frame), strict=True))
        return Table(names, height, lambda position: from_objects(cells[position]))
    types = frame.schema.items() if typed else ()
    categorical = frozenset(str(name) for name, dtype in types if dtype in (nw.Categorical, nw.Enum))
    return Table(
        names,
        height,
        lambda position: _from_series(frame.get_column(own_names[position])),
        True,
        None,
        categorical,
    )


def _rows_of(frame: Any) -> list[Any]:
    if frame.implementation.is_pandas():
        return frame.to_native().to_numpy(object).tolist()
    return frame.rows()


def _from_series(series: Any) -> Raw:
    import narwhals.stable.v2 as nw

    dtype = series.dtype
    if dtype == nw.Datetime and dtype.time_zone:
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    has_blanks = (dtype.is_integer() or dtype == nw.Boolean) and series.null_count()
    if has_blanks and dtype.is_integer() and not series.abs().max() >= 2**53:
        return series.cast(nw.Float64).to_numpy()
    if not has_blanks and (dtype.is_numeric() or dtype in (nw.Boolean, nw.Datetime, nw.Date, nw.Duration)):
        return from_array(series.to_numpy())
    raw = from_objects(series.to_list())
    return as_text(raw) if dtype == nw.String else raw
