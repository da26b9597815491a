"""The table of approximate algorithms, and what a user may ask of them."""

import re
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from importlib import import_module
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from nearkin.metrics import Metric
from nearkin.rows import as_rows, check_finite, is_sparse
from nearkin.search.approximate.reduction import REDUCTIONS
from nearkin.search.exact import planner


class Kind(NamedTuple):
    """An approximate algorithm. Its class follows `contract.Approximate`, and is imported when first used."""

    module: str
    class_name: str
    options: tuple[str, ...]  # the fields of `Options` that the class takes
    effort_is_rows: bool = False  # effort counts candidate rows, so less than k means k
    is_frugal: bool = False  # the rows may be larger than memory

    @property
    def structure(self) -> Any:
        return getattr(import_module(f"nearkin.search.{self.module}"), self.class_name)


KINDS = {
    "hnsw": Kind("graph.hnsw", "Graph", ("degree",), effort_is_rows=True),
    "ivf": Kind("lists.ivf", "InvertedLists", ("lists",)),
    "ivf_pq": Kind("lists.ivf_pq", "QuantisedLists", ("lists", "subvectors", "memory"), is_frugal=True),
}
USUAL_KIND, FRUGAL_KIND = "ivf", "ivf_pq"  # what "auto" chooses from
ALGORITHMS = (*planner.ALGORITHMS, *KINDS)
APPROXIMATE_METRICS = ("euclidean", "cosine", "inner_product")

DEFAULT_RECALL = 0.95
MOST_SAMPLES = 1024
_LEAST_SAMPLES = 50
_LEAST = {"reduced_width": 1, "lists": 1, "subvectors": 1, "degree": 2, "seed": 0}  # the whole numbers
_UNITS = {"k": 1, "m": 2, "g": 3, "t": 4}


@dataclass(frozen=True, eq=False)
class Options:
    """How far answers may fall short of exact, and how to build. `Index` documents each field."""

    recall: float | None = None
    sample_queries: Any = None
    memory: Any = None
    reduction: str | None = None
    reduced_width: int | None = None
    lists: int | None = None
    subvectors: int | None = None
    degree: int | None = None
    seed: int = 0
    has_gaps: bool = False  # rows have been dropped, so queries may lie where no sample does

    def state(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def settled(self, algorithm: str, metric: Metric, rows: Any) -> "Options":
        """These options checked, with their defaults filled in. `recall` stays None if search is exact."""
        if not isinstance(algorithm, str) or algorithm not in ALGORITHMS:
            raise ValueError(f"unknown algorithm {algorithm!r}; choose from {', '.join(ALGORITHMS)}")
        if self is NO_OPTIONS and algorithm not in KINDS:
            return self
        self._check_values(rows.shape[1])
        recall = DEFAULT_RECALL if self.recall is None and algorithm in KINDS else self.recall
        is_approximate = algorithm in KINDS or (algorithm == "auto" and recall is not None and recall < 1)
        for name, value in self.state().items():
            if value is not None and name not in ("recall", "seed", "has_gaps"):
                _check_use(name, algorithm, is_approximate)
        is_demanded = algorithm in KINDS or self.reduction or self.memory is not None
        if is_demanded and (reason := unsupported(metric, rows)):
            raise ValueError(f"approximate search {reason}; leave out the options that ask for it")
        samples = self.sample_queries
        whole: Any = {name: int(value) for name in _LEAST if (value := getattr(self, name)) is not None}
        return replace(
            self,
            **whole,
            recall=float(recall) if is_approximate and recall is not None else None,
            sample_queries=None if samples is None else _own_samples(samples, rows.shape[1]),
            memory=None if self.memory is None else _in_bytes(self.memory),
        )

    def _check_values(self, width: int) -> None:
        recall = self.recall
        if recall is not None and not (isinstance(recall, Real) and 0 < float(recall) <= 1):
            raise ValueError(f"recall must be above 0 and at most 1, such as 0.95, not {recall!r}")
        for name, least in _LEAST.items():
            value = getattr(self, name)
            if (value is not None or name == "seed") and not (
                isinstance(value, Integral) and int(value) >= least
            ):
                raise ValueError(f"{name} must be a whole number, {least} or more, not {value!r}")
        if self.reduction not in (None, *REDUCTIONS):
            raise ValueError(f"unknown reduction {self.reduction!r}; choose from {', '.join(REDUCTIONS)}")
        if self.reduced_width is not None and self.reduction is None:
            raise ValueError(f"reduced_width needs a reduction: one of {', '.join(REDUCTIONS)}")
        for name, room in {"reduced_width": width, "subvectors": self.reduced_width or width}.items():
            if (value := getattr(self, name) or 0) > room:
                raise ValueError(f"{name} is {value}, but the rows have only {room} columns")


NO_OPTIONS = Options()
Progress = Callable[[str, float], None]


def unsupported(metric: Metric, rows: Any) -> str | None:
    """Why no approximate algorithm serves these rows, if none does."""
    if is_sparse(rows):
        return "needs dense rows"
    if metric.name not in APPROXIMATE_METRICS or metric.tuned is None:
        return f"serves the metrics {', '.join(APPROXIMATE_METRICS)}, not {metric.name}"
    return None


def _check_use(option: str, algorithm: str, is_approximate: bool) -> None:
    takers = [name for name, kind in KINDS.items() if option in kind.options] or list(KINDS)
    serves_auto = USUAL_KIND in takers or FRUGAL_KIND in takers
    if not is_approximate or not (algorithm in takers or (algorithm == "auto" and serves_auto)):
        names = " or ".join(map(repr, takers))
        raise ValueError(f"{option} is for the algorithm {names}" + ", or a recall below 1" * serves_auto)


def _own_samples(given: Any, width: int) -> Any:
    queries = as_rows(given, "the sample queries")
    check_finite(queries, "the sample queries")
    count = queries.shape[0]
    if queries.shape[1] != width:
        raise ValueError(f"the sample queries have {queries.shape[1]} columns, but the rows have {width}")
    if count < _LEAST_SAMPLES:
        raise ValueError(
            f"{count} sample queries are too few to measure recall; give {_LEAST_SAMPLES} or more"
        )
    if count > MOST_SAMPLES:
        queries = queries[np.random.default_rng(0).choice(count, MOST_SAMPLES, replace=False)]
    return queries.toarray() if is_sparse(queries) else queries.copy()


def _in_bytes(memory: Any) -> int:
    if isinstance(memory, str) and (
        size := re.fullmatch(r"(\d+\.?\d*) *(?:([kmgt])(i?))?b?", memory.strip().lower())
    ):
        memory = float(size[1]) * (1024 if size[3] else 1000) ** _UNITS.get(size[2], 0)
    if not isinstance(memory, Real) or not 1 <= float(memory) < np.inf:
        raise ValueError(f"memory must be a number of bytes, or a size such as '2GB', not {memory!r}")
    return int(float(memory))
