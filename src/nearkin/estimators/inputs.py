"""Checking rows, targets and weights.

scikit-learn's validation takes longer than a small search, so plain numeric input skips it.
The engine checks their values.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, csr_matrix
from sklearn.utils import check_array, get_tags
from sklearn.utils.validation import validate_data

from nearkin.rows import on_host

_REAL_KINDS = "fiub"
_SMALL_FRAME_CELLS = 4096  # asking pandas whether so few are sparse takes longer than filling them in


def checked_rows(estimator: Any, X: Any, *, reset: bool) -> Any:
    """X as an array or CSR matrix. Its width and column names are recorded, or compared with the record."""
    rows, names = _plain(X := on_host(X))
    if rows is not None:
        known = vars(estimator).get("feature_names_in_")
        if reset:
            estimator.n_features_in_ = rows.shape[1]
            if names is not None:
                estimator.feature_names_in_ = np.array(names, object)
            elif known is not None:
                del estimator.feature_names_in_
            return rows
        if rows.shape[1] == estimator.n_features_in_ and names == (None if known is None else known.tolist()):
            return rows
    finite = "allow-nan" if get_tags(estimator).input_tags.allow_nan else True
    rows = validate_data(estimator, X, reset=reset, accept_sparse="csr", ensure_all_finite=finite)
    if rows.dtype.kind not in _REAL_KINDS:
        raise ValueError(f"X must hold numbers, not {rows.dtype}")
    return rows


def dense_rows(X: Any) -> NDArray[Any]:
    """X as a dense, non-empty table of numbers."""
    rows, _ = _plain(X := on_host(X))
    return rows if type(rows) is np.ndarray else check_array(X, ensure_all_finite=False)


def _plain(X: Any) -> tuple[Any, list[str] | None]:
    """The array or CSR matrix, and the column names, of a non-empty table of numbers; else None."""
    names = None
    if type(X) in (csr_array, csr_matrix):
        return (X if X.ndim == 2 and all(X.shape) and X.dtype.kind == "f" else None), None
    if type(X) is list:
        X = np.asarray(X)
    elif type(X) is not np.ndarray:
        if not hasattr(X, "columns") or not hasattr(X, "to_numpy"):
            return None, None
        if X.shape[0] * X.shape[1] > _SMALL_FRAME_CELLS and hasattr(X, "sparse"):
            return None, None
        names = X.columns.tolist() if hasattr(X.columns, "tolist") else list(X.columns)
        if any(type(name) is not str for name in names) or len(set(names)) < len(names):
            return None, None
        X = X.to_numpy()
    return (X if X.ndim == 2 and X.size and X.dtype.kind in _REAL_KINDS else None), names


def checked_targets(estimator: Any, y: Any, n_rows: int, *, numeric: bool) -> NDArray[Any]:
    """y as an array of shape (rows,) or (rows, outputs); as finite float64 if `numeric`."""
    if y is None:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but the target y is None")
    targets = np.asarray(y := on_host(y))
    if targets.ndim not in (1, 2) or not targets.size or targets.dtype.kind == "c":
        check_array(y, ensure_2d=False, dtype=None, input_name="y")  # names the fault
    if targets.dtype.kind == "U" and not isinstance(y, np.ndarray) and "nan" in targets:
        targets = np.asarray(y, object)  # a blank among strings must not become the class "nan"
    if len(targets) != n_rows:
        raise ValueError(f"X and y have inconsistent numbers of samples: {n_rows} and {len(targets)}")
    if numeric:
        targets = targets.astype(np.float64)
    if targets.dtype.kind in "fMm" and not np.isfinite(targets).all():
        raise ValueError(
            f"Input y contains NaN or infinity, in row {np.argwhere(~np.isfinite(targets))[0, 0]}"
        )
    return targets


def checked_weights(sample_weight: Any, n_rows: int) -> NDArray[np.float64] | None:
    """A weight for each row, or None."""
    if sample_weight is None:
        return None
    weights = np.asarray(on_host(sample_weight)).astype(np.float64)
    if weights.shape not in ((), (n_rows,)):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n_rows} rows")
    weights = np.full(n_rows, weights)
    if len(bad := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))):
        raise ValueError(
            f"sample_weight must be finite and not negative, but row {bad[0]} has {weights[bad[0]]}"
        )
    return weights


def feature_weights_of(estimator: Any) -> Any:
    """Its feature weights in the order of its columns. A dict or Series goes by name; other columns get 1."""
    weights, names = estimator.feature_weights, vars(estimator).get("feature_names_in_")
    if not hasattr(weights, "keys") or (names is None and not isinstance(weights, Mapping)):
        return weights
    columns = list(range(estimator.n_features_in_) if names is None else names)
    by_name = dict(weights)
    if not isinstance(weights, Mapping) and list(by_name) == list(range(len(columns))):
        return weights  # a Series with no names of its own
    if unknown := set(by_name) - set(columns):
        raise ValueError(f"feature_weights names {unknown.pop()!r}, which is not a column of X")
    return [by_name.get(column, 1.0) for column in columns]
