"""Finding the nearest rows. `Searcher` is the one way in."""

from nearkin.search.contract import EVERY_ROW, NO_ROW, Nearest, Scope, Within
from nearkin.search.planner import ALGORITHMS, Plan
from nearkin.search.searcher import Searcher

__all__ = ["ALGORITHMS", "EVERY_ROW", "NO_ROW", "Nearest", "Plan", "Scope", "Searcher", "Within"]
