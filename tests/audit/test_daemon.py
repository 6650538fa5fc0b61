"""The audit stream of a real daemon, read from its audit file."""

import json
import re
from pathlib import Path

import pytest

from edrid.audit import AGENT_AUDIT_ENV_VAR
from tests.support.daemon import Daemon, edrid, scripted_model, wait_for, write_project
from tests.support.mcp_server import COMMAND

CONFIG = f"""
[agents.notes]
model = "openai-chat:scripted"
instructions = "MARK_INSTRUCTIONS"
tools = [
    "shop:lookup", "shop:explode", "shop:refuse", "shop:refund",
    "shop:delegate", "shop:hand_over", "shop:flaky",
]
capabilities = ["shop:quick_retries"]
confirm = ["refund"]

[agents.connected]
model = "openai-chat:scripted"
mcp = ["test"]

[agents.hurried]
model = "openai-chat:scripted"
timeout = 1

[agents.patient]
model = "openai-chat:scripted"
tools = ["shop:hang"]

[agents.plain]
class = "shop:plain"

[agents.built]
class = "shop:build"

[agents.clerk]
class = "shop:ClerkAgent"
model = "openai-chat:scripted"

[agents.debugged]
class = "shop:plain"
policy = "debug"

[policies.debug]
include_tool_arguments = true
redactor = "shop:scrub"
limits = {{ max_string_characters = 64 }}

[mcp.test]
command = {json.dumps(COMMAND)}

[workers.desk]
class = "shop:Desk"

[managers.orders]
class = "shop:Orders"

[managers.stuck]
class = "shop:Stuck"

[audit]
file = "audit.jsonl"

[inspector]
log_actions = true
"""
LOOKUP = 'call lookup {"key": "MARK_ARGUMENT"}'
WITHHELD = "a policy asks for content that the audit mode withholds"


class Audited(Daemon):
    def __init__(self, folder, llm, mode, config=CONFIG):
        path = write_project(folder, config, shop=Path(__file__).with_name("shop.py").read_text())
        super().__init__(path, llm=llm, env={AGENT_AUDIT_ENV_VAR: mode})
        self.file = folder / "audit.jsonl"

    def actions(self, **where):
        found = [json.loads(line) for line in self.file.read_bytes().split(b"\n")[:-1]]
        found = [{**action, "kind": f"{action['namespace']}.{action['operation']}"} for action in found]
        return [action for action in found if where.items() <= action.items()]

    def settled(self, roots=1, **where):
        """The matching actions, once that many of their runs have ended."""

        def look():
            actions = self.actions(**where)
            return len(ends(actions, "agent.run")) >= roots and actions

        return wait_for(look, "the audit file")

    def observe(self, agent, prompt, roots=1):
        return self.settled(roots, edri_event_id=self.run(agent, prompt).json()["id"])


def ends(actions, kind=""):
    return [action for action in actions if action["phase"] != "start" and action["kind"].startswith(kind)]


def outcomes(actions, kind=""):
    return [(action["kind"], action["outcome"]) for action in ends(actions, kind)]


@pytest.fixture(scope="module")
def llm():
    with scripted_model() as url:
        yield url


@pytest.fixture(scope="module")
def metadata(llm, tmp_path_factory):
    with Audited(tmp_path_factory.mktemp("metadata"), llm, "metadata") as daemon:
        yield daemon


@pytest.fixture(scope="module")
def content(llm, tmp_path_factory):
    with Audited(tmp_path_factory.mktemp("content"), llm, "Content") as daemon:
        yield daemon


ONE_TOOL = ["model.request", "tool.validate", "edri.dispatch", "tool.execute", "model.request", "agent.run"]


