"""The other approximate indexes: how each is built, kept in a folder, and searched.

Cosine sets arrive as unit vectors, so a peer may use whichever of its metrics is fastest.
"""

import json
import math
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from peers import THREADS
from workloads import Workload

# (queries, k, effort, threads) to rows
Search = Callable[[Any, int, int, int], Any]


def _lists(rows: Any, factor: float) -> int:
    return round(factor * math.sqrt(len(rows)))


def _build_symphony(work: Workload) -> Callable[[str], None]:
    from rabitqlib import SymqgIndex

    index = SymqgIndex(work.rows.shape[1], max_degree=32, seed=0)
    index.add(work.rows, num_threads=THREADS)
    return index.save


def _open_symphony(path: str, work: Workload) -> dict[str, Search]:
    from rabitqlib import SymqgIndex

    search = SymqgIndex.load(path).search
    return {"": lambda queries, k, effort, threads: search(queries, k, effort, num_threads=threads)[0]}


def _build_rabitq(work: Workload) -> Callable[[str], None]:
    from rabitqlib import IvfIndex

    index = IvfIndex(work.rows.shape[1], _lists(work.rows, 2), nbits=32, seed=0)
    index.cp.max_points_per_centroid = 64
    index.add(work.rows, num_threads=THREADS, fast_quantization=True)
    return index.save


def _open_rabitq(path: str, work: Workload) -> dict[str, Search]:
    from rabitqlib import IvfIndex

    search = IvfIndex.load(path).search
    return {"": lambda queries, k, effort, threads: search(queries, k, effort, num_threads=threads)[0]}


