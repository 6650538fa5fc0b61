import json

import pytest
from pydantic_ai import ModelMessagesTypeAdapter

from tests.support.daemon import wait_for
from tests.support.desk import call, key, together, unique


def said(messages):
    return [(message["role"], message["content"]) for message in messages]


def test_a_run_without_a_conversation_id_gets_one_that_continues(desk):
    conversation = desk.run("desk", "one").json()["conversation_id"]
    assert desk.run("desk", "two", conversation_id=conversation).json()["output"] == "echo 2: two"


def test_a_conversation_is_private_to_its_key_and_end_user(desk):
    name = unique()
    for who, user in (("alice", None), ("alice", "u1"), ("alice", "u2"), ("bob", "u1")):
        response = desk.run("desk", f"{who} {user}", conversation_id=name, user_id=user, headers=key(who))
        assert response.json()["output"].startswith("echo 1")
    path = f"/v1/conversations/{name}"
    assert desk.get(path, key("bob"), user_id="u1")["messages"][0]["parts"][0]["content"] == "bob u1"
    for method in ("GET", "DELETE"):
        for query in ({}, {"user_id": "u2"}, {"user_id": "u2", "owner": "alice"}):
            assert desk.client.request(method, path, params=query, headers=key("bob")).status_code == 404
    assert desk.get(path, user_id="u2")["id"] == name
    assert desk.client.get(path, params={"user_id": "u1"}).json()["error"]["kind"] == "ambiguous"
    assert desk.get(path, user_id="u1", owner="alice")["messages"][0]["parts"][0]["content"] == "alice u1"
    assert [
        (each["id"], each["user_id"]) for each in desk.get("/v1/conversations", key("bob"))["conversations"]
    ] == [(name, "u1")]


def test_any_agent_continues_a_conversation_under_its_own_prompts(desk):
    conversation = unique()
    desk.run("desk", "one", conversation_id=conversation)
    desk.run("other", "two", conversation_id=conversation)
    exported = desk.client.get(f"/v1/conversations/{conversation}")
    assert "SYSTEM" not in exported.text
    assert "INSTRUCTIONS" not in exported.text
    assert len(ModelMessagesTypeAdapter.validate_python(exported.json()["messages"])) == 4
    seen = desk.seen_by_model(conversation)
    assert [text for role, text in said(seen) if role == "system"] == ["DESK-SYSTEM", "DESK-INSTRUCTIONS"]
    assert [text for role, text in said(seen) if role == "user"] == ["one", "two", "show"]


def test_a_compacted_history_stays_compacted(desk):
    conversation = unique()
    for turn in ("one", "two", "three"):
        desk.run("compacting", turn, conversation_id=conversation)
    seen = desk.seen_by_model(conversation, "compacting")
    assert said(seen) == [
        ("system", "SUMMARY"),
        ("user", "three"),
        ("assistant", "echo 1: three"),
        ("user", "show"),
    ]
    assert len(desk.effects("summarised")) == 1


def interrupted_turn(desk, how, conversation):
    """A turn in which one call returns and then something goes wrong."""
    done, stuck = unique(), unique()
    first = call("do", name=done)
    if how == "tool-raises":
        desk.run("desk", f"{first}\n{call('odd', kind='raise')}", conversation_id=conversation)
    elif how == "limit":
        desk.run("frugal", "\n".join([first] * 4), conversation_id=conversation)
    elif how == "timeout":
        desk.run("hasty", together(first, call("hold", name=stuck)), conversation_id=conversation)
    elif how == "cancel":
        run = desk.begin("desk", together(first, call("hold", name=stuck)), conversation_id=conversation)
        next(event for event in desk.stream(run) if event[1] == "tool_result")
        desk.cancel(run)
    else:
        desk.cancel(
            desk.run(
                "desk", together(first, call("native", name=stuck)), conversation_id=conversation
            ).json()["id"]
        )
    return done


@pytest.mark.parametrize("how", ["tool-raises", "limit", "timeout", "cancel", "cancel-paused"])
def test_the_next_turn_works_and_keeps_what_was_said_after(desk, how):
    conversation = unique()
    desk.run("desk", "before", conversation_id=conversation)
    done = interrupted_turn(desk, how, conversation)
    assert desk.get("/v1/runs", conversation_id=conversation)["runs"][0]["status"] in ("failed", "cancelled")
    seen = said(desk.seen_by_model(conversation))
    assert ("assistant", "echo 1: before") in seen
    assert ("tool", f"did {done}") in seen


