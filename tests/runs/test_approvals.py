import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from tests.support.daemon import wait_for
from tests.support.desk import call, key, together, unique

GATES = ["native", "configured", "in_body", "in_validator", "registered"]


def paused(desk, prompt, agent="desk", **fields):
    response = desk.run(agent, prompt, **fields)
    assert (response.status_code, response.json()["status"]) == (202, "paused"), response.text
    return response.json()


@pytest.mark.parametrize("tool", GATES)
def test_a_gated_call_pauses_its_run_and_a_yes_runs_it_once(desk, tool):
    name = unique()
    run = paused(desk, call(tool, name=name))
    (approval,) = run["approvals"]
    assert (approval["run_id"], approval["agent"], approval["tool"]) == (run["id"], "desk", tool)
    assert (approval["args"], approval["kind"]) == ({"name": name, "amount": 5}, "confirm")
    assert approval == desk.pending(name) == desk.get(f"/v1/approvals/{approval['id']}")
    assert desk.reached(f"requested {approval['id']}")[0]["tool"] == tool
    assert desk.effects(name) == []
    assert desk.decide(approval).status_code == 200
    assert desk.until(run["id"], "succeeded")["output"] == f"done: did {name}"
    assert desk.effects(name) == [{"name": name, "amount": 5}]


@pytest.mark.parametrize("tool", GATES)
def test_an_edit_is_what_runs_and_what_the_conversation_shows(desk, tool):
    name = unique()
    run = paused(desk, call(tool, name=name, amount=900))
    (approval,) = run["approvals"]
    for edit in ({"name": name, "amount": "much"}, {"amount": 1}, {"name": name, "other": 1}):
        assert desk.decide(approval, args=edit).status_code == 422
    decided = desk.decide(approval, args={"name": name, "amount": 7}).json()
    assert (decided["args"]["amount"], decided["proposed_args"]["amount"]) == (7, 900)
    desk.until(run["id"], "succeeded")
    assert desk.effects(name) == [{"name": name, "amount": 7}]
    messages = desk.get(f"/v1/conversations/{run['conversation_id']}")["messages"]
    assert messages[1]["parts"][0]["args"] == {"name": name, "amount": 7}


@pytest.mark.parametrize("tool", GATES)
def test_the_model_reads_the_reason_for_a_denial(desk, tool):
    name = unique()
    run = paused(desk, call(tool, name=name))
    desk.decide(run["approvals"][0], False, reason="too dear")
    assert desk.until(run["id"], "succeeded")["output"] == "done: The tool call was denied. too dear"
    assert desk.effects(name) == []


@pytest.mark.parametrize("tool", GATES)
def test_invalid_arguments_are_never_put_to_a_person(desk, tool):
    assert desk.run("desk", call(tool, name="invalid", amount="much")).json()["decisions"] == []
    assert desk.effects("invalid") == []


def test_who_decided_what_and_when_is_kept_with_the_run(desk):
    run = paused(desk, call("native", name=unique()))
    body = {"approved": True, "user_id": "pat", "reason": "fine"}
    desk.client.post(f"/v1/approvals/{run['approvals'][0]['id']}", json=body, headers=key("boss"))
    (decision,) = desk.until(run["id"], "succeeded")["decisions"]
    assert [decision[field] for field in ("status", "decided_by", "decided_by_user", "reason")] == [
        "approved",
        "boss",
        "pat",
        "fine",
    ]
    assert decision["decided_at"] >= decision["created_at"]
    assert desk.get("/v1/approvals", status="approved", run_id=run["id"])["approvals"] == [decision]


def test_only_a_key_with_approve_decides_and_only_with_a_json_boolean(desk):
    name = unique()
    path = (
        f"/v1/approvals/{paused(desk, call('native', name=name), headers=key('alice'))['approvals'][0]['id']}"
    )
    assert desk.client.post(path, json={"approved": True}, headers=key("alice")).status_code == 403
    assert desk.client.get("/v1/approvals", headers=key("alice")).status_code == 403
    for body in (
        {},
        {"approved": "true"},
        {"approved": 1},
        {"approved": None},
        {"approved": False, "args": {}},
    ):
        assert desk.client.post(path, json=body).status_code == 422
    assert desk.client.post(f"{path}?approved=true").status_code == 422
    assert (desk.get(path)["status"], desk.effects(name)) == ("pending", [])


