"""A first guess at the effects on an amount, from a ridge regression on a wide table's numbers.

Descent is slow to find a trend that is spread thinly over many columns, as in embeddings.
"""

import numpy as np
from numpy.typing import NDArray

from nearkin.tables.basis import SLOPE
from nearkin.tables.encoding import Encoder
from nearkin.tables.screening import sampled

_LEAST_NUMBERS, _MOST_NUMBERS = 128, 4096


def first_effects(
    encoder: Encoder,
    positions: NDArray[np.float32],
    scales: NDArray[np.float32],
    amounts: NDArray[np.float32],
    rows: NDArray[np.int64],
) -> NDArray[np.float64]:
    """A weight for each slot; that of a number's first slot is its slope. `rows` are in random order."""
    weights = np.zeros(encoder.offsets[-1])
    gaps = np.array([len(feature.knots) - 1 for feature in encoder.features])
    numbers = np.flatnonzero((gaps > 0) & (scales > 0))
    if len(numbers) < _LEAST_NUMBERS:
        return weights
    numbers = numbers[np.argsort(-scales[numbers], kind="stable")[:_MOST_NUMBERS]]
    rows = sampled(rows, positions.shape[1])
    shares = positions[np.ix_(rows, numbers)] / gaps[numbers]
    present = shares <= 1
    shares = (shares - (shares * present).sum(axis=0) / present.sum(axis=0).clip(1)) * present
    products = shares.T @ shares
    penalties = len(numbers) / len(rows) / 2 * products.diagonal() + 1e-3
    slopes = np.linalg.solve(products + np.diag(penalties), shares.T @ amounts[rows])
    # Rounded, since the last bits depend on the linear algebra library's threads.
    weights[encoder.offsets[numbers]] = (slopes / SLOPE / scales[numbers]).round(4)
    return weights
