import json

import numpy as np
import polars as pl
import pytest

import nearkin

ROW = {"income": 2500, "home": "rent", "since": "2022-03-04"}


@pytest.fixture
def new(customers):
    return customers[200:]


def test_a_classifier_answers_as_in_python(loans, files, new):
    found = nearkin.load(files / "loans").assess(new)
    answers = loans.post("/predict", {"rows": new, "level": 0.8}).ok()["predictions"]
    assert answers == [
        {
            "id": row["customer"],
            "prediction": found.predictions[at],
            "probabilities": {"bad": found.probabilities[at, 0], "good": found.probabilities[at, 1]},
            "possible": found.sets(0.8)[at],
            "unusual": found.unusual[at],
        }
        for at, row in enumerate(new)
    ]


def test_a_regressor_answers_as_in_python(limits, files, new):
    found = nearkin.load(files / "limits").assess(new)
    answers = limits.post("/predict?level=0.5", new).ok()["predictions"]
    expected = np.column_stack([found.predictions, found.intervals(0.5)])
    assert [[row["prediction"], row["low"], row["high"]] for row in answers] == expected.tolist()


def test_an_endless_range_is_null(limits):
    (answer,) = limits.post("/predict?level=0.99999", ROW).ok()["predictions"]
    assert answer["low"] is None and answer["high"] is None and answer["prediction"] > 0


def test_a_long_reply_keeps_its_order(loans, new):
    short, long = (loans.post("/predict", new * times).ok()["predictions"] for times in (1, 150))
    assert long == short * 150


@pytest.mark.parametrize(
    "body",
    [
        [ROW],
        {"rows": [ROW]},
        {"Since": "2022-03-04", " INCOME": "2500", "home": " Rent", "shoe size": [1], "level": 7},
    ],
)
def test_ways_to_give_one_row(loans, body):
    assert loans.post("/predict", body).ok() == loans.post("/predict", ROW).ok()


def test_null_and_nan_are_blanks(loans):
    null, nan = (loans.post("/predict", ROW | {"income": blank}).ok() for blank in (None, float("nan")))
    assert null == nan and null["notices"][0]["kind"] == "new_blanks"


@pytest.mark.parametrize("path", ["/predict", "/explain"])
def test_csv_gives_what_json_gives(loans, new, path):
    expected, table = loans.post(path, new[:3]).ok(), pl.DataFrame(new[:3])
    assert loans.send(path, table.write_csv()).ok() == expected
    continental = table.write_csv(separator=";", decimal_comma=True).encode("utf-16")
    assert loans.send(path, continental, 'Text/CSV; charset="UTF-16"').ok() == expected


def test_doubt_in_a_csv_is_settled_in_the_query_string(loans):
    text = "income,home,since\n2500,rent,04/03/2022\n"
    assert "?dates=dmy or ?dates=mdy" in loans.send("/predict", text).refused()
    assert loans.send("/predict?dates=dmy", text).ok() == loans.post("/predict", ROW).ok()


def test_what_the_reader_skips_is_in_the_reply(loans):
    reply = loans.send("/predict", "home,income,since\nrent,2500,2022-03-04\nTotal,2500,\n").ok()
    assert len(reply["predictions"]) == 1 and "row of totals" in reply["notices"][0]["message"]


def test_what_is_new_is_in_the_reply(loans):
    reply = loans.post("/predict", [ROW, ROW | {"home": "boat"}]).ok()
    (notice,) = reply["notices"]
    assert (notice["kind"], notice["column"], notice["rows"]) == ("new_category", "home", [1])
    assert reply["predictions"][1]["unusual"]


@pytest.mark.parametrize("name", ["loans", "limits"])
def test_explanations_are_those_in_python(name, files, new, request):
    expected = [why.to_dict(3) for why in nearkin.load(files / name).explain(new[:2], hide="home")]
    reply = request.getfixturevalue(name).post("/explain?hide=home", {"rows": new[:2], "top": 3}).ok()
    assert reply["explanations"] == json.loads(json.dumps(expected))


