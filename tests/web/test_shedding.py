"""A daemon whose queue is full, seen through a bare socket."""

import json
import re
import socket

import pytest

from tests.support.daemon import PATIENCE, Daemon, write_project

CONFIG = """
server = { max_running = 1, max_queued = 1, allowed_origins = ["https://shop.example"] }
agents.slow = { model = "openai-chat:scripted" }
"""
FIRST = {"prompt": "sleep 600", "mode": "background"}
HEALTH = b"GET /healthz HTTP/1.1\r\n\r\n"


@pytest.fixture(scope="module")
def full(tmp_path_factory, llm):
    with Daemon(write_project(tmp_path_factory.mktemp("full"), CONFIG), llm=llm) as daemon:
        ids = [daemon.run("slow", **FIRST, idempotency_key=key).json()["id"] for key in "ab"]
        yield daemon
        for run_id in ids:
            daemon.client.post(f"/v1/runs/{run_id}/cancel")


def start(body=b'{"prompt": "hi"}', *headers, path=b"/v1/agents/slow/runs", version=b"1.1"):
    lines = [b"POST %s HTTP/%s" % (path, version), b"content-length: %d" % len(body), *headers]
    return b"\r\n".join([*lines, b"", body])


def statuses(daemon, *pieces):
    """The answers to these, on a connection that must then still serve a last request."""
    with socket.create_connection(("127.0.0.1", daemon.port), PATIENCE) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for piece in (*pieces, b"GET /last HTTP/1.1\r\nconnection: close\r\n\r\n"):
            connection.sendall(piece)
        *answers, last = map(int, re.findall(rb"HTTP/1.1 (\d{3}) ", connection.makefile("rb").read()))
    assert last == 404
    return answers


def test_the_quick_refusal_is_the_same_as_the_usual_one(full):
    quick = full.client.post("/v1/agents/slow/runs", content="not even read")
    usual = full.run("slow", "hi", idempotency_key="new")
    assert (quick.status_code, quick.json()) == (429, usual.json())
    assert {**quick.headers, "date": "", "vary": ""} == {**usual.headers, "date": "", "vary": ""}
    assert "date" in quick.headers


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        ([start() * 3], [429, 429, 429]),
        ([start() + HEALTH + start() + HEALTH], [429, 200, 429, 200]),
        ([bytes([byte]) for byte in start()], [429]),
        ([start(b"")], [429]),
        ([start(HEALTH)], [429]),
        (
            [b"POST /v1/agents/slow/runs HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\n\r\n"],
            [429],
        ),
        ([start(json.dumps({"prompt": "x" * 500_000}).encode())], [429]),
        ([start(b"x" * 500_000)], [400]),
        ([start(json.dumps(FIRST | {"idempotency_key": "a"}).encode())], [202]),
        ([start(json.dumps(FIRST).encode(), b"Idempotency-Key: a")], [202]),
        ([start(path=b"/v1/agents/slow/runs/more")], [404]),
        ([start(path=b"/v1/agents/slow?to=/runs")], [404]),
    ],
    ids=[
        "three",
        "mixed",
        "bytewise",
        "empty",
        "smuggled",
        "chunked",
        "long",
        "bad",
        "key",
        "header",
        "path",
        "query",
    ],
)
def test_each_request_gets_one_answer_in_order(full, pieces, expected):
    assert statuses(full, *pieces) == expected


@pytest.mark.parametrize("sent", [start(version=b"1.0"), start(b'{"prompt": "hi"}', b"Connection: close")])
def test_a_connection_that_is_not_kept_is_closed(full, sent):
    with socket.create_connection(("127.0.0.1", full.port), PATIENCE) as connection:
        connection.sendall(sent)
        assert connection.makefile("rb").read().startswith(b"HTTP/1.1 429 ")


def test_a_page_can_read_its_refusal(full):
    origin = {"Origin": "https://shop.example"}
    refused = full.client.post("/v1/agents/slow/runs", json={"prompt": "hi"}, headers=origin)
    assert (refused.status_code, refused.headers["access-control-allow-origin"]) == (429, origin["Origin"])
