"""Working coordinates: how each tuned metric becomes a norm of float32 differences, and at what error."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels import norms
from nearkin.kernels.distance import LANES
from nearkin.kernels.job import GAUGE
from nearkin.kernels.placing import Placement, longest_row, place_rows
from nearkin.kernels.ruler import for_kernels, make_ruler
from nearkin.metrics import Metric

_SAMPLE = 63
_NORMS = {1.0: norms.SIZES, 2.0: norms.SQUARES}


def _padded(values: Any, width: int) -> NDArray[np.float64]:
    padded = np.zeros(-(-width // LANES) * LANES)
    padded[:width] = values
    return padded


def _on_sphere(radians: NDArray[Any]) -> NDArray[np.float64]:
    latitude, longitude = radians.T.astype(np.float64)
    across = np.cos(latitude)
    return np.column_stack([across * np.cos(longitude), across * np.sin(longitude), np.sin(latitude)])


class Space:
    """The working coordinates of some stored rows under a metric. A `blind` one rules nothing out."""

    def __init__(self, rows: NDArray[Any], metric: Metric, blind: bool = False) -> None:
        assert metric.tuned is not None
        self.rows, self.metric, self.kind = rows, metric, "blind" if blind else metric.tuned.space
        self.ruler = make_ruler(rows, metric.tuned.formula, metric.p, metric.factors)
        self.embed: Callable[[NDArray[Any]], NDArray[np.float64]] | None = None
        self.power = metric.p if self.kind == "norm" and metric.p <= norms.HIGHEST_POWER else 2.0
        self.norm = _NORMS.get(self.power, norms.POWERS)
        self.is_lossless = False  # whether points are the rows themselves, times a power of two
        self._gauge: dict[str, Any] = {"bounded_above": True, "gain": 1.0, "slack": 0.0}
        self._sources = for_kernels(rows)
        self._clamp = 2.0 ** (100 / max(self.power, 2))
        getattr(self, f"_as_{self.kind}")()
        self.width = self._sources.shape[1] + self.placement.lifted
        self.is_binary: bool = self._gauge.get("binary", False)

    def _place_by(self, centre: Any, factors: Any, length: float = 0.0, lifted: bool = False) -> None:
        width = self._sources.shape[1]
        self.placement = Placement(
            _padded(centre, width), _padded(factors, width), length, lifted, self._clamp
        )
        self.query_placement = self.placement._replace(lifted=False)

    def _scale(self, sources: NDArray[Any], weights: Any, centred: bool) -> float:
        """Place typical rows well inside float32's range, whatever a few outliers do."""
        sample = sources[:: max(1, len(sources) // _SAMPLE)].astype(np.float64)
        centre = np.partition(sample, len(sample) // 2, axis=0)[len(sample) // 2] if centred else 0.0
        sizes = np.sort(np.abs((sample / 2 - centre / 2) * weights).max(axis=1))
        typical = sizes[len(sizes) * 3 // 4] or sizes[-1] or 1.0
        scale = 2.0 ** min(max(int(math.log2(self._clamp) / 5) - math.frexp(typical)[1], -1000), 900)
        self._place_by(centre, scale * weights)
        return scale

    def _as_blind(self) -> None:
        """Every point is the origin, so no row has to be looked at."""
        self._place_by(0.0, 0.0)
        self._gauge.update(bounded_above=False, slack=np.inf)

    def _as_norm(self) -> None:
        if self.metric.p > norms.HIGHEST_POWER:
            # The largest difference is Chebyshev's distance, and a lower bound on Minkowski's.
            self.norm, self.power = norms.LARGEST, 1.0
            self._gauge["bounded_above"] = self.metric.p == np.inf
        factors = self.metric.factors
        self.is_lossless = factors is None and np.can_cast(self.rows.dtype, np.float32)
        self._gauge["gain"] = self._scale(
            self.rows, 1.0 if factors is None else factors, not self.is_lossless
        )

    def _as_squared(self) -> None:
        self._as_norm()
        gain = self._gauge["gain"]
        # Squares of tiny differences vanish in the formula itself, which makes distant rows tie.
        self._gauge.update(affine=True, gain=gain * gain, slack=gain * 2.0**-500)

    def _as_mismatch(self) -> None:
        rows, factors = self.rows, self.metric.factors
        binary = factors is None and (rows.dtype == np.bool_ or all(map(self._is_binary, (rows[:64], rows))))
        if not binary:
            self.norm, self.power = norms.MISMATCHES, 1.0
        # Rounding may make unequal values equal, but never the reverse: the count is a lower bound.
        self._gauge.update(affine=True, gain=rows.shape[1], binary=binary, bounded_above=binary)
        self._place_by(0.0, 1.0 if factors is None else factors >= 2.0**-40)

    @staticmethod
    def _is_binary(rows: NDArray[Any]) -> bool:
        blocks = np.array_split(rows, 1 + rows.size // 2**20)
        return all(((block == 0) | (block == 1)).all() for block in blocks)

    def _as_cosine(self) -> None:
        # A zero row is lifted to a pole, at right angles to every query.
        self._place_by(
            0.0, 1.0 if self.metric.factors is None else self.metric.factors, length=1.0, lifted=True
        )
        self._gauge.update(affine=True, gain=2.0, slack=3e-8 * math.sqrt(self.rows.shape[1] + 32))

    def _as_inner(self) -> None:
        """Rows are lifted onto a sphere, where the nearest to a query has the largest product with it."""
        self._as_cosine()
        longest = min(max(longest_row(self.placement, self._sources), 1e-290), 1e308)
        self._place_by(0.0, self.placement.factors[: self.rows.shape[1]] / longest, lifted=True)
        # At this length a query's coordinates are as large as the lift's, so they are coded as finely.
        length = max(1.0, math.sqrt(self.rows.shape[1]) / 2)
        self.query_placement = self.query_placement._replace(length=length)
        gain = 2 * length / longest / longest
        self._gauge.update(
            base=length**2 + 1, gain=gain, gain_per_length=True, slack=self._gauge["slack"] * length
        )
        if not 1e-100 < longest < 1e100:
            self._gauge["slack"] = np.inf  # the products themselves overflow or vanish

    def _as_embedded(self, embed: Callable[[NDArray[Any]], NDArray[np.float64]], error: float) -> None:
        self.embed, sources = embed, embed(self.rows)
        self._sources = for_kernels(sources)
        scale = self._scale(sources, 1.0, centred=True)
        self._gauge.update(gain=scale, slack=scale * error)

    def _as_sphere(self) -> None:
        self._as_embedded(_on_sphere, 3e-8)  # a chord is never longer than its arc

    def _as_whitened(self) -> None:
        whitening: Any = self.metric.factors
        origin = np.median(self.rows[:: max(1, len(self.rows) // _SAMPLE)].astype(np.float64), axis=0)
        extent = np.maximum(self.rows.max(axis=0) - origin, origin - self.rows.min(axis=0))
        error = len(origin) * 2.0**-48 * float((np.abs(whitening) @ extent).sum())
        self._as_embedded(lambda rows: (rows - origin) @ whitening.T, error)

    def points(self, picks: NDArray[np.int32], out: NDArray[Any]) -> NDArray[Any]:
        """Write the working coordinates of some rows into the first rows and columns of `out`."""
        place_rows(self.placement, self._sources, np.ascontiguousarray(picks), out)
        return out

    @cached_property
    def is_plain(self) -> bool:
        """Whether the rows are already arranged as their points are, up to a shift and one scale."""
        return self.kind in ("norm", "squared") and self.metric.factors is None

    def gauge(self, dtype: type, exact_queries: bool) -> Any:
        """The `GAUGE` for points held as `dtype`, and queries that may themselves fit it exactly."""
        width, gauge = self.width, np.zeros(1, GAUGE)[0]
        for name, value in self._gauge.items():
            gauge[name] = value
        gauge["power"], gauge["ceiling"] = self.power, (self._clamp / 2) ** self.power
        gauge["longest_query"] = self._clamp / 4
        # A total sums `width` float32 terms, in the screen and again in the bound that it is compared with.
        gauge["growth"] = 1 + (width + 16) * 2.0**-22
        if self.norm is norms.POWERS:
            gauge["growth"] += 4 * self.power * norms.POWER_ERROR
            gauge["slack"] += 4 * (width * 2.0**-126) ** (1 / self.power)
        if self.kind == "mismatch":
            gauge["ceiling"] = gauge["longest_query"] = np.inf
        elif not (self.is_lossless and exact_queries):
            # A near row is rounded about as much as the query, in proportion to its length.
            precision = 2.0**-24 if dtype is np.float32 else 2.0**-48
            gauge["slack_per_length"] = 5 * precision * (math.sqrt(width) if self.metric.p < 2 else 1)
        return gauge
