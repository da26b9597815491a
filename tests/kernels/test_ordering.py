"""The branch-free sorts and selections, against NumPy's."""

import numba
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from nearkin.kernels.ordering import LANES, lowest_of_both, sort_neighbours, value_reaching
from nearkin.kernels.vector import folded_min, load, store

quick = settings(derandomize=True, deadline=None, max_examples=150)


@st.composite
def sizes(draw, least, most):
    """Non-negative floats that may be tied, crowded, spread over many scales, or infinite."""
    random = np.random.default_rng(draw(st.integers(0, 999)))
    pool = random.random(draw(st.sampled_from([1, 3, 5000]))) ** draw(st.sampled_from([1e-6, 1, 40]))
    pool[0] = draw(st.sampled_from([pool[0], 0, 1e30, np.inf]))
    return random.choice(pool, draw(st.integers(least, most)))


@numba.njit
def _sort(distances, rows):
    sort_neighbours(distances, rows, np.empty_like(distances), np.empty_like(rows), len(rows))


@numba.njit
def _lowest(ordered, values, lanes):
    store(ordered, 0, lowest_of_both(load(ordered, 0, LANES), load(values, 0, LANES), lanes))


@numba.njit
def _reaching(values, count, wanted):
    return value_reaching(values, count, wanted, 0)


@numba.njit
def _fold(values, out):
    store(out, 0, folded_min(load(values, 0, 64), LANES))


@quick
@given(sizes(0, 6000))
def test_neighbours_are_sorted_by_distance_and_then_row(distances):
    rows = np.random.default_rng(0).permutation(len(distances)).astype(np.int32)
    expected = sorted(zip(distances, rows, strict=True))
    _sort(distances, rows)
    assert list(zip(distances, rows, strict=True)) == expected


@quick
@given(sizes(2 * LANES, 2 * LANES), st.sets(st.integers(0, LANES - 1)))
def test_the_lowest_of_two_vectors(both, lanes):
    ordered, values = np.sort(both[:LANES]).astype(np.float32), both[LANES:].astype(np.float32)
    expected = sorted([*ordered, *values[list(lanes)]])[:LANES]
    _lowest(ordered, values, np.uint64(sum(1 << lane for lane in lanes)))
    assert list(ordered) == expected


@quick
@given(sizes(1, 200), st.floats(0, 1))
def test_a_value_that_enough_others_reach(values, share):
    values, wanted = values.astype(np.float32), max(1, round(share * len(values)))
    found = _reaching(np.append(values, np.zeros(LANES, np.float32)), len(values), wanted)
    assert (values <= found).sum() == (values <= np.sort(values)[wanted - 1]).sum()


@quick
@given(sizes(64, 64), st.integers(0, 64))
def test_folding_passes_over_the_empty_lanes_at_the_end(values, count):
    values, out = values.astype(np.float32), np.empty(LANES, np.float32)
    values[count:] = np.nan
    _fold(values, out)
    np.testing.assert_array_equal(out, np.fmin.reduce(values.reshape(-1, LANES)))
