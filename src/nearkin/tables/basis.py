"""The shapes out of which each feature's vectors are built. They decide what is easy to learn."""

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.learning.descent import Basis
from nearkin.tables.encoding import Encoder, Feature

ROUGHNESS, _MOST_ROUGHNESS = 1.7, 2.5
SLOPE = 1.5
HALF_TRUSTED_ROWS = 5


def _number_shapes(feature: Feature, roughness: float) -> NDArray[np.float64]:
    """At each knot: a slope by rank, a ramp for each gap between knots, and a slope by value."""
    knots, count = feature.knots / (np.abs(feature.knots).max() or 1), len(feature.knots)
    shapes = np.zeros((count, count + 1))
    if count == 1:
        return shapes
    shapes[:, :count] = np.tri(count) * min(1, roughness / np.sqrt(count - 1))
    shapes[:, 0] = np.linspace(0, SLOPE, count)
    if count > 4:
        span = knots[-2] - knots[1]
        knots = knots.clip(knots[1] - span, knots[-2] + span)
    shapes[:, count] = knots / (knots.std() or 1) * SLOPE / 3.2
    return shapes - shapes.mean(axis=0)


def basis_of(encoder: Encoder, rows: int) -> Basis:
    """A number's knots share weights, so that its vector changes smoothly. Any other slot has its own."""
    # Bends are learned only as readily as there are rows to support them: embeddings stay nearly linear.
    roughness = min(ROUGHNESS * (rows / len(encoder.features) / 100) ** 0.35, _MOST_ROUGHNESS)
    counts, sources, factors, carries = [], [], [], []
    for feature, offset in zip(encoder.features, encoder.offsets.tolist(), strict=False):
        knots = len(feature.knots)
        if knots:
            # The slope by value borrows the weights of the slot for other levels, which a number never uses.
            changes = np.diff(_number_shapes(feature, roughness), axis=0, prepend=0)
            is_term = np.eye(knots, knots + 1, dtype=bool)
            is_term[0] = is_term[:, 0] = is_term[:, -1] = True
            factors.append(changes[is_term])
            sources.append(offset + np.nonzero(is_term)[1])
            counts += is_term.sum(axis=1).tolist()
        factors.append(np.ones(feature.slots - knots))
        sources.append(np.arange(offset + knots, offset + feature.slots))
        counts += [1] * (feature.slots - knots)
        carries += [0 < slot < knots for slot in range(feature.slots)]
    return Basis(
        np.cumsum([0, *counts]),
        np.concatenate(sources),
        np.concatenate(factors).astype(np.float32),
        np.array(carries, np.float32),
    )


def scaled(basis: Basis, encoder: Encoder, scales: NDArray[np.float32], usage: NDArray[np.float32]) -> Basis:
    """Scale each feature, and slow the learning of levels that few rows use."""
    terms = np.diff(basis.starts)
    trust = np.where(terms > 1, 1, usage / (usage + HALF_TRUSTED_ROWS)) * np.repeat(
        scales, np.diff(encoder.offsets)
    )
    return basis._replace(factors=(basis.factors * np.repeat(trust, terms)).astype(np.float32))
