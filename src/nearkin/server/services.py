"""From a saved model or index to what `nearkin serve` offers."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from nearkin.index import Index
from nearkin.server import description
from nearkin.server.calls import (
    JSON,
    REHEARSED_ROWS,
    Action,
    Call,
    Gathering,
    MediaType,
    Reply,
    Service,
    to_json,
)
from nearkin.server.options import Policy
from nearkin.server.predicting import Predictor
from nearkin.server.searching import Finder


def open_service(path: Path, load: Callable[[Path], Any], policy: Policy) -> Service:
    """Load a file and try it out, which also verifies all of a large one."""
    loaded = load(path)
    if isinstance(loaded, Index):
        return _of_index(Finder(loaded, policy), path.name)
    return _of_model(Predictor(loaded, policy), path.name)


def _rehearse(action: Callable[[Call], Reply], name: str, row: Any, most_rows: int) -> None:
    for count in {min(count, most_rows) for count in REHEARSED_ROWS}:
        action(Call(to_json({name: [row] * count}), MediaType.of(JSON)))


def _of_model(predictor: Predictor, title: str) -> Service:
    model, policy, row = predictor.model, predictor.policy, description.example_row(predictor)
    actions = {"/predict": Action(predictor.predict, Gathering(predictor.single, predictor.predict_each))}
    _rehearse(predictor.predict, "rows", row, policy.most_rows)
    if policy.explain:
        actions["/explain"] = Action(predictor.explain)
        _rehearse(predictor.explain, "rows", row, 1)
    summary = {
        "kind": "regressor" if predictor.classes is None else "classifier",
        "rows": model.n_rows_,
        "target": model.target_name_,
        "classes": predictor.classes,
        "columns": {name: model.schema_.kinds[name] for name in model.schema_.used},
        "id_column": model.schema_.id_column,
    }
    return Service(actions, {"/": summary, "/openapi.json": description.of_model(predictor, title)})


def _of_index(finder: Finder, title: str) -> Service:
    index = finder.index
    vector = np.random.default_rng(0).random(index.width).tolist()
    _rehearse(finder.search, "queries", vector, finder.policy.most_rows)
    summary = {
        "kind": "index",
        "rows": len(index),
        "width": index.width,
        "metric": index.metric,
        "recall": index.recall,
        "columns": finder.kinds,
        "takes_text": finder.embedder is not None,
    }
    pages = {"/": summary, "/openapi.json": description.of_index(finder, title)}
    return Service({"/search": Action(finder.search, Gathering(finder.single, finder.search_each))}, pages)