@pytest.mark.parametrize("agent", ["notes", "plain", "built", "clerk"])
def test_every_form_of_agent_is_observed_under_its_name_in_the_config(metadata, agent):
    actions = metadata.observe(agent, LOOKUP)
    assert outcomes(actions) == [(kind, "success") for kind in ONE_TOOL] and len(actions) == 12
    *_, dispatch, execute, _, run = ends(actions)
    assert (dispatch["parent_action_id"], execute["parent_action_id"]) == (
        execute["action_id"],
        run["action_id"],
    )
    assert run["usage"]["requests"] == 2 and run["usage"]["input_tokens"] > 0
    declared = ("acme", "m1", "p1") if agent == "clerk" else ("openai", None, None)
    assert {
        (a["agent"], a["model"], a["provider"], a["model_version"], a["prompt_version"]) for a in actions
    } == {(agent, "scripted", *declared)}


def test_a_streamed_run_is_observed_like_any_other(metadata):
    events = metadata.run("notes", LOOKUP, mode="stream", conversation_id="MARK_CONVERSATION").text
    run_id = json.loads(re.search(r"data: (.*)", events)[1])["id"]
    actions = metadata.settled(edri_event_id=run_id)
    assert outcomes(actions) == [(kind, "success") for kind in ONE_TOOL]
    assert "MARK" not in json.dumps(actions)


@pytest.mark.parametrize("way", ["delegate", "hand_over"])
def test_a_chain_of_agents_can_be_followed(metadata, way):
    def through(prompt):
        return f"call {way} {json.dumps({'prompt': prompt})}"

    actions = metadata.observe("notes", through(through("hello")), roots=3 if way == "delegate" else 1)
    root, roots = ends(actions, "agent.run")[-1], set()
    for _ in range(2):
        [tool] = ends(metadata.actions(root_action_id=root["action_id"]), "tool.execute")
        [root] = [a for a in ends(metadata.actions()) if a["metadata"].get("caused_by") == tool["action_id"]]
        assert (root["parent_action_id"], root["root_action_id"]) == (None, root["action_id"])
        roots.add(root["action_id"])
    assert len(roots) == 2


def test_a_paused_run_is_deferred_and_resumes_under_a_new_root_with_the_decision(metadata):
    run = metadata.run("notes", 'call refund {"amount": 5}').json()
    paused = metadata.settled(edri_event_id=run["id"])
    assert outcomes(paused)[-2:] == [("tool.execute", "deferred"), ("agent.run", "deferred")]
    metadata.client.post(
        f"/v1/approvals/{run['approvals'][0]['id']}", json={"approved": True, "reason": "MARK"}
    )
    resumed = metadata.settled(2, edri_event_id=run["id"])[len(paused) :]
    assert {a["root_action_id"] for a in resumed}.isdisjoint(a["root_action_id"] for a in paused)
    assert ends(resumed, "tool.approval")[0]["metadata"]["status"] == "approved"
    assert ("tool.execute", "success") in outcomes(resumed) and "MARK" not in json.dumps(resumed)
    assert [root["usage"]["requests"] for root in ends(paused + resumed, "agent.run")] == [1, 1]


def test_a_runs_timeout_and_its_cancel_are_told_apart(metadata):
    assert {outcome for _, outcome in outcomes(metadata.observe("hurried", "sleep 600"))} == {"timeout"}
    run_id = metadata.run("patient", "call hang", mode="background").json()["id"]
    wait_for(lambda: metadata.actions(edri_event_id=run_id, operation="execute"))
    metadata.client.post(f"/v1/runs/{run_id}/cancel")
    cancelled = outcomes(metadata.settled(edri_event_id=run_id))
    assert cancelled[-2:] == [("tool.execute", "cancelled"), ("agent.run", "cancelled")]


def test_model_and_executor_retries_are_attempts(metadata):
    tries = ends(metadata.observe("notes", "status 429"), "model")
    assert [(a["attempt"], a["error"]["status_code"]) for a in tries] == [(1, 429), (2, 429), (3, 429)]
    tries = ends(metadata.observe("notes", "call flaky"), "tool.execute")
    assert [(a["attempt"], a["outcome"]) for a in tries] == [(1, "error"), (2, "success")]


