import sys
from pathlib import Path
from typing import Annotated

import typer

from nearkin.cli.options import Level, ModelFile, TableFile, check_output, reads_a_table
from nearkin.cli.terminal import progress_bar, say
from nearkin.files.options import Format, ReadOptions


@reads_a_table
def predict(
    model_file: ModelFile,
    table: TableFile,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="A .csv, .tsv, .jsonl or .parquet file to write."
        ),
    ] = None,
    format: Annotated[Format | None, typer.Option(help="By default, from the output's name, or CSV.")] = None,
    level: Level = 0.9,
    sets: Annotated[
        bool, typer.Option("--sets", help="Add the classes that cannot be ruled out at --level.")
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
    import io

    from nearkin.cli.models import open_model, pass_on, reader_for
    from nearkin.cli.predictions import Predictions
    from nearkin.files.writing import format_of, write_table
    from nearkin.storage import replacing

    output = None if str(output) in ("-", "/dev/stdout") else output
    check_output(output, model_file, table)
    format = format or (format_of(output) if output else "csv")
    to_terminal = output is None and sys.stdout.isatty()
    if to_terminal and format == "parquet":
        raise ValueError("Parquet is not for a terminal. Name a file with -o.")
    model = open_model(model_file)
    reader = reader_for(model, table, reading, also=keep or ())
    predictions = Predictions(model, level, sets, keep or [])
    with progress_bar(wanted=not to_terminal) as show:
        blocks = predictions.of(reader, show)
        if output:
            with replacing(output) as file:
                write_table(blocks, file, format)
        elif to_terminal:
            for number, block in enumerate(blocks):
                write_table([block], text := io.BytesIO(), format, header=number == 0)
                say(text.getvalue().decode().removesuffix("\n"))
        else:
            write_table(blocks, sys.stdout.buffer, format)
    pass_on(predictions.notices())
