"""What `auto` chooses. The costs are counts, not clocks, so the choices can be tested."""

import numpy as np
import pytest

from nearkin.kernels.cells import codings
from nearkin.metrics import resolve_metric
from nearkin.search import Searcher
from nearkin.search.copies import distinct_rows
from nearkin.search.exact.cells import CellScan
from nearkin.search.spaces import Space

EUCLIDEAN = resolve_metric("euclidean")


def normal(count, width):
    return np.random.default_rng(width).normal(size=(count, width))


def plan_after(rows, queries):
    searcher = Searcher(rows[queries:], EUCLIDEAN)
    searcher.nearest(rows[:queries], 10)
    return searcher.plan


@pytest.mark.parametrize(
    ("rows", "algorithm"),
    [
        pytest.param(normal(30_000, 3), "kd_tree", id="few columns"),
        pytest.param(normal(30_000, 24), "brute", id="many columns"),
        pytest.param(normal(30_000, 24) * np.logspace(0, 12, 24), "kd_tree", id="a few columns dominate"),
        pytest.param(normal(30_000, 2) @ normal(2, 16), "kd_tree", id="a plane among many columns"),
    ],
)
def test_the_choice_follows_the_data_and_gives_a_reason(rows, algorithm):
    plan = plan_after(rows, 3000)
    assert plan.algorithm == algorithm
    assert "rows" in plan.reason


def test_a_structure_is_built_once_queries_pay_for_it():
    rows = normal(30_000, 3)
    searcher = Searcher(rows, EUCLIDEAN)
    searcher.nearest(rows[:1], 10)
    assert "too few queries" in searcher.plan.reason
    for row in range(50):
        searcher.nearest(rows[row : row + 1], 10)
    assert searcher.plan.algorithm == "kd_tree"


def test_byte_codes_are_given_up_where_they_rule_out_too_little():
    def pays(rows):
        cells = CellScan(Space(rows, EUCLIDEAN), *distinct_rows(rows))
        assert cells.coding is codings.DOT_PRODUCTS
        return cells.coding_pays(rows[:100], 10)

    rows = normal(4000, 32)
    assert pays(rows)
    rows[::2, 0] += 1e4
    assert not pays(rows)


def test_copies_are_collapsed_only_where_there_are_many():
    rows = normal(5000, 3)
    assert len(distinct_rows(rows)[0]) == 5000
    firsts, next_copy = distinct_rows(rows[np.arange(5000) % 50])
    assert firsts.tolist() == list(range(50))
    assert next_copy.tolist() == [*range(50, 5000), *[-1] * 50]
