"""Learning the map from rows to points, by gradient descent on the error of the vote."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.embedding import embed, scatter
from nearkin.tables.arrangement import Arrangement
from nearkin.tables.encoding import Encoder
from nearkin.tables.neighbourhood import Outcomes
from nearkin.tables.progress import Progress
from nearkin.tables.spaces import LearnedSpace


class Fold(NamedTuple):
    """A space, and the rows that it was not fitted on."""

    space: LearnedSpace
    places: NDArray[np.int64]


def learn(
    encoder: Encoder,
    positions: NDArray[np.float32],
    outcomes: Outcomes,
    arrangement: Arrangement,
    random: np.random.Generator,
    n_jobs: int | None,
    progress: Progress,
) -> tuple[LearnedSpace, list[Fold]]:
    count, offsets, steps = len(positions), encoder.offsets, 60
    order = np.lexsort((random.random(count), -arrangement.moments))
    held, taught = np.sort(order[: max(1, count // 5)]), order[max(1, count // 5) :]
    ramps = [slice(at, at + len(f.knots)) for at, f in zip(offsets[:-1], encoder.features, strict=True)]
    values: Any = outcomes.values
    if outcomes.classes is None:
        values = ((values - values.mean()) / (values.std() or 1)).astype(np.float32)
    weights = random.normal(0, 0.1 / np.sqrt(len(ramps)), (offsets[-1], 32)).astype(np.float32)
    mean, square = np.zeros_like(weights), np.zeros_like(weights)
    for step in range(1, steps + 1):
        progress("Learning the metric", step / steps)
        table = weights.copy()
        for ramp in ramps:
            table[ramp] = table[ramp].cumsum(axis=0)
        rows = random.choice(taught, min(len(taught), 600), replace=False)
        points, asked = np.empty((len(rows), 32), np.float32), min(len(rows), 192)
        embed(positions, rows, offsets, table, points)
        norms, targets = (points**2).sum(axis=1), values[rows]
        distances = np.sqrt((norms[:asked, None] + norms - 2 * points[:asked] @ points.T).clip(1e-4))
        np.fill_diagonal(distances, 1e4)
        shares = np.exp(distances.min(axis=1, keepdims=True) - distances)
        shares /= shares.sum(axis=1, keepdims=True)
        said = targets if outcomes.classes is None else targets[:asked, None] == targets
        votes = (shares * said).sum(axis=1, keepdims=True)
        slopes = 2 * (votes - targets[:asked, None]) if outcomes.classes is None else -1 / (votes + 1e-3)
        pairs = slopes * shares * (votes - said) / distances
        pulls = pairs.sum(axis=0)[:, None] * points - pairs.T @ points[:asked]
        pulls[:asked] += pairs.sum(axis=1)[:, None] * points[:asked] - pairs @ points
        gradient = np.zeros_like(weights)
        scatter(positions, rows, offsets, pulls, gradient)
        for ramp in ramps:
            gradient[ramp] = gradient[ramp][::-1].cumsum(axis=0)[::-1]
        mean += 0.1 * (gradient - mean)
        square += 0.01 * (gradient**2 - square)
        weights -= 0.02 * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.99**step)) + 1e-4)
    space = LearnedSpace(encoder, table, None)
    return space, [Fold(space, held)]
