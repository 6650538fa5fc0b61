import base64
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from pydantic_ai import ModelMessagesTypeAdapter

from tests.support.daemon import wait_for
from tests.support.desk import call, key, together, unique


def test_a_waiting_post_gets_the_finished_run(desk):
    response = desk.run("desk", call("do", name="first"), user_id="u", metadata={"a": [1]})
    run = response.json()
    assert response.status_code == 200
    assert (run["status"], run["output"], run["output_type"]) == ("succeeded", "done: did first", "str")
    assert (run["error"], run["approvals"], run["user_id"], run["metadata"]) == (None, [], "u", {"a": [1]})
    assert run["usage"] == {
        "requests": 2,
        "tool_calls": 1,
        "input_tokens": 40,
        "output_tokens": 20,
        "cost": None,
    }
    assert run["created_at"] <= run["finished_at"]
    assert desk.get(response.headers["location"]) == run
    assert desk.reached(f"finished {run['id']}")[0]["status"] == "succeeded"


def test_a_run_outlives_its_connection(desk):
    name, conversation = unique(), unique()
    body = {"prompt": call("hold", name=name), "conversation_id": conversation}
    with pytest.raises(httpx2.ReadTimeout):
        desk.client.post("/v1/agents/desk/runs", json=body, timeout=httpx2.Timeout(60, read=0.3))
    desk.reached(name)
    desk.release(name)
    (run,) = desk.get("/v1/runs", conversation_id=conversation)["runs"]
    assert desk.until(run["id"], "succeeded")["output"] == f"done: did {name}"


def test_tools_get_the_metadata_and_a_random_conversation_id(desk):
    output = desk.run("desk", "call whoami", conversation_id="new", user_id="u", metadata={"k": 1}).json()[
        "output"
    ]
    assert '"metadata":{"k":1}' in output
    assert '"user":"u"' in output
    assert '"new"' not in output
    assert desk.run("desk", "hi", conversation_id="new", user_id="u").json()["output"] == "echo 2: hi"


def test_runs_are_listed_newest_first_by_filter_and_page(desk):
    user = unique()
    ids = [desk.run(agent, "hi", user_id=user).json()["id"] for agent in ("desk", "other", "desk")]
    failed = desk.run("desk", "status 401", user_id=user, conversation_id="c").json()["id"]

    def listed(**query):
        return [run["id"] for run in desk.get("/v1/runs", user_id=user, **query)["runs"]]

    assert listed() == [failed, *ids[::-1]]
    assert listed(agent="other") == [ids[1]]
    assert listed(status="failed") == listed(conversation_id="c") == [failed]
    first = desk.get("/v1/runs", user_id=user, limit=3)
    assert listed(cursor=first["next"]) == ids[:1]
    assert desk.get("/v1/runs", user_id=user, limit=4)["next"] is None
    assert desk.client.get("/v1/runs?status=done").status_code == 422


def test_a_run_is_a_404_to_any_other_key_but_admin(desk):
    run_id = desk.run("desk", "hi", headers=key("alice")).json()["id"]
    for method, path in (("GET", ""), ("GET", "/events"), ("POST", "/cancel")):
        url = f"/v1/runs/{run_id}{path}"
        statuses = [
            desk.client.request(method, url, headers=key(who)).status_code for who in ("bob", "alice", "root")
        ]
        assert statuses == [404, 200, 200]
    assert desk.get("/v1/runs", key("bob"))["runs"] == []


def test_only_an_admin_that_gets_the_run_sees_the_exception_text(desk):
    response = desk.run("desk", call("odd", kind="raise"), headers=key("alice"))
    path = f"/v1/runs/{response.json()['id']}"
    assert (response.status_code, response.json()["error"]["kind"]) == (500, "tool-failed")
    assert "'odd' raised ValueError" in response.json()["error"]["message"]
    others = [
        response.text,
        desk.get(path, key("alice")),
        desk.get("/v1/runs"),
        list(desk.stream(response.json()["id"])),
    ]
    assert "SECRET-EXCEPTION" not in repr(others) + desk.log
    assert desk.get(path)["error"]["detail"] == "ValueError: SECRET-EXCEPTION"


