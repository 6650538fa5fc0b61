import json
from contextlib import contextmanager

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.support.desk import key


class Socket:
    def __init__(self, connection):
        self.connection = connection

    def next(self):
        return json.loads(self.connection.recv(60))

    def ask(self, **message):
        self.connection.send(json.dumps(message))
        return self.next()


@contextmanager
def opened(daemon, headers, **options):
    with connect(
        f"ws://127.0.0.1:{daemon.port}/ws", additional_headers=headers, proxy=None, **options
    ) as connection:
        yield Socket(connection)


def shout(daemon, **fields):
    assert daemon.client.post("/shout", json=fields, headers=key("shop")).status_code == 200


def test_the_handshake_checks_the_key_and_the_origin(keyed, keyless):
    foreign = {"Origin": "http://evil.example"}
    cookie = {
        "Cookie": keyed.client.post("/session", headers=key("shop")).headers["set-cookie"].partition(";")[0]
    }
    keyed.client.cookies.clear()
    for daemon, headers, status in (
        (keyed, {}, 401),
        (keyed, key("root") | foreign, 403),
        (keyed, cookie | foreign, 403),
        (keyed, cookie, 403),
        (keyless, foreign, 403),
    ):
        with pytest.raises(InvalidStatus) as refused, opened(daemon, headers):
            pass
        assert refused.value.response.status_code == status
    with opened(keyed, cookie | {"Origin": keyed.url}) as socket:
        assert socket.ask(id=1, request="order", fields={"number": "1"})["response"]["caller"] == "shop"


def test_any_api_request_is_served(keyed):
    with opened(keyed, key("root")) as socket:
        assert socket.ask(id="a", request="agent-inspector-stats", fields={})["response"]["evicted_runs"] == 0
        answer = socket.ask(id=2, request="run-start", fields={"agent": "public", "prompt": "hi"})
        assert (answer["id"], answer["response"]["status"]) == (2, "succeeded")


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        ({"request": "agent-inspector-stats"}, "missing-scope"),
        ({"subscribe": "agent-action"}, "missing-scope"),
        ({"subscribe": "approval-requested"}, "missing-scope"),
        ({"request": "shouted"}, "unknown-resource"),
        ({"subscribe": "shout"}, "unknown-resource"),
        ({"request": "order", "fields": {"number": "1", "_caller": {}}}, "unknown-field"),
        ({"request": "run-start", "fields": {"agent": "limited", "prompt": "hi"}}, "unknown-agent"),
        ({"subscribe": "shouted", "where": {"topc": "a"}}, "unknown-field"),
        ({"subscribe": "shouted", "where": {"number": "a"}}, "invalid"),
        ({"request": "refuse", "fields": {"error": "Conflict"}}, "conflict"),
        ({"request": 5}, "invalid"),
        ({}, "invalid"),
    ],
)
def test_a_bad_message_gets_an_error_and_the_socket_lives_on(keyed, message, kind):
    with opened(keyed, key("shop")) as socket:
        answer = socket.ask(id=1, **message)
        assert (answer["id"], answer["error"]["kind"]) == (1, kind)
        socket.connection.send("{")
        assert socket.next()["error"]["kind"] == "unreadable"
        assert "response" in socket.ask(id=2, request="agents")


def test_a_subscription_is_filtered_and_ends_when_told(keyed):
    with opened(keyed, key("shop")) as socket:
        assert socket.ask(id=7, subscribe="shouted", where={"topic": "mine"}) == {"id": 7, "subscribed": True}
        shout(keyed, topic="other")
        shout(keyed, topic="mine")
        assert socket.next() == {"id": 7, "event": {"topic": "mine", "number": 0, "padding": ""}}
        socket.connection.send(json.dumps({"id": 7, "unsubscribe": True}))
        assert socket.ask(id=8, request="shout", fields={"topic": "mine"})["id"] == 8
        assert socket.ask(id=9, request="agents")["id"] == 9


def test_a_key_hears_only_of_its_own_runs(keyed):
    with opened(keyed, key("shop")) as socket:
        socket.ask(id=1, subscribe="run-finished")
        keyed.run("public", "hi", headers=key("root"))
        run = keyed.run("public", "PRIVATE", headers=key("shop")).json()
        event = socket.next()["event"]
    assert (event["run_id"], event["status"], "PRIVATE" in repr(event)) == (run["id"], "succeeded", False)


def test_a_client_that_stops_reading_slows_nobody_and_is_told_what_it_lost(keyed):
    with opened(keyed, key("shop"), max_queue=1) as stalled, opened(keyed, key("shop")) as reading:
        stalled.ask(id=1, subscribe="shouted", where={"topic": "flood"})
        reading.ask(id=1, subscribe="shouted", where={"topic": "flood", "number": 0})
        for _ in range(12):
            shout(keyed, topic="flood", times=500, size=10_000)
            assert reading.next()["event"]["number"] == 0
        received = lost = 0
        while received + lost < 6000:
            message = stalled.next()
            received, lost = received + ("event" in message), lost + message.get("lost", 0)
    assert (received + lost, lost > 0) == (6000, True)
