"""Classifying by the vote of the nearest rows, or of those within a radius."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, MultiOutputMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.metaestimators import available_if

from nearkin.estimators.base import NeighborsBase
from nearkin.estimators.inputs import checked_targets, checked_weights
from nearkin.estimators.labels import Labels
from nearkin.estimators.parameters import documented, keep_arguments
from nearkin.estimators.polling import Count, PollsNearest, PollsWithin
from nearkin.voting import NO_CLASS, Ballot, Weighting


class Output(NamedTuple):
    """One column of y: each row's class, and a factor for each class's votes."""

    labels: Labels
    factors: NDArray[np.float64] | None

    def probabilities(self, ballot: Ballot) -> NDArray[np.float64]:
        return self._weighted(ballot).probabilities(self.labels, len(self.labels.classes))

    def winners(self, ballot: Ballot, nearer_first: bool) -> NDArray[np.int64]:
        return self._weighted(ballot).winners(
            self.labels, len(self.labels.classes), nearer_first=nearer_first
        )

    def heaviest_class(self) -> Any:
        totals = self.labels.totals
        return self.labels.classes[(totals if self.factors is None else totals * self.factors).argmax()]

    def _weighted(self, ballot: Ballot) -> Ballot:
        return ballot if self.factors is None else ballot.scaled(self.factors[self.labels[ballot.rows]])


def per_output(value: Any, n_outputs: int, name: str) -> list[Any]:
    """A setting for each output, from a list of them or from one for all."""
    if not isinstance(value, list | tuple | np.ndarray):
        return [value] * n_outputs
    if len(value) != n_outputs:
        raise ValueError(f"{name} has {len(value)} entries, but y has {n_outputs} outputs")
    return list(value)


def outputs_of(labels: list[Labels], class_weight: Any, *, complete: bool) -> list[Output]:
    return [
        Output(column, None if chosen is None else column.class_weights(chosen, complete=complete))
        for column, chosen in zip(labels, per_output(class_weight, len(labels), "class_weight"), strict=True)
    ]


def labels_of(y: NDArray[Any], weights: NDArray[np.float64] | None) -> list[Labels]:
    return [Labels(column, weights) for column in y.reshape(len(y), -1).T]


def class_weights_of_rows(class_weight: Any, y: NDArray[Any], weights: Any) -> NDArray[np.float64]:
    """The weight of each row's class, multiplied over the outputs."""
    outputs = outputs_of(labels_of(y, weights), class_weight, complete=False)
    return np.prod([factors[labels[:]] for labels, factors in outputs if factors is not None], axis=0)


class Classifier(MultiOutputMixin, ClassifierMixin, NeighborsBase):
    class_weight: Any
    _outputs: list[Output]
    _poll: Callable[[Any, Count], list[NDArray[Any]]]

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Store a copy of the rows and their classes.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Of shape (n_samples, n_samples) if the metric is "precomputed".
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Labels of any type that can be ordered.
        sample_weight : array-like of shape (n_samples,), optional
            Multiplies a row's vote. A row of weight zero is nobody's neighbour.
        """
        return self._learn(X, y, sample_weight, None, partial=False)

    @available_if(NeighborsBase._can_append)
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Store more rows, at a cost in proportion to their number. The result equals one fit on all.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`. y may bring new classes.
        classes : array-like of shape (n_classes,), or a list of them for several outputs, optional
            Classes to list in `classes_` even before any row has them.
        """
        return self._learn(X, y, sample_weight, classes, partial=True)

    def _learn(self, X: Any, y: Any, sample_weight: Any, classes: Any, *, partial: bool) -> Self:
        append = partial and self.__sklearn_is_fitted__()
        rows = self._rows_to_store(X, append=append)
        y = checked_targets(self, y, rows.shape[0], numeric=False)
        if y.shape[1:] == (1,):
            message = "A column-vector y was passed when a 1d array was expected; it is read as one output"
            warnings.warn(message, DataConversionWarning, stacklevel=3)
        weights = checked_weights(sample_weight, len(y))
        labels = labels_of(y, weights)
        if classes is not None:
            declared = [classes] if len(labels) == 1 else per_output(classes, len(labels), "classes")
            labels = [column.with_classes(more) for column, more in zip(labels, declared, strict=True)]
        if append:
            if len(labels) != len(self._outputs):
                raise ValueError(
                    f"y has {len(labels)} outputs, but the earlier rows have {len(self._outputs)}"
                )
            labels = [old.labels.extended(new) for old, new in zip(self._outputs, labels, strict=True)]
        outputs = outputs_of(labels, self.class_weight, complete=not partial)
        derived = self._derived(outputs)
        self._store(X, rows, weights, append=append)
        self._outputs, self.outputs_2d_ = outputs, len(labels) > 1
        self.classes_ = self._one_or_all([column.classes for column in labels])
        self.__dict__.update(derived)
        return self

    def _derived(self, outputs: list[Output]) -> dict[str, Any]:
        """Further fitted attributes, worked out before anything is changed."""
        return {}

    def _target_columns(self) -> list[NDArray[Any]]:
        return [output.labels[:] for output in self._outputs]

    def _one_or_all(self, parts: list[Any]) -> Any:
        return parts if len(parts) > 1 else parts[0]

    def predict(self, X: Any) -> NDArray[Any]:
        """The class with the most weight among each query's neighbours.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features), or None
            None stands for the stored rows, each without itself.

        Returns
        -------
        y : ndarray of shape (n_queries,) or (n_queries, n_outputs)
        """
        columns = self._predicted(X)
        return np.column_stack(columns) if len(columns) > 1 else columns[0]

    def predict_proba(self, X: Any) -> Any:
        """Each class's share of the weight among each query's neighbours.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features), or None
            None stands for the stored rows, each without itself.

        Returns
        -------
        probabilities : ndarray of shape (n_queries, n_classes), or a list of them for several outputs
            In the order of `classes_`.
        """
        return self._one_or_all(self._probabilities(X))

    def _winners(self, X: Any, nearer_first: bool) -> list[NDArray[np.int64]]:
        return self._poll(
            X, lambda ballot: [output.winners(ballot, nearer_first) for output in self._outputs]
        )

    def _predicted(self, X: Any) -> list[NDArray[Any]]:
        winners = self._winners(X, vars(self).get("ties") == "share")
        return [output.labels.classes[won] for output, won in zip(self._outputs, winners, strict=True)]

    def _probabilities(self, X: Any) -> list[NDArray[np.float64]]:
        return self._poll(X, lambda ballot: [output.probabilities(ballot) for output in self._outputs])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


