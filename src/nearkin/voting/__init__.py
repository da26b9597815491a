"""The one voting path: neighbours and weights make a `Ballot`, which is counted against the targets."""

from nearkin.kernels.counting import NO_CLASS
from nearkin.voting.ballot import Ballot
from nearkin.voting.ties import ballots, cut
from nearkin.voting.weighting import WEIGHTINGS, Weighting, per_query, weigh

__all__ = ["NO_CLASS", "WEIGHTINGS", "Ballot", "Weighting", "ballots", "cut", "per_query", "weigh"]
