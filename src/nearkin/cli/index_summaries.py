"""What an index holds, and how it searches."""

from pathlib import Path
from typing import Any

from nearkin.cli.index_options import ID_COLUMN
from nearkin.explanations.wording import aligned, series
from nearkin.text import has_text, text_column, text_model


def describe_index(index: Any, path: Path) -> str:
    facts = {"Rows": f"{len(index):,} of width {index.width:,}", "Metric": index.metric}
    if has_text(index):
        facts["Text"] = f"column {text_column(index)!r}, embedded by {text_model(index)}"
    facts["Ids"] = "text" if index.id_type is str else "integers"
    if id_column := index.notes.get(ID_COLUMN):
        facts["Ids"] += f", from column {id_column!r}"
    if index.columns:
        facts["Metadata"] = series([f"{name} ({kind})" for name, kind in index.column_kinds.items()], 12)
    if index.recall is None:
        facts["Search"] = "exact"
    elif (plan := index.plan).recall is None:
        facts["Search"] = f"exact: {plan.reason}"
    else:
        facts["Search"] = f"{plan.algorithm} at effort {plan.effort:,}"
        facts["Recall"] = f"{plan.recall:.3f} measured at k={plan.k}, for the {index.recall:g} asked"
    facts["File"] = f"{path}, {max(0.1, path.stat().st_size / 1e6):,.1f} MB"
    return aligned(list(facts.items()), left=(0, 1))


def describe_curve(curve: list[Any], k: int) -> str:
    rows = [[f"{effort:,}", f"{recall:.3f}", f"{speed:,.0f}"] for effort, recall, speed in curve]
    table = aligned([["Effort", "Recall", "Queries a second"], *rows], left=())
    return f"At k={k}, on this machine. Choose a row with 'nearkin search --effort'.\n{table}"


def index_as_data(index: Any, curve: list[Any]) -> dict[str, Any]:
    return {
        "rows": len(index),
        "width": index.width,
        "metric": index.metric,
        "columns": index.column_kinds,
        "id_column": index.notes.get(ID_COLUMN),
        "text_column": text_column(index),
        "text_model": text_model(index),
        "recall": index.recall,
        "plan": index.plan._asdict(),
        "curve": [point._asdict() for point in curve],
    }
