"""The oracle: every distance from its definition, in float64 NumPy. It imports nothing from nearkin."""

import numpy as np

BOOLEAN = ("dice", "jaccard", "rogerstanimoto", "russellrao", "sokalmichener", "sokalsneath", "yule")


def dense(rows):
    return np.asarray(rows.toarray() if hasattr(rows, "toarray") else rows, dtype=np.float64)


def _ratio(above, below):
    """0/0 is 0: two rows with nothing to compare do not differ."""
    return np.where(above == 0, 0.0, above / below)


def _scaled(values):
    """Rows divided by a power of two near their largest value, so that no square overflows or vanishes."""
    unit = np.ldexp(0.5, np.frexp(np.abs(values).max(-1))[1])
    return values / unit[..., None], unit


def _norm(gaps, p):
    gaps, unit = _scaled(np.abs(gaps))
    if p == np.inf:
        return gaps.max(1) * unit
    total = (gaps**p).sum(1)
    return (np.sqrt(total) if p == 2 else total ** (1 / p)) * unit


def _cosine(rows, query):
    rows, query = _scaled(rows)[0], _scaled(query)[0]
    lengths = np.sqrt((rows * rows).sum(1) * (query * query).sum())
    return np.clip(1 - _ratio((rows * query).sum(1), lengths), 0, 2)


def _boolean(metric, rows, query):
    both, neither = (rows & query).sum(1), (~rows & ~query).sum(1)
    row_only, query_only = (rows & ~query).sum(1), (~rows & query).sum(1)
    differing = row_only + query_only
    match metric:
        case "dice":
            return _ratio(differing, differing + 2 * both)
        case "jaccard":
            return _ratio(differing, differing + both)
        case "rogerstanimoto" | "sokalmichener":
            return _ratio(2 * differing, 2 * differing + both + neither)
        case "russellrao":
            return (len(query) - both) / len(query)
        case "sokalsneath":
            return _ratio(2 * differing, 2 * differing + both)
        case "yule":
            return _ratio(2 * row_only * query_only, both * neither + row_only * query_only)


def _from_query(rows, query, metric, p, params):
    if callable(metric):
        return np.array([metric(query, row, **params) for row in rows], dtype=np.float64)
    if metric in BOOLEAN:
        return _boolean(metric, rows != 0, query != 0)
    gaps = rows - query
    match metric:
        case "euclidean" | "manhattan" | "chebyshev" | "minkowski":
            p = {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf}.get(metric, p)
            weights = np.asarray(params.get("w", 1.0), dtype=np.float64)
            return _norm(gaps * (weights > 0) * weights ** (1 / p), p)
        case "sqeuclidean":
            return (gaps * gaps).sum(1)
        case "seuclidean":
            return np.sqrt((gaps * gaps / params["V"]).sum(1))
        case "mahalanobis":
            return np.sqrt((gaps @ params["VI"] * gaps).sum(1))
        case "hamming":
            return (rows != query).sum(1) / len(query)
        case "cosine":
            return _cosine(rows, query)
        case "correlation":
            varies = (np.ptp(rows, axis=1) > 0) & (np.ptp(query) > 0)
            return np.where(varies, _cosine(rows - rows.mean(1, keepdims=True), query - query.mean()), 1.0)
        case "inner_product":
            return -(rows * query).sum(1)
        case "haversine":
            north, east = np.sin(gaps / 2).T
            return 2 * np.arcsin(
                np.sqrt(np.clip(north**2 + np.cos(rows[:, 0]) * np.cos(query[0]) * east**2, 0, 1))
            )
        case "canberra":
            return _ratio(np.abs(gaps), np.abs(rows) + np.abs(query)).sum(1)
        case "braycurtis":
            return _ratio(np.abs(gaps).sum(1), np.abs(rows + query).sum(1))
        case "nan_euclidean":
            return np.sqrt(np.nansum(gaps * gaps, axis=1) / (~np.isnan(gaps)).sum(1) * len(query))
    raise ValueError(f"the oracle does not know {metric}")


def distances(rows, queries, metric="euclidean", p=2, **params):
    """The matrix of distances, a row per query."""
    rows, queries = dense(rows), dense(queries)
    with np.errstate(all="ignore"):
        found = [_from_query(rows, query, metric, p, params) for query in queries]
    return np.array(found).reshape(len(queries), len(rows))


def in_scope(shape, allowed=None, start=None, stop=None, excluded=None):
    """Which (query, row) pairs a search may return."""
    numbers, usable = np.arange(shape[1]), np.ones(shape, bool)
    if allowed is not None:
        usable &= allowed
    for bound, holds in (start, np.greater_equal), (stop, np.less), (excluded, np.not_equal):
        if bound is not None:
            usable &= holds(numbers, np.asarray(bound)[:, None])
    return usable


def nearest(matrix, k, usable=True):
    """The first k usable columns of each row by (distance, column), NaN last; then -1 at infinity."""
    usable = np.broadcast_to(usable, matrix.shape)
    order = np.lexsort((matrix, ~usable))[:, :k]
    is_real = np.take_along_axis(usable, order, 1)
    return np.where(is_real, np.take_along_axis(matrix, order, 1), np.inf), np.where(is_real, order, -1)


def within(matrix, radius, usable=True):
    """Flat distances and columns at most `radius` away, by (query, distance, column), and the offsets."""
    queries, rows = np.nonzero((matrix <= np.reshape(radius, (-1, 1))) & usable)
    order = np.lexsort((matrix[queries, rows], queries))
    return matrix[queries, rows][order], rows[order], np.searchsorted(queries, np.arange(len(matrix) + 1))


def assert_nearest(found, matrix, k, usable=True, atol=0.0):
    """Check an answer. Rows may swap only where the oracle's own rounding cannot tell them apart."""
    found_distances, rows = found
    best, best_rows = nearest(matrix, k, usable)
    is_real = best_rows >= 0
    np.testing.assert_array_equal(rows >= 0, is_real)
    np.testing.assert_allclose(found_distances, best, rtol=1e-12, atol=atol)
    np.testing.assert_allclose(
        found_distances[is_real], np.take_along_axis(matrix, rows, 1)[is_real], rtol=1e-12, atol=atol
    )
    assert np.take_along_axis(np.broadcast_to(usable, matrix.shape), rows, 1)[is_real].all()
    ascending = np.sort(rows, axis=1)
    assert ((ascending[:, 1:] != ascending[:, :-1]) | (ascending[:, 1:] < 0)).all(), "a row is repeated"
    assert (np.lexsort((rows, found_distances, ~is_real)) == np.arange(rows.shape[1])).all(), "out of order"
