"""Adding, removing, refitting and saving."""

import contextlib
import copy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import nearkin
from nearkin import AutoClassifier, AutoRegressor, storage, tables
from nearkin.kernels.learning.embedding import embed
from nearkin.tables import spaces

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.tables.DataWarning")


def test_added_rows_vote_at_once_under_the_same_metric(classifier, loans):
    model, new = copy.copy(classifier), loans(3, seed=1)[0]
    model.add(new, ["Good", "bad", "fraud"])
    np.testing.assert_array_equal(model.coordinates(new), classifier.coordinates(new))
    assert [(why.ids[0], why.targets[0], why.distances[0]) for why in model.explain(new)] == [
        ("100000", "good", 0),
        ("100001", "bad", 0),
        ("100002", "fraud", 0),
    ]
    assert model.predict_proba(new).shape == (3, 3)
    assert [notice.kind for notice in model.notices_] == ["new_class"]
    assert model.held_out_.scores == classifier.held_out_.scores


def test_an_id_that_exists_is_replaced(regressor, loans):
    model = copy.copy(regressor).add(loans()[0][5:6], [1234.5])
    assert model.n_rows_ == 400
    assert model.targets_[model.ids_ == "000005"].tolist() == [1234.5]
    assert "000005" not in model.held_out_.ids


def test_adding_then_removing_changes_nothing(regressor, loans):
    new, _, amounts = loans(30, seed=1)
    model = copy.copy(regressor).add(new, amounts).remove(new.customer)
    np.testing.assert_array_equal(model.predict(new), regressor.predict(new))


def test_a_failed_edit_changes_nothing(classifier, loans):
    model, new = copy.copy(classifier), loans(2, seed=1)[0]
    with pytest.raises(ValueError, match="no stored row has the id '3'"):
        model.remove(["000001", "3"])
    with pytest.raises(ValueError, match="every row"):
        model.remove(model.ids_)
    with pytest.raises(ValueError, match="row 1 has 'lots'"):
        model.add(new.assign(debt=["0.5", "lots"]), ["bad", "bad"])
    assert model.ids_.tolist() == classifier.ids_.tolist()


def test_row_numbers_are_ids_and_are_not_given_out_twice():
    model = AutoRegressor(plain=True).fit([[0.0], [1], [2], [3]], [0, None, 2, 3])
    model.remove("3").add([[4.0]], [4])
    assert model.ids_.tolist() == [0, 2, 4]


def test_changing_the_callers_arrays_changes_nothing():
    x, y = np.arange(30.0)[:, None], np.arange(30.0)
    model = AutoRegressor(plain=True, n_neighbors=1).fit(x, y)
    x[:], y[:] = 0, 0
    assert model.predict([[7.2]]) == 7


def test_refit_equals_a_fit_on_the_stored_rows(classifier, loans):
    (frame, labels, _), (more, more_labels, _) = loans(), loans(50, seed=1)
    model = copy.copy(classifier).add(more, more_labels).remove(frame.customer[:20]).refit()
    fresh = AutoClassifier(id_column="customer").fit(
        pd.concat([frame[20:], more]), [*labels[20:], *more_labels]
    )
    np.testing.assert_array_equal(model.predict_proba(more), fresh.predict_proba(more))


@pytest.mark.parametrize("options", [{}, {"plain": True, "metric": "l1"}, {"same": "home", "time": "opened"}])
def test_a_saved_model_gives_the_same_answers(loans, tmp_path, options):
    (frame, labels, _), new = loans(120), loans(20, seed=1)[0]
    model = AutoClassifier(id_column="customer", class_weight={1: 3.0}, **options)
    model.fit(frame.assign(late=(labels == "bad").astype(int)), "late").save(tmp_path / "model")
    loaded = nearkin.load(tmp_path / "model")
    assert (type(loaded), loaded.get_params(), loaded.target_name_) == (
        AutoClassifier,
        model.get_params(),
        "late",
    )
    assert [why.to_dict() for why in loaded.explain(new)] == [why.to_dict() for why in model.explain(new)]
    assert loaded.held_out_.scores == model.held_out_.scores
    assert loaded.add(new.assign(late="1")).classes_.tolist() == [0, 1]


def test_a_removed_row_is_gone_from_the_file(loans, tmp_path):
    frame, _, amounts = loans(100)
    frame["note"] = [f"spoke to person number {number} today" for number in range(100)]
    frame.loc[42, ["home", "income"]] = "lighthouse", 987654.321
    model = AutoRegressor(id_column="customer").fit(frame, amounts)
    numbers = frame.noise[42], frame.income[42], amounts[42]
    traces = [b"000042", b"person number 42 ", b"lighthouse", *(number.tobytes() for number in numbers)]
    model.save(tmp_path / "model")
    assert all(trace in (tmp_path / "model").read_bytes() for trace in traces)
    traces += [b"987654", model.coordinates_[42].tobytes()]
    others = model.coordinates(frame[:42])
    model.remove("000042").save(tmp_path / "model")
    assert not any(trace in (tmp_path / "model").read_bytes() for trace in traces)
    np.testing.assert_array_equal(nearkin.load(tmp_path / "model").coordinates(frame[:42]), others)


