from datetime import datetime

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nearkin.files.columns import Converter
from nearkin.files.options import LINE, BadFile, ReadOptions

seeded = settings(max_examples=40, deadline=None, derandomize=True, database=None)


def read(cells, kind=None, separator="\t", beside=None, **options):
    columns = {"x": cells, LINE: range(len(cells))} | ({"y": beside} if beside else {})
    block = pl.DataFrame(columns, schema_overrides={"x": pl.String})
    return Converter({"x": kind}, ReadOptions(**options), separator, print).convert(block)["x"].to_list()


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.5", "1,234", "7"], [1234.5, 1234, 7]),
        (["1.234,5", "1.234", "0,125"], [1234.5, 1234, 0.125]),
        (["1\u00a0234,5", "1'000", "12,34,567"], [1234.5, 1000, 1234567]),
        (["(3)", "3-", "\u22123", "+3", "\uff13"], [-3, -3, -3, 3, 3]),
        (["$1,200", "-$5", "($5)", "7"], [1200, -5, -5, 7]),
        (["5,50 €", "6 €"], [5.5, 6]),
        (["12.3%", "7 %"], [0.123, 0.07]),
        (["12 kg", "7.5kg"], [12, 7.5]),
        (["1,5E+3", ".5", "2."], [1500, 0.5, 2]),
        (["1", "NA", "n/a", "-", "#N/A", "NaN", None], [1, None, None, None, None, None, None]),
        (["1.234", "2.345"], [1.234, 2.345]),
    ],
)
def test_values(cells, values):
    assert read(cells) == values


@pytest.mark.parametrize(
    "cells",
    [
        ["02134", "10001"],
        ["None", "NA", "owner"],
        ["0", "1", "2", "3+"],
        ["1st", "2nd", "3rd"],
        ["A11", "A12"],
        ["1a", "1b", "2a"],
        ["1.2k", "3k"],
        ["1.2.10", "1.3.11"],
        ["1-5", "6-10"],
        ["12345678901234567890"],
    ],
)
def test_words_and_codes_stay_text(cells):
    assert read(cells) == cells


@pytest.mark.parametrize(("cell", "separator"), [("1,234", "\t"), ("1,234", ";"), ("1.234", ";")])
def test_decimals_or_thousands_is_asked_only_when_nothing_settles_it(cell, separator):
    with pytest.raises(BadFile, match="--decimal"):
        read([cell], separator=separator)
    mark = cell[1]
    other = ",.".replace(mark, "")
    assert read([cell], separator=separator, decimal=mark) == [1.234]
    assert read([cell], separator=separator, decimal=other) == [1234]
    assert read([cell], separator=separator, beside=[f"0{other}5"]) == [1234]


@pytest.mark.parametrize("odd", ["about 12", "12 lb", "inf", "1,2,3", "5-3", "1.2k"])
def test_a_typo_among_numbers_is_named(odd):
    with pytest.raises(BadFile, match=r"is not a number.*--category") as error:
        read([*map(str, range(20)), odd])
    assert error.value.line == 20


@pytest.mark.parametrize("cells", [["$5", "$6", "€5"], ["5%", "6%", "0.07"], ["5 kg", "6 kg", "700 g"]])
def test_mixed_units_are_refused(cells):
    with pytest.raises(BadFile, match="is not a number in"):
        read(cells, "number")


@pytest.mark.parametrize(
    "cell",
    [
        "2024-03-04",
        "2024/3/4",
        "4.3.2024",
        "04.03.24",
        "4 Mar 2024",
        "04-MAR-24",
        "Monday, March 4th, 2024",
        "2024年3月4日",
        "2024-03-04T00:00:00.000Z",
        "2024-03-04 05:30+05:30",
        "Mar 3, 2024 7:00 PM -0500",
        "4 March 2024 12:00 am",
    ],
)
def test_date_spellings(cell):
    assert read([cell]) == [datetime(2024, 3, 4)]


def test_numbers_are_dates_only_where_dates_are_expected():
    assert read(["45355", "20240304"], "date") == [datetime(2024, 3, 4)] * 2
    assert read(["45355", "20240304"]) == [45355, 20240304]


@pytest.mark.parametrize("cell", ["2023-02-29", "31/31/2024", "2024-03-04 25:00", "soon", "1709510400"])
def test_an_impossible_date_is_named(cell):
    with pytest.raises(BadFile, match="is not a date"):
        read(["2024-03-04", cell], "date")


def test_day_and_month_are_settled_by_any_date_in_the_file():
    assert read(["03/04/2024"], beside=["25/12/2023"]) == [datetime(2024, 4, 3)]
    assert read(["03/03/2024"]) == [datetime(2024, 3, 3)]
    with pytest.raises(BadFile, match="both ways"):
        read(["03/04/2024", "13/04/2024", "04/13/2024"])


@seeded
@given(st.lists(st.integers(-(10**12), 10**12), min_size=1, max_size=5), st.sampled_from([",.", ".,", " ,"]))
def test_any_amount_reads_back(cents, marks):
    cells = [f"{amount / 100:,.2f}".translate(str.maketrans(",.", marks)) for amount in cents]
    assert read(cells, separator=";") == [amount / 100 for amount in cents]


@seeded
@given(
    st.datetimes(datetime(1900, 1, 1), datetime(2200, 1, 1)),
    st.sampled_from(["%Y-%m-%dT%H:%M:%S.%f", "%d/%m/%Y %I:%M:%S.%f %p", "%a %d %b %Y %H:%M:%S.%f"]),
)
def test_any_moment_reads_back(moment, spelling):
    assert read([moment.strftime(spelling)], dates="dmy") == [moment]
