"""A fitted model as plain values and arrays, and back. What comes back may have been tampered with."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.storage import checked
from nearkin.tables.cases import Cases, check_times
from nearkin.tables.columns import BLANK, Text
from nearkin.tables.encoding import CYCLES, Encoder, Feature
from nearkin.tables.fitted import Fitted, HeldOut
from nearkin.tables.fitting import Settings
from nearkin.tables.neighbourhood import Method, Tally
from nearkin.tables.notices import Notice
from nearkin.tables.schema import KINDS, Cells, Column, Schema
from nearkin.tables.spaces import LearnedSpace, ScaledSpace, Space
from nearkin.tables.uncertainty import Calibration

VERSION = 1


def packed(setting: Any) -> Any:
    """A parameter in a form that keeps the types of a mapping's keys."""
    return {"pairs": [list(pair) for pair in setting.items()]} if isinstance(setting, Mapping) else setting


def unpacked(setting: Any) -> Any:
    return dict(setting["pairs"]) if isinstance(setting, dict) else setting


def state_of(fitted: Fitted) -> dict[str, Any]:
    schema, cases, space, calibration = fitted.schema, fitted.cases, fitted.space, fitted.calibration
    own: dict[str, Any]
    if isinstance(space, LearnedSpace):
        own = {"vectors": space.vectors, "effects": space.effects, "effect_unit": space.effect_unit}
    else:
        own = {"means": space.means, "deviations": space.deviations, "metric": space.metric_name}
    roles = {name: getattr(schema, name) for name in ("id_column", "same", "time", "names", "named")}
    return {
        "version": VERSION,
        "schema": {"columns": [column._asdict() for column in schema.columns], **roles},
        "ids": cases.ids,
        "next_id": cases.next_id,
        "targets": cases.targets,
        "target_name": fitted.target_name,
        "numbers": cases.cells.numbers,
        "texts": {
            name: {"codes": text.codes, "words": np.array(text.words, object)}
            for name, text in cases.cells.texts.items()
        },
        "features": [
            {**feature._asdict(), "knots": feature.knots.tolist()} for feature in space.encoder.features
        ],
        "space": own,
        "method": fitted.method._asdict(),
        "layout": None if fitted.method == Method() else fitted.neighbourhood.searcher.layout(),
        "n_neighbors": fitted.n_neighbors,
        "class_weight": packed(fitted.class_weight),
        "calibration": vars(calibration),
        "held_out": {
            "rows": fitted.held_out.rows,
            "classes": fitted.held_out.classes,
            **fitted.held_out.tally._asdict(),
        },
        "score_by_k": packed(fitted.score_by_k),
        "findings": [finding[:3] for finding in fitted.findings],
    }


def fitted_from(state: dict[str, Any], classify: bool) -> Fitted:
    if state["version"] != VERSION:
        raise ValueError("it may need a later nearkin")
    schema = _schema(state["schema"])
    cases = _cases(state, schema, classify)
    encoder = Encoder(schema, [_feature(feature, schema) for feature in state["features"]])
    first_features = [feature.column for feature in encoder.features if not feature.cycle]
    _require(
        first_features == encoder.columns == [name for name in schema.used if name != schema.same], "features"
    )
    _require(bool(encoder.features) and not encoder.features[0].cycle, "features")
    class_weight = unpacked(state["class_weight"])
    Settings(classify, n_neighbors=state["n_neighbors"], class_weight=class_weight).check()
    fitted = Fitted(
        schema,
        cases,
        _space(state["space"], encoder),
        int(state["n_neighbors"]),
        classify,
        class_weight,
        _calibration(state["calibration"]),
        _held_out(state["held_out"], cases, classify),
        {int(k): float(score) for k, score in unpacked(state["score_by_k"]).items()},
        [Notice(str(kind), column, str(message)) for kind, column, message in state["findings"]],
        None if state["target_name"] is None else str(state["target_name"]),
        Method(**state["method"]),
        state["layout"],
    )
    fitted.method.check(fitted.space.metric)
    if fitted.saved_layout is not None:
        _require(len(fitted.neighbourhood.searcher) == len(cases), "index")  # restoring it checks the rest
    return fitted


def _require(holds: Any, what: str) -> None:
    if not holds:
        raise ValueError(f"its {what} cannot be right")


def _words(values: Any, what: str) -> list[str]:
    words = list(values)
    _require(set(map(type, words)) <= {str}, what)
    return words


def _finite(array: Any, dtype: Any, shape: tuple[int | None, ...], limit: float = np.inf) -> NDArray[Any]:
    _require((np.abs(checked(array, "f", shape)) < limit).all(), "numbers")
    return np.ascontiguousarray(array, dtype)


