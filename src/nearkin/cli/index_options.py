"""Options that the commands on vector indexes share."""

from pathlib import Path
from typing import Annotated

import typer

# Keys of `Index.notes`, by which `add` reads a file as `index` did.
ID_COLUMN, DROPPED = "id_column", "dropped_columns"

VectorColumn = Annotated[
    str | None,
    typer.Option("--vectors", metavar="NAME", help="The column or array of vectors, if there are several."),
]
IdsFile = Annotated[
    Path | None, typer.Option("--ids", metavar="FILE", help="An id for each vector: one a line, or a .npy.")
]
MetadataFile = Annotated[
    Path | None,
    typer.Option(
        "--metadata", metavar="TABLE", help="For an array file: a table with a row for each vector."
    ),
]
TextColumn = Annotated[
    str | None, typer.Option("--text", metavar="COLUMN", help="The column of text to embed.")
]
MovedModel = Annotated[
    str | None,
    typer.Option("--model", metavar="NAME", help="Where to find an index's text model, if it moved."),
]
Where = Annotated[
    list[str] | None,
    typer.Option(
        "--where", metavar="CONDITION", help="Only rows with, say, language=en or 'year>=2020'. Repeatable."
    ),
]
