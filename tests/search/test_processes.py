"""Searching from threads, forks and fresh processes, on other CPUs, and with nowhere to cache."""

import os
import pickle
import platform
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from search.checking import EXACT, assert_same, compact_pass, documents

import nearkin
from nearkin.metrics import resolve_metric
from nearkin.search import Searcher

SOURCE, TESTS = Path(nearkin.__file__).parents[1], Path(__file__).parents[1]
SETUP = """
import os, sys, numpy as np, nearkin
rng = np.random.default_rng(0)
"""
AVX2 = "+avx,+avx2,+fma,+bmi,+bmi2,+popcnt"
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="uses fork or POSIX signals")


def run(code, **environment):
    environment = {**os.environ, "PYTHONPATH": f"{SOURCE}{os.pathsep}{TESTS}", **environment}
    done = subprocess.run(
        [sys.executable, "-c", SETUP + code], env=environment, capture_output=True, timeout=900
    )
    # An error inside a compiled callback is only printed.
    assert done.returncode == 0 and b"Error" not in done.stderr, done.stderr.decode()
    return done.stdout


def compact_pass_elsewhere(families, **environment):
    """Checks the answers against the oracle there, and against the bits here. Returns what it saw."""
    code = f"""
import pickle
from numba.core import event
from nearkin.kernels.caching import _cache_folder
from nearkin.kernels.target import TARGET
from search.checking import compact_pass
with event.install_recorder("numba:run_pass") as passes:
    answers = compact_pass({families!r})
cached = {{path.name: path.stat().st_mtime_ns for path in _cache_folder().iterdir()}}
seen = {{"target": TARGET.name, "passes": len(passes.buffer), "cached": cached}}
pickle.dump((answers, seen), sys.stdout.buffer)
"""
    answers, seen = pickle.loads(run(code, **environment))
    for family, expected in compact_pass(families).items():
        assert_same(answers[family], expected, family)
    return seen


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="names x86 processors")
@pytest.mark.parametrize(
    ("target", "features", "families"),
    [
        ("generic", "", ["euclidean", "manhattan", "hamming", "tree", "sparse", "boxes"]),
        ("avx2", AVX2, ["euclidean", "manhattan", "hamming", "tree", "cosine"]),
        ("avx-vnni", f"{AVX2},+avxvnni", ["euclidean"]),
        ("avx512", f"{AVX2},+avx512f,+avx512bw,+avx512dq,+avx512vl", ["euclidean"]),
    ],
)
def test_other_targets_give_the_same_bits(target, features, families):
    from nearkin.kernels.target import FEATURES

    if not set(features.split(",")) <= {"", *FEATURES.split(",")}:
        pytest.skip(f"this CPU cannot run {target}")
    assert (
        compact_pass_elsewhere(families, NUMBA_CPU_NAME="x86-64", NUMBA_CPU_FEATURES=features)["target"]
        == target
    )


def test_no_kernel_leaves_its_arrays_and_a_second_run_compiles_nothing(tmp_path):
    families = ["euclidean", "manhattan", "hamming", "tree", "sparse", "boxes", "jaccard"]
    first, second = (
        compact_pass_elsewhere(families, NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=str(tmp_path))
        for _ in range(2)
    )
    assert first["passes"] > 0 and second["passes"] == 0
    assert first["cached"] and second["cached"] == first["cached"]


def test_nowhere_to_cache(tmp_path):
    """Files stand where the folders would go, which stops even the superuser."""
    package = shutil.copytree(
        SOURCE / "nearkin", tmp_path / "nearkin", ignore=shutil.ignore_patterns("__pycache__")
    )
    for blocked in tmp_path / "home", package / "kernels" / "__pycache__":
        blocked.touch()
    home = str(tmp_path / "home")
    code = f"""
assert nearkin.__file__.startswith({str(package)!r})
print(nearkin.Index([[0.0], [3.0]]).search([2.0], 1)[1])
"""
    printed = run(code, PYTHONPATH=str(tmp_path), HOME=home, XDG_CACHE_HOME=home, NUMBA_CACHE_DIR="")
    assert printed.strip() == b"[1]"
    assert not list(tmp_path.rglob("*.nb[ic]"))


@pytest.mark.parametrize(
    ("form", "metric", "algorithm"),
    [
        *(("dense", "euclidean", algorithm) for algorithm in EXACT),
        ("dense", "canberra", "auto"),
        ("sparse", "euclidean", "auto"),
    ],
)
def test_four_threads_at_once_get_the_serial_answers(form, metric, algorithm):
    rows = documents(4000) if form == "sparse" else np.random.default_rng(0).normal(size=(4000, 12))
    serial, shared = (Searcher(rows, resolve_metric(metric), algorithm) for _ in range(2))
    expected = serial.nearest(rows[:400], 20, n_jobs=1)

    def search(turn):
        span, k = slice(turn, turn + (1, 1, 7, 300)[turn % 4]), 1 + turn % 20
        assert_same(shared.nearest(rows[span], k, n_jobs=2), [part[span, :k] for part in expected])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(search, range(100)))


@posix_only
def test_a_forked_child_searches_and_edits():
    run("""
import signal
rows = rng.normal(size=(20_000, 20))
index = nearkin.Index(rows, n_jobs=2)
expected = index.search(rows[:2000])
with index._ledger._lock.here:  # as if another thread were in the middle of an edit
    if (child := os.fork()) == 0:
        signal.alarm(120)
        np.testing.assert_equal(index.search(rows[:2000]), expected)
        index.remove(0)
        os._exit(0)
assert os.waitpid(child, 0)[1] == 0
np.testing.assert_equal(index.search(rows[:2000]), expected)
""")


@posix_only
@pytest.mark.parametrize(
    ("metric", "algorithm"), [("euclidean", "brute"), ("euclidean", "kd_tree"), ("canberra", "auto")]
)
def test_ctrl_c_stops_a_long_search_and_leaves_the_index_usable(metric, algorithm):
    code = f"""
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
rows = rng.standard_normal((300_000, 40), np.float32)
index = nearkin.Index(rows, {metric!r}, algorithm={algorithm!r}, n_jobs=2)
expected = index.search(rows[:110], 2)
queries = np.broadcast_to(rows[0] + 1, (3_000_000, 40))  # minutes of work
try:
    print("searching", flush=True)
    index.search(queries, 2)
except KeyboardInterrupt:
    np.testing.assert_equal(index.search(rows[:110], 2), expected)
    print("stopped")
"""
    with subprocess.Popen([sys.executable, "-c", SETUP + code], stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "searching\n"
            time.sleep(0.7)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=20)[0] == "stopped\n"
        finally:
            child.kill()