def _schema(saved: dict[str, Any]) -> Schema:
    columns = tuple(
        Column(
            column["name"], column["kind"], str(column["reason"]), tuple(_words(column["blanks"], "columns"))
        )
        for column in saved["columns"]
    )
    names = _words(saved["names"], "columns")
    schema = Schema(
        columns, saved["id_column"], saved["same"], saved["time"], tuple(names), bool(saved["named"])
    )
    _require(len(set(names)) == len(names) and all(column.kind in KINDS for column in columns), "columns")
    _require(
        [column.name for column in columns] == [name for name in names if name != schema.id_column], "columns"
    )
    _require(schema.id_column in (None, *names) and schema.time in (None, *schema.numeric), "columns")
    _require(schema.same is None or schema.kinds[schema.same] == "category", "columns")
    return schema


def _cases(state: dict[str, Any], schema: Schema, classify: bool) -> Cases:
    ids = checked(state["ids"], "iO", (None,))
    targets = checked(state["targets"], "biufO" if classify else "f", (len(ids),))
    _require(len(ids), "rows")
    for values in ids, targets:
        if values.dtype == object:
            _words(values, "rows")
        else:
            _require(np.isfinite(values).all(), "rows")
    texts = {}
    for name in (name for name in schema.kinds if name not in schema.numeric):
        codes = checked(state["texts"][name]["codes"], "i", (len(ids),))
        words = _words(checked(state["texts"][name]["words"], "O", (None,)), "text")
        _require(codes.min() >= BLANK and codes.max() < len(words), "text")
        texts[name] = Text(codes.astype(np.int32), words)
    cells = Cells(checked(state["numbers"], "f", (len(ids), len(schema.numeric))), texts)
    check_times(schema, cells)
    return Cases(ids, cells, targets, int(state["next_id"]))


def _feature(saved: dict[str, Any], schema: Schema) -> Feature:
    knots = _finite(np.array(saved["knots"], np.float64), np.float64, (None,))
    feature = Feature(saved["column"], knots, _words(saved["levels"], "features"), saved["cycle"])
    _require(feature.is_category == (schema.kinds[feature.column] == "category"), "features")
    _require((knots[1:] > knots[:-1]).all(), "features")
    _require(not feature.cycle or (feature.cycle in CYCLES and not feature.is_category), "features")
    _require(feature.slots < 1 << 24, "features")  # a float32 must count them exactly
    return feature


def _space(saved: dict[str, Any], encoder: Encoder) -> Space:
    if "vectors" not in saved:
        means, deviations = (
            _finite(saved[name], float, (len(encoder.features),)) for name in ("means", "deviations")
        )
        _require((deviations > 0).all() and len(encoder.columns) == len(encoder.features), "scales")
        Settings(False, plain=True, metric=saved["metric"]).check()
        return ScaledSpace(encoder, means, deviations, saved["metric"])
    slots = int(encoder.offsets[-1])
    vectors = _finite(saved["vectors"], np.float32, (slots, None), 1e12)
    effects = None if saved["effects"] is None else _finite(saved["effects"], np.float32, (slots, 1), 1e12)
    _require(0 < vectors.shape[1] <= 1024 and np.isfinite(saved["effect_unit"]), "metric")
    return LearnedSpace(encoder, vectors, effects, float(saved["effect_unit"]))


def _calibration(saved: dict[str, Any]) -> Calibration:
    misses, reaches = (_finite(saved[name], float, (None,)) for name in ("misses", "reaches"))
    scalars = np.array([saved["floor"], saved["power"], saved["widest"], *saved["width_terms"]], np.float64)
    floor, power, widest, *width_terms = _finite(scalars, float, (6,)).tolist()
    _require((scalars >= 0).all() and 0 < power < 10, "calibration")
    return Calibration(misses, reaches, floor, power, tuple(width_terms), widest)


def _held_out(saved: dict[str, Any], cases: Cases, classify: bool) -> HeldOut:
    rows = checked(saved["rows"], "i", (None,))
    _require(((rows >= 0) & (rows < len(cases))).all(), "held-out rows")
    classes = checked(saved["classes"], "biufO", (None,)) if classify else None
    tally = Tally(
        _finite(saved["votes"], float, (len(rows), 1 if classes is None else len(classes))),
        _finite(saved["spreads"], float, rows.shape),
        checked(saved["reaches"], "f", rows.shape),
        checked(saved["counts"], "i", rows.shape),
    )
    return HeldOut(rows, tally, classes)
