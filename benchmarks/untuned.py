"""Sparse rows, rare metrics and imputing against scikit-learn, over many shapes.

    python benchmarks/untuned.py [sparse] [metrics] [imputing]

Times are for fitting and then searching. scikit-learn gets every core and the best of its algorithms.
"""

import argparse
import os
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import sklearn.impute
import sklearn.neighbors
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from timing import best_seconds, duration, print_header, print_row

import nearkin

THREADS = len(os.sched_getaffinity(0))
BRUTE, TREE, SERIAL = {"algorithm": "brute"}, {"algorithm": "ball_tree"}, {"n_jobs": 1}
Case = tuple[str, Any, list[Any]]


def searching(
    name: str, rows: Any, queries: Any, peers: tuple[Any, ...] = (BRUTE,), k: int = 10, **options: Any
) -> Case:
    def search(library: Any, **more: Any) -> Any:
        return library.NearestNeighbors(**{**options, **more}).fit(rows).kneighbors(queries, k)[0]

    n_jobs = None if callable(options["metric"]) else THREADS
    return (
        name,
        partial(search, nearkin),
        [partial(search, sklearn.neighbors, **{"n_jobs": n_jobs, **peer}) for peer in peers],
    )


def tfidf(count: int, words: tuple[int, int], skipped: int = 0, empty: float = 0) -> Any:
    """Words drawn by Zipf's law from 50,000, without the `skipped` commonest."""
    rng = np.random.default_rng(count)
    frequencies = 1 / np.arange(3 + skipped, 50_003 + skipped)
    documents = np.repeat(np.arange(count), rng.integers(*words, count) * (rng.random(count) >= empty))
    terms = rng.choice(50_000, len(documents), p=frequencies / frequencies.sum())
    counts = sparse.csr_matrix((np.ones(len(terms)), (documents, terms)), (count, 50_000))
    return TfidfTransformer().fit_transform(counts)


def sparse_cases() -> Iterator[Case]:
    for name, rows, metrics in [
        ("articles", tfidf(51_000, (20, 220)), ["cosine", "euclidean"]),
        (
            "articles without stop words, 3% empty",
            tfidf(51_000, (10, 120), 300, 0.03),
            ["cosine", "euclidean"],
        ),
        ("titles without stop words", tfidf(51_000, (1, 9), 300), ["cosine", "euclidean", "manhattan"]),
    ]:
        for metric in metrics:
            count = 200 if metric == "manhattan" else 1000
            yield searching(
                f"50,000 {name}, {metric}, {count:,} queries",
                rows[1000:],
                rows[:count],
                (BRUTE, SERIAL),
                metric=metric,
            )


def metric_cases() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    for height, width, count in (200_000, 3, 5000), (20_000, 8, 500), (5000, 300, 200):
        rows, queries = np.split(rng.gamma(2, size=(height + count, width)), [height])
        title, peers = f"{height:,} x {width}, {count:,} queries", (TREE,) if width < 4 else (BRUTE, TREE)
        for metric in "canberra", "braycurtis":
            yield searching(f"{metric}, {title}", rows, queries, peers[: 1 + (width < 16)], metric=metric)
        if width > 3:
            yield searching(f"correlation, {title}", rows, queries, metric="correlation")
            yield searching(
                f"jaccard, {title}", rows > 1, queries > 1, peers[: 1 + (width < 16)], metric="jaccard"
            )
            gaps = [np.where(part < 0.3, np.nan, part) for part in (rows, queries)]
            yield searching(f"nan_euclidean, {title}", *gaps, metric="nan_euclidean")
    for p in 0.3, 0.5:
        yield searching(
            f"minkowski, p={p}, 5,000 x 30", rows[:, :30], queries[:, :30], metric="minkowski", p=p
        )
    for algorithm in "auto", "ball_tree":
        name = f"a function, algorithm={algorithm!r}, 2,000 x 3, 100 queries"
        yield searching(name, rows[:2000, :3], queries[:100, :3], ({},), metric=_gap, algorithm=algorithm)


def _gap(a: Any, b: Any) -> float:
    return np.abs(a - b).sum()


def imputing_cases() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    for height, width, share in (300, 10, 0.1), (8000, 8, 0.25), (3000, 500, 0.001), (1000, 200, 0.8):
        rows = np.where(rng.random((height, width)) < share, np.nan, rng.normal(size=(height, width)))
        ours, theirs = (
            partial(library.KNNImputer().fit_transform, rows) for library in (nearkin, sklearn.impute)
        )
        yield f"{height:,} x {width}, {share:.1%} missing", ours, [theirs]


PARTS = {"sparse": sparse_cases, "metrics": metric_cases, "imputing": imputing_cases}


def main() -> None:
    warnings.simplefilter("ignore")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    for part in parser.parse_args().parts or PARTS:
        print_header(part.capitalize(), "nearkin", "scikit-learn", "Ratio")
        for name, ours, peers in PARTS[part]():
            ours()  # compiles
            seconds, answer = best_seconds(ours, 0.3)
            their_seconds, expected = min((best_seconds(peer, 0.3) for peer in peers), key=lambda run: run[0])
            np.testing.assert_allclose(answer, expected, rtol=1e-6, atol=1e-6, err_msg=name)
            print_row(name, duration(seconds), duration(their_seconds), f"{their_seconds / seconds:.1f}x")


if __name__ == "__main__":
    main()
