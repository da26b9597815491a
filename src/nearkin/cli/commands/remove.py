from typing import Annotated

import typer

from nearkin.cli.index_options import Where
from nearkin.cli.options import SavedFile
from nearkin.cli.terminal import progress_bar, say
from nearkin.explanations.wording import counted


def remove(
    file: SavedFile,
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="ID...", help="Ids, or row numbers if there are no ids.")
    ] = None,
    where: Where = None,
) -> None:
    """Erase rows from a model or an index.

    If any of the ids is not stored, nothing changes. An index also takes --where in place of ids.
    """
    from nearkin.cli.saved import editing, is_index, row_count
    from nearkin.files.errors import about

    if bool(ids) == bool(where):
        raise ValueError("name the rows to erase: either by their ids or, in an index, with --where.")
    with progress_bar() as show, editing(file) as saved, about(file):
        show("erasing", None)
        before = row_count(saved)
        if is_index(saved):
            from nearkin.cli.index_edits import remove_from_index

            remove_from_index(saved, ids or (), where or ())
        elif where:
            raise ValueError("--where is for a vector index. Name a model's rows by their ids.")
        else:
            saved.remove(ids)
    left = row_count(saved)
    say(f"Erased {counted(before - left, 'row')} from {file}, which now holds {left:,}.")
    if not is_index(saved):
        say(f"What the distance learned from erased rows stays until you run: nearkin refit {file}")
