import naive
import numpy as np
import pytest

from nearkin.metrics import resolve_metric
from nearkin.search.contract import EVERY_ROW
from nearkin.search.ivf import InvertedLists
from nearkin.search.spaces import Space


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
@pytest.mark.parametrize("height, width", [(1, 1), (7, 3), (3000, 20), (900, 130)])
def test_probing_every_list_finds_the_nearest(metric, height, width):
    random = np.random.default_rng(0)
    rows, queries = random.normal(size=(height, width)), random.normal(size=(50, width))
    space = Space(rows, resolve_metric(metric))
    lists, k = InvertedLists(space, lists=20), min(10, height)
    found = lists.nearest(queries, k, EVERY_ROW, None, lists.most_effort)
    matrix = naive.distances(rows, queries, metric)
    assert np.mean(found.distances <= np.sort(matrix)[:, k - 1 : k] + 1e-12) > 0.995
    again = InvertedLists.restore(space, lists.state()).nearest(queries, k, EVERY_ROW, None, 3)
    assert np.array_equal(again.rows, lists.nearest(queries, k, EVERY_ROW, None, 3).rows)
