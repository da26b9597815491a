"""An explanation is the computation itself."""

import json

import numpy as np
import pytest

from nearkin import AutoRegressor

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.tables.DataWarning")


def test_the_cases_are_the_nearest_rows_and_reproduce_the_probabilities(classifier, loans):
    new = loans(10, seed=1)[0]
    points, ids = classifier.coordinates_.astype(float), classifier.ids_
    rows = zip(
        classifier.explain(new), classifier.coordinates(new), classifier.predict_proba(new), strict=True
    )
    for why, point, probabilities in rows:
        distances = np.linalg.norm(points - point, axis=1)
        nearest = np.argsort(distances)[: classifier.n_neighbors_]
        assert why.ids.tolist() == ids[nearest].tolist()
        np.testing.assert_allclose(why.distances, distances[nearest])
        np.testing.assert_allclose(why.weights, np.exp(-why.distances) / np.exp(-why.distances).sum())
        vote = {label: why.weights[why.targets == label].sum() for label in classifier.classes_}
        assert why.steps[0].value == pytest.approx(vote)
        assert why.prediction == max(vote, key=vote.get)
        assert list(why.steps[-1].value.values()) == probabilities.tolist()


def test_adjusted_targets_reproduce_the_amount(regressor, loans):
    new = loans(10, seed=1)[0]
    for why, prediction in zip(regressor.explain(new), regressor.predict(new), strict=True):
        vote, adjustment = why.steps
        assert vote.value == pytest.approx(why.weights @ why.targets)
        assert why.prediction == prediction == adjustment.value
        assert why.weights @ (why.targets + why.adjustments) == pytest.approx(prediction)
        assert sum(why.adjustment_by_column.values()) == pytest.approx(prediction - vote.value, abs=1e-3)
        assert why.interval[0] < prediction < why.interval[1]
        rest = why.rest(5)
        assert why.weights[:5] @ (why.targets + why.adjustments)[
            :5
        ] + rest.weight * rest.value == pytest.approx(prediction)


def test_cases_come_in_their_original_values(regressor, loans):
    frame, _, amounts = loans()
    why = regressor.explain(loans(1, seed=1)[0])[0]
    rows = [int(identifier) for identifier in why.ids]
    np.testing.assert_array_equal(why.targets, amounts[rows])
    for name in "income", "home", "opened":
        np.testing.assert_array_equal(why.cases[name], frame[name][rows])
    assert why.base_rate == pytest.approx(amounts.mean())


@pytest.mark.parametrize("options", [{}, {"plain": True}, {"plain": True, "metric": "manhattan"}])
def test_only_a_column_that_differs_contributes(loans, options):
    frame, _, amounts = loans(150)
    model = AutoRegressor(id_column="customer", n_neighbors=150, **options).fit(frame, amounts)
    why = model.explain(frame[:1].assign(debt=frame.debt[0] + 0.1))[0]
    np.testing.assert_allclose(why.contributions.sum(axis=1), why.distances)
    own = why.ids.tolist().index("000000")
    parts = dict(zip(why.contribution_columns, why.contributions[own], strict=True))
    assert parts.pop("debt") == pytest.approx(why.distances[own])
    assert not any(parts.values())


def test_a_query_outside_the_range_says_so(regressor, loans):
    frame = loans()[0]
    why = regressor.explain(frame[:1].assign(debt=9))[0]
    assert why.unusual
    assert why.out_of_range == {"debt": (frame.debt.min(), frame.debt.max())}


def test_hidden_columns_leave_no_trace(regressor, loans):
    new = loans(1, seed=1)[0].assign(income=987654321.0, home="houseboat")
    why = regressor.explain(new, hide=["Income", "home", "customer"])[0]
    text = json.dumps(why.to_dict(), allow_nan=False)
    assert not [
        word for word in ("income", "987654321", "houseboat", "rent", '"000', "100000") if word in text
    ]
    assert why.prediction == regressor.predict(new)[0]
    np.testing.assert_allclose(why.contributions.sum(axis=1), why.distances)
    with pytest.raises(ValueError, match="did you mean 'income'"):
        regressor.explain(new, hide="incom")


def test_a_short_list_sums_up_the_rest(classifier, loans):
    record = json.loads(json.dumps(classifier.explain(loans(1, seed=1)[0])[0].to_dict(top=3)))
    assert len(record["cases"]) + record["rest"]["cases"] == classifier.n_neighbors_
    shown = sum(case["weight"] for case in record["cases"] if case["target"] == "bad")
    rest = record["rest"]["weight"] * record["rest"]["value"]["bad"]
    assert shown + rest == pytest.approx(record["steps"][0]["value"]["bad"])
