from typing import Annotated

import typer

from nearkin.cli.options import ModelFile, TableFile, Target, reads_a_table
from nearkin.cli.terminal import say
from nearkin.explanations.wording import counted
from nearkin.files.options import ReadOptions


@reads_a_table
def add(
    model_file: ModelFile,
    table: TableFile,
    target: Target = None,
    numbered_by: Annotated[
        str | None,
        typer.Option(
            "--id",
            metavar="COLUMN",
            help="For a model without ids: the column with the numbers of the rows to correct.",
        ),
    ] = None,
    *,
    reading: ReadOptions,
) -> None:
    """Store more cases, or correct stored ones by id.

    A row whose id is stored replaces that row. To correct a few cells, give just the id and the columns that
    change; a blank then keeps the stored value. The cases vote at once, and 'nearkin refit' relearns the
    distance.
    """
    from nearkin.cli.corrections import completed
    from nearkin.cli.models import editing, target_of
    from nearkin.files.errors import about
    from nearkin.files.expected import reader_for

    with editing(model_file) as model:
        target, own_id = target_of(model, target), model.schema_.id_column
        if own_id and numbered_by not in (None, own_id):
            raise ValueError(f"the rows of {model_file} are named by {own_id!r}, so --id is not needed.")
        id_column = own_id or numbered_by
        reader = reader_for(
            model,
            table,
            reading,
            target=target,
            also=filter(None, [id_column]),
            left_out=True,
            partial=bool(id_column),
        )
        rows, before = reader.read(), model.n_rows_
        with about(reader.name):
            if id_column:
                rows = completed(model, rows, id_column, target, reader.unread)
            model.add(rows, target)
            skipped = sum(len(notice.rows) for notice in model.notices_ if notice.kind == "blank_labels")
            if numbered_by and not own_id:
                model.remove(rows[numbered_by])
    added = model.n_rows_ - before
    corrected = len(rows) - skipped - added
    say(
        f"Added {counted(added, 'row')} and corrected {corrected:,}. "
        f"{model_file} now holds {model.n_rows_:,}."
    )
    if numbered_by and not own_id:
        say(f"The corrected rows have new numbers, from {model.ids_[-corrected]}.")