def _build_faiss(work: Workload, recipe: str) -> Callable[[str], None]:
    import faiss

    faiss.omp_set_num_threads(THREADS)
    width = work.rows.shape[1]
    index = faiss.index_factory(width, recipe.format(lists=_lists(work.rows, 2), half=width // 2))
    if lists := faiss.try_extract_index_ivf(index):
        lists.cp.max_points_per_centroid = 64
    index.train(work.rows)
    index.add(work.rows)
    return lambda path: faiss.write_index(index, path)


def _faiss_search(index: Any, parameters: Callable[[int], Any]) -> Search:
    import faiss

    settings: dict[int, Any] = {}

    def search(queries: Any, k: int, effort: int, threads: int) -> Any:
        if effort not in settings:
            settings[effort] = parameters(effort)
        faiss.omp_set_num_threads(threads)
        return index.search(queries, k, params=settings[effort])[1]

    return search


def faiss_searches(index: Any, allowed: Any = None) -> dict[str, Search]:
    import faiss

    only = {} if allowed is None else {"sel": faiss.IDSelectorBitmap(np.packbits(allowed, bitorder="little"))}

    def beam(effort: int) -> Any:
        return faiss.SearchParametersHNSW(efSearch=effort, **only)

    def probes(effort: int) -> Any:
        return faiss.SearchParametersIVF(nprobe=effort, **only)

    def refined(factor: int) -> Callable[[int], Any]:
        return lambda effort: faiss.IndexRefineSearchParameters(
            k_factor=factor, base_index_params=probes(effort)
        )

    if isinstance(index, faiss.IndexRefine):
        return {f"re-ranking {n}k": _faiss_search(index, refined(n)) for n in (5, 2, 12)}
    return {"": _faiss_search(index, beam)}


def read_faiss(path: str) -> Any:
    import faiss

    return faiss.read_index(path)


def _open_faiss(path: str, work: Workload) -> dict[str, Search]:
    return faiss_searches(read_faiss(path))


def faiss_scan(work: Workload, allowed: Any) -> Search:
    """An exact scan of a ready-made copy of the allowed rows."""
    import faiss

    numbers, index = np.flatnonzero(allowed), faiss.IndexFlatL2(work.rows.shape[1])
    index.add(work.rows[numbers])
    faiss.cvar.distance_compute_blas_threshold = min(20, faiss.cvar.distance_compute_blas_threshold)
    search = _faiss_search(index, lambda effort: None)
    return lambda *request: numbers[search(*request)]


def _new_hnswlib(work: Workload) -> Any:
    import hnswlib

    return hnswlib.Index("ip" if work.metric == "cosine" else "l2", work.rows.shape[1])


def _build_hnswlib(work: Workload) -> Callable[[str], None]:
    index = _new_hnswlib(work)
    index.init_index(len(work.rows), M=16, ef_construction=100)
    index.add_items(work.rows, num_threads=THREADS)
    return index.save_index


def _open_hnswlib(path: str, work: Workload) -> dict[str, Search]:
    index = _new_hnswlib(work)
    index.load_index(path)

    def search(queries: Any, k: int, effort: int, threads: int) -> Any:
        index.set_ef(effort)
        return index.knn_query(queries, k, threads)[0]

    return {"": search}


def _build_usearch(work: Workload) -> Callable[[str], None]:
    from usearch.index import Index

    metric = "ip" if work.metric == "cosine" else "l2sq"
    index = Index(ndim=work.rows.shape[1], metric=metric, dtype="bf16", connectivity=16, expansion_add=100)
    index.add(None, work.rows, threads=THREADS)
    return index.save


def _open_usearch(path: str, work: Workload) -> dict[str, Search]:
    from usearch.index import Index

    index = Index.restore(path)

    def search(queries: Any, k: int, effort: int, threads: int) -> Any:
        index.expansion_search = effort
        return index.search(queries, k, threads=threads).keys.reshape(len(queries), -1)

    return {"": search}


def _build_scann(work: Workload) -> Callable[[str], None]:
    from scann import scann_ops_pybind

    cosine, leaves = work.metric == "cosine", _lists(work.rows, 1.5)
    index = (
        scann_ops_pybind.builder(work.rows, 10, "dot_product" if cosine else "squared_l2")
        .tree(leaves, 10, spherical=cosine, quantize_centroids=True, soar_lambda=1.0 if cosine else None)
        .score_ah(2, anisotropic_quantization_threshold=0.2 if cosine else math.nan)
        .reorder(100)
    )
    index.set_n_training_threads(THREADS)
    searcher = index.build()

    def save(path: str) -> None:
        Path(path).mkdir(exist_ok=True)
        searcher.serialize(path, relative_path=True)

    return save


def _open_scann(path: str, work: Workload) -> dict[str, Search]:
    from scann import scann_ops_pybind

    index = scann_ops_pybind.load_searcher(path)

    def reordering(factor: int) -> Search:
        def search(queries: Any, k: int, effort: int, threads: int) -> Any:
            batched = index.search_batched_parallel if threads > 1 else index.search_batched
            return batched(queries, k, factor * k, effort)[0]

        return search

    return {f"re-ranking {n}k": reordering(n) for n in (4, 12)}


class Peer(NamedTuple):
    name: str
    module: str
    is_graph: bool
    build: Callable[[Workload], Callable[[str], None]]  # which returns how to save what it built
    open: Callable[[str, Workload], dict[str, Search]]  # a search for each setting that is worth trying


# The likeliest winners come first, so that the rest can be cut short once they fall behind.
PEERS = {
    "symphony": Peer("SymphonyQG", "rabitqlib", True, _build_symphony, _open_symphony),
    "faiss-pq": Peer(
        "FAISS IVF-PQ",
        "faiss",
        False,
        partial(_build_faiss, recipe="IVF{lists},PQ{half}x4fs,RFlat"),
        _open_faiss,
    ),
    "rabitq": Peer("RaBitQ IVF", "rabitqlib", False, _build_rabitq, _open_rabitq),
    "faiss-hnsw": Peer("FAISS HNSW", "faiss", True, partial(_build_faiss, recipe="HNSW32"), _open_faiss),
    "hnswlib": Peer("hnswlib", "hnswlib", True, _build_hnswlib, _open_hnswlib),
    "scann": Peer("ScaNN", "scann", False, _build_scann, _open_scann),
    "usearch": Peer("USearch", "usearch", True, _build_usearch, _open_usearch),
}


def built(key: str, work: Workload, folder: Path) -> tuple[str, float]:
    """Where a peer is saved, and the seconds that building it took. It is built only if it is not there."""
    path = folder / f"{work.name}-{len(work.rows)}-{key}"
    record = path.with_suffix(".seconds")
    if not record.exists():
        __import__(PEERS[key].module)
        start = time.perf_counter()
        save = PEERS[key].build(work)
        seconds = time.perf_counter() - start
        save(str(path))
        record.write_text(json.dumps(seconds))
    return str(path), json.loads(record.read_text())


def unit_if_cosine(work: Workload) -> Workload:
    if work.metric != "cosine":
        return work
    rows, queries = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (work.rows, work.queries))
    return work._replace(rows=rows, queries=queries)
