"""The query, joined to every case that voted."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Wedge
from matplotlib.patheffects import withStroke
from numpy.typing import NDArray

from nearkin.explanations.drawing import BLUE, FAINT, GREY, INK, amounts_on, colours, label, new_plot, styled
from nearkin.explanations.story import Story
from nearkin.explanations.wording import amount, percent, spelled

_GOLDEN = 0.6180339887  # its multiples, less their whole part, stay well apart however many are taken


def class_colours(story: Story) -> dict[Any, str]:
    chances = story.why.probabilities or {}
    return colours(list(chances), list(chances.values()))


@styled
def picture(story: Story) -> Figure:
    why = story.why
    figure, axes = new_plot(5.2, 4)
    if not story.top:
        axes.set_axis_off()
        axes.text(0.5, 0.5, story.balance, ha="center")
        return figure
    if why.probabilities is None:
        centre, places, fills = (0, why.prediction), _by_amount(story, axes), [BLUE] * len(why.ids)
    else:
        named = class_colours(story)
        centre, places = (0, 0), _by_class(story, axes, named)
        fills = [named.get(target, GREY) for target in why.targets.tolist()]
    heft = why.weights / why.weights.max()
    links = LineCollection(
        [[centre, place] for place in places],
        colors=fills,
        linewidths=0.25 + 1.5 * heft,
        alpha=0.07 + 0.5 * heft,
    )
    axes.add_collection(links)
    axes.scatter(
        places[:, 0],
        places[:, 1],
        s=7 + 70 * heft,
        c=fills,
        alpha=0.85,
        linewidths=0.3,
        edgecolors="white",
        zorder=3,
    )
    axes.scatter(
        *centre, s=190, c=INK, marker="*", edgecolors="white", linewidths=0.6, zorder=5, clip_on=False
    )
    halo = [withStroke(linewidth=2.5, foreground="white")]
    for number, place in enumerate(places[: min(story.top, 9)], 1):
        axes.annotate(
            str(number), place, (4, 4), textcoords="offset points", size=8, path_effects=halo, zorder=6
        )
    return figure


def _by_class(story: Story, axes: Axes, named: dict[Any, str]) -> NDArray[np.float64]:
    """Each class gets a slice as wide as its share of the vote, and each case lies at its true distance."""
    why = story.why
    reach = why.distances.max() or 1.0
    turns, start = np.zeros(len(why.ids)), 0.25
    for name, share in sorted(why.steps[0].value.items(), key=lambda each: -each[1]):
        members = np.flatnonzero(why.targets == name)
        turns[members] = start + share * (0.04 + 0.92 * ((0.5 + _GOLDEN * np.arange(len(members))) % 1))
        if len(members):
            key = f"{label(spelled(name), 16)}: {percent(share)}" if name in named else None
            ends = 360 * start, 360 * (start + share)
            axes.add_patch(
                Wedge((0, 0), 1.13 * reach, *ends, width=0.06 * reach, fc=named.get(name, GREY), label=key)
            )
        start += share
    for radius in reach / 2, reach:
        axes.add_patch(Circle((0, 0), radius, fill=False, color=FAINT, linewidth=0.8))
    edge = (-1.15 * reach, 1.15 * reach)
    axes.set(xlim=edge, ylim=edge, aspect="equal", xticks=[0, reach / 2, reach], yticks=[])
    axes.set_xticklabels([amount(tick, 2) for tick in axes.get_xticks()])
    axes.set_xlabel("Distance from this row", x=0.72)
    axes.spines["left"].set_visible(False)
    axes.spines["bottom"].set_bounds(0, reach)
    handles, names = axes.get_legend_handles_labels()
    axes.figure.legend(
        handles, names, loc="outside right upper", title="Share of the vote", alignment="left", handlelength=1
    )
    return np.column_stack([np.cos(2 * np.pi * turns), np.sin(2 * np.pi * turns)]) * why.distances[:, None]


def _by_amount(story: Story, axes: Axes) -> NDArray[np.float64]:
    why = story.why
    amounts = why.targets + (0 if why.adjustments is None else why.adjustments)
    if why.interval is not None and np.isfinite(why.interval).all():
        axes.axhspan(*why.interval, color=BLUE, alpha=0.09, linewidth=0, label=f"{why.level * 100:g}% range")
    axes.axhline(why.prediction, color=INK, linewidth=0.8, linestyle="--", label="Prediction")
    axes.set(xlim=(0, 1.05 * why.distances.max() or 1), xlabel="Distance from this row")
    axes.set_ylabel(label(story.target) + (", adjusted" if story.adjusted else ""))
    amounts_on(axes.yaxis)
    axes.figure.legend(*axes.get_legend_handles_labels(), loc="outside upper right", ncols=2)
    return np.column_stack([why.distances, amounts])
