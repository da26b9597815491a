"""Every door, at three sizes, beside what one would otherwise use; the worst ratio comes first.

    python benchmarks/width.py [--sizes 300 10000 100000] [forms store estimators models commands http]

The data is a mixture of stretched clusters that nothing was tuned on. Times include building or fitting.
This looks for gaps in speed and memory; the other benchmarks are the ones that check the answers.
"""

import argparse
import json
import logging
import re
import sys
import tempfile
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cli
import faiss
import numpy as np
import pandas as pd
import serving
import sklearn.impute
import sklearn.neighbors
import sklearnex.neighbors
from load import flat_out, post
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_limits
from timing import best_seconds, duration, print_header, print_row

import nearkin

WIDTH = 48
LIBRARIES = {"scikit-learn": sklearn.neighbors, "intelex": sklearnex.neighbors}


class Row(NamedTuple):
    job: str
    seconds: float
    megabytes: float
    peer: str
    peer_seconds: float


def clusters(count: int, width: int = WIDTH, classes: int = 5) -> tuple[Any, Any, Any]:
    """Rows, their classes, and a tenth as many queries."""
    random, total = np.random.default_rng([count, width]), count + count // 10
    labels, depth = random.integers(classes, size=total), min(width, 20)
    latent = random.standard_t(5, (total, depth)) + 2 * random.normal(size=(classes, depth))[labels]
    rows = latent @ random.normal(size=(depth, width)) + random.normal(size=(total, width))
    return rows[:count].astype(np.float32), labels[:count], rows[count:].astype(np.float32)


def timed(job: str, ours: Callable[[], Any], **peers: Callable[[], Any]) -> Row:
    """Kernels allocate nothing, so tracing NumPy sees the memory that nearkin uses."""
    ours()  # compiles
    seconds = best_seconds(ours, 0.1, repeat_under=0.3)[0]
    tracemalloc.start()
    ours()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    others = {name: best_seconds(peer, 0.1, repeat_under=0.3)[0] for name, peer in peers.items()}
    return Row(job, seconds, peak / 1e6, min(others, key=others.get), min(others.values()))


def flat(rows: Any) -> Any:
    index = faiss.IndexFlatL2(rows.shape[1])
    index.add(np.ascontiguousarray(rows, np.float32))
    return index


def forms(count: int, _: Path) -> Iterator[Row]:
    def searched(job: str, rows: Any, queries: Any) -> Row:
        return timed(
            f"`Index`, {job}",
            lambda: nearkin.Index(rows).search(queries),
            FAISS=lambda: flat(rows).search(np.ascontiguousarray(queries, np.float32), 10),
            intelex=lambda: sklearnex.neighbors.NearestNeighbors().fit(rows).kneighbors(queries, 10),
        )

    rows, _, queries = clusters(count)
    for job, form in {
        "Fortran order": np.asfortranarray,
        "int16": lambda values: (10 * values).astype(np.int16),
        "float16": lambda values: values.astype(np.float16),
        "DataFrame": pd.DataFrame,
    }.items():
        yield searched(job, form(rows), form(queries[:3000]))
    with threadpool_limits(1):
        yield timed(
            "`Index`, one thread",
            lambda: nearkin.Index(rows, n_jobs=1).search(queries[:3000]),
            FAISS=lambda: flat(rows).search(queries[:3000], 10),
        )


