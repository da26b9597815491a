"""How many requests `nearkin serve` and `nearkin sagemaker serve` answer, how soon, and in how much memory.

    python benchmarks/serving.py TABLE.parquet VECTORS.npz [prepare] [model] [index] [sagemaker] [soak]

The table's classes are in its column `target`. The vectors are the arrays `train` and `test`. `prepare` saves
the models in --folder, for the other parts. The load comes from this process, on the server's cores.
"""

import argparse
import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import serving_peers
from load import Outcome, flat_out, health_during, post, steadily
from timing import duration, print_header, print_row

NEARKIN = [sys.executable, "-m", "nearkin"]
PEER = [sys.executable, serving_peers.__file__]
RATE, CONNECTIONS, HELD_OUT, VECTORS = 1000, 8, 2000, 100_000


def prepare(given: Any) -> None:
    import faiss

    import nearkin

    folder, table = given.folder, pd.read_parquet(given.table)[HELD_OUT:]
    for name in "config", "data/train":
        (folder / "input" / name).mkdir(parents=True, exist_ok=True)
    model = nearkin.AutoClassifier().fit(table, "target")
    model.save(folder / "classifier")
    serving_peers.fit_table(table, "target", 15, folder / "pipeline")
    rows = np.load(given.vectors)["train"][:VECTORS]
    nearkin.Index(rows).save(folder / "index")
    (flat := faiss.IndexFlatL2(rows.shape[1])).add(rows)
    faiss.write_index(flat, str(folder / "flat"))
    labelled = np.column_stack([np.arange(len(rows)) % 10, rows])
    np.savetxt(folder / "input/data/train/rows", labelled, "%g", ",")
    settings = {
        "feature_dim": rows.shape[1],
        "k": 10,
        "sample_size": len(rows),
        "predictor_type": "classifier",
    }
    (folder / "input/config/hyperparameters.json").write_text(json.dumps(settings))


@contextmanager
def started(*command: Any) -> Iterator[tuple[int, int]]:
    """The port and the process id of a server."""
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True) as process:
        try:
            yield int(re.search(r"127\.0\.0\.1:(\d+)", process.stderr.readline())[1]), process.pid
        finally:
            process.terminate()


def _sound(outcome: Outcome) -> Outcome:
    if outcome.errors:
        raise SystemExit(f"{outcome.errors} requests failed")
    return outcome


def _singles(name: str, port: int, requests: list[bytes], seconds: float) -> None:
    flat_out(port, requests, CONNECTIONS, 0.4)
    alone = _sound(flat_out(port, requests, 1, seconds / 5))
    peak = _sound(flat_out(port, requests, CONNECTIONS, seconds / 2))
    steady = ["cannot keep up"] * 2
    if peak.rate > RATE:
        latencies = _sound(steadily(port, requests, RATE, seconds)).latencies
        steady = list(map(duration, np.percentile(latencies, [50, 99])))
    print_row(name, duration(np.median(alone.latencies)), f"{peak.rate:,.0f}", *steady)


def _batch(name: str, port: int, request: bytes, rows: int) -> list[str]:
    outcome = _sound(health_during(port, request))
    waits = map(duration, np.percentile(outcome.latencies, [50, 100]))
    size = f"{rows:,} rows, {len(request) / 1e6:.2g} MB"
    return [name, size, duration(outcome.seconds), f"{rows / outcome.seconds:,.0f}", *waits]


@contextmanager
def _tables() -> Iterator[list[list[str]]]:
    """Rows for single requests are printed as they come, and those for batches afterwards."""
    batches: list[list[str]] = []
    print_header("One row", "Alone", "Most a second", f"Median at {RATE:,} a second", "99th percentile")
    yield batches
    print_header("Batch", "Body", "Time", "Rows a second", "Health check, median", "Slowest")
    for row in batches:
        print_row(*row)


def _json(path: str, name: str, rows: list[Any]) -> bytes:
    return post(path, json.dumps({name: rows}, separators=(",", ":")).encode())


