"""Three familiar models, fitted to the same rows, to put a score in context."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC, SVR

from nearkin.report.diagnosis import sample_of
from nearkin.tables.results import amount_scores, class_scores

# The SVM's time grows with the square of its rows.
MOST_ROWS = {"RBF SVM": 8_000, "Random forest": 100_000}
MOST_TEST_ROWS = 20_000
FEWEST_ROWS = 20
MOST_LEVELS = 100
SVM_FOLDS = 3


class Comparison(NamedTuple):
    """Scores on one split of the stored rows.

    Attributes
    ----------
    scores : dict
        The scores of nearkin and of each rival, by name.
    baseline : dict
    train_ids, test_ids : ndarray
    """

    scores: dict[str, dict[str, float]]
    baseline: dict[str, float]
    train_ids: NDArray[Any]
    test_ids: NDArray[Any]


def compared(model: Any, stored: pl.DataFrame, progress: Callable[[str, float | None], None]) -> Comparison:
    if len(stored) < FEWEST_ROWS:
        raise ValueError(f"a comparison needs at least {FEWEST_ROWS} stored rows")
    schema, targets = model.schema_, model.targets_
    order = np.random.default_rng(0).permutation(len(stored))
    if schema.time:
        order = order[np.argsort(stored[schema.time].to_numpy()[order], kind="stable")]
    train, test = np.split(order, [len(order) * 3 // 4])
    test = test[sample_of(len(test), MOST_TEST_ROWS)]

    # The model in hand has seen the test rows, so a fresh one stands in for it.
    settings = {name: getattr(model, name) for name in inspect.signature(type(model)).parameters}
    settings |= {"kinds": {name: schema.kinds[name] for name in stored.columns}, "progress": progress}
    settings |= {"id_column": None, "same": schema.same, "time": schema.time}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # about the data, which the report itself covers
        fresh = type(model)(**settings).fit(stored[train], targets[train])
        own = fresh.evaluate(stored[test], targets[test])
        answers = _rival_answers(stored[train], targets[train], stored[test], own.classes, progress)
    scores = {"nearkin": own.scores}
    for name, answer in answers.items():
        if own.classes is None:
            scores[name] = amount_scores(own.targets, answer)
        else:
            scores[name] = class_scores(own.targets[:, None] == own.classes, answer)
    return Comparison(scores, own.baseline, model.ids_[train], model.ids_[test])


def _rival_answers(
    train: pl.DataFrame,
    targets: NDArray[Any],
    test: pl.DataFrame,
    classes: NDArray[Any] | None,
    progress: Callable[[str, float | None], None],
) -> dict[str, NDArray[np.float64]]:
    """Each rival's amounts, or its probabilities of `classes`, for the test rows."""
    known, unknown = _encoded(train, test)
    outcomes = targets if classes is None else np.searchsorted(classes, targets)
    answers = {}
    for name, rival in (_regressors() if classes is None else _classifiers()).items():
        progress(f"comparing: {name}", None)
        rows = sample_of(len(known), MOST_ROWS.get(name, len(known)))
        title = name if len(rows) == len(known) else f"{name} (on {len(rows):,} rows)"
        if classes is None:
            answers[title] = rival.fit(known[rows], outcomes[rows]).predict(unknown)
            continue
        if name == "RBF SVM":  # its probabilities come from folds, each of which needs every class
            rows = rows[np.bincount(outcomes[rows])[outcomes[rows]] >= SVM_FOLDS]
        if len(np.unique(outcomes[rows])) > 1:
            rival.fit(known[rows], outcomes[rows])
            answers[title] = np.zeros((len(unknown), len(classes)))
            answers[title][:, rival.classes_] = rival.predict_proba(unknown)
    return answers


def _classifiers() -> dict[str, Any]:
    return {
        "Logistic regression": LogisticRegression(max_iter=2_000),
        "RBF SVM": CalibratedClassifierCV(SVC(), cv=StratifiedKFold(SVM_FOLDS), ensemble=False),
        "Random forest": RandomForestClassifier(300, random_state=0, n_jobs=-1),
    }


def _regressors() -> dict[str, Any]:
    return {
        "Ridge regression": RidgeCV(np.logspace(-3, 4, 15)),
        "RBF SVM": TransformedTargetRegressor(SVR(), transformer=StandardScaler()),
        "Random forest": RandomForestRegressor(300, max_features=1 / 3, random_state=0, n_jobs=-1),
    }


def _encoded(*frames: pl.DataFrame) -> list[NDArray[np.float64]]:
    """Scaled numbers with blanks filled and flagged, and one-hot categories. The first frame sets both."""
    words = pl.col(pl.String).str.to_lowercase().fill_null("")
    plain = [frame.with_columns(words, pl.col(pl.Datetime).dt.epoch("s").cast(float)) for frame in frames]
    numbers = make_pipeline(
        SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True), StandardScaler()
    )
    levels = OneHotEncoder(
        handle_unknown="infrequent_if_exist", max_categories=MOST_LEVELS, sparse_output=False
    )
    text = [name for name, dtype in plain[0].schema.items() if dtype == pl.String]
    encoder = ColumnTransformer([("text", levels, text)], remainder=numbers).fit(plain[0])
    return [encoder.transform(frame) for frame in plain]
