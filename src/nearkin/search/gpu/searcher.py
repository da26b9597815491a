"""A `Searcher` whose k-nearest searches run on the device. All else it leaves to the CPU."""

import threading
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nearkin.rows import is_sparse, on_host
from nearkin.search.contract import EVERY_ROW, NO_ROW, Nearest, Scope
from nearkin.search.devices import on_device
from nearkin.search.exact.planner import Plan
from nearkin.search.gpu.residence import Residence, the_device
from nearkin.search.gpu.slab import FORMULAS, Ranked, merged, to_device
from nearkin.search.searcher import Part, Searcher
from nearkin.threads import spans

_VALUES_AT_ONCE = 1 << 24  # of queries from the host, and again of their neighbours
_one_search = threading.Lock()  # at a time, which bounds the working memory


class GpuSearcher(Searcher):
    device = "cuda"

    def _settle(self, segments: list[Part]) -> None:
        if self.options.recall is not None or self.algorithm not in ("auto", "brute"):
            raise ValueError("the device 'cuda' searches every row exactly; ask for no recall or algorithm")
        if self.metric.name not in FORMULAS or self.metric.tuned is None:
            raise ValueError(
                f"the device 'cuda' serves the metrics {', '.join(FORMULAS)}, not {self.metric.name}"
            )
        if any(is_sparse(segment.rows) for segment in segments):
            raise ValueError("the device 'cuda' needs dense rows")
        super()._settle(segments)
        self._residences = {segment: Residence(segment.rows, self.metric) for segment in segments}
        self._ids: tuple[Any, Any] = None, None  # the last that were asked for, on the host and on the device

    def _with(self, shared: list[Part], rows: Any) -> Searcher:
        other: Any = super()._with(shared, rows)
        other._residences.update({segment: self._residences[segment] for segment in shared})
        return other

    def __reduce__(self) -> tuple[Any, ...]:
        return on_device, (Searcher.sharing(self), self.device)

    @property
    def plan(self) -> Plan:
        return Plan("brute", "the GPU screens every row")

    def nearest(
        self,
        queries: Any,
        k: int,
        scope: Scope = EVERY_ROW,
        n_jobs: int | None = None,
        effort: int | None = None,
    ) -> Nearest:
        queries, scope = self._checked(queries, scope)
        if not 0 < k <= len(self):
            return super().nearest(queries, k)  # which refuses
        count = queries.shape[0]
        answer = Nearest(np.empty((count, k)), np.empty((count, k), np.int64))
        for run in spans(count, 1, _VALUES_AT_ONCE // max(k, self.width)):
            some = queries[run].toarray() if is_sparse(queries) else queries[run]
            found = self._ranked(to_device(some, the_device()), k, scope.of_queries(run))
            answer.distances[run], answer.rows[run] = map(on_host, found)
        return answer

    def search_tensor(
        self, queries: Tensor, k: int, scope: Scope, ids: NDArray[Any] | None
    ) -> tuple[Any, Any]:
        """As `Index.search`, on the queries' device. Only a faulty tensor is fetched, to be described."""
        batch = queries.detach()[None] if queries.ndim == 1 else queries.detach()
        if batch.shape[1:] != (self.width,) or batch.is_complex() or not batch.isfinite().all():
            self._checked(batch, scope)
        if k and len(batch):
            distances, rows = self._ranked(batch, k, scope)
        else:
            distances = torch.empty((len(batch), k), dtype=torch.float64, device=the_device())
            rows = distances.long()
        if queries.ndim == 1:
            distances, rows = distances[0], rows[0]
        distances = distances.to(queries.device).contiguous()
        if ids is not None and ids.dtype == object:
            return distances, ids[on_host(rows)]
        return distances, (rows if ids is None else self._sent(ids)[rows]).to(queries.device).contiguous()

    def _sent(self, ids: NDArray[Any]) -> Tensor:
        known, sent = self._ids
        if known is not ids:
            self._ids = ids, (sent := to_device(ids, the_device()))
        return sent

    def _ranked(self, queries: Tensor, k: int, scope: Scope) -> Ranked:
        device, best = the_device(), None
        with _one_search, torch.cuda.device(device.index if device.type == "cuda" else -1):
            queries = queries.to(device, torch.float64).contiguous()
            for residence, offset in zip(self._residences.values(), self._starts, strict=False):
                for run, slab in residence.slabs():
                    first = offset + run.start
                    distances, rows = slab.nearest(queries, k, scope.of_rows(first, offset + run.stop))
                    found = Ranked(distances, rows.where(rows == NO_ROW, rows + first) if first else rows)
                    best = found if best is None else merged(best, found)
        assert best is not None
        if len(extreme := best.distances[:, 0].isnan().nonzero()[:, 0]):
            answer = super().nearest(on_host(queries[extreme]), k, scope.of_queries(on_host(extreme)))
            best.distances[extreme], best.rows[extreme] = (to_device(part, device) for part in answer)
        return best
