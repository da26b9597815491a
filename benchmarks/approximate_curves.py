"""Recall against speed: sweeping a search's effort, timing it at a given recall, and drawing the curves."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from timing import SETTLE_SECONDS, best_seconds

import nearkin

_TIES = 20  # rows past the k-th that are looked at for a tie with it
_LEAST_QUERIES = 500
_POINT_SECONDS = 0.2


class Truth:
    """The right answers. A returned row is a hit if it is no farther than the true k-th."""

    def __init__(self, rows: Any, queries: Any, k: int, allowed: Any = None) -> None:
        numbers = np.arange(len(rows)) if allowed is None else np.flatnonzero(allowed)
        rows = rows if allowed is None else rows[numbers]
        distances, found = nearkin.Index(rows).search(queries, k + _TIES)
        plain = np.concatenate([np.linalg.norm(run - queries[0], axis=1) for run in np.array_split(rows, 64)])
        np.testing.assert_allclose(distances[0], np.sort(plain)[: k + _TIES], rtol=1e-4, atol=1e-6)
        self.queries, self.k = queries, min(k, len(rows))
        near_enough = distances <= distances[:, self.k - 1, None] * (1 + 1e-6)
        self._hits = np.sort(self._keys(numbers[found])[near_enough])

    @staticmethod
    def _keys(found: Any) -> Any:
        return (np.arange(len(found))[:, None] << 32) + (np.asarray(found).astype(np.int64) & 0xFFFFFFFF)

    def recall(self, found: Any) -> float:
        """Of the answers to the first queries."""
        keys = np.sort(self._keys(np.reshape(found, (-1, self.k))), axis=None)
        distinct = keys[np.diff(keys, prepend=-1) > 0]
        places = np.minimum(np.searchsorted(self._hits, distinct), len(self._hits) - 1)
        return float((self._hits[places] == distinct).sum() / len(keys))


class Point(NamedTuple):
    effort: int
    recall: float
    speed: float  # queries a second


def at_recall(points: Iterable[Point], target: float) -> Point | None:
    """Where a curve first reaches a recall. Speed and effort are interpolated in the log of the misses."""
    points = sorted(points)
    at = next((at for at, point in enumerate(points) if point.recall >= target), None)
    if not at:
        return None if at is None else points[0]
    low, high = points[at - 1 : at + 1]
    misses = [math.log(max(1 - recall, 1e-4)) for recall in (low.recall, target, high.recall)]
    share = (misses[0] - misses[1]) / (misses[0] - misses[2])
    effort = round(low.effort * (high.effort / low.effort) ** share)
    return Point(effort, target, low.speed * (high.speed / low.speed) ** share)


class Runner(NamedTuple):
    """One setting of one index, on some queries."""

    search: Callable[[Any, int, Any], Any]  # (queries, k, effort) to rows
    is_graph: bool
    truth: Truth

    def timed(self, effort: int | None, speed: float = math.inf) -> Point:
        """The best of a few runs on all the queries, or one run if it is expected to be long."""
        queries, k = self.truth.queries, self.truth.k
        runs = 1 if len(queries) / speed > 0.5 else 5
        seconds, found = best_seconds(lambda: self.search(queries, k, effort), 0.25, runs)
        return Point(effort or 0, self.truth.recall(found), len(queries) / seconds)

    def sweep(self, target: float, slowest: float) -> list[Point]:
        """Raise the effort until the recall is reached, stalls or is too slow."""
        truth, effort, points = self.truth, self.truth.k if self.is_graph else 2, list[Point]()
        self.search(truth.queries, truth.k, effort)
        time.sleep(SETTLE_SECONDS)
        while True:
            count = max(_LEAST_QUERIES, int(points[-1].speed * _POINT_SECONDS / 1.5)) if points else None
            queries, start = truth.queries[:count], time.perf_counter()
            found = self.search(queries, truth.k, effort)
            speed = len(queries) / (time.perf_counter() - start)
            points.append(last := Point(effort, truth.recall(found), speed))
            has_stalled = len(points) > 3 and 1 - last.recall > 0.8 * (1 - points[-3].recall)
            if last.recall >= target or has_stalled or max(point.speed for point in points[-2:]) < slowest:
                return points
            effort = math.ceil(effort * (2.2 if last.recall < 0.85 else 1.6))

    def settled(self, estimate: Point) -> Point | None:
        """Time the efforts on either side of a recall with care, starting from a sweep's estimate."""
        effort, target, speed = estimate
        points, least = [self.timed(effort, speed)], self.truth.k if self.is_graph else 1
        is_above = points[0].recall >= target
        while (points[-1].recall >= target) == is_above and len(points) < 4:
            if is_above and effort <= least:
                break
            factor = 1.25 ** len(points)
            effort = max(least, int(effort / factor)) if is_above else math.ceil(effort * factor)
            points.append(self.timed(effort, speed))
        return at_recall(points, target)


def draw(panels: Mapping[tuple[str, int], Mapping[str, list[Point]]], path: Path) -> None:
    """A chart for each set and k. A library's line joins the best points of all its settings."""
    from matplotlib.figure import Figure
    from PIL import Image

    sets, ks = (list(dict.fromkeys(key[part] for key in panels)) for part in (0, 1))
    names = list(dict.fromkeys(name for curves in panels.values() for name in curves))
    figure = Figure((3.2 * max(len(sets), 2), 2.9 * len(ks) + 0.6), layout="constrained")
    grid, lines = figure.subplots(len(ks), len(sets), squeeze=False), {}
    for (title, k), curves in panels.items():
        axes = grid[ks.index(k), sets.index(title)]
        for name, points in curves.items():
            front: list[Point] = []
            for point in sorted(points, key=lambda point: -point.recall):
                if point.recall > 0.7 and (not front or point.speed > front[-1].speed):
                    front.append(point)
            is_ours = name.startswith("nearkin")
            (lines[name],) = axes.plot(
                [min(point.recall, 0.9995) for point in front],
                [point.speed for point in front],
                "o-" if is_ours else ".--",
                color=f"C{names.index(name)}",
                linewidth=2.2 if is_ours else 1.1,
                markersize=4,
            )
        axes.set(title=f"{title}, k={k}", xscale="logit", yscale="log", xlim=(0.8, 0.996), xlabel="Recall")
        axes.set_xticks([0.8, 0.9, 0.95, 0.99], ["0.8", "0.9", "0.95", "0.99"])
        axes.set_xticks([], minor=True)
        axes.grid(alpha=0.3)
    for axes in grid[:, 0]:
        axes.set_ylabel("Queries a second")
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=5, frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)
    Image.open(path).convert("RGB").quantize(128).save(path, optimize=True)
