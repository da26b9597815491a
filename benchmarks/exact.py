"""Exact search beside scikit-learn, scikit-learn-intelex, FAISS, SciPy, pykdtree and pynanoflann.

    python benchmarks/exact.py --vectors FOLDER --tables FOLDER [PART ...]

Every answer is checked against float64 direct differences on a sample of the queries. A wrong answer from
nearkin stops the run; a peer that answers wrongly is left out of that row, and named.
"""

import argparse
import os
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import chart
import numpy as np
import processes
import workloads
from peers import THREADS, Search, hold_intelex_to_avx2, peers_for
from scipy.spatial.distance import cdist
from timing import best_seconds, duration, geometric_mean, print_header, print_row
from workloads import Workload, gaussian

import nearkin

CHECKED_QUERIES = 12
PILOT_SHARE = 10  # a peer first gets a tenth of the queries ...
HOPELESS = 2.5  # ... and no more if it is this much slower than another
BOTH_TYPES = (np.float32, np.float64)
AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2,+popcnt",
    "OPENBLAS_CORETYPE": "Haswell",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "FAISS_OPT_LEVEL": "avx2",
    "FAISS_SIMD_LEVEL": "AVX2",
}


class Timing(NamedTuple):
    build: float
    search: float


class Checker:
    """Knows the true distances from a few queries to every row."""

    def __init__(self, work: Workload) -> None:
        queries, name = work.queries[:CHECKED_QUERIES], work.metric.replace("manhattan", "cityblock")
        self._distances = np.hstack([cdist(queries, part, name) for part in np.array_split(work.rows, 20)])

    def accepts(self, rows: Any, k: int, tolerance: float) -> bool:
        rows = np.reshape(rows, (-1, k))[:CHECKED_QUERIES].astype(np.int64)
        found = np.sort(np.take_along_axis(self._distances[: len(rows)], rows, 1))
        best = np.sort(np.partition(self._distances[: len(rows)], k - 1)[:, :k])
        return all(len(set(own)) == k for own in rows) and np.allclose(found, best, tolerance, 1e-14)


def one_at_a_time(search: Search) -> Search:
    return lambda queries, k: [search(queries[row : row + 1], k) for row in range(len(queries))]


def time_nearkin(work: Workload, k: int, calls: Callable[[Search], Search], algorithm: str = "auto") -> Any:
    """`auto` builds when first asked, so its build is the time to a first answer less that of a later one."""

    def first_answer() -> Search:
        index = nearkin.Index(work.rows, metric=work.metric, algorithm=algorithm)
        search = calls(lambda queries, k: index.search(queries, k)[1])
        search(work.queries, k)
        return search, index

    first_answer()
    in_all, (search, index) = best_seconds(first_answer)
    searching, rows = best_seconds(lambda: search(work.queries, k))
    return Timing(max(in_all - searching, 0), searching), rows, index.plan.algorithm


