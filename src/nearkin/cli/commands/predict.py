from typing import Annotated

import typer

from nearkin.cli.options import Level, ModelFile, ResultFormat, Results, TableFile, reads_a_table
from nearkin.cli.terminal import progress_bar
from nearkin.files.options import ReadOptions


@reads_a_table
def predict(
    model_file: ModelFile,
    table: TableFile,
    output: Results = None,
    format: ResultFormat = None,
    level: Level = 0.9,
    sets: Annotated[
        bool, typer.Option("--sets", help="Add a shortlist of possible classes; see --level.")
    ] = False,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Copy this column to the output. Repeatable.")
    ] = None,
    *,
    reading: ReadOptions,
) -> None:
    """Predict each row of a table, with probabilities or a range.

    Rows come out in the order in which they went in. The table can be larger than memory.
    """
    from nearkin.cli.destination import Destination
    from nearkin.cli.saved import open_model, pass_on
    from nearkin.files.expected import reader_for
    from nearkin.files.predictions import Predictions

    destination = Destination(output, format, model_file, table)
    model = open_model(model_file)
    reader = reader_for(model, table, reading, also=keep or ())
    predictions = Predictions(model, level, sets, keep or [])
    with progress_bar(wanted=not destination.is_terminal) as show:
        destination.write(predictions.of(reader, show))
    pass_on(predictions.notices())
