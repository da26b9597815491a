"""Approximate search beside rabitqlib, FAISS, ScaNN, hnswlib and USearch.

    python benchmarks/approximate.py --vectors FOLDER [--sets NAME ...] [--peers NAME ...] [--rows N]

The peers' graphs take minutes to build, so each is built once and kept in the work folder. So are the figures
of each set, and the tables and the chart cover every set that has been measured there.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import workloads
from approximate_curves import Point, Runner, Truth, at_recall, draw
from approximate_peers import PEERS, Search, built, faiss_scan, faiss_searches, read_faiss, unit_if_cosine
from peers import THREADS
from timing import best_seconds, duration, geometric_mean, print_header, print_row
from workloads import Workload

import nearkin

SETS = ("fashion", "words", "sift", "sentences")
KS, RECALLS, SHARES = (10, 100), (0.95, 0.99), (0.5, 0.1, 0.01, 0.001)
BATCH, SINGLES, FILTERED = 5000, 1000, 2000  # queries
IVF, HNSW = OURS = "nearkin ivf", "nearkin hnsw"
AS_ASKED = " as asked"  # at the effort that recall=0.95 chose
FLAT_COPY = "FAISS flat on a copy"  # of the rows that pass, made beforehand
SINGLY = ("symphony", "hnswlib")
CONTENDER = 0.7  # of the best peer's speed so far; a peer that is slower is not timed again
HOPELESS = 0.25  # and one this slow is swept no further


_FIRST_QUERY = """
import sys, time, numpy, nearkin
query, start = numpy.load(sys.argv[2]), time.perf_counter()
nearkin.load(sys.argv[1]).search(query)
print(time.perf_counter() - start)
"""


def first_query_seconds(index: nearkin.Index, query: Any) -> float:
    """From `load` to an answer in a new process, with the file and the kernels cached. The better of two."""
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, "index"), Path(folder, "query.npy")
        index.save(paths[0])
        np.save(paths[1], query)
        return min(
            float(subprocess.check_output([sys.executable, "-c", _FIRST_QUERY, *paths])) for _ in range(2)
        )


def one_at_a_time(search: Search, queries: Any, k: int, effort: int | None) -> Any:
    return [search(query, k, effort, 1) for query in queries[:, None]]


def in_a_batch(search: Search, queries: Any, k: int, effort: int | None) -> Any:
    return search(queries, k, effort, THREADS)


def search_of(index: nearkin.Index, where: Any = None) -> Search:
    search = index.search
    return lambda queries, k, effort, threads: search(queries, k, where=where, effort=effort, n_jobs=threads)[
        1
    ]


class Trial:
    """All the measurements on one set. `speeds[job][name]` is in queries a second."""

    def __init__(self, work: Workload, peers_work: Workload) -> None:
        self.work, self.peers_work = work, peers_work
        self.builds: dict[str, float] = {}
        self.loads: dict[str, float] = {}
        self.speeds: dict[str, dict[str, float]] = defaultdict(dict)
        self.recalls: dict[str, dict[str, float]] = defaultdict(dict)
        self.curves: dict[int, dict[str, list[Point]]] = {k: defaultdict(list) for k in KS}
        _, rows, queries, _ = peers_work
        self.lots = np.random.default_rng(0).random(len(rows))
        self.batches = {k: Truth(rows, queries, k) for k in KS}
        self.singles = Truth(rows, queries[:SINGLES], 10)
        self.filters = {share: Truth(rows, queries[:FILTERED], 10, self.lots < share) for share in SHARES}

    def _best_peer(self, job: str) -> float:
        return max((speed for name, speed in self.speeds[job].items() if "nearkin" not in name), default=0)

    def _race(self, name: str, runners: list[Runner], jobs: Mapping[str, float], always: bool) -> list[Point]:
        """Sweep every setting, then time the best one with care at each job's recall, if it could matter."""
        slowest = 300 if always else max(300, HOPELESS * min(map(self._best_peer, jobs)))
        curves = [runner.sweep(max(jobs.values()) + 0.002, slowest) for runner in runners]
        for job, target in jobs.items():
            reached = [
                (at_recall(curve, target), runner) for curve, runner in zip(curves, runners, strict=True)
            ]
            point, runner = max(reached, key=lambda pair: pair[0].speed if pair[0] else 0)
            if point and (always or point.speed > CONTENDER * self._best_peer(job)):
                point = runner.settled(point._replace(recall=target))
            if point:
                self.speeds[job][name] = point.speed
        return [point for curve in curves for point in curve]

    def _as_asked(self, job: str, name: str, runner: Runner) -> None:
        _, self.recalls[job][name + AS_ASKED], self.speeds[job][name + AS_ASKED] = runner.timed(None)

    def _batches(self, name: str, searches: Mapping[str, Search], is_graph: bool) -> None:
        for k, truth in self.batches.items():
            runners = [Runner(partial(in_a_batch, each), is_graph, truth) for each in searches.values()]
            jobs = {f"k={k}, recall {recall}": recall for recall in RECALLS}
            self.curves[k][name] = self._race(name, runners, jobs, name in OURS)
            if name in OURS:
                self._as_asked(f"k={k}, recall 0.95", name, runners[0])

    def _singles(self, name: str, search: Search, is_graph: bool) -> None:
        runner = Runner(partial(one_at_a_time, search), is_graph, self.singles)
        self._race(name, [runner], {"single": 0.95}, always=True)
        if name in OURS:
            self._as_asked("single", name, runner)

    def run_ours(self, name: str) -> None:
        _, rows, _, metric = self.work
        build = partial(nearkin.Index, metric=metric, algorithm=name.split()[1], recall=0.95)
        build(rows[:20_000])  # loads the kernels
        start = time.perf_counter()
        index = build(rows, metadata={"lot": self.lots})
        self.builds[name] = time.perf_counter() - start
        self._batches(name, {"": search_of(index)}, name == HNSW)
        self._singles(name, search_of(index), name == HNSW)
        for share, truth in self.filters.items():
            search = partial(in_a_batch, search_of(index, {"lot": {"<": share}}))
            self._as_asked(f"filter {share}", name, Runner(search, False, truth))
        self.loads[name] = first_query_seconds(index, self.work.queries[0])

    def run_faiss_scans(self) -> None:
        for share, truth in self.filters.items():
            # A scan's speed is even, so a wide one is timed on fewer queries.
            some = truth.queries[: 250 if share * len(self.lots) > 50_000 else None]
            search = partial(in_a_batch, faiss_scan(self.peers_work, self.lots < share), some, 10, 0)
            self.speeds[f"filter {share}"][FLAT_COPY] = len(some) / best_seconds(search, 0.25)[0]

    def run_peer(self, key: str, folder: Path) -> None:
        peer = PEERS[key]
        path, self.builds[peer.name] = built(key, self.peers_work, folder)
        searches = peer.open(path, self.peers_work)
        self._batches(peer.name, searches, peer.is_graph)
        if key in SINGLY:
            self._singles(peer.name, searches[""], peer.is_graph)
        del searches
        if peer.module == "faiss":
            index = read_faiss(path)
            for share, truth in self.filters.items():
                filtered = faiss_searches(index, self.lots < share).values()
                runners = [Runner(partial(in_a_batch, each), peer.is_graph, truth) for each in filtered]
                self._race(peer.name, runners, {f"filter {share}": 0.95}, always=False)

    def figures(self) -> dict[str, Any]:
        return {"shape": self.work.rows.shape, **{name: getattr(self, name) for name in FIGURES}}


