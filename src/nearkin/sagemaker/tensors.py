"""SageMaker's dense and sparse rows, which mean the same in JSON and in protobuf."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.server.vectors import Vectors


def dense(
    values: NDArray[Any], keys: Sequence[Any], shape: Sequence[Any], width: int, field: str
) -> NDArray[Any]:
    """A row of `width` values. One that has keys, or a shape and no values, is sparse."""
    if not keys and len(values) == width:
        return values
    if not keys and (len(values) or not shape):
        raise ValueError(f"{field} has {len(values):,} features, but feature_dim is {width:,}.")
    if list(shape) not in ([], [width]):
        raise ValueError(f"{field} has the shape {list(shape[:3])}, but feature_dim is {width:,}.")
    if len(keys) != len(values):
        raise ValueError(f"{field} has {len(keys):,} keys, but {len(values):,} values.")
    places = list(keys)
    if not all(type(key) is int and 0 <= key < width for key in places):
        raise ValueError(f"the keys of {field} must be whole numbers below feature_dim, {width:,}.")
    return np.bincount(np.array(places, np.int64), values, width)


def in_blocks(rows: Iterable[NDArray[Any]], count: int) -> Iterator[Vectors]:
    rows = iter(rows)
    while block := list(islice(rows, count)):
        yield np.array(block, np.float64)
