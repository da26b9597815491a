import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import nearkin
from nearkin.files import formats, reading

pytestmark = pytest.mark.filterwarnings("default::UserWarning")


def table(name):
    return pl.read_csv(name, schema_overrides={"customer": pl.String}, try_parse_dates=True)


def test_fit_shows_the_columns_and_the_score_beside_the_baseline(cli):
    done = cli("fit past.csv --target OUTCOME --id Customer --drop limit -o model")
    model = nearkin.load("model")
    assert (model.target_name_, model.schema_.id_column) == ("outcome", "customer")
    assert model.schema_.kinds == {
        "income": "number",
        "home": "category",
        "since": "date",
        "remark": "ignored",
    }
    assert f"{model.held_out_.scores['accuracy']:.1%}" in done.out
    assert f"{model.held_out_.baseline['accuracy']:.1%}" in done.out
    assert "Warning: column 'remark' is left out" in done.err


@pytest.mark.parametrize(
    ("values", "options", "classes"),
    [
        (["0", "1.0"], "", [0, 1]),
        (["Yes", "yes ", "no"], "", 2),
        (["1", "2", "3"], "--task regress", None),
        (["0.5", "1.5"], "", None),
        (["0.5", "1.5"], "--task classify", ["0.5", "1.5"]),
        (list(map(str, range(15))), "", None),
    ],
)
def test_the_target_decides_the_task(cli, values, options, classes):
    Path("t.csv").write_text("x,y\n" + "".join(f"{at / 7},{values[at % len(values)]}\n" for at in range(45)))
    cli(f"fit t.csv -t y --plain -o model {options}")
    found = getattr(nearkin.load("model"), "classes_", None)
    assert (found if found is None else len(found) if classes == 2 else found.tolist()) == classes


def test_fit_passes_its_options_on(cli):
    cli(
        "fit past.csv -t outcome --plain -k 3 --metric manhattan --balanced --time since --category limit",
        "-om",
    )
    model = nearkin.load("m")
    assert (model.n_neighbors_, model.metric, model.class_weight) == (3, "manhattan", "balanced")
    assert (model.schema_.time, model.schema_.kinds["limit"]) == ("since", "category")


def test_a_sample_keeps_the_file_s_row_numbers(cli):
    done = cli("fit past.csv -t limit --plain --sample 50 --recall 0.9 --reduction pca -o m")
    model = nearkin.load("m")
    assert "sample of 50 of its 200 rows" in done.err
    assert model.targets_.tolist() == table("past.csv")["limit"][model.ids_].to_list()
    assert (model.n_rows_, model.recall, model.reduction) == (50, 0.9, "pca")


def test_predict_gives_the_answers_that_python_gives(cli):
    new, model = table("new.csv"), nearkin.load("loans")
    rows = cli("predict loans new.csv --sets --keep remark").rows
    assert list(rows[0]) == ["customer", "remark", "prediction", "p_bad", "p_good", "possible", "unusual"]
    assert [row["customer"] for row in rows] == new["customer"].to_list()
    assert [row["prediction"] for row in rows] == model.predict(new).tolist()
    assert [row["possible"].split(" | ") for row in rows] == model.predict_set(new)
    np.testing.assert_allclose(
        [float(row["p_good"]) for row in rows], model.predict_proba(new)[:, 1], atol=1e-6
    )

    rows = cli("predict limits new.csv --level 0.8").rows
    assert [row["row"] for row in rows] == list(map(str, range(60)))
    ranges = [[float(row["low"]), float(row["high"])] for row in rows]
    np.testing.assert_allclose(ranges, nearkin.load("limits").predict_interval(new, 0.8), atol=0.01)


@pytest.mark.parametrize(
    ("name", "read"), [("o.csv", table), ("o.jsonl", pl.read_ndjson), ("o.parquet", pl.read_parquet)]
)
def test_predict_streams_in_order_and_warns_once(cli, monkeypatch, name, read):
    monkeypatch.setattr(formats, "BLOCK_CELLS", 800)
    monkeypatch.setattr(reading, "_WORTH_READING_AHEAD", 0)
    many = pl.concat([table("new.csv")] * 6).with_columns(pl.col("home").replace("rent", "boat"))
    many.write_csv("many.csv")
    done = cli(f"predict loans many.csv -o {name}")
    assert read(name)["customer"].equals(many["customer"])
    assert read(name)["prediction"].to_list() == nearkin.load("loans").assess(many).predictions.tolist()
    assert done.out == ""
    assert done.err.count("'boat'") == 1


def test_a_spreadsheet_from_abroad_gives_the_same_predictions(cli):
    abroad = table("new.csv").with_columns(pl.col("home").str.to_uppercase()).rename(str.title)
    text = abroad[:, ::-1].write_csv(separator=";", decimal_comma=True, date_format="%d/%m/%Y")
    Path("abroad.csv").write_text("Applicants\n\n" + text, "utf-8-sig")
    assert cli("predict loans abroad.csv").out == cli("predict loans new.csv").out


