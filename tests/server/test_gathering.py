"""Single rows that are answered together get the replies that they would get alone."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from serving import as_call, gathered

import nearkin
from nearkin.server.options import Policy
from nearkin.server.services import open_service

ROW = {"income": 2500, "home": "rent", "since": "2022-03-04"}


@pytest.fixture(scope="module")
def actions(files):
    services = {path.name: open_service(path, nearkin.load, Policy(100, 100)) for path in files.iterdir()}
    return {name: next(iter(service.actions.values())) for name, service in services.items()}


def test_rows_with_their_own_options_and_ids(actions, customers):
    bodies = [{"rows": [row], "level": [0.5, 0.9][at % 2]} for at, row in enumerate(customers[200:])]
    calls = [*map(as_call, [*bodies, ROW, [ROW | {"customer": 7}]]), as_call(ROW, level="0.6")]
    assert all(gathered(actions["loans"], calls))
    assert sum(gathered(actions["limits"], calls)) > 25


def test_a_notice_never_reaches_another_caller(actions):
    rows = [ROW, ROW | {"home": "boat"}, ROW | {"home": "van"}, ROW | {"income": None}, ROW]
    assert gathered(actions["loans"], list(map(as_call, rows))) == [True, False, False, False, True]
    assert gathered(actions["loans"], [as_call(rows[1])]) == [True]
    # Only a batch can show that a column's unit has changed.
    assert gathered(actions["loans"], [as_call(ROW | {"income": 2.5})] * 6) == [False] * 6


@pytest.mark.parametrize("odd", [{}, [ROW, ROW], ROW | {"customer": []}, {"rows": [ROW], "level": 2}])
def test_what_is_declined_leaves_the_others_together(actions, odd):
    assert gathered(actions["loans"], list(map(as_call, [ROW, odd, ROW]))) == [True, False, True]


def test_a_bad_cell_fails_only_its_own_request(loans):
    rows = [ROW | {"income": "lots" if at % 5 == 0 else 2000 + at} for at in range(60)]
    with ThreadPoolExecutor(12) as pool:
        answers = list(pool.map(lambda row: loans.post("/predict", row), rows))
    assert [answer.body for answer in answers] == [loans.post("/predict", row).body for row in rows]
    assert [answer.status for answer in answers] == [422, 200, 200, 200, 200] * 12


CELLS = {
    "customer": ["007", "", "1.50", " a"],
    "income": ["2500", "2.500", "-0.5", "007", "", "1e3", "$5", "NA"],
    "home": ["rent", "None", "", '"rent"', "a;b", "rent ", "1.0"],
    "since": ["2021-03-04", "2021-02-30", "", "4/3/2021", "2021-03-04T10:00+02:00"],
}


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.fixed_dictionaries({name: st.sampled_from(cells) for name, cells in CELLS.items()}))
def test_one_line_of_csv_is_read_as_the_full_reader_reads_it(actions, row):
    gathered(actions["loans"], [as_call(f"{','.join(row)}\r\n{','.join(row.values())}\r\n")])


def test_plain_csv_is_gathered(actions):
    text = "since,customer,income,home\n2022-03-04,007,2.500,owner\n"
    assert gathered(actions["loans"], [as_call(text), as_call(text, decimal=",")]) == [True, False]


def test_searches(actions):
    queries = np.random.default_rng(0).normal(size=(12, 4)).tolist()
    options = [{}, {"k": 3}, {"where": {"language": "en"}}, {"radius": 0.7, "show": ["year"]}]
    calls = [as_call({"query": query} | options[at % 4]) for at, query in enumerate(queries)]
    calls += [as_call(json.dumps(queries[0])[1:-1], k="2"), as_call({"queries": queries[:1]})]
    odd = [{"query": [1]}, {"queries": queries}, {"query": queries[0], "k": 101}, "1,2,3,4\n1,2,3,4"]
    assert gathered(actions["documents"], [*calls, *map(as_call, odd)]) == [True] * 14 + [False] * 4
