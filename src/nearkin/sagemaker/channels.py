"""A training job's folder: its settings, and the labelled rows of each channel."""

import io
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nearkin.files.errors import about
from nearkin.sagemaker.hyperparameters import Hyperparameters
from nearkin.sagemaker.recordio import MAGIC, RECORDIO, record_blocks
from nearkin.server.calls import CSV, MediaType
from nearkin.server.vectors import Vectors, csv_blocks, rows_at_once

_PIPE_WAIT_SECONDS = 60


def read_config(root: Path, name: str, *, required: bool = False) -> dict[str, Any]:
    path = root / "input" / "config" / name
    if not (required or path.exists()):
        return {}
    with about(path):
        config = json.loads(path.read_bytes())
        if not isinstance(config, dict):
            raise ValueError("this must be a JSON object.")
    return config


class Channel:
    """A folder of files or, in Pipe mode, a named pipe."""

    def __init__(self, root: Path, name: str) -> None:
        config = read_config(root, "inputdataconfig.json").get(name)
        if not isinstance(config, dict | None):
            raise ValueError(f"inputdataconfig.json must have an object for the channel {name!r}.")
        self.name, self._folder = name, root / "input" / "data" / name
        self.exists = config is not None or self._folder.is_dir()
        config = config or {}
        self.is_sharded = config.get("S3DistributionType") == "ShardedByS3Key"
        self._is_piped = config.get("TrainingInputMode") == "Pipe"
        self._type = MediaType.of(str(config.get("ContentType") or ""))
        if self._type.name not in ("", CSV, RECORDIO):
            raise ValueError(
                f"the ContentType of the channel {name!r} must be {CSV} or {RECORDIO}, not {self._type.name}."
            )
        if self._type.parameters.get("label_size", "1") != "1":
            raise ValueError(f"the channel {name!r} needs label_size=1: k-NN learns from one label a row.")

    def blocks(self, settings: Hyperparameters) -> Iterator[Vectors]:
        """Blocks of rows, each row a label and then its features."""
        is_empty = True
        for path in self._paths():
            with path.open("rb") as stream, about(path):
                for block in self._blocks_in(stream, settings):
                    is_empty = False
                    yield block
        if is_empty:
            raise ValueError(f"the channel {self.name!r} has no rows in {self._folder}.")

    def _blocks_in(self, stream: io.BufferedReader, settings: Hyperparameters) -> Iterator[Vectors]:
        width = settings.feature_dim
        rows = min(settings.mini_batch_size, rows_at_once(width))
        if self._type.name == RECORDIO or (not self._type.name and stream.peek(4).startswith(MAGIC)):
            yield from record_blocks(stream, width, rows, labelled=True)
            return
        with self._type.decoding(stream) as text:
            yield from csv_blocks(text, 1 + width, rows, f"the label and feature_dim make {1 + width:,}")

    def _paths(self) -> list[Path]:
        if self._is_piped:
            pipe, deadline = self._folder.with_name(f"{self.name}_0"), time.monotonic() + _PIPE_WAIT_SECONDS
            while (
                not pipe.exists() and time.monotonic() < deadline
            ):  # the platform may make it after we start
                time.sleep(0.1)
            return [pipe]
        paths = []
        for folder, folders, files in os.walk(self._folder, onerror=_raise, followlinks=True):
            folders[:] = [name for name in folders if not name.startswith(".")]
            paths += [Path(folder, name) for name in files if not name.startswith(".")]
        return sorted(paths)


def _raise(error: OSError) -> None:
    """A folder that cannot be read must not leave its rows out unnoticed."""
    raise error