def test_a_late_mistake_leaves_the_old_output(cli, monkeypatch):
    monkeypatch.setattr(formats, "BLOCK_CELLS", 800)
    Path("late.csv").write_text(
        "income,home,since\n" + "1,rent,2020-01-01\n" * 350 + "lots,rent,2020-01-01\n"
    )
    Path("out.csv").write_text("yesterday's")
    assert "late.csv, line 352: 'lots'" in cli("predict loans late.csv -o out.csv", status=2).err
    assert Path("out.csv").read_text() == "yesterday's"


def test_explain_chooses_rows_by_id_or_number(cli, monkeypatch):
    monkeypatch.setattr(formats, "BLOCK_CELLS", 800)
    new = table("new.csv")
    expected = nearkin.load("loans").explain(new[7])[0].to_dict()
    assert json.loads(cli(f"explain loans new.csv --json --id {new['customer'][7]}").out) == json.loads(
        json.dumps(expected)
    )
    predicted = cli("predict limits past.csv").rows[150]
    why = json.loads(cli("explain limits past.csv --json --row 150").out)
    assert (why["id"], why["prediction"]) == (150, pytest.approx(float(predicted["prediction"]), abs=0.01))
    assert len(cli("explain loans new.csv --json --top 1").out.splitlines()) == 60


def test_explain_hides_columns_everywhere(cli):
    shown = cli("explain loans new.csv --row 0 --html shown.html").out + Path("shown.html").read_text()
    hidden = (
        cli("explain loans new.csv --row 0 --hide REMARK --html why.html").out + Path("why.html").read_text()
    )
    assert "rang us" in shown
    assert "rang us" not in hidden


def test_evaluate_and_info(cli):
    expected = nearkin.load("loans").evaluate(table("new.csv"))
    data = json.loads(cli("evaluate loans new.csv --json").out)
    assert (data["scores"], data["baseline"], data["rows"]) == (expected.scores, expected.baseline, 60)
    assert "Always the mean" in cli("evaluate limits new.csv").out
    assert "left out: it is free text" in cli("info loans").out
    info = json.loads(cli("info limits --json").out)
    assert (info["rows"], info["same"], info["classes"]) == (200, "home", None)


def test_report_writes_one_page(cli):
    cli("report loans --test new.csv -o report.html")
    assert "60 rows given for testing" in Path("report.html").read_text()


def test_text_stays_text(cli):
    nasty = "=cmd()\x1b[2J<script>$x$[red]"
    past = table("past.csv").with_columns(
        pl.col("outcome").replace("bad", nasty), customer=nasty + pl.col("customer")
    )
    past.rename({"home": nasty}).write_csv("t.csv")
    lines = [
        "fit t.csv -t outcome --id customer --plain -o m",
        "info m",
        "evaluate m t.csv",
        "report m -o r.html",
    ]
    for line in [*lines, "explain m t.csv --row 0 --html e.html", "explain m t.csv --row 0 --json"]:
        done = cli(line)
        assert "\x1b" not in done.out + done.err
    for page in "r.html", "e.html":
        assert "<script" not in Path(page).read_text()
        assert "&lt;script&gt;" in Path(page).read_text()
    assert not any(cell.startswith("=") for row in cli("predict m t.csv").rows for cell in row.values())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit past.csv -o m", "--target"),
        ("fit past.csv -t outcom -o m", "Is 'outcome' meant"),
        ("fit past.csv -t since -o m", "holds dates"),
        ("fit past.csv -t outcome --id home -o m", "past.csv: the id column 'home' has"),
        ("fit past.csv -t outcome --drop outcome -o m", "cannot be dropped"),
        ("fit past.csv -t limit --balanced -o m", "--balanced is for classes"),
        ("fit past.csv -t outcome -o past.csv", "would replace an input"),
        ("fit past.csv -t outcome -o no/m", "no folder no"),
        ("fit past.csv -t outcome --encoding klingon -o m", "not an encoding"),
        ("predict loans absent.csv", "absent.csv: No such file"),
        ("predict new.csv loans", "new.csv is not a nearkin file"),
        ("predict loans new.csv -o loans", "would replace an input"),
        ("predict loans new.csv -o out.xlsx", "end the name in"),
        ("predict loans new.csv --level 90", "such as 0.9"),
        ("predict limits new.csv --sets", "--sets is for classes"),
        ("explain loans new.csv --id 7400", "did you mean '007400'"),
        ("explain loans new.csv --row 60", "numbered 0 to 59"),
        ("explain loans new.csv --hide incom", "did you mean 'income'"),
        ("explain limits new.csv --id 3", "fitted without --id"),
        ("explain loans past.csv --html why.html", "at most 100 rows"),
        ("evaluate loans new.csv --target result", "no column called 'result'"),
        ("remove loans 000037 37", "no stored row has the id '37'"),
        ("predikt", "predict"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(refused, line, message):
    assert message in refused(line)
