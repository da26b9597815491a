"""Random histories of edits, saves and searches, against a dict and the oracle."""

import tempfile
from pathlib import Path

import naive
import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from index import recalling
from index.recalling import LABELS, LOTS, POOL, QUERIES, metadata_of

import nearkin
from nearkin.search.options import ALGORITHMS, KINDS

SEEDED = settings(derandomize=True, deadline=None, database=None)
VECTORS = st.tuples(*[st.integers(-3, 3)] * 2)
CELLS = st.fixed_dictionaries(
    {"word": st.sampled_from(["a", "b", "c", None]), "size": st.sampled_from([0, 1, 2.5, None])}
)
FILTERS = [
    (None, lambda cells: True),
    ({"word": "a"}, lambda cells: cells["word"] == "a"),
    ({"word": ["b", None]}, lambda cells: cells["word"] in ("b", None)),
    (
        {"size": {">": 0}, "word": {"!=": "c"}},
        lambda cells: (cells["size"] or 0) > 0 and cells["word"] != "c",
    ),
]


def reloaded(index):
    with tempfile.TemporaryDirectory() as folder:
        index.save(Path(folder, "index"))
        return nearkin.load(Path(folder, "index"))


class Histories(RuleBasedStateMachine):
    @initialize(
        name=st.sampled_from([int, str]),
        algorithm=st.sampled_from(ALGORITHMS),
        count=st.sampled_from([0, 3, 30, 70]),
    )
    def build(self, name, algorithm, count):
        self.name = name
        self.rows = {name(row): ((row % 3, row % 5), {"word": "a", "size": row}) for row in range(count)}
        vectors, metadata = (
            np.reshape([vector for vector, _ in self.rows.values()], (-1, 2)),
            [cells for _, cells in self.rows.values()],
        )
        self.index = nearkin.Index(vectors, ids=list(self.rows), metadata=metadata, algorithm=algorithm)

    @rule(rows=st.dictionaries(st.integers(0, 40), st.tuples(VECTORS, CELLS), min_size=1, max_size=6))
    def add(self, rows):
        vectors, metadata = zip(*rows.values(), strict=True)
        self.index.add(vectors, [self.name(number) for number in rows], metadata)
        for number, row in rows.items():
            self.rows.pop(self.name(number), None)
            self.rows[self.name(number)] = row

    @rule(numbers=st.lists(st.integers(0, 40), max_size=8))
    def remove(self, numbers):
        ids = [id for id in map(self.name, numbers) if id in self.rows]
        self.index.remove(ids)
        self.rows = {id: row for id, row in self.rows.items() if id not in ids}

    @rule()
    def reload(self):
        self.index = reloaded(self.index)

    @invariant()
    def answers_match(self):
        assert self.index.ids.tolist() == list(self.rows)
        assert self.index.vectors(list(self.rows)).tolist() == [
            list(vector) for vector, _ in self.rows.values()
        ]
        queries = [[0, 0], [2, -1]]
        for where, passes in FILTERS:
            chosen = {id: vector for id, (vector, cells) in self.rows.items() if passes(cells)}
            matrix = naive.distances(np.reshape(list(chosen.values()), (-1, 2)), queries)
            distances, rows = naive.nearest(matrix, 4)
            found, ids = self.index.search(queries, 4, where=where)
            if self.index.recall:  # any rows will do, if they are distinct and their distances are true
                assert found.shape == distances.shape
                rows = np.array([[list(chosen).index(id) for id in each] for each in ids.tolist()], int)
                distances = np.sort(np.take_along_axis(matrix, rows, 1))
                assert np.diff(np.sort(rows)).all()
            assert found.tolist() == distances.tolist()
            assert ids.tolist() == np.array(list(chosen))[rows].tolist()


TestHistories = Histories.TestCase
TestHistories.settings = settings(SEEDED, max_examples=40, stateful_step_count=20)


class LargeHistories(RuleBasedStateMachine):
    """Edits of hundreds of rows, after each of which the recall must hold."""

    SEEDS = st.integers(0, 99)

    def __init__(self, algorithm):
        super().__init__()
        self.index = nearkin.Index(POOL[:2000], metadata=metadata_of(slice(2000)), algorithm=algorithm)
        self.ids, self.where, self.allowed = set(range(2000)), None, None

    @rule(seed=SEEDS, count=st.sampled_from([1, 100, 1500]))
    def add_or_replace(self, seed, count):
        ids = np.random.default_rng(seed).choice(len(POOL), count, replace=False)
        self.index.add(POOL[ids], ids, metadata_of(ids))
        self.ids |= set(ids.tolist())

    @rule(seed=SEEDS, share=st.sampled_from([0.002, 0.1, 0.3]))
    def remove(self, seed, share):
        ids = self.index.ids[np.random.default_rng(seed).random(len(self.ids)) < share]
        self.index.remove(ids)
        self.ids -= set(ids.tolist())

    @rule(cluster=st.integers(0, 5))
    def remove_a_cluster(self, cluster):
        self.index.remove(self.index.select({"cluster": cluster}))
        self.ids = {id for id in self.ids if LABELS[id] != cluster}

    @rule(lots=st.sampled_from([50, 600, 950]), cluster=st.sampled_from([0, 3, 8]))
    def filter(self, lots, cluster):
        self.where = {"lot": {"<": lots}, "cluster": {">=": cluster}}
        self.allowed = (lots > LOTS) & (cluster <= LABELS)

    @rule()
    def reload(self):
        saved, self.index = self.index, reloaded(self.index)
        np.testing.assert_equal(*(each.search(QUERIES, where=self.where) for each in (saved, self.index)))

    @invariant()
    def recall_holds(self):
        assert set(self.index.ids.tolist()) == self.ids
        # So many checks of so few queries need a hundredth more, for the chance of the draw.
        assert recalling.recall_of(self.index, 10, slice(400), self.where, self.allowed) >= 0.93


@pytest.mark.parametrize("algorithm", KINDS)
def test_large_histories_keep_the_recall(algorithm):
    limits = settings(SEEDED, max_examples=3, stateful_step_count=10)
    run_state_machine_as_test(lambda: LargeHistories(algorithm), settings=limits)
