"""The look that all plots share, and their way into a page."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, ParamSpec

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nearkin.explanations.wording import amount, one_line

INK, GREY, FAINT = "#1c2530", "#66727f", "#dde2e8"
# The first seven are Okabe and Ito's, which colour-blind readers can tell apart.
PALETTE = [
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#cc79a7",
    "#e69f00",
    "#56b4e9",
    "#c9bc16",
    "#6a3d9a",
    "#8c564b",
    "#1c2530",
]
BLUE = PALETTE[0]

_STYLE: Any = {
    "text.parse_math": False,  # a dollar sign in someone's data is a dollar sign
    "text.usetex": False,
    "svg.fonttype": "none",  # the browser has fonts for every script
    "svg.hashsalt": "nearkin",
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.labelcolor": INK,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-5, 9),
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "text.color": INK,
    "legend.frameon": False,
}
Arguments = ParamSpec("Arguments")


class Plot(Figure):
    """A figure that shows itself in a notebook, without pyplot."""

    def _repr_html_(self) -> str:
        return f'<img src="{as_url(self)}">'


def styled(draw: Callable[Arguments, Figure]) -> Callable[Arguments, Figure]:
    @wraps(draw)
    def in_style(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Figure:
        with matplotlib.rc_context(_STYLE):
            return draw(*arguments, **keywords)

    return in_style


def new_plot(width: float = 5.2, height: float = 3.8) -> tuple[Figure, Axes]:
    figure = Plot((width, height), layout="constrained")
    return figure, figure.add_subplot()


def amounts_on(*axes: Axis) -> None:
    for axis in axes:
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(lambda value, _: amount(value, 9))


def label(text: Any, most: int = 26) -> str:
    return one_line(str(text), most)


def colours(classes: Sequence[Any], weights: Sequence[float]) -> dict[Any, str]:
    """A colour for each class, in class order. With too many classes, only the weightiest get one."""
    chosen = sorted(sorted(range(len(classes)), key=lambda at: -weights[at])[: len(PALETTE)])
    return {classes[at]: colour for at, colour in zip(chosen, PALETTE, strict=False)}


def as_url(figure: Figure) -> str:
    """The figure as an image that needs no other file. An SVG in an <img> can run no script."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(image := io.BytesIO(), format="svg", dpi=160, metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
