"""What a classifier and a regressor of tables share. Nothing here imports scikit-learn."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from nearkin import storage
from nearkin.explanations.record import Explanation
from nearkin.explanations.wording import counted
from nearkin.tables import saving
from nearkin.tables.attributes import FittedAttributes
from nearkin.tables.cases import (
    Cases,
    check_times,
    read_amounts,
    read_cases,
    read_ids,
    read_labels,
    split_target,
)
from nearkin.tables.explaining import explanations, hidden_columns
from nearkin.tables.fitted import Fitted
from nearkin.tables.fitting import Settings, fit_model
from nearkin.tables.neighbourhood import Method
from nearkin.tables.notices import Notice, listed, warn
from nearkin.tables.progress import reporting
from nearkin.tables.results import Assessment, Evaluation
from nearkin.tables.schema import Cells, Schema, infer_schema
from nearkin.tables.table import Table, read_table
from nearkin.tables.uncertainty import check_level


@dataclass(kw_only=True, eq=False, repr=False)
class TableModel(FittedAttributes):
    """Fitting, editing, explaining and saving. The parameters are described in `AutoClassifier`."""

    _KIND: ClassVar[str]
    _CLASSIFY: ClassVar[bool]

    id_column: str | None = None
    same: str | None = None
    time: str | None = None
    kinds: Mapping[str, str] | None = None
    plain: bool = False
    n_neighbors: int | None = None
    metric: str = "euclidean"
    algorithm: str = "auto"
    recall: float | None = None
    reduction: str | None = None
    reduced_width: int | None = None
    random_state: Any = 0
    n_jobs: int | None = None
    progress: Any = None

    def fit(self, X: Any, y: Any) -> Self:
        """Store the rows, and learn how to compare them.

        Parameters
        ----------
        X : table of shape (rows, columns)
            A pandas, Polars or Arrow table, an array, a dict of columns or a list of dicts.
        y : array-like of shape (rows,), or str
            The targets, or the name of their column in `X`. Rows with a blank target are skipped.
        """
        return self.fit_sample(X, y, None)

    def fit_sample(self, X: Any, y: Any, row_numbers: Any) -> Self:
        """Like `fit`, for some rows of a larger table. Without an id column, `row_numbers` are their ids."""
        self._settings().check()
        table = _filled(read_table(X, typed=True))
        raw, name = split_target(table, y)
        target = name if isinstance(y, str) else None
        schema = infer_schema(table, target, self.id_column, self.same, self.time, self.kinds)
        numbers = np.arange(table.height) if row_numbers is None else np.array(row_numbers, np.int64)
        if numbers.shape != (table.height,) or (np.diff(numbers) <= 0).any():
            raise ValueError("row_numbers must ascend, with one for each row")
        cases, skipped = read_cases(schema, table, *self._targets(raw, name, None), numbers)
        return self._fit(schema, cases, name, skipped)

    def refit(self) -> Self:
        """Learn the metric, the neighbourhood and the calibration afresh from the rows now stored."""
        self._settings().check()
        return self._fit(self._fitted.schema, self._fitted.cases, self._fitted.target_name, [])

    def _fit(self, schema: Schema, cases: Cases, target_name: str | None, notices: list[Notice]) -> Self:
        with reporting(self.progress) as progress:
            fitted = fit_model(schema, cases, target_name, self._settings(), progress)
        return self._become(fitted, [*notices, *fitted.findings])

    def _become(self, fitted: Fitted, notices: list[Notice]) -> Self:
        warn(notices)  # first, so that a warning turned into an error leaves the model as it was
        self._state, self._notices = fitted, notices
        return self

    def _settings(self) -> Settings:
        weights = getattr(self, "class_weight", None)
        method = Method(self.algorithm, self.recall, self.reduction, self.reduced_width)
        return Settings(
            self._CLASSIFY,
            self.plain,
            self.n_neighbors,
            self.metric,
            weights,
            method,
            self.random_state,
            self.n_jobs,
        )

    def _targets(self, raw: Any, name: str | None, classes: Any) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        return read_labels(raw, classes) if self._CLASSIFY else read_amounts(raw, name or "y")

    def _aligned(self, X: Any, y: Any = None) -> Table:
        table = _filled(read_table(X))
        if isinstance(y, str) and not self._fitted.schema.named:
            table = table.without(table.require(y))
        return self._fitted.schema.aligned(table, type(self).__name__)

    def _queries(self, X: Any, ignored: bool = False) -> tuple[Cells, NDArray[Any] | None]:
        schema, table = self._fitted.schema, self._aligned(X)
        cells = schema.read(table, ignored)
        check_times(schema, cells)
        id_column = schema.id_column and table.find(schema.id_column)
        return cells, read_ids(table[id_column]) if id_column else None

    def _labelled(self, X: Any, y: Any) -> tuple[Table, NDArray[Any], NDArray[np.bool_]]:
        table = read_table(X)
        raw, name = split_target(table, self._fitted.target_name if y is None else y)
        return self._aligned(table, y), *self._targets(raw, name, self._fitted.outcomes.classes)

    def assess(self, X: Any) -> Assessment:
        """Predictions, their uncertainty, and what is odd about the rows, from one search. It never warns.

        Parameters
        ----------
        X : table of shape (rows, columns)
            Columns are matched by name, and others are ignored.
        """
        fitted, (cells, ids) = self._fitted, self._queries(X)
        return fitted.assessment(fitted.tally(fitted.queries(cells), self.n_jobs), ids, cells)

    def _assess_aloud(self, X: Any) -> Assessment:
        assessment = self.assess(X)
        warn(assessment.notices)
        return assessment

    def predict(self, X: Any) -> NDArray[Any]:
        """The likeliest class, or the expected amount, of each row of `X`, with shape (rows,)."""
        return self._assess_aloud(X).predictions

    def explain(self, X: Any, hide: str | Iterable[str] = (), level: float = 0.9) -> list[Explanation]:
        """The past cases behind each row's prediction.

        Parameters
        ----------
        X : table of shape (rows, columns)
        hide : str or list of str
            Columns whose cells must not show. They still count in the distance.
        level : float
            Of the prediction set or interval.
        """
        check_level(level)
        hidden = hidden_columns(self._fitted.schema, hide)
        return list(explanations(self._fitted, *self._queries(X, ignored=True), hidden, level, self.n_jobs))

    def evaluate(self, X: Any, y: Any = None) -> Evaluation:
        """Score the model on rows whose targets are known. `y` is as in `add`."""
        fitted = self._fitted
        table, targets, labelled = self._labelled(X, y)
        if not labelled.any():
            raise ValueError("no row has a target to score against")
        cells, ids = self._queries(table)
        cells, ids = cells.take(labelled), None if ids is None else ids[labelled]
        assessment = fitted.assessment(fitted.tally(fitted.queries(cells), self.n_jobs), ids, cells)
        if len(blank := np.flatnonzero(~labelled)):
            message = f"skipped {counted(len(blank))} with a blank target"
            assessment.notices.append(Notice("blank_labels", None, message, blank))
        assessment.notices.extend(self._new_classes(targets[labelled]))
        return Evaluation(targets[labelled], assessment, fitted.neighbourhood.base_rate)

    def _new_classes(self, targets: NDArray[Any]) -> list[Notice]:
        classes = self._fitted.outcomes.classes
        new = [] if classes is None else sorted(set(targets.tolist()) - set(classes.tolist()))
        return [Notice("new_class", None, f"the class {listed(new)} is new to the model")] if new else []

    def coordinates(self, X: Any) -> NDArray[Any]:
        """Rows as points in the space that is searched, with shape (rows, dimensions)."""
        return self._fitted.space.place(self._queries(X)[0]).points

    def assess_stored(self, rows: Any = None) -> Assessment:
        """Like `assess`, for stored rows (by position; by default all), each without its own vote.

        The metric was fitted on these rows, so use `held_out_` to judge the model.
        """
        fitted = self._fitted
        ids = fitted.cases.ids.copy() if rows is None else np.atleast_1d(fitted.cases.ids[rows])
        return fitted.assessment(fitted.tally(fitted.own_queries(rows), self.n_jobs), ids)

    def add(self, X: Any, y: Any = None) -> Self:
        """Store more rows, which vote at once. A row whose id is stored replaces the old one.

        The metric stays as it is until `refit`.

        Parameters
        ----------
        X : table of shape (rows, columns)
        y : array-like of shape (rows,), or str, optional
            The targets, or the name of their column in `X`. By default, the name that they had in `fit`.
        """
        fitted = self._fitted
        table, targets, labelled = self._labelled(X, y)
        if not labelled.any():
            raise ValueError("no row has a target, so nothing was added")
        numbers = fitted.cases.next_id + np.arange(table.height)
        cases, skipped = read_cases(fitted.schema, table, targets, labelled, numbers)
        replaced = fitted.cases.rows_of(cases.ids)
        positions = np.flatnonzero(labelled)
        novel = [
            notice._replace(rows=positions[notice.rows]) for notice in fitted.profile.compare(cases.cells)[0]
        ]
        notices = [*skipped, *novel, *self._new_classes(cases.targets)]
        return self._become(fitted.edited(replaced[replaced >= 0], cases), notices)

    def remove(self, ids: Any) -> Self:
        """Erase rows by id. If any id is not stored, nothing changes.

        Their ids and cells leave the model at once. What the metric learned from them stays until `refit`.
        """
        fitted = self._fitted
        rows = np.unique(fitted.cases.require(ids))
        if len(rows) == len(fitted.cases):
            raise ValueError("that would remove every row, so nothing was changed")
        return self._become(fitted.edited(rows), [])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, stored rows included, to one file that `nearkin.load` opens."""
        parameters = {name: saving.packed(getattr(self, name)) for name in self._saved_parameters()}
        if not isinstance(self.random_state, Integral):
            parameters["random_state"] = None
        storage.save(path, self._KIND, {**saving.state_of(self._fitted), "parameters": parameters})

    @classmethod
    def _saved_parameters(cls) -> list[str]:
        # The other two belong to the machine and the program, not to the model.
        return [field.name for field in fields(cls) if field.name not in ("n_jobs", "progress")]

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        fitted = saving.fitted_from(state, cls._CLASSIFY)
        saved = state["parameters"]
        model = cls(
            **{name: saving.unpacked(saved[name]) for name in cls._saved_parameters() if name in saved}
        )
        model._state, model._notices = fitted, fitted.findings
        return model