def _new_rows(given: Any) -> tuple[Any, list[Any]]:
    table = pd.read_parquet(given.table)[:HELD_OUT].drop(columns="target")
    return table, json.loads(table.to_json(orient="records"))


def model(given: Any) -> None:
    table, rows = _new_rows(given)
    singles = [_json("/predict", "rows", [row]) for row in rows]

    def as_csv(part: Any) -> bytes:
        return post("/predict", part.to_csv(index=False).encode(), "text/csv")

    with _tables() as batches:
        with started(*NEARKIN, "serve", given.folder / "classifier", "--port", 0) as (port, _):
            _singles("/predict, JSON", port, singles, given.seconds)
            _singles("/predict, CSV", port, [as_csv(table[at : at + 1]) for at in range(200)], 2)
            _singles("/explain", port, [_json("/explain", "rows", [row]) for row in rows], 2)
            batches.append(_batch("/predict, JSON", port, _json("/predict", "rows", rows * 50), 100_000))
            batches.append(_batch("/predict, CSV", port, as_csv(pd.concat([table] * 50)), 100_000))
        with started(*PEER, "table", given.folder / "pipeline") as (port, _):
            _singles("FastAPI and scikit-learn", port, singles, given.seconds)
            batches.append(
                _batch("FastAPI and scikit-learn", port, _json("/predict", "rows", rows * 5), 10_000)
            )


def index(given: Any) -> None:
    queries = np.load(given.vectors)["test"][:5000].tolist()
    singles = [_json("/search", "queries", [query]) for query in queries]
    with _tables() as batches:
        for name, command in {
            "/search": [*NEARKIN, "serve", given.folder / "index", "--port", 0],
            "FastAPI and FAISS flat": [*PEER, "vectors", given.folder / "flat"],
        }.items():
            with started(*command) as (port, _):
                _singles(name, port, singles, given.seconds)
                batches.append(_batch(name, port, _json("/search", "queries", queries), len(queries)))


def sagemaker(given: Any) -> None:
    from nearkin.sagemaker.recordio import RECORDIO, Record, framed

    def record(query: list[float]) -> bytes:
        (made := Record()).features["values"].float32.values.extend(query)
        return framed(made.SerializeToString())

    queries = np.load(given.vectors)["test"][:5000].tolist()
    lines = [(",".join(map(str, query)) + "\n").encode() for query in queries]
    start = time.perf_counter()
    subprocess.run([*NEARKIN, "sagemaker", "train", "--root", given.folder], check=True, capture_output=True)
    print(f"\nTraining on {VECTORS:,} rows of CSV took {duration(time.perf_counter() - start)}.")
    with (
        _tables() as batches,
        started(*NEARKIN, "sagemaker", "serve", "--root", given.folder, "--port", 0) as (port, _),
    ):
        for name, bodies, types in (
            ("/invocations, CSV", lines, ["text/csv"]),
            ("/invocations, RecordIO", list(map(record, queries)), [RECORDIO] * 2),
        ):
            _singles(name, port, [post("/invocations", body, *types) for body in bodies], given.seconds)
            batches.append(
                _batch(name, port, post("/invocations", b"".join(bodies) * 4, *types), 4 * len(bodies))
            )


def soak(given: Any) -> None:
    singles = [_json("/predict", "rows", [row]) for row in _new_rows(given)[1]]
    print_header("Requests", "Errors", "Resident memory")
    with started(*NEARKIN, "serve", given.folder / "classifier", "--port", 0) as (port, process):
        done = errors = 0
        for count in 1000, 24_000, 25_000, 25_000, 25_000:
            outcome = flat_out(port, singles, CONNECTIONS, np.inf, count)
            done, errors = done + len(outcome.latencies), errors + outcome.errors
            kibibytes = int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{process}/status").read_text())[1])
            print_row(f"{done:,}", errors, f"{kibibytes / 1024:.1f} MiB")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (prepare, model, index, sagemaker, soak)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("table", type=Path)
    parser.add_argument("vectors", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--folder", type=Path, default=Path("build/serving"))
    parser.add_argument("--seconds", type=float, default=5, help="of steady load on each server")
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments)
