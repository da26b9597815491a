"""Random histories of edits, saves and searches, against a dict and the oracle."""

import tempfile
from pathlib import Path

import naive
import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

import nearkin
from nearkin.search.planner import ALGORITHMS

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


class Histories(RuleBasedStateMachine):
    @initialize(
        name=st.sampled_from([int, str]),
        algorithm=st.sampled_from(ALGORITHMS),
        count=st.sampled_from([0, 3, 30]),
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
        with tempfile.TemporaryDirectory() as folder:
            self.index.save(Path(folder, "index"))
            self.index = nearkin.load(Path(folder, "index"))

    @invariant()
    def answers_match(self):
        assert self.index.ids.tolist() == list(self.rows)
        assert self.index.vectors(list(self.rows)).tolist() == [
            list(vector) for vector, _ in self.rows.values()
        ]
        queries = [[0, 0], [2, -1]]
        for where, passes in FILTERS:
            chosen = {id: vector for id, (vector, cells) in self.rows.items() if passes(cells)}
            distances, rows = naive.nearest(
                naive.distances(np.reshape(list(chosen.values()), (-1, 2)), queries), 4
            )
            found = self.index.search(queries, 4, where=where)
            assert found[0].tolist() == distances.tolist()
            assert found[1].tolist() == np.array(list(chosen))[rows].tolist()


TestHistories = Histories.TestCase
TestHistories.settings = settings(
    max_examples=40, stateful_step_count=20, derandomize=True, deadline=None, database=None
)
