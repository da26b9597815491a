from typing import Annotated

import typer

from nearkin.cli.options import ModelFile
from nearkin.cli.terminal import say
from nearkin.explanations.wording import counted


def remove(
    model_file: ModelFile,
    ids: Annotated[
        list[str], typer.Argument(metavar="ID...", help="Ids, or row numbers if there are no ids.")
    ],
) -> None:
    """Erase stored cases from the model file.

    If any of the ids is not stored, nothing changes.
    """
    from nearkin.cli.models import editing
    from nearkin.files.errors import about

    with editing(model_file) as model, about(model_file):
        before = model.n_rows_
        model.remove(ids)
    erased = counted(before - model.n_rows_, "row")
    say(f"Erased {erased} from {model_file}, which now holds {model.n_rows_:,}.")
    say(f"What the distance learned from erased rows stays until you run: nearkin refit {model_file}")