FIGURES = ("builds", "loads", "speeds", "recalls", "curves")


def _speed(speeds: Mapping[str, float], name: str) -> str:
    return f"{float(f'{speeds[name]:.3g}'):,.0f}" if name in speeds else "-"


def _as_asked(figures: Any, job: str, name: str) -> str:
    return (
        f"{_speed(figures['speeds'][job], name + AS_ASKED)} at {figures['recalls'][job][name + AS_ASKED]:.3f}"
    )


def _against_the_best(speeds: Mapping[str, float], ours: float) -> tuple[str, float | None]:
    peers = {name: speed for name, speed in speeds.items() if "nearkin" not in name}
    if not peers:
        return "too slow or short", None
    best = max(peers, key=peers.__getitem__)
    return f"{_speed(peers, best)} {best}", ours / peers[best]


def _ratio(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.1f}x"


def print_batches(sets: Mapping[str, Any]) -> None:
    print_header("Batches", "ivf", "hnsw", "Best peer", "Ratio", "ivf as asked")
    ratios = []
    for title, figures in sets.items():
        for job in (f"k={k}, recall {recall}" for k in KS for recall in RECALLS):
            speeds = figures["speeds"][job]
            best, ratio = _against_the_best(speeds, max(speeds.get(name, 0) for name in OURS))
            asked = _as_asked(figures, job, IVF) if job in figures["recalls"] else ""
            print_row(
                f"{title}, {job}", _speed(speeds, IVF), _speed(speeds, HNSW), best, _ratio(ratio), asked
            )
            ratios += [ratio] if ratio else []
    if ratios:
        print_row("Geometric mean", "", "", "", _ratio(geometric_mean(ratios)), "")


