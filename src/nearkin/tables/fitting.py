"""From stored rows to a fitted model: learn the space, choose the neighbourhood, and calibrate."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.explanations.wording import counted
from nearkin.metrics import resolve_metric
from nearkin.search import Nearest
from nearkin.tables.arrangement import Arrangement, content_keys
from nearkin.tables.cases import Cases
from nearkin.tables.encoding import Encoder
from nearkin.tables.fitted import Fitted, HeldOut, class_weights
from nearkin.tables.learning import learn
from nearkin.tables.neighbourhood import REACH_NEIGHBOURS, Method, Neighbourhood, Outcomes, Tally
from nearkin.tables.notices import Notice, listed
from nearkin.tables.progress import Progress
from nearkin.tables.schema import Schema
from nearkin.tables.spaces import LearnedSpace, Placed, ScaledSpace, Space, positions_of
from nearkin.tables.uncertainty import Calibration, golden_minimum
from nearkin.voting import cut

MOST_CLASSES = 1000
PLAIN_METRICS = ("euclidean", "sqeuclidean", "manhattan", "chebyshev", "cosine", "hamming", "canberra")
_LEARNED_KS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
_PLAIN_KS = (1, 3, 5, 7, 9, 11, 15, 21, 31, 45, 63, 91, 127)
_MOST_HELD_OUT = 20_000


class Settings(NamedTuple):
    """The parameters of a model that matter once its table has been read."""

    classify: bool
    plain: bool = False
    n_neighbors: int | None = None
    metric: str = "euclidean"
    class_weight: Any = None
    method: Method = Method()
    random_state: Any = 0
    n_jobs: int | None = None

    def check(self) -> None:
        k = self.n_neighbors
        if k is not None and (not isinstance(k, Integral) or k < 1):
            raise ValueError(f"n_neighbors must be None or a whole number from 1, not {k!r}")
        name = resolve_metric(self.metric).name
        if name not in PLAIN_METRICS:
            raise ValueError(f"metric must be one of {', '.join(PLAIN_METRICS)}, not {self.metric!r}")
        if name != "euclidean" and not self.plain:
            raise ValueError(f"metric={self.metric!r} needs plain=True; otherwise the metric is learned")
        self.method.check(resolve_metric(name))
        weights = self.class_weight
        if isinstance(weights, Mapping):
            if not all(
                isinstance(weight, Real) and 0 <= float(weight) < math.inf for weight in weights.values()
            ):
                raise ValueError("each class_weight must be a finite number, 0 or more")
        elif weights not in (None, "balanced"):
            raise ValueError(f"class_weight must be None, 'balanced' or a dict, not {weights!r}")


class _Trial(NamedTuple):
    """Some rows, and their neighbours in a space that was not fitted on them."""

    places: NDArray[np.int64]
    neighbourhood: Neighbourhood
    queries: Placed
    found: Nearest

    def nearest(self, k: int, sharpness: float) -> Nearest:
        distances, rows = cut(self.found, k)
        return Nearest(distances * sharpness, rows)

    def squared_errors(self, k: int, sharpness: float = 1.0) -> NDArray[np.float64]:
        votes = self.neighbourhood.votes(self.neighbourhood.weigh(self.nearest(k, sharpness)), self.queries)
        return self.neighbourhood.outcomes.take(self.places).squared_errors(votes)

    def tally(self, k: int, sharpness: float) -> Tally:
        return self.neighbourhood.count(self.neighbourhood.weigh(self.nearest(k, sharpness)), self.queries)


def fit_model(
    schema: Schema, cases: Cases, target_name: str | None, settings: Settings, progress: Progress
) -> Fitted:
    outcomes = Outcomes.of(cases.targets, settings.classify)
    _check(cases, outcomes, settings)
    encoder = Encoder.fit(schema, cases.cells, cycles=not settings.plain)
    positions = positions_of(encoder, cases.cells)
    arrangement = Arrangement.of(schema, cases.cells, content_keys(positions, outcomes.values))
    positions, outcomes = positions[arrangement.rows], outcomes.take(arrangement.rows)
    random = np.random.default_rng(settings.random_state)
    choices = _PLAIN_KS if settings.plain else _LEARNED_KS
    ks = sorted({min(k, len(cases) - 1) for k in (*choices, settings.n_neighbors or 1)})

    def trial(space: Space, placed: Placed, places: NDArray[np.int64], k: int = ks[-1]) -> _Trial:
        if len(places) > (most := _MOST_HELD_OUT // len(folds)):
            places = np.sort(random.choice(places, most, replace=False))
        neighbourhood, queries = Neighbourhood.of(space, placed, outcomes, Method()), placed.take(places)
        found = neighbourhood.nearest(queries, arrangement.own_scope(places), k, settings.n_jobs)
        # Only its votes are needed from here on, so a large table's copy can go.
        return _Trial(places, replace(neighbourhood, searcher=None), queries, found)  # type: ignore[arg-type]

    space: Space
    sharpness = 1.0
    if settings.plain:
        space = ScaledSpace.fit(encoder, cases.cells, resolve_metric(settings.metric).name)
        folds: list[Any] = [space]
        progress("Choosing the neighbours", 0.0)
        trials = [trial(space, space.place(cases.cells).take(arrangement.rows), _later_places(arrangement))]
    else:
        space, folds = learn(encoder, positions, outcomes, arrangement, random, settings.n_jobs, progress)
        progress("Choosing the neighbours", 0.0)
        trials = [trial(fold.space, fold.space.place_positions(positions), fold.places) for fold in folds]
        sharpness = math.exp(
            golden_minimum(
                lambda log: _errors(trials, settings.n_neighbors or ks[-1], math.exp(log)).mean(), -1, 1.4, 6
            )
        )
        space = replace(space, vectors=space.vectors * np.float32(sharpness))

    errors = {k: _errors(trials, k, sharpness) for k in ks}
    k = settings.n_neighbors or _chosen_k(errors, space)
    places = np.concatenate([trial.places for trial in trials])
    tally = Tally.joined([trial.tally(k, sharpness) for trial in trials])
    if isinstance(space, LearnedSpace):
        # New rows are measured in the joint space, whose distances are on a scale of their own.
        some = np.sort(random.permutation(places)[:1000])
        joint = trial(space, space.place_positions(positions), some, min(k, REACH_NEIGHBOURS))
        tally = _rescaled(tally, joint.tally(k, 1.0))
    weights = class_weights(settings.class_weight, outcomes)
    calibration = Calibration.fit(tally, outcomes.take(places), weights, sharpen=not settings.plain)
    order = np.argsort(arrangement.rows[places])
    held_out = HeldOut(arrangement.rows[places][order], tally.take(order), outcomes.classes)
    findings = [*schema.notices(), *_leaks(encoder, positions, outcomes), *_rare(outcomes)]
    score_by_k = {k: _score(squares, outcomes) for k, squares in errors.items()}
    progress("Choosing the neighbours", 1.0)
    class_weight = (
        dict(settings.class_weight) if isinstance(settings.class_weight, Mapping) else settings.class_weight
    )
    return Fitted(
        schema,
        cases,
        space,
        int(k),
        settings.classify,
        class_weight,
        calibration,
        held_out,
        score_by_k,
        findings,
        target_name,
        settings.method,
    )


def _check(cases: Cases, outcomes: Outcomes, settings: Settings) -> None:
    if len(cases) < 2:
        raise ValueError(f"at least 2 rows with a target are needed, but there are n_samples={len(cases)}")
    if (settings.n_neighbors or 1) > len(cases):
        raise ValueError(f"n_neighbors is {settings.n_neighbors}, but there are only {counted(len(cases))}")
    if outcomes.classes is None:
        return
    classes = outcomes.classes.tolist()
    if len(classes) == 1:
        raise ValueError(f"every row has the one class {classes[0]!r}, so there is nothing to learn")
    if len(classes) > MOST_CLASSES:
        raise ValueError(
            f"the target has {len(classes):,} classes, and the limit is {MOST_CLASSES:,}; "
            "if it is an amount, use a regressor"
        )
    if isinstance(settings.class_weight, Mapping) and (
        unknown := [c for c in settings.class_weight if c not in classes]
    ):
        raise ValueError(f"class_weight names {listed(unknown)}, but the classes are {listed(classes, 10)}")


def _later_places(arrangement: Arrangement) -> NDArray[np.int64]:
    """The rows to validate on: all, or with a time column the later half, which has a past to draw on."""
    moments = arrangement.moments
    return np.flatnonzero(moments >= np.median(moments))


def _errors(trials: list[_Trial], k: int, sharpness: float) -> NDArray[np.float64]:
    return np.concatenate([trial.squared_errors(k, sharpness) for trial in trials])


def _rescaled(tally: Tally, model: Tally) -> Tally:
    """The tally, with reaches that are on average as long as the other's."""
    own, wanted = (
        one.reaches[one.counts > 0].sum() / max((one.counts > 0).sum(), 1) for one in (tally, model)
    )
    return tally._replace(reaches=tally.reaches * (wanted / own)) if own and wanted else tally


