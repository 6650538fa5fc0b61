"""MCP operations are actions of the run that caused them, with content only behind their own switches."""

import asyncio

import pytest
from pydantic_ai import Agent, FunctionToolset, ModelRetry
from pydantic_ai.mcp import MCPToolset

from edrid.agents import audit_hooks, audited_tool_calls
from edrid.agents.mcp import CallInDoubt
from edrid.audit import ActionEmitter, AgentActionPolicy, AgentAuditMode, AgentIdentity
from edrid.encoding import encode
from edrid.errors import Unavailable
from tests.support.mcp_server import HttpServer, build, calling, connect, eventually, use

EVERY_SWITCH = [name for name in AgentActionPolicy.__dataclass_fields__ if name.startswith("include_")]


class Audit:
    def __init__(self, *switches, mode=AgentAuditMode.CONTENT):
        self.actions = []
        policy = AgentActionPolicy(**dict.fromkeys(switches, True))
        self.emitter = ActionEmitter(self.actions.append, mode, policy, AgentIdentity("clerk"))

    async def run(self, toolsets, tool, **arguments):
        agent = Agent(calling(tool, **arguments), toolsets=toolsets)
        return (await agent.run("go", capabilities=[audit_hooks(self.emitter)])).output

    @property
    def mcp(self):
        return [action for action in self.actions if action.namespace == "mcp"]

    @property
    def outcomes(self):
        """Each MCP operation's outcome, once its start and terminal are seen to pair."""
        ends = [action for action in self.mcp if action.outcome]
        starts = [action for action in self.mcp if not action.outcome]
        assert sorted(a.action_id for a in starts) == sorted(a.action_id for a in ends)
        return [(action.operation, action.outcome.value) for action in ends]

    def parent(self, action):
        found = next(each for each in self.actions if each.action_id == action.parent_action_id)
        return f"{found.namespace}.{found.operation}"


@pytest.fixture
async def server():
    async with HttpServer() as server:
        yield server


@pytest.fixture
async def files(server):
    async with connect(server.url) as connection:
        yield connection


def browser(files):
    async def browse(who: str) -> str:
        await files.list_resources()
        await files.read_resource("notes://readme")
        await files.list_prompts()
        await files.get_prompt("greet", {"who": who})
        return "browsed"

    return FunctionToolset([browse])


async def test_all_seven_operations_are_reported_under_what_caused_them(server, files):
    await files.list_tools()
    server.status = 502
    with pytest.raises(CallInDoubt):
        await files.call_tool("echo", {})
    server.status = None
    # The session has ended. Asking in this very turn of the loop beats the connection's own retry.
    audit = Audit(mode=AgentAuditMode.METADATA)
    with audit.emitter.root("agent", "run"):
        await files.list_tools()
    await audit.run([files.toolset], "echo", text="hi")
    await audit.run([browser(files)], "browse", who="Ada")

    assert {outcome for _, outcome in audit.outcomes} == {"success"}
    assert [(a.operation, a.name, audit.parent(a)) for a in audit.mcp if a.outcome] == [
        ("initialize", None, "agent.run"),
        ("tools.list", None, "agent.run"),
        ("tools.call", "echo", "tool.execute"),
        ("resources.list", None, "tool.execute"),
        ("resources.read", None, "tool.execute"),
        ("prompts.list", None, "tool.execute"),
        ("prompts.get", None, "tool.execute"),
    ]
    assert all(action.metadata == {"server": "files"} and action.agent == "clerk" for action in audit.mcp)


async def test_concurrent_runs_get_their_own_calls_and_one_of_them_the_listing(files):
    audits = [Audit("include_mcp_requests") for _ in range(5)]
    await asyncio.gather(
        *(each.run([files.toolset], "meet", party=5, me=me) for me, each in enumerate(audits))
    )
    for me, audit in enumerate(audits):
        assert [a.request for a in audit.mcp if a.request] == [{"party": 5, "me": me}]
        assert len({action.root_action_id for action in audit.actions}) == 1
    operations = [operation for audit in audits for operation, _ in audit.outcomes]
    assert sorted(operations) == ["tools.call"] * 5 + ["tools.list"]


