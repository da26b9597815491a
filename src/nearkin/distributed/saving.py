"""A saved index is a folder: two files for each shard, and a manifest that names them.

A save writes shards under new names and then replaces the manifest, so the folder is always one whole index.
"""

import errno
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from distributed import wait

from nearkin import storage
from nearkin.distributed.cluster import current_client, submit
from nearkin.distributed.shard import Shard, opened
from nearkin.distributed.shards import Shards

MANIFEST = "manifest.nearkin"
_KIND = "ShardedIndex"
_STEM = r"shard-[0-9a-f]{12}-\d+"
_SHARD_FILE = re.compile(rf"\.?({_STEM})\.(nearkin|ids)(\.saving|\.lock)?")
_COUNTERS = {"next_number": int, "next_id": int, "ids_are_numbers": bool}


def save(shards: Shards, notes: dict[str, Any], folder: Path) -> None:
    if folder.is_file():
        raise NotADirectoryError(errno.ENOTDIR, "A distributed index is saved as a folder", str(folder))
    folder.mkdir(exist_ok=True)
    version = uuid4().hex[:12]
    stems = [f"shard-{version}-{number}" for number in range(len(shards.held))]
    saved = {stem: held.summary.checksum for stem, held in zip(stems, shards.held, strict=True)}
    state = {name: getattr(shards, name) for name in _COUNTERS}
    options = {name: value for name, value in shards.options.items() if name != "device"}
    with storage.locked(folder / MANIFEST) as manifest:
        try:
            writes = [
                shards.start(h, Shard.save, folder / s) for h, s in zip(shards.held, stems, strict=True)
            ]
            wait(writes)  # for all of them, so that none is still writing while a failed save is cleared
            shards.gathered(writes)
            if not all((folder / f"{stem}.ids").exists() for stem in stems):
                raise OSError(errno.ENOENT, "The workers and the client must share this folder", str(folder))
            storage.save(manifest, _KIND, {**state, "shards": saved, "options": options, "notes": notes})
        finally:
            # An unreadable manifest may be a later release's, whose shards must stay.
            with suppress(storage.FileError):
                _keep_only(folder, _manifest(folder)["shards"] if manifest.exists() else ())


def _keep_only(folder: Path, stems: Collection[str]) -> None:
    for file in folder.iterdir():
        if (match := _SHARD_FILE.fullmatch(file.name)) and match[1] not in stems:
            file.unlink(missing_ok=True)


def _manifest(folder: Path) -> dict[str, Any]:
    if not (folder / MANIFEST).is_file():
        folder.stat()
        raise storage.FileError(f"{folder} is not a distributed index, which is a folder with a {MANIFEST}")
    kind, state = storage.read(folder / MANIFEST)
    with storage.refusing(folder / MANIFEST):
        types = {**_COUNTERS, "shards": dict, "options": dict, "notes": dict}
        if kind != _KIND or any(type(state[name]) is not expected for name, expected in types.items()):
            raise ValueError("it does not describe shards")
        if not state["shards"] or not all(re.fullmatch(_STEM, stem) for stem in state["shards"]):
            raise ValueError("it names files that are not shards")
    return state


def load(folder: Path) -> tuple[Shards, dict[str, Any]]:
    """The shards, spread over the workers, and the notes."""
    state, client = _manifest(folder), current_client()
    none = Shards(client, state["options"])
    workers = none.workers()
    held = none.summarised(
        [submit(client, "shard", opened, folder / stem, near=next(workers)) for stem in state["shards"]]
    )
    for (stem, checksum), (_, summary) in zip(state["shards"].items(), held, strict=True):
        if summary.checksum != checksum:
            raise storage.FileError(f"{folder / stem}.ids belongs to another index; restore it")
    return Shards(client, state["options"], held, **{name: state[name] for name in _COUNTERS}), state["notes"]
