"""Everything that went into one prediction."""

import math
from dataclasses import dataclass
from datetime import date, datetime
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.explanations.story import Story
from nearkin.explanations.text import as_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

HIDDEN = "(hidden)"
TOP = 5


class Step(NamedTuple):
    """One stage on the way from the cases to the prediction.

    Attributes
    ----------
    name : {"vote", "base rate", "adjustment", "calibration", "class weights"}
    description : str
    value : float or dict
        The result after this stage: an amount, or each class's probability.
    """

    name: str
    description: str
    value: Any


class Rest(NamedTuple):
    """The cases that a short list leaves out: how many, their share of the vote, and their own verdict."""

    cases: int
    weight: float
    value: Any  # their mean adjusted target, or each class's share among them; None if there are none


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """The whole vote behind one prediction, heaviest case first.

    Attributes
    ----------
    id : int, str or None
        The query's id, or its row number if the table has no id column.
    id_name, target_name : str or None
        The names of those columns.
    same : str or None
        The column in which every case must equal the query.
    prediction : label or float
    probabilities : dict or None
        For a classifier, the final probability of each class.
    level : float
    prediction_set : list or None
        For a classifier, the classes that cannot be ruled out at `level`.
    interval : (float, float) or None
        For a regressor, the range at `level`.
    ids, distances, targets : ndarray of shape (cases,)
    weights : ndarray of shape (cases,)
        Each case's share of the vote. They sum to 1, and with `targets` give the first of `steps`.
    adjustments : ndarray of shape (cases,) or None
        For a regressor, what is added to each target for how the case differs from the query.
        ``weights @ (targets + adjustments)`` is the prediction.
    adjustment_by_column : dict
        How much of the whole adjustment is due to each column.
    steps : list of Step
        From the vote to the prediction. If no case may vote, the first is the base rate instead.
    base_rate : float or dict
        The mean target, or each class's share, over all stored rows.
    query : dict
        The query's cell in each column that is not hidden, with None for a blank.
    cases : dict of ndarray of shape (cases,)
        The cases' cells in the same columns.
    contribution_columns : list of str
        The columns that the distance uses. Hidden ones are summed into one called "(hidden)".
    contributions : ndarray of shape (cases, len(contribution_columns))
        Each column's part of each distance; a row sums to the distance. Under a learned metric a part is
        negative where a difference makes up for another.
    typical_contributions : ndarray of shape (len(contribution_columns),)
        The same, on average over stored rows near and far. A case is near because of the columns in which
        its part is well below this.
    unusual : bool
        Whether nothing like the query has been seen.
    unusualness : float
        The share of held-out rows that had nearer neighbours than the query has.
    out_of_range : dict
        The lowest and highest stored value of each column in which the query lies outside them.
    notices : list of str
        What is odd about the query.
    """

    id: Any
    id_name: str | None
    target_name: str | None
    same: str | None
    prediction: Any
    probabilities: dict[Any, float] | None
    level: float
    prediction_set: list[Any] | None
    interval: tuple[float, float] | None
    ids: NDArray[Any]
    distances: NDArray[np.float64]
    weights: NDArray[np.float64]
    targets: NDArray[Any]
    adjustments: NDArray[np.float64] | None
    adjustment_by_column: dict[str, float]
    steps: list[Step]
    base_rate: Any
    query: dict[str, Any]
    cases: dict[str, NDArray[Any]]
    contribution_columns: list[str]
    contributions: NDArray[np.float64]
    typical_contributions: NDArray[np.float64]
    unusual: bool
    unusualness: float
    out_of_range: dict[str, tuple[Any, Any]]
    notices: list[str]

    @property
    def columns(self) -> list[str]:
        """The columns that are shown."""
        return list(self.query)

    def rest(self, top: int) -> Rest:
        """Sum up the cases after the first `top`."""
        weights, targets = self.weights[top:], self.targets[top:]
        total = float(weights.sum())
        if not total:
            return Rest(len(weights), 0.0, None)
        if self.probabilities is not None:
            shares = {label: float(weights[targets == label].sum()) / total for label in self.probabilities}
            return Rest(len(weights), total, shares)
        adjusted = targets if self.adjustments is None else targets + self.adjustments[top:]
        return Rest(len(weights), total, float(weights @ adjusted) / total)

    def to_dict(self, top: int | None = None) -> dict[str, Any]:
        """Plain values that JSON can hold: the first `top` cases (by default all), and a sum of the rest."""
        shown = range(len(self.ids))[:top]
        cases = [
            {
                "id": self.ids[case],
                "target": self.targets[case],
                "distance": self.distances[case],
                "weight": self.weights[case],
                **({} if self.adjustments is None else {"adjustment": self.adjustments[case]}),
                "cells": {name: cells[case] for name, cells in self.cases.items()},
                "contributions": dict(zip(self.contribution_columns, self.contributions[case], strict=True)),
            }
            for case in shown
        ]
        names = (
            "id id_name target_name same prediction probabilities level prediction_set interval base_rate "
            "unusual unusualness out_of_range notices query adjustment_by_column"
        )
        summary = {name: getattr(self, name) for name in names.split()}
        summary["typical_contributions"] = dict(
            zip(self.contribution_columns, self.typical_contributions, strict=True)
        )
        steps = [step._asdict() for step in self.steps]
        return plain({**summary, "steps": steps, "cases": cases, "rest": self.rest(len(shown))._asdict()})

    def to_text(self, top: int = TOP, width: int = 110) -> str:
        """For a terminal: the steps, the first `top` cases, and a sum of the rest."""
        return as_text(Story(self, top), width)

    def to_html(self, top: int = TOP) -> str:
        """One page, with `plot` in it, that needs no other file and no network."""
        from nearkin.explanations.page import as_html

        return as_html([Story(self, top)])

    def plot(self, top: int = TOP) -> "Figure":
        """A Matplotlib figure of the query joined to every case, with the first `top` numbered."""
        from nearkin.explanations.picture import picture

        return picture(Story(self, top))

    def _repr_html_(self) -> str:
        from nearkin.explanations.page import as_html

        return as_html([Story(self, TOP)], whole_page=False)

    def __str__(self) -> str:
        return self.to_text()

    def __repr__(self) -> str:
        return f"<Explanation of {self.id!r}: {self.prediction!r} from {len(self.ids)} cases>"


def plain(value: Any) -> Any:
    """A value made of None, Booleans, finite numbers, text, lists and dicts."""
    if isinstance(value, dict):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, np.generic):
        # By way of text, a float32 0.1 stays 0.1.
        value = float(str(value)) if isinstance(value, np.floating) else value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if isinstance(value, date):
        return value.isoformat(" ") if isinstance(value, datetime) else value.isoformat()
    return value