def test_of_twenty_simultaneous_decisions_one_wins(desk):
    name = unique()
    run = paused(desk, call("native", name=name))
    with ThreadPoolExecutor(20) as pool:
        answers = list(pool.map(lambda n: desk.decide(run["approvals"][0], n % 4 > 0), range(20)))
    (winner,) = [answer.json() for answer in answers if answer.status_code == 200]
    assert sorted(answer.status_code for answer in answers) == [200] + [409] * 19
    desk.until(run["id"], "succeeded")
    assert len(desk.effects(name)) == (winner["status"] == "approved")


def test_approving_after_a_cancel_or_an_expiry_runs_nothing(desk):
    name = unique()
    cancelled = paused(desk, call("native", name=name))
    desk.cancel(cancelled["id"])
    expired = desk.until(desk.begin("impatient", call("native", name=name)), "succeeded")
    assert "Nobody approved it in time" in expired["output"]
    for approval, status in ((cancelled["approvals"][0], "withdrawn"), (expired["decisions"][0], "expired")):
        response = desk.decide(approval)
        assert (response.status_code, status in response.json()["error"]["message"]) == (409, True)
    assert desk.effects(name) == []


def test_in_a_mixed_turn_free_calls_run_once_and_each_gated_one_waits_for_its_own_decision(desk):
    free, slow, yes, no = (unique() for _ in range(4))
    calls = [
        call("do", name=free),
        call("native", name=yes),
        call("do", name=slow, seconds=0.2),
        call("configured", name=no),
    ]
    run = paused(desk, together(*calls))
    desk.decide(desk.pending(yes))
    assert [each["args"]["name"] for each in desk.get(f"/v1/runs/{run['id']}")["approvals"]] == [no]
    desk.decide(desk.pending(no), False)
    results = desk.until(run["id"], "succeeded")["output"].removeprefix("done: ").split(" | ")
    assert sorted(results) == sorted(
        [f"did {free}", f"did {yes}", f"did {slow}", "The tool call was denied."]
    )
    assert [len(desk.effects(name)) for name in (free, slow, yes, no)] == [1, 1, 1, 0]


def test_a_decision_covers_one_call_and_not_the_same_call_made_again(desk):
    name = unique()
    run = paused(desk, "\n".join([call("native", name=name)] * 2))
    desk.decide(run["approvals"][0])
    desk.reached(name)
    second = desk.pending(name)
    assert (second["id"] != run["approvals"][0]["id"], len(desk.effects(name))) == (True, 1)
    desk.decide(second)
    desk.until(run["id"], "succeeded")
    assert len(desk.effects(name)) == 2


def test_defaults_secrets_and_conversions_run_exactly_as_shown(desk):
    name = unique()
    run = paused(desk, call("tricky", name=name, password="hunter2", cents=3))
    shown = run["approvals"][0]["args"]
    assert (shown["password"], shown["cents"]) == ("hunter2", 300)
    desk.decide(run["approvals"][0])
    desk.until(run["id"], "succeeded")
    assert desk.effects(name) == [shown]


def test_the_approver_sees_what_a_guardrail_made_of_the_arguments(desk):
    name = unique()
    run = paused(desk, call("capped", name=name, amount=900))
    assert run["approvals"][0]["args"]["amount"] == 50
    desk.decide(run["approvals"][0])
    desk.until(run["id"], "succeeded")
    assert desk.effects(name) == [run["approvals"][0]["args"]]


def test_an_agent_with_an_output_validator_pauses_too(desk):
    run = paused(desk, call("native_gate", name=unique()), "checked")
    desk.decide(run["approvals"][0])
    desk.until(run["id"], "succeeded")


