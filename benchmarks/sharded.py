"""Two one-thread Dask workers against one two-thread process, and the memory of the client and the workers.

    python benchmarks/sharded.py [--rows 2000000] [--data gaussian] [--recall 0.95] [--array]

The workers write the rows to eight .npy files. The scheduler runs in the client, and counts as part of it.
"""

import argparse
import resource
import tempfile
import time
from functools import partial
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import psutil
from distributed import Client, LocalCluster
from timing import duration, print_header, print_row, side_by_side

import nearkin

WIDTH, K, FILES, CLUSTERS = 128, 10, 8, 1000


def rows_of(kind: str, count: int, seed: int) -> np.ndarray:
    """Clusters overlap, and lie near 24 dimensions, as embeddings tend to."""
    random = np.random.default_rng(seed + 1)
    rows = random.standard_normal((count, WIDTH), np.float32)
    if kind == "clustered":
        shared = np.random.default_rng(0)
        centres, axes = (shared.standard_normal(shape, np.float32) for shape in ((CLUSTERS, 24), (24, WIDTH)))
        rows += (
            centres[random.integers(CLUSTERS, size=count)] + random.standard_normal((count, 24), "f4")
        ) @ axes
    return rows


def write(folder: Path, kind: str, count: int, number: int) -> None:
    np.save(folder / f"{number}.npy", rows_of(kind, count // FILES, number))


def memory() -> tuple[float, float]:
    """This process's megabytes now, and at their peak."""
    return psutil.Process().memory_info().rss / 1e6, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def ready(make, queries):
    """An index that has answered once, since exact structures are built by the first large search."""
    start = time.perf_counter()
    index = make()
    index.search(queries, K)
    return index, time.perf_counter() - start


def compare(title: str, one, sharded) -> tuple:
    times = side_by_side({"one": one, "sharded": sharded}, budget=1.5)
    (alone, expected), (together, found) = times.values()
    print_row(title, duration(alone), duration(together), f"{alone / together:.0%}")
    return expected, found


def source(client: Client, folder: Path, kind: str, count: int, as_array: bool):
    client.gather(client.map(partial(write, folder, kind, count), range(FILES), pure=False))
    blocks = (dask.delayed(np.load, pure=False)(folder / f"{number}.npy") for number in range(FILES))
    arrays = [da.from_delayed(block, (count // FILES, WIDTH), np.float32) for block in blocks]
    return da.concatenate(arrays) if as_array else folder


def measure(client: Client, folder: Path, given: argparse.Namespace) -> None:
    kind, asked, recall = given.data, given.queries, given.recall
    queries, sizes = rows_of(kind, asked, FILES), []
    for rows in given.rows // 10, given.rows:
        vectors = source(client, folder, kind, rows, given.array)
        sharded, seconds = ready(partial(nearkin.distributed.Index, vectors, recall=recall), queries)
        now, peak = np.sum(list(client.run(memory).values()), axis=0)
        sizes.append((f"{rows:,}", *(f"{size:,.0f} MB" for size in (memory()[1], now, peak))))

    def on_one_machine() -> nearkin.Index:
        rows = np.concatenate([np.load(folder / f"{number}.npy", "r") for number in range(FILES)])
        return nearkin.Index(rows, recall=recall, n_jobs=2)

    print_header(f"{kind}, recall {recall or 1}", "One process", "Two workers", "Share of its speed")
    one, alone = ready(on_one_machine, queries)
    print_row("read, build and search once", duration(alone), duration(seconds), f"{alone / seconds:.0%}")
    expected, found = compare(f"{asked:,} queries", *(partial(i.search, queries, K) for i in (one, sharded)))
    lazy = da.from_array(queries, (asked // 2, WIDTH))
    compare(
        "as a Dask array", partial(one.search, queries, K), lambda: dask.compute(*sharded.search(lazy, K))
    )
    compare("one query", *(partial(index.search, queries[0], K) for index in (one, sharded)))
    if recall is None:
        np.testing.assert_array_equal(found, expected)
    else:
        edge = nearkin.Index(one.vectors(one.ids)).search(queries[:500], K)[0][:, -1:]
        print_row("recall", *(f"{(each[0][:500] <= edge).mean():.3f}" for each in (expected, found)), "")
    print_header("Rows", "Client's peak", "Both workers", "Their peaks")
    for size in sizes:
        print_row(*size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--queries", type=int, default=5000)
    parser.add_argument("--data", choices=["clustered", "gaussian"], default="clustered")
    parser.add_argument("--recall", type=float)
    parser.add_argument("--array", action="store_true", help="index a Dask array, and not the folder")
    given = parser.parse_args()
    loopback = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None, **loopback) as cluster,
        Client(cluster) as client,
        tempfile.TemporaryDirectory() as folder,
    ):
        measure(client, Path(folder), given)


if __name__ == "__main__":
    main()
