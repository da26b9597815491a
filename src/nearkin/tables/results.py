"""Predictions for a batch of rows, and how good they turned out to be."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.tables.notices import Notice
from nearkin.tables.uncertainty import Calibration

COVERAGE_LEVEL = 0.9


@dataclass(frozen=True, eq=False)
class Assessment:
    """All that one search says about some rows.

    Attributes
    ----------
    predictions : ndarray of shape (rows,)
    probabilities : ndarray of shape (rows, classes), or None for a regressor
    classes : ndarray of shape (classes,), or None for a regressor
    unusual : ndarray of bool, of shape (rows,)
        Whether nothing like the row has been seen: it is farther from its neighbours than 99% of held-out
        rows were, or one of `notices` gives cause.
    unusualness : ndarray of shape (rows,)
        The share of held-out rows that had nearer neighbours.
    ids : ndarray of shape (rows,), or None if the table has no id column
    notices : list of Notice
    """

    predictions: NDArray[Any]
    probabilities: NDArray[np.float64] | None
    classes: NDArray[Any] | None
    unusual: NDArray[np.bool_]
    unusualness: NDArray[np.float64]
    ids: NDArray[Any] | None
    notices: list[Notice]
    _widths: NDArray[np.float64]
    _calibration: Calibration

    def members(self, level: float = 0.9) -> NDArray[np.bool_]:
        """`sets` as a Boolean array of shape (rows, classes)."""
        if self.probabilities is None:
            raise TypeError("a regressor has intervals, not sets")
        members = 1 - self.probabilities <= self._calibration.allowance(level)
        members[np.arange(len(members)), self.probabilities.argmax(axis=1)] = True
        return members

    def sets(self, level: float = 0.9) -> list[list[Any]]:
        """For each row, the classes that cannot be ruled out, likeliest first. None is empty."""
        sizes = self.members(level).sum(axis=1).tolist()
        assert self.probabilities is not None and self.classes is not None
        ranked = self.classes[np.argsort(-self.probabilities, axis=1, kind="stable")[:, : max(sizes)]]
        return [labels[:size] for labels, size in zip(ranked.tolist(), sizes, strict=True)]

    def intervals(self, level: float = 0.9) -> NDArray[np.float64]:
        """The low and the high end of each row's range, as (rows, 2)."""
        if self.probabilities is not None:
            raise TypeError("a classifier has sets, not intervals")
        margins = self._calibration.allowance(level) * self._widths
        return np.column_stack([self.predictions - margins, self.predictions + margins])


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Predictions beside the true targets.

    Attributes
    ----------
    targets : ndarray of shape (rows,)
    assessment : Assessment
    base_rate : ndarray
        What the naive baseline predicts: the stored rows' share of each class, or their mean.
    """

    targets: NDArray[Any]
    assessment: Assessment
    base_rate: NDArray[np.float64]

    @property
    def ids(self) -> NDArray[Any] | None:
        return self.assessment.ids

    @property
    def predictions(self) -> NDArray[Any]:
        return self.assessment.predictions

    @property
    def probabilities(self) -> NDArray[np.float64] | None:
        return self.assessment.probabilities

    @property
    def classes(self) -> NDArray[Any] | None:
        return self.assessment.classes

    @property
    def notices(self) -> list[Notice]:
        return self.assessment.notices

    @cached_property
    def _truth(self) -> NDArray[np.bool_]:
        """(rows, classes). A row of a class that the model does not know has no True."""
        if self.classes is None:
            raise TypeError("a regressor has no classes")
        return self.targets[:, None] == self.classes

    @cached_property
    def scores(self) -> dict[str, float]:
        """accuracy, roc_auc and brier; or rmse, mae and r2. See `class_scores` and `amount_scores`."""
        if self.probabilities is None:
            return amount_scores(self.targets, self.predictions)
        return class_scores(self._truth, self.probabilities)

    @cached_property
    def baseline(self) -> dict[str, float]:
        """The scores of predicting `base_rate` for every row."""
        if self.probabilities is None:
            return amount_scores(self.targets, self.base_rate)
        return class_scores(self._truth, np.broadcast_to(self.base_rate, self.probabilities.shape))

    @cached_property
    def confusion(self) -> NDArray[np.int64]:
        """How many rows of each class (down) got each prediction (across)."""
        predicted = self.predictions[:, None] == self.classes
        return (self._truth.T.astype(float) @ predicted).astype(np.int64)

    @property
    def recall(self) -> dict[Any, float]:
        """For each class that occurs, the share of its rows that were predicted to be in it."""
        totals, hits = self.confusion.sum(axis=1), self.confusion.diagonal()
        labels = np.asarray(self.classes)[totals > 0].tolist()
        return dict(zip(labels, (hits[totals > 0] / totals[totals > 0]).tolist(), strict=True))

    @property
    def coverage(self) -> float:
        """The share of rows whose 90% set or interval holds the truth."""
        if self.probabilities is not None:
            return float((self.assessment.members(COVERAGE_LEVEL) & self._truth).any(axis=1).mean())
        low, high = self.assessment.intervals(COVERAGE_LEVEL).T
        return float(((low <= self.targets) & (self.targets <= high)).mean())


def amount_scores(targets: NDArray[Any], predictions: NDArray[Any]) -> dict[str, float]:
    errors, variance = predictions - targets, float(targets.var())
    mean_square = float((errors**2).mean())
    r2 = 1 - mean_square / variance if variance else float(mean_square == 0)
    return {"rmse": mean_square**0.5, "mae": float(np.abs(errors).mean()), "r2": r2}


def class_scores(truth: NDArray[np.bool_], probabilities: NDArray[np.float64]) -> dict[str, float]:
    """Scores from one-hot truth, defined as scikit-learn's are.

    ROC AUC is the mean over classes of one against the rest. The Brier score sums over classes, and is
    halved for two.
    """
    areas = [_area(truth[:, label], probabilities[:, label]) for label in range(truth.shape[1])]
    defined = [area for area in areas if area is not None]
    squares = ((probabilities - truth) ** 2).sum(axis=1) + ~truth.any(axis=1)
    return {
        "accuracy": float(truth[np.arange(len(truth)), probabilities.argmax(axis=1)].mean()),
        "roc_auc": float(np.mean(defined)) if defined else float("nan"),
        "brier": float(squares.mean()) / (2 if truth.shape[1] == 2 else 1),
    }


def _area(positive: NDArray[np.bool_], scores: NDArray[np.float64]) -> float | None:
    others, own = np.sort(scores[~positive]), scores[positive]
    if not len(others) or not len(own):
        return None
    return (
        float((np.searchsorted(others, own) + np.searchsorted(others, own, "right")).mean()) / 2 / len(others)
    )
