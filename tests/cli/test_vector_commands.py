import json
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import nearkin
from nearkin.cli.commands import search

pytestmark = pytest.mark.filterwarnings("default::UserWarning")

VECTORS, QUERIES = np.split(np.random.default_rng(0).normal(size=(320, 12)).astype(np.float32), [300])
DISTANCES = np.linalg.norm(QUERIES[:, None].astype(float) - VECTORS, axis=2)
DOCS = pl.DataFrame(
    {
        "id": [f"{at:04d}" for at in range(300)],
        "language": ["en", "fr", "=de"] * 100,
        "year": [None, *range(1801, 2100)],
        "draft": [True, False] * 150,
        "day": pl.date_range(date(2024, 1, 1), date(2024, 10, 26), eager=True),
        "secret": "hush-hush",
        "embedding": VECTORS,
    }
)
PASSAGES = """Our handbook
id;Passage;section
a;To reset your password, open Settings and choose Security.;account
b;Penguins feed on krill, squid and small fish.;nature
c;Refunds reach your card within five working days.\x1b[2J;billing
"""


@pytest.fixture(autouse=True)
def _docs(folder, cli):
    np.save("vectors.npy", VECTORS)
    np.save("queries.npy", QUERIES)
    DOCS.write_parquet("docs.parquet")
    cli("index docs.parquet --drop secret -o docs")


def found(rows, column, kind):
    return np.array([kind(row[column]) for row in rows]).reshape(len(QUERIES), -1)


def test_search_finds_the_nearest_in_order(cli, monkeypatch):
    monkeypatch.setattr(search, "MATCHES_AT_ONCE", 20)
    assert "300 of width 12" in cli("index vectors.npy -o plain").out
    rows = cli("search plain queries.npy -k 3").rows
    assert list(rows[0]) == ["query", "rank", "id", "distance"]
    assert [(int(row["query"]), int(row["rank"]) - 1) for row in rows] == list(np.ndindex(20, 3))
    np.testing.assert_array_equal(found(rows, "id", int), DISTANCES.argsort()[:, :3])
    np.testing.assert_allclose(found(rows, "distance", float), np.sort(DISTANCES)[:, :3], rtol=1e-12)


def test_filters_apply_during_the_search(cli):
    conditions = ["language=en", "language=fr", "year>=1900", "draft=no", "day<2024-09-01"]
    rows = cli("search docs queries.npy", *(f"--where={each}" for each in conditions)).rows
    passing = (
        DOCS.select(
            (pl.col("language") != "=de")
            & (pl.col("year") >= 1900)
            & ~pl.col("draft")
            & (pl.col("day") < date(2024, 9, 1))
        )
        .to_series()
        .fill_null(False)
    )
    expected = np.where(passing.to_numpy(), DISTANCES, np.inf).argsort()[:, :10]
    np.testing.assert_array_equal(found(rows, "id", int), expected)
    nothing = cli("search docs queries.npy --where language=xx")
    assert (nothing.rows, "no row of docs passes" in nothing.err) == ([], True)


def test_each_match_comes_with_its_own_metadata(cli, monkeypatch):
    monkeypatch.setattr(search, "MATCHES_AT_ONCE", 1)
    cli("search docs docs.parquet -k 1 -o out.parquet")
    expected = DOCS.drop("secret", "embedding").with_columns(pl.col("day").cast(pl.Datetime("us")))
    out = pl.read_parquet("out.parquet")
    assert out.drop("query", "rank", "distance").equals(expected)
    assert out["query"].equals(out["id"])
    rows = cli("search docs queries.npy --show LANGUAGE").rows
    assert (list(rows[0])[4:], {row["language"] for row in rows}) == (["language"], {"en", "fr", "'=de"})


@pytest.mark.parametrize(("options", "most"), [("", 300), ("-k 2", 2)])
def test_a_radius(cli, options, most):
    rows = cli(f"search docs queries.npy --radius 2.9 {options}").rows
    expected = [
        (query, row)
        for query, each in enumerate(DISTANCES)
        for row in each.argsort()[:most]
        if each[row] <= 2.9
    ]
    assert [(int(row["query"]), int(row["id"])) for row in rows] == expected


def test_add_reads_a_file_as_index_did(cli):
    new = str(QUERIES[0].tolist())
    Path("more.csv").write_text(
        f'ID,Draft,secret,day,v\n0007,No,hush-hush,1 May 2020,"{new}"\n9,,x,,"{new}"\n'
    )
    assert "Added 1 row and replaced 1. docs now holds 301" in cli("add docs more.csv").out
    index = nearkin.load("docs")
    assert index.search(QUERIES[0], 2)[1].tolist() == ["0007", "9"]
    cells = index.metadata("0007")
    assert (cells["language"], cells["draft"], cells["day"].date()) == ("fr", False, date(2020, 5, 1))
    assert b"hush-hush" not in Path("docs").read_bytes()


