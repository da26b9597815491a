"""The README's chart: queries a second, beside the fastest peer."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure


def draw(rates: Mapping[str, tuple[float, float]], title: str, path: Path) -> None:
    """Each data set has our rate and the peer's. Bars are relative to the peer."""
    figure = Figure(figsize=(7.5, 0.8 + 0.55 * len(rates)), layout="constrained")
    axes = figure.subplots()
    for side, (label, colour) in enumerate([("nearkin", "#1f6feb"), ("fastest peer", "#adb5bd")]):
        places = [place + 0.38 * side for place in range(len(rates))]
        bars = axes.barh(places, [pair[side] / pair[1] for pair in rates.values()], 0.36, color=colour)
        bars.set_label(label)
        axes.bar_label(bars, [f"{float(f'{pair[side]:.2g}'):,.0f}" for pair in rates.values()], padding=3)
    axes.set_yticks([place + 0.19 for place in range(len(rates))], list(rates))
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.invert_yaxis()
    axes.margins(x=0.12)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_title(title, loc="left", fontsize=11)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(path, dpi=100)
