"""How good the answers are, and what they rest on."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, PercentFormatter, StrMethodFormatter
from numpy.typing import NDArray

from nearkin.explanations.drawing import BLUE, FAINT, GREY, INK, PALETTE, amounts_on, label, new_plot, styled
from nearkin.explanations.wording import percent
from nearkin.report.diagnosis import sample_of

MOST_POINTS = 3_000
MOST_CLASSES = 26
MOST_BARS = 20
_BLUES = LinearSegmentedColormap.from_list("blues", ["white", BLUE])


@styled
def confusion(classes: NDArray[Any], counts: NDArray[np.int64]) -> Figure:
    totals = counts.sum(axis=1)
    shown = np.sort(np.argsort(-totals, kind="stable")[:MOST_CLASSES])
    counts = counts[np.ix_(shown, shown)]
    shares = counts / np.maximum(totals[shown], 1)[:, None]
    figure, axes = new_plot(height=3.8 if len(shown) < 10 else 5)
    axes.pcolormesh(shares, cmap=_BLUES, vmin=0, vmax=1, edgecolors=FAINT, linewidth=0.4)
    size = min(12, 130 / len(shown))
    for (row, column), count in np.ndenumerate(counts):
        if count or len(shown) < 6:
            colour = "white" if shares[row, column] > 0.6 else INK
            axes.text(
                column + 0.5, row + 0.5, f"{count:,}", ha="center", va="center", color=colour, size=size
            )
    names, middles = [label(name, 18) for name in classes[shown]], np.arange(len(shown)) + 0.5
    slanted: Any = {"rotation": 45, "ha": "right"} if max(map(len, names)) * len(names) > 48 else {}
    axes.set_xticks(middles, names, **slanted)
    axes.set_yticks(middles, names)
    some = f" (the {len(shown)} commonest classes)" if len(shown) < len(classes) else ""
    axes.set(xlabel="Predicted" + some, ylabel="Actual", ylim=(len(shown), 0))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return figure


@styled
def residuals(targets: NDArray[Any], predictions: NDArray[Any]) -> Figure:
    rows = sample_of(len(targets), MOST_POINTS)
    figure, axes = new_plot()
    axes.axhline(0, color=GREY, linewidth=1)
    axes.scatter(
        predictions[rows], (targets - predictions)[rows], 10, BLUE, alpha=0.45, linewidths=0, rasterized=True
    )
    axes.set(xlabel="Predicted", ylabel="Actual minus predicted")
    amounts_on(axes.xaxis, axes.yaxis)
    return figure


@styled
def calibration(
    promised: NDArray[Any], happened: NDArray[Any], titles: tuple[str, str], shares: bool
) -> Figure:
    """What was promised beside what happened, in groups of rows, with two standard errors either way."""
    order = np.argsort(promised, kind="stable")
    groups = np.array_split(order, max(1, min(10, len(order) // 15)))
    x, y = (np.array([values[group].mean() for group in groups]) for values in (promised, happened))
    sizes = np.array([len(group) for group in groups])
    if shares:  # Wilson's interval, which does not shrink to nothing at 0% and 100%
        middle, half = (y * sizes + 2) / (sizes + 4), 2 * np.sqrt(y * (1 - y) * sizes + 1) / (sizes + 4)
    else:
        middle, half = y, 2 * np.array([happened[group].std() for group in groups]) / np.sqrt(sizes)
    figure, axes = new_plot()
    ends = (0, 1) if shares else (min(x.min(), y.min()), max(x.max(), y.max()))
    axes.plot(ends, ends, "--", color=GREY, linewidth=1)
    axes.vlines(x, middle - half, middle + half, BLUE, alpha=0.4)
    axes.plot(x, y, "o-", color=BLUE, markersize=5)
    axes.set(xlabel=titles[0], ylabel=titles[1])
    if shares:
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    else:
        amounts_on(axes.xaxis, axes.yaxis)
    return figure


@styled
def score_by_k(errors: Mapping[int, float], chosen: int, name: str) -> Figure:
    figure, axes = new_plot()
    ks = sorted(errors)
    axes.plot(ks, [errors[k] for k in ks], "o-", color=BLUE, markersize=4)
    axes.axvline(chosen, color=PALETTE[1], linewidth=1, linestyle="--", label=f"In use: k = {chosen}")
    axes.set(xscale="log", xlabel="Neighbours in the vote (k)", ylabel=f"{name} (lower is better)")
    axes.set_xticks([4**power for power in range(12) if 4**power <= max(*ks, chosen)])
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.xaxis.set_minor_locator(NullLocator())
    amounts_on(axes.yaxis)
    figure.legend(loc="outside upper right")
    return figure


@styled
def importances(shares: Mapping[str, float]) -> Figure:
    ranked = sorted(shares.items(), key=lambda each: -each[1])
    bars = [(label(name), share, BLUE) for name, share in ranked[:MOST_BARS]]
    if rest := ranked[MOST_BARS:]:
        bars.append((f"the other {len(rest):,}", sum(share for _, share in rest), FAINT))
    names, lengths, fills = zip(*bars, strict=True)
    figure, axes = new_plot(height=min(4.4, 1 + 0.4 * len(bars)))
    drawn = axes.barh(range(len(bars)), lengths, color=fills, tick_label=names, height=0.7)
    axes.bar_label(drawn, list(map(percent, lengths)), padding=3)
    axes.set(xticks=[], ylim=(len(bars) - 0.5, -0.5))
    axes.margins(x=0.1)
    axes.tick_params(length=0)
    axes.spines["bottom"].set_visible(False)
    return figure
