"""Search that measures every pair, a block at a time, and the choice among the untuned structures."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.pairs import rare_metrics
from nearkin.kernels.pairs.keeping import Keeper, keep_block, keep_links
from nearkin.kernels.pairs.rare_metrics import ROWS
from nearkin.metrics import BOOLEAN, Metric, resolve_metric
from nearkin.rows import is_sparse
from nearkin.search.contract import EVERY_ROW, Nearest, Order, Scope, Structure, Within
from nearkin.search.merging import chain_within
from nearkin.search.pairs import measures
from nearkin.search.pairs.boxes import Boxes
from nearkin.search.pairs.exhaustive import Exhaustive
from nearkin.search.pairs.pivots import Pivots
from nearkin.search.pairs.sparse import InvertedIndex
from nearkin.threads import run_all, spans

_BLOCK_VALUES = 1 << 16  # a block is still in cache when its neighbours are picked
_CENTRED_VALUES = 1 << 22


class Pairwise(Exhaustive):
    def __init__(self, measure: measures.Measure) -> None:
        super().__init__(measure.height, measure.values_per_query, measure.height * measure.seconds_per_pair)
        self._measure, self.holds_the_gil = measure, measure.holds_the_gil

    def _scan(self, queries: Any, keeper: Keeper) -> None:
        prepared, count = self._measure.prepare(queries), queries.shape[0]
        step = -(-_BLOCK_VALUES // (count * ROWS)) * ROWS
        start, stop = int(keeper.slots["start"].min()) // ROWS * ROWS, int(keeper.slots["stop"].max())
        for first in range(start, stop, step):
            last = min(first + step, self._height)
            keep_block(keeper, self._measure.block(prepared, first, last), first, last - first)

    def nearest_in_groups(
        self,
        queries: Any,
        k: int,
        groups: NDArray[np.bool_],
        wanted: NDArray[np.bool_],
        use: Callable[..., None],
    ) -> None:
        """Find each query's k nearest rows in each of several groups, measuring every pair only once.

        `groups` is (groups, stored rows), and `wanted` is (queries, groups). `use` is called, perhaps on
        other threads, with some query numbers, a group number for each, and their `Nearest`.
        """

        def search(span: slice) -> None:
            query, group = np.nonzero(wanted[span])
            slots = self._slots(len(query), EVERY_ROW)
            slots["query"], slots["mask"] = query, group
            found = Nearest(np.empty((len(query), k)), np.empty((len(query), k), np.int64))
            self._fill(queries[span], slots, groups, *found)
            use(span.start + query, group, found)

        run_all(search, *self._spans(len(queries), 2 * k * int(wanted.sum(axis=1).max()), None))


class Precomputed:
    """Queries are their own distances. In a sparse graph, only the entries are candidates."""

    def __init__(self, height: int) -> None:
        self._matrix, self._graph = Pairwise(measures.Given(height)), _Graph(height, 32, 3e-7)

    def nearest(self, queries: Any, k: int, scope: Scope, n_jobs: int | None) -> Nearest:
        return (self._graph if is_sparse(queries) else self._matrix).nearest(queries, k, scope, n_jobs)

    def within(self, queries: Any, radii: Any, scope: Scope, n_jobs: int | None, order: Order) -> Within:
        return (self._graph if is_sparse(queries) else self._matrix).within(
            queries, radii, scope, n_jobs, order
        )


class _Graph(Exhaustive):
    def _some(self, queries: Any, span: slice) -> Any:
        offsets = queries.indptr[span.start : span.stop + 1].astype(np.int64)
        entries = slice(offsets[0], offsets[-1])
        parts = (queries.indices[entries], np.int32), (queries.data[entries], np.float64)
        return offsets - offsets[0], *(np.require(part, dtype, ["C", "W", "A"]) for part, dtype in parts)

    def _scan(self, queries: Any, keeper: Keeper) -> None:
        keep_links(keeper, *queries)


class Correlation:
    """The cosine distance between rows that have each been centred, which the tuned engine serves."""

    def __init__(self, rows: Any, metric: Metric, algorithm: str) -> None:
        from nearkin.search.searcher import Searcher

        self._weights = metric.feature_weights
        self._searcher = Searcher(self._centred(rows), resolve_metric("cosine"), algorithm)

    def _centred(self, rows: Any) -> NDArray[np.float64]:
        rows = measures.weighted(rows, self._weights)
        rows -= rows[:, :1].copy()  # so that a constant row becomes exactly zero
        rows -= rows.mean(axis=1, keepdims=True)
        return rows

    def _spans(self, queries: Any) -> list[slice]:
        return spans(queries.shape[0], 1, _CENTRED_VALUES // queries.shape[1])

    def nearest(self, queries: Any, k: int, scope: Scope, n_jobs: int | None) -> Nearest:
        parts = [
            self._searcher.nearest(self._centred(queries[span]), k, scope.of_queries(span), n_jobs)
            for span in self._spans(queries)
        ]
        return Nearest(*map(np.concatenate, zip(*parts, strict=True)))

    def within(self, queries: Any, radii: Any, scope: Scope, n_jobs: int | None, order: Order) -> Within:
        return chain_within(
            [
                self._searcher.within(
                    self._centred(queries[span]), radii[span], scope.of_queries(span), n_jobs, order
                )
                for span in self._spans(queries)
            ]
        )


class _Unbuilt:
    """Builds a structure when it is first searched, so that adding a row prepares nothing."""

    def __init__(self, build: Callable[[], Structure]) -> None:
        self._build = build
        self._structure: Structure | None = None

    def _built(self) -> Structure:
        if self._structure is None:
            self._structure = self._build()
        return self._structure

    def nearest(self, queries: Any, k: int, scope: Scope, n_jobs: int | None) -> Nearest:
        return self._built().nearest(queries, k, scope, n_jobs)

    def within(self, queries: Any, radii: Any, scope: Scope, n_jobs: int | None, order: Order) -> Within:
        return self._built().within(queries, radii, scope, n_jobs, order)


def untuned_structure(rows: Any, metric: Metric, algorithm: str = "auto") -> Structure:
    """The structure for sparse rows, and for metrics that the dense engine does not serve."""
    return _Unbuilt(_builder(rows, metric, algorithm))


def _builder(rows: Any, metric: Metric, algorithm: str) -> Callable[[], Structure]:
    name, is_plain = metric.name, not metric.params
    if name == "precomputed":
        if rows.shape[0] != rows.shape[1]:
            raise ValueError(
                f"precomputed distances between the stored rows must be square, not {rows.shape}"
            )
        return lambda: Precomputed(rows.shape[0])
    if metric.function is not None:
        # Only the user can know that a function obeys the triangle inequality; naming a ball tree says so.
        if algorithm == "ball_tree":
            return lambda: Pivots(measures.Called(rows, metric))
        return lambda: Pairwise(measures.Called(rows, metric))
    if name in BOOLEAN and is_plain:
        return lambda: Pairwise((measures.SparseSets if is_sparse(rows) else measures.Sets)(rows, metric))
    if is_sparse(rows):
        if metric.tuned is None or name in ("haversine", "mahalanobis"):
            raise ValueError(f"the metric {name} needs dense rows, not a sparse matrix")
        return lambda: InvertedIndex(rows, metric)
    measures.check_parameters(metric, rows.shape[1])
    if name == "nan_euclidean":
        return lambda: Pairwise(measures.NanEuclidean(rows, metric))
    if name == "correlation" and is_plain:
        return lambda: Correlation(rows, metric, algorithm)
    formula = {"canberra": rare_metrics.CANBERRA, "braycurtis": rare_metrics.BRAY_CURTIS}.get(name)
    formula = rare_metrics.ROOTS if (name, metric.p) == ("minkowski", 0.5) else formula
    if not is_plain:
        return lambda: Pairwise(measures.BySciPy(rows, metric))
    if formula is None:
        return lambda: Pairwise(measures.FractionalPowers(rows, metric))
    if algorithm != "brute" and Boxes.pay_for(*rows.shape):
        return lambda: Boxes(rows, metric, formula)
    return lambda: Pairwise(measures.ByFormula(rows, metric, formula))
