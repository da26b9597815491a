"""Checks on distances that the user has already measured: a full matrix or a sparse graph."""

from typing import Any

import numpy as np
from scipy.sparse import issparse

from nearkin.rows import check_finite


def check_graph_format(X: Any) -> None:
    """Refuse sparse formats that cannot tell a distance of zero from no distance."""
    if issparse(X) and X.format not in ("csr", "csc", "coo", "lil"):
        raise TypeError(f"The sparse format {X.format!r} cannot store a distance of zero; use 'csr'")


def check_distances(distances: Any, *, square: bool) -> None:
    check_finite(distances, "the precomputed distances")
    values = distances.data if issparse(distances) else distances
    if values.size and values.min() < 0:
        raise ValueError("Negative values in data: precomputed distances must be 0 or more")
    if square and distances.shape[0] != distances.shape[1]:
        raise ValueError(f"Precomputed distances must be square to fit on, not {distances.shape}")


def check_links(graph: Any, needed: int, allowed: Any) -> None:
    """Refuse a graph in which some query has too few links to allowed rows."""
    if not issparse(graph):
        return
    ends = graph.indptr if allowed is None else np.append(0, allowed[graph.indices].cumsum())[graph.indptr]
    counts = np.diff(ends)
    if counts.min() < needed:
        raise ValueError(
            f"Each row of the precomputed graph needs {needed} entries, but row {counts.argmin()} has "
            f"{counts.min()}. Ask for fewer neighbours, or build the graph with more."
        )
