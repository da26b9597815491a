"""All that a fitted model knows. It never changes: an edit makes a new one."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.explanations.wording import counted
from nearkin.search import Scope
from nearkin.tables.arrangement import Arrangement, content_keys
from nearkin.tables.cases import Cases
from nearkin.tables.neighbourhood import Method, Neighbourhood, Outcomes, Tally
from nearkin.tables.notices import Notice
from nearkin.tables.novelty import Profile
from nearkin.tables.results import Assessment, Evaluation
from nearkin.tables.schema import Cells, Schema
from nearkin.tables.spaces import LearnedSpace, Placed, Space, positions_of
from nearkin.tables.uncertainty import UNUSUAL_BEYOND, Calibration, sharpened, tilted

_ENOUGH_CASES = 10


class HeldOut(NamedTuple):
    """The votes for stored rows under a metric that was not fitted on them."""

    rows: NDArray[np.int64]
    tally: Tally
    classes: NDArray[Any] | None  # as they were at the time


def class_weights(setting: Any, outcomes: Outcomes) -> NDArray[np.float64] | None:
    """A weight for each class, from None, "balanced" or a mapping."""
    if setting is None or outcomes.classes is None:
        return None
    if isinstance(setting, Mapping):
        return np.array([setting.get(label, 1.0) for label in outcomes.classes.tolist()], np.float64)
    return 1 / (len(outcomes.classes) * np.maximum(outcomes.base_rate(), 1 / len(outcomes.values)))


@dataclass(frozen=True, eq=False)
class Fitted:
    schema: Schema
    cases: Cases
    space: Space
    n_neighbors: int
    classify: bool
    class_weight: Any
    calibration: Calibration
    held_out: HeldOut
    score_by_k: dict[int, float]
    findings: list[Notice]  # from fitting
    target_name: str | None
    method: Method
    saved_layout: Any = None  # an approximate searcher's, from a file, which spares building it again

    @cached_property
    def outcomes(self) -> Outcomes:
        return Outcomes.of(self.cases.targets, self.classify)

    @cached_property
    def class_weights(self) -> NDArray[np.float64] | None:
        return class_weights(self.class_weight, self.outcomes)

    @cached_property
    def profile(self) -> Profile:
        return Profile.of(self.schema, self.cases.cells)

    @cached_property
    def _searchable(self) -> tuple[Arrangement, Neighbourhood]:
        cells = self.cases.cells
        positions = positions_of(self.space.encoder, cells)
        arrangement = Arrangement.of(self.schema, cells, content_keys(positions, self.outcomes.values))
        if isinstance(self.space, LearnedSpace):
            placed = self.space.place_positions(positions, arrangement.rows)
        else:
            placed = self.space.place(cells).take(arrangement.rows)
        outcomes = self.outcomes.take(arrangement.rows)
        return arrangement, Neighbourhood.of(self.space, placed, outcomes, self.method, self.saved_layout)

    @property
    def arrangement(self) -> Arrangement:
        return self._searchable[0]

    @property
    def neighbourhood(self) -> Neighbourhood:
        return self._searchable[1]

    def queries(self, cells: Cells) -> tuple[Placed, Scope]:
        return self.space.place(cells), self.arrangement.scope(cells)

    def own_queries(self, rows: Any) -> tuple[Placed, Scope]:
        """Stored rows as queries, each without itself."""
        places = np.atleast_1d(self.arrangement.places[slice(None) if rows is None else rows])
        return self.neighbourhood.placed(places), self.arrangement.own_scope(places)

    def tally(self, queries: tuple[Placed, Scope], n_jobs: int | None) -> Tally:
        return self.neighbourhood.tally(*queries, self.n_neighbors, n_jobs)

    def assessment(self, tally: Tally, ids: NDArray[Any] | None, cells: Cells | None = None) -> Assessment:
        """Calibrate counted votes. With the rows' `cells`, also say what is new in them."""
        return self._assessment(tally, ids, cells, self.outcomes.classes, self.class_weights)

    def _assessment(
        self, tally: Tally, ids: Any, cells: Cells | None, classes: Any, weights: Any
    ) -> Assessment:
        calibration = self.calibration
        unusualness = calibration.unusualness(tally)
        notices, unusual = ([], False) if cells is None else self.profile.compare(cells)
        unusual = unusual | (unusualness > UNUSUAL_BEYOND)
        if self.schema.same or self.schema.time:
            for notice in self._few_cases(tally.counts):
                notices.append(notice)
                unusual[notice.rows] = True
        predictions, probabilities = tally.votes[:, 0], None
        if classes is not None:
            probabilities = tilted(sharpened(tally.votes, calibration.floor, calibration.power), weights)
            predictions = classes[probabilities.argmax(axis=1)]
        widths = calibration.widths(tally)
        return Assessment(
            predictions, probabilities, classes, unusual, unusualness, ids, notices, widths, calibration
        )

    def _few_cases(self, counts: NDArray[np.int64]) -> list[Notice]:
        same, time = self.schema.same, self.schema.time
        limits = [f"the same {same!r}"] * bool(same) + [f"no later {time!r}"] * bool(time)
        which, enough = " and ".join(limits), min(self.n_neighbors, _ENOUGH_CASES)
        notices = []
        if len(few := np.flatnonzero((counts > 0) & (counts < enough))):
            message = f"too few cases: for {counted(len(few))}, fewer than {enough} stored rows have {which}"
            notices.append(Notice("few_cases", same or time, message, few))
        if len(none := np.flatnonzero(counts == 0)):
            message = (
                f"too few cases: for {counted(len(none))}, no stored row has {which}, "
                "so the prediction is only the base rate"
            )
            notices.append(Notice("few_cases", same or time, message, none))
        return notices

    @cached_property
    def evaluation(self) -> Evaluation:
        rows, tally, classes = self.held_out
        outcomes = self.outcomes
        if classes is not None:
            # Edits may have brought classes that the held-out votes know nothing of.
            codes = np.searchsorted(classes, self.cases.targets).clip(max=len(classes) - 1)
            outcomes = Outcomes(codes[classes[codes] == self.cases.targets], classes)
        weights = class_weights(self.class_weight, outcomes)
        assessment = self._assessment(tally, self.cases.ids[rows], None, classes, weights)
        return Evaluation(self.cases.targets[rows], assessment, outcomes.base_rate())

    def edited(self, dropped: NDArray[np.int64], added: Cases | None = None) -> "Fitted":
        """The same metric and calibration over other rows."""
        kept = np.ones(len(self.cases), bool)
        kept[dropped] = False
        cases = self.cases.take(kept) if len(dropped) else self.cases
        rows, tally, classes = self.held_out
        held_out = HeldOut((np.cumsum(kept) - 1)[rows[kept[rows]]], tally.take(kept[rows]), classes)
        cases = cases if added is None else cases.followed_by(added)
        space = replace(self.space, encoder=self.space.encoder.forgetting(cases.cells))
        return replace(self, cases=cases, space=space, held_out=held_out, saved_layout=None)

    @cached_property
    def importances(self) -> dict[str, float]:
        """How far predictions move when each column's cells are shuffled among some stored rows."""
        columns = self.space.encoder.columns
        generator = np.random.default_rng(0)
        count = min(int(np.clip(20_000 // len(columns), 24, 400)), len(self.cases))
        rows = self.arrangement.rows[generator.choice(len(self.cases), count, replace=False)]
        cells, (placed, scope) = self.cases.cells.take(rows), self.own_queries(rows)
        before, donors = self.tally((placed, scope), None).votes, np.roll(np.arange(count), 1)
        moves = np.zeros(len(columns))
        for position, name in enumerate(columns):
            numbers, texts = cells.numbers.copy(), dict(cells.texts)
            if name in texts:
                texts[name] = texts[name].take(donors)
            else:
                numbers[:, self.schema.numeric[name]] = numbers[donors, self.schema.numeric[name]]
            shuffled = self.space.place(Cells(numbers, texts))
            if not (
                np.array_equal(shuffled.points, placed.points) and np.all(shuffled.effects == placed.effects)
            ):
                moves[position] = np.abs(self.tally((shuffled, scope), None).votes - before).mean()
        shares = (moves / (moves.sum() or 1)).tolist()
        return dict(sorted(zip(columns, shares, strict=True), key=lambda item: -item[1]))
