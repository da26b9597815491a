import io
import json
import re
import signal
import socket
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import csr_matrix
from scipy.spatial.distance import cdist
from serving import as_call, command, gathered, serving

from nearkin.cli import run
from nearkin.sagemaker.invocations import JSON_LINES, open_service
from nearkin.sagemaker.recordio import RECORDIO, framed
from nearkin.server.access import Access

JSON = "application/json"
RANDOM = np.random.default_rng(0)
ROWS, LABELS = RANDOM.normal(size=(200, 3)), RANDOM.integers(2, size=200) * 1.0
QUERIES = np.array([[0, 0, 0], [1, 0, -2], [0, 2, 1], [-1, -1, 0]])
NEAREST = cdist(QUERIES, ROWS).argsort()[:, :5]
EXPECTED = {
    "predicted_label": LABELS[NEAREST].mean(axis=1).round(),
    "distances": np.sort(cdist(QUERIES, ROWS))[:, :5],
    "labels": LABELS[NEAREST],
}
DENSE = [{"features": row} for row in QUERIES.tolist()]
NESTED = [{"data": {"features": {"values": row}}} for row in QUERIES.tolist()]
SPARSE = [
    {"data": {"features": {"keys": row.indices.tolist(), "shape": [3], "values": row.data.tolist()}}}
    for row in csr_matrix(QUERIES)
]


@pytest.fixture(scope="module")
def trained(new_job):
    job = new_job()
    job.write_csv("train/rows", ROWS, LABELS)
    assert job.train(feature_dim=3) == 0
    return job


@pytest.fixture(scope="module")
def endpoint(trained):
    with serving(trained.model_file, open_service) as client:
        yield client


def predict(endpoint, serializer, deserializer, data):
    """What the SDK's Predictor does, with our server in the place of AWS's."""
    body = serializer.serialize(data)
    body = body.read() if hasattr(body, "read") else body
    answer = endpoint.send(
        "/invocations", body, serializer.CONTENT_TYPE, Accept=", ".join(deserializer.ACCEPT)
    )
    assert answer.status == 200, answer.body
    return deserializer.deserialize(io.BytesIO(answer.body), answer.headers["Content-Type"])


@pytest.mark.parametrize(
    ("serializer", "data"),
    [
        ("CSVSerializer", QUERIES),
        ("JSONSerializer", {"instances": DENSE}),
        ("JSONSerializer", {"instances": NESTED}),
        ("JSONSerializer", {"instances": SPARSE}),
        ("JSONLinesSerializer", [DENSE[0], NESTED[1], *SPARSE[2:]]),
        ("RecordSerializer", QUERIES),
        ("RecordSerializer", QUERIES.astype(np.float32)),
        ("RecordSerializer", QUERIES.astype(np.float64)),
    ],
)
@pytest.mark.parametrize("accept", [JSON, JSON_LINES, RECORDIO])
@pytest.mark.parametrize("verbose", [False, True])
def test_every_format_through_the_sdk(endpoint, sdk, serializer, data, accept, verbose):
    kinds = {
        JSON: sdk.JSONDeserializer,
        JSON_LINES: sdk.JSONLinesDeserializer,
        RECORDIO: sdk.RecordDeserializer,
    }
    deserializer = kinds[accept](accept + "; verbose=true" * verbose)
    reply = predict(endpoint, getattr(sdk, serializer)(), deserializer, data)
    if accept == RECORDIO:
        reply = [{key: row.label[key].float32_tensor.values[:] for key in row.label} for row in reply]
    else:
        reply = reply["predictions"] if accept == JSON else reply
        assert {type(row["predicted_label"]) for row in reply} == {float}
    assert set(reply[0]) == (set(EXPECTED) if verbose else {"predicted_label"})
    for key in reply[0]:
        np.testing.assert_allclose(np.ravel([row[key] for row in reply]), EXPECTED[key].ravel(), rtol=1e-7)


def labels_in(answer):
    return [row["predicted_label"] for row in answer.ok()["predictions"]]


def test_sparse_records_with_labels(endpoint, sdk):
    sdk.write_spmatrix_to_sparse_tensor(records := io.BytesIO(), csr_matrix(QUERIES), np.ones(4))
    assert labels_in(endpoint.send("/invocations", records.getvalue(), RECORDIO)) == [
        *EXPECTED["predicted_label"]
    ]


def test_single_rows_together_get_their_own_replies(trained):
    accepts = [JSON, f"{JSON_LINES}; verbose=true", RECORDIO]
    calls = [as_call({"instances": [row]}, accept) for accept in accepts for row in DENSE]
    calls += map(as_call, ["1,2,3\n", "1,2,3\n\n4,5,6", "1,2", ""])
    assert (
        gathered(open_service(trained.model_file).actions["/invocations"], calls) == [True] * 13 + [False] * 3
    )


