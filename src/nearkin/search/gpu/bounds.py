"""The rows in low precision, and how far a score may be from the truth.

A query's scores rank the rows as their distances do, apart from errors that `limits` bounds. Rows are first
centred and scaled, so that an offset costs no precision and float32 cannot overflow.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nearkin.kernels.gpu import COLUMNS

_LARGEST = 2.0**20  # coordinate of a stored point
_SHORTEST = 2.0**-30  # length that is divided by
_FARTHEST = 2.0**60  # coordinate of a query whose scores still mean something
_UNIT = 2.0**10  # the length of a direction in float16, which keeps its small values from underflowing
_SCORE_ERROR = 2.0**-14  # relative: four times what the loss of a score's low seven bits can do
_SAMPLE = 255
_VALUES_AT_ONCE = 1 << 23


class Asked(NamedTuple):
    """Queries as the screen takes them."""

    points: Tensor
    reciprocals: Tensor | None
    slack: Tensor  # the part of each query's error that is the same for every row


def _lengths_and_directions(points: Tensor) -> tuple[Tensor, Tensor]:
    """Of rows of any size. A zero row has a zero direction."""
    largest = points.abs().amax(1, keepdim=True)
    points = points / largest.where(largest > 0, 1)
    lengths = torch.linalg.vector_norm(points, dim=1, keepdim=True)
    return (lengths * largest)[:, 0], points / lengths.clamp(min=1)


class Screen(ABC):
    """What the screens share. Unless `is_usable`, the rows are too large or too small for any of this."""

    points: Tensor
    lengths: Tensor | None = None
    heights: Tensor | None = None
    margin = 0.0

    def __init__(self, rows: Tensor, factors: Tensor, metric: str) -> None:
        self._factors, self._metric, self._width = factors, metric, rows.shape[1]
        self._runs = rows.split(max(1, _VALUES_AT_ONCE // self._width))
        self._centre: Any = 0.0
        self._scale = 1.0
        if metric != "inner_product":
            self._centre = self._origin(rows[:: max(1, len(rows) // _SAMPLE)]).median(0).values
        largest = float(torch.stack([self._placed(run).abs().max() for run in self._runs]).max())
        self.is_usable = largest == 0 or 1e-60 < largest < 1e60
        self._scale = _LARGEST / largest if largest and self.is_usable else 1.0

    def _origin(self, rows: Tensor) -> Tensor:
        """Cosine distance is half the squared distance between directions."""
        rows = rows.double()
        return _lengths_and_directions(rows * self._factors)[1] if self._metric == "cosine" else rows

    def _placed(self, rows: Tensor) -> Tensor:
        offsets = self._origin(rows) - self._centre
        return (offsets if self._metric == "cosine" else offsets * self._factors) * self._scale

    def _tamed(self, queries: Tensor) -> tuple[Tensor, Tensor]:
        """Points, and a slack that lets every row pass where a query is too far out to have one."""
        points = self._placed(queries)
        is_tame = points.abs().amax(1) < _FARTHEST
        return points.where(is_tame[:, None], 0), points.new_zeros(len(points)).where(is_tame, torch.inf)

    @abstractmethod
    def asked(self, queries: Tensor) -> Asked: ...

    @abstractmethod
    def limits(self, asked: Asked, scores: Tensor, rows: Tensor) -> Tensor:
        """For each query, a score above which a row is surely farther than all `rows`, of these scores."""


class Products(Screen):
    """For a point x and a query q, the true score is (|x|^2 / 2 - q.x) / |q|; for inner product, -q.x / |q|.

    The kernel computes height(x) / |q| - |x| (cosine + margin), with the cosine from float16 directions.
    That is never above the true score, and at most twice the margins below it.
    """

    lengths: Tensor
    heights: Tensor

    def __init__(self, rows: Tensor, factors: Tensor, metric: str) -> None:
        super().__init__(rows, factors, metric)
        # Two roundings to float16; then a sum that tensor cores truncate, at up to 2^-23 a term, doubled.
        self.margin = (2.0**-10 + (self._width + 16) * 2.0**-22 + _SCORE_ERROR) * _UNIT**2
        points, lengths, heights = zip(*map(self._stored, self._runs), strict=True)
        self.points, self.lengths, self.heights = torch.cat(points), torch.cat(lengths), torch.cat(heights)

    def _stored(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        points = self._placed(rows)
        lengths = torch.linalg.vector_norm(points, dim=1)
        squares = lengths.square() * (self._metric != "inner_product")
        if self._metric == "cosine":  # a zero row is at distance 1, as if it stood at right angles to all
            squares += (rows.double() * self._factors == 0).all(1).double() * self._scale**2
        lengths = lengths.clamp(min=_SHORTEST)
        heights = squares / 2 * (1 - _SCORE_ERROR)
        return self._halves(points / lengths[:, None]), (lengths / _UNIT**2).float(), heights.float()

    def _halves(self, directions: Tensor) -> Tensor:
        return torch.nn.functional.pad((directions * _UNIT).half(), (0, -self._width % COLUMNS.value))

    def asked(self, queries: Tensor) -> Asked:
        if self._metric == "inner_product":  # only a query's direction matters
            directions = _lengths_and_directions(queries * self._factors)[1]
            zeros = queries.new_zeros(len(queries))
            slack = zeros.where(directions.isfinite().all(1), torch.inf)
            return Asked(self._halves(directions.nan_to_num()), zeros.float(), slack)
        points, slack = self._tamed(queries)
        lengths = torch.linalg.vector_norm(points, dim=1).clamp(min=_SHORTEST)
        # Reported distances are themselves rounded, which can make rows tie or swap.
        rounded = self._scale**2 / lengths if self._metric == "cosine" else lengths
        slack = slack + (self._width + 16) * 2.0**-48 * rounded
        return Asked(self._halves(points / lengths[:, None]), (1 / lengths).float(), slack)

    def limits(self, asked: Asked, scores: Tensor, rows: Tensor) -> Tensor:
        assert asked.reciprocals is not None
        heights = self.heights[rows].double() * asked.reciprocals[:, None]
        errors = _SCORE_ERROR * heights + self.margin * self.lengths[rows].double()
        return (scores + 2 * errors).amax(1) + asked.slack


class Differences(Screen):
    """A score is the Manhattan distance, summed in float32."""

    def __init__(self, rows: Tensor, factors: Tensor, metric: str) -> None:
        super().__init__(rows, factors, metric)
        self.points = torch.cat([self._placed(run).float().T for run in self._runs], 1).contiguous()

    def asked(self, queries: Tensor) -> Asked:
        points, slack = self._tamed(queries)
        # Rounding moves a row about as much as it moves the query, plus a share of their distance.
        slack = slack + 2.0**-21 * points.abs().sum(1) + _SHORTEST
        return Asked(points.float().T.contiguous(), None, slack)

    def limits(self, asked: Asked, scores: Tensor, rows: Tensor) -> Tensor:
        growth = (1 + _SCORE_ERROR) * (1 + 2.0**-22) ** (self._width + 16)
        return (scores.amax(1) + asked.slack) * growth
