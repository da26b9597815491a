from nearkin.cli.options import AsJson, ModelFile
from nearkin.cli.terminal import say, say_json


def info(model_file: ModelFile, as_json: AsJson = False) -> None:
    """Show what a model holds: its rows, columns, settings and scores."""
    from nearkin.cli.models import open_model
    from nearkin.cli.summaries import describe_scores, paragraph, scores_as_data
    from nearkin.explanations.wording import aligned, percent
    from nearkin.files.expected import classifies
    from nearkin.report.scores import describe_model

    model = open_model(model_file)
    schema, shares = model.schema_, model.importances_
    columns = sorted(schema.columns, key=lambda column: -shares.get(column.name, -1))
    if as_json:
        say_json(
            {
                "target": model.target_name_,
                "classes": model.classes_.tolist() if classifies(model) else None,
                "rows": model.n_rows_,
                "n_neighbors": model.n_neighbors_,
                "metric": model.metric if model.plain else "learned",
                **{role: getattr(schema, role) for role in ("id_column", "same", "time")},
                "columns": [
                    {"name": name, "kind": kind, "reason": reason or None, "importance": shares.get(name)}
                    for name, kind, reason, *_ in columns
                ],
                "held_out": scores_as_data(model.held_out_),
            }
        )
        return
    naming = f"the column {schema.id_column!r}" if schema.id_column else "their number, from 0"
    say(paragraph(f"{describe_model(model)} The file contains those rows, named by {naming}."))
    table = [["Column", "Holds", "Matters"]]
    for name, kind, reason, *_ in columns:
        holds = f"left out: {reason}" if kind == "ignored" else kind
        table.append([name, holds, percent(shares[name]) if name in shares else ""])
    say(f"\n{aligned(table, left=(0, 1))}\n\n{describe_scores(model.held_out_)}")
