"""Scores, as the page and the terminal both show them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from nearkin.explanations.wording import amount, counted, percent, spelled

NAMES = {
    "accuracy": "Accuracy",
    "roc_auc": "ROC AUC",
    "brier": "Brier score",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
}


def _shown(key: str, score: float) -> str:
    if not math.isfinite(score):
        return "n/a"
    if key in ("rmse", "mae"):
        return amount(score)
    return f"{score:.1%}" if key == "accuracy" else f"{score:z.3f}"


def score_table(models: Mapping[str, Mapping[str, float]], baseline: Mapping[str, float]) -> list[list[str]]:
    """A header, then a row for each model and one for the baseline."""
    keys = [key for key in NAMES if key in baseline]
    rows = {**models, "Always the commonest class" if "accuracy" in keys else "Always the mean": baseline}
    return [
        ["", *(NAMES[key] for key in keys)],
        *([name, *(_shown(key, scores[key]) for key in keys)] for name, scores in rows.items()),
    ]


def recall_table(evaluation: Any) -> list[list[str]]:
    """For each class, the share of its rows that were found, and of its predictions that were right."""
    counts = evaluation.confusion
    rows = [["Class", "Rows", "Recall", "Precision"]]
    for name, hits, actual, predicted in zip(
        evaluation.classes, counts.diagonal(), counts.sum(axis=1), counts.sum(axis=0), strict=True
    ):
        if actual:
            precision = percent(hits / predicted) if predicted else "n/a"
            rows.append([spelled(name), f"{actual:,}", percent(hits / actual), precision])
    return rows


def describe_uncertainty(evaluation: Any, held_out: bool) -> str:
    """How wide the 90% answers are. Held-out rows set that width, so only other rows can test it."""
    if evaluation.classes is not None:
        alone = (evaluation.assessment.members(0.9).sum(axis=1) == 1).mean()
        text = (
            f"For {percent(alone)} of the rows, a shortlist that is right 90% of the time has just one class."
        )
    elif math.isfinite(width := float(np.median(np.diff(evaluation.assessment.intervals(0.9))))):
        text = f"A typical 90% range is the prediction plus or minus {amount(width / 2, 3)}."
    else:
        return "There are too few rows to give 90% ranges."
    return (
        text if held_out else f"{text} The truth was covered in {percent(evaluation.coverage)} of the rows."
    )


def describe_model(model: Any) -> str:
    schema = model.schema_
    what = f"one of {len(model.classes_):,} classes" if hasattr(model, "classes_") else "an amount"
    distance = f"{model.metric} distance on scaled columns" if model.plain else "a learned distance"
    limits = [f" with the same {schema.same!r}"] * bool(schema.same)
    limits += [f" with no later {schema.time!r}"] * bool(schema.time)
    return (
        f"Predicts {repr(model.target_name_) if model.target_name_ else 'the outcome'}, {what}, from "
        f"{counted(model.n_rows_, 'stored row')} and {counted(len(schema.used), 'column')}. "
        f"The vote is of the nearest {counted(model.n_neighbors_, 'row')}{' and'.join(limits)}, "
        f"by {distance}."
    )
