"""The class of each stored row, in a form that grows at a cost in proportion to what is added."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.growing import Growing


class Labels:
    """The class of each row for one output. Indexing by row gives positions in the sorted `classes`.

    Rows keep the number that their class got on arrival, so a new class renumbers no row.
    """

    def __init__(self, y: NDArray[Any], weights: NDArray[np.float64] | None) -> None:
        self.classes, codes = _encoded(y)
        self.totals = np.bincount(codes, weights, len(self.classes)).astype(np.float64)
        self._codes = Growing(codes)
        self._position_of_code: NDArray[np.intp] | None = None

    def __getitem__(self, rows: Any) -> NDArray[np.intp]:
        codes = self._codes.values[rows] if isinstance(rows, slice) else self._codes.values.take(rows)
        return codes if self._position_of_code is None else self._position_of_code[codes]

    def extended(self, more: "Labels") -> "Labels":
        """These labels and then those of more rows."""
        if _is_text(self.classes) != _is_text(more.classes):
            raise ValueError(
                f"Labels such as {more.classes[0]} are not of the same type as {self.classes[0]}"
            )
        both = object.__new__(Labels)
        both.classes = np.union1d(self.classes, more.classes)
        ours, theirs = (np.searchsorted(both.classes, part.classes) for part in (self, more))
        both.totals = np.zeros(len(both.classes))
        both.totals[ours] = self.totals
        both.totals[theirs] += more.totals
        known = ours if self._position_of_code is None else ours[self._position_of_code]
        both._position_of_code = np.concatenate([known, np.setdiff1d(theirs, ours, assume_unique=True)])
        both._codes = self._codes.appended(np.argsort(both._position_of_code)[theirs][more[:]])
        return both

    def with_classes(self, classes: Any) -> "Labels":
        """These labels, with more classes that no row has yet."""
        declared = Labels(np.asarray(classes), np.zeros(len(classes)))
        declared._codes = Growing(np.empty(0, np.intp))
        return self.extended(declared)

    def class_weights(
        self, class_weight: str | Mapping[Any, float], *, complete: bool
    ) -> NDArray[np.float64]:
        """A factor for each class. Unless `complete`, a mapping may name classes that are yet to come."""
        if isinstance(class_weight, str):
            present = self.totals > 0
            return self.totals.sum() / present.sum() / np.where(present, self.totals, np.inf)
        classes = self.classes.tolist()
        if complete and (unknown := set(class_weight) - set(classes)) and set(classes) - set(class_weight):
            raise ValueError(
                f"class_weight names {unknown.pop()!r}, which is not among the classes {self.classes}"
            )
        factors = np.array([class_weight.get(label, 1.0) for label in classes], np.float64)
        if not (np.isfinite(factors) & (factors > 0)).all():
            raise ValueError(
                "class_weight must be above 0. To leave rows out, give them a sample_weight of 0."
            )
        return factors


def _is_text(classes: NDArray[Any]) -> bool:
    return isinstance(classes[0], str | bytes)


def _encoded(y: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """The sorted classes and each row's position among them. The usual kinds of label need no sort."""
    kind = y.dtype.kind
    if kind == "f" and not (y == np.rint(y)).all():
        raise ValueError("Unknown label type: continuous. y has fractions, so it needs a regressor.")
    if kind in "fiub" and -1 <= y.min() <= y.max() <= 4 * len(y):
        slots = y.astype(np.intp) + 1
        is_used = np.bincount(slots) > 0
        return (np.flatnonzero(is_used) - 1).astype(y.dtype), (np.cumsum(is_used) - 1)[slots]
    if kind not in "OUT":
        return np.unique(y, return_inverse=True)
    labels = y.tolist()
    classes = _sorted_classes(labels)
    positions = {label: position for position, label in enumerate(classes)}
    codes = np.fromiter(map(positions.__getitem__, labels), np.intp, len(labels))
    return (np.fromiter(classes, object) if kind == "O" else np.array(classes, y.dtype)), codes


def _sorted_classes(labels: list[Any]) -> list[Any]:
    classes = set(labels)
    for label in classes:
        # NaN and NaT differ from themselves, and pandas' NA will not say.
        if label is None or not isinstance(same := label == label, bool | np.bool_) or not same:
            row = next(row for row, other in enumerate(labels) if other is label)
            raise ValueError(f"Input y contains a missing label ({label}), in row {row}")
        if isinstance(label, Real) and label % 1:
            raise ValueError("Unknown label type: continuous. y has fractions, so it needs a regressor.")
    try:
        return sorted(classes)
    except TypeError as error:
        raise ValueError(f"Unknown label type: y mixes labels that cannot be ordered ({error})") from None
