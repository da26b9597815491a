"""`serve`: the request and response formats of /invocations."""

import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.sagemaker.model import Model, Votes
from nearkin.sagemaker.recordio import RECORDIO, labelled_record, record_blocks
from nearkin.sagemaker.tensors import dense, in_blocks
from nearkin.server.calls import (
    CSV,
    JSON,
    MEBIBYTE,
    REHEARSED_ROWS,
    Action,
    Call,
    Gathering,
    MediaType,
    Refusal,
    Reply,
    Service,
    Single,
    from_json,
    joined,
    json_reply,
    shown,
    to_json,
)
from nearkin.server.vectors import Vectors, csv_blocks, json_vector

JSON_LINES = "application/jsonlines"
MOST_BODY_BYTES = 100 * MEBIBYTE  # the most that a batch job sends

_REPLY_TYPES = {JSON: JSON, JSON_LINES: JSON_LINES, RECORDIO: RECORDIO, "*/*": JSON, "application/*": JSON}
_BATCH_SETTINGS = {"MaxConcurrentTransforms": 2, "BatchStrategy": "MULTI_RECORD", "MaxPayloadInMB": 6}


def open_service(path: Path) -> Service:
    model = Model.load(path)
    for count in REHEARSED_ROWS:
        model.vote(np.random.default_rng(0).random((count, model.settings.feature_dim)))
    action = Action(partial(_invoke, model), Gathering(partial(_single, model), partial(_invoke_each, model)))
    return Service({"/invocations": action}, {"/execution-parameters": _BATCH_SETTINGS})


def _invoke(model: Model, call: Call) -> Reply:
    accepted = _accepted(call.accept)
    blocks = _filled(_features(call, model.settings.feature_dim, model.rows_at_once))
    return _reply(map(model.vote, blocks), *accepted)


def _single(model: Model, call: Call) -> Single | None:
    blocks = list(islice(_features(call, model.settings.feature_dim, 1), 2))
    return Single(call.accept, blocks[0]) if len(blocks) == 1 else None


def _invoke_each(model: Model, accept: str, rows: list[Vectors]) -> Iterator[Reply]:
    accepted, votes = _accepted(accept), model.vote(np.concatenate(rows))
    for row in range(len(rows)):
        yield _reply([Votes._make(part[row : row + 1] for part in votes)], *accepted)


def _reply(votes: Iterable[Votes], media_type: str, verbose: bool) -> Reply:
    blocks = (_predictions(block, verbose, as_lists=media_type == RECORDIO) for block in votes)
    if media_type == JSON:
        return json_reply("predictions", blocks)
    encode = labelled_record if media_type == RECORDIO else _json_line
    return Reply(joined(b"".join(map(encode, block)) for block in blocks), media_type)


def _json_line(prediction: Any) -> bytes:
    return to_json(prediction) + b"\n"


def _predictions(votes: Votes, verbose: bool, as_lists: bool) -> list[dict[str, Any]]:
    predicted = (votes.predicted_label[:, None] if as_lists else votes.predicted_label).tolist()
    if not verbose:
        return [{"predicted_label": label} for label in predicted]
    rows = zip(predicted, votes.distances.tolist(), votes.labels.tolist(), strict=True)
    return [dict(zip(Votes._fields, row, strict=True)) for row in rows]


def _accepted(header: str) -> tuple[str, bool]:
    """The type of the reply, and whether it is verbose."""

    def preference(choice: MediaType) -> float:
        with suppress(ValueError):
            return float(choice.parameters.get("q", 1))
        return 0

    choices = (MediaType.of(part) for part in (header.strip() or JSON).split(","))
    if not (
        known := [choice for choice in choices if choice.name in _REPLY_TYPES and preference(choice) > 0]
    ):
        raise Refusal(
            HTTPStatus.NOT_ACCEPTABLE,
            f"the Accept header must be {JSON}, {JSON_LINES} or {RECORDIO}, not {header!r}.",
        )
    best = max(known, key=lambda choice: (preference(choice), "*" not in choice.name))
    return _REPLY_TYPES[best.name], best.parameters.get("verbose") == "true"


def _filled(blocks: Iterable[Vectors]) -> Iterator[Vectors]:
    block = None
    for block in blocks:
        yield block
    if block is None:
        raise ValueError("the body has no rows.")


def _features(call: Call, width: int, rows: int) -> Iterator[Vectors]:
    media_type = call.format((CSV, JSON, JSON_LINES, RECORDIO))
    if media_type == RECORDIO:
        return record_blocks(io.BytesIO(call.body), width, rows, labelled=False)
    if media_type == CSV:
        stated = call.content_type.parameters.get("label_size", "0")
        if not stated.isdecimal():
            raise ValueError(f"label_size in the Content-Type header must be a whole number, not {stated!r}.")
        labels = int(stated)
        expected = f"feature_dim is {width:,}" + f" and label_size is {labels}" * bool(labels)
        return (block[:, labels:] for block in csv_blocks(call.text(), labels + width, rows, expected))
    instances = _instances(call.body) if media_type == JSON else _lines(call.body)
    return in_blocks((_row(instance, width, field) for field, instance in instances), rows)


def _instances(body: bytes) -> Iterator[tuple[str, Any]]:
    request = from_json(body)
    if not (isinstance(request, dict) and isinstance(instances := request.get("instances"), list)):
        raise ValueError('the body must be an object with a list of "instances".')
    return ((f"instances[{number}]", instance) for number, instance in enumerate(instances))


def _lines(body: bytes) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(io.BytesIO(body), 1):
        if not line.isspace():
            yield f"line {number}", from_json(line, f"line {number}")


def _row(instance: Any, width: int, field: str) -> NDArray[Any]:
    holder = instance.get("data", instance) if isinstance(instance, dict) else None
    if not isinstance(holder, dict) or "features" not in holder:
        raise ValueError(
            f'{field} must be {{"features": [...]}} or {{"data": {{"features": {{"values": [...]}}}}}}.'
        )
    if not isinstance(tensor := holder["features"], dict):
        return dense(json_vector(tensor, f"{field}: features"), (), (), width, field)
    for part in "keys", "shape":
        if not isinstance(tensor.get(part, []), list):
            raise ValueError(f"{field}: {part} must be a list, not {shown(tensor[part])}.")
    values = json_vector(tensor.get("values", []), f"{field}: values")
    return dense(values, tensor.get("keys", ()), tensor.get("shape", ()), width, field)
