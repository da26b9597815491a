"""Models of raw tables: schema, encoding, learned metric, uncertainty and explanations."""

from importlib import import_module
from typing import Any

# Names load on first use, so that predicting from a saved model does not wait for scikit-learn.
_HOMES = {
    "AutoClassifier": "estimators",
    "AutoRegressor": "estimators",
    "LearnedMetric": "estimators",
    "TableClassifier": "model",
    "TableModel": "model",
    "TableRegressor": "model",
    "restore": "model",
    "DataWarning": "notices",
    "Notice": "notices",
    "Assessment": "results",
    "Evaluation": "results",
    "Column": "schema",
    "Schema": "schema",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
