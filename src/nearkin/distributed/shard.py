"""What a worker holds: an ordinary `Index` of some of the rows, and their places in the whole."""

import copy
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin import storage
from nearkin.distributed import parts
from nearkin.distributed.found import Found, no_neighbours
from nearkin.distributed.parts import IDS, NUMBERS, VECTORS, Part
from nearkin.index import Index
from nearkin.index.columns import Column
from nearkin.index.filters import matching
from nearkin.index.ids import Ids, kind_of
from nearkin.loading import load
from nearkin.rows import check_finite, is_usable_in_place
from nearkin.search import Nearest, Within

WEIGHTS = "weights"  # of votes. A row of weight zero is nobody's neighbour.
_FRUGAL_SHARE = 1 / 8  # of their vectors' size that compressed rows take in memory, at a guess


class Arrival(NamedTuple):
    """All that a worker needs to know of new rows, apart from the rows."""

    runs: Sequence[range]  # their places among the rows that were given
    origins: Sequence[
        tuple[str, int]
    ]  # for each run, what to call its rows in an error, and the first of them
    first_number: int  # of the first row that was given
    first_id: int
    options: Mapping[str, Any]  # of `Index`


class Summary(NamedTuple):
    """All that the client knows of a shard."""

    rows: int
    nbytes: int
    checksum: int
    width: int
    metric: str
    recall: float | None
    column_kinds: dict[str, str]
    id_kind: str
    next_id: int  # past every integer id
    latest: list[str]  # the names of what came with the latest rows


@dataclass(frozen=True, eq=False)
class Shard:
    """It never changes. The ids of `index` are places in the `carried` arrays, where numbers ascend."""

    index: Index
    carried: Part
    nbytes: int
    checksum: int  # of its history, which shows whether a shard that was built again is the same
    latest: list[str]

    def __sizeof__(self) -> int:
        """Dask weighs this when it decides whether to move a shard or the queries."""
        return self.nbytes

    def summary(self) -> Summary:
        index, ids = self.index, self.ids()
        return Summary(
            len(index),
            self.nbytes,
            self.checksum,
            index.width,
            index.metric,
            index.recall,
            index.column_kinds,
            kind_of(ids),
            0 if ids.dtype == object else int(ids.max(initial=-1)) + 1,
            self.latest,
        )

    def ids(self, where: Any = None) -> Ids:
        own = self._own_filter(where)
        return self.carried[IDS][:0] if own is False else self.carried[IDS][self.index.select(own)]

    def count(self, where: Any) -> int:
        return len(self.ids(where))

    def _own_filter(self, where: Any) -> Any:
        """Only other shards may have a column, which is then blank here. False if no row can pass."""
        if where is None:
            return None
        absent = {name: where[name] for name in where if name not in self.index.columns}
        if not matching(absent, dict.fromkeys(absent, Column.blank(1)), 1)[0]:
            return False
        return {name: where[name] for name in where if name not in absent}

    def _found(self, answer: Any, wanted: Sequence[str]) -> Found:
        places = answer.rows
        carried = parts.cut({name: self.carried[name] for name in wanted}, places.ravel())
        return Found(answer._replace(rows=self.carried[NUMBERS][places]), carried)

    def nearest(
        self, queries: Any, *, k: int, where: Any, effort: int | None, wanted: Sequence[str]
    ) -> Found:
        if (own := self._own_filter(where)) is False:
            return self._found(no_neighbours(len(queries)), wanted)
        return self._found(Nearest(*self.index.search(queries, k, where=own, effort=effort)), wanted)

    def within(self, queries: Any, radius: Any, *, where: Any, wanted: Sequence[str]) -> Found:
        distances, places = no_neighbours(len(queries))
        if len(queries) and (own := self._own_filter(where)) is not False:
            distances, places = self.index.search_radius(queries, radius, where=own)
        flat = np.concatenate([np.empty(0), *distances]), np.concatenate([np.empty(0, np.int64), *places])
        return self._found(Within(*flat, np.cumsum([0, *map(len, places)])), wanted)

    def _places(self, ids: Ids, older_than: float = np.inf) -> NDArray[np.int64]:
        """Where the rows with these ids are, among those numbered below `older_than`."""
        live = self.index.ids
        live = live[self.carried[NUMBERS][live] < older_than]
        own = self.carried[IDS][live]
        if own.dtype != ids.dtype:
            return live[:0]
        if ids.dtype != object:
            return live[np.isin(own, ids)]
        return live[np.fromiter(map(set(ids.tolist()).__contains__, own.tolist()), bool, len(own))]

    def held(self, ids: Ids) -> Ids:
        return self.carried[IDS][self._places(ids)]

    def count_held(self, ids: Ids, *, older_than: int) -> int:
        return len(self._places(ids, older_than))

    def look_up(self, ids: Ids, *, method: str) -> tuple[Ids, Any]:
        """The ids that are here, and what a method of the index says of them."""
        places = self._places(ids)
        return self.carried[IDS][places], getattr(self.index, method)(places)

    def without(self, ids: Ids, *, older_than: int) -> "Shard":
        index, places = copy.copy(self.index), self._places(ids, older_than)
        index.remove(places)
        return replace(self, index=index, checksum=_checksum({IDS: places}, self.checksum))

    def save(self, stem: Path) -> None:
        """Nothing of a removed row is written."""
        live = self.index.ids
        self.index.save(stem.with_suffix(".nearkin"))
        state = {**vars(self), "index": live, "carried": parts.cut(self.carried, live)}
        storage.save(stem.with_suffix(".ids"), "ShardIds", state)


