"""Vectors that are still in a large file, whose checksums have yet to be verified."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.locks import ProcessLock
from nearkin.metrics import Metric
from nearkin.search import CurvePoint, Nearest, Options, Plan, Searcher, Within
from nearkin.storage import Deferred


class Unopened:
    """`make` turns the rows into a searcher. If they `stay_on_disk`, only those returned are verified."""

    device = "cpu"

    def __init__(
        self,
        saved: Deferred,
        metric: Metric,
        options: Options,
        make: Callable[[NDArray[Any]], Searcher],
        stay_on_disk: bool,
    ) -> None:
        self.width, self.metric, self.options = saved.shape[1], metric, options
        self._saved, self._make, self._stay_on_disk = saved, make, stay_on_disk
        self._searcher: Searcher | None = None
        self._is_verified = False
        self._lock = ProcessLock()

    def _unverified(self) -> Searcher:
        with self._lock.here:
            if self._searcher is None:
                self._searcher = self._make(self._saved.unverified())
            return self._searcher

    def open(self) -> Searcher:
        """A searcher whose rows have all been verified."""
        if not self._is_verified:
            self._saved.read()
            self._is_verified = True
        return self._unverified()

    def for_reading(self) -> "Searcher | Unopened":
        """Whatever searches, looks up rows and reports, with no more verified than that needs."""
        return self if self._stay_on_disk else self.open()

    @property
    def plan(self) -> Plan:
        return self._unverified().plan

    def recall_curve(self, k: int) -> list[CurvePoint]:
        return self._unverified().recall_curve(k)

    def __len__(self) -> int:
        return self._saved.shape[0]

    def nearest(self, *request: Any) -> Nearest:
        found = self._unverified().nearest(*request)
        self._saved.verify_rows(found.rows.ravel())
        return found

    def within(self, *request: Any) -> Within:
        return self.open().within(*request)

    def take(self, row_numbers: NDArray[np.int64]) -> Any:
        self._saved.verify_rows(row_numbers)
        return self._unverified().take(row_numbers)
