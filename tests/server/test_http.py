"""What holds whatever is served: access, limits, the description, and no 500."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import jsonschema
import pytest
from fastapi.openapi.models import OpenAPI
from hypothesis import given, settings
from hypothesis import strategies as st
from serving import answer_on, serving

from nearkin.cli import run
from nearkin.server.access import Access
from nearkin.server.calls import Action, Refusal, Reply, Service

TOKEN = "0123456789abcdef"
QUERY = {"query": [1, 2, 3, 4]}
ROW = {"income": 2500, "home": "rent", "since": "2022-03-04"}
# Set aside for documentation. They are only parsed here, never listened on or contacted.
ELSEWHERE = ["0.0.0.0", "::", "192.0.2.1", "2001:db8::1"]


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:80", "127.0.0.1:8000", "[::1]:8000"])
def test_this_machines_names_are_accepted(documents, host):
    documents.get("/", Host=host).ok()


@pytest.mark.parametrize("host", ["example.com", "localhost.example.com", "127.0.0.1@example.com", ""])
@pytest.mark.parametrize("path", ["/", "/health", "/search"])
def test_other_names_are_refused(documents, host, path):
    assert documents.post(path, QUERY, Host=host).status == 400


def test_a_proxys_name_can_be_allowed(serve, files):
    client = serve(files / "documents", Access.of(names=["Models.example.com"]))
    client.get("/", Host="models.example.com:443").ok()
    assert "Host header 'example.com'" in client.get("/", Host="example.com").refused(400)


def test_a_token_guards_all_but_the_health_check(serve, files):
    client = serve(files / "documents", Access.of(token=TOKEN))
    assert client.get("/health").ok() == {"status": "ok", "stale": False}
    for path in "/", "/openapi.json", "/nowhere":
        assert client.get(path).headers["WWW-Authenticate"] == "Bearer"
    for wrong in "", TOKEN, f"Basic {TOKEN}", f"Bearer {TOKEN[:-1]}", "Bearer caf\xe9":
        assert "Authorization" in client.post("/search", QUERY, Authorization=wrong).refused(401)
    client.post("/search", QUERY, Authorization=f"bearer {TOKEN}").ok()


@pytest.mark.parametrize("host", ELSEWHERE)
def test_other_addresses_need_a_token(host, files, monkeypatch, capsys):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it tried to listen"))
    monkeypatch.delenv("NEARKIN_TOKEN", raising=False)
    assert run(["serve", str(files / "documents"), "--host", host]) == 2
    assert "NEARKIN_TOKEN" in capsys.readouterr().err
    access = Access.of(host, TOKEN)
    access.check_host("any.example.com")
    with pytest.raises(Refusal):
        access.check_token("")
    assert TOKEN not in repr(access)


@pytest.mark.parametrize("token", ["", "short", "sixteen or more characters"])
def test_a_weak_token_is_refused_even_on_loopback(token):
    with pytest.raises(ValueError, match="16 or more"):
        Access.of(token=token)


def test_mistakes_in_starting_get_one_line(documents, files, tmp_path, capsys):
    (tmp_path / "token").write_text("\n")
    for arguments, named in [
        ([files / "documents", "--port", documents.port], "address already in use"),
        ([files / "documents", "--token-file", tmp_path / "token"], "16 or more"),
        ([files / "documents", "--host", "example.com"], "must be an IP address"),
        ([tmp_path / "token", "--port", 0], "not a nearkin file"),
        ([tmp_path / "none", "--port", 0], "No such file"),
    ]:
        assert run(["serve", *map(str, arguments)]) == 2
        (line,) = capsys.readouterr().err.splitlines()
        assert named in line


def test_wrong_paths_methods_and_types(documents):
    assert "POST /search" in documents.post("/predict", ROW).refused(404)
    wrong_method = documents.get("/search")
    assert (wrong_method.status, wrong_method.headers["Allow"]) == (405, "POST")
    assert "Content-Type" in documents.send("/search", json.dumps(QUERY), "text/plain").refused(415)
    assert "Content-Encoding" in documents.post("/search", QUERY, Content_Encoding="gzip").refused(415)
    assert "line 1 column 11" in documents.send("/search", '{"query": }', "application/json").refused(400)
    documents.send("/search", "[" * 100_000, "application/json").refused(400)
    assert "charset" in documents.send("/search", "1,2,3,4", "text/csv; charset=zip").refused()


def test_a_large_body_is_refused_before_it_is_sent(documents):
    with documents.connect() as connection:
        connection.request("POST", "/search", None, {"Content-Length": str(10**12)})
        assert "limit of 1 MiB" in answer_on(connection).refused(413)


def test_chunked_bodies_are_read_and_counted(documents):
    assert len(documents.send("/search", iter([b"1,2,", b"3,4\n1,2,3,4"])).ok()["matches"]) == 2
    documents.send("/search", iter([b"\n" * 300_000] * 4)).refused(413)


def test_endless_headers_are_refused(documents):
    with suppress(ConnectionError):  # it may hang up before we finish
        assert documents.get("/", Padding="x" * 2_000_000).status in (400, 431)


def test_a_client_that_hangs_up_does_no_harm(documents, caplog):
    with documents.connect() as connection:
        connection.request("POST", "/search", b"1,2", {"Content-Length": "100", "Content-Type": "text/csv"})
    documents.post("/search", QUERY).ok()
    assert not caplog.records


def test_health_and_small_requests_do_not_wait_for_batches(files):
    begun, finish = threading.Semaphore(0), threading.Event()

    def work(call):
        if len(call.body) > 10:
            begun.release()
            finish.wait()
        return Reply(b"{}")

    with serving(files / "documents", lambda path: Service({"/work": Action(work)}, {})) as client:
        with ThreadPoolExecutor(8) as pool:
            batches = [pool.submit(client.send, "/work", bytes(100_000)) for _ in range(8)]
            try:
                assert begun.acquire(timeout=60) and begun.acquire(timeout=60)
                client.get("/health").ok()
                client.send("/work", "small").ok()
                assert not any(batch.done() for batch in batches)
            finally:
                finish.set()
        assert [batch.result().status for batch in batches] == [200] * 8


@pytest.mark.parametrize(
    ("name", "path", "body", "wrong"),
    [
        ("loans", "/predict", {"rows": [ROW | {"customer": 7, "home": "boat"}]}, {"rows": [{"income": 1}]}),
        ("limits", "/predict", {"rows": [ROW], "level": 0.99999}, {"rows": [ROW], "top": 1}),
        ("loans", "/explain", {"rows": [ROW], "hide": ["home"]}, {"rows": [ROW | {"income": True}]}),
        ("limits", "/explain", {"rows": [ROW], "level": 0.99999}, {"rows": []}),
        ("documents", "/search", QUERY | {"k": 400, "where": {"year": 2020}}, {"query": [1, 2, 3]}),
    ],
)
def test_the_description_matches_what_is_served(name, path, body, wrong, request):
    client = request.getfixturevalue(name)
    document = client.get("/openapi.json").ok()
    OpenAPI.model_validate(document)

    def schema_of(part):
        return part["content"]["application/json"]["schema"] | {"components": document["components"]}

    action = document["paths"][path]["post"]
    jsonschema.validate(body, schema_of(action["requestBody"]))
    jsonschema.validate(client.post(path, body).ok(), schema_of(action["responses"]["200"]))
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(wrong, schema_of(action["requestBody"]))
    client.post(path, wrong).refused()


def test_the_description_has_the_columns_and_no_cells(loans):
    reply = loans.get("/openapi.json")
    row = reply.ok()["components"]["schemas"]["Row"]
    assert row["required"] == ["income", "home", "since"] and {"customer", "remark"} < set(row["properties"])
    assert b"owner" not in reply.body
    loans.post("/predict", row["examples"]).ok()
    assert loans.get("/").ok()["columns"] == {"income": "number", "home": "category", "since": "date"}


WORDS = [
    "",
    "en",
    "2024-01-01",
    "9999-12-31T23:59-23:00",
    "1e999",
    "year",
    ">=",
    "!=",
    "year>1",
    "\0",
    "\ud800",
]
SINGLE = st.none() | st.booleans() | st.integers(-(10**25), 10**25) | st.floats() | st.sampled_from(WORDS)
ANYTHING = st.recursive(
    SINGLE,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=2),
    max_leaves=5,
)


def with_some_of(usual, names):
    return st.dictionaries(st.sampled_from(names), ANYTHING, max_size=2).map(lambda odd: usual | odd)


def check_no_500(answer):
    assert answer.status == 200 or 400 <= answer.status < 500, answer.body
    assert answer.json


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    rows=st.lists(with_some_of(ROW, [*ROW, "customer", "remark"]), min_size=1, max_size=2),
    options=st.just({}) | with_some_of({}, ["rows", "level", "top", "hide"]),
    path=st.sampled_from(["/predict", "/explain"]),
    classify=st.booleans(),
)
def test_no_rows_get_a_500(loans, limits, rows, options, path, classify):
    check_no_500((loans if classify else limits).post(path, {"rows": rows} | options))


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    with_some_of(QUERY, ["query", "k", "radius", "where", "show", "effort"])
    | with_some_of({}, ["language", "year", "added"]).map(lambda where: QUERY | {"where": where})
    | st.fixed_dictionaries({"query": st.lists(st.floats(), min_size=4, max_size=4)})
)
def test_no_search_gets_a_500(documents, body):
    check_no_500(documents.post("/search", body))


@settings(derandomize=True, max_examples=80, deadline=None)
@given(st.booleans(), st.text('1,,,;\t\n\r" .-e/é{}', max_size=30))
def test_no_csv_gets_a_500(loans, documents, has_header, text):
    check_no_500(loans.send("/predict", "income,home,since\n" * has_header + text))
    check_no_500(documents.send("/search", text))
