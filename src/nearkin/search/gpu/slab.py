"""A run of rows on the device, and the search of it: screen, prove, measure, order."""

from typing import Any, NamedTuple

import numpy as np
import torch
import triton
from numpy.typing import NDArray
from torch import Tensor

from nearkin.kernels import gpu
from nearkin.metrics import Metric
from nearkin.search.contract import NO_ROW, Scope
from nearkin.search.gpu.bounds import Differences, Products

FORMULAS = {
    "euclidean": gpu.EUCLIDEAN,
    "sqeuclidean": gpu.SQUARED,
    "manhattan": gpu.MANHATTAN,
    "cosine": gpu.COSINE,
    "inner_product": gpu.INNER_PRODUCT,
}
_GROUPS_PER_NEIGHBOUR = 64  # so that two of a query's neighbours seldom share a group
_LEAST_TURNS, _TURNS_FOR_FEW_QUERIES = 4, 16  # few queries need many groups to keep the device busy
_SCORES_AT_ONCE = 1 << 25
_PAIRS_AT_ONCE = 1 << 22  # and so the most rows that a slab may have
MOST_ROWS = _PAIRS_AT_ONCE


class Ranked(NamedTuple):
    """Like `Nearest`. A query that has a NaN among its distances is one that the device cannot answer."""

    distances: Tensor
    rows: Tensor


class Restriction(NamedTuple):
    """A `Scope` as the kernels take it."""

    allowed: Tensor | None
    scopes: Tensor | None  # start, stop and excluded, for each query

    def of_queries(self, which: slice) -> "Restriction":
        return self if self.scopes is None else Restriction(self.allowed, self.scopes[which])


def to_device(values: NDArray[Any], device: torch.device) -> Tensor:
    values = np.ascontiguousarray(values)
    return torch.tensor(values.view(np.uint8) if values.dtype == np.bool_ else values, device=device)


def _joined(parts: list[Ranked], axis: int) -> Ranked:
    return (
        parts[0] if len(parts) == 1 else Ranked(*(torch.cat(each, axis) for each in zip(*parts, strict=True)))
    )


def _sortable(distances: Tensor) -> Tensor:
    """NaN is put first, where it is looked for."""
    return distances.nan_to_num(-torch.inf, torch.inf)


def merged(earlier: Ranked, later: Ranked) -> Ranked:
    """The best of answers over two runs of rows. A stable sort leaves ties to the earlier run."""
    distances, rows = _joined([earlier, later], 1)
    order = _sortable(distances).argsort(dim=1, stable=True)[:, : earlier.rows.shape[1]]
    return Ranked(distances.gather(1, order), rows.gather(1, order))