def _filled(table: Table) -> Table:
    if not table.height:
        raise ValueError("the table has no rows")
    if not table.names:
        raise ValueError(
            f"the table has 0 feature(s) (shape=({table.height}, 0)) while a minimum of 1 is required."
        )
    return table


@dataclass(kw_only=True, eq=False, repr=False)
class TableClassifier(TableModel):
    """`AutoClassifier` without scikit-learn's base classes, which take long to import."""

    _KIND = "AutoClassifier"
    _CLASSIFY = True

    class_weight: Any = None

    @property
    def classes_(self) -> Any:
        """The classes of the stored rows, sorted."""
        return self._fitted.outcomes.classes

    def predict_proba(self, X: Any) -> Any:
        """Each row's probability of each of `classes_`, with shape (rows, classes)."""
        return self._assess_aloud(X).probabilities

    def predict_set(self, X: Any, level: float = 0.9) -> list[list[Any]]:
        """For each row, a list of classes, likeliest first, that holds the true one with probability `level`.

        The promise is on average over rows like those seen in fitting. No list is empty.
        """
        check_level(level)
        return self._assess_aloud(X).sets(level)


class TableRegressor(TableModel):
    """`AutoRegressor` without scikit-learn's base classes, which take long to import."""

    _KIND = "AutoRegressor"
    _CLASSIFY = False

    def predict_interval(self, X: Any, level: float = 0.9) -> NDArray[np.float64]:
        """Ranges that hold the true amount with probability `level`, with shape (rows, 2).

        The promise is on average over rows like those seen in fitting. A range is wider where the
        neighbours are far or disagree, and endless if too few rows were held out to support the level.
        """
        check_level(level)
        return self._assess_aloud(X).intervals(level)


def restore(kind: str, state: dict[str, Any]) -> TableClassifier | TableRegressor:
    """The model that `storage.read` found, without importing scikit-learn."""
    for light in TableClassifier, TableRegressor:
        if kind == light._KIND:
            return light._from_state(state)
    raise TypeError(f"it holds {kind!r}, not a model of a table")