def test_a_run_behind_a_paused_one_gets_202_and_goes_on_later(desk):
    run = paused(desk, call("native", name=unique()))
    behind = desk.run("desk", "next", conversation_id=run["conversation_id"])
    assert (behind.status_code, behind.json()["status"]) == (202, "queued")
    desk.decide(run["approvals"][0])
    assert desk.until(behind.json()["id"], "succeeded")["output"] == "echo 2: next"


def test_time_spent_waiting_for_a_person_counts_against_no_timeout(desk):
    own, child, hosted = unique(), unique(), unique()
    grandchild = call("safe_child", agent="hasty", wait=3, prompt=call("native", name=child))
    runs = [
        desk.begin("hasty", call("native", name=own)),
        desk.begin("hasty", call("safe_child", agent="hasty", wait=3, prompt=grandchild)),
        desk.begin("hasty", call("delegate", prompt=call("native", name=hosted))),
    ]
    approvals = [desk.pending(name) for name in (own, child, hosted)]
    time.sleep(3.2)
    for approval in approvals:
        assert desk.decide(approval).status_code == 200
    assert [desk.until(run, "succeeded")["output"].split()[-1] for run in runs] == [own, child, hosted]


@pytest.mark.parametrize("tool", ["configured", "registered"])
def test_a_gated_call_in_a_worker_holds_up_its_caller(desk, tool):
    name = unique()
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(desk.client.post, "/ask", json={"prompt": call(tool, name=name)})
        approval = desk.pending(name)
        assert (approval["agent"], asking.done(), desk.effects(name)) == ("classy", False, [])
        desk.decide(approval, args={"name": name, "amount": 8})
        assert asking.result().json() == {"text": f"done: did {name}"}
    assert desk.effects(name) == [{"name": name, "amount": 8}]


def test_a_hosted_agents_approval_shows_on_the_calling_run_and_goes_with_it(desk):
    name = unique()
    run_id = desk.begin("desk", call("delegate", prompt=call("native", name=name)))
    approval = desk.pending(name)
    assert desk.get(f"/v1/runs/{run_id}")["approvals"] == [approval]
    desk.cancel(run_id)
    assert (desk.decide(approval).status_code, desk.effects(name)) == (409, [])


def test_a_bare_agents_gated_call_fails(desk):
    name = unique()
    assert desk.run("desk", call("bare", prompt=call("native", name=name))).status_code == 500
    assert desk.effects(name) == []


def test_deferred_tool_results_cannot_stand_in_for_a_decision(desk):
    name = unique()
    run_id = desk.begin("desk", call("forge", name=name))
    desk.decide(desk.pending(name), False)
    desk.until(run_id, "succeeded")
    assert desk.effects(name) == []


def test_an_approval_outlives_a_crash_unless_its_caller_waited_in_memory(own_desk):
    desk = own_desk()
    durable = paused(desk, together(call("do", name="free"), call("native", name="durable")))
    drifting = paused(desk, call("tricky", name="drifting", password="p", cents=3))
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(desk.client.post, "/ask", json={"prompt": call("configured", name="in-memory")})
        held = desk.pending("in-memory")
        desk.env["RATE"] = "1000"
        desk.crash_and_restart()
        assert isinstance(asking.exception(), httpx2.TransportError)
    wait_for(lambda: desk.get(f"/v1/approvals/{held['id']}")["status"] == "withdrawn")
    desk.decide(durable["approvals"][0])
    desk.until(durable["id"], "succeeded")
    assert [len(desk.effects(name)) for name in ("free", "durable", "in-memory")] == [1, 1, 0]

    # The deploy changed what the arguments validate to, so the old yes does not cover them.
    desk.decide(drifting["approvals"][0])
    again = desk.pending("drifting")
    assert (again["args"]["cents"], desk.effects("drifting")) == (3000, [])
    desk.decide(again)
    desk.until(drifting["id"], "succeeded")
    assert desk.effects("drifting") == [again["args"]]
