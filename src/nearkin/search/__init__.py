"""Finding the nearest rows. `Searcher` is the one way in."""

from nearkin.search.approximate.tuning import CurvePoint
from nearkin.search.contract import EVERY_ROW, NO_ROW, Nearest, Scope, Within
from nearkin.search.exact.planner import Plan
from nearkin.search.options import ALGORITHMS, NO_OPTIONS, Options
from nearkin.search.searcher import Searcher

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
