"""ivf_pq beside FAISS at equal bytes per vector, and on a file that is larger than its memory.

    python benchmarks/quantised.py peers --vectors FOLDER [--sets NAME ...] [--bits 2]
    python benchmarks/quantised.py large --file PATH [--rows 10000000]

`large` writes the file if there is none, and leaves it there. It needs Linux.
"""

import argparse
import math
import re
import resource
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import workloads
from approximate_curves import Point, Runner, Truth, at_recall
from approximate_peers import unit_if_cosine
from peers import THREADS
from timing import best_seconds, duration, print_header, print_row

import nearkin

K, RECALLS, QUERIES = 10, (0.95, 0.99), 2000
DEPTHS = (3, 8, 20)  # FAISS re-ranks this many times k rows
HOPELESS = 0.4  # of FAISS's best speed so far; a slower setting is swept no further
WIDTH, LATENT, TOPICS, RUN = 128, 20, 1000, 100_000  # of the generated rows
MEMORY_LIMIT = 2_000_000_000


def faiss_settings(rows: Any, code_bytes: int) -> Iterator[tuple[str, Callable[..., Any]]]:
    """Each kind of product quantiser at each depth. All share one set of lists, and re-rank from the rows."""
    import faiss

    def search(index: Any, lists: Any, depth: int, queries: Any, k: int, effort: int) -> Any:
        index.k_factor, lists.nprobe = depth, effort
        return index.search(queries, k)[1]

    faiss.omp_set_num_threads(THREADS)
    width, count = rows.shape[1], round(1.5 * math.sqrt(len(rows)))
    means = faiss.Kmeans(width, count, niter=10, max_points_per_centroid=64)
    means.train(rows)
    flat, sample = faiss.IndexFlatL2(width), rows[:: max(1, len(rows) // 20_000)]
    flat.add(rows)
    fast = partial(faiss.IndexIVFPQFastScan, means.index, width, count, 2 * code_bytes, 4)
    kinds = {"fast scan": fast(), "fast scan of residuals": fast()}
    kinds["fast scan"].by_residual, kinds["fast scan of residuals"].by_residual = False, True
    kinds["8-bit codes"] = faiss.IndexIVFPQ(means.index, width, count, code_bytes, 8)
    for name, lists in kinds.items():
        lists.pq.cp.niter = 10
        lists.train(np.ascontiguousarray(sample))
        lists.add(rows)
        refined = faiss.IndexRefine(lists, flat)
        for depth in DEPTHS:
            yield f"{name}, re-ranking {depth}k", partial(search, refined, lists, depth)


def speeds(runners: Iterator[tuple[str, Runner]]) -> dict[float, tuple[float, str]]:
    """At each recall that is reached, the speed and the name of the best of some settings."""
    best: dict[float, tuple[Point, str, Runner]] = {}
    for name, runner in runners:
        slowest = HOPELESS * best[RECALLS[-1]][0].speed if RECALLS[-1] in best else 300
        curve = runner.sweep(RECALLS[-1] + 0.002, slowest)
        for recall in RECALLS:
            point = at_recall(curve, recall)
            if point and (recall not in best or point.speed > best[recall][0].speed):
                best[recall] = point, name, runner
    return {
        recall: ((runner.settled(point._replace(recall=recall)) or point).speed, name)
        for recall, (point, name, runner) in best.items()
    }


def beside_faiss(arguments: argparse.Namespace) -> None:
    print_header("Set", "Bytes of codes", "Recall", "ivf_pq", "FAISS at its best", "Ratio")
    for name in arguments.sets:
        work = workloads.stored(arguments.vectors, name, QUERIES)
        _, rows, queries, _ = unit_if_cosine(work)
        truth, code_bytes = Truth(rows, queries, K), round(rows.shape[1] * arguments.bits / 8)
        index = nearkin.Index(work.rows, work.metric, algorithm="ivf_pq", subvectors=code_bytes // 2 * 4)

        def search(queries: Any, k: int, effort: int, index: nearkin.Index = index) -> Any:
            return index.search(queries, k, effort=effort, n_jobs=THREADS)[1]

        ours = speeds(iter([("", Runner(search, False, truth))]))
        theirs = speeds((how, Runner(each, False, truth)) for how, each in faiss_settings(rows, code_bytes))
        for recall, (speed, _) in ours.items():
            rival, how = theirs.get(recall, (0, ""))
            against = (f"{rival:,.0f} ({how})", f"{speed / rival:.1f}x") if rival else ("not reached", "-")
            print_row(name, code_bytes, recall, f"{speed:,.0f}", *against)


def generated(run: int, count: int) -> Any:
    """Rows from overlapping topics that lie near a space of few dimensions, as embeddings do."""
    fixed, random = np.random.default_rng(0), np.random.default_rng(run + 1)
    topics, basis = fixed.standard_normal((TOPICS, LATENT), np.float32), fixed.normal(size=(LATENT, WIDTH))
    latent = topics[random.integers(TOPICS, size=count)] + random.standard_normal((count, LATENT), np.float32)
    return latent @ basis.astype(np.float32) + 2 * random.random((count, WIDTH), np.float32)


class PeakMemory(threading.Thread):
    """Watches the memory that the process owns. Pages of mapped files are the system's to drop."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.megabytes = 0.0
        self.start()

    def run(self) -> None:
        while owned := re.search(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text()):
            self.megabytes = max(self.megabytes, int(owned[1]) * 1024 / 1e6)
            time.sleep(0.02)


def write_rows(path: Path, count: int) -> None:
    rows = np.lib.format.open_memmap(path, "w+", np.float32, (count, WIDTH))
    for run, first in enumerate(range(0, count, RUN)):
        rows[first : first + RUN] = generated(run + 1, min(RUN, count - first))
    rows.flush()


def large(arguments: argparse.Namespace) -> None:
    if not arguments.file.exists():
        write_rows(arguments.file, arguments.rows)
    rows, queries = np.load(arguments.file, mmap_mode="r"), generated(0, QUERIES)
    runs = (
        nearkin.Index(run).search(queries[:500], K)[0] for run in np.array_split(rows, len(rows) // RUN + 1)
    )
    edges = np.sort(np.hstack(list(runs)))[:, K - 1 : K]
    nearkin.Index(rows[:20_000], algorithm="ivf_pq")  # loads the kernels
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT, MEMORY_LIMIT))
    peak, start = PeakMemory(), time.perf_counter()
    index = nearkin.Index(rows, recall=0.95, memory=MEMORY_LIMIT)
    build = time.perf_counter() - start
    seconds, (distances, _) = best_seconds(lambda: index.search(queries, K))
    single = best_seconds(lambda: [index.search(query, K) for query in queries[:200]])[0] / 200
    with tempfile.TemporaryDirectory(dir=arguments.file.parent) as folder:
        index.save(path := Path(folder) / "large.nearkin")
        start = time.perf_counter()
        nearkin.load(path).search(queries[0], K)
        first_answer = time.perf_counter() - start
    figures = {
        "Algorithm chosen": index.plan.algorithm,
        "Build and tuning": duration(build),
        "Recall of unseen queries": f"{np.mean(distances[: len(edges)] <= edges):.3f}",
        "Queries a second in a batch": f"{len(queries) / seconds:,.0f}",
        "One query": duration(single),
        "Load and first answer": duration(first_answer),
        "Peak process memory": f"{peak.megabytes:,.0f} MB",
    }
    print_header(f"{len(rows):,} x {WIDTH}, {rows.nbytes / 1e9:.1f} GB on disk", "")
    for row in figures.items():
        print_row(*row)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parts = parser.add_subparsers(required=True)
    peers, alone = parts.add_parser("peers"), parts.add_parser("large")
    peers.add_argument("--vectors", type=Path, required=True, help="NAME.npz files of train, test and metric")
    peers.add_argument("--sets", nargs="*", default=("fashion", "words", "sift", "sentences"))
    peers.add_argument("--bits", type=float, default=2, help="of codes for each column")
    peers.set_defaults(run=beside_faiss)
    alone.add_argument("--file", type=Path, required=True, help="a .npy file")
    alone.add_argument("--rows", type=int, default=10_000_000)
    alone.set_defaults(run=large)
    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()
