"""The saved state of an index. docs/file-format.md lists its parts."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.index.columns import Column
from nearkin.index.contents import Contents
from nearkin.index.ids import check_distinct
from nearkin.index.unopened import Unopened
from nearkin.metrics import resolve_metric
from nearkin.rows import is_sparse
from nearkin.search import Options, Searcher
from nearkin.search.options import KINDS
from nearkin.storage import Bulk, Deferred, checked, refusing

_VALUES_AT_ONCE = 1 << 20


def state_of(contents: Contents) -> dict[str, Any]:
    """Only the rows that are in the index: a removed one leaves nothing in the file.

    Approximate structures hold codes of their rows, so such contents must have been compacted.
    """
    searcher, live = contents.searcher, contents.live_rows()
    metric = searcher.metric
    if metric.function is not None:
        raise TypeError("cannot save an index whose metric is a function: a file holds only data, never code")
    return {
        "metric": {"name": metric.name, "p": metric.p, "params": metric.params},
        "algorithm": searcher.algorithm,
        "options": searcher.options.state(),
        "layout": _with_arrays(searcher.layout(), lambda array: Bulk(array.dtype, array.shape, [array])),
        "vectors": _vectors_state(searcher, live),
        "ids": contents.ids.values[live],
        "next_id": contents.next_id,
        "columns": {name: column.only(live).state() for name, column in contents.columns.items()},
    }


def _with_arrays(state: Any, convert: Callable[[Any], Any]) -> Any:
    if isinstance(state, Mapping):
        return {key: _with_arrays(part, convert) for key, part in state.items()}
    if isinstance(state, list | tuple):
        return [_with_arrays(part, convert) for part in state]
    return convert(state) if isinstance(state, np.ndarray | Deferred) else state


def _vectors_state(searcher: Searcher, live: NDArray[np.int64]) -> Bulk | dict[str, Any]:
    none = searcher.take(live[:0])
    if is_sparse(none):
        rows = searcher.take(live)
        return {"width": searcher.width, "values": rows.data, "columns": rows.indices, "offsets": rows.indptr}
    step = max(1, _VALUES_AT_ONCE // searcher.width)
    parts = (searcher.take(live[first : first + step]) for first in range(0, len(live), step))
    return Bulk(none.dtype, (len(live), searcher.width), parts)


def contents_from(state: dict[str, Any]) -> Contents:
    """Rebuild from state that may be hostile. Exact structures are never saved, but built again."""
    ids, next_id = checked(state["ids"], "iO", (None,)), state["next_id"]
    if (ids.dtype != np.int64 and not set(map(type, ids)) <= {str}) or type(next_id) is not int:
        raise ValueError("its ids are malformed")
    columns = {name: Column.from_state(column, len(ids)) for name, column in state["columns"].items()}
    metric = resolve_metric(state["metric"]["name"], state["metric"]["p"], state["metric"]["params"])
    if metric.name == "precomputed":
        raise ValueError("an index cannot hold precomputed distances")
    algorithm, saved = state["algorithm"], state["vectors"]
    options, layout = Options(**state["options"]), state["layout"]
    if isinstance(saved, dict):
        check_distinct(ids)
        searcher = Searcher(_sparse_rows(saved, len(ids)), metric, algorithm, options)
        return Contents.of(searcher, ids, columns, next_id)
    checked(saved, "biuf", (len(ids), None))

    def make(rows: NDArray[Any]) -> Searcher:
        with refusing(saved.source):
            return Searcher(rows, metric, algorithm, options, _with_arrays(layout, Deferred.read))

    if saved.is_mapped:
        stay_on_disk = bool(layout) and "algorithm" in layout[0] and KINDS[layout[0]["algorithm"]].is_frugal
        return Contents.of(Unopened(saved, metric, options, make, stay_on_disk), ids, columns, next_id)
    check_distinct(ids)
    return Contents.of(make(saved.read()), ids, columns, next_id)


def _sparse_rows(saved: dict[str, Any], count: int) -> Any:
    from scipy.sparse import csr_array

    values = checked(saved["values"], "biuf", (None,))
    columns, offsets = (
        checked(saved["columns"], "i", values.shape),
        checked(saved["offsets"], "i", (count + 1,)),
    )
    is_ordered = offsets[0] == 0 and offsets[-1] == len(values) and (offsets[1:] >= offsets[:-1]).all()
    if not is_ordered or not ((columns >= 0) & (columns < saved["width"])).all():
        raise ValueError("its sparse vectors point outside their arrays")
    return csr_array((values, columns, offsets), shape=(count, saved["width"]))
