"""A real MCP server. As a script it speaks over stdio, and `HttpServer` serves it on loopback.

The helpers for its clients import edrid and Pydantic AI when called, to keep the script quick to start.
"""

import asyncio
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import uvicorn
from mcp import MCPError, types
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from starlette.datastructures import Headers
from starlette.responses import Response

COMMAND = ["python", str(Path(__file__).resolve())]
KINDS = ["stdio", "stdio-legacy", "http", "http-legacy"]


def build():
    server = MCPServer("test", log_level=None)
    meeting = []

    @server.tool(annotations=types.ToolAnnotations(read_only_hint=True))
    async def echo(text: str) -> str:
        """Say it back."""
        print(f"stderr {text}", file=sys.stderr, flush=True)
        return f"echo {text}"

    @server.tool(annotations=types.ToolAnnotations(idempotent_hint=True))
    async def process() -> dict:
        return {"pid": os.getpid(), "cwd": os.getcwd(), "prefix": sys.prefix, "env": dict(os.environ)}

    @server.tool()
    async def repeat(times: int) -> str:
        return "x" * times

    @server.tool()
    async def fail(text: str) -> str:
        raise ToolError(f"failed {text}")

    @server.tool()
    async def refuse() -> str:
        raise MCPError(-32000, "not today")

    @server.tool()
    async def meet(party: int, me: int) -> int:
        """Answer once the whole party is calling at the same time."""
        meeting.append(arrived := asyncio.Event())
        if len(meeting) == party:
            while meeting:
                meeting.pop().set()
        await arrived.wait()
        return me

    @server.tool()
    async def hang(note: str) -> str:
        """Write a line to the file `note` when called, and another when cancelled."""
        with open(note, "a", buffering=1) as file:
            print("called", file=file)
            try:
                await asyncio.Event().wait()
            finally:
                print("cancelled", file=file)

    @server.tool()
    async def hold(note: str) -> str:
        """Make the file `note`, and answer once it has been removed."""
        Path(note).touch()
        while Path(note).exists():
            await asyncio.sleep(0.02)
        return "released"

    @server.tool()
    async def die(note: str) -> str:
        """Have an effect, a line in the file `note`, and crash before answering."""
        with open(note, "a") as file:
            print("called", file=file)
        os.kill(os.getpid(), signal.SIGKILL)

    @server.tool()
    async def spawn() -> int:
        """Start a process that ignores SIGTERM, and holds the server's stderr open."""
        return subprocess.Popen(["sh", "-c", "trap '' TERM; exec sleep 600"]).pid

    @server.tool()
    async def learn(name: str, ctx: Context) -> str:
        server.add_tool(lambda: "learnt", name=name)
        legacy = ctx.protocol_version < "2026"
        await (ctx.session.send_tool_list_changed() if legacy else ctx.notify_tools_changed())
        return name

    @server.tool(structured_output=False)
    async def mixed():
        for_user = types.Annotations(audience=["user"])
        text = types.TextResourceContents(uri="notes://a", text="embedded")
        blob = types.BlobResourceContents(uri="notes://b", blob="AAEC", mime_type="application/pdf")
        return [
            json.dumps({"a": 1}),
            "[not json",
            Image(data=b"pixels", format="png"),
            types.TextContent(type="text", text="not for the model", annotations=for_user),
            types.EmbeddedResource(type="resource", resource=text),
            types.EmbeddedResource(type="resource", resource=blob),
            types.ResourceLink(type="resource_link", name="c", uri="notes://c"),
        ]

    @server.tool(meta={"ui": {"visibility": ["app"]}})
    async def button() -> str:
        return "only an app may press this"

    @server.resource("notes://readme")
    async def readme() -> str:
        return "text of the readme"

    @server.prompt()
    async def greet(who: str) -> str:
        return f"Hello, {who}"

    return server


def main():
    if "--legacy" in sys.argv:
        # As servers did before `server/discover`, so that the client falls back to `initialize`.
        with open(0, "rb", buffering=0, closefd=False) as stdin:
            probe = json.loads(stdin.readline())
        error = {"code": types.METHOD_NOT_FOUND, "message": "Method not found"}
        print(json.dumps({"jsonrpc": "2.0", "id": probe["id"], "error": error}), flush=True)
    build().run()


