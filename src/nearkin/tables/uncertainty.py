"""Turning votes into probabilities, sets and intervals, by what the votes of held-out rows were worth."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.tables.neighbourhood import Outcomes, Tally

UNUSUAL_BEYOND = 0.99
_FLOORS = (1e-4, 1e-3, 1e-2, 4e-2)


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.9, not {level!r}")


def golden_minimum(function: Callable[[float], float], low: float, high: float, rounds: int = 12) -> float:
    """Where a function with one dip is lowest."""
    ratio = (math.sqrt(5) - 1) / 2
    left, right = high - ratio * (high - low), low + ratio * (high - low)
    at_left, at_right = function(left), function(right)
    for _ in range(rounds):
        if at_left <= at_right:
            high, right, at_right = right, left, at_left
            at_left = function(left := high - ratio * (high - low))
        else:
            low, left, at_left = left, right, at_right
            at_right = function(right := low + ratio * (high - low))
    return (low + high) / 2


def sharpened(votes: NDArray[np.float64], floor: float, power: float) -> NDArray[np.float64]:
    """Calibrated probabilities. The classes keep the order that the vote gave them."""
    if floor == 0 and power == 1:
        return votes
    raised = (votes + floor / votes.shape[1]) ** power
    return raised / raised.sum(axis=1, keepdims=True)


def tilted(probabilities: NDArray[np.float64], class_weights: Any) -> NDArray[np.float64]:
    if class_weights is None:
        return probabilities
    weighted = probabilities * class_weights
    totals = weighted.sum(axis=1, keepdims=True)
    return np.divide(weighted, totals, out=probabilities.copy(), where=totals > 0)


@dataclass(frozen=True, eq=False)
class Calibration:
    """What held-out rows taught about the votes."""

    misses: NDArray[np.float64]  # ascending: 1 - the true class's probability, or the error in widths
    reaches: NDArray[np.float64]  # ascending
    floor: float = 0.0
    power: float = 1.0
    width_terms: tuple[float, ...] = (1.0, 0.0, 0.0)  # a constant, and factors for the spread and the reach
    widest: float = 0.0  # the width for a row that has no neighbours

    @classmethod
    def fit(cls, tally: Tally, outcomes: Outcomes, class_weights: Any, sharpen: bool) -> "Calibration":
        reaches = np.sort(tally.reaches[tally.counts > 0])
        if outcomes.classes is None:
            errors = np.abs(tally.votes[:, 0] - outcomes.values)
            widest = float(np.abs(outcomes.values - outcomes.values.mean()).mean())
            draft = cls(errors, reaches, width_terms=_width_terms(tally, errors), widest=widest)
            misses = errors / draft.widths(tally)
            return cls(np.sort(misses), reaches, width_terms=draft.width_terms, widest=widest)
        floor, power = _sharpening(tally.votes, outcomes.values) if sharpen else (0.0, 1.0)
        probabilities = tilted(sharpened(tally.votes, floor, power), class_weights)
        misses = 1 - probabilities[np.arange(len(probabilities)), outcomes.values]
        return cls(np.sort(misses), reaches, floor, power)

    def widths(self, tally: Tally) -> NDArray[np.float64]:
        constant, per_spread, per_reach = self.width_terms
        voted = tally.counts > 0
        widths = constant + per_spread * tally.spreads + per_reach * np.where(voted, tally.reaches, 0)
        return np.where(voted, widths, max(self.widest, constant))

    def allowance(self, level: float) -> float:
        """The miss that a new row stays within with probability `level`; infinite if too few rows tell."""
        check_level(level)
        rank = math.ceil((len(self.misses) + 1) * level - 1e-9)
        return float(self.misses[max(rank, 1) - 1]) if rank <= len(self.misses) else math.inf

    def unusualness(self, tally: Tally) -> NDArray[np.float64]:
        return np.where(
            tally.counts, np.searchsorted(self.reaches, tally.reaches) / max(len(self.reaches), 1), 1.0
        )


def _sharpening(votes: NDArray[np.float64], labels: NDArray[np.int64]) -> tuple[float, float]:
    truths = np.arange(len(votes)), labels

    def best_for(floor: float) -> tuple[float, float, float]:
        logs = np.log(votes + floor / votes.shape[1]).astype(np.float32)
        own = float(logs[truths].sum(dtype=np.float64))

        def loss(log_power: float) -> float:
            power = math.exp(log_power)
            totals = np.log(np.exp(logs * np.float32(power)).sum(axis=1)).sum(dtype=np.float64)
            # The last term keeps the vote as it is until there is evidence against it.
            return float(totals) - power * own + 8 * log_power**2

        log_power = golden_minimum(loss, -1.2, 1.2)
        return loss(log_power), floor, math.exp(log_power)

    return min(map(best_for, _FLOORS))[1:]


def _width_terms(tally: Tally, errors: NDArray[np.float64]) -> tuple[float, ...]:
    """The likeliest Laplace scale of the form a + b spread + c reach, with no term negative."""
    voted = tally.counts > 0
    if not errors[voted].any():
        return (1.0, 0.0, 0.0)
    terms = np.column_stack([np.ones(len(errors)), tally.spreads, tally.reaches])[voted]
    errors, sizes = errors[voted], terms.mean(axis=0)
    sizes[sizes <= 0] = np.inf
    terms, typical = terms / sizes, errors.mean()
    factors = np.full(3, 1 / 3)
    for _ in range(60):
        scales = (terms * factors).sum(axis=1, keepdims=True)
        pulls = (terms * (errors[:, None] / typical / scales**2)).sum(axis=0)
        factors *= np.sqrt(pulls / np.maximum((terms / scales).sum(axis=0), 1e-300))
        factors = np.maximum(factors, [0.02, 0, 0.05])
    # Far rows have heavier tails than that law expects, so lean on the reach until they too are covered.
    far = terms[:, 2] >= np.quantile(terms[:, 2], 0.8)
    for _ in range(6):
        misses = errors / (terms @ factors)
        if (misses[far] <= np.quantile(misses, 0.9)).mean() >= 0.89:
            break
        factors[2] += 0.1 * factors.sum()
    return tuple((factors * typical / sizes).tolist())