@documented
class KNeighborsClassifier(PollsNearest, Classifier):
    """Classify by the vote of the k nearest rows.

    Parameters
    ----------
    n_neighbors : int, default=5
    {weights}
    {search}
    {class_weight}
    {ties}
        A tied vote goes to the first class; with "share", to the nearer class and then the first.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,), or a list of them for several outputs
    outputs_2d_ : bool
        Whether there are several outputs.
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
        class_weight: Any = None,
        ties: str = "first",
    ) -> None:
        keep_arguments(locals())


@documented
class RadiusNeighborsClassifier(PollsWithin, Classifier):
    """Classify by the vote of the rows within a radius.

    Parameters
    ----------
    radius : float, default=1.0
    {weights}
    outlier_label : label, list of one label for each output, or "most_frequent", optional
        The answer for a query with no neighbours. By default that is an error.
    {search}
    {class_weight}

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,), or a list of them for several outputs
    outputs_2d_ : bool
        Whether there are several outputs.
    outlier_label_ : list of one label for each output, or None
    {fitted}
    """

    outlier_label: Any
    outlier_label_: Any

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: Weighting = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        outlier_label: Any = None,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        feature_weights: Any = None,
        recall: float | None = None,
        device: str = "cpu",
        class_weight: Any = None,
    ) -> None:
        keep_arguments(locals())

    def _derived(self, outputs: list[Output]) -> dict[str, Any]:
        if self.outlier_label is None:
            return {"outlier_label_": None}
        if isinstance(self.outlier_label, str) and self.outlier_label == "most_frequent":
            return {"outlier_label_": [output.heaviest_class() for output in outputs]}
        chosen = per_output(self.outlier_label, len(outputs), "outlier_label")
        for label, (column, _) in zip(chosen, outputs, strict=True):
            if np.ndim(label) or isinstance(label, str) != isinstance(column.classes[0], str):
                raise TypeError(f"outlier_label {label!r} is not a label like the classes {column.classes}")
        return {"outlier_label_": chosen}

    def _predicted(self, X: Any) -> list[NDArray[Any]]:
        columns = []
        for place, winners in enumerate(self._winners(X, False)):
            classes = self._outputs[place].labels.classes
            if (alone := winners == NO_CLASS).any():
                classes = np.append(classes, self._outlier(place, alone))  # NO_CLASS picks the last
            columns.append(classes[winners])
        return columns

    def _probabilities(self, X: Any) -> list[NDArray[np.float64]]:
        tables = super()._probabilities(X)
        for place, table in enumerate(tables):
            if (alone := ~table.any(axis=1)).any():
                table[alone] = self._outputs[place].labels.classes == self._outlier(place, alone)
        return tables

    def _outlier(self, place: int, alone: Any) -> Any:
        if self.outlier_label_ is None:
            raise ValueError(
                f"No neighbors found within radius {self.radius} for the queries {np.flatnonzero(alone)}. "
                "Use a larger radius, or set outlier_label to the class that they should get."
            )
        label = self.outlier_label_[place]
        if label not in self._outputs[place].labels.classes:
            warnings.warn(
                f"outlier_label {label} is not a class, so outliers get zero probabilities", stacklevel=4
            )
        return label
