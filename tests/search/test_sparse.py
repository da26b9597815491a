import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from search.checking import assert_same, check, documents, scopes

from nearkin.metrics import resolve_metric
from nearkin.search import Searcher

SCREENED = ["cosine", "euclidean", "sqeuclidean", "manhattan", "inner_product"]


def check_against_dense(rows, queries, metric, **settings):
    found = check(rows, queries, metric, algorithms=["auto"], **settings)
    dense = Searcher(
        rows.toarray(), resolve_metric(metric, settings.get("p", 2), None, settings.get("weights"))
    )
    assert_same(found, dense.nearest(queries, len(dense)))


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("metric", [*SCREENED, "chebyshev", "minkowski", "hamming", "jaccard", "yule"])
def test_sparse_rows_give_the_bits_of_dense_ones(metric, signed):
    rows, queries = documents(700, signed=signed), documents(40, seed=1, signed=signed)
    check_against_dense(rows, queries, metric, ks=(1, 10, 300), scopes=scopes(700, 40).values(), p=3)
    check_against_dense(rows, queries.toarray(), metric, weights=np.arange(300) % 4 / 2, p=3)


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(
    seed=st.integers(0, 2**32),
    height=st.integers(1, 150),
    width=st.sampled_from([1, 7, 40, 3000]),
    metric=st.sampled_from(SCREENED),
    powers=st.sampled_from([(0, 0), (-3, 3), (-25, -12), (12, 20), (-70, 70)]),
    offset=st.sampled_from([0, 1e9]),
)
def test_random_sparse_searches(seed, height, width, metric, powers, offset):
    rows = documents(height + 12, width, seed, signed=seed % 2)
    rows.data = (rows.data + offset) * 10 ** np.random.default_rng(seed).uniform(*powers, rows.nnz)
    check_against_dense(rows[:height], rows[height - 1 :], metric, ks=[1, 4])


@pytest.mark.parametrize("scale", [1e-310, 1e-200, 1e200])
@pytest.mark.parametrize("metric", ["cosine", "euclidean", "manhattan"])
def test_values_near_the_ends_of_the_range(metric, scale):
    check_against_dense(documents(200) * scale, documents(20, seed=1) * scale, metric)


@pytest.mark.parametrize("metric", ["cosine", "manhattan", "jaccard"])
def test_repeated_unsorted_and_zero_entries_and_every_format(metric):
    messy = sparse.csr_matrix(([1, 2, 0, 3, -3, 5], [4, 0, 2, 1, 1, 4], [0, 3, 3, 6]), (3, 6))
    expected = check(messy.toarray(), messy.toarray(), metric, algorithms=["auto"])
    for rows in (
        messy,
        messy.tocoo(),
        messy.tocsc().astype(np.float32),
        messy.copy().tolil(),
        sparse.dok_array(messy.copy()),
    ):
        assert_same(check(rows, rows, metric, algorithms=["auto"]), expected)
    assert messy.indices.tolist() == [4, 0, 2, 1, 1, 4]
    check(sparse.csr_array((4, 6)), messy, metric, algorithms=["auto"])


@pytest.mark.parametrize("metric", ["cosine", "jaccard"])
def test_nothing_is_allocated_by_the_column(metric):
    narrow, metric = documents(2000), resolve_metric(metric)
    wide = sparse.csr_array((narrow.data, narrow.indices * 100_001, narrow.indptr), (2000, 2**25))
    expected = Searcher(narrow, metric).nearest(narrow[:50], 5)
    tracemalloc.start()
    found = Searcher(wide, metric).nearest(wide[:50], 5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_same(found, expected)
    assert peak < 10e6


def test_a_metric_that_needs_dense_rows_says_so():
    with pytest.raises(ValueError, match="correlation needs dense rows"):
        Searcher(documents(10), resolve_metric("correlation"))


def test_an_entry_outside_the_columns_is_refused():
    wrong = sparse.csr_array(([1.0], [300], [0, 1]), (1, 300))
    with pytest.raises(ValueError, match="outside its 300 columns"):
        Searcher(documents(100), resolve_metric("cosine")).nearest(wrong, 1)
