"""Saving a tree of settings and arrays."""

import json
import math
import os
import zlib
from collections.abc import Iterable, Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.storage.atomic import replacing
from nearkin.storage.layout import (
    ALIGNMENT,
    BLOCK_BYTES,
    JSON_DTYPE,
    PREFIX_BYTES,
    RAW_DTYPE,
    VERSION,
    Prefix,
)

Place = list[str | int]


class Bulk(NamedTuple):
    """An array that may not fit in memory, given as runs of its rows. It is read back as a `Deferred`."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    parts: Iterable[NDArray[Any]]


def save(path: str | os.PathLike[str], kind: str, state: Mapping[str, Any]) -> None:
    """Replace `path` with a file that holds `state`: dicts and lists of JSON values, arrays and `Bulk`s."""
    arrays: list[tuple[Place, Any]] = []
    settings = _without_arrays(state, [], arrays)
    with replacing(path) as file:
        file.seek(PREFIX_BYTES)
        body = _Body(file)
        entries = [{"at": place, **_write_array(body, array)} for place, array in arrays]
        header = _json({"kind": kind, "state": settings, "arrays": entries, "checksums": body.checksums})
        file.write(header)
        file.seek(0)
        file.write(Prefix(VERSION, zlib.crc32(header), PREFIX_BYTES + body.size, len(header)).pack())


def _without_arrays(value: Any, place: Place, arrays: list[tuple[Place, Any]]) -> Any:
    if isinstance(value, np.ndarray | Bulk):
        arrays.append((place, value))
        return None
    if isinstance(value, Mapping):
        if not all(isinstance(key, str) for key in value):
            raise TypeError(f"cannot save {place}: its keys must be text")
        return {key: _without_arrays(item, [*place, key], arrays) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_arrays(item, [*place, position], arrays) for position, item in enumerate(value)]
    return value


def _json(value: Any) -> bytes:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=_plain_number)
    return text.encode("utf-8", "surrogatepass")


def _plain_number(value: Any) -> Any:
    if isinstance(value, np.generic) and value.dtype.kind in "biuf" and value.itemsize <= 8:
        return value.item()
    raise TypeError(f"cannot save a {type(value).__name__}: a file holds only numbers, text and arrays")


class _Body:
    """The bytes between the prefix and the header, summed block by block as they are written."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.size = 0
        self.checksums: list[int] = []

    def write(self, data: Any) -> None:
        rest = memoryview(data)
        while rest:
            filled = self.size % BLOCK_BYTES
            piece, rest = rest[: BLOCK_BYTES - filled], rest[BLOCK_BYTES - filled :]
            self.checksums.append(zlib.crc32(piece, self.checksums.pop() if filled else 0))
            self.size += self._file.write(piece)


def _write_array(body: _Body, array: NDArray[Any] | Bulk) -> dict[str, Any]:
    body.write(bytes(-body.size % ALIGNMENT))
    start = body.size
    if isinstance(array, np.ndarray) and array.dtype.kind in "OT":
        dtype = JSON_DTYPE
        body.write(_json(array.ravel().tolist()))
    else:
        dtype = array.dtype.newbyteorder("<").str
        if not RAW_DTYPE.fullmatch(dtype):
            raise TypeError(f"cannot save an array of {array.dtype}")
        for part in array.parts if isinstance(array, Bulk) else [array]:
            body.write(np.ascontiguousarray(part, dtype).reshape(-1).view(np.uint8))
        if body.size - start != math.prod(array.shape) * array.dtype.itemsize:
            raise ValueError(f"the parts of an array do not fill its shape, {array.shape}")
    return {
        "dtype": dtype,
        "shape": array.shape,
        "start": start,
        "bytes": body.size - start,
        "bulk": isinstance(array, Bulk),
    }
