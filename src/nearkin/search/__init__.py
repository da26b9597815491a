"""Finding the nearest rows. `Searcher` is the one way in."""

from nearkin.search.contract import EVERY_ROW, NO_ROW, Nearest, Scope, Within
from nearkin.search.options import ALGORITHMS, NO_OPTIONS, Options
from nearkin.search.planner import Plan
from nearkin.search.searcher import Searcher
from nearkin.search.tuning import CurvePoint

__all__ = [
    "ALGORITHMS",
    "EVERY_ROW",
    "NO_OPTIONS",
    "NO_ROW",
    "CurvePoint",
    "Nearest",
    "Options",
    "Plan",
    "Scope",
    "Searcher",
    "Within",
]
