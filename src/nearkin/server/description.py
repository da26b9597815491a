"""The OpenAPI description of what is served. It holds no stored row's cells."""

from collections.abc import Mapping
from typing import Any

from nearkin.index.cells import BOOLEANS, NUMBERS, TEXT, TIMES
from nearkin.server.calls import CSV, JSON, from_json, to_json
from nearkin.server.options import ExplainOptions, Options, PredictOptions, SearchOptions
from nearkin.server.predicting import Predictor
from nearkin.server.searching import Finder

Schema = dict[str, Any]

_TEXT, _NUMBER, _INTEGER, _BOOLEAN = ({"type": name} for name in ("string", "number", "integer", "boolean"))
_ID = {"type": ["string", "integer", "null"]}
_AMOUNT = {"type": ["number", "null"], "description": "Null where it is infinite."}
_CELLS: dict[str, Schema] = {
    "number": {"type": ["number", "null"]},
    "date": {"type": ["string", "null"], "description": "An ISO 8601 date or time, such as 2024-04-03."},
    "category": {"type": ["string", "number", "boolean", "null"]},
    "ignored": {"type": ["string", "number", "boolean", "null"], "description": "Only shown by /explain."},
}
_EXAMPLE_CELLS = {"number": 0, "date": "2024-04-03", "category": "text"}
_METADATA = {NUMBERS: "number", BOOLEANS: "boolean", TEXT: "string", TIMES: "string"}


def _object(properties: Mapping[str, Schema], *optional: str) -> Schema:
    required = [name for name in properties if name not in optional]
    return {"type": "object", "properties": dict(properties), "required": required}


def _list(items: Schema, **limits: int) -> Schema:
    return {"type": "array", "items": items, **limits}


def _named(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _response(description: str, schema: Schema) -> Schema:
    return {"description": description, "content": {JSON: {"schema": schema}}}


def _action(summary: str, data: Schema, options: Schema, csv: str, reply: Schema) -> Schema:
    """`data` is the schema of a JSON body, without the options."""
    body = {**data, "properties": data["properties"] | options, "additionalProperties": False}
    in_query = {
        name: {**schema, "anyOf": [_list(_TEXT)]} if name == "where" else schema
        for name, schema in options.items()
    }
    return {
        "summary": summary,
        "parameters": [{"name": name, "in": "query", "schema": schema} for name, schema in in_query.items()],
        "requestBody": {
            "required": True,
            "content": {JSON: {"schema": body}, CSV: {"schema": {**_TEXT, "description": csv}}},
        },
        "responses": {
            "200": _response("An answer for each row, in order.", reply),
            "4XX": _response("What is wrong with the request, and where.", _named("Error")),
        },
    }


def _options(kind: type[Options]) -> Schema:
    properties: Schema = kind.model_json_schema()["properties"]
    return properties


def _document(title: str, actions: Mapping[str, Schema], schemas: Mapping[str, Schema]) -> Schema:
    health = _response("The server is up.", _object({"status": {"const": "ok"}, "stale": _BOOLEAN}))
    paths = {f"/{name}": {"post": {"operationId": name, **action}} for name, action in actions.items()}
    paths["/health"] = {"get": {"operationId": "health", "security": [], "responses": {"200": health}}}
    return {
        "openapi": "3.1.0",
        "info": {"title": title, "version": "1"},
        "paths": paths,
        "security": [{}, {"token": []}],
        "components": {
            "schemas": {**schemas, "Error": _object({"detail": _TEXT})},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def example_row(predictor: Predictor) -> dict[str, Any]:
    schema = predictor.model.schema_
    return {name: _EXAMPLE_CELLS[schema.kinds[name]] for name in schema.used}


def _row(predictor: Predictor) -> Schema:
    schema = predictor.model.schema_
    cells = {name: _CELLS[kind] for name, kind in schema.kinds.items()}
    cells |= {} if schema.id_column is None else {schema.id_column: _ID}
    return {**_object(cells), "required": schema.used, "examples": [example_row(predictor)]}


def _answers(classes: list[Any] | None) -> tuple[Schema, Schema]:
    """A prediction and an explanation."""
    target: Schema
    if classes is None:
        target = _AMOUNT
        brief = {"low": _AMOUNT, "high": _AMOUNT}
        full = {"interval": _list({"type": ["number", "string"]}, minItems=2, maxItems=2)}
    else:
        target = {"enum": classes}
        shares = _object(from_json(to_json(dict.fromkeys(classes, _NUMBER))))  # keys as replies spell them
        brief = {"probabilities": shares, "possible": _list(target)}
        full = {"probabilities": shares, "prediction_set": _list(target)}
    shared = {"id": _ID, "prediction": target, "unusual": _BOOLEAN}
    by_column = {"type": "object", "description": "A value for each column that is not hidden."}
    case = {"id": _ID, "target": target, "distance": _NUMBER, "weight": _NUMBER}
    full |= {
        "query": by_column,
        "cases": _list(_object(case | {"cells": by_column, "contributions": by_column})),
        "rest": _object({"cases": _INTEGER, "weight": _NUMBER, "value": {}}),
        "steps": _list(_object({"name": _TEXT, "description": _TEXT, "value": {}})),
        "notices": _list(_TEXT),
    }
    return _object(shared | brief, "id"), _object(shared | full)


def of_model(predictor: Predictor, title: str) -> Schema:
    def action(summary: str, kind: type[Options], most_rows: int, name: str, answer: str) -> Schema:
        rows = _object({"rows": _list(_named("Row"), minItems=1, maxItems=most_rows)})
        reply = _object({name: _list(_named(answer)), "notices": _list(_named("Notice"))})
        return _action(summary, rows, _options(kind), "A header of column names, then the rows.", reply)

    policy = predictor.policy
    prediction, explanation = _answers(predictor.classes)
    notice: Schema = {
        "kind": _TEXT,
        "column": {"type": ["string", "null"]},
        "message": _TEXT,
        "rows": _list(_INTEGER),
    }
    schemas = {"Row": _row(predictor), "Prediction": prediction, "Notice": _object(notice)}
    actions = {
        "predict": action("Predict rows", PredictOptions, policy.most_rows, "predictions", "Prediction")
    }
    if policy.explain:
        schemas["Explanation"] = explanation
        actions["explain"] = action(
            "Show the cases behind predictions",
            ExplainOptions,
            predictor.most_explained,
            "explanations",
            "Explanation",
        )
    return _document(title, actions, schemas)


def of_index(finder: Finder, title: str) -> Schema:
    width, policy = finder.index.width, finder.policy
    vector = _list(_NUMBER, minItems=width, maxItems=width)
    query = {"oneOf": [{**_TEXT, "minLength": 1}, vector]} if finder.embedder else vector
    data = {
        "type": "object",
        "properties": {
            "query": _named("Query"),
            "queries": _list(_named("Query"), minItems=1, maxItems=policy.most_rows),
        },
        "oneOf": [{"required": ["query"]}, {"required": ["queries"]}],
    }
    options = _options(SearchOptions)
    options["k"] |= {"maximum": policy.most_k, "default": min(options["k"]["default"], policy.most_k)}
    cells = {
        name: {"type": [_METADATA[kind], "null"] if kind in _METADATA else "null"}
        for name, kind in finder.kinds.items()
    }
    match = _object({"id": _ID, "distance": _AMOUNT, "metadata": _object(cells, *cells)}, "metadata")
    reply = _object({"matches": _list(_list(_named("Match")))})
    search = _action("Find the nearest rows", data, options, "A vector on each line, with no header.", reply)
    return _document(title, {"search": search}, {"Query": query, "Match": match})
