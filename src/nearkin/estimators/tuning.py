"""Estimators that choose their own k, weights, metric and scaling by cross-validation."""

import warnings
from collections.abc import Iterable
from copy import copy
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin, is_classifier
from sklearn.model_selection import check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from nearkin.estimators.base import NO_WEIGHT
from nearkin.estimators.classifiers import KNeighborsClassifier
from nearkin.estimators.grids import (
    LEAVE_ONE_OUT,
    Candidate,
    Fold,
    Grid,
    Part,
    Trial,
    grid_for,
    listed,
    scaled,
    scaler_for,
)
from nearkin.estimators.inputs import checked_rows, checked_targets, checked_weights, feature_weights_of
from nearkin.estimators.parameters import check_parameters, documented, keep_arguments
from nearkin.estimators.regressors import KNeighborsRegressor
from nearkin.estimators.scoring import Scorer
from nearkin.rows import check_finite


class Tuned(MultiOutputMixin, BaseEstimator):
    _plain: ClassVar[Any]
    n_neighbors: Any
    metric: Any
    cv: Any
    scoring: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Score every candidate, then fit the best one on all the rows.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        sample_weight : array-like of shape (n_samples,), optional
            Weights a row's vote, and its part in the score.
        groups : array-like of shape (n_samples,), optional
            For a splitter such as `GroupKFold`.
        """
        if groups is not None and self.cv is None:
            raise ValueError("Leave-one-out would ignore groups; pass a splitter such as cv=GroupKFold()")
        rows = checked_rows(self, X, reset=True)
        check_finite(
            rows, "the rows", self._has_only("nan_euclidean")
        )  # here, where the row numbers are the user's
        y = checked_targets(self, y, rows.shape[0], numeric=not is_classifier(self))
        whole = Part(rows, y, checked_weights(sample_weight, len(y)))
        if whole.weights is not None and not whole.weights.any():
            raise ValueError(NO_WEIGHT)
        settings = self.get_params(deep=False)
        grid = grid_for({name: settings.pop(name) for name in Grid._fields}, rows, settings["algorithm"])
        del settings["cv"], settings["scoring"]
        check_parameters(settings)
        settings["feature_weights"] = feature_weights_of(self)
        plain, scorer = self._plain(**settings), Scorer(self, self.scoring)
        frame = X if callable(self.scoring) and hasattr(X, "columns") else None
        self._choose(
            grid, Trial(plain, grid, whole, scorer, frame).scores(self._folds(whole, groups)), len(y)
        )
        self.scorer_ = scorer.general
        self._refit(plain, whole)
        return self

    def _folds(self, whole: Part, groups: Any) -> Iterable[Fold]:
        if self.cv is None:
            return [LEAVE_ONE_OUT]
        return check_cv(self.cv, whole.y, classifier=is_classifier(self)).split(whole.rows, whole.y, groups)

    def _choose(self, grid: Grid, scores: NDArray[np.float64], n_rows: int) -> None:
        candidates, means = grid.candidates(), scores.mean(axis=0)
        if not len(scores) or np.isnan(means).all():
            raise ValueError(
                f"No candidate could be scored on n_samples={n_rows}: every n_neighbors is more than a "
                "training fold holds, or the score is undefined on some fold"
            )
        if np.isnan(means).any() and self.n_neighbors is not None:
            unscored = candidates[np.isnan(means).argmax()]
            warnings.warn(f"Some candidates have no score, such as {unscored}; is k too large?", stacklevel=3)
        ranks = rankdata(np.where(np.isnan(means), np.inf, -means), method="min").astype(np.int32)
        self.cv_results_ = {
            **{
                f"param_{name}": np.fromiter((each[name] for each in candidates), object)
                for name in grid._fields
            },
            "params": candidates,
            **{f"split{fold}_test_score": row for fold, row in enumerate(scores)},
            "mean_test_score": means,
            "std_test_score": scores.std(axis=0),
            "rank_test_score": ranks,
        }
        self.n_splits_, self.best_index_ = len(scores), int(ranks.argmin())
        self.best_params_, self.best_score_ = candidates[self.best_index_], float(means[self.best_index_])

    def _refit(self, plain: Any, whole: Part) -> None:
        best = dict(self.best_params_)
        scaler = scaler_for(best.pop("scaling"), whole.rows)
        model = plain.set_params(**best).fit(scaled(scaler, whole.rows), whole.y, whole.weights)
        self._best = Candidate(model, scaler)
        # The public estimator takes the user's own frames, so its first step learns their column names.
        first = copy(model if scaler is None else scaler)
        if hasattr(self, "feature_names_in_"):
            first.feature_names_in_ = self.feature_names_in_
        self.best_estimator_ = (
            first if scaler is None else Pipeline([("scaler", first), ("neighbors", model)])
        )

    def _has_only(self, metric: str) -> bool:
        return listed(self.metric) == [metric]

    def _checked(self, X: Any) -> Any:
        if "_best" not in vars(self):
            check_is_fitted(self, "_best")
        return None if X is None else checked_rows(self, X, reset=False)

    def predict(self, X: Any) -> NDArray[Any]:
        """The best candidate's predictions, as shape (n_queries,) or (n_queries, n_outputs)."""
        queries = self._checked(X)
        return self._best.predict(queries)

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """The best candidate's neighbours, as in `NearestNeighbors.kneighbors`, after scaling."""
        queries = self._checked(X)
        return self._best.kneighbors(queries, n_neighbors, return_distance)

    def _score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The best candidate's score under `scoring`, or else its plain accuracy or R squared."""
        queries = self._checked(X)
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        return self.scorer_(self._best, X if hasattr(X, "columns") else queries, y, **weights)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self._has_only("precomputed")
        tags.input_tags.allow_nan = self._has_only("nan_euclidean")
        return tags


