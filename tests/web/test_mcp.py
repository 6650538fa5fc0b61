"""`/mcp`, with the `mcp` package's client, in the revisions with and without a handshake."""

import asyncio
from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, MODERN_PROTOCOL_VERSIONS

from edrid.testing import serve
from edrid.web.protocols.mcp import WITH_HANDSHAKE, WITHOUT_HANDSHAKE
from tests.support.daemon import write_project
from tests.support.protocols import (
    CONFIG,
    KEY,
    NARROW_KEY,
    OUTLINER,
    SECRET,
    WATCHER_KEY,
    runs,
    seen,
    served,
    until,
)

both_eras = pytest.mark.parametrize("mode", ["auto", "legacy"])


@pytest.fixture
async def daemon(tmp_path):
    async with served(tmp_path) as daemon:
        yield daemon


@asynccontextmanager
async def connected(daemon, mode, key=KEY):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {key}"}, timeout=60, trust_env=False) as http,
        Client(streamable_http_client(f"{daemon.url}/mcp", http_client=http), mode=mode) as client,
    ):
        yield client


def message(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def test_every_revision_that_the_reference_client_knows_is_served():
    assert (WITH_HANDSHAKE, WITHOUT_HANDSHAKE) == (HANDSHAKE_PROTOCOL_VERSIONS, MODERN_PROTOCOL_VERSIONS)


@pytest.mark.parametrize(("mode", "version"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
async def test_each_agent_that_the_key_may_run_is_a_tool(daemon, mode, version):
    async with connected(daemon, mode) as client:
        assert (client.protocol_version, client.server_info.name) == (version, "edrid")
        clerk, grader, _ = (await client.list_tools()).tools
    assert (clerk.name, clerk.description) == ("clerk", "Answers questions about orders.")
    assert clerk.input_schema["required"] == ["prompt"]
    assert "grader" in grader.description and grader.output_schema["required"] == ["mark"]
    async with connected(daemon, mode, NARROW_KEY) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["clerk"]
        with pytest.raises(MCPError, match="no such agent"):
            await client.call_tool("grader", {"prompt": "hi"})


@both_eras
async def test_a_result_is_text_and_structured_content_that_fits_the_schema(daemon, mode):
    async with connected(daemon, mode) as client:
        text = await client.call_tool("clerk", {"prompt": "lookup"})
        grade = await client.call_tool("grader", {"prompt": "grade"})
    assert (text.is_error, text.content[0].text) == (False, "done: A1 shipped")
    assert text.structured_content == {"result": "done: A1 shipped"}
    assert (grade.structured_content, grade.content[0].text) == ({"mark": 7}, '{"mark":7}')
    assert grade.meta["edrid/run_id"] == (await runs(daemon))[0]["id"]
    assert seen.streamed == 0


async def test_a_recursive_model_is_not_wrapped(tmp_path):
    async with served(tmp_path, CONFIG + OUTLINER) as daemon, connected(daemon, "legacy") as client:
        result = await client.call_tool("outliner", {"prompt": "grade"})
    assert result.structured_content == {"mark": 7, "parts": []}


@both_eras
async def test_wrong_arguments_start_nothing(daemon, mode):
    async with connected(daemon, mode) as client:
        for arguments in (None, {"prompt": 1}, {"prompt": ""}, {"prompt": "hi", "user_id": "ann"}):
            result = await client.call_tool("clerk", arguments)
            assert result.is_error and "prompt" in result.content[0].text
    assert await runs(daemon) == []


async def test_the_host_names_the_user_and_the_conversation_in_meta(daemon):
    meta = {"edrid/user_id": "ann", "edrid/conversation_id": "c", "edrid/metadata": {"shop": "north"}}
    async with connected(daemon, "auto") as client:
        await client.call_tool("clerk", {"prompt": "refund"}, meta=meta)
        behind = await client.call_tool("clerk", {"prompt": "hi"}, meta=meta)
    run = (await runs(daemon))[0]
    assert (run["user_id"], run["conversation_id"], run["metadata"]) == ("ann", "c", {"shop": "north"})
    assert run["status"] == "queued" and "an approval in its conversation" in behind.content[0].text


@both_eras
async def test_a_failure_and_a_pause_are_errors_that_name_the_run(daemon, mode):
    async with connected(daemon, mode) as client:
        failed = await client.call_tool("clerk", {"prompt": "fail"})
        paused = await client.call_tool("clerk", {"prompt": "refund"})
    second, first = await runs(daemon)
    assert failed.is_error and first["id"] in failed.content[0].text and SECRET not in failed.content[0].text
    assert paused.is_error and f"{second['id']} is paused" in paused.content[0].text
    assert second["status"] == "paused"


@both_eras
async def test_progress_arrives_while_the_run_goes_on(daemon, mode):
    reports = []

    async def report(progress, total, message):
        reports.append((progress, message))
        if message == "Calling hold.":
            seen.release.set()

    async with connected(daemon, mode) as client:
        result = await client.call_tool("clerk", {"prompt": "hold"}, progress_callback=report)
    assert result.content[0].text == "done: released"
    assert reports[1:] == [(2, "Calling hold."), (3, "hold returned.")]


@both_eras
async def test_cancelling_a_call_cancels_its_run_and_no_other_clients(daemon, mode):
    async with connected(daemon, mode) as staying, connected(daemon, mode) as leaving:
        calls = []
        for client in (staying, leaving):  # both have the same key and request id
            seen.holding.clear()
            calls.append(asyncio.create_task(client.call_tool("clerk", {"prompt": "hold"})))
            await seen.holding.wait()
        calls[1].cancel()
        await until(daemon, "cancelled")
        seen.release.set()
        assert (await calls[0]).content[0].text == "done: released"


async def test_a_cancelled_request_gets_no_response(daemon):
    headers = {"Accept": "text/event-stream", "Mcp-Session-Id": "s"}
    call = message("tools/call", name="clerk", arguments={"prompt": "hold"})
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
    async with daemon.client.stream("POST", "/mcp", json=call, headers=headers) as response:
        await seen.holding.wait()
        assert (await daemon.client.post("/mcp", json=cancel, headers=headers)).status_code == 202
        assert b"data:" not in await response.aread()


async def test_a_client_that_takes_only_json_gets_it_and_may_leave(daemon):
    def call(prompt):
        return daemon.client.post(
            "/mcp", json=message("tools/call", name="clerk", arguments={"prompt": prompt})
        )

    assert (await call("hi")).json()["result"]["structuredContent"] == {"result": "echo: hi"}
    calling = asyncio.create_task(call("hold"))
    await seen.holding.wait()
    calling.cancel()
    await until(daemon, "cancelled")


async def test_refusals_are_json_rpc_errors(daemon):
    modern = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/list"}
    envelope = {"_meta": {"io.modelcontextprotocol/protocolVersion": "2026-07-28"}}
    for request, status, code in [
        ({"content": b"{"}, 400, -32700),
        ({"json": [message("ping")]}, 400, -32600),
        ({"json": {"id": 1, "method": "ping"}}, 400, -32600),
        ({"json": message("prompts/list")}, 200, -32601),
        ({"json": message("ping"), "headers": {"MCP-Protocol-Version": "2099-01-01"}}, 400, -32022),
        ({"json": message("tools/call", name="clerk", **envelope), "headers": modern}, 400, -32020),
        ({"json": message("ping"), "headers": {"Authorization": "Bearer wrong"}}, 401, -32600),
        ({"json": message("ping"), "headers": {"Authorization": f"Bearer {WATCHER_KEY}"}}, 403, -32600),
    ]:
        response = await daemon.client.post("/mcp", **request)
        assert (response.status_code, response.json()["error"]["code"]) == (status, code)
    assert (await daemon.client.get("/mcp")).status_code == 405


async def test_one_edrid_uses_anothers_agents(daemon, tmp_path, llm):
    config = f"""
        [agents.front]
        model = "scripted"
        mcp = ["back"]

        [models.scripted]
        name = "openai-chat:scripted"
        base_url = "{llm}"
        api_key = "unused"

        [mcp.back]
        url = "{daemon.url}/mcp"
        headers = {{ Authorization = "Bearer {KEY}" }}
    """
    async with serve(write_project(tmp_path / "front", config)) as front:
        run = await front.run("front", 'call clerk {"prompt": "lookup"} & grader {"prompt": "grade"}')
    assert run.output == 'done: done: A1 shipped | {"mark":7}'
    assert {run["agent"] for run in await runs(daemon)} == {"clerk", "grader"}
