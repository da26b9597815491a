"""Search over sparse rows, through an inverted index."""

from typing import Any

import numpy as np

from nearkin.kernels.distance import LANES
from nearkin.kernels.pairs import postings
from nearkin.kernels.pairs.keeping import Keeper
from nearkin.kernels.pairs.postings import BATCH, RUN, Gauge, Postings, Rows
from nearkin.kernels.ruler import make_ruler
from nearkin.memory import aligned
from nearkin.metrics import Metric
from nearkin.search.pairs.exhaustive import Exhaustive
from nearkin.search.pairs.measures import terms_of

_KINDS = {
    "cosine": postings.COSINE,
    "inner_product": postings.INNER,
    "sqeuclidean": postings.SQUARED,
    "euclidean": postings.EUCLIDEAN,
    "seuclidean": postings.EUCLIDEAN,
    "manhattan": postings.MANHATTAN,
    "hamming": postings.HAMMING,
}
_BATCH_OVERLAPS = 1 << 21
_COMMON_SHARE = 1 / 8  # a term in more of the rows than this is faster to scan whole


class InvertedIndex(Exhaustive):
    def __init__(self, rows: Any, metric: Metric) -> None:
        height, self._width = rows.shape
        self._metric, self._kind = metric, _KINDS.get(metric.name, postings.UNSCREENED)
        self._factors = np.empty(0) if metric.factors is None else np.array(metric.factors)
        self._rows = self._prepared(rows)
        self._longest = int(np.diff(rows.indptr).max())

        # Hashed features can have far more columns than entries.
        self._used = np.unique(rows.indices) if self._width > rows.nnz else None
        terms = self._rows.columns if self._used is None else self._used.searchsorted(rows.indices)
        counts = np.zeros(self._width if self._used is None else len(self._used), np.int64)
        postings.count_terms(terms, counts)
        is_common, runs = counts > _COMMON_SHARE * height, -(-height // RUN)
        offsets = np.append(0, np.where(is_common, 0, counts).cumsum())
        lists = offsets, np.empty(offsets[-1], np.uint32), np.empty(offsets[-1], np.float32)
        dense_at = np.where(is_common, is_common.cumsum() - 1, -1).astype(np.int32)
        dense = aligned((runs, int(is_common.sum()) * RUN), np.float32, 0)
        bases, lengths = aligned((2, runs * RUN), np.float32, 0)
        bases[:height], lengths[:height] = self._rows.bases, self._rows.lengths
        self._postings = Postings(*lists, dense_at, dense, bases, lengths, np.full(height, np.nan))
        postings.invert(self._rows, terms, self._postings, offsets.copy())

        # A typical query has each term as often as the rows do.
        visits = (counts / height * counts.clip(max=_COMMON_SHARE * height)).sum()
        work = visits + height if self._kind < postings.UNSCREENED else 4 * rows.nnz + 30 * height
        super().__init__(height, 1 + rows.nnz // height, 2e-6 + 1e-9 * work)

    def _prepared(self, matrix: Any) -> Rows:
        count, columns = matrix.shape[0], np.int32 if self._width < 2**31 else np.int64
        parts = (matrix.indptr, np.int64), (matrix.indices, columns), (matrix.data, np.float64)
        offsets, indices, values = (np.require(part, dtype, ["C", "W", "A"]) for part, dtype in parts)
        # SciPy does not check this when a matrix is made from its three arrays.
        if len(indices) and (indices.min() < 0 or indices.max() >= self._width):
            raise ValueError(f"a sparse matrix has an entry outside its {self._width} columns")
        rows = Rows(
            offsets, indices, values, np.empty(len(values), np.float32), np.empty(count), np.empty(count)
        )
        postings.prepare(self._kind, self._factors, rows)
        return rows

    def _scan(self, queries: Any, keeper: Keeper) -> None:
        from scipy.sparse import csr_array

        if isinstance(queries, np.ndarray) or not queries.has_canonical_format:
            queries = csr_array(queries.astype(np.float64))
            queries.sum_duplicates()
        asked = self._prepared(queries)
        terms = asked.columns.astype(np.int64) if self._used is None else terms_of(asked.columns, self._used)
        longest, padded = int(np.diff(asked.offsets).max()), len(self._postings.bases)
        # At worst, all the columns of a pair fall in one lane.
        packed = np.zeros((3, LANES * (1 + min(self._longest + longest, self._width // LANES))))
        assert self._metric.tuned is not None
        ruler = make_ruler(
            packed[:1], self._metric.tuned.formula, self._metric.p, packed[2] if len(self._factors) else None
        )
        gauge = Gauge(self._kind, self._width, self._factors, ruler, packed)
        batch = (
            min(BATCH, len(asked.bases), 1 + _BATCH_OVERLAPS // padded) if self._postings.dense.size else 1
        )
        scratch = (
            aligned((batch, padded), np.float32),
            aligned((padded,), np.float64),
            np.empty(batch * longest, np.int64),
            np.empty(batch * longest, np.float32),
            np.empty(keeper.k, np.int64),
        )
        postings.search_postings(gauge, self._rows, self._postings, asked, terms, keeper, scratch)
