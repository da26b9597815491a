"""Reading a file that may be damaged or hostile."""

import json
import math
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.storage.layout import (
    ALIGNMENT,
    BLOCK_BYTES,
    JSON_DTYPE,
    MAGIC,
    PREFIX_BYTES,
    RAW_DTYPE,
    VERSION,
    FileError,
    Prefix,
)
from nearkin.threads import run_all, thread_count

# A file up to this size is copied into memory and verified at once; a larger one is mapped.
SMALL_FILE_BYTES = 64 << 20
_BLOCKS_WORTH_THREADS = 32


class Saved(NamedTuple):
    """What a file holds."""

    kind: str
    state: dict[str, Any]


@contextmanager
def refusing(name: str | os.PathLike[str]) -> Iterator[None]:
    """Turn whatever a file's contents break into one clear refusal."""
    try:
        yield
    except FileError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise FileError(f"{os.fspath(name)} is damaged ({reason}); restore it or build it again") from error


class _Body:
    """The bytes of a file's arrays. Each block is verified once, before any of it is handed out."""

    def __init__(self, name: str, data: NDArray[np.uint8], checksums: list[int]) -> None:
        if len(checksums) != -(-len(data) // BLOCK_BYTES):
            raise ValueError("it has the wrong number of checksums")
        self.name, self.data = name, data
        self._checksums = checksums
        self._is_verified = np.zeros(len(checksums), bool)

    def verify(self, blocks: NDArray[np.int64]) -> None:
        waiting = sorted(set(blocks[~self._is_verified[blocks]].tolist()))
        run_all(self._verify, waiting, thread_count(None) if len(waiting) > _BLOCKS_WORTH_THREADS else 1)

    def verified(self, start: int, stop: int) -> NDArray[np.uint8]:
        self.verify(np.arange(start // BLOCK_BYTES, -(-stop // BLOCK_BYTES)))
        return self.data[start:stop]

    def _verify(self, block: int) -> None:
        if (
            zlib.crc32(self.data[block * BLOCK_BYTES : (block + 1) * BLOCK_BYTES].data)
            != self._checksums[block]
        ):
            raise ValueError(f"block {block} fails its checksum")
        self._is_verified[block] = True


class Deferred:
    """An array that stays in its file, and is verified when it is first read."""

    def __init__(self, body: _Body, entry: dict[str, Any]) -> None:
        self._body, self._start, self._bytes = body, entry["start"], entry["bytes"]
        if not RAW_DTYPE.fullmatch(entry["dtype"]):
            raise ValueError("an array has an unknown type")
        self.source, self.is_mapped = body.name, isinstance(body.data, np.memmap)
        self.dtype: np.dtype[Any] = np.dtype(entry["dtype"])
        self.shape: tuple[int, ...] = tuple(entry["shape"])
        if math.prod(self.shape) * self.dtype.itemsize != self._bytes:
            raise ValueError("an array's size and shape disagree")

    def read(self) -> NDArray[Any]:
        """The array, read-only. In a large file it is a memory map."""
        with refusing(self.source):
            data = self._body.verified(self._start, self._start + self._bytes)
            # NumPy trusts these two kinds to hold only valid values.
            if self.dtype.kind == "b" and data.max(initial=0) > 1:
                raise ValueError("a Boolean is neither 0 nor 1")
            if self.dtype.kind == "U" and data.view("<u4").max(initial=0) > sys.maxunicode:
                raise ValueError("some text is not Unicode")
            return self.unverified()

    def unverified(self) -> NDArray[Any]:
        """The array, none of which may reach a user before `verify_rows` has passed it."""
        return self._body.data[self._start : self._start + self._bytes].view(self.dtype).reshape(self.shape)

    def verify_rows(self, rows: NDArray[np.int64]) -> None:
        size = self._bytes // self.shape[0]
        # A byte in every block that a row touches.
        places = rows[:, None] * size + [*range(0, size, BLOCK_BYTES), size - 1]
        with refusing(self.source):
            self._body.verify((self._start + places.ravel()) // BLOCK_BYTES)


def read(path: str | os.PathLike[str]) -> Saved:
    """Read what `save` wrote. Tuples come back as lists, and each `Bulk` as a `Deferred`."""
    name = os.fspath(path)
    with Path(path).expanduser().open("rb") as file, refusing(name):
        packed = file.read(PREFIX_BYTES)
        if not packed.startswith(MAGIC):
            raise FileError(f"{name} is not a nearkin file")
        prefix = Prefix.unpack(packed)
        if prefix.version > VERSION:
            raise FileError(
                f"{name} was saved by a later nearkin (format {prefix.version}); upgrade to open it"
            )
        size, expected = os.fstat(file.fileno()).st_size, prefix.header_start + prefix.header_bytes
        if size != expected or prefix.header_start < PREFIX_BYTES:
            raise ValueError("it is cut short" if size < expected else "it is longer than it says")
        is_small = size <= SMALL_FILE_BYTES
        file.seek(0)
        data = np.fromfile(file, np.uint8) if is_small else np.memmap(file, np.uint8, "r")
        data.flags.writeable = False
        header = data[prefix.header_start :].tobytes()
        if zlib.crc32(header) != prefix.header_checksum:
            raise ValueError("its header fails its checksum")
        contents = json.loads(header)
        body = _Body(name, data[PREFIX_BYTES : prefix.header_start], contents["checksums"])
        if is_small:
            body.verified(0, len(body.data))
        if not isinstance(contents["kind"], str) or not isinstance(contents["state"], dict):
            raise ValueError("its header is malformed")
        _place_arrays(contents["state"], contents["arrays"], body)
        return Saved(contents["kind"], contents["state"])


def _place_arrays(state: dict[str, Any], entries: list[dict[str, Any]], body: _Body) -> None:
    # Arrays may not overlap, so a file cannot ask for much more memory than its own size.
    free = 0
    for entry in entries:
        start, size = entry["start"], entry["bytes"]
        if not all(type(number) is int and number >= 0 for number in [start, size, *entry["shape"]]):
            raise ValueError("an array has an impossible size")
        if start < free or start % ALIGNMENT or start + size > len(body.data):
            raise ValueError("an array is out of place")
        free = start + size
        parent: Any = state
        for key in entry["at"][:-1]:
            parent = parent[key]
        if not isinstance(parent, dict | list):
            raise ValueError("an array is out of place")
        parent[entry["at"][-1]] = _array(entry, body)


def _array(entry: dict[str, Any], body: _Body) -> NDArray[Any] | Deferred:
    if entry["dtype"] == JSON_DTYPE:
        values = json.loads(body.verified(entry["start"], entry["start"] + entry["bytes"]).tobytes())
        return np.fromiter(values, object, len(values)).reshape(entry["shape"])
    deferred = Deferred(body, entry)
    return deferred if entry["bulk"] else np.array(deferred.read())


def checked(array: Any, kinds: str, shape: tuple[int | None, ...]) -> Any:
    """Return an array from a file if its dtype is of one of `kinds` and it has `shape`, where None is any."""
    if not (
        isinstance(array, np.ndarray | Deferred)
        and array.dtype.kind in kinds
        and len(array.shape) == len(shape)
        and all(wanted in (None, found) for wanted, found in zip(shape, array.shape, strict=True))
    ):
        raise ValueError("an array has the wrong type or shape")
    return array
