"""The shapes out of which each feature's vectors are built. They decide what is easy to learn."""

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.descent import Basis
from nearkin.tables.encoding import Encoder, Feature

RAMP = 3.2
SLOPE = 1.5
HALF_TRUSTED_ROWS = 5


def _number_shapes(feature: Feature) -> NDArray[np.float64]:
    """At each knot: a slope by rank, a ramp for each gap between knots, and a slope by value."""
    knots, count = feature.knots / (np.abs(feature.knots).max() or 1), len(feature.knots)
    shapes = np.zeros((count, count + 1))
    if count == 1:
        return shapes
    shapes[:, :count] = np.tri(count) * min(1, RAMP / np.sqrt(count - 1))
    shapes[:, 0] = np.linspace(0, SLOPE, count)
    if count > 4:
        span = knots[-2] - knots[1]
        knots = knots.clip(knots[1] - span, knots[-2] + span)
    shapes[:, count] = knots / (knots.std() or 1) * SLOPE / 3.2
    return shapes - shapes.mean(axis=0)


def basis_of(encoder: Encoder) -> Basis:
    """A number's knots share weights, so that its vector changes smoothly. Any other slot has its own."""
    counts, sources, factors = [], [], []
    for feature, offset in zip(encoder.features, encoder.offsets.tolist(), strict=False):
        knots = len(feature.knots)
        if knots:
            # The slope by value borrows the weights of the slot for other levels, which a number never uses.
            factors.append(_number_shapes(feature).ravel())
            sources.append(np.tile(np.arange(offset, offset + knots + 1), knots))
        factors.append(np.ones(feature.slots - knots))
        sources.append(np.arange(offset + knots, offset + feature.slots))
        counts += [knots + 1] * knots + [1] * (feature.slots - knots)
    return Basis(np.cumsum([0, *counts]), np.concatenate(sources), np.concatenate(factors).astype(np.float32))


def scaled(basis: Basis, encoder: Encoder, scales: NDArray[np.float32], usage: NDArray[np.float32]) -> Basis:
    """Scale each feature, and slow the learning of levels that few rows use."""
    terms = np.diff(basis.starts)
    trust = np.where(terms > 1, 1, usage / (usage + HALF_TRUSTED_ROWS)) * np.repeat(
        scales, np.diff(encoder.offsets)
    )
    return basis._replace(factors=(basis.factors * np.repeat(trust, terms)).astype(np.float32))
