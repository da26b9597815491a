"""The stored rows on a flat map."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from matplotlib.axis import Axis
from matplotlib.colors import Normalize, to_rgb
from matplotlib.figure import Figure
from numpy.typing import NDArray

from nearkin.explanations.drawing import FAINT, INK, amounts_on, colours, label, new_plot, styled
from nearkin.explanations.wording import percent, spelled
from nearkin.report.diagnosis import sample_of
from nearkin.report.plots import MOST_POINTS

_STEPS = 140
_MOST_LEVELS = 30


class _Scale(NamedTuple):
    """One column as an axis: where its cells lie, and a grid of places with the cell at each."""

    places: NDArray[np.float64]
    grid: NDArray[np.float64]
    grid_cells: pl.Series
    mark: Callable[[Axis], object]


def _scale_of(column: pl.Series, seed: int) -> _Scale:
    if column.dtype == pl.String:
        levels = (
            column.drop_nulls().alias("level").value_counts().sort("count", "level", descending=[True, False])
        )
        names = levels["level"].head(_MOST_LEVELS).sort()
        places = column.replace_strict(
            names, range(len(names)), default=None, return_dtype=pl.Float64
        ).to_numpy()
        grid = np.linspace(-0.499, len(names) - 0.501, _STEPS)
        slant = 45 * (seed == 0 and len(names) > 5)
        return _Scale(
            places + np.random.default_rng(seed).uniform(-0.3, 0.3, len(places)),
            grid,
            names.gather(grid.round().astype(int)),
            lambda axis: axis.set_ticks(
                range(len(names)), [label(name, 14) for name in names], rotation=slant
            ),
        )
    dated = column.dtype.is_temporal()
    places = (column.dt.epoch("s") / 86_400 if dated else column).cast(float).to_numpy()
    low, high = (np.nanmin(places), np.nanmax(places)) if np.isfinite(places).any() else (0, 1)
    margin = (high - low) / 25 or 1
    grid = np.linspace(low - margin, high + margin, _STEPS)
    if dated:
        return _Scale(places, grid, pl.from_epoch(pl.Series(grid * 86_400).cast(int), "s"), Axis.axis_date)
    return _Scale(places, grid, pl.Series(grid), amounts_on)


@styled
def map_of(model: Any, stored: pl.DataFrame) -> Figure:
    rows = sample_of(len(stored), MOST_POINTS)
    targets = model.targets_[rows]
    figure, axes = new_plot(height=4.4)
    surface = None
    if stored.width == 2:
        across, up = (_scale_of(column[rows], seed) for seed, column in enumerate(stored))
        x, y, titles = across.places, up.places, [label(name, 50) for name in stored.columns]
        grid = up.grid_cells.to_frame(stored.columns[1]).join(
            across.grid_cells.to_frame(stored.columns[0]), how="cross", maintain_order="left_right"
        )
        surface = model.assess(grid).predictions.reshape(_STEPS, _STEPS)
        across.mark(axes.xaxis)
        up.mark(axes.yaxis)
        behind: Any = {
            "extent": (*across.grid[[0, -1]], *up.grid[[0, -1]]),
            "origin": "lower",
            "aspect": "auto",
        }
    else:
        (x, y), shares = _flattened(model.coordinates_[rows])
        titles = [
            f"{name} direction ({percent(share)} of the spread)"
            for name, share in zip(("Main", "Second"), shares, strict=True)
        ]
        axes.set(xticks=[], yticks=[])
    axes.set(xlabel=titles[0], ylabel=titles[1])
    dots: Any = {
        "s": 22 if len(rows) < 600 else 9,
        "linewidths": 0.2,
        "edgecolors": "white",
        "rasterized": True,
    }

    if not hasattr(model, "classes_"):
        shading = Normalize(*np.quantile(targets, [0.02, 0.98]))
        if surface is not None:
            axes.imshow(surface, norm=shading, alpha=0.45, **behind)
        bar = figure.colorbar(axes.scatter(x, y, c=targets, norm=shading, **dots), extend="both")
        bar.set_label(label(model.target_name_ or "outcome"))
        amounts_on(bar.ax.yaxis)
        return figure

    classes = model.classes_.tolist()
    codes = np.searchsorted(model.classes_, targets)
    named = colours(classes, np.bincount(codes, minlength=len(classes)).tolist())
    fills = np.array([to_rgb(named.get(name, FAINT)) for name in classes])
    if surface is not None:
        regions = np.searchsorted(model.classes_, surface)
        axes.imshow(fills[regions], alpha=0.16, **behind)
        for code in np.unique(regions)[1:]:
            axes.contour(across.grid, up.grid, regions == code, [0.5], colors=INK, linewidths=0.8)
    axes.scatter(x, y, c=fills[codes], alpha=0.8, **dots)
    keys = [axes.scatter([], [], 30, colour) for colour in named.values()]
    names = [label(spelled(name), 16) for name in named]
    figure.legend(keys, names, loc="outside upper center", ncols=5, handletextpad=0.1, columnspacing=1)
    return figure


def _flattened(points: NDArray[Any]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The two principal components, and the share of the variance in each."""
    centred = np.pad(points - points.mean(axis=0, dtype=np.float64), ((0, 1), (0, 1)))
    left, sizes, _ = np.linalg.svd(centred, full_matrices=False)
    return (left[:-1, :2] * sizes[:2]).T, sizes[:2] ** 2 / max((sizes**2).sum(), 1e-300)