def test_rows_without_ids_are_numbered(cli):
    cli("index vectors.npy -o plain")
    assert "Erased 2 rows" in cli("remove plain 299 7").out
    assert "with ids from 300" in cli("add plain queries.npy").out
    assert found(cli("search plain queries.npy -k 1").rows, "id", int).ravel().tolist() == [*range(300, 320)]


def test_a_column_called_id_that_repeats_is_only_metadata(cli):
    DOCS.with_columns(id="language").write_parquet("chunks.parquet")
    assert "numbered instead" in cli("index chunks.parquet -o chunks").err
    assert "with ids from 300" in cli("add chunks chunks.parquet").out
    match = cli("search chunks vectors.npy -k 1").rows[1]
    assert (match["id"], match["metadata.id"]) == ("1", "fr")


def test_removed_rows_are_gone_from_the_file(cli):
    traces = [b"=de", VECTORS[2].tobytes()]
    assert all(trace in Path("docs").read_bytes() for trace in traces)
    assert "Erased 100 rows" in cli("remove docs --where", "language= =de").out
    assert not any(trace in Path("docs").read_bytes() for trace in traces)
    cli("remove docs --where year!=0")
    assert cli("search docs queries.npy").rows == []
    assert json.loads(cli("info docs --json").out)["rows"] == 0


def test_an_approximate_index_reports_recall_against_speed(cli):
    np.save("many.npy", np.random.default_rng(1).normal(size=(3000, 12)).astype(np.float32))
    assert "for the 0.9 asked" in cli("index many.npy --algorithm ivf --lists 50 --recall 0.9 -o ivf").out
    curve = json.loads(cli("info ivf --json").out)["curve"]
    assert curve[0]["recall"] < 0.9 <= curve[-1]["recall"]
    assert "Queries a second" in cli("info ivf -k 5").out
    distances = np.linalg.norm(QUERIES[:, None] - np.load("many.npy"), axis=2)

    def recall(options):
        ids = found(cli(f"search ivf queries.npy {options}").rows, "id", int)
        return np.mean([np.isin(*pair) for pair in zip(ids, distances.argsort()[:, :10], strict=True)])

    assert recall("--effort 1") < 0.8 < recall("")


def test_retrieval_in_two_commands(cli):
    Path("handbook.csv").write_text(PASSAGES)
    cli("index handbook.csv --text passage -o handbook")
    shown = cli("search handbook -k 1", "When do I get my money back?").out
    assert shown.startswith("1. id c, distance 0.")
    assert "five working days" in shown
    assert "\x1b" not in shown

    Path("more.jsonl").write_text('{"id": "d", "body": "The office is closed on Sundays."}\n')
    cli("add handbook more.jsonl --text body")
    Path("questions.txt").write_text("I cannot log in\n\nAre you open at weekends?\n")
    lines = cli("search handbook questions.txt -k 1 --format jsonl").out.splitlines()
    first, second = map(json.loads, lines)
    assert (first["query"], first["id"], first["section"]) == ("I cannot log in", "a", "account")
    assert second["passage"] == "The office is closed on Sundays."


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("index vectors.npy --recall 95 -o new", "such as 0.95"),
        ("index vectors.npy --metric cosin -o new", "cosine"),
        ("index vectors.npy --text body -o new", "Leave it out"),
        ("index vectors.npy --metadata past.csv -o new", "has 200 rows below its header"),
        ("index vectors.npy -o vectors.npy", "would replace an input"),
        ("index docs.parquet --id language -o new", "given twice"),
        ("index past.csv --text remarks -o new", "Is 'remark' meant"),
        ("index past.csv --text remark --lists 5 -o new", "lists is for"),
        ("index nan.npy -o new", "nan.npy: the rows contain NaN, first in row 1"),
        ("search docs nan.npy", "nan.npy: the queries contain NaN, first in row 1"),
        ("search docs narrow.npy", "narrow.npy: "),
        ("search docs absent.npy", "absent.npy: No such file"),
        ("search docs past.csv --text remark", "knows no text model"),
        ("search docs queries.npy --where day>soon", "needs a time"),
        ("search docs queries.npy --show secret", "no column called 'secret'"),
        ("search docs queries.npy -o docs", "would replace an input"),
        ("search loans queries.npy", "holds a model"),
        ("predict docs new.csv", "holds a vector index"),
        ("refit docs", "holds a vector index"),
        ("add docs queries.npy", "need a column 'id'"),
        ("add docs docs.parquet --target x", "--target is for a model"),
        ("add loans new.csv --text remark", "takes only --target and --id"),
        ("remove docs 0001 1", "no id '1'"),
        ("remove docs", "name the rows"),
        ("remove loans --where home=rent", "is for a vector index"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(refused, line, message):
    np.save("nan.npy", np.where(np.arange(20)[:, None] == 1, np.nan, QUERIES))
    np.save("narrow.npy", QUERIES[:, :5])
    assert message in refused(line)
