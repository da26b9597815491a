"""A model and its scores, as text for the terminal and as data for JSON."""

import textwrap
from typing import Any

from nearkin.explanations.record import plain
from nearkin.explanations.wording import aligned, counted, one_line, percent, series
from nearkin.report.scores import describe_model, describe_uncertainty, recall_table, score_table

WIDTH = 100
MOST_CLASSES = 12


def paragraph(text: str) -> str:
    return textwrap.fill(one_line(text), WIDTH)


def describe_fit(model: Any) -> str:
    by_kind: dict[str, list[str]] = {}
    for name, kind in model.schema_.kinds.items():
        by_kind.setdefault(kind, []).append(name)
    titles = {"number": "Numbers", "date": "Dates", "category": "Categories", "ignored": "Left out"}
    columns = [
        paragraph(f"{titles[kind]}: {series(by_kind[kind], 10)}") for kind in titles if kind in by_kind
    ]
    weightiest = [f"{name} ({percent(share)})" for name, share in list(model.importances_.items())[:5]]
    columns.append(paragraph(f"What matters most: {series(weightiest)}"))
    parts = [
        paragraph(describe_model(model)),
        "\n".join(columns),
        describe_scores(model.held_out_),
    ]
    return "\n\n".join(parts)


def _by_importance(model: Any) -> list[Any]:
    return sorted(model.schema_.columns, key=lambda column: -model.importances_.get(column.name, -1))


def describe_in_full(model: Any) -> str:
    id_column, shares = model.schema_.id_column, model.importances_
    naming = f"the column {id_column!r}" if id_column else "their number, from 0"
    table = [["Column", "Holds", "Matters"]]
    for name, kind, reason, *_ in _by_importance(model):
        holds = f"left out: {reason}" if kind == "ignored" else kind
        table.append([name, holds, percent(shares[name]) if name in shares else ""])
    opening = paragraph(f"{describe_model(model)} The file contains those rows, named by {naming}.")
    return f"{opening}\n\n{aligned(table, left=(0, 1))}\n\n{describe_scores(model.held_out_)}"


def model_as_data(model: Any) -> dict[str, Any]:
    return {
        "target": model.target_name_,
        "classes": model.classes_.tolist() if hasattr(model, "classes_") else None,
        "rows": model.n_rows_,
        "n_neighbors": model.n_neighbors_,
        "metric": model.metric if model.plain else "learned",
        **{role: getattr(model.schema_, role) for role in ("id_column", "same", "time")},
        "columns": [
            {"name": name, "kind": kind, "reason": reason or None, "importance": model.importances_.get(name)}
            for name, kind, reason, *_ in _by_importance(model)
        ],
        "held_out": scores_as_data(model.held_out_),
    }


def describe_scores(evaluation: Any, held_out: bool = True) -> str:
    if not len(evaluation.targets):
        return "No held-out row is left to score. Run 'nearkin refit'."
    scores = aligned(score_table({"nearkin": evaluation.scores}, evaluation.baseline))
    rows = counted(len(evaluation.targets), "held-out row" if held_out else "row")
    text = f"On {rows}:\n{scores}\n{paragraph(describe_uncertainty(evaluation, held_out))}"
    if evaluation.classes is None:
        return text
    header, *classes = recall_table(evaluation)
    if len(classes) <= MOST_CLASSES:
        return f"{text}\n\n{aligned([header, *classes])}"
    recalls = list(evaluation.recall.values())
    worst = sorted(range(len(classes)), key=recalls.__getitem__)[:MOST_CLASSES]
    table = aligned([header, *(classes[at] for at in worst)])
    return f"{text}\n\nThe {MOST_CLASSES} hardest of {len(classes):,} classes:\n{table}"


def scores_as_data(evaluation: Any) -> Any:
    if not len(evaluation.targets):
        return None
    data = {name: getattr(evaluation, name) for name in ("scores", "baseline", "coverage")}
    if evaluation.classes is not None:
        data |= {"classes": evaluation.classes.tolist(), "confusion": evaluation.confusion.tolist()}
        data["recall"] = evaluation.recall
    return plain({"rows": len(evaluation.targets), **data})
