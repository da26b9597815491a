"""/predict and /explain, for a model of a table."""

from collections.abc import Iterator
from typing import Any, TypeVar

from nearkin.files.expected import classifies
from nearkin.files.options import ReadOptions
from nearkin.server.calls import CSV, JSON, Call, Reply, check_count, from_json, json_reply
from nearkin.server.options import MOST_EXPLAINED, ExplainOptions, Policy, PredictOptions, options_of
from nearkin.server.rows import csv_table, json_table
from nearkin.server.vectors import rows_at_once
from nearkin.tables.explaining import hidden_columns

Kind = TypeVar("Kind", bound=PredictOptions)

_VALUES_PER_ANSWER = 32  # building one costs about as much as parsing this many numbers


class Predictor:
    def __init__(self, model: Any, policy: Policy) -> None:
        self.model, self.policy = model, policy
        self.hidden = hidden_columns(model.schema_, policy.hide)
        self.classes: list[Any] | None = model.classes_.tolist() if classifies(model) else None
        self.most_explained = min(policy.most_rows, MOST_EXPLAINED)

    def predict(self, call: Call) -> Reply:
        table, options, notices = self._read(call, PredictOptions, self.policy.most_rows)
        found = self.model.assess(table)
        notices += [
            {**notice._asdict(), "rows": notice.rows.tolist()}
            for notice in found.notices
            if notice.column not in self.hidden
        ]
        id_column = self.model.schema_.id_column
        ids = list(table[id_column]) if id_column is not None and id_column in table else None
        return json_reply("predictions", self._answers(found, ids, options.level), notices=notices)

    def _answers(self, found: Any, ids: list[Any] | None, level: float) -> Iterator[list[dict[str, Any]]]:
        classes = self.classes
        ranges = found.intervals(level) if classes is None else found.sets(level)
        step = rows_at_once(_VALUES_PER_ANSWER + len(classes or ()))
        for first in range(0, len(ranges), step):
            some = slice(first, first + step)
            columns = {} if ids is None else {"id": ids[some]}
            columns["prediction"] = found.predictions[some].tolist()
            if classes is None:
                columns["low"], columns["high"] = ranges[some].T.tolist()
            else:
                shares = found.probabilities[some].tolist()
                columns["probabilities"] = [dict(zip(classes, row, strict=True)) for row in shares]
                columns["possible"] = ranges[some]
            columns["unusual"] = found.unusual[some].tolist()
            yield [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]

    def explain(self, call: Call) -> Reply:
        table, options, notices = self._read(call, ExplainOptions, self.most_explained)
        whys = self.model.explain(table, hide=[*self.hidden, *options.hide], level=options.level)
        top = min(options.top, self.policy.most_k)
        return json_reply("explanations", ([why.to_dict(top)] for why in whys), notices=notices)

    def _read(self, call: Call, kind: type[Kind], most_rows: int) -> tuple[Any, Kind, list[dict[str, Any]]]:
        """The rows, the options, and what the reader had to say."""
        left_out = kind is ExplainOptions
        if call.format((JSON, CSV)) == JSON:
            body = from_json(call.body)
            is_wrapped = isinstance(body, dict) and isinstance(body.get("rows"), list)
            rows = body.pop("rows") if is_wrapped else body if isinstance(body, list) else [body]
            check_count(len(rows), most_rows, "rows")
            options = options_of(kind, call.query, body if is_wrapped else {})
            return json_table(rows, self.model.schema_, left_out), options, []
        options = options_of(kind, call.query, {})
        notes: list[str] = []
        reading = ReadOptions(options.decimal, options.dates)
        table = csv_table(call, self.model, reading, left_out, most_rows, notes.append)
        return (
            table,
            options,
            [{"kind": "file", "column": None, "message": note, "rows": []} for note in notes],
        )