def store(count: int, folder: Path) -> Iterator[Row]:
    rows, labels, queries = clusters(count)
    queries, saved = queries[:1000], str(folder / "saved")
    radius = float(np.median(nearkin.Index(rows).search(queries)[0][:, -1]))
    yield timed(
        "`Index.search_radius`",
        lambda: nearkin.Index(rows).search_radius(queries, radius),
        FAISS=lambda: flat(rows).range_search(queries, radius**2),
    )
    yield timed(
        "`Index.search`, a filter",
        lambda: nearkin.Index(rows, metadata={"tag": labels}).search(queries, where={"tag": 0}),
        FAISS=lambda: flat(rows[labels == 0]).search(queries, 10),
    )

    def one_by_one(index: Any) -> None:
        for row in queries[:300, None]:
            index.search(row, 10)
            index.add(row)

    def removed(index: Any, remove: Callable[[Any, Any], Any]) -> None:
        for row in range(30):
            remove(index, np.array([row]))
            index.search(queries[:1], 10)

    yield timed(
        "`Index`, search and append by the row",
        lambda: one_by_one(nearkin.Index(rows)),
        FAISS=lambda: one_by_one(flat(rows)),
    )
    yield timed(
        "`Index`, remove and search by the row",
        lambda: removed(nearkin.Index(rows), nearkin.Index.remove),
        FAISS=lambda: removed(flat(rows), faiss.IndexFlatL2.remove_ids),
    )
    yield timed(
        "`Index`, save, load and search",
        lambda: (nearkin.Index(rows).save(saved), nearkin.load(saved).search(queries)),
        FAISS=lambda: (faiss.write_index(flat(rows), saved), faiss.read_index(saved).search(queries, 10)),
    )


