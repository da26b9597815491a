"""Whatever users hand in, as parts that the workers hold or can read. The client learns only their sizes."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import dask
import dask.array as da
from distributed import Client, Future

from nearkin.distributed import parts
from nearkin.distributed.cluster import sending_data, submit
from nearkin.distributed.folders import Folder, folder_at, is_path
from nearkin.distributed.parts import Part


class Given(NamedTuple):
    """Something with an entry for each row. `convert` turns a block of it into a part."""

    title: str
    value: Any
    convert: Callable[[Any], Part]


class Spread:
    """One thing that was given, as consecutive blocks: each a future of a part, or a file of `folder`."""

    def __init__(
        self, blocks: Sequence[Any], sizes: Sequence[tuple[int, int]], folder: Folder | None = None
    ) -> None:
        self.blocks, self.folder = blocks, folder
        self.starts = [0, *accumulate(count for count, _ in sizes)]
        self.nbytes = sum(nbytes for _, nbytes in sizes)

    def __len__(self) -> int:
        return self.starts[-1]

    def homes(self, client: Client) -> list[str | None]:
        """For each block, a worker that holds it."""
        if self.folder:
            return [None] * len(self.blocks)
        holders = client.who_has(self.blocks)
        return [min(holders.get(block.key, ()), default=None) for block in self.blocks]

    def origin(self, row: int) -> tuple[str, int]:
        """How to tell a user where a row is."""
        if not self.folder:
            return "the rows", row
        at = bisect_right(self.starts, row) - 1
        return f"the rows of {self.blocks[at]}", row - self.starts[at]

    def between(self, client: Client, run: range) -> Iterator[Any]:
        """The parts that make up some rows, as futures or as functions that read them."""
        at = min(bisect_right(self.starts, run.start), len(self.blocks)) - 1
        while True:
            block, first, stop = self.blocks[at], self.starts[at], self.starts[at + 1]
            rows = slice(max(run.start, first) - first, min(run.stop, stop) - first)
            if self.folder:
                yield partial(self.folder.read, block, rows)
            else:
                is_whole = rows.stop - rows.start == stop - first
                yield block if is_whole else submit(client, "cut", parts.cut, block, rows)
            if run.stop <= stop:
                return
            at = bisect_right(self.starts, stop) - 1


def given_with(ids: Any, metadata: Any) -> list[Given]:
    given = [] if ids is None else [Given("ids", ids, parts.of_ids)]
    if isinstance(metadata, Mapping):
        for name, column in metadata.items():
            given.append(Given(f"values of metadata column {name!r}", column, partial(_of_column, name)))
    elif metadata is not None:
        given.append(Given("rows of metadata", metadata, parts.of_metadata))
    return given


def _of_column(name: str, column: Any) -> Part:
    return parts.of_metadata({name: column})


def spread(client: Client, source: Any, column: str | None, others: Sequence[Given]) -> list[Spread]:
    """The vectors first, then each of the others that is not a column of the files."""
    if not is_path(source):
        if named := [each for each in (column, *(other.value for other in others)) if isinstance(each, str)]:
            raise ValueError(f"{named[0]!r} names a column, which needs a folder of Parquet files")
        vectors, *rest = _computed(client, [Given("vectors", source, parts.of_vectors), *others])
    else:
        folder, others = _with_columns(folder_at(source, column), others)
        vectors, rest = _listed(client, folder), _computed(client, others)
    for other, found in zip(others, rest, strict=True):
        if len(found) != len(vectors):
            raise ValueError(f"there are {len(vectors):,} vectors but {len(found):,} {other.title}")
    return [vectors, *rest]


def _with_columns(folder: Folder, others: Sequence[Given]) -> tuple[Folder, list[Given]]:
    """Leave to the folder what was given as the names of its columns."""
    rest = []
    for other in others:
        _, value, convert = other
        if convert is parts.of_ids and isinstance(value, str):
            folder = replace(folder, layout=replace(folder.layout, id_column=value))
        elif convert is parts.of_metadata and isinstance(value, str):
            folder = replace(folder, kept=[value])
        elif (
            convert is parts.of_metadata and isinstance(value, list | tuple) and {*map(type, value)} <= {str}
        ):
            folder = replace(folder, kept=value)
        elif isinstance(value, str):
            folder = replace(folder, taken={**folder.taken, value: convert})
        else:
            rest.append(other)
    return folder, rest


def _listed(client: Client, folder: Folder) -> Spread:
    files = folder.files()
    sizes = client.gather(client.map(folder.measure, files, pure=False))
    if not any(count for count, _ in sizes):
        raise ValueError(f"{folder.path}: there are no rows")
    return Spread(files, sizes, folder)


def in_whole_rows(array: Any) -> Any:
    divided = {axis: -1 for axis in range(1, array.ndim) if array.numblocks[axis] > 1}
    return array.rechunk(divided) if divided else array


def blocks_of(collection: Any) -> list[Any]:
    """A Dask array or frame as delayed blocks of whole rows."""
    is_array = isinstance(collection, da.Array)
    return list(in_whole_rows(collection).to_delayed().ravel() if is_array else collection.to_delayed())


def _computed(client: Client, given: Sequence[Given]) -> list[Spread]:
    tasks = []
    for title, value, convert in given:
        if dask.is_dask_collection(value):
            each = enumerate(blocks_of(value))
            tasks.append([dask.delayed(partial(_converted, convert, at, title))(block) for at, block in each])
        else:
            tasks.append([dask.delayed(partial(convert, value), pure=False)()])
    # Together, so that whatever they have in common is computed once.
    with sending_data():
        futures = iter(client.compute([task for blocks in tasks for task in blocks]) if tasks else ())
    held: list[list[Future]] = [[next(futures) for _ in blocks] for blocks in tasks]
    sizes = client.gather([[submit(client, "measure", _size, block) for block in blocks] for blocks in held])
    return [Spread(*each) for each in zip(held, sizes, strict=True)]


def _converted(convert: Callable[[Any], Part], at: int, title: str, block: Any) -> Part:
    try:
        return convert(block)
    except (ValueError, TypeError) as error:
        raise type(error)(f"in block {at} of the {title}: {error}") from None


def _size(part: Part) -> tuple[int, int]:
    return parts.length(part), sum(values.nbytes for values in part.values())
