"""What a search kernel is handed: the stored rows, a run of queries, and room to work in."""

from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.placing import Placement
from nearkin.kernels.ruler import RULER
from nearkin.memory import read_only

# How screened totals relate to true distances. A true working distance D and its screened total T obey
# |T ** (1 / power) - D| <= slack / 2, up to a relative error that `growth` covers.
GAUGE = np.dtype(
    [
        ("power", np.float64),
        ("growth", np.float64),
        ("ceiling", np.float64),  # totals above this may have been clamped, so they prove nothing
        ("longest_query", np.float64),  # a longer one is out of range, and every row is measured
        ("slack", np.float64),
        ("slack_per_length", np.float64),
        ("gain", np.float64),  # D = gain * distance ...
        ("affine", np.bool_),  # ... or, if this is set, D ** power = base + gain * distance
        ("base", np.float64),
        ("gain_per_length", np.bool_),  # the gain is divided by the query's length
        ("bounded_above", np.bool_),  # otherwise T is only a lower bound
        ("binary", np.bool_),  # queries of anything but zeros and ones are out of range
    ],
    align=True,
)

STATE = np.dtype(
    [
        ("limit", np.float32),  # a row whose total is certainly above this is not wanted
        ("count", np.int32),  # rows on the shortlist ...
        ("settled", np.int32),  # ... of which the first so many are measured and in order
        ("due", np.int32),  # the count at which the shortlist is next tidied
        ("start", np.int32),  # the query's scope
        ("stop", np.int32),
        ("excluded", np.int32),
        ("query", np.int32),
        ("cutoff", np.float64),  # the radius, or the k-th measured distance
        ("gain", np.float64),
        ("slack", np.float64),
        ("effort", np.int64),  # how many rows were measured
    ],
    align=True,
)


class Stored(NamedTuple):
    tend: int  # the address of `shortlist.tend`
    ruler: Any  # a `RULER`
    gauge: Any  # a `GAUGE`
    placement: Placement  # of queries
    next_copy: NDArray[np.int32]  # per row, the next identical row or -1; empty if copies are not collapsed
    allowed: NDArray[np.bool_]  # empty if all are


class Asked(NamedTuple):
    queries: NDArray[np.float64]
    sources: NDArray[np.float64]  # what is placed: for most metrics, the queries again
    scopes: NDArray[np.int32]  # (queries, 3): start, stop and excluded row; empty if unrestricted
    radii: NDArray[np.float64]  # empty in a search for the k nearest
    # The answers, flat. A radius search logs its matches here in any order, as query << 32 | row.
    distances: NDArray[np.float64]
    rows: NDArray[np.int64]


class Shortlists(NamedTuple):
    """One list for each query in progress, and a spare one."""

    k: int  # 0 in a radius search
    room: int  # a list is measured before it outgrows this by more than a vector
    states: NDArray[Any]  # of `STATE`
    rows: NDArray[np.int32]
    lowers: NDArray[np.float32]  # bounds on each row's total
    uppers: NDArray[np.float32]  # for small k, just the lowest few, in order
    distances: NDArray[np.float64]
    tally: NDArray[np.int64]  # by the indexes below


MATCHES, MEASURED, SCREENED, NODES = range(4)


class Job(NamedTuple):
    stored: Stored
    asked: Asked
    lists: Shortlists


def job_type() -> Any:
    """Numba's type of every `Job`, from an empty one."""
    vector, matrix = np.empty(0), np.empty((0, 0))
    placement = Placement(vector, vector, 0.0, False, 0.0)
    records = np.zeros(1, RULER)[0], np.zeros(1, GAUGE)[0]
    rows, bounds, longs = np.empty((0, 0), np.int32), np.empty((0, 0), np.float32), np.empty(0, np.int64)
    stored = Stored(0, *records, placement, np.empty(0, np.int32), read_only(np.empty(0, np.bool_)))
    lists = Shortlists(0, 0, np.empty(0, STATE), rows, bounds, bounds, matrix, longs)
    return numba.typeof(Job(stored, Asked(matrix, matrix, rows, vector, vector, longs), lists))
