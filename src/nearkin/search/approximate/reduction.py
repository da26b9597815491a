"""Searching a copy of the rows that has fewer columns, then measuring the candidates in full."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.placing import place_rows
from nearkin.kernels.reducing import measure_candidates, mix_columns
from nearkin.memory import read_only
from nearkin.metrics import resolve_metric
from nearkin.rows import own_rows
from nearkin.search.contract import EVERY_ROW, NO_ROW, Approximate, Nearest, Scope
from nearkin.search.merging import merge_nearest
from nearkin.search.spaces import Space
from nearkin.search.streaming import RUN_VALUES, collected, runs_of
from nearkin.threads import run_all, spans, thread_count

_SAMPLE = 8192
_KEPT_VARIANCE = 0.95
_CANDIDATES_PER_PROBE = 8


class Matrix(NamedTuple):
    columns: NDArray[np.float64]  # (width, reduced width)

    def __call__(self, points: NDArray[np.float64]) -> NDArray[Any]:
        return points @ self.columns

    def is_for(self, width: int) -> bool:
        return self.columns.dtype == np.float64 and self.columns.shape[:-1] == (width,)


class Hadamard(NamedTuple):
    signs: NDArray[np.float64]
    kept: NDArray[np.int64]

    def __call__(self, points: NDArray[np.float64]) -> NDArray[Any]:
        out = np.empty((len(points), len(self.kept)))
        mix_columns(points, self.signs, self.kept, np.empty(_power_of_two(len(self.signs))), out)
        return out

    def is_for(self, width: int) -> bool:
        signs, kept = self
        is_typed = (signs.dtype, signs.shape, kept.dtype, kept.ndim) == (np.float64, (width,), np.int64, 1)
        return bool(is_typed and 0 <= kept.min() <= kept.max() < _power_of_two(width))


def _power_of_two(width: int) -> int:
    return 1 << (width - 1).bit_length()


def _points(space: Space, picks: NDArray[Any]) -> NDArray[np.float64]:
    return space.points(picks.astype(np.int32), np.empty((len(picks), space.width)))


def _principal(space: Space, width: int | None, random: np.random.Generator) -> Matrix:
    points = _points(space, random.choice(len(space.rows), min(len(space.rows), _SAMPLE), replace=False))
    points -= points.mean(axis=0)
    variances, axes = np.linalg.eigh(points.T @ points)
    totals = variances[::-1].clip(0).cumsum()
    width = width or -(-(int(totals.searchsorted(_KEPT_VARIANCE * totals[-1])) + 1) // 16) * 16
    return Matrix(np.ascontiguousarray(axes[:, ::-1][:, :width]))


def _signs(width: int, reduced_width: int, random: np.random.Generator) -> Matrix:
    return Matrix(random.choice([-1.0, 1.0], (width, reduced_width)))


def _hadamard(width: int, reduced_width: int, random: np.random.Generator) -> Hadamard:
    kept = random.choice(_power_of_two(width), reduced_width, replace=False)
    return Hadamard(random.choice([-1.0, 1.0], width), kept)


def random_projection(
    name: str, width: int, reduced_width: int | None, random: np.random.Generator
) -> Matrix | Hadamard:
    """A projection that needs no rows: "sign" or "fjlt"."""
    draw = _signs if name == "sign" else _hadamard
    return draw(width, reduced_width or max(width // 4, min(width, 32)), random)


REDUCTIONS: dict[str, Any] = {"pca": Matrix, "sign": Matrix, "fjlt": Hadamard}


class Projected(NamedTuple):
    """Rows in fewer columns, where every metric has become Euclidean."""

    projection: Matrix | Hadamard
    rows: NDArray[np.float32]

    @classmethod
    def of(cls, space: Space, name: str, width: int | None, seed: int, on_disk: bool) -> "Projected":
        random = np.random.default_rng(seed)
        projection: Matrix | Hadamard = (
            _principal(space, width, random)
            if name == "pca"
            else random_projection(name, space.width, width, random)
        )
        shape = len(space.rows), projection(np.empty((0, space.width))).shape[1]
        runs = (projection(_points(space, run)) for run in runs_of(np.arange(shape[0]), 4 * space.width))
        return cls(projection, collected(runs, shape, np.float32, on_disk))

    @classmethod
    def restore(cls, space: Space, name: str, state: Mapping[str, Any]) -> "Projected":
        projection, rows = REDUCTIONS[name](*map(np.array, state["projection"])), own_rows(state["rows"])
        if not projection.is_for(space.width) or rows.shape != (
            len(space.rows),
            projection(np.empty((0, space.width))).shape[1],
        ):
            raise ValueError("its reduction is malformed")
        return cls(projection, rows)

    def space(self) -> Space:
        return Space(self.rows, resolve_metric("euclidean"))


class Reduced:
    """An `Approximate` over another that searches projected rows. More effort also means more candidates."""

    def __init__(self, space: Space, projected: Projected, inner: Approximate, effort_is_rows: bool) -> None:
        self._space, self._projected, self._inner = space, projected, inner
        self._per_effort = 1 if effort_is_rows else _CANDIDATES_PER_PROBE
        self.most_effort = max(self._inner.most_effort, -(-len(space.rows) // self._per_effort))

    def _inner_request(self, k: int, effort: int) -> tuple[int, int]:
        """How many candidates to ask for, and with what effort."""
        candidates = max(k, effort) if self._per_effort == 1 else k + effort * max(self._per_effort, k // 4)
        return min(candidates, len(self._space.rows)), min(effort, self._inner.most_effort)

    def nearest(self, queries: Any, k: int, scope: Scope, n_jobs: int | None, effort: int) -> Nearest:
        depth, inner_effort = self._inner_request(k, effort)
        count, space = len(queries), self._space

        def search(span: slice) -> Nearest:
            asked = np.array(queries[span], np.float64, order="C")
            points = np.zeros((len(asked), space.width))
            place_rows(space.query_placement, read_only(asked), np.arange(len(asked), dtype=np.int32), points)
            local = scope if scope is EVERY_ROW else scope.of_queries(span)
            reduced = self._projected.projection(points).astype(np.float32)
            rows = self._inner.nearest(reduced, depth, local, 1, inner_effort).rows
            distances = np.empty(rows.shape)
            measure_candidates(space.ruler, asked, rows.clip(0).astype(np.int32), distances)
            distances[rows == NO_ROW] = np.inf
            return merge_nearest([Nearest(distances, rows)], k)

        threads = thread_count(n_jobs, count * self.seconds_per_query(k, effort, count))
        parts = run_all(search, spans(count, threads, RUN_VALUES // 2 // max(depth, space.width)), threads)
        return parts[0] if len(parts) == 1 else Nearest(*map(np.concatenate, zip(*parts, strict=True)))

    def seconds_per_query(self, k: int, effort: int, together: int) -> float:
        depth, inner_effort = self._inner_request(k, effort)
        measuring = depth * (1e-7 + 3e-10 * self._space.width)
        return self._inner.seconds_per_query(depth, inner_effort, together) + measuring

    def state(self) -> Mapping[str, Any]:
        return {**self._projected._asdict(), "inner": self._inner.state()}
