"""Files that hold an array of vectors. A large one is memory-mapped, and never read whole."""

import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.files.layout import listed
from nearkin.files.options import BadFile, quoted

Role = Literal["train", "test"]

LARGEST_IN_MEMORY = 64 << 20  # bytes
BLOCK_BYTES = 16 << 20

_EACH_ROW_SIZED = {".fvecs": "<f4", ".ivecs": "<i4", ".bvecs": "u1"}
_SIZED_ONCE = {".fbin": "<f4", ".ibin": "<i4", ".u8bin": "u1", ".i8bin": "i1"}
ARRAY_SUFFIXES = (".npy", ".npz", ".hdf5", ".h5", *_EACH_ROW_SIZED, *_SIZED_ONCE)
_SEPARATORS = ",;\t "
_METRICS = {"angular": "cosine", "dot": "inner_product", "ip": "inner_product"}


class Stored(NamedTuple):
    vectors: NDArray[Any]
    metric: str | None = None  # where the file names one


def holds_an_array(path: Path) -> bool:
    return path.suffix.lower() in ARRAY_SUFFIXES or _separator_of_numbers(path) is not None


def _bare_lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        yield from filter(
            None, (line.replace('"', "").rstrip(_SEPARATORS + "\n").lstrip(" ") for line in file)
        )


def _separator_of_numbers(path: Path) -> str | None:
    """For text that has no header, but starts with decimal numbers, as `numpy.savetxt` writes it."""
    if path.suffix.lower() not in (".csv", ".tsv", ".txt") or not path.is_file():
        return None
    first = next(_bare_lines(path), "")
    for separator in _SEPARATORS if "." in first else "":
        with suppress(ValueError):
            if len(list(map(float, first.split(separator)))) > 1:
                return separator
    return None


def read_array(
    path: Path, name: str | None = None, role: Role = "train", scratch: Path | None = None
) -> Stored:
    """The vectors in a file. Where it has several arrays, the one called `name`, or else `role`.

    Rows that do not lie side by side in the file are copied to a nameless file in the folder `scratch`.
    """
    suffix = path.suffix.lower()
    with path.open("rb") as stream:
        if not stream.read(1):
            raise BadFile("the file is empty.")
    if suffix in (".hdf5", ".h5"):
        return _hdf5(path, name, role, scratch)
    if suffix == ".npz":
        return _npz(path, name, role)
    if suffix == ".npy":
        rows = as_vectors(read_npy(path))
        in_place = rows.flags.c_contiguous and rows.dtype.isnative
        return Stored(rows if in_place else _copied(rows, scratch))
    if separator := _separator_of_numbers(path):
        try:
            return Stored(np.loadtxt(_bare_lines(path), delimiter=separator.strip() or None, ndmin=2))
        except ValueError as error:
            raise BadFile(f"this is not rows of numbers alone: {str(error).split(';')[0]}") from None
    if suffix in _SIZED_ONCE:
        return Stored(_sized_once(path, np.dtype(_SIZED_ONCE[suffix])))
    return Stored(gathered(_each_row_sized(path, np.dtype(_EACH_ROW_SIZED[suffix])), scratch))


def gathered(blocks: Iterable[NDArray[Any]], scratch: Path | None) -> NDArray[Any]:
    """One array from one or more blocks of rows: in memory if it is small, and otherwise mapped."""
    blocks, held, size = iter(blocks), [], 0
    for block in blocks:
        held.append(block)
        if (size := size + block.nbytes) > LARGEST_IN_MEMORY:
            break
    dtype, width = held[0].dtype.newbyteorder("="), held[0].shape[1]
    if size <= LARGEST_IN_MEMORY:
        return np.concatenate(held, dtype=dtype)
    with tempfile.TemporaryFile(dir=scratch) as file:
        for block in chain(held, blocks):
            file.write(np.ascontiguousarray(block, dtype).data)
        file.flush()
        return np.memmap(file, dtype, "r").reshape(-1, width)


def as_vectors(array: Any) -> Any:
    """A table of numbers as it is, and a single vector as a table of one row."""
    if array.dtype.kind not in "biuf":
        raise BadFile(f"it holds {array.dtype} values, and vectors are real numbers.")
    if array.ndim not in (1, 2) or not array.size:
        raise BadFile(f"its shape is {array.shape}, and vectors need the shape (rows, width).")
    return array if array.ndim == 2 else np.asarray(array)[None]