def _chosen_k(errors: dict[int, NDArray[np.float64]], space: Space) -> int:
    means = {k: float(squares.mean()) for k, squares in errors.items()}
    best = min(means, key=means.__getitem__)
    if not isinstance(space, LearnedSpace):
        return best
    # Distance already sets the weights, so k only cuts off a tail: take the shortest vote that loses nothing.
    enough = min(16, max(means))
    return min(k for k in means if k >= enough and (means[k] <= means[max(means)] * 1.002))


def _score(squares: NDArray[np.float64], outcomes: Outcomes) -> float:
    if outcomes.classes is None:
        return math.sqrt(squares.mean())
    return float(squares.mean()) / (2 if len(outcomes.classes) == 2 else 1)


def _leaks(encoder: Encoder, positions: NDArray[np.float32], outcomes: Outcomes) -> Iterator[Notice]:
    """Columns by which alone the next row in order has nearly the same target."""
    sample = np.random.default_rng(0).permutation(len(positions))[:5000]
    targets = outcomes.values[sample]
    if len(sample) < 30:
        return
    if outcomes.classes is None:
        # Ranks, so that a few huge targets decide nothing.
        targets = np.searchsorted(np.sort(targets), targets).astype(np.float64)

    def jumps(ordered: NDArray[Any]) -> NDArray[Any]:
        return np.diff(ordered) ** 2 if outcomes.classes is None else np.diff(ordered) != 0

    by_chance, at_best = jumps(targets).sum(), jumps(np.sort(targets)).sum()
    if by_chance < 5 * at_best or not by_chance:
        return
    for name, feature in zip(encoder.columns, encoder.column_starts, strict=True):
        column = positions[sample, feature]
        order = np.argsort(column, kind="stable")
        steps, total = jumps(targets[order]), by_chance
        if encoder.features[feature].is_category:
            within = np.diff(column[order]) == 0
            steps, total = steps[within], by_chance * within.mean()
            excess = steps.sum() if within.mean() > 0.5 else np.inf
        else:
            excess = steps.sum() - at_best
        if excess <= total * (0.002 if outcomes.classes is None else 0.02):
            message = (
                f"column {name!r} gives the target away on its own; "
                "leave it out unless it is known before the outcome is"
            )
            yield Notice("leak", name, message)


def _rare(outcomes: Outcomes) -> Iterator[Notice]:
    if outcomes.classes is not None and (
        lone := outcomes.classes[np.bincount(outcomes.values) == 1].tolist()
    ):
        yield Notice("rare_class", None, f"only one row has the class {listed(lone)}, too few to learn from")
