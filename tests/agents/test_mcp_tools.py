"""What a model and a tool get from a server that is up, on both transports and both handshakes."""

import asyncio
import subprocess
import sys

import pytest
import pytest_asyncio
from mcp import MCPError
from pydantic_ai import Agent, RunContext, RunUsage
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.test import TestModel

from tests.support.mcp_server import KINDS, HttpServer, build, calling, connect, connected, eventually, use

pytestmark = pytest.mark.asyncio(loop_scope="module")

CONTEXT = RunContext(deps=None, model=TestModel(), usage=RunUsage())


@pytest_asyncio.fixture(scope="module", loop_scope="module", params=KINDS)
async def files(request):
    async with connected(request.param) as connection:
        yield connection


async def test_a_run_calls_a_tool(files):
    assert await use(files.toolset, "echo", text="žluť\n✓") == "success: echo žluť\n✓"


async def test_concurrent_runs_share_the_connection_and_get_their_own_answers(files):
    answers = await asyncio.gather(*(use(files.toolset, "meet", party=20, me=me) for me in range(20)))
    assert answers == [f"success: {me}" for me in range(20)]


@pytest.mark.parametrize(
    ("tool", "arguments", "told"),
    [
        ("fail", {"text": "badly"}, "failed badly"),
        ("refuse", {}, "not today"),
        ("echo", {"wrong": 1}, "Field required"),
        ("repeat", {"times": float("nan")}, "valid integer"),
    ],
)
async def test_a_call_that_is_answered_with_an_error_goes_back_to_the_model(files, tool, arguments, told):
    answer = await use(files.toolset, tool, **arguments)
    assert answer.startswith("retried") and told in answer


async def test_text_that_cannot_be_sent_is_refused_and_spares_the_connection(files):
    before = await files.list_tools()
    for request in (files.call_tool("echo", {"text": "\ud83d"}), files.read_resource("notes://\ud83d")):
        with pytest.raises(MCPError, match="cannot be written as JSON"):
            await request
    assert await files.list_tools() is before


async def test_a_large_result_arrives_whole(files):
    result = await files.call_tool("repeat", {"times": 3_000_000})
    assert result.content[0].text == "x" * 3_000_000


async def test_only_tools_that_the_server_calls_safe_are_idempotent(files):
    tools = await files.toolset.get_tools(CONTEXT)
    assert {name for name, tool in tools.items() if tool.tool_def.metadata.get("idempotent")} == {
        "echo",
        "process",
    }


async def test_the_tool_list_is_kept_until_the_server_changes_it(files):
    listed = await files.list_tools()
    assert await files.list_tools() is listed
    await files.call_tool("learn", {"name": "novel"})

    async def is_listed():
        return "novel" in await files.toolset.get_tools(CONTEXT)

    await eventually(is_listed)
    assert await use(files.toolset, "novel") == "success: learnt"


async def test_resources_and_prompts_are_within_reach(files):
    assert [resource.uri for resource in await files.list_resources()] == ["notes://readme"]
    assert (await files.read_resource("notes://readme")).contents[0].text == "text of the readme"
    assert [prompt.name for prompt in await files.list_prompts()] == ["greet"]
    assert (await files.get_prompt("greet", {"who": "Ada"})).messages[0].content.text == "Hello, Ada"
    with pytest.raises(MCPError, match="notes://none"):
        await files.read_resource("notes://none")


async def test_cancelling_a_run_cancels_its_call_and_spares_the_connection(files, tmp_path):
    note = tmp_path / "note"
    before = await files.list_tools()
    run = asyncio.create_task(use(files.toolset, "hang", note=str(note)))
    await eventually(note.exists)
    run.cancel()
    await eventually(lambda: "cancelled" in note.read_text())
    assert await files.list_tools() is before


async def test_a_model_sees_what_pydantic_ais_own_toolset_would_show_it():
    async def seen(toolset):
        async with toolset:
            definitions = [tool.tool_def for tool in (await toolset.get_tools(CONTEXT)).values()]
            shown = [(d.name, d.description, d.parameters_json_schema, d.annotations) for d in definitions]
            for tool, arguments in [("mixed", {}), ("echo", {"text": "[1]"}), ("fail", {"text": "so"})]:
                result = await Agent(calling(tool, **arguments), toolsets=[toolset]).run("go")
                shown.append(result.all_messages()[2].parts[0].content)
        return shown

    async with connected("http") as files:
        assert await seen(files.toolset) == await seen(MCPToolset(build()))


@pytest.mark.parametrize("options", [{"json_response": True}, {"stateless_http": True}])
async def test_headers_go_with_every_request_to_any_style_of_http_server(options):
    async with HttpServer(legacy=True, **options) as server:
        async with connect(server.url, headers={"Authorization": "Bearer sesame"}) as files:
            assert await use(files.toolset, "echo", text="hi") == "success: echo hi"
        assert {headers["authorization"] for headers in server.requests} == {"Bearer sesame"}


async def test_the_mcp_package_is_loaded_only_for_a_connection_and_fastmcp_never():
    code = (
        "import sys, edrid.agents.mcp; assert 'mcp' not in sys.modules;"
        "import edrid.agents.mcp.connection; assert 'fastmcp' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
