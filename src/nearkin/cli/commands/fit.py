from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from nearkin.cli.options import (
    Algorithm,
    Recall,
    ReducedWidth,
    Reduction,
    TableFile,
    check_output,
    count,
    reads_a_table,
)
from nearkin.cli.terminal import progress_bar, say
from nearkin.files.options import Kind, ReadOptions

if TYPE_CHECKING:
    import polars as pl

# A target of whole numbers with no more values than this is taken to name classes.
MOST_NUMBERED_CLASSES = 10


def _column(description: str, *names: str) -> object:
    return typer.Option(*names, metavar="COLUMN", help=description)


@reads_a_table
def fit(
    table: TableFile,
    target: Annotated[str, _column("The column to predict.", "--target", "-t")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="MODEL", help="Where to save the model.")],
    id_column: Annotated[str | None, _column("The column that names each row.", "--id")] = None,
    task: Annotated[
        Literal["classify", "regress"] | None,
        typer.Option(help="Predict a class or an amount. By default, the target's values decide."),
    ] = None,
    same: Annotated[str | None, _column("Take neighbours only from rows with the same value here.")] = None,
    time: Annotated[str | None, _column("Never use a later case to predict an earlier one.")] = None,
    drop: Annotated[list[str] | None, _column("Neither use nor store this column. Repeatable.")] = None,
    category: Annotated[list[str] | None, _column("Read this column as categories. Repeatable.")] = None,
    number: Annotated[list[str] | None, _column("Read this column as numbers. Repeatable.")] = None,
    date: Annotated[list[str] | None, _column("Read this column as dates. Repeatable.")] = None,
    balanced: Annotated[
        bool, typer.Option("--balanced", help="Let rare classes count as much as common ones.")
    ] = False,
    plain: Annotated[
        bool, typer.Option("--plain", help="Scale the columns instead of learning a distance.")
    ] = False,
    k: Annotated[int | None, count("How many neighbours vote. By default, the best.", "-k")] = None,
    metric: Annotated[str, typer.Option(metavar="NAME", help="The distance, with --plain.")] = "euclidean",
    sample: Annotated[
        int | None, count("Keep only this many random rows; the table may exceed memory.")
    ] = None,
    recall: Recall = None,
    algorithm: Algorithm = "auto",
    reduction: Reduction = None,
    reduced_width: ReducedWidth = None,
    seed: Annotated[
        int, typer.Option(min=0, metavar="N", help="Decides which rows are sampled and held out.")
    ] = 0,
    *,
    reading: ReadOptions,
) -> None:
    """Learn from past cases, and save the model.

    It shows how each column was read, and the score on held-out rows. The model file contains the rows
    of TABLE.
    """
    from nearkin.cli.summaries import describe_fit
    from nearkin.files.errors import about
    from nearkin.files.reading import TableReader
    from nearkin.tables import TableClassifier, TableRegressor

    check_output(output, table)
    kinds = {"category": category, "number": number, "date": date}
    stated = {name: kind for kind, names in kinds.items() for name in names or ()}
    if clash := {target, id_column, same, time}.intersection(drop or ()):
        raise ValueError(f"the column {clash.pop()!r} is needed, so it cannot be dropped.")
    columns: dict[str, Kind | None] = dict.fromkeys([target, *(drop or ()), *filter(None, [time])])
    columns |= dict.fromkeys([*filter(None, [id_column, same]), *(category or ())], "text")
    columns |= dict.fromkeys([*(number or ()), *[target] * (task == "regress")], "number")
    columns |= dict.fromkeys(date or (), "date")
    if stated.pop(target, None) == "category":
        task = "classify"

    with progress_bar() as show:
        show("reading", None)
        reader = TableReader(table, columns, reading, skip=drop or (), others=True)
        rows, numbers = reader.sample(sample, seed) if sample else (reader.read(), None)
        rows, target = rows.rename(reader.spelling), reader.spelling(target)
        settings: dict[str, Any] = {
            "id_column": id_column,
            "same": same,
            "time": time,
            "kinds": stated,
            "plain": plain,
        }
        settings |= {"n_neighbors": k, "metric": metric, "random_state": seed, "progress": show}
        settings |= {"algorithm": algorithm, "recall": recall}
        settings |= {"reduction": reduction, "reduced_width": reduced_width}
        with about(reader.name):
            if (task or _task_for(rows[target])) == "classify":
                rows = rows.with_columns(_as_labels(rows[target]))
                model = TableClassifier(**settings, class_weight="balanced" if balanced else None)
            elif balanced:
                raise ValueError(
                    f"{target!r} holds amounts, and --balanced is for classes. Pass --task classify."
                )
            else:
                model = TableRegressor(**settings)
            model.fit_sample(rows, target, numbers)
    model.save(output)
    say(f"{describe_fit(model)}\n\nSaved {output}")


def _task_for(target: "pl.Series") -> str:
    if target.dtype.is_temporal():
        raise ValueError(
            f"the target {target.name!r} holds dates. Predict a number, such as a count of days."
        )
    if not target.dtype.is_numeric():
        return "classify"
    values = target.drop_nulls().unique()
    repeated = 2 * len(values) <= target.count()
    return (
        "classify"
        if len(values) <= MOST_NUMBERED_CLASSES and repeated and (values % 1 == 0).all()
        else "regress"
    )


def _as_labels(target: "pl.Series") -> "pl.Series":
    if not target.dtype.is_numeric():
        return target.cast(str)
    return target.cast(int) if (target % 1 == 0).all() else target.cast(str)
