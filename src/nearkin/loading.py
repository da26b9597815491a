"""Opening a saved model or index."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from nearkin import storage

# A file can name nothing but these.
_HOMES = {"Index": "nearkin.index", "AutoClassifier": "nearkin.tables", "AutoRegressor": "nearkin.tables"}


def load(path: str | os.PathLike[str]) -> Any:
    """Open a file written by `save`. No code in the file is run.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    Index, AutoClassifier or AutoRegressor
        Whichever was saved. A folder is a `nearkin.distributed.Index`, and needs a Dask client.

    Raises
    ------
    ValueError
        If the file is not a nearkin file, is damaged, or needs a later release.
    """
    if (Path(path).expanduser() / "manifest.nearkin").is_file():
        return import_module("nearkin.distributed").load(path)
    kind, state = storage.read(path)
    if kind not in _HOMES:
        raise storage.FileError(
            f"{os.fspath(path)} holds a {kind!r}, which needs a later nearkin; upgrade to open it"
        )
    saved_class = getattr(import_module(_HOMES[kind]), kind)
    with storage.refusing(path):
        return saved_class._from_state(state)


@contextmanager
def edit(path: str | os.PathLike[str]) -> Iterator[Any]:
    """Load a file, and save it again if the block ends without an error.

    Other edits and saves of the same file wait their turn, so no update is lost.

    Parameters
    ----------
    path : str or path-like

    Yields
    ------
    Index, AutoClassifier or AutoRegressor
    """
    with storage.locked(path):
        loaded = load(path)
        yield loaded
        loaded.save(path)
