"""Users' events over HTTP, and what bad requests get."""

import socket
import subprocess

import pytest

RUNS = "/v1/agents/public/runs"


def test_fields_come_from_the_path_and_the_body_and_may_be_pydantic_models(keyless):
    response = keyless.client.post("/orders/7", json={"address": {"city": "Brno"}, "note": "é"})
    assert response.json() == {
        "fields": {"number": 7, "note": "é"},
        "caller": "default",
        "address": {"city": "Brno", "floor": 0},
    }


def test_a_get_takes_its_fields_from_the_query(keyless):
    fields = keyless.client.get("/orders/007?tags=a&tags=b&paid=true&since=2030-01-01T10:00:00+02:00").json()[
        "fields"
    ]
    assert fields == {"number": "007", "tags": ["a", "b"], "paid": True, "since": "2030-01-01T10:00:00+02:00"}


def test_a_fixed_path_wins_over_a_parameter(keyless):
    assert keyless.client.get("/orders/latest").json()["caller"] == "latest"


@pytest.mark.parametrize(
    ("error", "status"),
    [
        ("BadRequest", 400),
        ("Forbidden", 403),
        ("NotFound", 404),
        ("Conflict", 409),
        ("Invalid", 422),
        ("Overloaded", 429),
        ("Unavailable", 503),
    ],
)
def test_a_handler_picks_the_status_by_raising(keyless, error, status):
    response = keyless.client.post(f"/refuse/{error}")
    assert (response.status_code, response.json()["error"]["message"]) == (status, "As asked.")
    assert ("retry-after" in response.headers) == (status in (429, 503))


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "message"),
    [
        ("POST", RUNS, b"{", 400, "not valid JSON"),
        ("POST", RUNS, b"prompt=hi", 400, "not valid JSON"),
        ("POST", RUNS, b'{"prompt": "\xff"}', 400, "UTF-8"),
        ("POST", RUNS, b'{"prompt": "\\ud800"}', 400, "surrogate"),
        ("POST", RUNS, b'{"metadata": {"a": ' + b"[" * 70 + b"]" * 70 + b"}}", 400, "nested"),
        ("POST", RUNS, b"[" * 90_000, 400, "nested"),
        ("POST", RUNS, b"[]", 422, "JSON object"),
        ("POST", RUNS, b"", 422, "prompt"),
        ("POST", RUNS, b'{"prompt": 1}', 422, "prompt"),
        ("POST", RUNS, b'{"promt": "hi"}', 422, "Did you mean 'prompt'?"),
        ("POST", RUNS, b'{"prompt": "hi", "mode": "soon"}', 422, "mode"),
        ("POST", RUNS, b'{"prompt": "hi", "agent": "hidden"}', 422, "differs"),
        ("POST", RUNS, b'{"prompt": "hi", "_caller": {"name": "root", "scopes": []}}', 422, "_caller"),
        ("POST", RUNS, b'{"prompt": "hi", "_id": "6ba7b810-9dad-11d1-80b4-00c04fd430c8"}', 422, "_id"),
        ("POST", "/orders/x", b'{"address": {"city": "a"}}', 422, "number"),
        ("POST", "/orders/1", b'{"address": {}}', 422, "city: Field required"),
        ("GET", "/orders/1?paid=perhaps", b"", 422, "paid"),
        ("GET", "/orders/1?paid=true&paid=false", b"", 422, "more than once"),
        ("GET", "/orders/1?payd=true", b"", 422, "Did you mean 'paid'?"),
        ("POST", "/v1/agents/publik/runs", b'{"prompt": "hi"}', 404, "Did you mean 'public'?"),
        ("GET", "/internal", b"", 404, "no such route"),
        ("POST", "/shouted", b"{}", 404, "no such route"),
        ("GET", RUNS, b"", 405, "POST"),
    ],
    ids=lambda value: value[:30] if isinstance(value, bytes) else None,
)
def test_a_bad_request_gets_a_kind_and_a_message(keyless, method, path, body, status, message):
    response = keyless.client.request(method, path, content=body)
    assert (response.status_code, set(response.json()["error"])) == (status, {"kind", "message"})
    assert message in response.json()["error"]["message"]


def test_curl_works_without_a_content_type_and_with_a_bom(keyless):
    for body in ('{"prompt":"hi"}', '\ufeff{"prompt":"hi"}\r\n'):
        command = ["curl", "--fail", "--silent", "--noproxy", "*", "-d", body, keyless.url + RUNS]
        assert b'"succeeded"' in subprocess.run(command, capture_output=True, check=True).stdout


@pytest.mark.parametrize(
    "start",
    [b"Content-Length: 9000000000\r\n\r\n{", b"Transfer-Encoding: chunked\r\n\r\nfffff\r\n" + b" " * 100_001],
    ids=["declared", "chunked"],
)
def test_an_oversized_body_is_refused_before_it_ends(keyless, start):
    with socket.create_connection(("127.0.0.1", keyless.port), 60) as connection:
        connection.sendall(f"POST {RUNS} HTTP/1.1\r\nHost: localhost\r\n".encode() + start)
        assert connection.recv(99).startswith(b"HTTP/1.1 413")


def test_endless_headers_are_refused(keyless):
    with (
        socket.create_connection(("127.0.0.1", keyless.port), 60) as connection,
        pytest.raises(ConnectionError),
    ):
        connection.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nX: ")
        for _ in range(2000):
            connection.sendall(b"x" * 65536)