def time_peers(work: Workload, k: int, calls: Any, checker: Checker, trees: bool | None) -> Any:
    built, wrong, timings = {}, [], {}
    pilot = work.queries[: max(len(work.queries) // PILOT_SHARE, min(len(work.queries), 200))]
    for name, build in peers_for(work.rows, work.metric, trees).items():
        building, search = best_seconds(build, 0.1)
        seconds, rows = best_seconds(lambda search=search: calls(search)(pilot, k), 0.02)
        if checker.accepts(rows, k, 1e-4):
            built[name] = Timing(building, seconds * len(work.queries) / len(pilot)), calls(search)
        else:
            wrong.append(name)
    quickest = min(timing.search for timing, _ in built.values())
    quickest_in_all = min(sum(timing) for timing, _ in built.values())
    for name, (guess, search) in built.items():
        if guess.search < HOPELESS * quickest + 0.05 or sum(guess) < HOPELESS * quickest_in_all:
            guess = guess._replace(search=best_seconds(lambda search=search: search(work.queries, k))[0])
        timings[name] = guess
    return timings, wrong


def compare(
    works: Iterable[Workload],
    ks: Iterable[int] = (10,),
    dtypes: Any = BOTH_TYPES,
    calls: Any = lambda s: s,
    trees: Any = None,
) -> dict[str, tuple[float, float]]:
    """Print a table. Returns our queries a second and the fastest peer's, from each data set's first row."""
    rates = {}
    print_header(
        "Data", "Type", "k", "Chosen", "Build", "Search", "Fastest peer's search", "Search", "Build", "Both"
    )
    for original in works:
        checker = Checker(original)
        for work in (original.as_type(dtype) for dtype in dtypes):
            for k in ks:
                ours, rows, chosen = time_nearkin(work, k, calls)
                if not checker.accepts(rows, k, 1e-12):
                    raise SystemExit(f"nearkin answered wrongly on {work.name}")
                peers, wrong = time_peers(work, k, calls, checker, trees)
                fastest = min(peers, key=lambda name: peers[name].search)
                count = len(work.queries)
                rates.setdefault(work.name, (count / ours.search, count / peers[fastest].search))
                # A peer with no index has nothing to build, so builds are compared among trees alone.
                builds = [
                    timing.build for name, timing in peers.items() if not {"brute", "FAISS"} & {*name.split()}
                ]
                print_row(
                    work.name + (f", {work.metric}" if work.metric != "euclidean" else ""),
                    work.rows.dtype,
                    k,
                    chosen,
                    duration(ours.build),
                    duration(ours.search),
                    f"{duration(peers[fastest].search)}, {fastest}"
                    + (f" (wrong: {', '.join(wrong)})" if wrong else ""),
                    f"{peers[fastest].search / ours.search:.1f}x",
                    f"{min(builds) / ours.build:.1f}x"
                    if builds and chosen == "kd_tree" and ours.build
                    else "",
                    f"{min(map(sum, peers.values())) / sum(ours):.1f}x",
                )
    return rates


def _batches(options: Any, names: Iterable[str] = ("fashion", "words", "sift")) -> Iterable[Workload]:
    yield from (workloads.stored(options.vectors, name) for name in names if options.vectors)
    yield from (gaussian(200_000, 8), gaussian(200_000, 50))


def _low(options: Any) -> Iterable[Workload]:
    yield from (
        workloads.stored(options.vectors, name, 10_000) for name in ("cities", "globe") if options.vectors
    )
    yield from (gaussian(1_000_000, 3, 10_000), gaussian(300_000, 5, 10_000), workloads.pixels())


def batches(options: Any) -> None:
    """2,000 queries"""
    rates = compare(_batches(options))
    if options.chart:
        chart.draw(rates, f"Exact search, k = 10: queries a second on {THREADS} cores", options.chart)


def metrics(_: Any) -> None:
    """Manhattan and Hamming, 500 and 2,000 queries"""
    compare([gaussian(200_000, 50, 500)._replace(metric="manhattan")])
    compare([workloads.codes(500_000, 64), workloads.codes(500_000, 256)], dtypes=[np.bool_])


def low(options: Any) -> None:
    """2 to 5 dimensions, 10,000 queries"""
    compare(_low(options), ks=(1, 10))


def large_k(options: Any) -> None:
    """Large k, 2,000 queries"""
    compare([*_batches(options, ["fashion"]), gaussian(1_000_000, 3)], ks=(100, 1000), dtypes=[np.float32])


def single(options: Any) -> None:
    """One query per call, 100 calls"""
    works = [*_batches(options, ["fashion"]), gaussian(1_000_000, 3)]
    compare([w._replace(queries=w.queries[:100]) for w in works], dtypes=[np.float32], calls=one_at_a_time)


def traps(_: Any) -> None:
    """Inputs that slow other searches, 100,000 x 32 unless stated"""
    compare(workloads.traps(), dtypes=[np.float32], trees=True)
    print("\nThree queries, once (compare the last column):")
    compare([gaussian(200_000, 50, 3), gaussian(1_000_000, 3, 3)], dtypes=[np.float32], trees=False)


def _predictors(work: Workload, labels: Any) -> dict[str, Callable[[], Any]]:
    """Fit plus predict. For a peer that only searches, NumPy takes the vote."""
    import sklearn.neighbors
    import sklearnex.neighbors

    kind = "KNeighborsRegressor" if labels.dtype.kind == "f" else "KNeighborsClassifier"

    def by_estimator(module: Any, algorithm: str) -> Callable[[], Any]:
        return lambda: (
            getattr(module, kind)(10, algorithm=algorithm).fit(work.rows, labels).predict(work.queries)
        )

    def by_search(build: Callable[[], Search]) -> Any:
        votes = labels[build()(work.queries, 10)]
        if labels.dtype.kind == "f":
            return votes.mean(axis=1)
        classes = labels.max() + 1
        votes += np.arange(len(votes))[:, None] * classes
        return np.bincount(votes.ravel(), minlength=len(votes) * classes).reshape(-1, classes).argmax(axis=1)

    predictors = {"nearkin": by_estimator(nearkin, "auto")}
    for name, build in peers_for(work.rows, work.metric).items():
        module = {"scikit-learn": sklearn.neighbors, "intelex": sklearnex.neighbors}.get(name.split()[0])
        algorithm = "brute" if "brute" in name else "kd_tree"
        predictors[name] = by_estimator(module, algorithm) if module else partial(by_search, build)
    return predictors


def tables(options: Any) -> None:
    """Real tables in float64, fit plus predict on a quarter of the rows"""
    print_header("Table", "Shape", "nearkin", "Fastest peer", "Ratio", "To the fastest estimator")
    ratios, estimator_ratios = [], []
    for work, labels in workloads.tables(options.tables) if options.tables else ():
        found = nearkin.NearestNeighbors(n_neighbors=10).fit(work.rows).kneighbors(work.queries)[1]
        if not Checker(work).accepts(found, 10, 1e-12):
            raise SystemExit(f"nearkin answered wrongly on {work.name}")
        seconds = {name: best_seconds(run, 0.05)[0] for name, run in _predictors(work, labels).items()}
        ours, fastest = seconds.pop("nearkin"), min(seconds, key=seconds.get)
        ratios.append(seconds[fastest] / ours)
        estimators = [peer for name, peer in seconds.items() if name.startswith(("scikit-learn", "intelex"))]
        estimator_ratios.append(min(estimators) / ours)
        times = duration(ours), f"{duration(seconds[fastest])}, {fastest}"
        shape = "{:,} x {}".format(*work.rows.shape)
        print_row(work.name, shape, *times, f"{ratios[-1]:.1f}x", f"{estimator_ratios[-1]:.1f}x")
    for summary in (geometric_mean, min) if ratios else ():
        print_row(
            summary.__name__, "", "", "", f"{summary(ratios):.1f}x", f"{summary(estimator_ratios):.1f}x"
        )


def auto(options: Any) -> None:
    """`auto` against the better named algorithm, build plus search"""
    print_header("Data", "Chosen", "auto", "brute", "kd_tree", "auto over the better")
    works = [gaussian(count, width) for count in (5000, 200_000) for width in (4, 8, 12, 16)]
    works += [work for work in workloads.traps() if work.rows.shape[1] > 3]
    works += (
        [work for work, _ in workloads.tables(options.tables) if len(work.rows) > 5000]
        if options.tables
        else []
    )
    for work in works:
        runs = {name: time_nearkin(work, 10, lambda s: s, name) for name in ("auto", "brute", "kd_tree")}
        ours, *named = (sum(timing) for timing, _, _ in runs.values())
        print_row(work.name, runs["auto"][2], *map(duration, (ours, *named)), f"{ours / min(named):.2f}")


def avx2(options: Any) -> None:
    """Everyone held to AVX2"""
    if os.environ.get("NUMBA_CPU_NAME") != AVX2["NUMBA_CPU_NAME"]:
        vectors = ["--vectors", options.vectors] if options.vectors else []
        subprocess.run(
            [sys.executable, __file__, *vectors, "--untitled", "avx2"], env=os.environ | AVX2, check=True
        )
        return
    hold_intelex_to_avx2()
    compare([*_batches(options, ["fashion"]), gaussian(1_000_000, 3, 10_000)], dtypes=[np.float32])


PARTS = {
    part.__name__: part
    for part in (
        batches,
        metrics,
        low,
        tables,
        large_k,
        single,
        traps,
        auto,
        avx2,
        processes.memory,
        processes.start,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", help=f"any of: {', '.join(PARTS)}; by default all")
    parser.add_argument(
        "--vectors", type=Path, help="a folder of NAME.npz; without it, real vectors are skipped"
    )
    parser.add_argument(
        "--tables", type=Path, help="a folder of NAME.parquet; without it, tables are skipped"
    )
    parser.add_argument("--chart", type=Path, metavar="PNG", help="where to draw the batches")
    parser.add_argument("--untitled", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.parts or PARTS:
        started = time.perf_counter()
        if not options.untitled:
            print(f"\n## {PARTS[name].__doc__} ({THREADS} threads)", flush=True)
        PARTS[name](options)
        print(f"{name} took {time.perf_counter() - started:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