def opened(stem: Path) -> Shard:
    index, ids_file = load(stem.with_suffix(".nearkin")), stem.with_suffix(".ids")
    state = storage.read(ids_file).state
    with storage.refusing(ids_file):
        live = index.ids
        if not np.array_equal(state["index"], live):
            raise ValueError("it belongs to another shard")
        # A removed row's place is never asked for, so it may repeat any other.
        saved = {name: storage.checked(state["carried"][name], "iO", live.shape) for name in (IDS, NUMBERS)}
        carried = parts.cut(saved, live.searchsorted(np.arange(live.max(initial=-1) + 1)))
        return Shard(**{**state, "index": index, "carried": carried})


def built(arrival: Arrival, old: Shard | None, sources: Sequence[Sequence[Any]]) -> Shard:
    """A shard of the rows of `old` and then new ones. Each source is a list of parts, or of their readers."""
    rows: Part = {}
    for source in sources:
        rows |= parts.joined([part() if callable(part) else part for part in source])
    places = np.concatenate([np.arange(run.start, run.stop) for run in arrival.runs])
    given, vectors, metadata = list(rows), rows[VECTORS], parts.metadata_in(rows)
    rows = {IDS: arrival.first_id + places, **rows, NUMBERS: arrival.first_number + places}
    carried, first = parts.carried_in(rows), 0 if old is None else parts.length(old.carried)
    if is_usable_in_place(vectors):
        vectors = vectors.copy()  # the file may be overwritten while the index lives
    try:
        if old is None:
            index = Index(vectors, metadata=metadata, **arrival.options)
        else:
            index = copy.copy(old.index)
            index.add(vectors, first + np.arange(len(vectors)), metadata)
    except ValueError:
        _name_any_blank(arrival, vectors)
        raise
    if WEIGHTS in carried:
        index.remove(first + np.flatnonzero(carried[WEIGHTS] == 0))
    nbytes = sum(values.nbytes for values in rows.values())
    if index.plan.algorithm == "ivf_pq":
        nbytes -= int(vectors.nbytes * (1 - _FRUGAL_SHARE))
    if old is None:
        return Shard(index, carried, nbytes, _checksum(rows, 0), given)
    carried = parts.joined([old.carried, carried])
    return Shard(index, carried, old.nbytes + nbytes, _checksum(rows, old.checksum), given)


def _name_any_blank(arrival: Arrival, vectors: NDArray[Any]) -> None:
    """The index counts rows from the start of the shard, which would mean nothing to a user."""
    first, allows_nan = 0, arrival.options.get("metric") == "nan_euclidean"
    for run, (what, first_row) in zip(arrival.runs, arrival.origins, strict=True):
        try:
            check_finite(vectors[first : (first := first + len(run))], what, allows_nan, first_row)
        except ValueError as error:
            raise error from None


def _checksum(rows: Part, checksum: int) -> int:
    for values in rows.values():
        for array in np.ma.getdata(values), np.ma.getmask(values):
            is_text = array.dtype.kind in "OT"
            data = ascii(array.tolist()).encode() if is_text else np.ravel(array).view(np.uint8).data
            checksum = zlib.crc32(data, checksum)
    return checksum
