"""What only a new process can show: peak memory, and the time to a first answer."""

import os
import subprocess
import sys
import tempfile
import time
from typing import Any

from timing import duration, print_header, print_row

_MEMORY = """
import re, numpy as np, nearkin
def megabytes(field):
    return int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1]) / 1000
rows = np.random.default_rng(0).random(({count}, {width}), np.{dtype})
nearkin.Index(rows[:20_000]).search(rows[:5000], {k})  # loads the runtime
before = megabytes("VmRSS")
found = nearkin.Index(rows).search(rows[:{queries}], {k})
print(rows.nbytes / 1e6, megabytes("VmHWM") - before - sum(part.nbytes for part in found) / 1e6)
"""
_FIRST_ANSWER = """
import numpy as np
from {module} import KNeighborsClassifier
rows = np.random.default_rng(0).normal(size=(20_000, {width}))
KNeighborsClassifier().fit(rows, rows[:, 0] > 0).predict(rows[:1000])
"""


def _run(code: str, **environment: str) -> tuple[float, str]:
    start = time.perf_counter()
    printed = subprocess.check_output([sys.executable, "-c", code], env=os.environ | environment, text=True)
    return time.perf_counter() - start, printed


def memory(_: Any) -> None:
    """Peak memory, apart from the input, the results and the runtime"""
    print_header("Rows", "Queries", "k", "Input", "Used", "Twice the input plus 100 MB")
    for count, width, dtype, queries, k in (
        (1_000_000, 128, "float32", 5000, 10),
        (200_000, 50, "float64", 5000, 1000),
        (1_000_000, 3, "float64", 1_000_000, 10),
        (5_000_000, 3, "float32", 100_000, 10),
    ):
        code = _MEMORY.format(count=count, width=width, dtype=dtype, queries=queries, k=k)
        size, used = map(float, _run(code)[1].split())
        sizes = (f"{megabytes:,.0f} MB" for megabytes in (size, used, 2 * size + 100))
        print_row(f"{count:,} x {width} {dtype}", f"{queries:,}", k, *sizes)


def start(_: Any) -> None:
    """A first prediction in a new process"""
    print_header("Rows", "scikit-learn", "More with an empty cache", "More afterwards")
    for width in 3, 12, 50:
        ours, theirs = (
            _FIRST_ANSWER.format(module=name, width=width) for name in ("nearkin", "sklearn.neighbors")
        )
        peer = min(_run(theirs)[0] for _ in range(3))
        with tempfile.TemporaryDirectory() as cache:
            cold, *warm = (_run(ours, NUMBA_CACHE_DIR=cache)[0] for _ in range(4))
        print_row(f"20,000 x {width}", duration(peer), f"{cold - peer:.1f} s", f"{min(warm) - peer:.2f} s")
