"""Filling in blanks from the nearest rows that have a value."""

from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.impute import MissingIndicator
from sklearn.utils.validation import check_is_fitted, validate_data

from nearkin.estimators.parameters import check_parameters, documented, keep_arguments
from nearkin.metrics import resolve_metric
from nearkin.search import NO_ROW, Nearest
from nearkin.search.pairs.measures import Called, NanEuclidean
from nearkin.search.pairs.pairwise import Pairwise
from nearkin.voting import Weighting, weigh


@documented
class KNNImputer(TransformerMixin, BaseEstimator):
    """Replace each missing value with the mean of that column in the nearest rows that have one.

    Two rows are compared on the columns that both have. A row that shares no column with any donor gets
    the column's mean. Of donors at the same distance, the first are taken.

    Parameters
    ----------
    missing_values : float, default=numpy.nan
        What stands for a missing value. None and `pandas.NA` mean NaN.
    n_neighbors : int, default=5
    {weights}
    metric : "nan_euclidean" or callable, default="nan_euclidean"
        A function takes two rows and the keyword `missing_values`, and returns their distance.
    copy : bool, default=True
        With False, `transform` fills in the array it is given where it can.
    add_indicator : bool, default=False
        Append a column of zeros and ones for each column that had missing values in `fit`.
    keep_empty_features : bool, default=False
        Keep the columns that had no value at all in `fit`, as zeros.

    Attributes
    ----------
    indicator_ : MissingIndicator or None
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only when X has column names, all of them strings.
    """

    missing_values: Any
    n_neighbors: int
    weights: Weighting
    metric: str | Callable[..., float]
    copy: bool
    add_indicator: bool
    keep_empty_features: bool

    def __init__(
        self,
        *,
        missing_values: Any = np.nan,
        n_neighbors: int = 5,
        weights: Weighting = "uniform",
        metric: str | Callable[..., float] = "nan_euclidean",
        copy: bool = True,
        add_indicator: bool = False,
        keep_empty_features: bool = False,
    ) -> None:
        keep_arguments(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._blank_is_nan
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _blank_is_nan(self) -> bool:
        blank = self.missing_values
        return blank != blank if isinstance(blank, Real) else not isinstance(blank, str)

    def _checked(self, X: Any, *, reset: bool) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """X as floats, and where it is missing."""
        rows = validate_data(
            self,
            X,
            reset=reset,
            dtype=[np.float64, np.float32, np.float16],
            ensure_all_finite="allow-nan" if self._blank_is_nan else True,
            copy=self.copy and not reset,
            force_writeable=not reset,
        )
        return rows, np.isnan(rows) if self._blank_is_nan else rows == self.missing_values

    def _for_metric(self, rows: NDArray[Any], missing: NDArray[np.bool_]) -> NDArray[Any]:
        return rows if callable(self.metric) else np.where(missing, np.nan, rows)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Remember the donors.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : ignored
        """
        check_parameters(
            {"n_neighbors": 0 if self.n_neighbors is None else self.n_neighbors, "weights": self.weights}
        )
        if not callable(self.metric) and self.metric != "nan_euclidean":
            raise ValueError(f"metric must be 'nan_euclidean' or a function, not {self.metric!r}")
        if isinstance(self.missing_values, str):
            raise ValueError(f"missing_values must be a number or NaN, not {self.missing_values!r}")
        rows, missing = self._checked(X, reset=True)
        if callable(self.metric):
            self._search = Pairwise(
                Called(rows, resolve_metric(partial(self.metric, missing_values=self.missing_values)))
            )
        else:
            self._search = Pairwise(
                NanEuclidean(self._for_metric(rows, missing), resolve_metric(self.metric))
            )
        self._values, self._donors = (
            np.ascontiguousarray(np.where(missing, 0, rows)),
            np.ascontiguousarray(~missing.T),
        )
        counts = self._donors.sum(axis=1)
        self._means, self._has_donors = (
            self._values.sum(axis=0, dtype=np.float64) / counts.clip(1),
            counts > 0,
        )
        self.indicator_ = None
        if self.add_indicator:
            self.indicator_ = MissingIndicator(missing_values=1, error_on_new=False, sparse=False)
            self.indicator_.set_output(transform="default").fit(missing.view(np.int8))
        return self

    def transform(self, X: Any) -> NDArray[Any]:
        """Fill in the missing values.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_output_features)
        """
        check_is_fitted(self)
        rows, missing = self._checked(X, reset=False)
        wanted = missing & self._has_donors
        receivers = np.flatnonzero(wanted.any(axis=1))

        def fill(queries: NDArray[np.int64], columns: NDArray[np.int64], found: Nearest) -> None:
            rows[receivers[queries], columns] = self._voted(found, columns)

        if len(receivers):
            queries, k = (
                self._for_metric(rows[receivers], missing[receivers]),
                min(self.n_neighbors, len(self._values)),
            )
            self._search.nearest_in_groups(queries, k, self._donors, wanted[receivers], fill)
        if self.keep_empty_features:
            rows[:, ~self._has_donors] = 0
        elif not self._has_donors.all():
            rows = rows[:, self._has_donors]
        return rows if self.indicator_ is None else np.hstack([rows, missing[:, self.indicator_.features_]])

    def _voted(self, found: Nearest, columns: NDArray[np.int64]) -> NDArray[np.float64]:
        """The value of each cell, from its donors. One at no defined distance has no vote."""
        cells = np.where(
            found.distances == np.inf, NO_ROW, found.rows * self._values.shape[1] + columns[:, None]
        )
        weighting = partial(_called, self.weights) if callable(self.weights) else self.weights
        means = weigh(Nearest(found.distances, cells), weighting).means(self._values.ravel())
        return np.where(np.isnan(means), self._means[columns], means)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """The names of the columns that `transform` returns.

        Parameters
        ----------
        input_features : array-like of shape (n_features,), optional

        Returns
        -------
        ndarray of shape (n_output_features,)
        """
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        kept = names if self.keep_empty_features else names[self._has_donors]
        return (
            kept if self.indicator_ is None else np.append(kept, self.indicator_.get_feature_names_out(names))
        )


def _called(function: Callable[[Any], Any], distances: NDArray[np.float64]) -> Any:
    """As in scikit-learn: an undefined distance is NaN, a NaN weight is 0, and None is uniform."""
    weights = function(np.where(distances == np.inf, np.nan, distances))
    return np.ones(distances.shape) if weights is None else np.where(np.isnan(weights), 0.0, weights)
