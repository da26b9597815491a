"""Scoring candidates.

scikit-learn's metrics spend longer on their checks than a vote takes, so the usual ones are computed here.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring

from nearkin.estimators.classifiers import class_weights_of_rows

# Called like a scorer, on one output. None hands an unusual case over to scikit-learn.
QuickScorer = Callable[[Any, Any, NDArray[Any]], float | None]


def _accuracy(model: Any, X: Any, y: NDArray[Any]) -> float:
    return float(np.count_nonzero(model.predict(X) == y) / len(y))


def _from_counts(formula: Callable[[Any, Any, Any], Any]) -> QuickScorer:
    """A scorer from a formula of each class's count of hits, of rows and of predictions."""

    def score(model: Any, X: Any, y: NDArray[Any]) -> float | None:
        predicted, count = model.predict(X), len(model.classes_)
        classes, truths = np.unique(y, return_inverse=True)
        if not np.array_equal(classes, model.classes_):
            return None
        guesses = classes.searchsorted(predicted)
        counts = (np.bincount(part, minlength=count) for part in (truths[truths == guesses], truths, guesses))
        return float(formula(*counts))

    return score


def _roc_auc(model: Any, X: Any, y: NDArray[Any]) -> float | None:
    if len(model.classes_) != 2:
        return None
    is_negative, is_positive = (y == label for label in model.classes_)
    scores = model.predict_proba(X)[:, 1]
    negatives, positives = np.sort(scores[is_negative]), np.sort(scores[is_positive])
    if not (len(negatives) and len(positives) and len(negatives) + len(positives) == len(y)):
        return None
    # A pair in the right order counts twice, and a tied pair once.
    counted = (
        negatives.searchsorted(positives, "left").sum() + negatives.searchsorted(positives, "right").sum()
    )
    return float(counted / (2 * len(negatives) * len(positives)))


def _neg_log_loss(model: Any, X: Any, y: NDArray[Any]) -> float | None:
    is_true = y[:, None] == model.classes_
    if len(model.classes_) < 2 or np.count_nonzero(is_true) < len(y) or not is_true.any(axis=0).all():
        return None
    least = np.finfo(np.float64).eps
    return float(np.log(model.predict_proba(X)[is_true].clip(least, 1 - least)).mean())


def _squared_error(model: Any, X: Any, y: NDArray[Any]) -> float:
    return float(np.square(model.predict(X) - y).mean())


def _r2(model: Any, X: Any, y: NDArray[Any]) -> float | None:
    return 1 - _squared_error(model, X, y) / variance if (variance := y.var()) else None


_FOR_CLASSES: dict[str, QuickScorer] = {
    "accuracy": _accuracy,
    "balanced_accuracy": _from_counts(lambda hits, rows, _: np.mean(hits / rows)),
    "f1_macro": _from_counts(lambda hits, rows, guesses: np.mean(2 * hits / (rows + guesses))),
    "roc_auc": _roc_auc,
    "neg_log_loss": _neg_log_loss,
}
_FOR_NUMBERS: dict[str, QuickScorer] = {
    "r2": _r2,
    "neg_mean_squared_error": lambda model, X, y: -_squared_error(model, X, y),
    "neg_root_mean_squared_error": lambda model, X, y: -(_squared_error(model, X, y) ** 0.5),
    "neg_mean_absolute_error": lambda model, X, y: -np.abs(model.predict(X) - y).mean(),
}


class Scorer:
    """One of scikit-learn's scorers, with a quicker way to the same number where there is one."""

    def __init__(self, estimator: Any, scoring: Any) -> None:
        if not (scoring is None or isinstance(scoring, str) or callable(scoring)):
            raise ValueError(f"scoring must be one scorer, a name or a function, not {scoring!r}")
        quick, usual = (_FOR_CLASSES, "accuracy") if is_classifier(estimator) else (_FOR_NUMBERS, "r2")
        # Plain accuracy would favour the candidates on which class weights have least effect.
        self._class_weight = getattr(estimator, "class_weight", None) if scoring is None else None
        scoring = usual if scoring is None else scoring
        self.general = check_scoring(estimator, scoring)
        self.quick = quick.get(scoring) if isinstance(scoring, str) else None

    def __call__(self, model: Any, X: Any, y: NDArray[Any], sample_weight: Any) -> float:
        if self._class_weight is not None:
            by_class = class_weights_of_rows(self._class_weight, y, sample_weight)
            sample_weight = by_class if sample_weight is None else by_class * sample_weight
        if sample_weight is not None:
            try:
                return self.general(model, X, y, sample_weight=sample_weight)
            except TypeError as error:
                if "sample_weight" not in str(error):
                    raise
                warnings.warn("The scorer takes no sample_weight, so the scores are unweighted", stacklevel=1)
        score = self.quick(model, X, y) if self.quick and y.ndim == 1 else None
        return self.general(model, X, y) if score is None else score