class HttpServer:
    """The server on loopback, on the test's own loop. Its port stays reserved while it is stopped."""

    def __init__(self, *, legacy=False, **options):
        self.legacy = legacy
        self.options = options
        self.requests = []
        """The headers of each request."""
        self.status = None
        """Set it to answer every POST with that status, as a proxy would."""
        self._reservation = self._bind(0)
        self.port = self._reservation.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}/mcp"
        self._task = None

    @staticmethod
    def _bind(port):
        bound = socket.socket()
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        bound.bind(("127.0.0.1", port))
        return bound

    async def _app(self, scope, receive, send):
        app = self._mcp
        if scope["type"] == "http":
            headers = Headers(scope=scope)
            self.requests.append(headers)
            if self.status and scope["method"] == "POST":
                app = Response(status_code=self.status)
            elif self.legacy and headers.get("mcp-method") == "server/discover":
                app = Response(status_code=400)
        await app(scope, receive, send)

    async def start(self):
        self._mcp = build().streamable_http_app(**self.options)
        config = uvicorn.Config(
            self._app, interface="asgi3", log_config=None, access_log=False, timeout_graceful_shutdown=0.1
        )
        self._server = uvicorn.Server(config)
        self._server.capture_signals = contextlib.nullcontext
        self._task = asyncio.create_task(self._server.serve([self._bind(self.port)]))
        while not self._server.started:
            await asyncio.sleep(0.01)

    def cut(self):
        """Drop every connection, with no goodbye."""
        for connection in list(self._server.server_state.connections):
            connection.transport.abort()

    async def stop(self):
        if task := self._task:
            self._task = None
            for listener in self._server.servers:
                listener.close()
            self.cut()
            self._server.should_exit = True
            await task

    async def __aenter__(self):
        await self.start()
        return self

    async def __aexit__(self, *exc_info):
        await self.stop()
        self._reservation.close()


def connect(target, folder=None, *, log_stderr=False, **settings):
    """A connection named `files`, to a command or to a URL."""
    from edrid.agents.mcp.connection import McpConnection
    from edrid.config import McpConfig

    config = McpConfig(**{"url" if isinstance(target, str) else "command": target}, **settings)
    return McpConnection("files", config, folder=folder or Path.cwd(), log_stderr=log_stderr)


@contextlib.asynccontextmanager
async def connected(kind, **settings):
    """A connection to a new server of one of the `KINDS`."""
    async with contextlib.AsyncExitStack() as stack:
        legacy = kind.endswith("legacy")
        if kind.startswith("stdio"):
            target = COMMAND + ["--legacy"] * legacy
        else:
            target = (await stack.enter_async_context(HttpServer(legacy=legacy))).url
        yield await stack.enter_async_context(connect(target, **settings))


def calling(tool, **arguments):
    """A model that calls one tool, and then answers with whatever it was told."""
    from pydantic_ai import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    async def respond(messages, info):
        if len(messages) == 1:
            return ModelResponse([ToolCallPart(tool, arguments)])
        told = messages[-1].parts[0]
        return ModelResponse([TextPart(f"{told.outcome}: {told.content}")])

    return FunctionModel(respond)


async def use(toolset, tool, **arguments):
    """What a model is told when it calls the tool."""
    from pydantic_ai import Agent

    return (await Agent(calling(tool, **arguments), toolsets=[toolset]).run("go")).output


async def eventually(condition, *tolerated):
    """Wait until the function, sync or async, returns something true without raising a tolerated error."""
    async with asyncio.timeout(90):
        while True:
            with contextlib.suppress(*tolerated):
                value = condition()
                if value := await value if asyncio.iscoroutine(value) else value:
                    return value
            await asyncio.sleep(0.03)


def is_running(pid):
    """A zombie is not: whether an orphan gets reaped is up to the machine's first process."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


if __name__ == "__main__":
    main()
