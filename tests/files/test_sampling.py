import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from nearkin.files.sampling import Reservoir


def sample(size, blocks, seed=0):
    reservoir, held = Reservoir(size, seed), {}
    for count in blocks:
        first = reservoir.seen
        rows, slots = reservoir.admit(count)
        held.update(zip(slots.tolist(), (first + rows).tolist(), strict=True))
    return [held[slot] for slot in range(len(held))]


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.integers(1, 30), st.lists(st.integers(0, 40), max_size=6))
def test_blocks_make_no_difference(size, blocks):
    kept = sample(size, blocks)
    assert kept == sample(size, [1] * sum(blocks))
    assert len(set(kept)) == min(size, sum(blocks))


def test_a_short_stream_is_kept_whole_and_in_order():
    assert sample(10**12, [3, 4]) == list(range(7))


def test_every_row_has_the_same_chance():
    counts = np.bincount(np.concatenate([sample(5, [7, 13], seed) for seed in range(2000)]))
    assert len(counts) == 20 and np.abs(counts - 500).max() < 80  # four standard deviations
