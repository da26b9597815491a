"""The table models as scikit-learn estimators."""

import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, TransformerMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.validation import check_is_fitted

from nearkin.tables.cases import split_target
from nearkin.tables.columns import Text
from nearkin.tables.model import TableClassifier, TableModel, TableRegressor
from nearkin.tables.table import read_table

_MOST_GUESSED_CLASSES = 20


class _TakesTables(BaseEstimator):
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.target_tags.required = True
        return tags


class _Auto(TableModel):
    def fit(self, X: Any, y: Any) -> Self:
        if np.asarray(y).shape[1:] == (1,):
            message = "A column-vector y was passed when a 1d array was expected"
            warnings.warn(message, DataConversionWarning, stacklevel=2)
        return super().fit(X, y)

    fit.__doc__ = TableModel.fit.__doc__

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy for a classifier, and R² for a regressor. Rows with a blank target are skipped."""
        from sklearn.metrics import accuracy_score, r2_score

        evaluation = self.evaluate(X, y)
        if sample_weight is not None:
            sample_weight = np.asarray(sample_weight)[self._labelled(X, y)[2]]
        measure = accuracy_score if self._CLASSIFY else r2_score
        return float(measure(evaluation.targets, evaluation.predictions, sample_weight=sample_weight))


class AutoClassifier(_Auto, TableClassifier, ClassifierMixin, _TakesTables):
    """Classify the rows of a raw table by a weighted vote of similar stored rows.

    It takes numbers, categories, Booleans, dates and blanks as they are, learns how much each difference
    matters, and chooses how many rows vote.

    Parameters
    ----------
    id_column : str, optional
        The column that names each row. It is never compared. By default, ids are row numbers.
    same : str, optional
        Take neighbours only from rows that have the query's value in this column.
    time : str, optional
        A column of dates or numbers. No later row votes, and the held-out rows are the latest.
    kinds : dict, optional
        "number", "category", "date" or "ignore" for columns whose kind should not be inferred.
    class_weight : "balanced" or dict, optional
        Multiplies each class's probability, to favour rare or costly classes.
    plain : bool, default False
        Use the textbook method: standardised numbers, one-hot categories and equal votes.
    n_neighbors : int, optional
        How many rows vote. By default it is chosen on held-out rows.
    metric : str, default "euclidean"
        The distance in plain mode.
    algorithm : str, default "auto"
    recall : float, optional
    reduction : {"pca", "sign", "fjlt"}, optional
    reduced_width : int, optional
        How the rows' points are searched, as in `Index`. By default the search is exact. A reduction
        implies a recall of 0.95 unless one is given.
    random_state : int, default 0
        The same rows and seed give the same model, in any row order and on any number of threads.
    n_jobs : int, optional
        Threads. By default, the cores that this process may use.
    progress : bool or callable, optional
        By default, a long fit shows a bar in a terminal or notebook. A function is called with the name of
        the stage and the fraction of it that is done.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
    schema_ : Schema
    held_out_ : Evaluation
    importances_ : dict
    n_neighbors_ : int
    notices_ : list of Notice
    """


class AutoRegressor(_Auto, TableRegressor, RegressorMixin, _TakesTables):
    """Predict an amount from a raw table, as a weighted mean of similar stored rows.

    As an appraiser does, it adjusts each neighbour's target for how that row differs from the query.
    The parameters and attributes are those of `AutoClassifier`, without `class_weight` and `classes_`.
    """


class LearnedMetric(TransformerMixin, _TakesTables):
    """Map the rows of a raw table to points whose Euclidean distances reflect their targets.

    Parameters
    ----------
    task : {"auto", "classification", "regression"}, default "auto"
        With "auto", the targets are classes if they are text, or at most 20 distinct whole numbers.
    id_column, kinds, random_state, n_jobs, progress
        As in `AutoClassifier`.

    Attributes
    ----------
    schema_ : Schema
    importances_ : dict
        How much each column matters, largest first. They sum to 1.
    """

    def __init__(
        self,
        *,
        task: str = "auto",
        id_column: str | None = None,
        kinds: Mapping[str, str] | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        progress: Any = None,
    ) -> None:
        self.task = task
        self.id_column = id_column
        self.kinds = kinds
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progress = progress

    def fit(self, X: Any, y: Any) -> Self:
        """Learn the map from a table of shape (rows, columns) and its targets, or their column's name."""
        parameters = self.get_params(deep=False)
        task = parameters.pop("task")
        if task not in ("auto", "classification", "regression"):
            raise ValueError(f"task must be 'auto', 'classification' or 'regression', not {task!r}")
        table = read_table(X, typed=True)
        classify = _are_classes(split_target(table, y)[0]) if task == "auto" else task == "classification"
        model = TableClassifier(**parameters) if classify else TableRegressor(**parameters)
        self._model = model.fit(table, y)
        self.schema_, self.n_features_in_ = model.schema_, model.n_features_in_
        return self

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        return self._model.feature_names_in_

    @property
    def importances_(self) -> dict[str, float]:
        check_is_fitted(self)
        return self._model.importances_

    def transform(self, X: Any) -> NDArray[np.float64]:
        """The rows as points, with shape (rows, dimensions)."""
        check_is_fitted(self)
        table = self.schema_.aligned(read_table(X), type(self).__name__)
        return self._model.coordinates(table).astype(np.float64)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """A name for each dimension."""
        check_is_fitted(self)
        return np.array([f"learnedmetric{axis}" for axis in range(self._model.n_dimensions_)], object)


def _are_classes(targets: Any) -> bool:
    if isinstance(targets, Text) or (targets.dtype.kind != "f" and targets.dtype.kind not in "iu"):
        return True
    present = targets[np.isfinite(targets)]
    return not (present % 1).any() and 1 < len(np.unique(present)) <= _MOST_GUESSED_CLASSES
