"""Learning the map from rows to points: several learners, each with rows held out, joined into one space."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.learning.descent import Targets
from nearkin.kernels.learning.soft_vote import AXES
from nearkin.tables.arrangement import Arrangement
from nearkin.tables.basis import basis_of
from nearkin.tables.encoding import Encoder
from nearkin.tables.learner import Course, Learner, Split
from nearkin.tables.neighbourhood import Outcomes
from nearkin.tables.progress import Progress
from nearkin.tables.spaces import LearnedSpace
from nearkin.threads import run_all, thread_count

LEARNERS = 4
MOST_DIMENSIONS = 64
KEPT_VARIANCE = 0.995
STEPS = 560
LEAST_VOTERS, MOST_VOTERS, QUERIES = 320, 1024, 128
PATIENCE = 3
_MOST_DOUBTED = 30
FINISH = 0.3  # further steps on all the rows, as a share of those that held-out rows approved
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
    splits = [
        Split(*places, int(random.integers(2**63))) for places in _splits(arrangement, outcomes, random)
    ]
    threads, most_steps = thread_count(n_jobs), round(STEPS * growth)

    def taught(some: list[Split], screened: bool, steps: int, stage: str) -> list[Learner]:
        learners = run_all(lambda split: Learner(course, split, screened), some, threads)
        _teach(learners, steps, threads, partial(progress, stage))
        return learners

    learners = taught(splits, True, most_steps, _STAGE)
    # Screening is blind to columns that matter only three or more together, so a few get a second chance.
    if 0 < positions.shape[1] - min(len(learner.rows.features) for learner in learners) <= _MOST_DOUBTED:
        rivals = taught(splits[:2], False, STEPS // 2, "Trying the columns left out")
        if _error(rivals) < 0.9 * _error(learners[:2]):
            learners = taught(splits, False, most_steps, "Learning the metric with every column")

    def space_of(some: list[NDArray[np.float32]]) -> LearnedSpace:
        effects = None
        if outcomes.classes is None:
            effects, some = (
                np.mean([table[:, -1:] for table in some], axis=0),
                [table[:, :-1] for table in some],
            )
        # Side by side, so that a squared distance is the mean of the learners'.
        return LearnedSpace(encoder, np.hstack(some) / np.float32(len(some) ** 0.5), effects, unit)

    def finish(learner: Learner) -> NDArray[np.float32]:
        learner.teach_with(np.arange(len(positions)))
        learner.study(round(FINISH * learner.steps), _voters(course, learner.steps / most_steps))
        return learner.table()

    folds = [Fold(space_of([learner.table()]), learner.held) for learner in learners if len(learner.held)]
    progress("Learning from the held-out rows too", 0.0)
    joint = space_of(run_all(finish, learners, threads))
    return _compact(joint, positions, random.permutation(len(positions))[:4000]), folds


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
    return Course(
        encoder,
        positions,
        targets,
        classes,
        basis_of(encoder, count),
        arrangement.is_scoped,
        dimensions=2 * AXES if classes > AXES else AXES,
        queries=QUERIES * round(growth**0.5),
        most_voters=max(round(MOST_VOTERS * growth**0.5), 6 * classes),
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


def _error(learners: list[Learner]) -> float:
    return sum(learner.examine() for learner in learners)


def _voters(course: Course, share_done: float) -> int:
    """Few voters are quick and teach the broad shape. Only a table that repays long study gets to detail."""
    least = LEAST_VOTERS / MOST_VOTERS
    return round(course.most_voters * min(least + share_done, 1))


def _teach(learners: list[Learner], most_steps: int, threads: int, report: Callable[[float], None]) -> None:
    """Teach the learners in step, and leave them as they were when their summed error was lowest.

    One choice for all is steadier than one each, and flatters the held-out scores less.
    """
    done, least, best, setbacks = 0, np.inf, [], 0
    while done < most_steps and setbacks < PATIENCE:
        steps = min(int(np.clip(done // 3, 8, most_steps // 10)), most_steps - done)

        def advance(learner: Learner, steps: int = steps) -> float:
            learner.study(steps, _voters(learner.course, learner.steps / most_steps))
            return learner.examine()

        error = sum(run_all(advance, learners, threads))
        done, setbacks = done + steps, setbacks + 1
        if error < least:
            least, best, setbacks = error, [(deepcopy(learner.map), done) for learner in learners], 0
        report(done / most_steps)
    for learner, state in zip(learners, best, strict=True):
        learner.map, learner.steps = state


def _compact(space: LearnedSpace, positions: NDArray[np.float32], probe: NDArray[np.int64]) -> LearnedSpace:
    """Nearly the same distances in fewer dimensions: the principal axes of some rows' points."""
    points = space.place_positions(positions, probe).points.astype(np.float64)
    variances, axes = np.linalg.eigh(points.T @ points)
    shares = np.cumsum(variances[::-1]) / max(variances.sum(), 1e-300)
    count = min(int(np.searchsorted(shares, KEPT_VARIANCE)) + 1, MOST_DIMENSIONS)
    vectors = np.ascontiguousarray(space.vectors @ axes[:, ::-1][:, :count], np.float32)
    return LearnedSpace(space.encoder, vectors, space.effects, space.effect_unit)
