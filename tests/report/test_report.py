import re

import numpy as np
import pytest
from sklearn.datasets import make_moons

import nearkin

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.tables.DataWarning")


@pytest.fixture(scope="module")
def moons():
    points, labels = make_moons(300, noise=0.05, random_state=0)
    return {"x": points[:, 0], "y": points[:, 1]}, labels


def plain(table, targets, kind=nearkin.AutoClassifier, **settings):
    return kind(plain=True, n_neighbors=15, **settings).fit(table, targets)


def worries(model):
    return {finding.kind: finding.subjects for finding in nearkin.Report(model).findings if finding.worrying}


def test_clean_data_raises_no_worry(moons):
    assert worries(plain(*moons)) == {}


def test_wrong_labels_are_found(moons):
    table, labels = moons[0], moons[1].copy()
    wrong = [int(table["x"].argmin()), int(table["x"].argmax())]
    labels[wrong] ^= 1
    assert sorted(worries(plain(table, labels))["contradicted"]) == sorted(wrong)
    amounts = table["x"] + table["y"] + 30 * (np.arange(300) == 7)
    assert worries(plain(table, amounts, nearkin.AutoRegressor))["contradicted"][0] == 7


def test_duplicates_are_found(moons):
    table, labels = moons
    rows = [*range(300), 5, 5]
    assert worries(plain({name: cells[rows] for name, cells in table.items()}, labels[rows])) == {
        "duplicates": [5, 300, 301]
    }


def test_leaking_and_irrelevant_columns_are_found(moons):
    table, labels = moons
    assert worries(plain(table | {"refund": labels * 9.5}, labels))["leak"] == ["refund"]
    assert worries(plain(table | {"fee": np.full(300, 2.5)}, labels))["irrelevant"] == ["fee"]


def test_concentrated_distances_are_found(moons):
    assert "concentration" in worries(plain(np.random.default_rng(0).normal(size=(300, 100)), moons[1]))


def test_the_map_of_two_columns_shows_the_model_s_own_decisions(moons):
    model = plain(*moons)
    axes = nearkin.Report(model).plot_map().axes[0]
    (image,) = axes.images
    left, right, bottom, top = image.get_extent()
    fills = np.asarray(image.get_array())
    x, y = np.meshgrid(np.linspace(left, right, len(fills)), np.linspace(bottom, top, len(fills)))
    predicted = model.predict({"x": x.ravel(), "y": y.ravel()})
    np.testing.assert_array_equal((fills == fills[0, 0]).all(axis=2).ravel(), predicted == predicted[0])
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("x", "y")


def test_the_plots_show_the_evaluation(moons):
    table, labels = moons
    report = nearkin.Report(plain(table, labels), table, 1 - labels)
    counts = [int(text.get_text()) for text in report.plot_confusion().axes[0].texts]
    assert counts == report.evaluation.confusion.ravel().tolist()
    assert counts[1] + counts[2] > 280
    promised, happened = report.plot_calibration().axes[0].lines[1].get_data()
    assert promised[0] < 0.1 < 0.9 < happened[0]


@pytest.mark.parametrize("classify", [True, False])
def test_rivals_are_scored_on_rows_that_none_has_seen(classify):
    random = np.random.default_rng(0)
    x, town = random.normal(size=160), random.choice(["Oslo", "Rome", None], 160)
    table = {
        "x": np.where(x > 2, np.nan, x),
        "town": town,
        "day": np.datetime64("2024-01-01") + random.permutation(160),
    }
    kind = nearkin.AutoClassifier if classify else nearkin.AutoRegressor
    targets = np.where(np.arange(160) == 0, "rare", np.where(x > 0, "up", "down")) if classify else 1000 * x
    report = nearkin.Report(plain(table, targets, kind, time="day"), compare=True)
    scores, baseline, train, test = report.comparison
    assert table["day"][train].max() < table["day"][test].min()
    assert len(scores) == 4
    error = "brier" if classify else "rmse"
    assert all(each[error] < baseline[error] for each in scores.values())
    page = report.to_html()
    assert "Random forest" in page
    assert [source[:5] for source in re.findall(r'(?:src|href)="([^"]*)"', page)] == ["data:"] * 5


@pytest.mark.parametrize(
    "table",
    [
        {"x": [1.5, 2.5, 3.5, 9.5]},
        {"x": [1.5, 1.5, 1.5, 1.5], "town": ["a", "b", None, "b"]},
        {
            "day": np.array(["2024-01-01", "2024-02-01", "NaT", "2024-05-01"], "datetime64[D]"),
            "x": [1, 2, 2, 4],
        },
    ],
)
@pytest.mark.parametrize("kind", [nearkin.AutoClassifier, nearkin.AutoRegressor])
def test_tiny_and_odd_tables_get_a_page(table, kind):
    page = nearkin.Report(kind().fit(table, [0, 0, 1, 1]))._repr_html_()
    assert page.count("<img") == 5
    assert not re.search(r"\b(nan|inf)\b", re.sub(r'src="[^"]*"', "", page))
