"""Writing down the votes behind predictions."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.explanations.record import HIDDEN, Explanation, Step, plain
from nearkin.explanations.wording import counted, folded
from nearkin.search import Searcher
from nearkin.tables.fitted import Fitted
from nearkin.tables.neighbourhood import Tally
from nearkin.tables.notices import suggestion
from nearkin.tables.schema import Cells, Schema
from nearkin.tables.uncertainty import UNUSUAL_BEYOND, sharpened

_TYPICAL_ROWS = 200


def hidden_columns(schema: Schema, hide: str | Iterable[str]) -> set[str]:
    """The schema's spelling of the columns to hide. A mistyped name is an error, or its column would show."""
    hidden: set[str] = set()
    for name in [hide] if isinstance(hide, str) else hide:
        alike = [own for own in schema.names if folded(own) == folded(str(name))]
        if not alike:
            raise ValueError(f"there is no column {name!r} to hide{suggestion(str(name), schema.names)}")
        hidden.update(alike)
    return hidden


def explanations(
    fitted: Fitted, cells: Cells, ids: NDArray[Any] | None, hidden: set[str], level: float, n_jobs: int | None
) -> Iterator[Explanation]:
    neighbourhood, space, classes = fitted.neighbourhood, fitted.space, fitted.outcomes.classes
    placed, scope = fitted.queries(cells)
    ballots = list(neighbourhood.ballots(placed, scope, fitted.n_neighbors, n_jobs))
    tally = Tally.joined([neighbourhood.count(ballot, placed.take(some)) for some, ballot in ballots])
    batch = fitted.assessment(tally, ids, cells)
    ranges = batch.intervals(level).tolist() if classes is None else batch.sets(level)
    voters = (
        voter
        for _, ballot in ballots
        for voter in zip(ballot.rows, ballot.distances, ballot.shares(), strict=True)
    )
    names = np.arange(len(cells)) if ids is None else ids
    hides_ids, outside = fitted.schema.id_column in hidden, fitted.profile.outside(cells)
    rescaled = [notice for notice in batch.notices if notice.kind == "rescaled"]

    stored = fitted.arrangement.rows
    sample = fitted.cases.cells.take(stored[:: len(stored) // _TYPICAL_ROWS + 1])
    to_sample = Searcher(space.place(sample).points, space.metric).nearest(
        placed.points, len(sample), n_jobs=n_jobs
    )

    def shared_out(query: Cells, cases: Cells, distances: NDArray[np.float64]) -> tuple[list[str], Any]:
        columns, parts = _merged(space.encoder.columns, space.contributions(query, cases), hidden)
        totals = parts.sum(axis=1, keepdims=True)
        return columns, np.divide(parts, totals, out=np.zeros_like(parts), where=totals > 0) * distances[
            :, None
        ]

    def by_class(values: NDArray[np.float64]) -> Any:
        return (
            float(values[0]) if classes is None else dict(zip(classes.tolist(), values.tolist(), strict=True))
        )

    def visible(values: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in values.items() if name not in hidden}

    for row, voter in enumerate(voters):
        places, distances, weights = (part[: tally.counts[row]].copy() for part in voter)
        rows = fitted.arrangement.rows[places]
        query, cases, targets = cells.take([row]), fitted.cases.cells.take(rows), fitted.cases.targets[rows]
        columns, contributions = shared_out(query, cases, distances)
        typical = shared_out(query, sample.take(to_sample.rows[row]), to_sample.distances[row])[1]

        vote, adjustments, by_column = tally.votes[row], None, {}
        if not len(rows):
            steps = [Step("base rate", "no case may vote, so all stored rows stand in", by_class(vote))]
        elif classes is not None:
            steps = [
                Step(
                    "vote", f"each class's share of the vote of {counted(len(rows), 'case')}", by_class(vote)
                )
            ]
        else:
            steps = [
                Step("vote", f"the weighted mean of {counted(len(rows), 'case')}", float(weights @ targets))
            ]
        if classes is None:
            adjustments = np.zeros(len(rows))
            if len(rows) and (moves := space.adjustments(query, cases)) is not None:
                assert placed.effects is not None and neighbourhood.effects is not None
                adjustments = placed.effects[row] - neighbourhood.effects[places]
                by_column = dict(
                    zip(
                        columns,
                        (weights @ _merged(space.encoder.columns, moves, hidden)[1]).tolist(),
                        strict=True,
                    )
                )
                steps.append(
                    Step(
                        "adjustment",
                        "each target moved for how its case differs from the query",
                        float(vote[0]),
                    )
                )
        else:
            assert batch.probabilities is not None
            floor, power = fitted.calibration.floor, fitted.calibration.power
            if (floor, power) != (0, 1):
                added = floor / len(classes)
                how = f"each share plus {added:.2g}, to the power {power:.3g}, rescaled to sum to 1"
                steps.append(Step("calibration", how, by_class(sharpened(vote[None], floor, power)[0])))
            if fitted.class_weights is not None:
                how = "each probability times its class's weight, rescaled to sum to 1"
                steps.append(Step("class weights", how, by_class(batch.probabilities[row])))

        own = fitted.assessment(tally.take([row]), None, query).notices
        notices = [notice.message for notice in [*rescaled, *own] if notice.column not in hidden]
        if len(rows) and batch.unusualness[row] > UNUSUAL_BEYOND:
            notices.append(f"its cases are farther than for {UNUSUAL_BEYOND:.0%} of held-out rows")
        beyond = [name for name, position in fitted.schema.numeric.items() if outside[row, position]]
        yield Explanation(
            id=None if hides_ids else plain(names[row]),
            id_name=fitted.schema.id_column,
            same=None if fitted.schema.same in hidden else fitted.schema.same,
            target_name=fitted.target_name,
            prediction=plain(batch.predictions[row]),
            probabilities=None if classes is None else steps[-1].value,
            level=level,
            prediction_set=None if classes is None else ranges[row],
            interval=tuple(ranges[row]) if classes is None else None,
            ids=np.full(len(rows), None) if hides_ids else fitted.cases.ids[rows],
            distances=distances,
            weights=weights,
            targets=targets,
            adjustments=adjustments,
            adjustment_by_column=by_column,
            steps=steps,
            base_rate=by_class(neighbourhood.base_rate),
            query=visible({name: plain(shown[0]) for name, shown in fitted.schema.shown(query).items()}),
            cases=visible(fitted.schema.shown(cases)),
            contribution_columns=columns,
            contributions=contributions,
            typical_contributions=typical.mean(axis=0),
            unusual=bool(batch.unusual[row]),
            unusualness=float(batch.unusualness[row]),
            out_of_range=visible({name: fitted.profile.range_of(name) for name in beyond}),
            notices=notices,
        )


def _merged(columns: list[str], parts: NDArray[np.float64], hidden: set[str]) -> tuple[list[str], Any]:
    """Per-column parts, with those of the hidden columns summed into one."""
    is_hidden = np.array([name in hidden for name in columns])
    shown = [name for name in columns if name not in hidden]
    if not is_hidden.any():
        return shown, parts
    return [*shown, HIDDEN], np.column_stack([parts[:, ~is_hidden], parts[:, is_hidden].sum(axis=1)])
