"""Learning the map from rows to points: several learners, each with rows held out, joined into one space."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.descent import Targets
from nearkin.kernels.soft_vote import AXES
from nearkin.tables.arrangement import Arrangement
from nearkin.tables.basis import basis_of
from nearkin.tables.encoding import Encoder
from nearkin.tables.learner import Course, Learner
from nearkin.tables.neighbourhood import Outcomes
from nearkin.tables.progress import Progress
from nearkin.tables.spaces import LearnedSpace
from nearkin.threads import run_all, thread_count

LEARNERS = 4
MOST_DIMENSIONS = 64
KEPT_VARIANCE = 0.995
STEPS = 400
BATCH_ROWS, BATCH_QUERIES = 1024, 128
PATIENCE = 3
_STAGE = "Learning the metric"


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
    """The joint space, and the folds. Rows are in the arrangement's order."""
    progress(_STAGE, 0.0)
    unit = float(outcomes.values.std())
    # More rows support a finer map, which takes larger batches and more steps to find.
    growth = float(np.clip(len(positions) / 8000, 1, 30)) ** 0.5
    course = _course(encoder, positions, outcomes, arrangement, unit, growth)
    splits, threads = _splits(arrangement, outcomes, random), thread_count(n_jobs)
    tasks = [(*split, np.random.default_rng(random.integers(2**63))) for split in splits]
    learners = run_all(lambda task: Learner(course, *task), tasks, threads)
    tables = _best_tables(learners, round(STEPS * growth), threads, progress)
    tables = [learner.centred(table) for learner, table in zip(learners, tables, strict=True)]
    probe = random.permutation(len(positions))[:4000]

    def space_of(some: list[NDArray[np.float32]]) -> LearnedSpace:
        effects = None
        if outcomes.classes is None:
            effects, some = (
                np.mean([table[:, -1:] for table in some], axis=0),
                [table[:, :-1] for table in some],
            )
        # Side by side, so that a squared distance is the mean of the learners'.
        return LearnedSpace(encoder, np.hstack(some) / np.float32(len(some) ** 0.5), effects, unit)

    folds = [Fold(space_of([table]), learner.held) for learner, table in zip(learners, tables, strict=True)]
    progress(_STAGE, 1.0)
    return _compact(space_of(tables), positions, probe), [fold for fold in folds if len(fold.places)]


def _course(
    encoder: Encoder, positions: Any, outcomes: Outcomes, arrangement: Arrangement, unit: float, growth: float
) -> Course:
    count, values = len(positions), outcomes.values
    if outcomes.classes is None:
        labels, amounts = np.zeros(count), (values - values.mean()) / (unit or 1)
    else:
        labels, amounts = values, np.ones(count)
    _, starts, stops, _ = arrangement.own_scope(np.arange(count))
    firsts, lasts = (np.zeros(count),) * 2 if starts is None or stops is None else (starts, stops - 1)
    targets = Targets(
        labels.astype(np.int32), *(part.astype(np.float32) for part in (amounts, firsts, lasts))
    )
    classes = 1 if outcomes.classes is None else len(outcomes.classes)
    rows = max(round(BATCH_ROWS * growth**0.5), 4 * classes)
    return Course(
        encoder,
        positions,
        targets,
        classes,
        basis_of(encoder),
        arrangement.is_scoped,
        dimensions=2 * AXES if classes > AXES else AXES,
        batch_rows=rows,
        batch_queries=BATCH_QUERIES * round(growth**0.5),
        exam_rows=3 * rows,
    )


def _splits(
    arrangement: Arrangement, outcomes: Outcomes, random: np.random.Generator
) -> list[tuple[NDArray[np.int64], NDArray[np.int64]]]:
    """For each learner, the places that teach it and those that examine it."""
    moments = arrangement.moments
    if moments.min() < moments.max():
        # Forwards: each is examined on what came next, and the last is taught by every row.
        cuts = np.quantile(moments, np.linspace(0.55, 1, LEARNERS)[:-1], method="higher")
        ends = [*np.unique(cuts.clip(moments.min() + 1)), np.inf, np.inf]
        return [
            (np.flatnonzero(moments < cut), np.flatnonzero((moments >= cut) & (moments < end)))
            for cut, end in pairwise(ends)
        ]
    order, count = random.permutation(len(moments)), min(LEARNERS, len(moments))
    if outcomes.classes is not None:
        order = order[np.argsort(outcomes.values[order], kind="stable")]
    folds = np.argsort(order) % count
    return [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(count)]


def _best_tables(learners: list[Learner], most_steps: int, threads: int, progress: Progress) -> list[Any]:
    """Teach the learners in step, and keep their tables from when their summed error was lowest.

    One choice for all is steadier than one each, and flatters the held-out scores less.
    """
    done, least, best, setbacks = 0, np.inf, [], 0
    while done < most_steps and setbacks < PATIENCE:
        steps = min(int(np.clip(done // 3, 8, most_steps // 10)), most_steps - done)

        def advance(learner: Learner, steps: int = steps) -> tuple[float, Any]:
            learner.study(steps, 1.0)
            return learner.examine()

        errors, tables = zip(*run_all(advance, learners, threads), strict=True)
        done, setbacks = done + steps, setbacks + 1
        if sum(errors) < least:
            least, best, setbacks = sum(errors), list(tables), 0
        progress(_STAGE, done / most_steps)
    return best


def _compact(space: LearnedSpace, positions: NDArray[np.float32], probe: NDArray[np.int64]) -> LearnedSpace:
    """Nearly the same distances in fewer dimensions: the principal axes of some rows' points."""
    points = space.place_positions(positions, probe).points.astype(np.float64)
    variances, axes = np.linalg.eigh(points.T @ points)
    shares = np.cumsum(variances[::-1]) / max(variances.sum(), 1e-300)
    count = min(int(np.searchsorted(shares, KEPT_VARIANCE)) + 1, MOST_DIMENSIONS)
    vectors = np.ascontiguousarray(space.vectors @ axes[:, ::-1][:, :count], np.float32)
    return LearnedSpace(space.encoder, vectors, space.effects, space.effect_unit)
