from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice

import pytest

from tests.support.daemon import server_sent_events
from tests.support.desk import call, text_of, unique


def streamed(desk, agent, prompt, **fields):
    body = {"prompt": prompt, "mode": "stream", **fields}
    with desk.client.stream("POST", f"/v1/agents/{agent}/runs", json=body) as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        yield from server_sent_events(response.iter_lines())


def words(count):
    return " ".join(f"w{n}" for n in range(count))


def test_a_stream_tells_each_step_and_ends_with_the_run(desk):
    events = list(streamed(desk, "desk", call("do", name="x") + "\nwords 20\ndrip 0.02"))
    names = [name for _, name, _ in events]
    assert names[:3] == ["status", "tool_call", "tool_result"]
    assert set(names[3:-1]) == {"text"}
    assert events[1][2] == {"id": events[1][2]["id"], "name": "do", "args": {"name": "x"}}
    assert events[2][2] == {"id": events[1][2]["id"], "name": "do", "result": "did x"}
    assert text_of(events) == events[-1][2]["output"] == words(20)
    assert len({event_id for event_id, _, _ in events}) == len(events)


def test_text_goes_out_while_the_model_is_still_writing(desk):
    with closing(streamed(desk, "desk", "words 5000\ndrip 0.05")) as events:
        (_, _, run), (_, name, data) = islice(events, 2)
        assert (name, data["delta"][:2]) == ("text", "w0")
        assert desk.cancel(run["id"]).json()["status"] == "cancelled"


def test_without_stream_mode_each_response_is_one_text(desk):
    run = desk.run("desk", "words 20").json()
    assert [name for _, name, _ in desk.stream(run["id"])] == ["status", "text", "status"]


def test_a_stream_ends_with_the_status_that_pauses_its_run(desk):
    events = list(streamed(desk, "desk", call("native", name=unique())))
    assert [name for _, name, _ in events] == ["status", "tool_call", "approval", "status"]
    assert (events[-1][2]["status"], events[-1][2]["approvals"]) == ("paused", [events[-2][2]])
    with ThreadPoolExecutor() as pool:
        rest = pool.submit(list, desk.stream(events[0][2]["id"], events[-1][0]))
        desk.decide(events[-2][2], False, reason="no")
        assert [data["result"] for _, name, data in rest.result() if name == "tool_result"] == [
            "The tool call was denied. no"
        ]
        assert rest.result()[-1][2]["status"] == "succeeded"


def test_clients_that_join_late_or_rejoin_after_every_event_miss_and_repeat_nothing(desk):
    with closing(streamed(desk, "desk", call("do", name="x") + "\nwords 150\ndrip 0.01")) as events:
        run_id = next(events)[2]["id"]

    def rejoining():
        seen = []
        while not (seen and seen[-1][1] == "status" and seen[-1][2]["finished_at"]):
            with closing(desk.stream(run_id, seen[-1][0] if seen else None)) as events:
                seen.append(next(events))
        return seen

    with ThreadPoolExecutor(8) as pool:
        followers = [pool.submit(rejoining), *(pool.submit(list, desk.stream(run_id)) for _ in range(5))]
        views = [follower.result() for follower in followers] + [list(desk.stream(run_id))]
    for view in views:
        assert text_of(view) == words(150)
        assert [event for event in view if event[1] != "text"] == [e for e in views[-1] if e[1] != "text"]
    for index, (event_id, _, _) in list(enumerate(views[1]))[::10]:
        assert text_of(views[1][: index + 1] + list(desk.stream(run_id, event_id))) == words(150)


@pytest.mark.parametrize("fault", ["cut 1", "flaky 1"])
def test_a_retried_request_never_doubles_its_text(desk, fault):
    events = list(streamed(desk, "desk", f"words 40\n{fault}\n{unique()}"))
    assert text_of(events) == events[-1][2]["output"] == words(40)
    assert text_of(desk.stream(events[0][2]["id"])) == words(40)


def test_text_that_a_validator_refuses_is_reset(desk):
    events = list(streamed(desk, "checked", "insist"))
    assert [name for _, name, _ in events].count("reset") == 1
    assert text_of(events) == text_of(desk.stream(events[0][2]["id"])) == events[-1][2]["output"]


def test_a_client_that_claims_more_text_than_there_is_spoils_nobodys_stream(desk):
    with closing(streamed(desk, "desk", "words 100\ndrip 0.01")) as events:
        seen = list(islice(events, 2))
        list(desk.stream(seen[0][2]["id"], seen[1][0].rpartition("-")[0] + "-5000"))
        seen += events
    assert [name for _, name, _ in seen if name == "reset"] == []
    assert text_of(seen) == words(100)


@pytest.mark.parametrize("last_event_id", ["nonsense", "999", "1-zz"])
def test_an_id_from_elsewhere_is_refused(desk, last_event_id):
    path = f"/v1/runs/{desk.run('desk', 'hi').json()['id']}/events"
    assert desk.client.get(path, headers={"Last-Event-ID": last_event_id}).status_code == 422
