"""Neighbour search without targets."""

from typing import Any, Self

from sklearn.utils.metaestimators import available_if

from nearkin.estimators.base import KNeighborsMixin, NeighborsBase, RadiusNeighborsMixin
from nearkin.estimators.parameters import documented, keep_arguments


class Unsupervised(NeighborsBase):
    def fit(self, X: Any, y: Any = None) -> Self:
        """Store a copy of the rows.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Of shape (n_samples, n_samples) if the metric is "precomputed".
        y : ignored
        """
        return self._fit_rows(X)

    @available_if(NeighborsBase._can_append)
    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Store more rows, at a cost in proportion to their number. The result equals one fit on all.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
        y : ignored
        """
        return self._fit_rows(X, append=self.__sklearn_is_fitted__())


@documented
class NearestNeighbors(KNeighborsMixin, RadiusNeighborsMixin, Unsupervised):
    """Find the stored rows that are nearest to a query, or within a radius of it.

    Parameters
    ----------
    n_neighbors : int, default=5
    radius : float, default=1.0
    {search}

    Attributes
    ----------
    {fitted}
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        feature_weights: Any = None,
        recall: float | None = None,
        device: str = "cpu",
    ) -> None:
        keep_arguments(locals())
