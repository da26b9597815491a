from pathlib import Path
from typing import Annotated

import typer

from nearkin.cli.index_options import IdsFile, MetadataFile, MovedModel, TextColumn, VectorColumn
from nearkin.cli.options import SavedFile, Target, reads_a_table
from nearkin.cli.terminal import progress_bar, say
from nearkin.files.options import ReadOptions


@reads_a_table
def add(
    file: SavedFile,
    rows: Annotated[
        Path,
        typer.Argument(metavar="ROWS", help="A table, or for an index, any file that 'nearkin index' takes."),
    ],
    target: Target = None,
    id_column: Annotated[
        str | None,
        typer.Option(
            "--id",
            metavar="COLUMN",
            help="The column of ids. For a model without ids: of the numbers of the rows to correct.",
        ),
    ] = None,
    ids: IdsFile = None,
    metadata: MetadataFile = None,
    vectors: VectorColumn = None,
    text: TextColumn = None,
    model: MovedModel = None,
    *,
    reading: ReadOptions,
) -> None:
    """Store more rows in a model or an index, or correct stored ones.

    A row whose id is stored replaces that row. To correct a few cells of a model, give just the id and the
    columns that change; a blank then keeps the stored value. The cases vote at once, and 'nearkin refit'
    relearns the distance.
    """
    from nearkin.cli.saved import editing, is_index, row_count

    with progress_bar() as show, editing(file) as saved:
        show("reading", None)
        if is_index(saved):
            from nearkin.cli.index_edits import add_to_index
            from nearkin.files.collection import Layout

            if target:
                raise ValueError(f"--target is for a model, and {file} holds a vector index.")
            layout = Layout(
                text, vectors, id_column, ids_file=ids, metadata_file=metadata, scratch=file.parent
            )
            done = add_to_index(saved, rows, layout, model, reading, show)
        else:
            from nearkin.cli.model_edits import add_to_model

            if ids or metadata or vectors or text or model:
                raise ValueError(f"{file} holds a model of a table, which takes only --target and --id.")
            done = add_to_model(saved, rows, target, id_column, reading)
        show("saving", None)
    say(f"{done} {file} now holds {row_count(saved):,}.")