def test_a_sample_keeps_its_row_numbers_as_ids():
    model = AutoRegressor(plain=True).fit_sample([[0.0], [1], [2]], [0, None, 2], [4, 17, 30])
    assert model.add([[3.0]], [3]).ids_.tolist() == [4, 30, 31]
    with pytest.raises(ValueError, match="must ascend"):
        model.fit_sample([[0.0], [1]], [0, 1], [4, 4])


@pytest.mark.parametrize("options", [{"algorithm": "ivf"}, {"reduction": "sign", "reduced_width": 500}])
def test_an_approximate_model_agrees_and_is_saved_with_its_index(loans, tmp_path, options):
    (frame, _, amounts), new = loans(3000), loans(200, seed=1)[0]
    exact = AutoRegressor(id_column="customer", plain=True, n_neighbors=10).fit(frame, amounts)
    model = clone(exact).set_params(**options).fit(frame, amounts)
    pairs = zip(model.explain(new), exact.explain(new), strict=True)
    assert np.mean([np.isin(found.ids, true.ids).mean() for found, true in pairs]) > 0.93
    model.save(tmp_path / "model")
    assert storage.read(tmp_path / "model")[1]["layout"] is not None
    loaded = nearkin.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(new), model.predict(new))
    assert loaded.add(new[:1], [5]).remove("000001").explain(new[:1])[0].ids[0] == "100000"


def _cut_short(state, *keys):
    for key in keys[:-1]:
        state = state[key]
    state[keys[-1]] = state[keys[-1]][:-1]


@pytest.mark.parametrize(
    "damage",
    [
        lambda state: _cut_short(state, "space", "vectors"),
        lambda state: _cut_short(state, "space", "effects"),
        lambda state: _cut_short(state, "targets"),
        lambda state: _cut_short(state, "features"),
        lambda state: _cut_short(state, "texts", "home", "words"),
        lambda state: state["features"][0]["knots"].reverse(),
        lambda state: state["features"][0].update(column="home"),
        lambda state: state["space"]["vectors"].fill(np.nan),
        lambda state: state["held_out"]["rows"].fill(10**6),
        lambda state: state.update(n_neighbors=0),
    ],
)
def test_a_file_with_good_checksums_and_bad_contents_is_refused(regressor, tmp_path, damage):
    regressor.save(tmp_path / "model")
    kind, state = storage.read(tmp_path / "model")
    damage(state)
    storage.save(tmp_path / "model", kind, state)
    with pytest.raises(storage.FileError, match="damaged"):
        nearkin.load(tmp_path / "model")


def _leaves(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(child, dict | list):
            yield from _leaves(child if isinstance(child, dict) or len(child) < 8 else [])


def _spoiled(value, random):
    if isinstance(value, np.ndarray) and value.dtype != object:
        wild = np.full_like(value, np.iinfo(value.dtype).max if value.dtype.kind == "i" else np.inf)
        choices = [value[:-1], value[..., :0], value[None], -value, wild, value.astype(np.int8), None]
    elif isinstance(value, list):
        choices = [[], value[:1], value[::-1], value + value, ["a", "b", "c"], [1e308], None]
    else:
        choices = [None, -1, 2**40, 1e308, "", "home", "time of day", "category", "number", [], {}]
    return choices[random.integers(len(choices))]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_no_file_makes_a_kernel_read_out_of_bounds(regressor, loans, tmp_path, monkeypatch):
    def watched(rows, chosen, table, points):
        assert len(table) == rows.offsets[-1]
        assert points.shape == (len(chosen), table.shape[1])
        assert ((rows.positions >= 0) & (rows.positions <= np.diff(rows.offsets) - 1)).all()
        assert ((chosen >= 0) & (chosen < len(rows.positions))).all()
        embed(rows, chosen, table, points)

    monkeypatch.setattr(spaces, "embed", watched)
    regressor.save(tmp_path / "model")
    (kind, clean), new = storage.read(tmp_path / "model"), loans(2, seed=1)[0].assign(home=["boat", None])
    random, answered = np.random.default_rng(0), 0
    for _ in range(1000):
        state = copy.deepcopy(clean)
        places = list(_leaves(state))
        node, key = places[random.integers(len(places))]
        node[key] = _spoiled(node[key], random)
        try:
            with storage.refusing("model"):
                model = tables.restore(kind, state)
        except storage.FileError:
            continue
        with contextlib.suppress(ValueError):
            answered += len(model.predict(new)) == 2
    assert 50 < answered < 500


def test_a_kept_file_still_opens():
    model = nearkin.load(Path(__file__).with_name("format-1.nearkin"))
    why = model.explain({"size": 3.0, "colour": "red"})[0]
    assert why.prediction == pytest.approx(16, abs=0.5)


def test_a_restored_model_predicts_without_scikit_learn(regressor, loans, tmp_path):
    regressor.save(tmp_path / "model")
    row = loans(1, seed=1)[0].astype(str).to_dict("records")
    program = (
        "import sys; from nearkin import storage, tables\n"
        f"print(tables.restore(*storage.read(sys.argv[1])).predict({row})[0], 'sklearn' in sys.modules)"
    )
    run = subprocess.run([sys.executable, "-c", program, tmp_path / "model"], capture_output=True, text=True)
    assert run.stdout.split() == [str(regressor.predict(row)[0]), "False"], run.stderr
