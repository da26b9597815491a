"""An explanation in words and cells, ready for the terminal or a page."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.explanations.wording import amount, counted, folded, percent, series, spelled

if TYPE_CHECKING:
    from nearkin.explanations.record import Explanation

MOST_CLASSES = 6
MOST_REASONS = 3
# A column is named as a reason if it accounts for this share of what there is to account for.
NOTABLE = 0.1


class Case(NamedTuple):
    position: int
    id: str
    outcome: str
    adjusted: str
    weight: str
    distance: str
    near: list[str]
    far: list[str]


class ColumnLine(NamedTuple):
    name: str
    own: str
    cells: list[tuple[str, float]]  # for each case shown: its cell, and its share of what pushes it away
    whole_vote: str


class Story:
    """The heaviest `top` cases, always beside the rest of the vote."""

    def __init__(self, why: "Explanation", top: int) -> None:
        if top < 1:
            raise ValueError(f"top must be 1 or more, not {top}")
        self.why = why
        self.top = min(top, len(why.ids))
        self.target = why.target_name or "outcome"
        self.adjusted = why.adjustments is not None and bool(why.adjustments.any())
        self.rest = why.rest(self.top)

    @property
    def title(self) -> str:
        why = self.why
        whose = "" if why.id is None else f"{why.id_name or 'row'} {why.id}: "
        if why.probabilities is None:
            return f"{whose}{self.target} is about {amount(why.prediction)}"
        chance = percent(why.probabilities[why.prediction])
        return f"{whose}{self.target} is {spelled(why.prediction)} ({chance} likely)"

    @property
    def uncertainty(self) -> str:
        why, level = self.why, f"{self.why.level * 100:g}%"
        if why.interval is None:
            # Not "ruled out": the level holds over all rows, and this one's own chances may be closer.
            names = series([spelled(name) for name in why.prediction_set or ()], joiner="or")
            return f"{level} shortlist: {names}. Over many rows, {level} of such lists hold the truth."
        if not np.isfinite(why.interval).all():
            return f"There are too few past cases to give a {level} range."
        return f"{level} range: {amount(why.interval[0])} to {amount(why.interval[1])}."

    @property
    def scope(self) -> str:
        same = self.why.same
        return f"Only cases whose {same} is {spelled(self.why.query[same])} may vote." if same else ""

    @cached_property
    def warnings(self) -> list[str]:
        why = self.why
        found = [
            f"{name} is {spelled(why.query[name])}, outside the stored range of "
            f"{spelled(low)} to {spelled(high)}, and a vote cannot extrapolate."
            for name, (low, high) in why.out_of_range.items()
        ]
        found += [
            f"{notice[0].upper()}{notice[1:]}."
            for notice in why.notices
            if "outside the stored range" not in notice
        ]
        if why.unusual:
            found.insert(
                0, "Unusual: nothing quite like this row has been seen, so trust the prediction less."
            )
        if why.id is not None and len(why.ids) and why.ids[0] == why.id and why.distances[0] == 0:
            found.append("This row is itself a stored case, so its own outcome is part of the vote.")
        return found

    @cached_property
    def classes(self) -> list[Any]:
        """The classes worth showing, the likeliest first."""
        chances = self.why.probabilities or {}
        return sorted(chances, key=lambda name: -chances[name])[:MOST_CLASSES]

    @property
    def steps(self) -> list[list[str]]:
        """A table that leads from the base rate to the prediction, with a description last in each row."""
        why = self.why
        stages = [("Base rate", "all stored rows, before looking at this one", why.base_rate)]
        for number, step in enumerate(why.steps):
            stages.append(
                (f"After {step.name}" if number else step.name.capitalize(), step.description, step.value)
            )
        if why.probabilities is None:
            return [["", self.target, ""], *([name, amount(value), how] for name, how, value in stages)]
        header = ["", *map(spelled, self.classes), ""]
        return [
            header,
            *([name, *(percent(value[c]) for c in self.classes), how] for name, how, value in stages),
        ]

    @property
    def adjustment(self) -> str:
        moves = sorted(self.why.adjustment_by_column.items(), key=lambda move: -abs(move[1]))
        if not self.adjusted or not moves:
            return ""
        shown = [f"{name} {_signed(move)}" for name, move in moves[:5] if move]
        if others := sum(move for _, move in moves[5:]):
            shown.append(f"other columns {_signed(others)}")
        return f"The adjustment comes from {series(shown)}."

    @property
    def balance(self) -> str:
        """How far the cases shown speak for the vote, said outright when they point the other way."""
        why, top = self.why, self.top
        if not top:
            return "No stored case may vote on this row."
        weights = why.weights[:top]
        shown = "The heaviest case" if top == 1 else f"The {top} heaviest cases"
        held = f"{shown} hold{'s' * (top == 1)} {percent(weights.sum())} of the vote"
        if why.probabilities is not None:
            shares = {name: weights[why.targets[:top] == name].sum() for name in why.probabilities}
            if (leader := max(shares, key=shares.__getitem__)) != why.prediction:
                return (
                    f"{held} and lean{'s' * (top == 1)} to {spelled(leader)}, against the prediction. "
                    f"It rests on {self._what_decides}."
                )
        return (
            f"{held}; the last line sums up the rest."
            if self.rest.cases
            else "These cases are the whole vote."
        )

    @property
    def _what_decides(self) -> str:
        why = self.why
        decisive = next(step for step in why.steps if max(step.value, key=step.value.get) == why.prediction)
        if decisive is not why.steps[0] or self.rest.value is None:
            return f"the {decisive.name} step"
        share = percent(self.rest.value[why.prediction])
        return (
            f"the other {counted(self.rest.cases, 'case')}, whose vote is {share} {spelled(why.prediction)}"
        )

    @property
    def rest_outcome(self) -> str:
        value = self.rest.value
        if not isinstance(value, dict):
            return "" if value is None else amount(value)
        leaders = sorted(value, key=lambda name: -value[name])[:2]
        return ", ".join(f"{percent(value[name])} {spelled(name)}" for name in leaders if value[name])

    @property
    def rest_case(self) -> Case:
        """The cases that are not shown, as one."""
        why, top = self.why, self.top
        outcome = self.rest_outcome
        if self.adjusted and self.rest.weight:
            outcome = amount(float(why.weights[top:] @ why.targets[top:]) / self.rest.weight)
        reach = f"{amount(why.distances[top:].min(), 3)} to {amount(why.distances[top:].max(), 3)}"
        name = f"other {self.rest.cases:,}"
        return Case(top, name, outcome, self.rest_outcome, percent(self.rest.weight), reach, [], [])

    def cases(self, count: int | None = None) -> list[Case]:
        why = self.why
        return [
            Case(
                at,
                "(hidden)" if why.ids[at] is None else str(why.ids[at]),
                spelled(why.targets[at]),
                "" if why.adjustments is None else amount(why.targets[at] + why.adjustments[at]),
                percent(why.weights[at]),
                amount(why.distances[at], 3),
                self._reasons(why.typical_contributions - why.contributions[at], self._alike[at]),
                self._reasons(why.contributions[at], self._shares[at] >= NOTABLE),
            )
            for at in range(self.top if count is None else count)
        ]

    @cached_property
    def _shares(self) -> NDArray[np.float64]:
        """Each column's share of all that pushes a case away; negative where it makes up for another."""
        parts = self.why.contributions
        away = parts.clip(min=0).sum(axis=1, keepdims=True)
        return np.divide(parts, away, out=np.zeros_like(parts), where=away > 0)

    @cached_property
    def _alike(self) -> NDArray[np.bool_]:
        """Where a case's cell is plainly close to the query's, rather than offset by another."""
        alike = self._shares < NOTABLE
        for at, name in enumerate(self.why.contribution_columns):
            if name in self.why.cases:
                alike[:, at] &= self._close_in(name)
        return alike

    def _close_in(self, name: str) -> NDArray[np.bool_]:
        cells, own = self.why.cases[name], self.why.query[name]
        if cells.dtype.kind not in "fM":
            return np.array([_folded(cell) == _folded(own) for cell in cells], bool)
        if own is None or np.isnan(cells).all():
            return np.isnan(cells) & (own is None)
        gaps = np.abs(cells - np.array(own, cells.dtype))
        known = np.sort(gaps[~np.isnan(gaps)])
        return gaps <= known[len(known) // 2]

    def _reasons(self, parts: NDArray[np.float64], eligible: NDArray[np.bool_]) -> list[str]:
        order = [at for at in np.argsort(-parts, kind="stable") if eligible[at] and parts[at] > 0]
        notable = [at for at in order[:MOST_REASONS] if parts[at] >= parts[order[0]] / 4]
        return [self.why.contribution_columns[at] for at in notable]

    @cached_property
    def column_order(self) -> list[str]:
        """First the columns that set this row apart from most rows or from a case shown, or adjust most."""
        why = self.why
        typical = why.typical_contributions / max(why.typical_contributions.max(), 1e-300)
        telling = np.maximum(typical, 2 * self._shares[: self.top].max(axis=0, initial=0))
        weight = dict(zip(why.contribution_columns, telling, strict=True))
        largest = max(map(abs, why.adjustment_by_column.values()), default=0) or 1
        for name, move in why.adjustment_by_column.items():
            weight[name] = max(weight.get(name, 0), abs(move) / largest)
        weight[why.same or ""] = np.inf
        return sorted(why.columns, key=lambda name: -weight.get(name, -np.inf))

    def column_line(self, name: str) -> ColumnLine:
        why = self.why
        used = name in why.contribution_columns
        shares = self._shares[:, why.contribution_columns.index(name)] if used else np.zeros(self.top)
        cells = [(spelled(why.cases[name][at]), float(shares[at])) for at in range(self.top)]
        return ColumnLine(name, spelled(why.query[name]), cells, self._over_the_vote(name))

    def _over_the_vote(self, name: str) -> str:
        cells, own, weights = self.why.cases[name], self.why.query[name], self.why.weights
        if not len(cells):
            return ""
        if cells.dtype.kind not in "fM":
            return f"{percent(weights[self._close_in(name)].sum())} the same"
        blank = np.isnan(cells)
        if own is None or blank.all():
            return f"{percent(weights[blank].sum())} blank"
        order = np.argsort(cells)[: np.count_nonzero(~blank)]
        reached = np.cumsum(weights[order])
        return f"median {spelled(cells[order[np.searchsorted(reached, reached[-1] / 2)]])}"


def _folded(cell: Any) -> str | None:
    return None if cell is None else folded(str(cell))


def _signed(value: float) -> str:
    return ("+" if value > 0 else "") + amount(value, 3)
