"""A grid of settings, and scoring all of it on a fold with one search for each metric and scaling."""

import math
from collections.abc import Iterable
from copy import copy
from functools import partial
from itertools import islice, product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler
from sklearn.utils import _safe_indexing  # public, despite its name

from nearkin.estimators.base import Searched
from nearkin.estimators.parameters import check_parameters
from nearkin.estimators.scoring import Scorer
from nearkin.search.options import KINDS
from nearkin.threads import run_all, thread_count
from nearkin.voting import MOST_VOTES

_USUAL_K = (1, 3, 5, 7, 9, 11, 15, 21, 31, 45, 65, 101)
_SEARCHES_PER_THREAD = 16  # taken at a time, because a splitter may have as many folds as rows


class Grid(NamedTuple):
    """The values to try. Candidates are in the order that `GridSearchCV` gives them."""

    metric: list[Any]
    n_neighbors: list[int]
    scaling: list[str | None]
    weights: list[Any]

    def candidates(self) -> list[dict[str, Any]]:
        return [dict(zip(self._fields, values, strict=True)) for values in product(*self)]


def listed(values: Any) -> list[Any]:
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]


def grid_for(given: dict[str, Any], rows: Any, algorithm: str) -> Grid:
    """The grid that these arguments ask for. With none of them, a broad one."""
    usual_k = [k for k in _USUAL_K if k <= max(1, rows.shape[0] // 2)]
    if any(values is not None for values in given.values()):
        unstated = Grid(["minkowski"], usual_k, ["none"], ["uniform"])
    elif issparse(rows):
        unstated = Grid(["euclidean", "cosine"], usual_k, ["none"], ["uniform", "distance"])
    else:
        other = "cosine" if algorithm in KINDS else "manhattan"  # which no approximate algorithm serves
        unstated = Grid(["euclidean", other], usual_k, ["none", "standard"], ["uniform", "distance"])
    grid = unstated._replace(**{name: listed(values) for name, values in given.items() if values is not None})
    for name, values in grid._asdict().items():
        if not values or (name == "n_neighbors" and None in values):
            raise ValueError(f"{name} must list at least one value to try, not {values}")
        for value in values:
            check_parameters({name: value})
    if "precomputed" in grid.metric and (len(grid.metric) > 1 or set(grid.scaling) - {"none", None}):
        raise ValueError("Precomputed distances can be neither scaled nor compared with another metric")
    return grid


def scaler_for(scaling: str | None, rows: Any) -> Any:
    """A scaler fitted to the rows, or None. Sparse rows are not centred, which would fill them in."""
    if scaling in ("none", None):
        return None
    dense = not issparse(rows)
    if scaling == "standard":
        scaler = StandardScaler(with_mean=dense)
    elif scaling == "robust":
        scaler = RobustScaler(with_centering=dense)
    else:
        scaler = MinMaxScaler() if dense else MaxAbsScaler()
    return scaler.set_output(transform="default").fit(rows)


def scaled(scaler: Any, rows: Any) -> Any:
    rows = np.asarray(rows) if hasattr(rows, "columns") else rows
    return rows if scaler is None or rows is None else scaler.transform(rows)


class Part(NamedTuple):
    """One side of a fold."""

    rows: Any
    y: NDArray[Any]
    weights: NDArray[np.float64] | None


class Candidate:
    """A fitted model behind its scaler. Asked about the held-out rows, it reuses their search."""

    def __init__(
        self, model: Any, scaler: Any, held_out: Any = None, searched: Searched | None = None
    ) -> None:
        self._model, self._scaler, self._held_out, self._searched = model, scaler, held_out, searched

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # pickle asks before there is a model
            raise AttributeError(name)
        attribute = getattr(self._model, name)
        if name not in ("predict", "predict_proba", "score", "kneighbors", "kneighbors_graph"):
            return attribute

        def on_scaled_rows(X: Any, *args: Any, **kwargs: Any) -> Any:
            queries = self._searched if X is self._held_out else scaled(self._scaler, X)
            return attribute(queries, *args, **kwargs)

        on_scaled_rows.__name__ = name  # by which scikit-learn tells probabilities from labels
        return on_scaled_rows

    def __sklearn_tags__(self) -> Any:
        return self._model.__sklearn_tags__()


Fold = tuple[Any, Any]  # the rows to train and to test on
LEAVE_ONE_OUT: Fold = (slice(None), None)


class Trial(NamedTuple):
    """A grid to score on some data. `plain` is an estimator with the settings that all candidates share."""

    plain: Any
    grid: Grid
    whole: Part
    scorer: Scorer
    frame: Any  # X, if it is a frame that a scoring function might read by column

    def scores(self, folds: Iterable[Fold]) -> NDArray[np.float64]:
        """The scores as (folds, candidates), with NaN where k is more than the fold can give."""
        grid, threads = self.grid, thread_count(self.plain.n_jobs)
        searches = ((fold, *geometry) for fold in folds for geometry in product(grid.metric, grid.scaling))
        scores: list[NDArray[np.float64]] = []
        while batch := list(islice(searches, _SEARCHES_PER_THREAD * threads)):
            outer = min(threads, len(batch)) if self._may_run_side_by_side() else 1
            scores += run_all(partial(self._scores_of_search, threads // outer), batch, outer)
        shape = -1, len(grid.metric), len(grid.scaling), len(grid.n_neighbors), len(grid.weights)
        return np.reshape(scores, shape).swapaxes(2, 3).reshape(-1, math.prod(shape[1:]))

    def _may_run_side_by_side(self) -> bool:
        # Large searches would multiply the memory, and users' own functions need not be safe to share.
        is_small = len(self.whole.y) * (max(self.grid.n_neighbors) + self.whole.rows.shape[1]) <= MOST_VOTES
        has_functions = any(map(callable, [*self.grid.metric, *self.grid.weights]))
        return is_small and self.scorer.quick is not None and not has_functions

    def _part(self, which: Any, train: Any) -> Part:
        rows, y, weights = self.whole
        rows = rows[which][:, train] if self.grid.metric == ["precomputed"] else rows[which]
        return Part(rows, y[which], None if weights is None else weights[which])

    def _scores_of_search(self, n_jobs: int, search: tuple[Fold, Any, str | None]) -> NDArray[np.float64]:
        """The score of each k and weighting, for one fold, metric and scaling."""
        fold, metric, scaling = search
        train, leaves_one_out = self._part(fold[0], fold[0]), fold is LEAVE_ONE_OUT
        test = train if leaves_one_out else self._part(fold[1], fold[0])
        scores = np.full((len(self.grid.n_neighbors), len(self.grid.weights)), np.nan)
        voters = len(train.y) if train.weights is None else np.count_nonzero(train.weights)
        usable = {place: k for place, k in enumerate(self.grid.n_neighbors) if k + leaves_one_out <= voters}
        if not usable:
            return scores
        scaler, model = scaler_for(scaling, train.rows), copy(self.plain)
        model.metric, model.n_jobs = metric, n_jobs
        model.fit(scaled(scaler, train.rows), train.y, train.weights)
        searched = model._search_ahead(
            None if leaves_one_out else scaled(scaler, test.rows), max(usable.values())
        )
        if self.frame is not None:
            test = test._replace(rows=self.frame if leaves_one_out else _safe_indexing(self.frame, fold[1]))
        candidate = Candidate(model, scaler, test.rows, searched)
        for (k_place, k), (weights_place, weights) in product(usable.items(), enumerate(self.grid.weights)):
            model.n_neighbors, model.weights = k, weights
            scores[k_place, weights_place] = self.scorer(candidate, *test)
        return scores
