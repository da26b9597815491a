"""What every estimator does: store rows, and find the nearest or those within a radius."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, csr_matrix, issparse
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from nearkin.estimators.geometry import TREES, effective_metric, make_searcher
from nearkin.estimators.inputs import checked_rows, feature_weights_of
from nearkin.estimators.parameters import check_parameters, is_whole
from nearkin.estimators.precomputed import check_distances, check_graph_format, check_links
from nearkin.growing import Growing
from nearkin.search import EVERY_ROW, Nearest, Scope, Searcher, Within
from nearkin.search.contract import Order
from nearkin.search.devices import on_device
from nearkin.voting import per_query

NO_WEIGHT = "Every sample_weight is zero; at least one row needs a weight above zero"


class Stored(NamedTuple):
    """The rows that an estimator has learned, and their weights. A row of zero weight is never found."""

    searcher: Searcher
    n_removed: int = 0
    weights: Growing | None = None
    allowed: Growing | None = None

    def grown(self, searcher: Searcher, count: int, weights: NDArray[np.float64] | None) -> "Stored":
        """The state once `searcher` holds `count` more rows, of these weights."""
        if weights is None and self.weights is None:
            return Stored(searcher)
        weights = np.ones(count) if weights is None else weights
        earlier = len(searcher) - count
        grown = Stored(
            searcher,
            self.n_removed + count - int(np.count_nonzero(weights)),
            (self.weights or Growing(np.ones(earlier))).appended(weights),
            (self.allowed or Growing(np.ones(earlier, bool))).appended(weights > 0),
        )
        if grown.n_removed == len(searcher):
            raise ValueError(NO_WEIGHT)
        return grown

    @property
    def row_weights(self) -> NDArray[np.float64] | None:
        return None if self.weights is None else self.weights.values

    @property
    def scope(self) -> Scope:
        return Scope(self.allowed.values) if self.allowed and self.n_removed else EVERY_ROW


class Repeats(NamedTuple):
    firsts: NDArray[np.intp]  # the distinct queries
    copies: NDArray[np.intp]  # for each query, its place among those


class Searched(NamedTuple):
    """Checked queries with their nearest rows. In place of X, it spares a search for that many or fewer."""

    queries: Any
    scope: Scope
    repeats: Repeats | None
    found: Nearest  # of the distinct queries


class HoldsRows:
    """A fitted estimator or tree. `fit` takes either in place of X, with its metric unless told another."""

    _stored: Stored


class NeighborsBase(HoldsRows, BaseEstimator):
    algorithm: str
    metric: Any
    p: float | None
    metric_params: dict[str, Any] | None
    n_jobs: int | None
    feature_weights: Any
    recall: float | None

    @property
    def algorithm_(self) -> str:
        check_is_fitted(self)
        return self._stored.searcher.plan.algorithm

    def __sklearn_is_fitted__(self) -> bool:
        return "_stored" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric == "nan_euclidean"
        return tags

    def _checked(self, X: Any, *, reset: bool) -> Any:
        if self.metric != "precomputed":
            return checked_rows(self, X, reset=reset)
        check_graph_format(X)
        distances = checked_rows(self, X, reset=reset)
        check_distances(distances, square=reset)
        return distances

    def _rows_to_store(self, X: Any, *, append: bool) -> Any:
        check_parameters(vars(self))
        if isinstance(X, HoldsRows):
            if isinstance(X, NeighborsBase):
                check_is_fitted(X)
            X = X._stored.searcher.rows
        return self._checked(X, reset=not append)

    def _store(self, X: Any, rows: Any, weights: NDArray[np.float64] | None, *, append: bool) -> None:
        """Learn the checked rows of X. Nothing changes if that fails."""
        if append:
            stored = self._stored.grown(self._stored.searcher.extended(rows), rows.shape[0], weights)
        else:
            metric, params = effective_metric(self.metric, self.p, self.metric_params)
            is_default = self.metric == "minkowski" and metric == "euclidean" and self.feature_weights is None
            if isinstance(X, HoldsRows) and is_default:
                searcher = X._stored.searcher
                metric, params = (
                    searcher.metric.function or searcher.metric.name,
                    dict(searcher.metric.params),
                )
            else:
                searcher = make_searcher(
                    rows, metric, params, feature_weights_of(self), self.algorithm, self.recall
                )
                if k := getattr(self, "n_neighbors", None):
                    searcher.prepare(k)
            searcher = on_device(searcher, vars(self).get("device", "cpu"))
            stored = Stored(searcher).grown(searcher, len(searcher), weights)
            self.effective_metric_, self.effective_metric_params_ = metric, params
        self._stored, self.n_samples_fit_ = stored, len(stored.searcher)

    def _fit_rows(self, X: Any, *, append: bool = False) -> Self:
        self._store(X, self._rows_to_store(X, append=append), None, append=append)
        return self

    def _can_append(self) -> bool:
        if self.metric == "precomputed":
            raise AttributeError("Rows cannot be added to precomputed distances; fit again")
        return True

    def _queries(self, X: Any) -> tuple[Any, Scope]:
        """The checked queries and their scope.

        None stands for the stored rows, each without itself; this estimator stands for them as they are.
        """
        if "_stored" not in vars(self):
            check_is_fitted(self)
        stored = self._stored
        if X is None:
            return stored.searcher.rows, stored.scope._replace(excluded=np.arange(len(stored.searcher)))
        if isinstance(X, Searched):
            return X.queries, X.scope
        if X is self:
            return stored.searcher.rows, stored.scope
        queries = self._checked(X, reset=False)
        if stored.searcher.algorithm in TREES and issparse(queries):
            raise ValueError(f"algorithm={self.algorithm!r} needs dense queries; use 'auto' or 'brute'")
        return queries, stored.scope

    def _graph(self, found: Within, mode: str) -> Any:
        values = found.distances if mode == "distance" else np.ones(len(found.rows))
        container = csr_array if get_config()["sparse_interface"] == "sparray" else csr_matrix
        return container(
            (values, found.rows, found.offsets), shape=(len(found.offsets) - 1, self.n_samples_fit_)
        )


class KNeighborsMixin(NeighborsBase):
    n_neighbors: int

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """Find the nearest stored rows, ordered by distance and then by row.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features), optional
            None stands for the stored rows, each without itself.
        n_neighbors : int, optional
            In place of the estimator's own.
        return_distance : bool, default=True

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
            Only if `return_distance`.
        rows : ndarray of shape (n_queries, n_neighbors)
        """
        distances, rows = self._nearest(X, n_neighbors)
        return (distances, rows) if return_distance else rows

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """Link each query to its nearest stored rows.

        Parameters
        ----------
        X, n_neighbors
            As for `kneighbors`.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether a link holds 1 or the distance.

        Returns
        -------
        graph : CSR of shape (n_queries, n_samples_fit_)
            Each row is ordered by distance, and distances of zero are stored.
        """
        check_parameters({"mode": mode})
        distances, rows = self._nearest(X, n_neighbors)
        return self._graph(
            Within(distances.ravel(), rows.ravel(), np.arange(0, rows.size + 1, rows.shape[1])), mode
        )

    def _nearest(self, X: Any, k: int | None) -> Nearest:
        queries, k, scope = self._request(X, k)
        return self._stored.searcher.nearest(queries, k, scope, self.n_jobs)

    def _request(self, X: Any, k: int | None) -> tuple[Any, int, Scope]:
        """The queries, a number of neighbours that each of them has, and their scope."""
        queries, scope = self._queries(X)
        k = self.n_neighbors if k is None else k
        if not is_whole(k):
            raise TypeError(f"n_neighbors must be a whole number, not {k!r}")
        if k < 1:
            raise ValueError(f"n_neighbors must be 1 or more, not {k}")
        count = self.n_samples_fit_ - self._stored.n_removed
        if k > count - (X is None):
            raise ValueError(
                f"n_neighbors={k} is too many for a fit on n_samples={count}"
                + " of weight above zero" * bool(self._stored.n_removed)
                + ", where no row is its own neighbour" * (X is None)
            )
        if self.metric == "precomputed":
            check_links(queries, k + (X is None), scope.allowed)
        return queries, int(k), scope


class RadiusNeighborsMixin(NeighborsBase):
    radius: float

    def radius_neighbors(
        self, X: Any = None, radius: Any = None, return_distance: bool = True, sort_results: bool = False
    ) -> Any:
        """Find the stored rows within a radius, its boundary included.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features), optional
            None stands for the stored rows, each without itself.
        radius : float or array-like of shape (n_queries,), optional
            In place of the estimator's own.
        return_distance : bool, default=True
        sort_results : bool, default=False
            Order each query's neighbours by distance instead of by row. Needs `return_distance`.

        Returns
        -------
        distances : ndarray of shape (n_queries,)
            An array for each query. Only if `return_distance`.
        rows : ndarray of shape (n_queries,)
            An array for each query.
        """
        if sort_results and not return_distance:
            raise ValueError("sort_results=True needs return_distance=True")
        found = self._within(X, radius, "distance" if sort_results else "row")
        rows = per_query(found.rows, found.offsets)
        return (per_query(found.distances, found.offsets), rows) if return_distance else rows

    def radius_neighbors_graph(
        self, X: Any = None, radius: Any = None, mode: str = "connectivity", sort_results: bool = False
    ) -> Any:
        """Link each query to the stored rows within a radius.

        Parameters
        ----------
        X, radius
            As for `radius_neighbors`.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether a link holds 1 or the distance.
        sort_results : bool, default=False
            Has no effect: the links are always ordered by distance.

        Returns
        -------
        graph : CSR of shape (n_queries, n_samples_fit_)
        """
        check_parameters({"mode": mode})
        return self._graph(self._within(X, radius, "distance"), mode)

    def _within(self, X: Any, radius: Any, order: Order) -> Within:
        queries, scope = self._queries(X)
        radius = self.radius if radius is None else radius
        return self._stored.searcher.within(queries, radius, scope, self.n_jobs, order)
