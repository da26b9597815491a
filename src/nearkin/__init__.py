"""k-nearest neighbours: classify, regress and search by finding similar past cases."""

from importlib import import_module
from typing import Any

# Names load on first use, so that `import nearkin` pays for neither Numba nor scikit-learn.
_HOMES = {
    "Index": "index",
    "edit": "loading",
    "load": "loading",
    "BallTree": "estimators",
    "KDTree": "estimators",
    "KNNImputer": "estimators",
    "KNeighborsClassifier": "estimators",
    "KNeighborsClassifierCV": "estimators",
    "KNeighborsRegressor": "estimators",
    "KNeighborsRegressorCV": "estimators",
    "KNeighborsTransformer": "estimators",
    "LocalOutlierFactor": "estimators",
    "NearestNeighbors": "estimators",
    "RadiusNeighborsClassifier": "estimators",
    "RadiusNeighborsRegressor": "estimators",
    "RadiusNeighborsTransformer": "estimators",
    "kneighbors_graph": "estimators",
    "radius_neighbors_graph": "estimators",
    "AutoClassifier": "tables",
    "AutoRegressor": "tables",
    "LearnedMetric": "tables",
    "Report": "report.report",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "distributed":
        return import_module("nearkin.distributed")
    if name not in _HOMES:
        raise AttributeError(f"module 'nearkin' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"nearkin.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
