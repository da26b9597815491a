"""What `Index` adds to the engine: the cost of a call, of edits, of filters and of its file.

python benchmarks/store.py [calls] [edits] [filters] [file]
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from timing import best_seconds, duration, print_header, print_row

import nearkin
from nearkin.metrics import resolve_metric
from nearkin.search import Searcher


def vectors(count: int, width: int) -> Any:
    return np.random.default_rng(count).standard_normal((count, width), np.float32)


def names(count: int) -> list[str]:
    return [f"doc-{number}" for number in range(count)]


def per_call(call: Callable[[Any], Any], arguments: Any) -> float:
    return best_seconds(lambda: [call(argument) for argument in arguments], 0.3, 200)[0] / len(arguments)


def calls() -> None:
    rows, queries = vectors(1000, 3), list(vectors(200, 3)[:, None])
    searcher = Searcher(rows, resolve_metric(), "kd_tree")
    print_header("One query, 1,000 x 3", "Per call", "More than the engine")
    for name, ids in ("row numbers", None), ("text ids", names(1000)):
        index = nearkin.Index(rows, ids=ids, algorithm="kd_tree")
        np.testing.assert_array_equal(index.search(queries[0])[0], searcher.nearest(queries[0], 10)[0])
        pairs = [
            (
                per_call(partial(searcher.nearest, k=10), queries),
                per_call(partial(index.search, k=10), queries),
            )
            for _ in range(3)
        ]
        engine, seconds = np.min(pairs, axis=0)
        print_row(name, duration(seconds), f"{(seconds - engine) * 1e6:.1f} µs")


def edits() -> None:
    print_header("Rows of 32 columns, with text ids and metadata", "Mean one-row add", "Replace", "Remove")
    more = vectors(2000, 32)
    for count in 10_000, 1_000_000:
        ids = names(count + 2000)
        index = nearkin.Index(vectors(count, 32), ids=ids[:count], metadata={"size": np.arange(count)})
        add, times = partial(index.add, metadata={"size": 1}), []
        add(more[0], ids[0])  # the first edit makes the table of ids
        for edit, arguments in (
            (add, zip(more, ids[count:], strict=True)),
            (add, zip(more, ids, strict=False)),
            (index.remove, zip(ids[:2000])),
        ):
            start = time.perf_counter()
            for argument in arguments:
                edit(*argument)
            times.append(duration((time.perf_counter() - start) / 2000))
        assert len(index) == count
        assert index.search(more[-1], 1)[1] == ids[-1]
        print_row(f"{count:,}", *times)


def filters() -> None:
    rows, queries = vectors(200_000, 64), vectors(500, 64)
    tags = np.random.default_rng(0).integers(0, 1000, len(rows))
    index = nearkin.Index(rows, metadata={"tag": tags}, algorithm="brute")
    print_header(
        "200,000 x 64; rows that pass",
        "500 queries",
        "An index of only those",
        "One query",
        "One query, new filter",
    )
    for passing in 1000, 500, 100, 10, 1:
        search, only = (
            partial(index.search, where={"tag": {"<": passing}}),
            nearkin.Index(rows[tags < passing], ids=np.flatnonzero(tags < passing)),
        )
        np.testing.assert_equal(search(queries), only.search(queries))
        times = [best_seconds(partial(each, queries), 0.2)[0] for each in (search, only.search)]
        times.append(per_call(search, queries[:20]))
        wheres = [{"tag": {"<": passing, ">": -new}} for new in range(1, 41)]
        times.append(per_call(lambda where: index.search(queries[0], where=where), wheres))
        print_row(f"{passing / 1000:.1%}", *map(duration, times))


def file() -> None:
    rows = vectors(1_000_000, 128)
    print_header("1,000,000 x 128, in the page cache", "Save", "Load", "Load and first answer")
    for name, ids in ("row numbers", None), ("text ids", names(len(rows))):
        index = nearkin.Index(rows, ids=ids)
        expected = index.search(rows[7])
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "index.nearkin")
            start = time.perf_counter()
            index.save(path)
            times = [time.perf_counter() - start, best_seconds(partial(nearkin.load, path))[0]]
            seconds, found = best_seconds(lambda path=path: nearkin.load(path).search(rows[7]))
        np.testing.assert_equal(found, expected)
        print_row(name, *map(duration, [*times, seconds]))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (calls, edits, filters, file)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    for chosen in parser.parse_args().parts or parts:
        parts[chosen]()