def test_a_repeated_idempotency_key_gets_the_first_run(desk):
    name = unique()
    headers = {"Idempotency-Key": name}
    with ThreadPoolExecutor(8) as pool:
        responses = list(
            pool.map(lambda _: desk.run("desk", call("do", name=name), headers=headers), range(8))
        )
    assert len({(each.status_code, each.json()["id"]) for each in responses}) == 1
    assert len(desk.effects(name)) == 1
    differing = desk.run("desk", "another", headers=headers)
    assert (differing.status_code, differing.json()["error"]["kind"]) == (409, "idempotency-mismatch")
    assert desk.run("desk", "another", headers=headers | key("bob")).status_code == 200


def test_if_busy_queues_rejects_or_cancels(desk):
    name, conversation = unique(), unique()
    first = desk.begin("desk", call("hold", name=name), conversation_id=conversation)
    desk.reached(name)
    queued = desk.begin("desk", "second", conversation_id=conversation)
    assert desk.get(f"/v1/runs/{queued}")["status"] == "queued"
    rejected = desk.run("desk", "third", conversation_id=conversation, if_busy="reject")
    assert (rejected.status_code, rejected.json()["error"]["kind"]) == (409, "conversation-busy")
    assert (
        desk.run("desk", "last", conversation_id=conversation, if_busy="cancel").json()["output"]
        == "echo 2: last"
    )
    assert [desk.get(f"/v1/runs/{each}")["status"] for each in (first, queued)] == ["cancelled"] * 2


def test_a_conversations_runs_go_in_order(desk):
    conversation = unique()
    ids = [desk.begin("desk", f"sleep 0.02\nturn {n}", conversation_id=conversation) for n in range(1, 7)]
    assert [desk.until(each, "succeeded")["output"][:6] for each in ids] == [f"echo {n}" for n in range(1, 7)]


@pytest.mark.parametrize("tool", ["hold", "hold_thread", "hold_stubbornly"])
def test_cancel_answers_once_the_run_has_stopped(desk, tool):
    name, conversation = unique(), unique()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(desk.run, "desk", call(tool, name=name), conversation_id=conversation)
        desk.reached(name)
        (run,) = desk.get("/v1/runs", conversation_id=conversation)["runs"]
        cancelled = desk.cancel(run["id"])
        assert (cancelled.status_code, cancelled.json()["status"]) == (200, "cancelled")
        assert (waiting.result().status_code, waiting.result().json()["error"]["kind"]) == (409, "cancelled")
    assert desk.cancel(run["id"]).json() == cancelled.json()


@pytest.mark.parametrize("tool", ["hold_thread", "hold_stubbornly"])
def test_a_run_that_outlasts_its_timeout_fails(desk, tool):
    response = desk.run("hasty", call(tool, name=unique()))
    assert (response.status_code, response.json()["error"]["kind"]) == (500, "timeout")


def test_limits_count_one_run_and_not_its_conversation(desk):
    conversation, step = unique(), call("do", name="step")
    for _ in range(3):
        assert desk.run("frugal", f"{step}\n{step}", conversation_id=conversation).status_code == 200
    for prompt in ("\n".join([step] * 3), together(*[step] * 4)):
        assert desk.run("frugal", prompt).json()["error"]["kind"] == "limit-exceeded"


@pytest.mark.parametrize("new_database", ["sqlite"], indirect=True)
@pytest.mark.parametrize("limit", [{"TOKENS": "45"}, {"COST": "0.0002"}])
def test_tokens_and_cost_are_limited(own_desk, limit):
    desk = own_desk(**limit)
    assert desk.run("frugal", "hi").json()["usage"]["cost"] == pytest.approx(0.00015)
    assert desk.run("frugal", call("do", name="x")).json()["error"]["kind"] == "limit-exceeded"


def test_past_capacity_runs_queue_and_then_get_429(own_desk):
    desk = own_desk(MAX_RUNNING="2", MAX_QUEUED="2")
    ids = [desk.begin("desk", call("hold", name="busy")) for _ in range(2)]
    desk.reached("busy", 2)
    ids += [desk.begin("desk", call("hold", name="busy"), idempotency_key=key) for key in "ab"]
    assert [desk.get(f"/v1/runs/{each}")["status"] for each in ids] == ["running"] * 2 + ["queued"] * 2
    refused = desk.run("desk", "hi")
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
    again = {"prompt": call("hold", name="busy"), "mode": "background"}
    for body, headers in ((again | {"idempotency_key": "a"}, {}), (again, {"Idempotency-Key": "a"})):
        assert desk.client.post("/v1/agents/desk/runs", json=body, headers=headers).json()["id"] == ids[2]
    desk.release("busy")
    for each in ids:
        desk.until(each, "succeeded")
    # A child shares its parent's slot, so two parents do not deadlock.
    parents = [desk.begin("desk", call("safe_child", prompt="sleep 0.2")) for _ in range(2)]
    assert all(desk.until(each, "succeeded") for each in parents)


