"""Predictions, their uncertainty, and what restricts the neighbours."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics, neighbors
from sklearn.preprocessing import StandardScaler

from nearkin import AutoClassifier, AutoRegressor

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.tables.DataWarning")


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_plain_mode_is_the_textbook_method(loans, metric):
    def encoded(frame):
        numbers = scaler.transform(frame[["income", "debt"]])
        return np.column_stack([numbers, pd.get_dummies(frame.home)])

    (frame, labels, amounts), new = loans(), loans(60, seed=1)[0]
    columns, scaler = ["income", "debt", "home"], StandardScaler().fit(frame[["income", "debt"]])
    ours = AutoClassifier(plain=True, n_neighbors=7, metric=metric).fit(frame[columns], labels)
    theirs = neighbors.KNeighborsClassifier(7, metric=metric).fit(encoded(frame), labels)
    np.testing.assert_allclose(ours.predict_proba(new), theirs.predict_proba(encoded(new)))

    ours = AutoRegressor(plain=True, metric=metric).fit(frame[columns], amounts)
    left_out = {}
    for k in ours.score_by_k_:
        theirs = neighbors.KNeighborsRegressor(k, metric=metric).fit(encoded(frame), amounts)
        left_out[k] = metrics.root_mean_squared_error(amounts, theirs.predict(None))
    assert ours.score_by_k_ == pytest.approx(left_out)
    assert ours.n_neighbors_ == min(left_out, key=left_out.get)
    assert ours.held_out_.scores["rmse"] == pytest.approx(left_out[ours.n_neighbors_])


def test_the_learned_metric_beats_plain_scaling(classifier, regressor, loans):
    (frame, labels, amounts), (new, new_labels, new_amounts) = loans(), loans(1000, seed=1)
    plain = AutoClassifier(plain=True, id_column="customer").fit(frame, labels)
    assert (
        classifier.evaluate(new, new_labels).scores["brier"]
        < 0.8 * plain.evaluate(new, new_labels).scores["brier"]
    )
    plain = AutoRegressor(plain=True, id_column="customer").fit(frame, amounts)
    assert (
        regressor.evaluate(new, new_amounts).scores["rmse"]
        < 0.4 * plain.evaluate(new, new_amounts).scores["rmse"]
    )
    for model in classifier, regressor:
        assert set(list(model.importances_)[:3]) == {"debt", "income", "home"}
        assert model.importances_["noise"] < 0.04
        assert sum(model.importances_.values()) == pytest.approx(1)


def test_scores_are_scikit_learns(classifier, regressor, loans):
    new, labels, amounts = loans(200, seed=1)
    evaluation, bad = classifier.evaluate(new, labels), classifier.predict_proba(new)[:, 0]
    assert evaluation.scores == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(labels, classifier.predict(new)),
            "roc_auc": metrics.roc_auc_score(labels == "bad", bad),
            "brier": metrics.brier_score_loss(labels == "bad", bad),
        }
    )
    np.testing.assert_array_equal(
        evaluation.confusion, metrics.confusion_matrix(labels, classifier.predict(new))
    )
    assert evaluation.baseline["roc_auc"] == 0.5
    assert regressor.evaluate(new, amounts).scores["r2"] == pytest.approx(
        metrics.r2_score(amounts, regressor.predict(new))
    )


def test_held_out_scores_find_no_skill_in_random_labels():
    random = np.random.default_rng(0)
    model = AutoClassifier().fit(random.normal(size=(400, 40)), random.integers(0, 2, 400))
    assert model.held_out_.scores["roc_auc"] < 0.58
    assert np.abs(model.predict_proba(random.normal(size=(200, 40))) - 0.5).mean() < 0.1


def test_sets_cover_and_are_never_empty(classifier, loans):
    new, labels, _ = loans(1500, seed=1)
    for level in 0.1, 0.9, 0.97:
        sets = classifier.predict_set(new, level)
        assert [labels[0] for labels in sets] == classifier.predict(new).tolist()
        assert np.mean([label in chosen for label, chosen in zip(labels, sets, strict=True)]) > level - 0.03
    assert np.mean([len(chosen) for chosen in classifier.predict_set(new)]) < 1.3
    with pytest.raises(ValueError, match="between 0 and 1"):
        classifier.predict_set(new, 90)


def test_intervals_cover_and_widen_where_neighbours_disagree():
    random = np.random.default_rng(0)
    x = random.uniform(0, 1, (4000, 2))
    y = 3 * x[:, 0] + random.normal(size=4000) * (0.05 + x[:, 0] / 2)
    model = AutoRegressor().fit(x[:1500], y[:1500])
    (low, high), x, y = model.predict_interval(x[1500:]).T, x[1500:], y[1500:]
    assert 0.87 < ((low <= y) & (y <= high)).mean() < 0.93
    assert (high - low)[x[:, 0] > 0.8].mean() > 2 * (high - low)[x[:, 0] < 0.2].mean()
    assert np.isinf(model.predict_interval(x[:1], 0.99999)).all()


def test_a_new_combination_of_familiar_values_is_unusual():
    random = np.random.default_rng(0)
    x = random.uniform(0, 1, 500)[:, None] + random.normal(0, 0.02, (500, 2))
    for y in x[:, 0], x.sum(axis=1):
        model = AutoRegressor().fit(x, y + random.normal(0, 0.1, 500))
        assert model.assess([[0.5, 0.5], [0.1, 0.9]]).unusual.tolist() == [False, True]


def test_class_weights_favour_a_class(classifier, loans):
    (frame, labels, _), new = loans(), loans(200, seed=1)[0]
    weighted = AutoClassifier(id_column="customer", class_weight={"bad": 5}).fit(frame, labels)
    expected = classifier.predict_proba(new) * [5, 1]
    np.testing.assert_allclose(weighted.predict_proba(new), expected / expected.sum(axis=1, keepdims=True))
    assert weighted.held_out_.recall["bad"] > classifier.held_out_.recall["bad"]
    assert weighted.explain(new[:1])[0].steps[-1].name == "class weights"


@pytest.mark.parametrize("plain", [False, True])
def test_repeated_rows_in_any_order_on_any_threads(plain):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"level": random.choice(list("ab"), 1200), "size": random.integers(0, 2, 1200)})
    labels, order = random.random(1200) < 0.2 + 0.5 * frame["size"].to_numpy(), random.permutation(1200)
    first = AutoClassifier(plain=plain, n_jobs=1).fit(frame, labels)
    second = AutoClassifier(plain=plain, n_jobs=3).fit(frame.iloc[order], labels[order])
    probabilities = first.predict_proba(frame[:40])
    np.testing.assert_array_equal(second.predict_proba(frame[:40]), probabilities)
    np.testing.assert_allclose(probabilities[:, 1], 0.2 + 0.5 * frame["size"][:40], atol=0.15)


def test_a_row_gets_the_same_bits_alone_and_in_a_batch(regressor, loans):
    new = loans(300, seed=1)[0]
    np.testing.assert_array_equal(regressor.predict_interval(new[7:8])[0], regressor.predict_interval(new)[7])


@pytest.mark.parametrize("plain", [False, True])
def test_same_and_time_restrict_the_neighbours(loans, plain):
    frame, _, amounts = loans(300)
    frame.loc[:2, "home"] = "boat"
    model = AutoRegressor(id_column="customer", same="home", time="opened", plain=plain, n_neighbors=300)
    model.fit(frame, amounts)
    new = loans(20, seed=1)[0]
    for why, (_, row) in zip(model.explain(new), new.iterrows(), strict=True):
        allowed = frame[(frame.home == row.home) & (frame.opened <= row.opened)]
        assert set(why.ids) == set(allowed.customer)
    held = frame.set_index("customer").opened[model.held_out_.ids]
    assert held.min() >= frame.opened.quantile(0.45)

    few = new[:3].assign(home=["boat", "tent", "rent"], opened=np.datetime64("2023-01-01"))
    assessment = model.assess(few)
    assert [notice.rows.tolist() for notice in assessment.notices if notice.kind == "few_cases"] == [[0], [1]]
    assert assessment.unusual[:2].all()
    assert assessment.predictions[1] == pytest.approx(amounts.mean())
    assert [step.name for step in model.explain(few)[1].steps] == ["base rate"]


def test_progress_reaches_the_caller_or_the_terminal(loans, capsys):
    frame, labels, _ = loans(60)
    heard = []
    AutoClassifier(progress=lambda *report: heard.append(report)).fit(frame, labels)
    assert heard[-1][1] == 1
    assert len(heard) > 3
    AutoClassifier(plain=True).fit(frame, labels)
    assert not capsys.readouterr().err
    AutoClassifier(plain=True, progress=True).fit(frame, labels)
    assert "100%" in capsys.readouterr().err