def estimators(count: int, _: Path) -> Iterator[Row]:
    def on_each(job: str, public: str, use: Callable[[Any], Any]) -> Row:
        peers = {
            name: partial(use, getattr(module, public))
            for name, module in LIBRARIES.items()
            if hasattr(module, public)
        }
        return timed(f"`{public}`, {job}", partial(use, getattr(nearkin, public)), **peers)

    def predicted(rows: Any, labels: Any, queries: Any) -> Callable[[Any], Any]:
        return lambda make: make().fit(rows, labels).predict(queries[:2000])

    rows, labels, queries = clusters(count)
    frames = pd.DataFrame(rows).add_prefix("c"), pd.DataFrame(queries).add_prefix("c")
    yield on_each("DataFrame", "KNeighborsRegressor", predicted(frames[0], rows[:, 0], frames[1]))
    yield on_each("a class to 20 rows", "KNeighborsClassifier", predicted(*clusters(count, 48, count // 20)))
    yield on_each("1,000 columns", "KNeighborsClassifier", predicted(*clusters(max(count // 5, 60), 1000)))
    few, classes = rows[: max(count // 5, 60)], labels[: max(count // 5, 60)]
    yield on_each("a fifth of the rows", "LocalOutlierFactor", lambda make: make().fit(few))
    yield on_each("a fifth of the rows", "kneighbors_graph", lambda graph: graph(few, 10))
    gaps = np.where(np.abs(few) > 25, np.nan, few)
    yield timed(
        "`KNNImputer`, a fifth of the rows",
        lambda: nearkin.KNNImputer().fit(gaps).transform(gaps[:500]),
        **{"scikit-learn": lambda: sklearn.impute.KNNImputer().fit(gaps).transform(gaps[:500])},
    )
    grid = {"n_neighbors": [1, 5, 15]}
    yield timed(
        "`KNeighborsClassifierCV`, a fifth of the rows",
        lambda: nearkin.KNeighborsClassifierCV(**grid, cv=3).fit(few, classes),
        intelex=lambda: GridSearchCV(sklearnex.neighbors.KNeighborsClassifier(), grid, cv=3).fit(
            few, classes
        ),
    )

    def appended() -> None:
        model = nearkin.KNeighborsClassifier().fit(rows[:-20], labels[:-20])
        for row in range(count - 20, count):
            model.partial_fit(rows[row : row + 1], labels[row : row + 1]).predict(queries[:1])

    def refitted() -> None:
        for stop in range(count - 19, count + 1):
            sklearn.neighbors.KNeighborsClassifier().fit(rows[:stop], labels[:stop]).predict(queries[:1])

    yield timed("`partial_fit` and `predict` by the row", appended, **{"scikit-learn": refitted})


def models(count: int, _: Path) -> Iterator[Row]:
    def fitted(model: Any, rows: Any, labels: Any, queries: Any) -> Any:
        return model.fit(rows, labels).predict(queries)

    count = max(count // 5, 60)
    for job, data in {
        "12 columns": clusters(count, 12),
        "50 classes": clusters(count, 12, 50),
        "300 columns": clusters(count, 300),
    }.items():
        yield timed(
            f"`AutoClassifier`, {job}, a fifth of the rows",
            partial(fitted, nearkin.AutoClassifier(), *data),
            forest=partial(fitted, RandomForestClassifier(n_jobs=-1), *data),
        )


def commands(count: int, folder: Path) -> Iterator[Row]:
    def run(ours: list[Any], *peer: Any) -> Row:
        runs = 2 if count < 1000 else 1
        theirs = cli.measured(sys.executable, "-c", *peer, runs=runs)[0]
        return Row(f"`nearkin {ours[0]}`", *cli.measured(*cli.NEARKIN, *ours, runs=runs), "a script", theirs)

    table, vectors, asked, ours, theirs, out = (
        folder / name for name in ("table.csv", "rows.npy", "queries.npy", "ours", "theirs", "out.csv")
    )
    cli.invented_penguins(count).write_csv(table)
    yield run(["fit", table, "--target", "species", "-o", ours], cli.PEER_FIT, table, theirs, 15)
    yield run(["predict", ours, table, "-o", out], cli.PEER_PREDICT, theirs, table, out)
    rows, _, queries = clusters(count)
    np.save(vectors, rows)
    np.save(asked, queries)
    ours.unlink()
    yield run(["index", vectors, "-o", ours], cli.PEER_INDEX, vectors, theirs)
    yield run(["search", ours, asked, "-o", out], cli.PEER_SEARCH, theirs, asked, out)
    ours.unlink()


def http(count: int, folder: Path) -> Iterator[Row]:
    def served(path: str, bodies: list[Any], *peer: Any) -> Row:
        requests, results = [post(path, json.dumps(body).encode()) for body in bodies], []
        for command in [*serving.NEARKIN, "serve", folder / "served", "--port", 0], [*serving.PEER, *peer]:
            with serving.started(*command) as (port, process):
                flat_out(port, requests, 4, 0.3)
                outcome, status = (
                    flat_out(port, requests, 4, 0.7),
                    Path(f"/proc/{process}/status").read_text(),
                )
                assert not outcome.errors
                results.append((1 / outcome.rate, int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1000))
        return Row(f"`POST {path}`, one row", *results[0], "FastAPI", results[1][0])

    rows, labels, queries = clusters(count)
    nearkin.Index(rows).save(folder / "served")
    faiss.write_index(flat(rows), str(folder / "peer"))
    yield served(
        "/search", [{"queries": [query]} for query in queries[:200].tolist()], "vectors", folder / "peer"
    )
    table = pd.DataFrame(rows[:, :10]).add_prefix("c")
    nearkin.AutoClassifier().fit(table, labels).save(folder / "served")
    serving.serving_peers.fit_table(table.assign(target=labels), "target", 15, folder / "peer")
    yield served(
        "/predict", [{"rows": [row]} for row in table[:200].to_dict("records")], "table", folder / "peer"
    )


def main() -> None:
    parts = {part.__name__: part for part in (forms, store, estimators, models, commands, http)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--sizes", nargs="+", type=int, default=[300, 10_000, 100_000], help="in rows")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.getLogger("sklearnex").setLevel(logging.ERROR)
    jobs: dict[str, list[Row]] = {}
    with tempfile.TemporaryDirectory() as folder:
        for name in options.parts or parts:
            for count in options.sizes:
                for row in parts[name](count, Path(folder)):
                    jobs.setdefault(row.job, []).append(row)
    print_header("Job", *(f"{count:,} rows" for count in options.sizes), "Peak memory", "Fastest peer, last")
    for job, rows in sorted(jobs.items(), key=lambda each: min(r.peer_seconds / r.seconds for r in each[1])):
        cells = (f"{duration(row.seconds)}, {row.peer_seconds / row.seconds:.1f}x" for row in rows)
        print_row(job, *cells, " / ".join(f"{row.megabytes:,.0f}" for row in rows) + " MB", rows[-1].peer)


if __name__ == "__main__":
    main()
