"""Search and prediction over more rows than one machine holds, on a Dask cluster. See docs/dask.md."""

from importlib.util import find_spec
from typing import Any

if not find_spec("distributed"):
    raise ImportError("nearkin.distributed needs the dask extra: pip install 'nearkin[dask]'")

from nearkin.distributed.index import Index, load
from nearkin.distributed.scoring import predict
from nearkin.distributed.shards import ShardLost

__all__ = ["Index", "KNeighborsClassifier", "KNeighborsRegressor", "ShardLost", "load", "predict"]


def __getattr__(name: str) -> Any:
    # Only these two need scikit-learn.
    if name not in ("KNeighborsClassifier", "KNeighborsRegressor"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from nearkin.distributed import estimators

    return getattr(estimators, name)
