"""A grid of settings, and scoring all of it on a fold with one search for each metric and scaling."""

from collections.abc import Iterable
from copy import copy
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler

from nearkin.estimators.base import Searched
from nearkin.estimators.parameters import check_parameters
from nearkin.estimators.scoring import Scorer

_USUAL_K = (1, 3, 5, 7, 9, 11, 15, 21, 31, 45, 65, 101)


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


def grid_for(given: dict[str, Any], rows: Any) -> Grid:
    """The grid that these arguments ask for. With none of them, a broad one."""
    usual_k = [k for k in _USUAL_K if k <= max(1, rows.shape[0] // 2)]
    if any(values is not None for values in given.values()):
        unstated = Grid(["minkowski"], usual_k, ["none"], ["uniform"])
    elif issparse(rows):
        unstated = Grid(["euclidean", "cosine"], usual_k, ["none"], ["uniform", "distance"])
    else:
        unstated = Grid(["euclidean", "manhattan"], usual_k, ["none", "standard"], ["uniform", "distance"])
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
    if scaling == "minmax":
        return MinMaxScaler().fit(rows)
    dense = not issparse(rows)
    return (
        StandardScaler(with_mean=dense) if scaling == "standard" else RobustScaler(with_centering=dense)
    ).fit(rows)


def scaled(scaler: Any, rows: Any) -> Any:
    if scaler is None or rows is None:
        return rows
    result = scaler.transform(rows)
    return result if issparse(result) else np.asarray(result)  # whatever `transform_output` is set to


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


def fold_scores(
    plain: Any, grid: Grid, train: Part, test: Part | None, scorer: Scorer
) -> NDArray[np.float64]:
    """Every candidate's score, NaN where k is too large. With no test part, each row is left out in turn."""
    scores = np.full([len(values) for values in grid], np.nan)
    held_out = train if test is None else test
    voters = (len(train.y) if train.weights is None else np.count_nonzero(train.weights)) - (test is None)
    usable = [(place, k) for place, k in enumerate(grid.n_neighbors) if k <= voters]
    if not usable:
        return scores.ravel()
    for scaling_place, scaling in enumerate(grid.scaling):
        scaler = scaler_for(scaling, train.rows)
        rows, queries = scaled(scaler, train.rows), None if test is None else scaled(scaler, test.rows)
        for metric_place, metric in enumerate(grid.metric):
            model = copy(plain)
            model.metric = metric
            searched = model.fit(rows, train.y, train.weights)._search_ahead(
                queries, max(k for _, k in usable)
            )
            candidate = Candidate(model, scaler, held_out.rows, searched)
            for (k_place, k), (weights_place, weights) in product(usable, enumerate(grid.weights)):
                model.n_neighbors, model.weights = k, weights
                scores[metric_place, k_place, scaling_place, weights_place] = scorer(candidate, *held_out)
    return scores.ravel()
