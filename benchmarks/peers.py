"""The other exact searches. Each builds, from rows and a metric, a function from (queries, k) to rows."""

import logging
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

THREADS = len(os.sched_getaffinity(0))
TREE_COLUMNS = 24  # above this a peer's tree is far slower than its brute force, unless a row says otherwise

Search = Callable[[Any, int], Any]


def _unit(rows: Any) -> Any:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def _estimator(module: str, algorithm: str, rows: Any, metric: str) -> Search:
    neighbors = __import__(module, fromlist=["neighbors"]).neighbors
    logging.getLogger("sklearnex").setLevel(logging.ERROR)
    # Euclidean search of unit vectors is the faster way to cosine in both libraries.
    prepare = _unit if metric == "cosine" else np.asarray
    model = neighbors.NearestNeighbors(algorithm=algorithm, metric=metric.replace("cosine", "euclidean"))
    model.fit(prepare(rows))

    def search(queries: Any, k: int) -> Any:
        model.n_jobs = (
            THREADS if len(queries) > 100 and algorithm != "brute" and module == "sklearn" else None
        )
        return model.kneighbors(prepare(queries), k)[1]

    return search


def _faiss(blas_threshold: int | None, rows: Any, metric: str) -> Search:
    import faiss

    def prepare(vectors: Any) -> Any:
        if metric == "hamming":
            return np.packbits(vectors, axis=1)
        vectors = np.array(vectors, np.float32, copy=True if metric == "cosine" else None)
        if metric == "cosine":
            faiss.normalize_L2(vectors)
        return vectors

    kinds = {"euclidean": faiss.METRIC_L2, "manhattan": faiss.METRIC_L1, "chebyshev": faiss.METRIC_Linf}
    width = rows.shape[1]
    kind = kinds.get(metric, faiss.METRIC_INNER_PRODUCT)
    index = faiss.IndexBinaryFlat(width) if metric == "hamming" else faiss.IndexFlat(width, kind)
    index.add(prepare(rows))

    def search(queries: Any, k: int) -> Any:
        if blas_threshold is None:
            return index.search(prepare(queries), k)[1]
        default, faiss.cvar.distance_compute_blas_threshold = (
            faiss.cvar.distance_compute_blas_threshold,
            blas_threshold,
        )
        try:
            return index.search(prepare(queries), k)[1]
        finally:
            faiss.cvar.distance_compute_blas_threshold = default

    return search


def _scipy(rows: Any, metric: str) -> Search:
    from scipy.spatial import cKDTree

    tree = cKDTree(rows, balanced_tree=False, compact_nodes=False)
    p = {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf}[metric]
    return lambda queries, k: tree.query(queries, k, p=p, workers=THREADS if len(queries) > 100 else 1)[1]


def _pykdtree(rows: Any, metric: str) -> Search:
    from pykdtree.kdtree import KDTree

    tree = KDTree(rows)
    return lambda queries, k: tree.query(queries, k)[1]


def _pynanoflann(rows: Any, metric: str) -> Search:
    from pynanoflann import KDTree

    tree = KDTree(metric={"euclidean": "l2", "manhattan": "l1"}[metric], leaf_size=16)
    tree.fit(rows)
    return lambda queries, k: tree.kneighbors(queries, k, n_jobs=THREADS if len(queries) > 100 else 1)[1]


def peers_for(rows: Any, metric: str, trees: bool | None = None) -> dict[str, Callable[[], Search]]:
    """How to build each peer that serves this metric and could be the fastest on rows of this width."""
    width, norms = rows.shape[1], ("euclidean", "manhattan", "chebyshev")
    trees = width <= TREE_COLUMNS if trees is None else trees
    brute = width > 5 or len(rows) < 50_000 or not trees
    by_products = metric in ("euclidean", "cosine", "inner_product")
    known = metric in (*norms, "cosine")
    every = {
        "scikit-learn brute": (partial(_estimator, "sklearn", "brute"), brute and known),
        "intelex brute": (partial(_estimator, "sklearnex", "brute"), brute and known),
        "FAISS": (partial(_faiss, None), brute),
        "FAISS BLAS": (partial(_faiss, 1), brute and by_products),
        "scikit-learn tree": (partial(_estimator, "sklearn", "kd_tree"), trees and metric in norms),
        "intelex tree": (partial(_estimator, "sklearnex", "kd_tree"), trees and metric == "euclidean"),
        "SciPy": (_scipy, trees and metric in norms),
        "pykdtree": (_pykdtree, trees and metric == "euclidean" and width < 128),
        "pynanoflann": (_pynanoflann, trees and metric in norms[:2]),
    }
    return {name: partial(build, rows, metric) for name, (build, serves) in every.items() if serves}


def hold_intelex_to_avx2() -> None:
    """oneDAL has no variable for this, only `Environment::setCpuId`, which must be called first."""
    import ctypes

    import onedal  # noqa: F401

    with Path("/proc/self/maps").open() as maps:
        library = ctypes.CDLL(next(line.split()[-1] for line in maps if "libonedal_core" in line))
    environment = library["_ZN4daal8services10interface111Environment11getInstanceEv"]
    environment.restype, avx2 = ctypes.c_void_p, 4
    chosen = library["_ZN4daal8services10interface111Environment8setCpuIdEi"](
        ctypes.c_void_p(environment()), avx2
    )
    if chosen != avx2:
        raise SystemExit("scikit-learn-intelex could not be held to AVX2")
