"""Checking all that a kernel would trust in a saved graph."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.graph.graph_walking import Layers
from nearkin.kernels.graph.node_codes import BYTES, FLOATS, LINE_BYTES, NIBBLES, Codes
from nearkin.kernels.ordering import LANES
from nearkin.memory import aligned, read_only
from nearkin.search.graph.linking import MOST_DEGREE
from nearkin.search.graph.nodes import column_count
from nearkin.search.spaces import Space

_MOST_LAYERS = 32
_MOST_COPIED_BYTES = 1 << 28  # a copy is quicker to walk than a file's pages, but a large one delays loading


def _array(state: Mapping[str, Any], name: str, dtype: type, *shape: int | None) -> NDArray[Any]:
    array = state[name]
    if not (
        isinstance(array, np.ndarray)
        and (array.dtype, array.ndim) == (dtype, len(shape))
        and all(wanted in (None, size) for wanted, size in zip(shape, array.shape, strict=True))
    ):
        raise ValueError(f"the graph's {name} have the wrong type or shape")
    return array


def _copied(array: NDArray[Any]) -> NDArray[Any]:
    copy = aligned(array.shape, array.dtype)
    copy[...] = array
    return copy


def _for_walking(array: NDArray[Any]) -> NDArray[Any]:
    stays = array.nbytes > _MOST_COPIED_BYTES and array.flags.c_contiguous and array.flags.aligned
    return read_only(np.asarray(array) if stays else _copied(array))


def _are_below(numbers: NDArray[np.int32], stop: int) -> bool:
    return bool(numbers.size == 0 or numbers.view(np.uint32).max() < stop)


def checked_layers(state: Mapping[str, Any], height: int) -> Layers:
    rows, sizes = (
        _copied(_array(state, "rows", np.int32, None)),
        _copied(_array(state, "sizes", np.int64, None)),
    )
    if not (
        0 < len(sizes) <= _MOST_LAYERS
        and min(1, len(rows)) <= sizes.min() <= sizes.max() == sizes[-1] == len(rows)
        and (np.diff(sizes) > 0).all()
    ):
        raise ValueError("the graph's layers do not fit together")
    links = _for_walking(_array(state, "links", np.int32, sizes[1:].sum(), None))
    ends = zip(sizes[1:], np.cumsum(sizes[1:]), strict=True)
    if not 0 < links.shape[1] <= MOST_DEGREE or not all(_are_below(links[b - a : b], a) for a, b in ends):
        raise ValueError("the graph's links leave their layer")
    if not _are_below(rows, height):
        raise ValueError("the graph's rows are out of range")
    return Layers(sizes, links, rows)


def checked_copies(state: Mapping[str, Any], space: Space, rows: NDArray[np.int32]) -> NDArray[np.int32]:
    """Every row must be a node, or follow one equal row."""
    height, next_copy = len(space.rows), _copied(_array(state, "copies", np.int32, None))
    if len(next_copy) not in (0, height) or not _are_below(next_copy + 1, height + 1):
        raise ValueError("the graph's copies are out of range")
    earlier, is_held = np.flatnonzero(next_copy >= 0), np.zeros(height, np.bool_)
    is_held[rows] = is_held[next_copy[earlier]] = True
    if len(rows) + len(earlier) != height or not is_held.all():
        raise ValueError("the graph does not hold each row once")
    for some in np.array_split(earlier, 1 + len(earlier) * space.width // 2**20):
        if (next_copy[some] <= some).any() or (space.rows[some] != space.rows[next_copy[some]]).any():
            raise ValueError("the graph takes different rows for copies")
    return next_copy


def checked_codes(state: Mapping[str, Any], space: Space, count: int) -> Codes:
    """Only their shapes are trusted: codes steer a walk, and what it finds is measured."""
    bits, scales = state["bits"], (state["axis_step"], state["spill"])
    if bits not in (NIBBLES, BYTES, FLOATS) or not all(type(x) is float and 0 <= x < np.inf for x in scales):
        raise ValueError("the graph's codes are of an unknown kind")
    columns = column_count(space, bits)
    if bits == NIBBLES:
        lines = max(1, len(_array(state, "axes", np.int32, None, None, None)) // 2)
        axes_shape, words, terms = (2 * lines, columns // 4, LINE_BYTES), lines * LANES, 0
    else:
        axes_shape, words, terms = (0, 0, 0), columns * bits // 32, count
    return Codes(
        int(bits),
        *scales,
        _copied(_array(state, "centre", np.float32, columns)),
        _copied(_array(state, "axes", np.int32, *axes_shape)),
        _for_walking(_array(state, "words", np.int32, count, words)),
        _for_walking(_array(state, "terms", np.float32, terms, 2)),
    )
