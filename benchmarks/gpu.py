"""Exact search on a GPU against chunked matrix products in PyTorch, and against the card's own limits.

    python benchmarks/gpu.py [--rows 1000000] [--queries 10000] [--widths 128 384 768] [--k 10 100]

Queries and answers stay on the device. Some answers of every run are checked against the CPU's, bit for bit.
"""

import argparse
from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np
import torch
from timing import best_seconds, duration, print_header, print_row

import nearkin
from nearkin.search.gpu.residence import the_device

CHECKED_QUERIES = 100
PEER_SCORES = 1 << 26, 1 << 28, 1 << 30  # held at once; the fastest counts


def seconds(work: Callable[[], object]) -> float:
    def finished() -> None:
        work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()

    finished()  # which compiles
    return best_seconds(finished)[0]


def rows_of(kind: str, count: int, width: int) -> torch.Tensor:
    normal = partial(torch.randn, generator=torch.Generator(the_device()).manual_seed(0), device=the_device())
    rows = normal(count, width)
    return rows if kind == "gaussian" else rows / 4 + normal(1000, width)[normal(count).argsort() % 1000]


def by_products(
    rows: torch.Tensor, squares: torch.Tensor, queries: torch.Tensor, k: int, scores: int
) -> list:
    runs = queries.split(max(1, scores // len(rows)))
    return [torch.addmm(squares, run, rows.T, alpha=-2).topk(k, largest=False) for run in runs]


def peer_seconds(rows: torch.Tensor, queries: torch.Tensor, k: int, dtype: torch.dtype) -> float:
    given = rows.to(dtype), rows.square().sum(1).to(dtype), queries.to(dtype), k
    return min(seconds(partial(by_products, *given, scores)) for scores in PEER_SCORES)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--queries", type=int, default=10_000)
    parser.add_argument("--widths", type=int, nargs="+", default=[128, 384, 768])
    parser.add_argument("--k", type=int, nargs="+", default=[10, 100])
    given, device = parser.parse_args(), the_device()
    side = min(8192, given.rows)
    square = torch.randn(side, side, device=device).half()
    rate = 2 * side**3 / seconds(lambda: square @ square)
    name = (
        torch.cuda.get_device_name()
        if device.type == "cuda"
        else "Triton's interpreter, whose times mean nothing"
    )
    print(f"{name}: {rate / 1e12:.0f} TFLOP/s in half precision")
    print_header(
        *(
            "Data",
            "Width",
            "k",
            "nearkin",
            "float32 peer / nearkin",
            "float16 peer / nearkin",
            "nearkin / floor",
        ),
        *("One query", "One query / one read"),
    )
    for kind, width in product(("gaussian", "clustered"), given.widths):
        rows, queries = rows_of(kind, given.rows + given.queries, width).split([given.rows, given.queries])
        index, halves = nearkin.Index(rows, device="cuda"), rows.half()
        floor, one_read = 2 * given.rows * given.queries * width / rate, seconds(halves.amax)
        for k in given.k:
            found = [part[:CHECKED_QUERIES].cpu() for part in index.search(queries, k)]
            np.testing.assert_array_equal(found, index.to("cpu").search(queries[:CHECKED_QUERIES], k))
            batch, single = (seconds(partial(index.search, asked, k)) for asked in (queries, queries[0]))
            peers = [peer_seconds(rows, queries, k, dtype) for dtype in (torch.float32, torch.float16)]
            print_row(
                *(
                    kind,
                    width,
                    k,
                    duration(batch),
                    *(f"{peer / batch:.1f}" for peer in peers),
                    f"{batch / floor:.1f}",
                ),
                *(duration(single), f"{single / one_read:.1f}"),
            )


if __name__ == "__main__":
    main()