async def test_the_connections_own_traffic_is_not_reported(server):
    audit = Audit()
    with audit.emitter.root("agent", "run"):
        async with connect(server.url):
            await eventually(lambda: len(server.requests) == 2)
            server.cut()
            await eventually(lambda: len(server.requests) > 2)
    assert audit.mcp == []


async def test_failures_and_cancels_end_their_actions(server, files, tmp_path):
    audit = Audit()
    await audit.run([files.toolset], "fail", text="so")
    run = asyncio.create_task(audit.run([files.toolset], "hang", note=str(tmp_path / "note")))
    await eventually((tmp_path / "note").exists)
    run.cancel()
    await asyncio.wait([run])
    assert audit.outcomes[1:] == [("tools.call", "error"), ("tools.call", "cancelled")]

    server.status = 401
    with pytest.raises(Unavailable):
        await audit.run([files.toolset], "echo", text="hi")
    assert audit.outcomes[3:] == [("initialize", "error"), ("tools.call", "error")]


@pytest.mark.parametrize(
    ("mode", "switches", "shown"),
    [
        (AgentAuditMode.METADATA, EVERY_SWITCH, set()),
        (AgentAuditMode.CONTENT, [], set()),
        (AgentAuditMode.CONTENT, [s for s in EVERY_SWITCH if "mcp" not in s and "error" not in s], set()),
        (AgentAuditMode.CONTENT, ["include_mcp_requests"], {"request"}),
        (AgentAuditMode.CONTENT, ["include_mcp_responses"], {"response_data"}),
        (AgentAuditMode.CONTENT, ["include_error_messages"], {"error"}),
    ],
)
async def test_each_switch_opens_its_own_positions(files, mode, switches, shown):
    audit = Audit(*switches, mode=mode)
    await audit.run([files.toolset], "echo", text="MARKER")
    await audit.run([files.toolset], "fail", text="MARKER")
    await audit.run([browser(files)], "browse", who="MARKER")
    fields = {f for a in audit.mcp for f in a.__struct_fields__ if b"MARKER" in encode(getattr(a, f))}
    assert fields == shown
    assert (b"notes://" in encode(audit.mcp)) == bool(shown - {"error"})
    assert b"<unsupported>" not in encode(audit.mcp)


async def test_an_applications_own_toolset_reports_its_calls():
    toolset = MCPToolset(build(), id="own", process_tool_call=audited_tool_calls("own"))
    audit = Audit("include_mcp_requests", "include_mcp_responses")
    assert await audit.run([toolset], "echo", text="hi") == "success: echo hi"
    assert "failed so" in await audit.run([toolset], "fail", text="so")
    assert audit.outcomes == [("tools.call", "success"), ("tools.call", "error")]
    start, end = audit.mcp[:2]
    assert (start.name, start.metadata, start.request) == ("echo", {"server": "own"}, {"text": "hi"})
    assert (end.response_data, audit.parent(end)) == ("echo hi", "tool.execute")

    assert await use(toolset, "echo", text="unobserved") == "success: echo unobserved"
    assert len(audit.mcp) == 4


async def test_the_callback_passes_on_the_very_result_and_exception():
    result, error = object(), ModelRetry("again")

    async def call(name, arguments):
        if name == "bad":
            raise error
        return result

    audit = Audit()
    with audit.emitter.root("agent", "run"):
        assert await audited_tool_calls()(None, call, "good", {}) is result
        with pytest.raises(ModelRetry) as raised:
            await audited_tool_calls()(None, call, "bad", {})
    assert raised.value is error
    assert [action.metadata for action in audit.mcp] == [{}] * 4