def read_npy(path: Path) -> NDArray[Any]:
    try:
        return np.lib.format.open_memmap(path, "r")
    except ValueError as error:
        if "Python objects" in str(error):
            raise BadFile("it holds Python objects. Save numpy.stack(vectors), or text as str.") from None
        raise BadFile(f"this is not a whole .npy file ({error}).") from None


def blocks_of(rows: Any) -> Iterator[tuple[int, NDArray[Any]]]:
    """A few megabytes of rows at a time, with the number of the first."""
    step = max(1, BLOCK_BYTES // (rows.shape[1] * rows.dtype.itemsize))
    return ((first, rows[first : first + step]) for first in range(0, len(rows), step))


def _copied(rows: Any, scratch: Path | None) -> NDArray[Any]:
    return gathered((block for _, block in blocks_of(rows)), scratch)


def _sized_once(path: Path, dtype: np.dtype[Any]) -> NDArray[Any]:
    size = path.stat().st_size
    count, width = np.fromfile(path, "<u4", 2).tolist() if size >= 8 else (0, 0)
    expected = 8 + count * width * dtype.itemsize
    if size != expected or size == 8:
        raise BadFile(
            f"its header promises {count:,} rows of {width:,} {dtype} values, which is {expected:,} bytes, "
            f"and it has {size:,}. It is cut short, or is not a {path.suffix} file."
        )
    return np.memmap(path, dtype, "r", 8, (count, width))


def _each_row_sized(path: Path, dtype: np.dtype[Any]) -> Iterator[NDArray[Any]]:
    size = path.stat().st_size
    with path.open("rb") as stream:
        width = int.from_bytes(stream.read(4), "little", signed=True)
    row_bytes = 4 + width * dtype.itemsize
    if width < 1 or size % row_bytes:
        raise BadFile(
            f"its {size:,} bytes are not whole rows of {width:,} {dtype} values. "
            f"It is cut short, or is not a {path.suffix} file."
        )
    for first, block in blocks_of(np.memmap(path, np.uint8, "r").reshape(-1, row_bytes)):
        widths = block[:, :4].view("<i4")[:, 0]
        if len(odd := np.flatnonzero(widths != width)):
            raise BadFile(f"row {first + odd[0]} has {widths[odd[0]]:,} values, and row 0 has {width:,}.")
        yield block[:, 4:].view(dtype)


def _chosen(names: Sequence[str], name: str | None, role: Role) -> str:
    if (wanted := name or (names[0] if len(names) == 1 else role)) in names:
        return wanted
    if not names:
        raise BadFile("it holds no array.")
    raise BadFile(f"it has no array {quoted(wanted)}. Choose {listed(names, 'or')} with --vectors.")


def _metric(stated: Any) -> str | None:
    name = stated.decode() if isinstance(stated, bytes) else stated
    return _METRICS.get(name, name) if isinstance(name, str) else None


def _npz(path: Path, name: str | None, role: Role) -> Stored:
    try:
        with np.lib.npyio.NpzFile(path.open("rb"), own_fid=True) as archive:
            stated = archive["metric"].tolist() if "metric" in archive else None
            return Stored(as_vectors(archive[_chosen(archive.files, name, role)]), _metric(stated))
    except BadFile:
        raise
    except (ValueError, AttributeError, zipfile.BadZipFile) as error:
        raise BadFile(f"this is not an .npz file of numbers ({error}).") from None


def _hdf5(path: Path, name: str | None, role: Role, scratch: Path | None) -> Stored:
    try:
        import h5py
    except ImportError:
        raise BadFile("reading HDF5 needs the hdf5 extra: pip install 'nearkin[hdf5]'") from None
    try:
        file = h5py.File(path, "r")
    except OSError as error:
        raise BadFile(f"this is not a whole HDF5 file ({error}).") from None
    with file:
        names: list[str] = []
        file.visititems(lambda name, item: names.append(name) if isinstance(item, h5py.Dataset) else None)
        if file.attrs.get("type") == "sparse":
            raise BadFile("it holds sparse sets, and only dense vectors can be read.")
        rows = as_vectors(file[_chosen(names, name, role)])
        offset = rows.id.get_offset() if isinstance(rows, h5py.Dataset) and rows.dtype.isnative else None
        if offset is None or offset % rows.dtype.itemsize:
            vectors = _copied(rows, scratch)
        else:
            vectors = np.memmap(path, rows.dtype, "r", offset, rows.shape)
        return Stored(vectors, _metric(file.attrs.get("distance")))
