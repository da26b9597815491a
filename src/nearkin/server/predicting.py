"""/predict and /explain, for a model of a table."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, TypeVar

from nearkin.files.expected import classifies
from nearkin.files.options import ReadOptions
from nearkin.server.calls import CSV, JSON, Call, Reply, Single, check_count, from_json, json_reply, to_json
from nearkin.server.options import MOST_EXPLAINED, ExplainOptions, Policy, PredictOptions, options_of
from nearkin.server.rows import csv_table, json_table, named_rows, plain_csv_row, table_of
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
        id_column = self.model.schema_.id_column
        has_ids = id_column is not None and id_column in table
        ids = list(table[id_column]) if has_ids else [None] * len(found.predictions)
        answers = self._answers(found, ids, options.level)
        return json_reply("predictions", answers, notices=notices + self._notices(found))

    def single(self, call: Call) -> Single | None:
        if call.format((JSON, CSV)) == JSON:
            rows, beside = _split(from_json(call.body))
        else:
            rows, beside = plain_csv_row(call, self.model), {}
        if len(rows) != 1:
            return None
        options = options_of(PredictOptions, call.query, beside)
        if options.decimal or options.dates:
            return None
        return Single(options.level, named_rows(rows, self.model.schema_, left_out=False)[0])

    def predict_each(self, level: float, rows: list[dict[str, Any]]) -> Iterator[Reply | None]:
        """A notice may speak of several rows, so a row that has one is declined unless it is the only row."""
        schema = self.model.schema_
        found = self.model.assess(table_of(rows, schema.used, schema))
        noticed = {row for notice in found.notices for row in notice.rows.tolist() or range(len(rows))}
        notices = self._notices(found) if len(rows) == 1 else []
        ids = [row.get(schema.id_column) for row in rows]
        for number, answer in enumerate(chain.from_iterable(self._answers(found, ids, level))):
            is_declined = (number in noticed and len(rows) > 1) or isinstance(ids[number], list | dict)
            yield None if is_declined else Reply(to_json({"predictions": [answer], "notices": notices}))

    def _notices(self, found: Any) -> list[dict[str, Any]]:
        visible = (notice for notice in found.notices if notice.column not in self.hidden)
        return [{**notice._asdict(), "rows": notice.rows.tolist()} for notice in visible]

    def _answers(self, found: Any, ids: list[Any], level: float) -> Iterator[list[dict[str, Any]]]:
        classes = self.classes
        ranges = found.intervals(level) if classes is None else found.sets(level)
        step = rows_at_once(_VALUES_PER_ANSWER + len(classes or ()))
        for first in range(0, len(ranges), step):
            some = slice(first, first + step)
            columns = {"id": ids[some], "prediction": found.predictions[some].tolist()}
            if classes is None:
                columns["low"], columns["high"] = ranges[some].T.tolist()
            else:
                shares = found.probabilities[some].tolist()
                columns["probabilities"] = [dict(zip(classes, row, strict=True)) for row in shares]
                columns["possible"] = ranges[some]
            columns["unusual"] = found.unusual[some].tolist()
            answers = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
            for answer in answers:
                if answer["id"] is None:
                    del answer["id"]
            yield answers

    def explain(self, call: Call) -> Reply:
        table, options, notices = self._read(call, ExplainOptions, self.most_explained)
        whys = self.model.explain(table, hide=[*self.hidden, *options.hide], level=options.level)
        top = min(options.top, self.policy.most_k)
        return json_reply("explanations", ([why.to_dict(top)] for why in whys), notices=notices)

    def _read(self, call: Call, kind: type[Kind], most_rows: int) -> tuple[Any, Kind, list[dict[str, Any]]]:
        """The rows, the options, and what the reader had to say."""
        left_out = kind is ExplainOptions
        if call.format((JSON, CSV)) == JSON:
            rows, beside = _split(from_json(call.body))
            check_count(len(rows), most_rows, "rows")
            options = options_of(kind, call.query, beside)
            return json_table(rows, self.model.schema_, left_out), options, []
        options = options_of(kind, call.query, {})
        notes: list[str] = []
        reading = ReadOptions(options.decimal, options.dates)
        table = csv_table(call, self.model, reading, left_out, most_rows, notes.append)
        notices: list[Any] = [{"kind": "file", "column": None, "message": note, "rows": []} for note in notes]
        return table, options, notices


def _split(body: Any) -> tuple[list[Any], dict[str, Any]]:
    """The rows, and the options beside them. A cell is never a list, so a column may be called "rows"."""
    if isinstance(body, dict) and isinstance(body.get("rows"), list):
        return body.pop("rows"), body
    return body if isinstance(body, list) else [body], {}
