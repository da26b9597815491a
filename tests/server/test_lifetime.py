"""Switching to a new file, and stopping."""

import gc
import shutil
import signal
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from serving import answer_on, command, wait_until

import nearkin
from nearkin.cli import run
from nearkin.storage import reading

ROW = {"income": 2500, "home": "rent", "since": "2022-03-04"}
QUERY = {"query": [1, 2, 3, 4], "k": 1}


def nearest(client):
    return client.post("/search", QUERY).ok()["matches"][0][0]["id"]


@pytest.fixture
def path(files, tmp_path):
    return shutil.copyfile(files / "documents", tmp_path / "documents")


def test_a_removed_case_stops_showing_and_no_request_fails(serve, files, tmp_path):
    shutil.copy(files / "loans", path := tmp_path / "loans")
    client, done = serve(path), threading.Event()

    def heaviest():
        return client.post("/explain", ROW).ok()["explanations"][0]["cases"][0]["id"]

    def keep_asking():
        count = 0
        while not done.wait(0.002):
            count += len(client.post("/predict", ROW).ok()["predictions"])
        return count

    with ThreadPoolExecutor(2) as pool:
        askers = [pool.submit(keep_asking) for _ in range(2)]
        try:
            for _ in range(3):
                case = heaviest()
                assert run(["remove", str(path), case]) == 0
                wait_until(lambda case=case: heaviest() != case)
        finally:
            done.set()
    assert all(asker.result() for asker in askers)
    assert client.get("/").ok()["rows"] == 197
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("is_mapped", [False, True])
@pytest.mark.parametrize("damage", ["cut short", "one byte", "deleted"])
def test_a_damaged_replacement_leaves_the_old_one_serving(serve, path, damage, is_mapped, monkeypatch):
    if is_mapped:
        monkeypatch.setattr(reading, "SMALL_FILE_BYTES", 0)
    client, sound = serve(path), path.read_bytes()
    expected = client.post("/search", QUERY | {"k": 300}).ok()
    if damage == "deleted":
        path.unlink()
    else:  # in place, as `cp` writes
        path.write_bytes(
            sound[:100] if damage == "cut short" else sound[:99] + bytes([sound[99] ^ 1]) + sound[100:]
        )
    wait_until(lambda: client.get("/health").ok()["stale"])
    assert client.post("/search", QUERY | {"k": 300}).ok() == expected
    assert str(path) in client.reports[-1] and "still being served" in client.reports[-1]

    nearkin.Index([QUERY["query"]], ids=["new"]).save(path)
    wait_until(lambda: not client.get("/health").ok()["stale"])
    assert nearest(client) == "new"


def test_a_replacement_may_be_of_another_kind(serve, path, files):
    client = serve(path)
    nearkin.load(files / "loans").save(path)
    wait_until(lambda: client.post("/predict", ROW).status == 200)
    assert "/search" not in client.get("/openapi.json").ok()["paths"]


def test_the_old_version_leaves_memory(serve, path):
    loaded = []

    def load(path):
        loaded.append(weakref.ref(index := nearkin.load(path)))
        return index

    client = serve(path, load=load)
    client.post("/search", {"query": []}).refused()
    gc.disable()  # a server makes so little garbage that a full collection may never come
    try:
        nearkin.Index(np.ones((1, 4)), ids=["new"]).save(path)
        wait_until(lambda: len(client.reports) == 2)
        assert nearest(client) == "new"
        assert [reference() is None for reference in loaded] == [True, False]
    finally:
        gc.enable()


def test_sigterm_lets_a_request_finish(path, tmp_path):
    (tmp_path / "token").write_text("0123456789abcdef\n")
    headers = {"Content-Type": "text/csv", "Content-Length": "7", "Authorization": "Bearer 0123456789abcdef"}

    def is_closed():
        try:
            return client.get("/health").status != 200
        except ConnectionError:
            return True

    with (
        command("serve", path, "--token-file", tmp_path / "token") as (process, client),
        client.connect() as connection,
    ):
        connection.request("POST", "/search", b"1,2,", headers)
        client.get("/").refused(401)  # by now it has read the other request's headers
        process.send_signal(signal.SIGTERM)
        wait_until(is_closed)
        connection.send(b"3,4")
        assert len(answer_on(connection).ok()["matches"][0]) == 10
        assert process.wait(60) == 0 and not process.stderr.read()