def test_the_start_says_which_policies_the_mode_holds_back(metadata, content):
    assert {line["agent"]: line["withheld"] for line in metadata.events(WITHHELD)} == {
        "debugged": ["include_tool_arguments"],
        "candid": ["include_tool_results"],
    }
    assert content.events(WITHHELD) == []


@pytest.mark.parametrize("mode", ["metadata", "content"])
def test_nothing_leaks_without_both_the_mode_and_a_switch(mode, request):
    daemon = request.getfixturevalue(mode)
    logged = len(daemon.log)
    runs = [
        ("notes", "MARK_PROMPT", "succeeded"),
        ("notes", f"{LOOKUP} & refuse & MARK_INVENTED & lookup MARK_NOT_JSON", "succeeded"),
        ("notes", "call MARK_INVENTED\ncall MARK_INVENTED", "failed"),
        ("notes", "call explode", "failed"),
        ("notes", "status 400\nMARK_ERROR_BODY", "failed"),
        ("connected", 'call echo {"text": "MARK_MCP"} & fail {"text": "MARK_MCP"}', "succeeded"),
    ]
    if mode == "metadata":
        runs.append(("debugged", LOOKUP, "succeeded"))
    actions = []
    for agent, prompt, status in runs:
        run = daemon.run(agent, prompt).json()
        assert run["status"] == status
        actions += daemon.settled(edri_event_id=run["id"])
    assert {("mcp.tools.call", "success"), ("edri.dispatch", "success")} <= set(outcomes(actions))
    assert "MARK" not in json.dumps(actions) and "MARK" not in daemon.log[logged:] != ""


def test_a_policy_from_the_config_captures_with_its_redactor_and_limits(content):
    actions = content.observe("debugged", f'call lookup {{"key": "{"k" * 99}"}}')
    captured = [(a["kind"], a["request"]) for a in actions if a["request"] or a["response_data"]]
    arguments = {"key": "k" * 64 + "<truncated>", "note": "scrubbed"}
    assert captured == [("tool.validate", arguments), ("tool.execute", arguments)]


@pytest.mark.parametrize(("mode", "captured"), [("metadata", []), ("content", ["MARK_RESULT"])])
def test_a_workers_own_policy_holds_as_far_as_the_mode_allows(mode, captured, request):
    daemon = request.getfixturevalue(mode)
    assert daemon.client.post("/ask", json={"prompt": LOOKUP}).json() == {"text": "done: MARK_RESULT"}
    actions = daemon.settled(agent="candid")
    assert outcomes(actions) == [(kind, "success") for kind in ONE_TOOL]
    assert re.findall(r"MARK_\w+", json.dumps(actions)) == captured
    assert len({a["edri_event_id"] for a in actions} - {None}) == 1


def test_shutdown_flushes_the_file_and_every_start_has_one_terminal(metadata):
    run_id = metadata.run("notes", LOOKUP).json()["id"]
    assert metadata.stop() == 0
    assert len(metadata.actions(edri_event_id=run_id)) == 12
    actions = metadata.actions()
    started = sorted((a["action_id"], a["attempt"]) for a in actions if a["phase"] == "start")
    assert started == sorted((a["action_id"], a["attempt"]) for a in ends(actions)) == sorted(set(started))
    metadata.start()


def test_with_the_audit_off_a_run_gives_the_same_answer_and_no_action(llm, tmp_path):
    config = '[agents.plain]\nclass = "shop:plain"\n[managers.orders]\nclass = "shop:Orders"\n'
    with Audited(tmp_path, llm, "", config + '[audit]\nfile = "audit.jsonl"') as daemon:
        assert daemon.run("plain", LOOKUP).json()["output"] == "done: MARK_RESULT"
        assert daemon.stop() == 0
        assert daemon.actions() == []


def test_an_unknown_mode_stops_the_start_and_names_the_valid_ones(tmp_path):
    config = write_project(tmp_path, '[agents.notes]\nmodel = "test"')
    stopped = edrid("serve", config, "--port", 0, env={AGENT_AUDIT_ENV_VAR: "metdata"})
    assert stopped.returncode == 2 and "off, metadata, content" in stopped.stderr
