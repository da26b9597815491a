"""The one voting path: neighbours and weights make a `Ballot`, which is counted against the targets."""

from nearkin.kernels.counting import NO_CLASS
from nearkin.voting.ballot import Ballot
from nearkin.voting.voters import MOST_VOTES, ballots, cut, runs_within
from nearkin.voting.weighting import WEIGHTINGS, Weighting, per_query, weigh

__all__ = [
    "MOST_VOTES",
    "NO_CLASS",
    "WEIGHTINGS",
    "Ballot",
    "Weighting",
    "ballots",
    "cut",
    "per_query",
    "runs_within",
    "weigh",
]