class Slab:
    def __init__(self, rows: NDArray[Any], metric: Metric, device: torch.device) -> None:
        self._rows, self._formula = to_device(rows, device), FORMULAS[metric.name]
        self._factors = to_device(
            np.ones(rows.shape[1]) if metric.factors is None else metric.factors, device
        )
        kind = Differences if metric.name == "manhattan" else Products
        self._screen = kind(self._rows, self._factors, metric.name)

    def nearest(self, queries: Tensor, k: int, scope: Scope) -> Ranked:
        """For contiguous float64 queries. There are k columns even if there are fewer rows."""
        (height, width), count = self._rows.shape, len(queries)
        if not self._screen.is_usable:
            return self._unfilled(count, k, torch.nan)
        most_turns = _TURNS_FOR_FEW_QUERIES if count <= 16 else gpu.TURN_BITS.value + 1
        turns = min(max(height // (_GROUPS_PER_NEIGHBOUR * k), _LEAST_TURNS), most_turns)
        step = max(1, _SCORES_AT_ONCE // max(height // turns, 4 * width, 128))
        restriction, runs = (
            self._restriction(scope, count),
            [slice(at, at + step) for at in range(0, count, step)],
        )
        return _joined([self._search(queries[run], k, restriction.of_queries(run), turns) for run in runs], 0)

    def _restriction(self, scope: Scope, count: int) -> Restriction:
        device, height = self._rows.device, len(self._rows)
        allowed = None if scope.allowed is None else to_device(scope.allowed, device)
        if all(part is None for part in scope[1:]):
            return Restriction(allowed, None)
        parts = zip(scope[1:], (0, height, NO_ROW), strict=True)
        scopes = np.column_stack([np.full(count, usual) if part is None else part for part, usual in parts])
        return Restriction(allowed, to_device(scopes.clip(NO_ROW, height).astype(np.int32), device))

    def _search(self, queries: Tensor, k: int, restriction: Restriction, turns: int) -> Ranked:
        screen, height, count = self._screen, len(self._rows), len(queries)
        is_restricted = any(part is not None for part in restriction)
        asked, tile = screen.asked(queries), gpu.tile(count, screen.lengths is not None, is_restricted)
        grid = triton.cdiv(count, tile["QUERIES"]), triton.cdiv(height, turns * tile["ROWS"])
        groups = grid[1] * tile["ROWS"]
        least, second = queries.new_empty((2, count, groups), dtype=torch.float32)
        turns, width = triton.cdiv(height, groups), screen.points.numel() // height
        gpu.screen[grid](
            *(asked.points, asked.reciprocals, count, screen.points, screen.lengths, screen.heights, height),
            *(*restriction, screen.margin, least, second, groups, turns, width),
            **tile,
        )
        # Any k rows bound the k-th distance, and the best of each group are k good ones.
        limits = torch.full_like(asked.slack, torch.inf)
        if k <= groups:
            scores, chosen = least.topk(k, largest=False, sorted=False)
            limits = screen.limits(asked, scores, _row_of(scores, chosen, groups).clamp(max=height - 1))
        limits = limits.float().nextafter(least.new_full((), torch.inf)).clamp(max=gpu.BLOCKED.value / 2)
        return self._proven(queries, k, restriction, least, second, limits[:, None], turns)

    def _proven(
        self,
        queries: Tensor,
        k: int,
        restriction: Restriction,
        least: Tensor,
        second: Tensor,
        limits: Tensor,
        turns: int,
    ) -> Ranked:
        """Measure every row that may be within its query's limit: a group's best, or all if two may be."""
        passes, is_crowded, groups = least <= limits, second <= limits, least.shape[1]
        if len(queries) > 1 and passes.count_nonzero() + turns * is_crowded.count_nonzero() > _PAIRS_AT_ONCE:
            halves = slice(len(queries) // 2), slice(len(queries) // 2, None)
            del passes, is_crowded
            parts = [
                self._proven(queries[s], k, restriction.of_queries(s), least[s], second[s], limits[s], turns)
                for s in halves
            ]
            return _joined(parts, 0)
        lone_queries, lone_groups = (passes ^ is_crowded).nonzero(as_tuple=True)
        crowded_queries, crowded_groups = is_crowded.nonzero(as_tuple=True)
        members = crowded_groups[:, None] + groups * torch.arange(turns, device=queries.device)
        which = torch.cat([lone_queries, crowded_queries.repeat_interleave(turns)])
        rows = torch.cat([_row_of(least[lone_queries, lone_groups], lone_groups, groups), members.ravel()])
        distances = queries.new_empty(len(rows))
        if len(rows):
            gpu.measure[(triton.cdiv(len(rows), gpu.EXACTLY["PAIRS"]),)](
                *(queries, self._rows, *self._rows.shape, self._factors, *restriction),
                *(which, rows, len(rows), distances, self._formula),
                **gpu.EXACTLY,
            )
        return self._ranked(len(queries), k, which, rows, distances)

    def _ranked(self, count: int, k: int, which: Tensor, rows: Tensor, distances: Tensor) -> Ranked:
        """The first k of each query's pairs, by (distance, row)."""
        order = rows.argsort()
        for key in _sortable(distances), which:
            order = order[key[order].argsort(stable=True)]
        which, rows, distances = which[order], rows[order], distances[order]
        # Those beyond the k-th all land in one spare column.
        ranks = (torch.arange(len(which), device=which.device) - torch.searchsorted(which, which)).clamp(
            max=k
        )
        found = self._unfilled(count, k + 1, torch.inf)
        found.distances[which, ranks] = distances
        found.rows[which, ranks] = rows.where(distances != torch.inf, NO_ROW)
        return Ranked(found.distances[:, :k], found.rows[:, :k])

    def _unfilled(self, count: int, k: int, distance: float) -> Ranked:
        new = self._factors.new_full
        return Ranked(new((count, k), distance), new((count, k), NO_ROW, dtype=torch.int64))


def _row_of(scores: Tensor, groups: Tensor, group_count: int) -> Tensor:
    return (scores.view(torch.int32) & gpu.TURN_BITS.value) * group_count + groups