@documented
class KNeighborsClassifierCV(ClassifierMixin, Tuned):
    """A `KNeighborsClassifier` that tunes itself, with one search for each metric, scaling and fold.

    Parameters
    ----------
    {grid}
    scoring : str or callable, optional
        Any scikit-learn scorer. The default is accuracy, weighted by `class_weight` if there is one.
    algorithm, p, metric_params, n_jobs, feature_weights, recall, device, class_weight, ties
        As for `KNeighborsClassifier`, and the same for every candidate.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,), or a list of them for several outputs
    {tuned}
    """

    _plain = KNeighborsClassifier
    score = Tuned._score

    def __init__(
        self,
        n_neighbors: Any = None,
        *,
        weights: Any = None,
        metric: Any = None,
        scaling: Any = None,
        cv: Any = None,
        scoring: Any = None,
        algorithm: str = "auto",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        feature_weights: Any = None,
        recall: float | None = None,
        device: str = "cpu",
        class_weight: Any = None,
        ties: str = "first",
    ) -> None:
        keep_arguments(locals())

    @property
    def classes_(self) -> Any:
        return self._best.classes_

    def predict_proba(self, X: Any) -> Any:
        """The best candidate's probabilities, as shape (n_queries, n_classes), or a list of them."""
        queries = self._checked(X)
        return self._best.predict_proba(queries)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


@documented
class KNeighborsRegressorCV(RegressorMixin, Tuned):
    """A `KNeighborsRegressor` that tunes itself, with one search for each metric, scaling and fold.

    Parameters
    ----------
    {grid}
    scoring : str or callable, optional
        Any scikit-learn scorer. The default is R squared.
    algorithm, p, metric_params, n_jobs, feature_weights, recall, device, aggregate, ties
        As for `KNeighborsRegressor`, and the same for every candidate.

    Attributes
    ----------
    {tuned}
    """

    _plain = KNeighborsRegressor
    score = Tuned._score

    def __init__(
        self,
        n_neighbors: Any = None,
        *,
        weights: Any = None,
        metric: Any = None,
        scaling: Any = None,
        cv: Any = None,
        scoring: Any = None,
        algorithm: str = "auto",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        feature_weights: Any = None,
        recall: float | None = None,
        device: str = "cpu",
        aggregate: str = "mean",
        ties: str = "first",
    ) -> None:
        keep_arguments(locals())
