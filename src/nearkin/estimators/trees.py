"""`KDTree` and `BallTree`: scikit-learn's bare trees."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from nearkin.estimators.base import HoldsRows, Stored
from nearkin.estimators.geometry import effective_metric, make_searcher
from nearkin.estimators.inputs import dense_rows
from nearkin.estimators.parameters import check_parameters
from nearkin.metrics import NAMES
from nearkin.voting import per_query, runs_within


class Tree(HoldsRows):
    _algorithm: ClassVar[str]
    valid_metrics: ClassVar[list[str]]

    def __init__(
        self,
        X: Any,
        leaf_size: int = 40,
        metric: Any = "minkowski",
        sample_weight: Any = None,
        **kwargs: Any,
    ) -> None:
        check_parameters({"leaf_size": leaf_size, "p": kwargs.get("p")})
        if isinstance(metric, str) and metric not in self.valid_metrics:
            raise ValueError(f"{type(self).__name__} takes the metrics {self.valid_metrics}, not {metric!r}")
        metric, params = effective_metric(metric, None if "p" in kwargs else 2, kwargs)
        self._stored = Stored(make_searcher(dense_rows(X), metric, params, None, self._algorithm))

    @property
    def data(self) -> NDArray[Any]:
        """The stored rows, read-only."""
        return self._stored.searcher.rows

    def query(
        self,
        X: Any,
        k: int = 1,
        return_distance: bool = True,
        dualtree: bool = False,
        breadth_first: bool = False,
        sort_results: bool = True,
    ) -> Any:
        """Find the k nearest stored rows, ordered by distance and then by row.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
        k : int, default=1
        return_distance : bool, default=True
        dualtree, breadth_first, sort_results : bool
            Have no effect.

        Returns
        -------
        distances : ndarray of shape (n_queries, k)
            Only if `return_distance`.
        rows : ndarray of shape (n_queries, k)
        """
        distances, rows = self._stored.searcher.nearest(dense_rows(X), k)
        return (distances, rows) if return_distance else rows

    def query_radius(
        self,
        X: Any,
        r: Any,
        return_distance: bool = False,
        count_only: bool = False,
        sort_results: bool = False,
    ) -> Any:
        """Find the stored rows within a radius, its boundary included.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
        r : float or array-like of shape (n_queries,)
        return_distance : bool, default=False
        count_only : bool, default=False
            Give only how many rows there are, as shape (n_queries,).
        sort_results : bool, default=False
            Order each query's rows by distance. Needs `return_distance`.

        Returns
        -------
        rows : ndarray of shape (n_queries,)
            An array for each query.
        distances : ndarray of shape (n_queries,)
            An array for each query. Only if `return_distance`.
        """
        if count_only and return_distance:
            raise ValueError("count_only=True gives no distances; leave out return_distance")
        if sort_results and not return_distance:
            raise ValueError("sort_results=True needs return_distance=True")
        searcher, queries = self._stored.searcher, dense_rows(X)
        if count_only:
            return np.concatenate([np.diff(part.offsets) for _, part in runs_within(searcher, queries, r)])
        found = searcher.within(queries, r)
        rows = per_query(found.rows, found.offsets)
        return (rows, per_query(found.distances, found.offsets)) if return_distance else rows


class KDTree(Tree):
    """A k-d tree over a copy of some rows.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    leaf_size : int, default=40
        Ignored: the engine sizes its leaves.
    metric : str, default="minkowski"
        One of `KDTree.valid_metrics`.
    sample_weight : ignored
        It has no part in queries.
    **kwargs
        The metric's parameters, such as `p`.
    """

    _algorithm = "kd_tree"
    valid_metrics: ClassVar = [
        *("euclidean", "l2", "sqeuclidean", "manhattan", "cityblock", "l1"),
        *("minkowski", "p", "chebyshev", "infinity", "cosine"),
    ]


class BallTree(Tree):
    """A ball tree over a copy of some rows.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    leaf_size : int, default=40
        Ignored: the engine sizes its leaves.
    metric : str or callable, default="minkowski"
        One of `BallTree.valid_metrics`, or a function of two rows.
    sample_weight : ignored
        It has no part in queries.
    **kwargs
        The metric's parameters, such as `p`, `w`, `V` or `VI`.
    """

    _algorithm = "ball_tree"
    valid_metrics: ClassVar = [name for name in (*NAMES, "pyfunc") if name != "precomputed"]
