from typing import Annotated

from nearkin.cli.options import AsJson, SavedFile, count
from nearkin.cli.terminal import progress_bar, say, say_json


def info(
    file: SavedFile,
    as_json: AsJson = False,
    k: Annotated[int, count("For an index: the k to measure recall at.", "-k")] = 10,
) -> None:
    """Show what a model or an index holds, and how good it is.

    For a model: its rows, columns and held-out scores. For an approximate index: recall against speed.
    """
    from nearkin.cli.index_summaries import describe_curve, describe_index, index_as_data
    from nearkin.cli.saved import is_index, open_saved
    from nearkin.cli.summaries import describe_in_full, model_as_data

    saved = open_saved(file)
    if not is_index(saved):
        if as_json:
            say_json(model_as_data(saved))
        else:
            say(describe_in_full(saved))
        return
    with progress_bar() as show:
        show("measuring recall and speed", None)
        k = min(k, len(saved))
        curve = saved.recall_curve(k) if k and saved.recall else []
    if as_json:
        say_json(index_as_data(saved, curve))
    else:
        say(describe_index(saved, file) + (f"\n\n{describe_curve(curve, k)}" if curve else ""))
