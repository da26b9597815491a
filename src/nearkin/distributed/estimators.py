"""A classifier and a regressor whose rows and targets stay on the workers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path
from typing import Any, Self

import dask
import numpy as np
from dask.task_spec import Task, TaskRef
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.validation import check_is_fitted

from nearkin.distributed import editing
from nearkin.distributed.folders import Folder, is_path
from nearkin.distributed.found import Found
from nearkin.distributed.index import no_shards
from nearkin.distributed.parts import Part
from nearkin.distributed.querying import Block, answered_lazily, answered_now, is_lazy
from nearkin.distributed.shard import WEIGHTS, Shard
from nearkin.distributed.shards import Shards
from nearkin.distributed.sources import Given, spread
from nearkin.estimators.base import NO_WEIGHT
from nearkin.estimators.classifiers import Output, outputs_of
from nearkin.estimators.inputs import checked_targets, checked_weights
from nearkin.estimators.labels import Labels
from nearkin.estimators.parameters import check_parameters, documented, keep_arguments
from nearkin.estimators.regressors import AGGREGATES
from nearkin.files.collection import Layout
from nearkin.rows import counting_number
from nearkin.search import Nearest
from nearkin.voting import Ballot, Weighting, cut, weigh
from nearkin.voting.voters import sharing_ties

TARGETS = "targets"

# From a ballot, and the targets that its rows index, to an entry for each query
Count = Callable[[Ballot, NDArray[Any]], NDArray[Any]]


def _of_targets(numeric: bool, y: Any) -> Part:
    return {TARGETS: checked_targets(None, y, len(y), numeric=numeric) if len(y) else np.asarray(y)}


def _of_weights(weights: Any) -> Part:
    checked: Any = checked_weights(weights, len(weights))
    return {WEIGHTS: checked}


@dataclass(frozen=True)
class Poll:
    """How a worker turns the neighbours of a block of queries into predictions."""

    k: int
    weighting: Weighting
    count: Count

    def tied(self, near: Found) -> NDArray[np.bool_]:
        """Which queries have rows beyond the k-th at the same distance."""
        distances = near.answer.distances
        return (distances[:, self.k :] == distances[:, self.k - 1, None]).any(axis=1)

    def tied_queries(self, queries: NDArray[Any], near: Found) -> NDArray[Any]:
        return queries[self.tied(near)]

    def edges(self, near: Found) -> NDArray[np.float64]:
        return near.answer.distances[self.tied(near), self.k - 1]

    def counted(self, near: Found, around: Found | None = None) -> tuple[NDArray[Any]]:
        """`around` has all the rows up to the edge of each tied query."""
        distances = near.answer.distances
        voters = cut(Nearest(distances, np.arange(distances.size).reshape(distances.shape)), self.k)
        counted = self.count(weigh(voters, self.weighting, near.carried.get(WEIGHTS)), near.carried[TARGETS])
        if around is not None and len(edges := self.edges(near)):
            within = around.answer._replace(rows=np.arange(len(around.answer.rows)))
            ballot = sharing_ties(within, edges, self.k, self.weighting, around.carried.get(WEIGHTS))
            counted[self.tied(near)] = self.count(ballot, around.carried[TARGETS])
        return (counted,)


class Sharded(BaseEstimator, ABC):
    n_neighbors: int
    weights: Weighting
    ties: str
    shards: int | None
    column: str | None
    _shards: Shards

    def __sklearn_is_fitted__(self) -> bool:
        return "_shards" in vars(self)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Store the rows and their targets on the workers of the current client.

        Parameters
        ----------
        X : Dask array or frame of shape (n_samples, n_features), or path
            A path is a folder of Parquet or .npy files.
        y : Dask array or series of shape (n_samples,), or the name of a Parquet column
        sample_weight : like y, optional
            Multiplies a row's vote. A row of weight zero is nobody's neighbour.
        """
        check_parameters(vars(self))
        names = "metric", "p", "metric_params", "algorithm", "recall"
        self._learn(no_shards({name: getattr(self, name) for name in names}), X, y, sample_weight)
        self.__dict__.pop("feature_names_in_", None)
        if hasattr(X, "columns"):
            self.feature_names_in_ = np.array(X.columns, object)
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Store more rows. The result equals one fit on all.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`. Give weights every time, or never.
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight)
        if (sample_weight is not None) != (WEIGHTS in self._shards.summary.latest):
            raise ValueError("give sample_weight with all the rows, or with none")
        self._learn(self._shards, self._in_order(X), y, sample_weight)
        return self

    def _learn(self, shards: Shards, X: Any, y: Any, sample_weight: Any) -> None:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        given = [Given("targets", y, partial(_of_targets, isinstance(self, RegressorMixin)))]
        if sample_weight is not None:
            given.append(Given("sample weights", sample_weight, _of_weights))
        if is_path(X):
            X = Folder(Path(X), Layout(vectors=self.column, usual_id_column=None), kept=())
        count = None if self.shards is None else counting_number(self.shards, "shards")
        shards = editing.with_rows(shards, spread(shards.client, X, self.column, given), count)
        if not len(shards):
            raise ValueError(NO_WEIGHT if shards.next_number else "X has no rows")
        fitted = self._fitted(shards)
        self.__dict__.update(fitted, _shards=shards, n_features_in_=shards.summary.width)
        self.n_samples_fit_ = shards.next_number

    @abstractmethod
    def _fitted(self, shards: Shards) -> dict[str, Any]: ...

    def _in_order(self, X: Any) -> Any:
        """A frame's columns are matched by name."""
        if not hasattr(X, "columns") or not hasattr(self, "feature_names_in_"):
            return X
        if missing := [name for name in self.feature_names_in_ if name not in X.columns]:
            raise ValueError(f"X has no column {missing[0]!r}, which it had when it was fitted")
        return X[list(self.feature_names_in_)]

    def _polled(self, X: Any, count: Count, example: NDArray[Any]) -> Any:
        shards, k = self._shards, counting_number(self.n_neighbors, "n_neighbors")
        if k > len(shards):
            raise ValueError(f"n_neighbors={k} is too many for a fit on n_samples={len(shards)}")
        wanted = [name for name in (TARGETS, WEIGHTS) if name in shards.summary.latest]
        poll, shares_ties = Poll(k, self.weights, count), self.ties == "share"

        def recipe(block: Block, queries: Any) -> TaskRef:
            nearest = block.nearest(queries, k + shares_ties, wanted, None, None)
            if not shares_ties:
                return block.kept("vote", poll.counted, nearest)
            near = block.kept("merge", nearest.func, *nearest.args)
            tied, edges = Task(None, poll.tied_queries, queries, near), Task(None, poll.edges, near)
            return block.kept("vote", poll.counted, near, block.within(tied, edges, wanted, None))

        if is_lazy(X := self._in_order(X)):
            return answered_lazily(shards, X, k, recipe, [example])[0]
        return answered_now(shards, X, k, recipe)[0]


def _classes(shard: Shard) -> Labels:
    """The shard's classes and their weights, as labels with one row of each class."""
    if (targets := shard.carried[TARGETS]).ndim != 1:
        raise ValueError("y must have one label for each row; fit a classifier for each output")
    labels = Labels(targets, shard.carried.get(WEIGHTS))
    return Labels(labels.classes, labels.totals)


def _by_class(output: Output, ballot: Ballot, labels: NDArray[Any]) -> Ballot:
    """A ballot whose rows are those of `output`, which has one for each class."""
    return ballot._replace(rows=output.labels.classes.searchsorted(labels)[ballot.rows])


def _probabilities(output: Output, ballot: Ballot, labels: NDArray[Any]) -> NDArray[Any]:
    return output.probabilities(_by_class(output, ballot, labels))


def _winners(output: Output, nearer_first: bool, ballot: Ballot, labels: NDArray[Any]) -> NDArray[Any]:
    return output.labels.classes[output.winners(_by_class(output, ballot, labels), nearer_first)]


def _target_shape(shard: Shard) -> Sequence[int]:
    return shard.carried[TARGETS].shape[1:]


@documented
class KNeighborsClassifier(ClassifierMixin, Sharded):
    """Classify by the vote of the k nearest rows, as `nearkin.KNeighborsClassifier` does, on a Dask cluster.

    Parameters
    ----------
    n_neighbors : int, default=5
    {weights}
    {class_weight}
    {ties}
    metric, p, metric_params, algorithm, recall, shards, column
        As for `nearkin.distributed.Index`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    n_samples_fit_, n_features_in_ : int
    """

    class_weight: Any
    _output: Output

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Weighting = "uniform",
        class_weight: Any = None,
        ties: str = "first",
        metric: Any = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        recall: float | None = None,
        shards: int | None = None,
        column: str | None = None,
    ) -> None:
        keep_arguments(locals())

    def _fitted(self, shards: Shards) -> dict[str, Any]:
        every = reduce(Labels.extended, shards.each(_classes))
        (output,) = outputs_of([Labels(every.classes, every.totals)], self.class_weight, complete=False)
        return {"_output": output, "classes_": every.classes}

    def predict(self, X: Any) -> Any:
        """The class with the most weight among each query's neighbours.

        Parameters
        ----------
        X : array-like, Dask array or Dask frame of shape (n_queries, n_features)

        Returns
        -------
        y : array of shape (n_queries,)
            A Dask array if X is lazy.
        """
        check_is_fitted(self)
        return self._polled(
            X, partial(_winners, self._output, self.ties == "share"), self._output.labels.classes[:0]
        )

    def predict_proba(self, X: Any) -> Any:
        """Each class's share of the weight, of shape (n_queries, n_classes). X is as for `predict`."""
        check_is_fitted(self)
        example = np.empty((0, len(self._output.labels.classes)))
        return self._polled(X, partial(_probabilities, self._output), example)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy. y and the predictions come to the client."""
        y, predicted, sample_weight = dask.compute(y, self.predict(X), sample_weight, traverse=False)
        return float(accuracy_score(y, predicted, sample_weight=sample_weight))


@documented
class KNeighborsRegressor(RegressorMixin, Sharded):
    """Predict numbers from the k nearest rows, as `nearkin.KNeighborsRegressor` does, on a Dask cluster.

    Parameters
    ----------
    n_neighbors : int, default=5
    {weights}
    {aggregate}
    {ties}
    metric, p, metric_params, algorithm, recall, shards, column
        As for `nearkin.distributed.Index`.

    Attributes
    ----------
    n_samples_fit_, n_features_in_ : int
    """

    aggregate: str
    _example: NDArray[np.float64]

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Weighting = "uniform",
        aggregate: str = "mean",
        ties: str = "first",
        metric: Any = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        recall: float | None = None,
        shards: int | None = None,
        column: str | None = None,
    ) -> None:
        keep_arguments(locals())

    def _fitted(self, shards: Shards) -> dict[str, Any]:
        shape, *others = set(shards.each(_target_shape))
        if others:
            raise ValueError("y has more outputs for some rows than for others")
        return {"_example": np.empty((0, *shape))}

    def predict(self, X: Any) -> Any:
        """The weighted mean or median of the targets of each query's neighbours.

        Parameters
        ----------
        X : array-like, Dask array or Dask frame of shape (n_queries, n_features)

        Returns
        -------
        y : array of shape (n_queries,) or (n_queries, n_outputs)
            A Dask array if X is lazy.
        """
        check_is_fitted(self)
        return self._polled(X, AGGREGATES[self.aggregate], self._example)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination. y and the predictions come to the client."""
        y, predicted, sample_weight = dask.compute(y, self.predict(X), sample_weight, traverse=False)
        return float(r2_score(y, predicted, sample_weight=sample_weight))
