"""The table of metrics: their names, their parameters, and which search serves each."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels import distance


class Tuned(NamedTuple):
    """How the compiled engine serves a metric."""

    formula: Any  # the reported distance
    space: Literal[
        "norm", "squared", "mismatch", "cosine", "inner", "sphere", "whitened"
    ]  # in `search.spaces`


TUNED = {
    "euclidean": Tuned(distance.euclidean, "norm"),
    "seuclidean": Tuned(distance.euclidean, "norm"),
    "sqeuclidean": Tuned(distance.squared_euclidean, "squared"),
    "manhattan": Tuned(distance.manhattan, "norm"),
    "chebyshev": Tuned(distance.chebyshev, "norm"),
    "minkowski": Tuned(distance.minkowski, "norm"),
    "hamming": Tuned(distance.hamming, "mismatch"),
    "cosine": Tuned(distance.cosine, "cosine"),
    "inner_product": Tuned(distance.inner_product, "inner"),
    "haversine": Tuned(distance.haversine, "sphere"),
    "mahalanobis": Tuned(distance.mahalanobis, "whitened"),
}
BOOLEAN = ("dice", "jaccard", "rogerstanimoto", "russellrao", "sokalmichener", "sokalsneath", "yule")
PAIRWISE = ("braycurtis", "canberra", "correlation", "nan_euclidean", "precomputed", *BOOLEAN)
ALIASES = {
    "l2": "euclidean",
    "l1": "manhattan",
    "cityblock": "manhattan",
    "infinity": "chebyshev",
    "p": "minkowski",
}
NAMES = tuple(sorted({*TUNED, *PAIRWISE, *ALIASES}))

_NAMED_POWERS = {1.0: "manhattan", 2.0: "euclidean", np.inf: "chebyshev"}
_WEIGHT_POWERS = {"euclidean": 2.0, "sqeuclidean": 2.0, "manhattan": 1.0, "chebyshev": np.inf}


@dataclass(frozen=True, eq=False)
class Metric:
    """A metric with its parameters settled. Make one with `resolve_metric`."""

    name: str  # canonical, or "callable"
    p: float = 2.0
    params: Mapping[str, Any] = field(default_factory=dict)
    feature_weights: NDArray[np.float64] | None = None
    function: Callable[..., float] | None = None
    tuned: Tuned | None = None  # None: served pair by pair
    factors: NDArray[np.float64] | None = None  # for a tuned metric, every weight folded into one array

    @property
    def allows_nan(self) -> bool:
        return self.name == "nan_euclidean"

    def check_width(self, width: int) -> None:
        if self.name == "haversine" and width != 2:
            raise ValueError(f"haversine needs 2 columns, latitude and longitude in radians, not {width}")
        for weights in self.feature_weights, self.factors:
            if weights is not None and len(weights) != width:
                raise ValueError(
                    f"the metric has weights for {len(weights)} columns, but the rows have {width}"
                )


def _per_column(values: Any, what: str) -> NDArray[np.float64]:
    weights = np.array(values, dtype=np.float64)
    if weights.ndim != 1 or not np.isfinite(weights).all() or (weights < 0).any():
        raise ValueError(f"{what} must be one finite, non-negative number per column")
    return weights


def _whitening(params: dict[str, Any]) -> NDArray[np.float64] | None:
    """The matrix L for which |L (x - y)| is the Mahalanobis distance, if there is one; if not, leaves VI."""
    if params.get("VI") is None and params.get("V") is None:
        raise ValueError("mahalanobis needs the covariance V or its inverse VI in metric_params")
    given = np.array(params["V"] if params.get("VI") is None else params["VI"], dtype=np.float64, ndmin=2)
    if given.shape != (len(given), len(given)) or not np.isfinite(given).all():
        raise ValueError("the V or VI of mahalanobis must be a square matrix of finite numbers")
    inverse = given if params.pop("VI", None) is not None else np.linalg.inv(given)
    params.pop("V", None)
    # Columns on very different scales would otherwise drown the small eigenvalues.
    scales = np.sqrt(np.abs(np.diag(inverse)) + (np.diag(inverse) == 0))
    values, vectors = np.linalg.eigh((inverse + inverse.T) / 2 / np.outer(scales, scales))
    if values[0] < -1e-8 * abs(values[-1]):
        params["VI"] = inverse
        return None
    return np.ascontiguousarray((vectors * np.sqrt(values.clip(0))).T * scales)


def _factors(name: str, p: float, params: dict[str, Any]) -> NDArray[np.float64] | None:
    """What the metric's own parameters multiply each difference by. Takes those it knows out of `params`."""
    if name == "mahalanobis":
        return _whitening(params)
    if name == "seuclidean":
        if params.get("V") is None:
            raise ValueError("seuclidean needs the variances V in metric_params")
        variances = _per_column(params.pop("V"), "V")
        if not variances.all():
            raise ValueError("the variances V of seuclidean must be above zero")
        return 1 / np.sqrt(variances)
    if (name == "minkowski" or name in _WEIGHT_POWERS) and params.get("w") is not None:
        weights = _per_column(params.pop("w"), "w")
        return np.where(weights > 0, weights ** (1 / _WEIGHT_POWERS.get(name, p)), 0.0)
    return None


def resolve_metric(
    metric: str | Callable[..., float] = "euclidean",
    p: float | None = 2,
    params: Mapping[str, Any] | None = None,
    feature_weights: Any = None,
) -> Metric:
    """Settle a metric. `p` matters to Minkowski alone; `feature_weights` multiply the columns."""
    params = {key: value for key, value in (params or {}).items() if value is not None}
    weights = None if feature_weights is None else _per_column(feature_weights, "feature_weights")
    if callable(metric):
        return Metric("callable", params=params, feature_weights=weights, function=metric)
    if not isinstance(metric, str) or metric not in NAMES:
        raise ValueError(f"unknown metric {metric!r}; choose from {', '.join(NAMES)}, or pass a function")
    name, power = ALIASES.get(metric, metric), params.pop("p", p)
    if name == "minkowski":
        if not isinstance(power, Real) or not float(power) > 0:
            raise ValueError(f"p must be a number above 0, not {power!r}")
        name = _NAMED_POWERS.get(float(power), name)
    power = float(power) if name == "minkowski" else _WEIGHT_POWERS.get(name, 2.0)
    if weights is not None and name in ("haversine", "precomputed"):
        raise ValueError(f"feature_weights have no meaning under the metric {name}")

    unknown = dict(params)
    factors = _factors(name, power, unknown)
    # Below p = 1 the triangle inequality fails, and with it every bound. Other parameters are SciPy's.
    if name not in TUNED or power < 1 or unknown:
        return Metric(name, power, params, weights)
    if weights is not None:
        if factors is not None and len(factors) != len(weights):
            raise ValueError(
                f"there are {len(weights)} feature_weights for a metric of {len(factors)} columns"
            )
        factors = weights if factors is None else factors * weights
    return Metric(name, power, params, weights, tuned=TUNED[name], factors=factors)
