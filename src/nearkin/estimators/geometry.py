"""From scikit-learn's way of naming a metric and an algorithm to a searcher."""

import warnings
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.metrics import DistanceMetric

from nearkin.metrics import resolve_metric
from nearkin.search import NO_OPTIONS, Options, Searcher

TREES = ("kd_tree", "ball_tree")

_MINKOWSKI_NAMES = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}
_NOT_FOR_KD_TREE = ("seuclidean", "mahalanobis", "haversine", "canberra", "braycurtis")


def effective_metric(
    metric: Any, p: float | None, metric_params: dict[str, Any] | None
) -> tuple[Any, dict[str, Any]]:
    """The metric and its parameters as scikit-learn reports them."""
    params = dict(metric_params or {})
    if "p" in params and p is not None:
        warnings.warn(
            "metric_params has a p, which is used in place of the parameter p", SyntaxWarning, stacklevel=4
        )
    if metric not in ("minkowski", "p"):
        return metric, params
    power, weights = params.pop("p", p), params.pop("w", None)
    if power is None:
        raise ValueError("The Minkowski metric needs a power p")
    if weights is None and power in _MINKOWSKI_NAMES:
        return _MINKOWSKI_NAMES[power], params
    return "minkowski", {**params, "p": power, "w": weights}


def make_searcher(
    rows: Any,
    metric: Any,
    params: dict[str, Any],
    feature_weights: Any,
    algorithm: str,
    recall: float | None = None,
) -> Searcher:
    """A searcher of these rows, for an effective metric."""
    algorithm = _usable_algorithm(algorithm, metric, params, issparse(rows))
    metric, params = _engine_metric(metric, params)
    resolved = resolve_metric(metric, params=params, feature_weights=feature_weights)
    return Searcher(rows, resolved, algorithm, NO_OPTIONS if recall is None else Options(recall))


def _usable_algorithm(algorithm: str, metric: Any, params: dict[str, Any], sparse: bool) -> str:
    """Warn and refuse where scikit-learn does, so that code behaves the same under either import."""
    if metric == "minkowski" and params["p"] < 1:
        if algorithm in TREES:
            raise ValueError(f"Minkowski with p below 1 is not a metric, so {algorithm!r} cannot search it")
        warnings.warn("Minkowski with p below 1 is not a metric; searching by brute force", stacklevel=5)
    is_weighted = metric == "minkowski" and params["w"] is not None
    if algorithm == "kd_tree" and (metric in _NOT_FOR_KD_TREE or is_weighted or callable(metric)):
        raise ValueError(
            f"algorithm='kd_tree' does not take this metric ({metric}); use 'auto' or 'ball_tree'"
        )
    if metric == "precomputed" and algorithm in TREES:
        raise ValueError(f"algorithm={algorithm!r} needs rows, not precomputed distances; use 'auto'")
    if sparse and algorithm in TREES:
        warnings.warn("Trees need dense rows; searching these sparse ones by brute force", stacklevel=5)
        return "brute"
    return algorithm


def _engine_metric(metric: Any, params: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    if isinstance(metric, DistanceMetric):
        # Its pickled state is the only public view of its parameters.
        power, vector, matrix, *function = metric.__getstate__()
        name = type(metric).__name__.partition("Distance")[0].lower()
        if function:
            return function[0], dict(function[1])
        by_name = {
            "minkowski": {"p": power, "w": vector if len(vector) else None},
            "seuclidean": {"V": vector},
            "mahalanobis": {"VI": matrix},
        }
        metric, params = name, by_name.get(name, {})
    if metric == "pyfunc":
        params = dict(params)
        metric = params.pop("func", metric)
    return metric, params
