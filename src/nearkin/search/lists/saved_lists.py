"""Checking the saved arrays of inverted lists, since kernels trust them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.search.exact.screened import NO_COPIES


def saved(state: Mapping[str, Any], name: str, dtype: type, shape: tuple[int | None, ...]) -> NDArray[Any]:
    """An array of the given type and shape, in which None stands for any length but 0."""
    array = state[name]
    if not (
        isinstance(array, np.ndarray)
        and array.dtype == dtype
        and array.ndim == len(shape)
        and all(size == (wanted or max(size, 1)) for size, wanted in zip(array.shape, shape, strict=True))
        and (array.dtype.kind != "f" or np.isfinite(array).all())
    ):
        raise ValueError(f"the {name} of its lists are malformed")
    return np.ascontiguousarray(array)


def saved_numbers(state: Mapping[str, Any], name: str, height: int, stop: int) -> NDArray[np.int32]:
    """For each row, a number below `stop` or -1. They are copied, so that they stay as they were checked."""
    numbers = saved(state, name, np.int32, (height,)).copy()
    if not -1 <= numbers.min() <= numbers.max() < stop:
        raise ValueError(f"the {name} of its lists are out of range")
    return numbers


def saved_copies(state: Mapping[str, Any], labels: NDArray[np.int32]) -> NDArray[np.int32]:
    """Each row's next copy. A row that is in no list must be the next copy of just one earlier row."""
    height = len(labels)
    next_copy = NO_COPIES if state["copies"] is None else saved_numbers(state, "copies", height, height)
    linked = np.flatnonzero(next_copy >= 0)
    if (next_copy[linked] <= linked).any() or not np.array_equal(
        np.sort(next_copy[linked]), np.flatnonzero(labels < 0)
    ):
        raise ValueError("its lists do not hold every row once")
    return next_copy
