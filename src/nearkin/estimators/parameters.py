"""What each constructor parameter may be, and its documentation. A name means the same on every estimator."""

import inspect
import re
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from textwrap import indent
from typing import Any, NamedTuple, TypeVar

import numpy as np

from nearkin.search import ALGORITHMS
from nearkin.search.devices import DEVICES
from nearkin.voting import WEIGHTINGS

Documented = TypeVar("Documented")


class Rule(NamedTuple):
    allows: Callable[[Any], Any]
    expected: str


def is_whole(value: Any) -> bool:
    return type(value) is int or isinstance(value, Integral)


def _is_real(value: Any) -> bool:
    return type(value) in (int, float) or isinstance(value, Real)


def _one_of(*options: Any) -> Rule:
    return Rule(
        lambda value: isinstance(value, str) and value in options, "one of " + ", ".join(map(repr, options))
    )


def _is_class_weight(value: Any) -> bool:
    if isinstance(value, list):
        return all(isinstance(part, Mapping) for part in value)
    return value is None or isinstance(value, Mapping) or (isinstance(value, str) and value == "balanced")


_NAMED_WEIGHTS = _one_of(*WEIGHTINGS)
_RULES = {
    "n_neighbors": Rule(lambda k: k is None or (is_whole(k) and k >= 1), "a whole number, 1 or more"),
    "radius": Rule(lambda radius: radius is None or (_is_real(radius) and radius >= 0), "0 or more"),
    "weights": Rule(
        lambda weights: weights is None or callable(weights) or _NAMED_WEIGHTS.allows(weights),
        f"a function or {_NAMED_WEIGHTS.expected}",
    ),
    "algorithm": _one_of(*ALGORITHMS),
    "recall": Rule(
        lambda recall: recall is None or (_is_real(recall) and 0 < recall <= 1), "above 0 and at most 1"
    ),
    "leaf_size": Rule(lambda size: is_whole(size) and size >= 1, "a whole number, 1 or more"),
    "p": Rule(lambda p: p is None or (_is_real(p) and p > 0), "a number above 0"),
    "metric_params": Rule(lambda params: params is None or isinstance(params, dict), "a dict or None"),
    "n_jobs": Rule(
        lambda jobs: jobs is None or (is_whole(jobs) and jobs != 0), "None or a whole number but 0"
    ),
    "device": _one_of(*DEVICES),
    "ties": _one_of("first", "share"),
    "aggregate": _one_of("mean", "median"),
    "scaling": Rule(
        lambda name: name in (None, "none", "standard", "minmax", "min-max", "robust"),
        "'none', 'standard', 'minmax' or 'robust'",
    ),
    "mode": _one_of("connectivity", "distance"),
    "class_weight": Rule(_is_class_weight, "None, 'balanced', a dict, or a list of one dict for each output"),
    "contamination": Rule(
        lambda share: share == "auto" if isinstance(share, str) else _is_real(share) and 0 < share <= 0.5,
        "'auto', or above 0 and at most 0.5",
    ),
    "include_self": Rule(lambda flag: flag in (True, False, "auto"), "True, False or 'auto'"),
    "novelty": Rule(lambda flag: isinstance(flag, bool | np.bool_), "True or False"),
}


def keep_arguments(arguments: dict[str, Any]) -> None:
    """Keep a constructor's arguments, given as its `locals()`, as attributes of its `self`."""
    vars(arguments["self"]).update((name, value) for name, value in arguments.items() if name != "self")


def check_parameters(parameters: Mapping[str, Any]) -> None:
    """Raise ValueError for the first value that its name does not allow. Unknown names pass."""
    for name, value in parameters.items():
        if (rule := _RULES.get(name)) and not rule.allows(value):
            raise ValueError(f"{name} must be {rule.expected}, not {value!r}")


