"""Servers on loopback, and a client that talks to them over a real socket."""

import http.client
import json
import re
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from nearkin.server.access import Access
from nearkin.server.calls import MEBIBYTE, Call, MediaType
from nearkin.server.lanes import together
from nearkin.server.running import Server

PATIENCE = 300  # seconds; a first answer may wait for kernels to compile on a busy machine


class Answer(NamedTuple):
    status: int
    headers: Any
    body: bytes

    @property
    def json(self):
        return json.loads(self.body, parse_constant=_not_json)

    def ok(self):
        assert self.status == 200, self.body
        return self.json

    def refused(self, status=422):
        assert self.status == status, self.body
        return self.json["detail"]


def _not_json(word):
    raise AssertionError(f"a reply holds {word}, which is not JSON")


class Client:
    def __init__(self, url, reports=()):
        self.port, self.reports = urlsplit(url).port, reports

    def connect(self):
        return closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE))

    def ask(self, method, path, body=None, **headers):
        with self.connect() as connection:
            connection.request(method, path, body, {key.replace("_", "-"): headers[key] for key in headers})
            return answer_on(connection)

    def get(self, path, **headers):
        return self.ask("GET", path, **headers)

    def post(self, path, data, **headers):
        return self.send(path, json.dumps(data), "application/json", **headers)

    def send(self, path, body, content_type="text/csv", **headers):
        body = body.encode() if isinstance(body, str) else body
        return self.ask("POST", path, body, Content_Type=content_type, **headers)


def answer_on(connection):
    response = connection.getresponse()
    return Answer(response.status, response.headers, response.read())


@contextmanager
def serving(path, open_service, access=None):
    reports = []
    server = Server(path, open_service, access or Access.of(), 0, MEBIBYTE, reports.append)
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        yield Client(server.url, reports)
    finally:
        server.stop()
        thread.join()


@contextmanager
def command(*arguments):
    """Start a serving command on a free port. Yields its process and a client."""
    line = [sys.executable, "-m", "nearkin", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
        try:
            greeting = process.stderr.readline()
            url = re.search(r"http://127\.0\.0\.1:\d+", greeting)
            assert url, greeting
            yield process, Client(url[0])
        finally:
            process.kill()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def as_call(data, accept="", **query):
    """Text is sent as CSV, and anything else as JSON."""
    body, name = (data, "text/csv") if isinstance(data, str) else (json.dumps(data), "application/json")
    return Call(body.encode(), MediaType.of(name), accept, list(query.items()))


def gathered(action, calls):
    """Which calls are answered together, having checked that each of those gets its own reply."""
    replies = together([(action.gathering, call) for call in calls])
    for call, reply in zip(calls, replies, strict=True):
        assert reply is None or reply == action.alone(call)
    return [reply is not None for reply in replies]
