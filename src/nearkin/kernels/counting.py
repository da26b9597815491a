"""Counting votes. The votes of query i are `offsets[i]:offsets[i + 1]` of the flat arrays, nearest first."""

from typing import Any

import numpy as np

from nearkin.kernels.compiling import kernel, step

NO_CLASS = -1

# Sums of weights that are equal on paper may differ by this share in floating point.
_ROUNDING = 1e-12
_IN_TURN = 4


@step
def _total(weights: Any, first: int, stop: int) -> float:
    total = 0.0
    for vote in range(first, stop):
        total += weights[vote]
    return total


@kernel
def totals(weights: Any, offsets: Any, out: Any) -> None:
    """Each query's sum of weights."""
    for query in range(len(out)):
        out[query] = _total(weights, offsets[query], offsets[query + 1])


@step
def _tally_in_turn(labels: Any, weights: Any, offsets: Any, out: Any) -> None:
    """One query's additions wait for each other, so several queries take turns. Each keeps its order."""
    common = offsets[1] - offsets[0] if len(out) == _IN_TURN else 0
    for query in range(len(out)):
        common = min(common, offsets[query + 1] - offsets[query])
    for place in range(common):
        for query in range(_IN_TURN):
            vote = np.uint64(offsets[query] + place)
            out[query, np.uint64(labels[vote])] += weights[vote]
    for query in range(len(out)):
        for rest in range(offsets[query] + common, offsets[query + 1]):
            out[query, labels[rest]] += weights[rest]


@kernel
def probabilities(labels: Any, weights: Any, offsets: Any, out: Any) -> None:
    """Each class's share of each query's weight, into zeros of shape (queries, classes)."""
    for first in range(0, len(out), _IN_TURN):
        _tally_in_turn(labels, weights, offsets[first : first + _IN_TURN + 1], out[first : first + _IN_TURN])
    for shares in out:
        total = _total(shares, 0, len(shares))
        if total != 0:
            for label in range(len(shares)):
                shares[label] /= total


@kernel
def winners(
    labels: Any, weights: Any, distances: Any, offsets: Any, nearer_first: bool, tally: Any, out: Any
) -> None:
    """Each query's heaviest class, in time that does not depend on the number of classes.

    `tally` is scratch, a zero for each class.
    """
    for query in range(len(out)):
        first, stop = np.uint64(offsets[query]), np.uint64(offsets[query + 1])
        for vote in range(first, stop):
            tally[np.uint64(labels[vote])] += weights[vote]
        winner, most, nearest = NO_CLASS, 0.0, 0.0
        for vote in range(first, stop):
            if weights[vote] == 0:
                continue
            label, distance = labels[vote], distances[vote] if nearer_first else 0.0
            # A class stands once, at its nearest row.
            weight, tally[np.uint64(label)] = tally[np.uint64(label)], 0.0
            wins = (weight > most) | ((weight == most) & (distance == nearest) & (label < winner))
            winner, most = winner + wins * (label - winner), max(most, weight)
            nearest = distance if wins else nearest
        out[query] = winner


@kernel
def means(values: Any, weights: Any, offsets: Any, out: Any) -> None:
    """Each query's weighted mean of `values`, which is (votes, outputs); NaN where nothing votes."""
    for query in range(len(out)):
        first, stop = offsets[query], offsets[query + 1]
        total = _total(weights, first, stop)
        for output in range(values.shape[1]):
            weighted = 0.0
            for vote in range(first, stop):
                weighted += weights[vote] * values[vote, output]
            out[query, output] = weighted / total


@kernel
def quantiles(values: Any, weights: Any, offsets: Any, level: float, out: Any) -> None:
    """Each query's weighted quantile of `values`, which ascend within a query; NaN where nothing votes.

    Where the level falls exactly between two values, the answer is halfway between them.
    """
    for query in range(len(out)):
        first, stop = offsets[query], offsets[query + 1]
        total = _total(weights, first, stop)
        below, low, high = 0.0, np.nan, np.nan
        for vote in range(first, stop):
            if weights[vote] > 0:
                below += weights[vote]
                high = values[vote]
                if np.isnan(low) and below >= (level - _ROUNDING) * total:
                    low = high
                if below > (level + _ROUNDING) * total:
                    break
        out[query] = low if low == high else low / 2 + high / 2
