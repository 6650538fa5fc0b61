"""A server behind HTTP: which failures leave a call in doubt, and which mean it was never taken."""

import asyncio

import pytest

from edrid.agents.mcp import CallInDoubt
from edrid.errors import ConfigError, Unavailable
from tests.support.mcp_server import HttpServer, connect, eventually, use

STYLES = {"modern": {}, "legacy": {"legacy": True}, "json": {"legacy": True, "json_response": True}}


@pytest.fixture(params=STYLES)
async def server(request):
    async with HttpServer(**STYLES[request.param]) as server:
        yield server


@pytest.fixture
async def files(server):
    async with connect(server.url) as connection:
        await connection.list_tools()
        yield connection


async def echo(files):
    return (await files.call_tool("echo", {"text": "hi"})).content[0].text


@pytest.mark.parametrize(
    "url", ["host.example/mcp", "ftp://host", "http://", "http://h:x", "http://h:99999", "http://☃.example"]
)
def test_a_bad_url_is_a_config_mistake(url):
    with pytest.raises(ConfigError, match=r"mcp\.files\.url: give a whole HTTP address"):
        connect(url)


@pytest.mark.parametrize("value", ["sesame\n", "sesame ", "sesamé"])
def test_a_bad_header_is_a_config_mistake_that_does_not_quote_it(value):
    with pytest.raises(ConfigError, match=r"mcp\.files\.headers\.X-Key") as raised:
        connect("http://127.0.0.1/mcp", headers={"X-Key": value})
    assert "sesam" not in raised.value.message


async def test_a_server_that_starts_late_is_unavailable_until_then(server):
    await server.stop()
    async with connect(f"{server.url}?key=sesame") as files:
        with pytest.raises(Unavailable, match="'files' is unavailable: it cannot be reached") as raised:
            await use(files.toolset, "echo", text="hi")
        assert "sesame" not in raised.value.message
        await server.start()
        assert await eventually(lambda: echo(files), Unavailable) == "echo hi"


async def test_a_call_to_a_server_that_has_gone_is_not_in_doubt(server, files):
    await server.stop()
    with pytest.raises(Unavailable, match="cannot be reached"):
        await echo(files)


async def test_a_call_survives_a_restart_that_lost_its_session(server):
    server.legacy = True
    async with connect(server.url) as files:
        await echo(files)
        await server.stop()
        await server.start()
        assert await echo(files) == "echo hi"


async def test_a_call_whose_connection_is_cut_is_in_doubt_and_not_repeated(server, files, tmp_path):
    note = tmp_path / "note"
    run = asyncio.create_task(use(files.toolset, "hang", note=str(note)))
    await eventually(note.exists)
    server.cut()
    with pytest.raises(CallInDoubt):
        await run
    assert await echo(files) == "echo hi"
    assert note.read_text().count("called") == 1


@pytest.mark.parametrize(
    ("status", "error"),
    [(401, Unavailable), (404, Unavailable), (429, Unavailable), (500, CallInDoubt), (502, CallInDoubt)],
)
async def test_a_refusal_is_not_in_doubt_but_a_proxys_failure_is(server, files, status, error):
    server.status = status
    with pytest.raises(error, match=f"HTTP {status}"):
        await echo(files)


async def test_one_calls_failure_spares_the_calls_in_flight(server, files):
    waiting = asyncio.create_task(files.call_tool("meet", {"party": 2, "me": 1}))
    sent = len(server.requests)
    await eventually(lambda: any("content-length" in headers for headers in server.requests[sent:]))
    server.status = 502
    with pytest.raises(CallInDoubt):
        await echo(files)
    server.status = None
    await files.call_tool("meet", {"party": 2, "me": 2})
    assert (await waiting).structured_content == {"result": 1}


async def test_changes_are_still_heard_after_a_proxy_cuts_the_subscription():
    async with HttpServer() as server, connect(server.url) as files:
        await files.list_tools()
        server.cut()
        await eventually(
            lambda: [h.get("mcp-method") for h in server.requests].count("subscriptions/listen") > 1
        )
        await files.list_tools()
        await files.call_tool("learn", {"name": "novel"})

        async def is_listed():
            return "novel" in [tool.name for tool in await files.list_tools()]

        await eventually(is_listed)
