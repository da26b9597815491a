"""What a fitted model lets callers look at."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.tables.fitted import Fitted
from nearkin.tables.notices import Notice
from nearkin.tables.results import Evaluation
from nearkin.tables.schema import Schema


class FittedAttributes:
    _state: Fitted
    _notices: list[Notice]

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in vars(self)

    @property
    def _fitted(self) -> Fitted:
        if not self.__sklearn_is_fitted__():
            from sklearn.exceptions import NotFittedError

            raise NotFittedError(f"this {type(self).__name__} is not fitted yet; call fit first")
        return self._state

    @property
    def schema_(self) -> Schema:
        """How each column is read, and why any is left out."""
        return self._fitted.schema

    @property
    def notices_(self) -> list[Notice]:
        """What the last fit or edit had to say about its rows."""
        return list(self._notices) if self._fitted else []

    @property
    def findings_(self) -> list[Notice]:
        """What the last fit found: columns left out, leaks and lone classes. Edits and saving keep them."""
        return list(self._fitted.findings)

    @property
    def target_name_(self) -> str | None:
        return self._fitted.target_name

    @property
    def n_features_in_(self) -> int:
        return len(self._fitted.schema.names)

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        if not self._fitted.schema.named:
            raise AttributeError("the model was fitted on an array without column names")
        return np.array(self._fitted.schema.names, object)

    @property
    def n_neighbors_(self) -> int:
        """How many cases vote."""
        return self._fitted.n_neighbors

    @property
    def n_rows_(self) -> int:
        return len(self._fitted.cases)

    @property
    def ids_(self) -> NDArray[Any]:
        """The id of each stored row."""
        return self._fitted.cases.ids.copy()

    @property
    def targets_(self) -> NDArray[Any]:
        """The target of each stored row."""
        return self._fitted.cases.targets.copy()

    @property
    def coordinates_(self) -> NDArray[Any]:
        """The stored rows as points, with shape (rows, dimensions)."""
        return self._fitted.space.place(self._fitted.cases.cells).points

    @property
    def n_dimensions_(self) -> int:
        """How many coordinates a point has."""
        return self._fitted.space.place(self._fitted.cases.cells.take([0])).points.shape[1]

    @property
    def held_out_(self) -> Evaluation:
        """Predictions and scores for stored rows, each from other rows and a metric not fitted on it."""
        return self._fitted.evaluation

    @property
    def score_by_k_(self) -> dict[int, float]:
        """The held-out Brier score or RMSE of the vote, for several numbers of neighbours."""
        return dict(self._fitted.score_by_k)

    @property
    def importances_(self) -> dict[str, float]:
        """Each column's share of how far predictions move when its cells are shuffled, largest first."""
        return dict(self._fitted.importances)

    def stored_table(self) -> dict[str, NDArray[Any]]:
        """The stored rows in their original values, column by column, without ids and targets."""
        return self._fitted.schema.shown(self._fitted.cases.cells)
