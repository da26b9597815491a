"""What `--scheduler` does."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nearkin.cli.index_options import DROPPED, ID_COLUMN
from nearkin.cli.terminal import progress_bar, say, warn

if TYPE_CHECKING:
    from nearkin.files.collection import Layout

Scheduler = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Work on this Dask cluster. The index is then a folder of shards."),
]

_CONNECTING_SECONDS = 10


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """Yield `nearkin.distributed`, with a client of the scheduler as the current one."""
    from nearkin import distributed  # first, since it names the extra if Dask is missing

    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        client = import_module("distributed").Client(address, timeout=_CONNECTING_SECONDS)
    except (OSError, ValueError) as error:
        raise ValueError(f"no Dask scheduler answers at {address}: {error}") from None
    with client:
        if not client.nthreads():
            warn(f"the scheduler at {address} has no workers yet. Waiting for one.")
        try:
            yield distributed
        except distributed.ShardLost as error:
            raise ValueError(str(error)) from None


def index_on_cluster(
    address: str, source: Path, output: Path, layout: "Layout", metric: str | None, settings: dict[str, Any]
) -> None:
    from nearkin.explanations.wording import counted

    if layout.text or layout.ids_file or layout.metadata_file:
        raise ValueError(
            "--text, --ids and --metadata do not go with --scheduler. "
            "Keep the vectors, ids and metadata as columns of Parquet files."
        )
    if output.is_file() or not output.parent.is_dir():
        raise ValueError(f"with --scheduler, the index is a folder, and {output} cannot be one.")
    with connected(address) as distributed, progress_bar() as show:
        show("indexing", None)
        rows = distributed.folders.Folder(source, replace(layout, scratch=None))
        index = distributed.Index(rows, metric or "euclidean", **settings)
        index.notes.update({ID_COLUMN: layout.id_column, DROPPED: list(layout.drop)})
        show("saving", None)
        index.save(output)
    say(
        f"Saved {counted(len(index), 'row')} in {counted(len(index.shards), 'shard')}."
        f"\n\nSearch them with: nearkin search {output} QUERIES --scheduler {address}"
    )


@contextmanager
def searchable(path: Path, address: str | None, device: str) -> Iterator[Any]:
    """Yield the index that a file holds or, on a cluster, a folder."""
    from nearkin.cli.saved import open_index

    if address is None:
        if path.is_dir():
            raise ValueError(
                f"{path} is a folder. If it is a sharded index, name its cluster with --scheduler."
            )
        index = open_index(path)
        yield index if device == "cpu" else index.to(device)
    elif device != "cpu":
        raise ValueError("--device does not go with --scheduler.")
    else:
        with connected(address) as distributed:
            yield distributed.load(path)
