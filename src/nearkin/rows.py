"""Checking the rows and counts that users hand in, before any kernel sees them."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.memory import aligned
from nearkin.threads import run_all, spans, thread_count

MOST_ROWS = 2**31 - 2**16
_CHUNK_BYTES = 1 << 19  # small enough to be checked while the copy is still in cache
_BYTES_PER_SECOND = 5e9
_USUAL = {np.dtype(np.float32), np.dtype(np.float64)}


def is_sparse(rows: Any) -> bool:
    sparse = None if type(rows) is np.ndarray else sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(rows)


def is_tensor(values: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(values, torch.Tensor)


def on_host(values: Any) -> Any:
    """A PyTorch tensor as an array, and anything else as it is."""
    if not is_tensor(values):
        return values
    return (values.float() if values.dtype is sys.modules["torch"].bfloat16 else values).numpy(force=True)


def as_rows(rows: Any, what: str) -> Any:
    """A two-dimensional array of real numbers, or a CSR array; its values are not looked at."""
    if type(rows) is np.ndarray and rows.ndim == 2 and rows.dtype in _USUAL and 0 < rows.size <= MOST_ROWS:
        return rows  # for one query, the checks below would take as long as a tree's search
    if is_sparse(rows):
        from scipy.sparse import csr_array

        rows = csr_array(rows)
    elif type(rows) is not np.ndarray:
        if isinstance(rows, np.ma.MaskedArray) and np.ma.is_masked(rows):
            raise ValueError(f"{what} have masked values; fill them in or drop those rows")
        rows = np.asarray(on_host(rows))
    if rows.dtype.kind == "O" or (rows.dtype.kind == "f" and rows.dtype.itemsize > 8):
        try:
            rows = rows.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise TypeError(f"{what} must be real numbers: {error}") from None
    if rows.dtype.kind not in "biuf":
        raise TypeError(f"{what} must be real numbers, not {rows.dtype}")
    if rows.ndim != 2:
        raise ValueError(f"{what} must be a 2-d array with one row per case, but the shape is {rows.shape}")
    if rows.shape[1] == 0:
        raise ValueError(f"{what} have no columns")
    if rows.shape[0] > MOST_ROWS:
        raise ValueError(f"{what} number {rows.shape[0]:,}, and the limit is {MOST_ROWS:,}")
    return rows if rows.dtype.isnative else rows.astype(rows.dtype.newbyteorder())


def counting_number(value: Any, name: str) -> int:
    if not isinstance(value, int | np.integer) or value < 1:
        raise ValueError(f"{name} must be a whole number, 1 or more, not {value!r}")
    return int(value)


def check_finite(rows: Any, what: str, allow_nan: bool = False, first_row: int = 0) -> None:
    """Raise a ValueError that names the first NaN or infinity."""
    values = rows.data if is_sparse(rows) else rows
    if values.dtype.kind != "f":
        return
    # For one query, looking through the bytes takes a quarter of the time that `all` does.
    if 0 not in np.isfinite(values).tobytes() if values.size <= 4096 else np.isfinite(values).all():
        return
    bad = np.isinf(values) if allow_nan else ~np.isfinite(values)
    if not bad.any():
        return
    place = np.unravel_index(bad.argmax(), bad.shape)
    row, column = (rows.tocoo().row[place], rows.indices[place]) if is_sparse(rows) else place
    name = "NaN" if np.isnan(values[place]) else "infinity"
    raise ValueError(f"{what} contain {name}, first in row {first_row + row}, column {column}")


def is_usable_in_place(rows: NDArray[Any]) -> bool:
    """Whether the rows are a read-only memory map that kernels can read as it is."""
    import mmap

    owner: Any = rows
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    is_plain = rows.flags.c_contiguous and rows.flags.aligned
    return is_plain and isinstance(owner, mmap.mmap) and memoryview(owner).readonly


def own_rows(rows: Any, allow_nan: bool = False) -> Any:
    """Checked rows that nobody else can change: a read-only copy, or a read-only memory map as it is."""
    rows = as_rows(rows, "the rows")
    if is_sparse(rows):
        rows = rows.copy()
        rows.sum_duplicates()
        check_finite(rows, "the rows", allow_nan)
        return rows
    in_place = is_usable_in_place(rows)
    owned = rows if in_place else aligned(rows.shape, rows.dtype)
    per_chunk = max(1, _CHUNK_BYTES // (rows.shape[1] * rows.itemsize))

    def adopt(span: slice) -> None:
        for first in range(span.start, span.stop, per_chunk):
            chunk = slice(first, min(first + per_chunk, span.stop))
            if not in_place:
                owned[chunk] = rows[chunk]
            check_finite(owned[chunk], "the rows", allow_nan, first)

    threads = thread_count(None, rows.nbytes / _BYTES_PER_SECOND / 4)
    run_all(adopt, spans(len(rows), threads, 64 * per_chunk), threads)
    owned.flags.writeable = False
    return owned
