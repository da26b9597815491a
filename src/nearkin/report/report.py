"""The report on a fitted table model."""

import os
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from nearkin import storage
from nearkin.explanations.drawing import label
from nearkin.explanations.templating import render
from nearkin.report import maps, plots
from nearkin.report.diagnosis import Finding, diagnose
from nearkin.report.scores import describe_model, describe_uncertainty, recall_table, score_table
from nearkin.report.stored import stored_frame
from nearkin.tables.model import TableModel
from nearkin.tables.results import Evaluation


class Report:
    """Scores, plots and a diagnosis of a fitted `AutoClassifier` or `AutoRegressor`.

    It shows itself in a notebook. Each `plot_` method returns a Matplotlib figure.

    Parameters
    ----------
    model : AutoClassifier or AutoRegressor
    X : table of shape (rows, columns), optional
        Rows to score the model on. By default, the stored rows that were held out in fitting.
    y : array-like of shape (rows,), or str, optional
        Their targets, or the name of that column in `X`. By default, the name that it had in fitting.
    compare : bool
        Also fit the model afresh, a linear model, an RBF SVM and a random forest to three quarters
        of the stored rows, and score them all on the rest.
    progress : callable, optional
        Called with what is being done, and the share of it that is done or None.

    Attributes
    ----------
    evaluation : Evaluation
    findings : list of Finding
    comparison : Comparison or None
    """

    def __init__(
        self,
        model: TableModel,
        X: Any = None,
        y: Any = None,
        *,
        compare: bool = False,
        progress: Callable[[str, float | None], None] | None = None,
    ) -> None:
        if not isinstance(model, TableModel):
            raise TypeError(
                f"a report is about an AutoClassifier or AutoRegressor, not a {type(model).__name__}"
            )
        self.model = model
        self._held_out = X is None
        self.evaluation: Evaluation = model.held_out_ if X is None else model.evaluate(X, y)
        if not len(self.evaluation.targets):
            raise ValueError("every held-out row has been removed or replaced since fitting; refit the model")
        self.comparison = None
        if compare:
            from nearkin.report.rivals import compared

            self.comparison = compared(model, self._stored, progress or (lambda stage, share: None))

    @cached_property
    def _stored(self) -> pl.DataFrame:
        return stored_frame(self.model).select(pl.selectors.by_name(self.model.schema_.used))

    @cached_property
    def findings(self) -> list[Finding]:
        return diagnose(self.model, self._stored)

    def plot_confusion(self) -> Figure:
        """How many rows of each class got each prediction."""
        counts = self.evaluation.confusion
        return plots.confusion(np.asarray(self.evaluation.classes), counts)

    def plot_residuals(self) -> Figure:
        """Each row's error against its predicted amount."""
        if self.evaluation.classes is not None:
            raise TypeError("a classifier has a confusion matrix, not residuals")
        return plots.residuals(self.evaluation.targets, self.evaluation.predictions)

    def plot_calibration(self) -> Figure:
        """Predicted chances against how often they came true, or predicted amounts against actual ones."""
        targets, predictions = self.evaluation.targets, self.evaluation.predictions
        classes, chances = self.evaluation.classes, self.evaluation.probabilities
        if classes is None or chances is None:
            return plots.calibration(
                predictions, targets, ("Mean prediction", "Mean actual value"), shares=False
            )
        if len(classes) == 2:
            rarer = int(np.argmin(self.evaluation.base_rate))
            name = label(classes[rarer])
            titles = f"Predicted chance of {name}", f"How often it was {name}"
            return plots.calibration(chances[:, rarer], targets == classes[rarer], titles, shares=True)
        titles = "Predicted chance of the likeliest class", "How often it was right"
        return plots.calibration(chances.max(axis=1), targets == predictions, titles, shares=True)

    def plot_score_by_k(self) -> Figure:
        """The held-out error against the number of neighbours."""
        name = "RMSE" if self.evaluation.classes is None else "Brier score"
        return plots.score_by_k(self.model.score_by_k_, self.model.n_neighbors_, name)

    def plot_importances(self) -> Figure:
        """How much each column matters."""
        return plots.importances(self.model.importances_)

    def plot_map(self) -> Figure:
        """The stored rows in two dimensions; over the model's predictions, if it uses two columns."""
        return maps.map_of(self.model, self._stored)

    def to_html(self) -> str:
        """One page that needs no other file and no network."""
        return self._render(whole_page=True)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `to_html` to a file."""
        page = self.to_html().encode()
        with storage.replacing(path) as file:
            file.write(page)

    def _repr_html_(self) -> str:
        return self._render(whole_page=False)

    def _render(self, whole_page: bool) -> str:
        evaluation = self.evaluation
        return render(
            "nearkin.report",
            "report.html",
            whole_page=whole_page,
            report=self,
            target=self.model.target_name_ or "the outcome",
            about=describe_model(self.model),
            held_out=self._held_out,
            uncertainty=describe_uncertainty(evaluation, self._held_out),
            scores=score_table({"nearkin": evaluation.scores}, evaluation.baseline),
            recall=None if evaluation.classes is None else recall_table(evaluation),
            rivals=self.comparison and score_table(self.comparison.scores, self.comparison.baseline),
            left_out=[column for column in self.model.schema_.columns if column.kind == "ignored"],
        )
