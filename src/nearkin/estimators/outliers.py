"""The local outlier factor."""

import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import OutlierMixin
from sklearn.utils.metaestimators import available_if

from nearkin.estimators.base import KNeighborsMixin
from nearkin.estimators.parameters import documented, keep_arguments
from nearkin.kernels.reach import neighbour_means
from nearkin.search import Nearest

# These three are scikit-learn's, so that the scores and verdicts are the same.
_LEAST_REACH = 1e-10
_AUTO_OFFSET = -1.5
_FACTOR_OF_DUPLICATES = 1e7


def _needs_novelty(needed: bool) -> Callable[[Any], Any]:
    def check(estimator: Any) -> bool:
        if bool(estimator.novelty) != needed:
            raise AttributeError(
                "New rows are judged by predict, decision_function and score_samples, with novelty=True; "
                "the fitted rows by fit_predict, with novelty=False"
            )
        return True

    return available_if(check)


def _means(per_row: NDArray[np.float64], rows: NDArray[np.int64], floors: Any) -> NDArray[np.float64]:
    means = np.empty(len(rows))
    neighbour_means(per_row, rows, floors, means)
    return means


def _like(scores: NDArray[np.float64], rows: Any) -> NDArray[Any]:
    return scores.astype(np.float32) if rows.dtype == np.float32 else scores


@documented
class LocalOutlierFactor(OutlierMixin, KNeighborsMixin):
    """Find rows that lie in a much sparser spot than their neighbours do.

    Parameters
    ----------
    n_neighbors : int, default=20
    {search}
    contamination : "auto" or float, default="auto"
        The share of the fitted rows to call outliers, at most 0.5. With "auto", factors above 1.5.
    novelty : bool, default=False
        Whether to judge new rows, with `predict`, instead of the fitted ones, with `fit_predict`.

    Attributes
    ----------
    negative_outlier_factor_ : ndarray of shape (n_samples,)
        About -1 for an ordinary row, and lower for an outlier.
    offset_ : float
        Scores below this are outliers.
    n_neighbors_ : int
        `n_neighbors`, or all the other rows if there are fewer.
    {fitted}
    """

    contamination: Any
    novelty: bool

    def __init__(
        self,
        n_neighbors: int = 20,
        *,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        contamination: float | str = "auto",
        novelty: bool = False,
        n_jobs: int | None = None,
        feature_weights: Any = None,
        recall: float | None = None,
        device: str = "cpu",
    ) -> None:
        keep_arguments(locals())

    def fit(self, X: Any, y: Any = None) -> Self:
        """Store and score the rows of X, which has shape (n_samples, n_features). y is ignored."""
        count = self._fit_rows(X).n_samples_fit_
        if self.n_neighbors > count:
            warnings.warn(
                f"n_neighbors={self.n_neighbors} is more than the {count} rows; using all", stacklevel=2
            )
        self.n_neighbors_ = max(1, min(self.n_neighbors, count - 1))
        found = self._nearest(None, self.n_neighbors_)
        self._kth_distances = found.distances[:, -1].copy()
        reach = self._mean_reach(found)
        self._densities = 1 / reach
        scores = self.negative_outlier_factor_ = _like(self._scores(found, reach), self._stored.searcher.rows)
        self.offset_ = (
            _AUTO_OFFSET if self.contamination == "auto" else np.percentile(scores, 100 * self.contamination)
        )
        if not self.novelty and -scores.min() > _FACTOR_OF_DUPLICATES:
            message = "Duplicate rows fill whole neighbourhoods and inflate nearby scores; raise n_neighbors"
            warnings.warn(message, stacklevel=2)
        return self

    def _mean_reach(self, found: Nearest) -> NDArray[np.float64]:
        return _means(self._kth_distances, found.rows, found.distances) + _LEAST_REACH

    def _scores(self, found: Nearest, reach: NDArray[np.float64]) -> NDArray[np.float64]:
        return -_means(self._densities, found.rows, np.empty((0, 0))) * reach

    @_needs_novelty(False)
    def fit_predict(self, X: Any, y: Any = None) -> NDArray[np.int_]:
        """Fit, and give each row of X 1, or -1 if it is an outlier, as shape (n_samples,)."""
        return self.fit(X)._verdicts(None)

    @_needs_novelty(True)
    def predict(self, X: Any = None) -> NDArray[np.int_]:
        """1, or -1 for an outlier, as shape (n_queries,). None stands for the fitted rows."""
        return self._verdicts(X)

    def _verdicts(self, X: Any) -> NDArray[np.int_]:
        is_fitted_rows = X is None and self.__sklearn_is_fitted__()
        scores = self.negative_outlier_factor_ if is_fitted_rows else self.score_samples(X)
        return np.where(scores < self.offset_, -1, 1)

    @_needs_novelty(True)
    def decision_function(self, X: Any) -> NDArray[Any]:
        """`score_samples` less `offset_`, so that outliers are below zero, as shape (n_queries,)."""
        return self.score_samples(X) - self.offset_

    @_needs_novelty(True)
    def score_samples(self, X: Any) -> NDArray[Any]:
        """Minus the outlier factor of each new row, as shape (n_queries,)."""
        queries, k, scope = self._request(X, vars(self).get("n_neighbors_"))
        found = self._stored.searcher.nearest(queries, k, scope, self.n_jobs)
        return _like(self._scores(found, self._mean_reach(found)), queries)
