"""Predicting numbers from those of the nearest rows, or of the rows within a radius."""

import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from nearkin.estimators.base import NeighborsBase
from nearkin.estimators.inputs import checked_targets, checked_weights
from nearkin.estimators.parameters import documented, keep_arguments
from nearkin.estimators.polling import Count, PollsNearest, PollsWithin
from nearkin.growing import Growing
from nearkin.voting import Ballot, Weighting

AGGREGATES = {"mean": Ballot.means, "median": Ballot.medians}


class Regressor(MultiOutputMixin, RegressorMixin, NeighborsBase):
    aggregate: str
    _targets: Growing
    _poll: Callable[[Any, Count], list[NDArray[Any]]]

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Store a copy of the rows and their targets.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Of shape (n_samples, n_samples) if the metric is "precomputed".
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        sample_weight : array-like of shape (n_samples,), optional
            Multiplies a row's vote. A row of weight zero is nobody's neighbour.
        """
        return self._learn(X, y, sample_weight, append=False)

    @available_if(NeighborsBase._can_append)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Store more rows, at a cost in proportion to their number. The result equals one fit on all.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.
        """
        return self._learn(X, y, sample_weight, append=self.__sklearn_is_fitted__())

    def _learn(self, X: Any, y: Any, sample_weight: Any, *, append: bool) -> Self:
        rows = self._rows_to_store(X, append=append)
        y = checked_targets(self, y, rows.shape[0], numeric=True)
        if append and y.shape[1:] != self._targets.values.shape[1:]:
            raise ValueError(
                f"y has shape {y.shape}, but the earlier targets have {self._targets.values.shape}"
            )
        targets = self._targets.appended(y) if append else Growing(y)
        self._store(X, rows, checked_weights(sample_weight, len(y)), append=append)
        self._targets = targets
        return self

    def _target_columns(self) -> list[NDArray[Any]]:
        return [self._targets.values]

    def predict(self, X: Any) -> NDArray[np.float64]:
        """The weighted mean or median of the targets of each query's neighbours.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features), or None
            None stands for the stored rows, each without itself.

        Returns
        -------
        y : ndarray of shape (n_queries,) or (n_queries, n_outputs)
        """
        return self._predicted(X)

    def _predicted(self, X: Any) -> NDArray[np.float64]:
        return self._poll(X, lambda ballot: [AGGREGATES[self.aggregate](ballot, self._targets.values)])[0]


@documented
class KNeighborsRegressor(PollsNearest, Regressor):
    """Predict numbers from the targets of the k nearest rows.

    Parameters
    ----------
    n_neighbors : int, default=5
    {weights}
    {search}
    {aggregate}
    {ties}

    Attributes
    ----------
    {fitted}
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Weighting = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        feature_weights: Any = None,
        recall: float | None = None,
        device: str = "cpu",
        aggregate: str = "mean",
        ties: str = "first",
    ) -> None:
        keep_arguments(locals())


@documented
class RadiusNeighborsRegressor(PollsWithin, Regressor):
    """Predict numbers from the targets of the rows within a radius. With none, it warns and gives NaN.

    Parameters
    ----------
    radius : float, default=1.0
    {weights}
    {search}
    {aggregate}

    Attributes
    ----------
    {fitted}
    """

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: Weighting = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        feature_weights: Any = None,
        recall: float | None = None,
        device: str = "cpu",
        aggregate: str = "mean",
    ) -> None:
        keep_arguments(locals())

    def _predicted(self, X: Any) -> NDArray[np.float64]:
        predicted = super()._predicted(X)
        if np.isnan(predicted).any():
            warnings.warn(
                f"Some queries have no neighbors within radius {self.radius}; they get NaN", stacklevel=3
            )
        return predicted
