"""Turning metadata, however it was given, into typed columns."""

from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import cache
from itertools import compress
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

TIME = np.dtype("M8[us]")
BLANK, BOOLEANS, NUMBERS, TIMES, TEXT = "blanks", "Booleans", "numbers", "times", "text"
_KINDS_OF_TYPES: dict[Any, str] = {
    str: TEXT,
    (bool, np.bool_): BOOLEANS,
    np.timedelta64: "durations",
    (Real, Decimal): NUMBERS,
    (date, np.datetime64): TIMES,
}
KINDS_OF_DTYPES = {"b": BOOLEANS, "i": NUMBERS, "u": NUMBERS, "f": NUMBERS, "M": TIMES, "U": TEXT}


class Cells(NamedTuple):
    """Some of a column. `values` has an entry for each cell that is `present`."""

    kind: str
    values: NDArray[Any]  # bool, int64, float64, TIME, or objects that are str
    present: NDArray[np.bool_]

    @classmethod
    def blank(cls, count: int) -> "Cells":
        return cls(BLANK, np.empty(0, bool), np.zeros(count, bool))

    def spread(self, present: NDArray[np.bool_]) -> "Cells":
        """These cells in the places that `present` marks, and blanks in the others."""
        present = present.copy()
        present[present] = self.present
        return Cells(self.kind, self.values, present)


def columns_of(metadata: Any, count: int) -> dict[str, Cells]:
    """Read a data frame, a dict of columns or a list of dicts, which must have `count` rows."""
    if isinstance(metadata, Mapping):
        columns = metadata
    elif isinstance(metadata, Sequence) and all(isinstance(record, Mapping) for record in metadata):
        if len(metadata) != count:
            raise ValueError(f"there are {count} vectors but {len(metadata)} rows of metadata")
        names = dict.fromkeys(name for record in metadata for name in record)
        columns = {name: [record.get(name) for record in metadata] for name in names}
    else:
        import narwhals

        frame = narwhals.from_native(metadata, eager_only=True, pass_through=True)
        if not isinstance(frame, narwhals.DataFrame):
            raise TypeError("metadata must be a data frame, a dict of columns or a list of dicts")
        columns = {column.name: column for column in frame.iter_columns()}
    found = {}
    for name, column in columns.items():
        if not isinstance(name, str):
            raise TypeError(f"the names of metadata columns must be text, unlike {name!r}")
        cells = found[name] = cells_of(column, f"metadata column {name!r}")
        if len(cells.present) != count:
            raise ValueError(
                f"there are {count} vectors but {len(cells.present)} values in metadata column {name!r}"
            )
    return found


def cells_of(column: Any, title: str) -> Cells:
    """Read a list, an array or a series. None, NaN and NaT are blanks."""
    if isinstance(column, np.ma.MaskedArray) and column.ndim == 1:
        return cells_of(column.compressed(), title).spread(~np.ma.getmaskarray(column))
    if isinstance(column, np.ndarray) and column.ndim == 1:
        is_typed = column.dtype.kind in KINDS_OF_DTYPES
        return _of_array(column, title) if is_typed else _of_objects(list(column), title)
    if isinstance(column, list | tuple | range):
        return _of_objects(column, title)
    import narwhals

    series = narwhals.from_native(column, series_only=True, pass_through=True)
    if not isinstance(series, narwhals.Series):
        raise TypeError(f"{title} must be a list, a 1-d array or a series, with one value for each vector")
    return cells_of(series.drop_nulls().to_numpy(), title).spread(~series.is_null().to_numpy())


def _of_array(column: NDArray[Any], title: str) -> Cells:
    present = column == column
    values, kind = column[present], column.dtype.kind
    if not len(values):
        return Cells.blank(len(column))
    if kind == "u" and values.max() > np.iinfo(np.int64).max:
        raise ValueError(f"{title} has an integer that does not fit 64 signed bits; give it as text")
    if kind == "f" and values.itemsize < 8:
        # By way of its digits, so that a float32 that prints as 0.1 equals the 0.1 in a filter.
        distinct, which = np.unique(values, return_inverse=True)
        values = distinct.astype(str).astype(np.float64)[which]
    dtypes: dict[str, Any] = {
        "b": bool,
        "i": np.int64,
        "u": np.int64,
        "f": np.float64,
        "M": TIME,
        "U": object,
    }
    return Cells(KINDS_OF_DTYPES[kind], values.astype(dtypes[kind], copy=False), present)


def _of_objects(column: Sequence[Any], title: str) -> Cells:
    types = set(map(type, column))
    # pandas.NA has no truth value, so it is known by its type, as None is.
    blank_types = {each for each in types if each.__name__ in ("NoneType", "NAType")}
    if unknown := set(map(_kind_of_type, types - blank_types)) - set(KINDS_OF_DTYPES.values()):
        raise TypeError(f"{title} holds {min(unknown)}; it may hold text, numbers, Booleans or times")
    values, present = column, np.ones(len(column), bool)
    if not types <= {str, int, bool}:
        present[:] = [type(value) not in blank_types and value == value for value in column]
        values = list(compress(column, present.tolist()))
        types = set(map(type, values))
    kinds = set(map(_kind_of_type, types))
    if not kinds:
        return Cells.blank(len(column))
    if len(kinds) > 1:
        raise TypeError(f"{title} mixes {' and '.join(sorted(kinds))}")
    if kinds == {TEXT}:
        return Cells(
            TEXT, np.array(values if types == {str} else list(map(str.__str__, values)), object), present
        )
    if kinds == {TIMES}:
        return Cells(TIMES, np.array(list(map(_without_zone, values)), TIME), present)
    if kinds == {BOOLEANS}:
        return Cells(BOOLEANS, np.array(values, bool), present)
    if all(issubclass(each, Integral) for each in types):
        try:
            return Cells(NUMBERS, np.array(list(map(int, values)), np.int64), present)
        except OverflowError:
            raise ValueError(
                f"{title} has an integer that does not fit 64 signed bits; give it as text"
            ) from None
    if types != {float}:
        check_exact_as_floats([value for value in values if isinstance(value, int | np.integer)], title)
        values = [float(str(value)) if isinstance(value, np.floating) else value for value in values]
    return Cells(NUMBERS, np.array(values, np.float64), present)


@cache
def _kind_of_type(value_type: type) -> str:
    known = (kind for types, kind in _KINDS_OF_TYPES.items() if issubclass(value_type, types))
    return next(known, f"values of type {value_type.__name__}")


def _without_zone(time: Any) -> Any:
    return time.astimezone(UTC).replace(tzinfo=None) if isinstance(time, datetime) and time.tzinfo else time


def check_exact_as_floats(integers: Any, title: str) -> None:
    if len(integers) and max(-int(np.min(integers)), int(np.max(integers))) > 2**53:
        raise ValueError(f"{title} mixes floats with integers too large to be kept exactly beside them")