def test_hidden_columns_show_nowhere(serve, loans, files):
    row, hiding = ROW | {"income": 1e9}, serve(files / "loans", hide=["INCOME", "customer", "remark"])
    for path in "/predict", "/explain":
        assert b"stored range" in loans.post(path, row).body
        assert b"income" not in hiding.post(path, row).body
    (why,) = hiding.post("/explain", {"rows": [row], "hide": []}).ok()["explanations"]
    assert {(case["id"], *case["cells"]) for case in why["cases"]} == {(None, "home", "since")}


def test_a_mistyped_hidden_column_stops_the_start(serve, files):
    with pytest.raises(ValueError, match="did you mean 'income'"):
        serve(files / "loans", hide=["incme"])


def test_explanations_can_be_left_out(serve, files):
    client = serve(files / "loans", explain=False)
    assert "POST /predict" in client.post("/explain", ROW).refused(404)
    assert "/explain" not in client.get("/openapi.json").ok()["paths"]


def test_a_model_of_an_array_takes_lists(serve, tmp_path):
    rows = np.random.default_rng(0).normal(size=(60, 3))
    model = nearkin.AutoClassifier(plain=True).fit(rows, rows.sum(axis=1) > 0)
    model.save(tmp_path / "plain")
    answers = serve(tmp_path / "plain").post("/predict", rows.tolist()).ok()["predictions"]
    assert [answer["prediction"] for answer in answers] == model.predict(rows).tolist()
    assert list(answers[0]["probabilities"]) == ["false", "true"]


@pytest.mark.parametrize(
    ("body", "named"),
    [
        (
            [ROW, {"incme": 1, "home": "rent", "since": None}],
            "rows[1]: there is no column called 'income'. Is",
        ),
        ([ROW, ROW | {"income": "lots"}], "column 'income' holds numbers, but row 1 has 'lots'"),
        ([ROW | {"income": True}], "rows[0]: column 'income' must be a number, not true"),
        ([ROW | {"home": ["a"]}], "rows[0]: column 'home' must be a single value, not a list"),
        ([ROW | {"since": 5}], "column 'since' holds dates"),
        ([ROW, 7], "rows[1] must be an object"),
        ([[1, "rent", None]], "rows[0] must be an object"),
        ([], "rows is empty"),
        ({"rows": [ROW], "level": 2}, "option 'level' should be less than 1"),
        ({"rows": [ROW], "levl": 0.5}, "no option 'levl'; did you mean 'level'?"),
    ],
)
def test_bad_json_names_the_field(loans, body, named):
    assert named in loans.post("/predict", body).refused()


@pytest.mark.parametrize(
    ("body", "named"),
    [
        (
            b"income,home,since\n1,rent,2022-01-01\nlots,rent,2022-01-01\n",
            "line 3: 'lots' in column 'income'",
        ),
        (b"income,since\n1,2022-01-01\n", "no column called 'home'"),
        (b"income,home,since\n1,caf\xe9,2022-01-01\n", "charset="),
        (b"PK\x03\x04\0\0", "not CSV"),
        (b"", "empty"),
    ],
)
def test_bad_csv_names_the_place(loans, body, named):
    assert named in loans.send("/predict", body).refused()


def test_an_option_cannot_be_given_twice(loans):
    assert (
        "'level' is given twice" in loans.post("/predict?level=0.5", {"rows": [ROW], "level": 0.6}).refused()
    )


def test_too_much_is_refused(loans):
    assert "too many columns" in loans.send("/predict", "x;" * 11_000 + "\n1").refused(413)
    assert "limit is 5,000" in loans.post("/predict", [0] * 5001).refused(413)
    assert "limit is 1,000" in loans.post("/explain", [0] * 1001).refused(413)
    assert "limit is 5,000" in loans.send("/predict", "income,home,since\n" + "1,a,\n" * 5001).refused(413)