@pytest.mark.parametrize(
    "prompt", ["nul \x00 and \r\n \u2028 😀", " ", "'; DROP TABLE runs; --", "x" * 3_000_000], ids=len
)
def test_any_text_is_stored_and_read_back_as_sent(desk, prompt):
    conversation = "a/b ?#" + unique()
    assert (
        desk.run("other", prompt, conversation_id=conversation, metadata={"k": prompt[:99]}).status_code
        == 200
    )
    stored = desk.get(f"/v1/conversations/a%2Fb%20%3F%23{conversation[6:]}")["messages"]
    assert ModelMessagesTypeAdapter.validate_python(stored)[0].parts[0].content == prompt


def test_a_file_is_stored_and_read_back_as_sent(desk):
    data, conversation = bytes(range(256)), unique()
    image = {"kind": "binary", "media_type": "image/png", "data": base64.b64encode(data).decode()}
    assert desk.run("desk", ["look", image], conversation_id=conversation).status_code == 200
    stored = desk.client.get(f"/v1/conversations/{conversation}").json()["messages"]
    text, file = (
        ModelMessagesTypeAdapter.validate_json(httpx2.Response(200, json=stored).content)[0].parts[0].content
    )
    assert (text, file.data, file.media_type) == ("look", data, "image/png")


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"prompt": ""}, 422),
        ({"prompt": [{"kind": "binary", "media_type": "image/png", "data": "!"}]}, 422),
        ({"prompt": [{"kind": "image-url", "url": "http://127.0.0.1:1/"}]}, 422),
        ({"conversation_id": "x" * 201}, 422),
        ({"conversation_id": "a\x00"}, 422),
        ({"user_id": "a\n"}, 422),
        ({"_history": []}, 422),
        ({"metadata": {"a": "x" * 300_000}}, 413),
    ],
)
def test_what_cannot_be_stored_is_refused_before_it_is_acknowledged(desk, fields, status):
    before = desk.get("/v1/runs", limit=1)["runs"]
    assert desk.client.post("/v1/agents/desk/runs", json={"prompt": "hi", **fields}).status_code == status
    assert [run["id"] for run in desk.get("/v1/runs", limit=1)["runs"]] == [run["id"] for run in before]


def test_code_starts_a_durable_run_as_its_caller_even_of_a_hidden_agent(desk):
    assert desk.run("hidden", "hi").status_code == 404
    response = desk.client.post("/start", json={"agent": "hidden", "prompt": "hi"}, headers=key("alice"))
    assert response.json() == {"text": "echo 1: hi"}
    assert desk.get("/v1/runs", key("alice"), agent="hidden")["runs"][0]["status"] == "succeeded"
    assert desk.client.post("/start", json={"agent": "hidden", "prompt": ""}).status_code == 422


def test_a_child_run_has_its_parents_owner_and_user_and_its_own_conversation(desk):
    user = unique()
    parent = desk.run("desk", call("safe_child", prompt="hi"), user_id=user, headers=key("alice")).json()
    child, _ = desk.get("/v1/runs", key("alice"), user_id=user)["runs"]
    assert (parent["output"], child["parent_id"]) == ("done: echo 1: hi", parent["id"])
    assert child["conversation_id"] != parent["conversation_id"]


def test_a_childs_failure_does_not_pass_for_an_answer(desk):
    assert desk.run("desk", call("safe_child", prompt="status 401")).json()["error"]["kind"] == "child-run"


def test_children_go_eight_deep(desk):
    assert "8 deep" in desk.run("desk", "call recurse").json()["error"]["message"]
    assert len(desk.effects("recursed")) == 9


def test_cancelling_a_parent_cancels_its_child_and_withdraws_its_approvals(desk):
    name = unique()
    parent = desk.begin("desk", call("safe_child", prompt=call("native", name=name)))
    approval = desk.pending(name)
    desk.cancel(parent)
    desk.until(approval["run_id"], "cancelled")
    wait_for(lambda: desk.get(f"/v1/approvals/{approval['id']}")["status"] == "withdrawn")
    assert desk.decide(approval).status_code == 409
    assert desk.effects(name) == []
