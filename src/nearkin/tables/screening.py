"""Which features deserve a place in the metric, judged by quick tests before any learning.

A feature of pure noise blurs every distance, and gradient descent only slowly learns to ignore it.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.learning.embedding import Rows, scatter
from nearkin.kernels.learning.soft_vote import AXES

FALSE_DISCOVERIES = 0.1
_MOST_CELLS = 4_000_000
_MOST_ROWS = 40_000
_MOST_PAIRED = 200
_LEAST_SCALE = 0.15


def feature_scales(
    positions: NDArray[np.float32],
    offsets: NDArray[np.int64],
    targets: NDArray[Any],
    labels: int,
    rows: NDArray[np.int64],
) -> NDArray[np.float32]:
    """For each feature, 0 if it seems to say nothing of the target, and otherwise up to 1 for the strongest.

    `rows` are in random order, and `labels` is 1 for amounts.
    """
    rows = sampled(rows, positions.shape[1])
    bins, responses = np.rint(positions[rows]), _responses(targets[rows], labels)
    shapes = _shapes(positions[rows], offsets)
    chances, strengths = _alone(bins, offsets, shapes, responses)
    admitted = _discoveries(chances, FALSE_DISCOVERIES)
    if not admitted.all():
        # Where few features are noise, letting those few in costs less than keeping a weak one out.
        rate = FALSE_DISCOVERIES / _share_of_noise(shapes, responses, admitted) ** 3
        # What the admitted features explain is noise to the others' tests, so take it away first.
        if 0 < 2 * admitted.sum() < min(len(rows) / 4, 2 * _MOST_PAIRED):
            known = shapes[:, admitted].reshape(len(rows), -1).astype(np.float64)
            fit = np.linalg.solve(known.T @ known + np.eye(known.shape[1]), known.T @ responses)
            responses = _standardised(responses - known @ fit)
        trials = [(chances, strengths), _alone(bins, offsets, shapes, responses)]
        if 1 < len(admitted) <= _MOST_PAIRED:
            trials.append(_in_pairs(shapes, responses))
        chances = np.min([trial[0] for trial in trials], axis=0) * 2
        strengths = np.max([trial[1] * (trial[0] < 0.05) for trial in trials], axis=0)
        admitted = _discoveries(chances, rate)
    if not (strengths * admitted).any():
        return np.full(len(admitted), _LEAST_SCALE, np.float32)
    scales = np.maximum((strengths / strengths.max()) ** 0.25, _LEAST_SCALE)
    return (scales * admitted).round(2).astype(np.float32)


def sampled(rows: NDArray[np.int64], features: int) -> NDArray[np.int64]:
    """The first of some rows: enough for a quick statistic."""
    return rows[: int(np.clip(_MOST_CELLS // features, 4000, _MOST_ROWS))]


def _standardised(responses: NDArray[Any]) -> NDArray[np.float32]:
    """Centred, and with a total variance of 1. A few wild targets must not pass for a pattern."""
    centred = responses - responses.mean(axis=0)
    if centred.shape[1] == 1:
        centred = centred.clip(-4 * centred.std(), 4 * centred.std())
        centred -= centred.mean()
    return (centred / (math.sqrt(centred.var(axis=0).sum()) or 1)).astype(np.float32)


def _responses(targets: NDArray[Any], labels: int) -> NDArray[np.float32]:
    """Targets as fewer than AXES standardised columns."""
    if labels <= 2:
        return _standardised(targets[:, None].astype(np.float64))
    codes = np.eye(labels) if labels < AXES else np.random.default_rng(0).normal(size=(labels, AXES - 1))
    return _standardised(codes[targets])


def _shapes(positions: NDArray[np.float32], offsets: NDArray[np.int64]) -> NDArray[np.float32]:
    """A slope and a bowl for each feature, standardised, as (rows, features, 2)."""
    present = positions < (np.diff(offsets) - 1).astype(np.float32)
    counts = present.sum(axis=0).clip(1).astype(np.float32)

    def unit(values: NDArray[np.float32]) -> NDArray[np.float32]:
        values = (values - (values * present).sum(axis=0) / counts) * present
        sizes = np.sqrt((values * values).mean(axis=0))
        return values / np.where(sizes > 1e-3, sizes, np.float32(np.inf))

    slopes = unit(positions)
    bowls = np.abs(slopes)
    return np.stack([slopes, unit(bowls - slopes * (bowls * slopes).mean(axis=0))], axis=2)


def _chances(totals: NDArray[Any], terms: Any, responses: NDArray[np.float32]) -> NDArray[np.float64]:
    """How often noise would give such sums of `terms` squared effects (Wilson and Hilferty's chi-square)."""
    covariance = responses.T.astype(np.float64) @ responses / len(responses)
    freedom = np.maximum(terms, 1) / max(float((covariance**2).sum()), 1e-9)
    scores = (np.cbrt(totals / np.maximum(terms, 1)) - 1 + 2 / 9 / freedom) * np.sqrt(4.5 * freedom)
    return np.array([math.erfc(score / math.sqrt(2)) / 2 for score in scores.tolist()])


def _alone(bins: Any, offsets: Any, shapes: Any, responses: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each feature's p-value and share of the variance, from the means of its slots and from its slope."""
    count, width = responses.shape
    pulls, sums = np.zeros((count, AXES), np.float32), np.zeros((offsets[-1], AXES), np.float32)
    pulls[:, :width], pulls[:, -1] = responses, 1
    scatter(Rows(bins, offsets, np.arange(bins.shape[1])), np.arange(count), pulls, sums)
    sizes = sums[:, -1]
    by_slot = np.add.reduceat((sums[:, :width] ** 2).sum(axis=1) / sizes.clip(1), offsets[:-1])
    terms = np.add.reduceat((sizes > 0) * 1, offsets[:-1]) - 1
    by_slope = _slope_effects(shapes, responses)
    chances = 2 * np.minimum(_chances(by_slot, terms, responses), _chances(by_slope, 1, responses))
    return chances, np.maximum(by_slot - terms, by_slope - 1).clip(0) / count


def _in_pairs(shapes: Any, responses: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """The same for each feature's best product with another, since two may matter only together."""
    count, features, _ = shapes.shape
    flat = shapes.reshape(count, -1)
    if responses.shape[1] > 3:
        axes = np.linalg.eigh(responses.T.astype(np.float64) @ responses)[1]
        responses = _standardised(responses @ axes[:, -3:])
    effects = sum(((flat * response[:, None]).T @ flat) ** 2 for response in responses.T)
    squares = flat * flat
    expected = (squares * (responses**2).sum(axis=1, keepdims=True)).T @ squares
    totals = (effects / expected.clip(1e-6)).reshape(features, 2, features, 2).max(axis=(1, 3))
    np.fill_diagonal(totals, 0)
    best = totals.max(axis=1)
    return _chances(best, 1, responses) * 4 * (features - 1), (best - 1).clip(0) / count


def _share_of_noise(shapes: Any, responses: Any, admitted: NDArray[np.bool_]) -> float:
    """About how many of the features are noise. Half of those would have a slope with a p-value over 0.5."""
    flat = (_chances(_slope_effects(shapes, responses), 1, responses) > 0.5) & ~admitted
    return float(min(2 * flat.sum() + 1, (~admitted).sum()) / len(admitted))


def _slope_effects(shapes: Any, responses: Any) -> NDArray[Any]:
    return ((responses.T @ shapes[:, :, 0]) ** 2).sum(axis=0) / len(responses)


def _discoveries(chances: NDArray[np.float64], rate: float) -> NDArray[np.bool_]:
    """Benjamini and Hochberg's rule: the more features plainly matter, the more benefit of the doubt."""
    ordered = np.sort(chances)
    passed = ordered[ordered <= rate * np.arange(1, len(ordered) + 1) / len(ordered)]
    return chances <= (passed[-1] if len(passed) else -1)
