"""Tables as people have them."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nearkin import AutoClassifier, AutoRegressor
from nearkin.tables import DataWarning
from nearkin.tables.columns import Text
from nearkin.tables.schema import infer_schema
from nearkin.tables.table import read_table

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.tables.DataWarning")


def kinds_of(notices):
    return {(notice.kind, notice.column) for notice in notices}


def judged(cells, name="column", **options):
    table = read_table({name: cells, "other": np.linspace(0, 1, len(cells))}, typed=True)
    return infer_schema(table, **options).columns[0]


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["1", " 2.5", "-3e2", None, "NA", ""], "number"),
        ([Decimal("1.5"), None, Decimal(2)], "number"),
        ([dt.timedelta(1), None], "number"),
        (["003950", "120000", "003950"], "category"),
        (["None", "NA", "rent"], "category"),
        (["1", "2", "many"], "category"),
        ([True, None, False], "category"),
        (["2024-01-31", "2024-02-01 10:30:00", "n/a"], "date"),
        (["0001-01-01T00:00+05:00", "2024-01-31T09:00Z"], "date"),
        ([dt.date(2024, 1, 31), None], "date"),
        ([None, None], "ignored"),
        (list(range(50)), "ignored"),
        (list(np.random.default_rng(0).permutation(1000)[:750]), "ignored"),
        ([f"the customer called about order {number}" for number in range(50)], "ignored"),
        ([f"A-{number}" for number in range(50)], "ignored"),
        ([number**3 for number in range(50)], "number"),
    ],
)
def test_kind_of_a_column(cells, kind):
    assert judged(cells).kind == kind


def test_stated_kinds_and_categorical_types_overrule():
    assert judged(list(range(50)), kinds={"column": "number"}).kind == "number"
    assert judged([1, 2, 1], kinds={"column": "category"}).kind == "category"
    assert judged([1, 2, 1], kinds={"column": "ignore"}).kind == "ignored"
    frame = pd.DataFrame({"code": pd.Categorical([1, 2, 1])})
    assert infer_schema(read_table(frame, typed=True)).kinds == {"code": "category"}
    with pytest.raises(ValueError, match="must be number, date, category or ignore"):
        judged([1, 2], kinds={"column": "float"})


def test_a_stray_word_among_numbers_is_a_blank_and_a_misspelled_number_an_error():
    numbers = [str(number / 2) for number in range(40)]
    model = AutoRegressor(plain=True).fit({"size": [*numbers, "unknown"]}, np.arange(41))
    assert ("words_as_blanks", "size") in kinds_of(model.notices_)
    assert np.isnan(model.stored_table()["size"][-1])
    with pytest.raises(ValueError, match="'size' holds numbers, but row 40 has '1,200'"):
        AutoRegressor(plain=True).fit({"size": [*numbers, "1,200"]}, np.arange(41))
    with pytest.raises(ValueError, match="'size' holds numbers, but row 1 has 'big'"):
        model.predict({"size": ["1", "big"]})


def test_an_id_stays_text_and_is_no_feature(classifier, loans):
    assert classifier.ids_[3] == "000003"
    assert "customer" not in classifier.schema_.used
    assert classifier.explain(loans()[0][3:4])[0].id == "000003"


def test_none_beside_other_words_is_a_category(classifier):
    assert set(classifier.stored_table()["home"]) == {"owner", "rent", "None"}


@pytest.mark.parametrize("count", [1, 40])
def test_every_library_and_spelling_gives_the_same_bits(classifier, loans, count):
    new = loans(count, seed=1)[0]
    new.loc[0, ["home", "debt"]] = None
    expected = classifier.predict_proba(new)
    as_text = new.astype(object).map(lambda cell: None if pd.isna(cell) else str(cell))
    untidy = (
        new.assign(home=" " + new.home.str.upper() + "  ", extra=1).iloc[:, ::-1].rename(columns=str.title)
    )
    forms = [
        pl.from_pandas(new),
        pl.from_pandas(new).lazy(),
        pa.Table.from_pandas(new),
        new.convert_dtypes(),
        new.astype({"home": "category"}),
        new.assign(opened=new.opened.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
        new.to_dict("records"),
        new.to_numpy(),
        new.drop(columns="customer"),
        as_text,
        untidy,
    ]
    for form in forms:
        np.testing.assert_array_equal(classifier.predict_proba(form), expected)


def test_a_missing_column_suggests_the_near_name(classifier, loans):
    with pytest.raises(ValueError, match="no column 'income'; did you mean 'incom'"):
        classifier.predict(loans(3)[0].rename(columns={"income": "incom"}))


def test_a_blank_cell_and_a_new_category_still_get_predictions(classifier, loans):
    new = loans(2, seed=1)[0].assign(home=[None, "boat"])
    with pytest.warns(DataWarning, match="'home' has 'boat'") as caught:
        assert len(classifier.predict(new)) == 2
    assert all(warning.filename == __file__ for warning in caught)
    (notice,) = [notice for notice in classifier.assess(new).notices if notice.kind == "new_category"]
    assert notice.rows.tolist() == [1]


@pytest.mark.parametrize("count", [1, 50])
def test_a_rescaled_or_blank_column_is_reported_and_marks_its_rows(regressor, loans, count):
    new = loans(count, seed=1)[0]
    for changed, kinds in [
        (new.assign(income=new.income * 1000), {"rescaled", "out_of_range"}),
        (new.assign(income=None), {"new_blanks"}),
    ]:
        assessment = regressor.assess(changed)
        assert assessment.unusual.all()
        assert {notice.kind for notice in assessment.notices if notice.column == "income"} & kinds


def test_ordinary_rows_are_seldom_unusual(regressor, classifier, loans):
    for model in regressor, classifier:
        assessment = model.assess(loans(500, seed=1)[0])
        assert not assessment.notices
        assert assessment.unusual.mean() < 0.05


def test_dates_free_text_and_counters(loans):
    frame, labels, _ = loans(100)
    frame = frame.assign(row=range(100), note=[f"rang back on day {day} as agreed" for day in range(100)])
    with pytest.warns(DataWarning, match="'note' is left out: it is free text"):
        model = AutoClassifier(id_column="customer", plain=True).fit(frame, labels)
    assert kinds_of(model.notices_) == {("left_out", "row"), ("left_out", "note")}
    assert model.schema_.kinds["opened"] == "date"
    np.testing.assert_array_equal(model.stored_table()["opened"], frame.opened)
    assert len(model.predict(frame.drop(columns=["row", "note"]))) == 100


def test_a_column_that_gives_the_target_away_is_named(loans):
    frame, labels, amounts = loans(200)
    frame = frame.drop(columns="customer")
    leaky = frame.assign(letter=np.char.upper(labels), fee=(labels == "bad") * 50 + frame.debt)
    model = AutoClassifier(plain=True).fit(leaky, labels)
    assert kinds_of(model.notices_) == {("leak", "letter"), ("leak", "fee")}
    model = AutoRegressor(plain=True).fit(frame.assign(tax=amounts**2), amounts)
    assert kinds_of(model.notices_) == {("leak", "tax")}


def test_rare_lone_and_blank_labels(loans):
    frame = loans(200)[0]
    labels = np.where(frame.debt + frame.noise / 10 > 0.95, "rare", "common").astype(object)
    labels[:4] = "lone", None, " ", " COMMON"
    model = AutoClassifier(id_column="customer").fit(frame, labels)
    assert model.classes_.tolist() == ["common", "lone", "rare"]
    assert model.n_rows_ == 198
    assert {notice.kind: notice.rows.tolist() for notice in model.notices_} == {
        "blank_labels": [1, 2],
        "rare_class": [],
    }
    assert model.held_out_.recall["lone"] == 0
    assert model.held_out_.recall["common"] > 0.9


def test_letters_of_an_alphabet_stay_distinct_classes():
    labels = list("aAbBcCdDeEfF") * 2
    assert len(AutoClassifier(plain=True).fit(np.arange(24.0)[:, None], labels).classes_) == 12


@pytest.mark.parametrize(
    ("options", "columns", "y", "message"),
    [
        ({}, {"a": [1.5, 2]}, [1, 1], "one class"),
        ({}, {"a": [1.5, 2]}, [0.5, 1], "use AutoRegressor"),
        ({}, {"a": [1.5, 2]}, [0, 1, 0], "X has 2 rows, but y has 3"),
        ({}, {"a": [1.5, 2], "label": [0, 1]}, "lable", "did you mean 'label'"),
        ({}, {"a": [None, None]}, [0, 1], "no column is left"),
        ({}, {"a": []}, [], "no rows"),
        ({"id_column": "id"}, {"a": [1.5, 2], "id": ["x", "x"]}, [0, 1], "'x' twice, in rows 0 and 1"),
        ({"id_column": "id"}, {"a": [1.5, 2], "id": ["x", None]}, [0, 1], "blank in row 1"),
        ({"time": "a"}, {"a": [1.5, None]}, [0, 1], "blank in row 1"),
        ({"time": "a"}, {"a": ["x", "y"]}, [0, 1], "must hold numbers or dates"),
        ({"n_neighbors": 3}, {"a": [1.5, 2]}, [0, 1], "only 2 rows"),
        ({"metric": "manhattan"}, {"a": [1.5, 2]}, [0, 1], "needs plain=True"),
        ({"algorithm": "fast"}, {"a": [1.5, 2]}, [0, 1], "unknown algorithm 'fast'"),
        ({"recall": 95}, {"a": [1.5, 2]}, [0, 1], "such as 0.95"),
        ({"reduced_width": 4}, {"a": [1.5, 2]}, [0, 1], "needs a reduction"),
        ({"class_weight": {7: 2}}, {"a": [1.5, 2]}, [0, 1], "names 7"),
    ],
)
def test_mistakes_are_named(options, columns, y, message):
    with pytest.raises(ValueError, match=message):
        AutoClassifier(**options).fit(columns, y)


@pytest.mark.parametrize("plain", [False, True])
def test_extreme_and_constant_columns(plain):
    x = np.random.default_rng(0).uniform(-1, 1, 200)
    table = np.column_stack(
        [x * 1e308, x * 1e-300, np.ones(200), np.where(x > 0.9, np.inf, x), np.full(200, np.nan)]
    )
    assert AutoRegressor(plain=plain).fit(table, x).score(table, x) > 0.99
    constant = AutoRegressor(plain=plain).fit(table, np.full(200, 7.0))
    np.testing.assert_allclose(constant.predict_interval(table[:3]), 7)


CELLS = st.lists(st.one_of(st.none(), st.sampled_from(["a", " a", "B", "", "c"])), max_size=8)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(CELLS, CELLS)
def test_text_behaves_as_a_list_of_stripped_cells(first, second):
    expected = [(cell or "").strip() or None for cell in first + second]
    joined = Text.of(first).followed_by(Text.of(second))
    assert joined.cells().tolist() == expected
    some = joined.take(slice(None, None, 2))
    assert some.cells().tolist() == expected[::2]
    assert sorted(some.words) == sorted(set(expected[::2]) - {None})


def test_full_width_letters_are_the_same_category():
    model = AutoClassifier().fit({"home": ["rent", "own"] * 20}, [0, 1] * 20)
    wide = "".join(chr(ord(letter) + 0xFEE0) for letter in "rent")
    np.testing.assert_equal(*(model.predict_proba({"home": [word]}) for word in (wide, "rent")))