_TEXTS = {
    "weights": """
        weights : str or callable, default="uniform"
            "uniform"; "distance" (one over the distance; exact matches share all the weight); a kernel that
            fades towards the edge of the neighbourhood ("triangular", "epanechnikov", "tricube",
            "gaussian"); or a function from an array of distances to weights of the same shape.""",
    "search": """
        algorithm : {"auto", "brute", "kd_tree", "ball_tree", "hnsw", "ivf", "ivf_pq"}, default="auto"
            How to search. The first four give the same answers, and the last three are approximate.
        leaf_size : int, default=30
            Ignored: the engine sizes its leaves.
        metric : str or callable, default="minkowski"
            Any of scikit-learn's neighbour metrics, "inner_product", or a function of two rows.
        p : float, default=2
            The power of the Minkowski metric: 1 is Manhattan and 2 is Euclidean.
        metric_params : dict, optional
            The metric's own parameters, such as `w`, `V` or `VI`.
        n_jobs : int, optional
            Threads. None uses the cores that this process may use, within any joblib or threadpoolctl limit.
        feature_weights : array-like of shape (n_features,), or dict by column name, optional
            Measure as if each column were multiplied by its weight.
        recall : float, optional
            The share of the true k nearest to find, on average, as for `Index`. By default 0.95 with an
            approximate algorithm, and otherwise 1. Searches within a radius are always exact.
        device : {"cpu", "cuda"}, default="cpu"
            Where the k nearest are found. The answers are the same. Searches within a radius use the CPU.""",
    "ties": """
        ties : {"first", "share"}, default="first"
            Of the rows tied at the k-th distance, the first ones vote, or all share the remaining votes.
            With "share" no answer depends on the order of the rows.""",
    "class_weight": """
        class_weight : "balanced", dict or list of dicts, optional
            Multiplies the votes for each class. "balanced" gives every class the same total weight.""",
    "aggregate": """
        aggregate : {"mean", "median"}, default="mean"
            How the neighbours' targets are combined.""",
    "grid": """
        n_neighbors : list of int, optional
            By default a ladder from 1 to 101, and to at most half the rows.
        weights, metric : list, optional
            Values of the plain estimator's parameters.
        scaling : list of {"none", "standard", "minmax", "robust"}, optional
            Fitted on the training rows of each fold.

            With none of these four, both usual weightings, Euclidean and Manhattan, and no and standard
            scaling are tried. With any of them, `weights`, `metric` and `scaling` otherwise stay at
            "uniform", "minkowski" and "none".
        cv : int, splitter or iterable of splits, optional
            As for `GridSearchCV`. None is leave-one-out: scaling is fitted once, and the predictions are
            pooled for one score.""",
    "tuned": """
        best_params_ : dict
        best_score_ : float
        best_index_ : int
        best_estimator_ : estimator
            Fitted on all the rows; a `Pipeline` if it scales.
        cv_results_ : dict
            The parameters, scores and ranks of the candidates, under `GridSearchCV`'s names.
        n_splits_ : int
        scorer_ : callable
        n_features_in_ : int
        feature_names_in_ : ndarray of shape (n_features_in_,)
            Only when X has column names, all of them strings.""",
    "fitted": """
        algorithm_ : str
            The algorithm in use. With "auto" it can change as the queries show what pays.
        effective_metric_ : str or callable
            The metric, with "minkowski" replaced by its usual name where `p` has one.
        effective_metric_params_ : dict
        n_samples_fit_ : int
        n_features_in_ : int
        feature_names_in_ : ndarray of shape (n_features_in_,)
            Only when X has column names, all of them strings.""",
}


def documented(public: Documented) -> Documented:
    """Fill each line of a docstring that reads `{name}` with the shared text of that name."""
    public.__doc__ = re.sub(
        r"^( *)\{(\w+)\}$",
        lambda line: indent(inspect.cleandoc(_TEXTS[line[2]]), line[1]),
        public.__doc__ or "",
        flags=re.MULTILINE,
    )
    return public
