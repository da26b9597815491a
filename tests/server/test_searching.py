from urllib.parse import urlencode

import numpy as np
import pytest

import nearkin
from nearkin.server import calls, searching

QUERIES = np.random.default_rng(2).normal(size=(40, 4))
ONE = QUERIES[0].tolist()


def ids_in(reply):
    return [[match["id"] for match in matches] for matches in reply["matches"]]


@pytest.mark.parametrize("k", [3, 300, 400])
def test_matches_are_the_nearest_rows(documents, files, k):
    index = nearkin.load(files / "documents")
    distances = np.linalg.norm(QUERIES[:, None] - index.vectors(index.ids), axis=2)
    reply = documents.post("/search", {"queries": QUERIES.tolist(), "k": k}).ok()
    assert ids_in(reply) == index.ids[distances.argsort()[:, :k]].tolist()
    found = [[match["distance"] for match in matches] for matches in reply["matches"]]
    np.testing.assert_allclose(found, np.sort(distances)[:, :k], rtol=1e-12)
    last = reply["matches"][-1][-1]
    stored = index.metadata(last["id"])
    assert last["metadata"] == stored | {"added": stored["added"].isoformat()}


def test_one_query_and_csv_give_the_same(documents):
    expected = documents.post("/search", {"queries": [ONE]}).ok()
    assert len(expected["matches"][0]) == 10
    assert documents.post("/search", {"query": ONE}).ok() == expected
    assert documents.send("/search", "\ufeff" + ", ".join(map(repr, ONE)) + "\r\n\r\n").ok() == expected


def test_filters_in_json_and_in_the_query_string(documents, files):
    where = {"language": ["en", None], "year": {">=": 2010}, "added": {"<": "2024-06-01"}}
    expected = [nearkin.load(files / "documents").search(ONE, where=where)[1].tolist()]
    assert ids_in(documents.post("/search", {"query": ONE, "where": where}).ok()) == expected
    conditions = ["language=en", "language=", "Year>=2010", "added<2024-06-01"]
    path = "/search?" + urlencode({"where": conditions}, doseq=True)
    assert ids_in(documents.post(path, {"query": ONE}).ok()) == expected
    assert documents.post("/search", {"query": ONE, "where": {"year": 1}}).ok() == {"matches": [[]]}


def test_a_radius_keeps_the_near_matches(documents):
    body = {"queries": QUERIES.tolist()}
    every = documents.post("/search", body).ok()["matches"]
    radius = every[0][4]["distance"]
    near = documents.post("/search", body | {"radius": radius}).ok()["matches"]
    assert near == [[match for match in matches if match["distance"] <= radius] for matches in every]


def test_metadata_can_be_chosen(documents):
    def first(show):
        return documents.post("/search", {"query": ONE, "show": show}).ok()["matches"][0][0]

    assert list(first(["year"])["metadata"]) == ["year"]
    assert list(first([])) == ["id", "distance"]


def test_hidden_metadata_can_be_neither_shown_nor_probed(serve, files):
    client = serve(files / "documents", hide=["year"])
    for reply in client.post("/search", {"query": ONE}), client.get("/"):
        assert b"language" in reply.body and b"year" not in reply.body
    for option in {"show": ["year"]}, {"where": {"year": 2020}}, {"where": ["year>2020"]}:
        assert "no column called 'year'" in client.post("/search", {"query": ONE, **option}).refused()


def test_an_empty_index_is_served(serve, tmp_path):
    nearkin.Index(np.empty((0, 4))).save(tmp_path / "empty")
    assert serve(tmp_path / "empty").post("/search", {"query": ONE}).ok() == {"matches": [[]]}


def test_an_approximate_index_takes_an_effort(serve, tmp_path):
    rows = np.random.default_rng(0).normal(size=(2000, 16)).astype(np.float32)
    index = nearkin.Index(rows, algorithm="ivf")
    index.save(tmp_path / "lists")
    client = serve(tmp_path / "lists")
    hasty, usual = (
        ids_in(client.post("/search", {"queries": rows[:20].tolist(), "effort": effort}).ok())
        for effort in (1, None)
    )
    assert hasty == index.search(rows[:20], effort=1)[1].tolist() != usual
    assert client.get("/").ok()["recall"] == 0.95


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ({"queries": [ONE, [1, 2, 3]]}, "queries[1] has 3 values, but the index holds vectors of 4"),
        ({"queries": [ONE, [1, 2, "3", 4]]}, 'queries[1][2] must be a finite number, not "3"'),
        ({"query": [1, float("nan"), 3, 4]}, "query[1] must be a finite number, not NaN"),
        ({"query": [1, 10**400, 3, 4]}, "query[1] must be a finite number"),
        ({"queries": ONE}, "queries[0] must be a list of numbers"),
        ({"queries": []}, "queries is empty"),
        ({"query": "a question"}, "query is text, but this index was made from vectors"),
        ({"vector": ONE}, '"query"'),
        ({"query": ONE, "k": 0}, "option 'k' should be greater than or equal to 1"),
        ({"query": ONE, "k": True}, "option 'k'"),
        ({"query": ONE, "k": 401}, "option 'k' is over the limit of 400"),
        ({"query": ONE, "where": {"yeer": 1}}, "Is 'year' meant"),
        ({"query": ONE, "where": {"year": "soon"}}, "where['year'] gives text"),
        ({"query": ONE, "where": 3}, "option 'where'"),
    ],
)
def test_bad_json_names_the_field(documents, body, named):
    assert named in documents.post("/search", body).refused()


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("a,b,c,d\n1,2,3,4\n", 'line 1, column 1: "a" is not a finite number. Leave out any header.'),
        ("1,2,3,4\n\n1,2,,4\n", 'line 3, column 3: "" is not'),
        ("1,2,3,4\n1,inf,3,4\n", "line 2, column 2"),
        ("1;2;3;4\n", "line 1 has 1 comma-separated values, but the index holds vectors of 4"),
        ("\n", "no queries"),
    ],
)
def test_bad_csv_names_the_place(documents, text, named):
    assert named in documents.send("/search", text).refused()


def test_too_much_is_refused(documents, monkeypatch):
    assert "queries: the limit is 5,000" in documents.post("/search", {"queries": [0] * 5001}).refused(413)
    assert "queries: the limit is 5,000" in documents.send("/search", "1,2,3,4\n" * 5001).refused(413)
    assert "queries times k" in documents.post("/search", {"queries": [0] * 4000, "k": 300}).refused(413)
    monkeypatch.setattr(calls, "MOST_REPLY_BYTES", 500)
    assert "bytes in the reply" in documents.post("/search", {"query": ONE}).refused(413)


class LetterCounts:
    """Stands in for a sentence model, which tests/test_text.py covers."""

    @classmethod
    def of(cls, index, model):
        return cls()

    def questions(self, texts):
        return np.array([[text.count(letter) for letter in "abc"] for text in texts], np.float32)


def test_texts_are_embedded(serve, tmp_path, monkeypatch):
    monkeypatch.setattr(searching, "Embedder", LetterCounts)
    monkeypatch.setattr(searching, "has_text", lambda index: True)
    nearkin.Index(np.eye(3), "cosine", ids=["a", "b", "c"]).save(tmp_path / "letters")
    client = serve(tmp_path / "letters")
    assert ids_in(client.post("/search", {"queries": ["bob", "cocoa"], "k": 1}).ok()) == [["b"], ["c"]]
    assert "queries[1] is blank" in client.post("/search", {"queries": ["a", " "]}).refused()
    assert "characters" in client.post("/search", {"query": "a" * 1_000_001}).refused(413)
