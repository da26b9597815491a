"""The rows and queries on which exact search is timed."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np


class Workload(NamedTuple):
    name: str
    rows: Any
    queries: Any
    metric: str = "euclidean"

    def as_type(self, dtype: type) -> "Workload":
        return self._replace(
            rows=self.rows.astype(dtype, copy=False), queries=self.queries.astype(dtype, copy=False)
        )


def _held_out(name: str, rows: Any, queries: int) -> Workload:
    return Workload(name, rows[queries:], rows[:queries])


def _normal(*shape: int) -> Any:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def gaussian(count: int, width: int, queries: int = 2000) -> Workload:
    return _held_out(f"Gaussian {count:,} x {width}", _normal(count + queries, width), queries)


def stored(folder: Path, name: str, queries: int = 2000) -> Workload:
    """A set in NAME.npz, with the arrays `train`, `test` and `metric`."""
    with np.load(folder / f"{name}.npz") as file:
        return Workload(name, file["train"], file["test"][:queries], str(file["metric"]))


def pixels() -> Workload:
    """The colours of the two photographs that come with scikit-learn."""
    from sklearn.datasets import load_sample_images

    colours = np.concatenate([image.reshape(-1, 3) for image in load_sample_images().images])
    return _held_out(
        "pixel colours", np.random.default_rng(0).permutation(colours).astype(np.float32), 10_000
    )


def codes(count: int, bits: int) -> Workload:
    rows = np.random.default_rng(bits).integers(2, size=(count + 2000, bits), dtype=np.bool_)
    return _held_out(f"codes {count:,} x {bits} bits", rows, 2000)._replace(metric="hamming")


def tables(folder: Path) -> Iterator[tuple[Workload, Any]]:
    """Each table with categories one-hot and blanks at the median, raw and standardised, and its labels."""
    import pandas as pd

    for path in sorted(folder.glob("*.parquet")):
        frame = pd.read_parquet(path).sample(frac=1, random_state=0)
        labels = frame.pop("target")
        rows = pd.get_dummies(frame).astype(np.float64)
        rows = np.ascontiguousarray(rows.fillna(rows.median()).to_numpy())
        labels = labels.to_numpy() if labels.dtype.kind == "f" else pd.factorize(labels)[0]
        scaled = (rows - rows.mean(axis=0)) / np.where(rows.std(axis=0) > 0, rows.std(axis=0), 1)
        for suffix, values in ("raw", rows), ("standardised", scaled):
            yield _held_out(f"{path.stem}, {suffix}", values, len(rows) // 4), labels[len(rows) // 4 :]


def _outlier(rows: Any, queries: Any) -> tuple[Any, Any]:
    rows[len(rows) // 2] = 1e6
    return rows, queries


def _clusters(rows: Any, queries: Any) -> tuple[Any, Any]:
    centres = 1000 * _normal(20, rows.shape[1])
    return rows + centres[np.arange(len(rows)) % 20], queries + centres[np.arange(len(queries)) % 20]


def _approaching(rows: Any, queries: Any) -> tuple[Any, Any]:
    return rows[np.argsort(-np.linalg.norm(rows, axis=1))], queries / 100


def _each(change: Callable[[Any], Any]) -> Callable[[Any, Any], tuple[Any, Any]]:
    return lambda rows, queries: (change(rows), change(queries))


_TRAPS = {
    "one far outlier": _outlier,
    "heavy tails": _each(lambda x: x / (1e-6 + np.abs(_normal(len(x) + 1, x.shape[1])[1:]))),
    "columns on scales from 1 to 100,000": _each(
        lambda x: x * np.logspace(0, 5, x.shape[1], dtype=np.float32)
    ),
    "offset by 10,000": _each(lambda x: x + 10_000),
    "queries far outside": lambda rows, queries: (rows, queries + 100),
    "tight clusters far apart": _clusters,
    "100 distinct rows": lambda rows, queries: (rows[np.arange(len(rows)) % 100], queries),
    "a grid of zeros and ones": _each(lambda x: (x > 0).astype(np.float32)),
    "each row nearer than the last": _approaching,
}


def traps() -> Iterator[Workload]:
    for name, change in _TRAPS.items():
        _, rows, queries, _ = gaussian(100_000, 32, 1000)
        yield Workload(name, *change(rows, queries))
    side = np.arange(500, dtype=np.float32)
    grid = np.stack(np.meshgrid(side, side), axis=-1).reshape(-1, 2)
    yield Workload("a sorted 500 x 500 grid", grid, grid[::25].copy())
    yield Workload(
        "100,000 copies each of two points", np.repeat(_normal(2, 3), 100_000, axis=0), _normal(200, 3)
    )
