from itertools import accumulate, cycle, islice

from hypothesis import given, settings
from hypothesis import strategies as st

from nearkin.distributed.placement import place, shard_count, workers_in_turn


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(
    blocks=st.lists(
        st.tuples(st.integers(0, 5000), st.sampled_from(["a", "b", None])), min_size=1, max_size=30
    ),
    count=st.integers(1, 9),
)
def test_every_row_is_placed_once_and_shards_are_even(blocks, count):
    starts = [0, *accumulate(size for size, _ in blocks)]
    shards = place(starts, [home for _, home in blocks], cycle("abc"), count)
    rows = [[row for run in shard.runs for row in run] for shard in shards]
    assert sorted(row for own in rows for row in own) == list(range(starts[-1]))
    assert all(own == sorted(own) for own in rows)
    assert 1 <= len(shards) <= count
    assert max(map(len, rows)) <= 1.05 * starts[-1] / count + 1


def test_blocks_stay_where_they_lie():
    shards = place([0, 10, 20, 30, 40], list("abba"), cycle("ab"), 2)
    assert {shard.worker: shard.runs for shard in shards} == {
        "a": [range(10), range(30, 40)],
        "b": [range(10, 20), range(20, 30)],
    }


def test_workers_take_turns_by_their_threads_and_load():
    assert "".join(islice(workers_in_turn({"a": 1, "b": 3}, {"a": 5}), 8)) == "babbbabb"
    assert [shard_count(gibibytes << 30, 4) for gibibytes in (0, 4, 5)] == [4, 4, 8]