@pytest.mark.parametrize("prompt", ["status 400", "status 401", "garbage"])
def test_a_prompt_that_the_model_did_not_answer_is_kept(desk, prompt):
    conversation = unique()
    assert desk.run("desk", prompt, conversation_id=conversation).status_code == 500
    assert desk.run("desk", "again", conversation_id=conversation).json()["output"] == "echo 2: again"


def test_text_that_was_streamed_before_a_cancel_is_kept(desk):
    conversation = unique()
    body = {"prompt": "words 2000\ndrip 0.05", "mode": "stream", "conversation_id": conversation}
    with desk.client.stream("POST", "/v1/agents/desk/runs", json=body) as response:
        next(line for line in response.iter_lines() if "w2" in line)
        run_id = response.headers["location"].rpartition("/")[2]
    desk.cancel(run_id)
    assert any(
        role == "assistant" and text.startswith("w0 w1 w2")
        for role, text in said(desk.seen_by_model(conversation))
    )
    assert any(
        name == "text" and data["delta"].startswith("w0 w1 w2") for _, name, data in desk.stream(run_id)
    )


@pytest.mark.parametrize(
    ("kind", "error"),
    [
        ("object", "tool-result-unstorable"),
        ("surrogate", "tool-result-unstorable"),
        ("deep", "tool-result-unstorable"),
        ("huge", "model-refused"),
        *((kind, None) for kind in ("nul", "bytes", "nan", "fake-file", "rich", "retry")),
    ],
)
def test_no_tool_result_wedges_a_conversation(desk, kind, error):
    conversation = unique()
    run = desk.run("desk", call("odd", kind=kind), conversation_id=conversation).json()
    assert (run["error"] and run["error"]["kind"]) == error
    assert list(desk.stream(run["id"]))[-1][2]["status"] == run["status"]
    assert desk.run("desk", "next", conversation_id=conversation).status_code == 200


def test_a_file_that_the_model_cannot_take_does_not_wedge_a_conversation(desk):
    conversation = unique()
    prompt = ["open", {"kind": "binary", "media_type": "video/mp4", "data": "AAAA"}]
    assert desk.run("desk", prompt, conversation_id=conversation).status_code == 500
    assert desk.run("desk", "next", conversation_id=conversation).json()["output"] == "echo 2: next"


def test_deleting_a_conversation_stops_and_erases_its_runs_approvals_and_children(desk):
    conversation, name, user = unique(), unique(), unique()
    done = desk.run("desk", "one", conversation_id=conversation, user_id=user).json()["id"]
    desk.begin(
        "desk",
        call("safe_child", prompt=call("native", name=name)),
        conversation_id=conversation,
        user_id=user,
    )
    approval = desk.pending(name)
    assert desk.client.delete(f"/v1/conversations/{conversation}", params={"user_id": user}).json() == {
        "deleted": 1
    }
    for path in (f"/v1/runs/{done}", f"/v1/runs/{approval['run_id']}", f"/v1/approvals/{approval['id']}"):
        assert desk.client.get(path).status_code == 404
    assert desk.get("/v1/conversations", user_id=user)["conversations"] == []
    assert (
        desk.run("desk", "new", conversation_id=conversation, user_id=user).json()["output"] == "echo 1: new"
    )


def test_deleting_in_bulk_takes_one_user_of_one_key(desk):
    user, spared = unique(), unique()
    for who, each in (("alice", user), ("alice", user), ("alice", spared), ("bob", user)):
        desk.run("desk", "hi", user_id=each, headers=key(who))
    assert desk.client.delete("/v1/conversations", headers=key("alice")).status_code == 422
    assert desk.client.delete("/v1/conversations", params={"user_id": user}).status_code == 409
    assert desk.client.delete("/v1/conversations", params={"user_id": user}, headers=key("alice")).json() == {
        "deleted": 2
    }
    assert [each["owner"] for each in desk.get("/v1/conversations", user_id=user)["conversations"]] == ["bob"]
    assert len(desk.get("/v1/runs", user_id=spared)["runs"]) == 1
    desk.client.delete("/v1/conversations", params={"user_id": user})
    assert user not in json.dumps(desk.get("/v1/runs"))


def test_retention_erases_idle_conversations_and_spares_unfinished_ones(own_desk):
    desk = own_desk(RETENTION="0.5")
    paused = desk.run("desk", call("native", name="kept")).json()
    idle = desk.run("desk", "hi").json()
    wait_for(lambda: desk.client.get(f"/v1/runs/{idle['id']}").status_code == 404)
    assert [each["id"] for each in desk.get("/v1/conversations")["conversations"]] == [
        paused["conversation_id"]
    ]
