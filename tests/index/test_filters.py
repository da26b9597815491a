from datetime import date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from nearkin import Index

ROWS = np.arange(5.0)[:, None]
COLUMNS = {
    "language": ["en", "fr", None, "en", "None"],
    "year": [2020, 2021, 2022, None, 0],
    "score": [0.1, None, 0.3, 0.4, 0.0],
    "public": [True, False, None, True, False],
    "seen": [
        datetime(2024, 1, 1),
        datetime(2024, 3, 31, 12),
        None,
        datetime(2025, 1, 1),
        datetime(1970, 1, 1),
    ],
    "empty": [None] * 5,
}
FORMS = {
    "columns": lambda: COLUMNS,
    "records": lambda: [
        {name: cells[row] for name, cells in COLUMNS.items() if cells[row] is not None} for row in range(5)
    ],
    "pandas": lambda: pd.DataFrame(COLUMNS, index=list("edcba")),
    "nullable pandas": lambda: (
        pd.DataFrame(COLUMNS).convert_dtypes().astype({"language": "category", "score": "Float32"})
    ),
    "pandas records": lambda: pd.DataFrame(COLUMNS).to_dict("records"),
    "zoned pandas": lambda: pd.DataFrame(COLUMNS).assign(
        seen=lambda frame: frame.seen.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    ),
    "polars": lambda: pl.DataFrame(
        COLUMNS, schema_overrides={"score": pl.Float32, "language": pl.Categorical}
    ),
    "arrow": lambda: pa.table(COLUMNS),
}
FILTERS = [
    ({}, [0, 1, 2, 3, 4]),
    ({"language": "en"}, [0, 3]),
    ({"language": "de"}, []),
    ({"language": None}, [2]),
    ({"language": ("fr", "None")}, [1, 4]),
    ({"language": {"fr", None}}, [1, 2]),
    ({"language": pd.Series(["fr"])}, [1]),
    ({"language": []}, []),
    ({"language": {"!=": "en"}}, [1, 2, 4]),
    ({"language": {"!=": ["en", None]}}, [1, 4]),
    ({"language": {">": "en"}}, [1]),
    ({"year": 0}, [4]),
    ({"year": np.int16(2021)}, [1]),
    ({"year": 2020.5}, []),
    ({"year": np.arange(2021, 2050)}, [1, 2]),
    ({"year": range(2021, 10**15)}, [1, 2]),
    ({"year": {">=": 2020, "<": 2022}}, [0, 1]),
    ({"year": {"<=": 2020.5}}, [0, 4]),
    ({"score": 0.1}, [0]),
    ({"score": np.float32(0.3)}, [2]),
    ({"score": {"<=": 0.3}, "public": False}, [4]),
    ({"public": True}, [0, 3]),
    ({"seen": date(2024, 1, 1)}, [0]),
    ({"seen": ["20240101", "2024-03-31T14:00+02:00", None]}, [0, 1, 2]),
    ({"seen": {">": "2024-03-31", "<": np.datetime64("2025")}}, [1]),
    ({"seen": datetime(2024, 3, 31, 14, tzinfo=timezone(timedelta(hours=2)))}, [1]),
]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_metadata_filters_alike(form):
    index = Index(ROWS, metadata=FORMS[form]())
    for where, expected in FILTERS:
        assert index.search([0.0], 9, where=where)[1].tolist() == expected, where
        assert index.search_radius([0.0], 9, where=where)[1].tolist() == expected, where
        assert index.select(where).tolist() == expected, where
    assert {"empty": [None] * 5} | index.metadata(range(5)) == COLUMNS


def test_a_column_of_blanks_takes_the_type_of_its_first_value():
    index = Index(ROWS, metadata=pd.DataFrame({"note": [np.nan] * 5}))
    assert index.select({"note": {">": 1}}).size == index.select({"note": "a"}).size == 0
    index.add([[5]], metadata={"note": ["a"]})
    assert index.select({"note": "a"}).tolist() == [5]


def test_integers_are_kept_exactly():
    index = Index(ROWS[:3], metadata=pl.DataFrame({"owner": [2**60, 2**60 + 1, None]}))
    assert index.select({"owner": 2**60 + 1}).tolist() == [1]
    with pytest.raises(ValueError, match="too large"):
        index.add([[3]], metadata={"owner": [0.5]})


def test_a_remembered_filter_follows_its_dict_and_the_index():
    index, where = Index(ROWS, metadata=COLUMNS), {"language": ["en"]}
    assert index.search([0], where=where)[1].tolist() == [0, 3]
    where["language"].append("fr")
    assert index.search([0], where=where)[1].tolist() == [0, 1, 3]
    index.remove(1)
    assert index.search([0], where=where)[1].tolist() == [0, 3]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"Language": "en"}, "did you mean 'language'"),
        ({"year": "2020"}, "gives text, but that column holds numbers"),
        ({"language": 3}, "gives numbers, but that column holds text"),
        ({"year": (2020, 2022)}, "ambiguous"),
        ({"year": {"$gte": 2020}}, "the comparisons are"),
        ({"year": {">": None}}, "blank bound"),
        ({"seen": "03/04/2024"}, "needs a time"),
        ("year > 3", "must be a dict"),
    ],
)
def test_a_filter_that_cannot_mean_what_it_says_is_refused(where, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Index(ROWS, metadata=COLUMNS).search(ROWS, where=where)
