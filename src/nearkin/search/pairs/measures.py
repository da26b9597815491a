"""Ways to fill a block of distances from some queries to a run of stored rows."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.pairs import rare_metrics
from nearkin.kernels.pairs.rare_metrics import ROWS
from nearkin.memory import aligned
from nearkin.metrics import BOOLEAN, Metric
from nearkin.rows import is_sparse

_SET_FORMULAS = {
    "dice": rare_metrics.DICE,
    "jaccard": rare_metrics.JACCARD,
    "rogerstanimoto": rare_metrics.ROGERS_TANIMOTO,
    "russellrao": rare_metrics.RUSSELL_RAO,
    "sokalmichener": rare_metrics.ROGERS_TANIMOTO,
    "sokalsneath": rare_metrics.SOKAL_SNEATH,
    "yule": rare_metrics.YULE,
}
_SCIPY_NAMES = {"manhattan": "cityblock", "sokalmichener": "rogerstanimoto"}
_UNWEIGHTED = ("haversine", "inner_product", "mahalanobis", "seuclidean")


def check_parameters(metric: Metric, width: int) -> None:
    """Refuse at once what SciPy would refuse at the first search."""
    if metric.tuned is not None:
        return
    known = {"w"} if metric.name not in _UNWEIGHTED else {"V", "VI"} & set(metric.params)
    unknown = set(metric.params) - ({"squared", "missing_values"} if metric.allows_nan else known)
    if unknown:
        raise ValueError(f"the metric {metric.name} has no parameter {min(unknown)!r}")
    if "w" in metric.params and np.shape(metric.params["w"]) != (width,):
        raise ValueError(f"w must have a weight for each of the {width} columns")


def weighted(rows: Any, weights: NDArray[np.float64] | None) -> NDArray[np.float64]:
    """A dense float64 copy, with each column multiplied by its weight."""
    copy = np.array(rows.toarray() if is_sparse(rows) else rows, np.float64, order="C")
    if weights is not None:
        copy *= weights
    return copy


def in_panels(rows: NDArray[Any], dtype: type = np.float64) -> NDArray[Any]:
    """(panels, columns * ROWS), with zeros after the last row."""
    whole, left = divmod(len(rows), ROWS)
    panels = aligned((whole + bool(left), rows.shape[1], ROWS), dtype, 0)
    panels[:whole] = rows[: whole * ROWS].reshape(whole, ROWS, rows.shape[1]).transpose(0, 2, 1)
    panels[whole:, :, :left] = rows[whole * ROWS :].T
    return panels.reshape(len(panels), -1)


def _words(flags: NDArray[np.bool_]) -> NDArray[np.uint64]:
    packed = np.zeros((len(flags), -(-flags.shape[1] // 64) * 8), np.uint8)
    packed[:, : -(-flags.shape[1] // 8)] = np.packbits(flags, axis=1)
    return packed.view(np.uint64)


def _run(panels: NDArray[Any], first: int, stop: int) -> NDArray[Any]:
    return panels[first // ROWS : -(-stop // ROWS)]


class Measure(ABC):
    """`block` gives a row for each query, which may run on past `stop`. `first` is a multiple of ROWS."""

    holds_the_gil = False

    def __init__(self, rows: Any, metric: Metric, seconds_per_value: float) -> None:
        self.height, self.values_per_query = rows.shape
        self.seconds_per_pair = 1e-9 + rows.shape[1] * seconds_per_value
        self._weights = metric.feature_weights

    def prepare(self, queries: Any) -> Any:
        return weighted(queries, self._weights)

    @abstractmethod
    def block(self, queries: Any, first: int, stop: int) -> NDArray[np.float64]: ...


class Given(Measure):
    def __init__(self, height: int) -> None:
        self.height, self.values_per_query, self.seconds_per_pair = height, 1, 1e-9

    def prepare(self, queries: Any) -> Any:
        return queries

    def block(self, queries: Any, first: int, stop: int) -> NDArray[np.float64]:
        return np.require(queries[:, first:stop], np.float64, ["C", "W", "A"])


class ByFormula(Measure):
    def __init__(self, rows: Any, metric: Metric, formula: int) -> None:
        super().__init__(rows, metric, 3e-10)
        self._formula, self._panels = formula, in_panels(rows)
        if self._weights is not None:
            self._panels *= self._weights.repeat(ROWS)

    def block(self, queries: Any, first: int, stop: int) -> NDArray[np.float64]:
        panels = _run(self._panels, first, stop)
        out = np.empty((len(queries), len(panels) * ROWS))
        rare_metrics.measure_panels(self._formula, panels, queries, out)
        return out


class NanEuclidean(ByFormula):
    def __init__(self, rows: Any, metric: Metric) -> None:
        self._blank, self._squared = metric.params.get("missing_values"), bool(metric.params.get("squared"))
        rows = self._with_nan(rows)
        super().__init__(rows, metric, rare_metrics.SQUARES_OF_KNOWN)
        self._known = in_panels(_words(rows == rows), np.uint64)
        # Dividing by a power of two changes no digit, and keeps the squares of extreme values in range.
        largest = max(np.fmax.reduce(self._panels, None), -np.fmin.reduce(self._panels, None))
        self._unit = 1.0 if 1e-100 < largest < 1e100 else float(np.ldexp(1.0, np.frexp(largest)[1] - 1))
        if self._unit != 1:
            self._panels /= self._unit

    def _with_nan(self, rows: Any) -> Any:
        return rows if self._blank is None else np.where(rows == self._blank, np.nan, rows)

    def prepare(self, queries: Any) -> Any:
        queries = weighted(self._with_nan(weighted(queries, None)), self._weights) / self._unit
        return queries, _words(queries == queries)

    def block(self, queries: Any, first: int, stop: int) -> NDArray[np.float64]:
        values, known = queries
        out, width = super().block(values, first, stop), float(values.shape[1])
        rare_metrics.fill_unknown(
            _run(self._known, first, stop), known, width, self._unit, self._squared, out
        )
        return out


class Sets(Measure):
    """Boolean metrics. A value is a member of its row's set unless it is zero."""

    def __init__(self, rows: Any, metric: Metric) -> None:
        super().__init__(rows, metric, 5e-12)
        self._formula, self._width = _SET_FORMULAS[metric.name], float(rows.shape[1])
        members, sizes = self.prepare(rows)
        self._members, self._sizes = self._stored(members), np.append(sizes, np.zeros(ROWS))

    def _stored(self, members: Any) -> Any:
        return in_panels(members, np.uint64)

    def prepare(self, queries: Any) -> Any:
        flags = (queries.toarray() if is_sparse(queries) else queries).astype(bool, copy=False)
        words = _words(flags if self._weights is None else flags & (self._weights > 0))
        return words, np.bitwise_count(words).sum(axis=1, dtype=np.float64)

    def _count_shared(self, members: Any, first: int, stop: int, out: NDArray[np.float64]) -> None:
        rare_metrics.count_shared(_run(self._members, first, stop), members, out)

    def block(self, queries: Any, first: int, stop: int) -> NDArray[np.float64]:
        members, sizes = queries
        out = np.empty((len(sizes), -(-(stop - first) // ROWS) * ROWS))
        self._count_shared(members, first, stop, out)
        rare_metrics.compare_sets(self._formula, self._sizes[first:], sizes, self._width, out)
        return out


class SparseSets(Sets):
    def __init__(self, rows: Any, metric: Metric) -> None:
        self._used = np.unique(rows.indices)
        super().__init__(rows, metric)
        self.values_per_query, self.seconds_per_pair = 1, 1e-8

    def _stored(self, members: Any) -> Any:
        return members

    def prepare(self, queries: Any) -> Any:
        """Only the columns in use are kept, since a product's cost grows with the width."""
        from scipy.sparse import csr_array

        flags = csr_array(queries, copy=True).astype(np.float64)
        flags.sum_duplicates()
        flags.data[:] = (flags.data != 0) & (self._weights is None or self._weights[flags.indices] > 0)
        sizes, terms = flags.sum(axis=1), terms_of(flags.indices, self._used)
        shape = flags.shape[0], len(self._used) + 1
        return csr_array((flags.data * (terms >= 0), terms.clip(0), flags.indptr), shape), sizes

    def _count_shared(self, members: Any, first: int, stop: int, out: NDArray[np.float64]) -> None:
        out[:, : stop - first] = (self._members[first:stop] @ members.T).T.toarray()


def terms_of(columns: NDArray[Any], used: NDArray[Any]) -> NDArray[np.int64]:
    """The place of each column among the sorted ones in use, or -1."""
    if not len(used):
        return np.full(len(columns), -1)
    places = used.searchsorted(columns)
    return np.where(used.take(places, mode="clip") == columns, places, -1)


class FractionalPowers(Measure):
    """Minkowski below p = 1. NumPy raises a whole array to a power much faster than a kernel could."""

    def __init__(self, rows: Any, metric: Metric) -> None:
        super().__init__(rows, metric, 3e-9)
        self._columns, self._p = np.ascontiguousarray(self.prepare(rows).T), metric.p

    def block(self, queries: Any, first: int, stop: int) -> NDArray[np.float64]:
        total, gaps = np.zeros((2, len(queries), stop - first))
        for column, values in zip(self._columns[:, first:stop], queries.T, strict=True):
            np.subtract(column, values[:, None], gaps)
            total += np.power(np.abs(gaps, gaps), self._p, gaps)
        return total ** (1 / self._p)


class BySciPy(Measure):
    def __init__(self, rows: Any, metric: Metric) -> None:
        from scipy.spatial.distance import cdist

        super().__init__(rows, metric, 2e-9)
        self._rows, self._is_boolean = rows, metric.name in BOOLEAN
        params = {**metric.params, **({"p": metric.p} if metric.name == "minkowski" else {})}
        self._cdist = partial(cdist, metric=_SCIPY_NAMES.get(metric.name, metric.name), **params)
        # As on the other paths, a row with no direction is at distance 1, and empty sets do not differ.
        self._undefined = 1.0 if metric.name in ("cosine", "correlation") else 0.0

    def prepare(self, queries: Any) -> Any:
        queries = super().prepare(queries)
        return queries != 0 if self._is_boolean else queries

    def block(self, queries: Any, first: int, stop: int) -> NDArray[np.float64]:
        step = max(1, (1 << 18) // queries.shape[1])
        runs = [self._rows[start : min(start + step, stop)] for start in range(first, stop, step)]
        with np.errstate(invalid="ignore", divide="ignore"):
            out = np.hstack([self._cdist(queries, self.prepare(run)) for run in runs])
        out[np.isnan(out)] = self._undefined
        return out


class Called(Measure):
    """A user's function gets float64 rows: one-dimensional arrays, or sparse ones of shape (1, columns)."""

    holds_the_gil = True

    def __init__(self, rows: Any, metric: Metric) -> None:
        super().__init__(rows, metric, 0)
        assert metric.function is not None
        self.seconds_per_pair, self.rows = 2e-6, self.prepare(rows)
        self._function = partial(metric.function, **metric.params) if metric.params else metric.function

    def prepare(self, queries: Any) -> Any:
        if not is_sparse(queries):
            return list(super().prepare(queries))
        queries = (queries if self._weights is None else queries * self._weights).tocsr().astype(np.float64)
        return [queries[row : row + 1] for row in range(queries.shape[0])]

    def distances(self, query: Any, rows: list[Any]) -> NDArray[np.float64]:
        """NaN becomes infinity, which has a place in the order."""
        function = self._function
        return np.fmin(
            np.array([function(query, row) for row in rows], np.float64).reshape(len(rows)), np.inf
        )

    def block(self, queries: Any, first: int, stop: int) -> NDArray[np.float64]:
        rows = self.rows[first:stop]
        return np.array([self.distances(query, rows) for query in queries])