def test_a_chunked_batch_keeps_its_order(endpoint):
    chunks = iter([b"9,0,0,0\n9,1,0,-2\n9,0,2,1\n9,-1,-1,0\n" * 1000] * 8)
    answer = endpoint.send("/invocations", chunks, "Text/CSV; label_size=1; encoding=latin-1")
    assert labels_in(answer) == [*EXPECTED["predicted_label"]] * 8000


@pytest.mark.parametrize(
    ("accept", "expected"),
    [
        ("", JSON),
        ("*/*", JSON),
        ("text/csv, application/json", JSON),
        ("*/*, Application/JSONLines", JSON_LINES),
        (f"application/json; q=0.5, {RECORDIO}", RECORDIO),
    ],
)
def test_the_reply_is_of_the_preferred_type(endpoint, accept, expected):
    assert endpoint.send("/invocations", "1,2,3", Accept=accept).headers["Content-Type"] == expected


def test_types_that_it_lacks(endpoint):
    assert "Accept" in endpoint.send("/invocations", "1,2,3", Accept="text/csv").refused(406)
    assert "Content-Type" in endpoint.send("/invocations", "1,2,3", "application/x-npy").refused(415)


def sparse(**tensor):
    return json.dumps({"data": {"features": tensor}})


@pytest.mark.parametrize(
    ("body", "content_type", "named"),
    [
        ("1,2,3\n1,2\n", "text/csv", "line 2 has 2 comma-separated values, but feature_dim is 3"),
        ("1,2,3", "text/csv; label_size=x", "label_size"),
        ("", "text/csv", "no rows"),
        ('{"instances": []}', JSON, "no rows"),
        ("[[1, 2, 3]]", JSON, '"instances"'),
        ('{"instances": [[1, 2, 3]]}', JSON, "instances[0] must be"),
        ('{"instances": [{"features": [1, 2]}]}', JSON, "instances[0] has 2 features, but feature_dim is 3"),
        ('{"instances": [{"features": [1, null, 3]}]}', JSON, "instances[0]: features[1] must be"),
        ('{"features": []}', JSON_LINES, "line 1 has 0 features"),
        (sparse(keys=[3], values=[1]), JSON_LINES, "the keys of line 1"),
        (sparse(keys=[-1], values=[1]), JSON_LINES, "the keys of line 1"),
        (sparse(keys=[[0]], values=[1]), JSON_LINES, "the keys of line 1"),
        (sparse(keys=0, values=[1]), JSON_LINES, "line 1: keys must be a list"),
        (sparse(keys=[0, 1], values=[1]), JSON_LINES, "line 1 has 2 keys, but 1 values"),
        (sparse(keys=[0], values=[1], shape=[10**12]), JSON_LINES, "line 1 has the shape"),
        (b"1,2,3", RECORDIO, "record 0 does not start as RecordIO does"),
        (framed(b""), RECORDIO, "record 0 has no tensor"),
        (framed(b"\xff"), RECORDIO, "record 0 is not a protobuf Record"),
    ],
)
def test_bad_input_names_the_place(endpoint, body, content_type, named):
    assert named in endpoint.send("/invocations", body, content_type).refused()


def test_a_line_that_is_not_json(endpoint):
    assert "line 3" in endpoint.send("/invocations", '{"features": [1,2,3]}\n\n{', JSON_LINES).refused(400)


def test_the_command_serves_on_loopback_until_sigterm(trained):
    with command("sagemaker", "serve", "--root", trained.root) as (process, client):
        ping = client.get("/ping")
        assert (ping.status, ping.body) == (200, b"")
        assert client.get("/execution-parameters").ok()["BatchStrategy"] == "MULTI_RECORD"
        assert labels_in(client.send("/invocations", "0,0,0")) == [EXPECTED["predicted_label"][0]]
        client.get("/ping", Host="example.com").refused(400)
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0


def test_only_the_images_entry_point_opens_every_address(trained, monkeypatch, capsys):
    def refuse(address, family):
        asked.append(address)
        raise PermissionError(1, "this test does not listen")

    asked, root = [], ["--root", str(trained.root)]
    monkeypatch.setattr(socket, "create_server", refuse)
    monkeypatch.delenv("SAGEMAKER_BIND_TO_PORT", raising=False)
    dockerfile = (Path(__file__).parents[2] / "Dockerfile").read_text()
    program, *entry = json.loads(re.search(r"(?m)^ENTRYPOINT (.*)", dockerfile)[1])
    assert program == "nearkin" and run([*entry, "train", *root]) == 0
    assert run(["sagemaker", "serve", *root]) == run([*entry, "serve", *root]) == 2
    assert asked == [("127.0.0.1", 8080), ("0.0.0.0", 8080)]
    Access.behind_a_platform().check_host("algo-1:8080")
    Access.behind_a_platform().check_token("")


def test_serving_before_training(job, capsys):
    assert run(["sagemaker", "serve", "--root", str(job.root), "--port", "0"]) == 2
    assert "nearkin sagemaker train" in capsys.readouterr().err
