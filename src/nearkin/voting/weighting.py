"""From the distance of a neighbour to the weight of its vote."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from nearkin.search.contract import NO_ROW, Nearest, Within
from nearkin.voting.ballot import Ballot

Weighting: TypeAlias = str | Callable[[Any], Any] | None

# Functions of the distance as a share of the neighbourhood's width.
_KERNELS: dict[str, Callable[[Any], Any]] = {
    "triangular": lambda share: 1 - share,
    "epanechnikov": lambda share: 1 - share * share,
    "tricube": lambda share: np.square(near := 1 - share * share * share) * near,
    "gaussian": lambda share: np.exp(-2 * share * share),
}
WEIGHTINGS = ("uniform", "distance", *_KERNELS)


def weigh(
    found: Nearest | Within,
    weighting: Weighting = "uniform",
    row_weights: NDArray[np.float64] | None = None,
    *,
    width: Any = None,
) -> Ballot:
    """Give each neighbour its weight. Rows that a search could not fill get none.

    Parameters
    ----------
    found : Nearest or Within
    weighting : one of WEIGHTINGS, or callable
        A callable gets the distances as scikit-learn passes them: a (queries, k) array, or an object array
        of one array per query. Neighbours of infinite weight, such as exact matches under "distance",
        share all of their query's weight.
    row_weights : ndarray of shape (stored rows,), optional
        Multiplies each row's vote.
    width : float or ndarray of shape (queries,), optional
        The distance at which a kernel ends. By default it is a little past the farthest neighbour.
    """
    distances, rows = np.ascontiguousarray(found.distances), np.ascontiguousarray(found.rows)
    if isinstance(found, Within):
        offsets, unfilled = found.offsets, False
    else:
        offsets, unfilled = np.arange(0, rows.size + 1, rows.shape[1]), NO_ROW in rows[:, -1]
    is_weighted = weighting not in (None, "uniform") and rows.size
    # Writing out many ones, only to replace them, would take as long as the weighting does.
    ones = np.broadcast_to(1.0, rows.shape) if is_weighted and rows.size > 4096 else np.ones(rows.shape)
    ballot = Ballot(distances, rows, (rows != NO_ROW) * 1.0 if unfilled else ones, offsets)
    if is_weighted:
        weights = _weights(ballot, weighting, width)
        ballot = _checked(ballot, np.where(rows == NO_ROW, 0.0, weights) if unfilled else weights)
    return ballot if row_weights is None else ballot.scaled(row_weights[rows])


def per_query(flat: NDArray[Any], offsets: NDArray[np.int64]) -> NDArray[np.object_]:
    """An object array that holds each query's part of a flat array."""
    ends = offsets.tolist()
    return np.fromiter(map(flat.__getitem__, map(slice, ends, ends[1:])), object, len(ends) - 1)


def width_past(farthest: NDArray[np.float64], count: Any) -> NDArray[np.float64]:
    """A kernel width at which the farthest of `count` neighbours still has a say."""
    return farthest * (1 + 1 / np.maximum(count, 1))


def _weights(plain: Ballot, weighting: Weighting, width: Any) -> NDArray[np.float64]:
    distances = plain.distances
    if callable(weighting):
        return _called(weighting, plain)
    if weighting not in WEIGHTINGS:
        raise ValueError(f"weights must be one of {WEIGHTINGS} or a function, not {weighting!r}")
    if distances.min() < 0:
        raise ValueError(
            f"weights={weighting!r} needs distances of 0 or more, but one is {distances.min():.3g}. "
            "Use 'uniform' or a function."
        )
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        if weighting == "distance":
            return 1 / distances
        if width is None:
            counts = plain.totals().astype(np.int64)
            width = width_past(distances.ravel()[plain.offsets[:-1] + counts - 1], counts)
        # 0/0 where all the neighbours are exact matches, which then weigh the same.
        shares = np.fmax(distances / plain.spread(np.broadcast_to(width, plain.n_queries)), 0)
        return _KERNELS[weighting](shares)


def _called(function: Callable[[Any], Any], plain: Ballot) -> NDArray[np.float64]:
    distances = plain.distances.copy()  # the function may write into its argument
    if distances.ndim == 2:
        weights = function(distances)
    else:
        try:
            weights = np.concatenate(list(function(per_query(distances, plain.offsets))))
        except (TypeError, ValueError):
            # Most of NumPy refuses an array of arrays, so such a function gets one query at a time.
            parts = per_query(plain.distances.copy(), plain.offsets)
            weights = np.concatenate([np.ravel(function(part[None])) for part in parts if len(part)])
    weights = np.ascontiguousarray(weights, np.float64)
    if weights.shape != distances.shape:
        raise ValueError(
            f"The weights function turned distances of shape {distances.shape} into {weights.shape}"
        )
    return weights


def _checked(plain: Ballot, weights: NDArray[np.float64]) -> Ballot:
    ballot = plain._replace(weights=weights)
    totals = ballot.totals()
    if totals.min() > 0 and totals.max() < np.inf:
        return ballot
    if np.isnan(weights).any():
        raise ValueError("The weights function gave NaN")
    infinite = weights == np.inf
    has_infinite = plain.scaled(infinite).totals() > 0
    ballot = plain._replace(weights=np.where(plain.spread(has_infinite), infinite, weights))
    if ((ballot.totals() <= 0) & (plain.totals() > 0)).any():
        raise ValueError(
            "All the neighbours of a query have zero weight, so it has no prediction. "
            "Choose `weights` that leave the nearest neighbour a positive weight."
        )
    return ballot
