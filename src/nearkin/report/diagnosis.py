"""What may be wrong with a model's data, in plain words."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nearkin.explanations.wording import amount, counted, percent, series, spelled
from nearkin.metrics import resolve_metric
from nearkin.search import Searcher

MOST_ROWS_CHECKED = 50_000
MOST_ROWS_LISTED = 500
# The nearest row's distance over the farthest's. Gaussian noise passes this at about 60 columns.
CONCENTRATED = 0.6
# A column with less than this part of an even share of the importance hardly counts.
IRRELEVANT = 0.15
# How little of the vote a row's own class may get before the row is worth a second look.
CONTRADICTED = 0.1


class Finding(NamedTuple):
    """The outcome of one check.

    Attributes
    ----------
    kind : {"leak", "concentration", "irrelevant", "duplicates", "contradicted"}
    worrying : bool
    text : str
    subjects : list
        The columns or the ids concerned, the worst first.
    table : list of list of str
        Details to show, under a header.
    """

    kind: str
    worrying: bool
    text: str
    subjects: list[Any] = []  # noqa: RUF012
    table: list[list[str]] = []  # noqa: RUF012


def sample_of(count: int, most: int) -> NDArray[np.int64]:
    return np.sort(np.random.default_rng(0).permutation(count)[:most])


def diagnose(model: Any, stored: pl.DataFrame) -> list[Finding]:
    """Every check, with the worrying ones first. `stored` holds the columns that the model uses."""
    findings = [
        _leaks(model),
        _concentration(model),
        _irrelevant(model),
        _duplicates(model, stored),
        _contradicted(model),
    ]
    return sorted(findings, key=lambda finding: not finding.worrying)


def _leaks(model: Any) -> Finding:
    if not (columns := [notice.column for notice in model.findings_ if notice.kind == "leak"]):
        return Finding("leak", False, "No single column gives the outcome away.")
    text = (
        f"The outcome can be read almost perfectly from {series(list(map(repr, columns)))} alone. If that is "
        "only known after the outcome, these scores are too good to be true: fit again without it."
    )
    return Finding("leak", True, text, list(columns))


def _concentration(model: Any) -> Finding:
    points = model.coordinates_
    metric = resolve_metric(model.metric)
    probes = sample_of(len(points), 100)
    spread = Searcher(points[sample_of(len(points), 2_000)], metric)
    farthest = spread.nearest(points[probes], len(spread)).distances[:, -1]
    # Copies of a row, and the row itself, say nothing about contrast.
    near = Searcher(points, metric).nearest(points[probes], min(len(points), 20)).distances
    nearest = np.where(near[:, -1] > 0, np.where(near > 0, near, np.inf).min(axis=1), 0)
    ratio = float(np.median(np.divide(nearest, farthest, out=np.ones_like(nearest), where=farthest > 0)))
    measured = f"a typical row's nearest neighbour is {percent(min(ratio, 1))} as far away as its farthest"
    if ratio < CONCENTRATED:
        return Finding("concentration", False, f"Near and far are distinct: {measured}.")
    remedy = "Drop columns that say nothing about the outcome, or add rows."
    return Finding(
        "concentration",
        True,
        f"Distances have concentrated: {measured}, so being near means little. {remedy}",
    )


def _irrelevant(model: Any) -> Finding:
    shares = model.importances_
    idle = sorted((name for name in shares if shares[name] * len(shares) < IRRELEVANT), key=shares.get)
    if not idle:
        return Finding("irrelevant", False, "Every column in use plays a part.")
    text = (
        f"{counted(len(idle), 'column')} hardly matter{'s' * (len(idle) == 1)}: "
        f"{series(list(map(repr, idle)), 10)}. "
        "They are irrelevant, or repeat what other columns say, and could be left out."
    )
    return Finding("irrelevant", True, text, idle)


def _duplicates(model: Any, stored: pl.DataFrame) -> Finding:
    outcomes = np.unique(model.targets_, return_inverse=True)[1]
    keyed = pl.DataFrame({"cells": stored.to_struct(), "outcome": outcomes}).with_row_index()
    groups = keyed.group_by("cells").agg("index", outcomes=pl.col("outcome").n_unique())
    groups = groups.filter(pl.col("index").list.len() > 1).sort(
        -pl.col("outcomes").cast(int), pl.col("index").list.min()
    )
    if groups.is_empty():
        return Finding("duplicates", False, "No two rows are alike in every column.")
    repeats = int(groups["index"].list.len().sum()) - len(groups)
    split = int((groups["outcomes"] > 1).sum())
    examples = series([str(each) for each in model.ids_[groups["index"][0].to_numpy()]], 4)
    text = (
        f"{counted(repeats, 'row')} ({percent(repeats / len(stored))}) repeat{'s' * (repeats == 1)} "
        f"another in every column, such as ids {examples}. "
        "If they are copies of one case, they get extra votes and flatter the scores."
    )
    if split:
        text += f" In {counted(split, 'group')} of identical rows, the outcomes differ."
    rows = np.concatenate(groups["index"].to_list())
    return Finding("duplicates", True, text, model.ids_[rows].tolist())


def _contradicted(model: Any) -> Finding:
    rows = sample_of(model.n_rows_, MOST_ROWS_CHECKED)
    others, own = model.assess_stored(rows), model.targets_[rows]
    if hasattr(model, "classes_"):
        support = others.probabilities[np.arange(len(rows)), np.searchsorted(model.classes_, own)]
        # A rare class has little support anywhere, so it must also have less here than it has overall.
        _, which, counts = np.unique(own, return_inverse=True, return_counts=True)
        doubt = 1 - support / np.minimum(CONTRADICTED, counts[which] / len(rows) / 4)
        doubt[others.predictions == own] = 0
        last = "Chance of the stored outcome", lambda at: percent(support[at])
    else:
        low, high = others.intervals(0.9).T
        beyond, width = np.maximum(own - high, low - own), high - low
        doubt = (
            np.divide(beyond, width, out=np.where(beyond > 0, np.inf, 0), where=(beyond > 0) & (width > 0))
            - 1
        )
        last = "Their 90% range", lambda at: f"{amount(low[at])} to {amount(high[at])}"
    worst = np.argsort(-doubt, kind="stable")[: np.count_nonzero(doubt > 0)]
    among = "" if len(rows) == model.n_rows_ else f", among {len(rows):,} checked"
    if not len(worst):
        return Finding(
            "contradicted", False, f"No stored outcome is firmly contradicted by its neighbours{among}."
        )
    say = spelled if hasattr(model, "classes_") else amount
    ids = model.ids_[rows[worst]].tolist()
    table = [["Id", "Stored outcome", "Its neighbours say", last[0]]]
    for name, at in zip(ids[:MOST_ROWS_LISTED], worst, strict=False):
        table.append([str(name), spelled(own[at]), say(others.predictions[at]), last[1](at)])
    text = (
        f"Neighbours firmly contradict the stored outcome of {counted(len(worst), 'row')} "
        f"({percent(len(worst) / len(rows))}{among}). Some will be true surprises and some mistakes: "
        "check them, and correct the mistakes with 'nearkin add'."
    )
    return Finding("contradicted", True, text, ids, table)