def print_singles(sets: Mapping[str, Any]) -> None:
    peers = [PEERS[key].name for key in SINGLY]
    print_header("One query a call", "hnsw", "hnsw as asked", "ivf", *peers)
    for title, figures in sets.items():
        speeds = figures["speeds"]["single"]
        others = [
            f"{_speed(speeds, name)} ({_ratio(speeds[HNSW] / speeds[name])})" if name in speeds else "-"
            for name in peers
        ]
        print_row(
            title, _speed(speeds, HNSW), _as_asked(figures, "single", HNSW), _speed(speeds, IVF), *others
        )


def print_builds(sets: Mapping[str, Any]) -> None:
    print_header("Builds", "hnsw", "Fastest peer graph", "ivf", "Fastest peer", "Load and search", "Peers")
    for title, figures in sets.items():
        builds, cells = figures["builds"], []
        ran = [peer for peer in PEERS.values() if peer.name in builds]
        for ours, rivals in (HNSW, [peer for peer in ran if peer.is_graph]), (IVF, ran):
            best = min((peer.name for peer in rivals), key=builds.get, default=None)
            rival = best and f"{duration(builds[best])} {best} ({_ratio(builds[best] / builds[ours])})"
            cells += [duration(builds[ours]), rival or "-"]
        loads = ", ".join(duration(figures["loads"][name]) for name in (HNSW, IVF))
        names = "all" if len(ran) == len(PEERS) else ", ".join(peer.name for peer in ran)
        print_row("{} {:,} x {}".format(title, *figures["shape"]), *cells, loads, names)


def print_filters(sets: Mapping[str, Any]) -> None:
    print_header("Filters", "ivf as asked", "hnsw as asked", "FAISS with a selector", FLAT_COPY, "ivf / best")
    for title, figures in sets.items():
        for share in SHARES:
            speeds = figures["speeds"][job := f"filter {share}"]
            selecting = _against_the_best({name: speeds[name] for name in speeds if name != FLAT_COPY}, 0)[0]
            ratio = _against_the_best(speeds, speeds[IVF + AS_ASKED])[1]
            ours = (_as_asked(figures, job, name) for name in OURS)
            print_row(
                f"{title}, {100 * share:g}%", *ours, selecting, _speed(speeds, FLAT_COPY), _ratio(ratio)
            )


def measure(name: str, arguments: argparse.Namespace) -> None:
    work = workloads.stored(arguments.vectors, name, BATCH)
    work = work._replace(rows=work.rows[: arguments.rows]).as_type(np.float32)
    peers_work = unit_if_cosine(work)
    if arguments.only_build:
        for key in arguments.peers:
            print(name, key, duration(built(key, peers_work, arguments.work)[1]), flush=True)
        return
    trial = Trial(work, peers_work)
    for ours in OURS:
        trial.run_ours(ours)
    if any(PEERS[key].module == "faiss" for key in arguments.peers):
        trial.run_faiss_scans()
    for key in arguments.peers:
        trial.run_peer(key, arguments.work)
    (arguments.work / f"{name}.json").write_text(json.dumps(trial.figures()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--vectors", type=Path, required=True, help="NAME.npz files of train, test and metric"
    )
    parser.add_argument("--sets", nargs="*", default=SETS)
    parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=PEERS)
    parser.add_argument("--rows", type=int, help="use only the first rows of each set")
    parser.add_argument("--work", type=Path, default=Path("build/approximate"))
    parser.add_argument("--chart", type=Path, default=Path("docs/images/recall.png"))
    parser.add_argument("--only-build", action="store_true", help="build the peers, and measure nothing else")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    for name in arguments.sets:
        measure(name, arguments)
    sets = {path.stem: json.loads(path.read_text()) for path in sorted(arguments.work.glob("*.json"))}
    if sets and not arguments.only_build:
        for show in print_batches, print_singles, print_builds, print_filters:
            show(sets)
        panels = {
            (title, k): {
                name: [Point(*each) for each in curve] for name, curve in figures["curves"][str(k)].items()
            }
            for title, figures in sets.items()
            for k in KS
        }
        draw(panels, arguments.chart)


if __name__ == "__main__":
    main()
