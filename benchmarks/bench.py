"""What the benchmarks of a running daemon share: the daemon, its load and its gauges. Linux only."""

import asyncio
import json
import os
import shutil
import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp

from tests.support.daemon import ROOT, Daemon, scripted_model

LOOKUP = 'call lookup {"key": "a"}'
CONFIG = f"""
[server]
max_running = "${{MAX_RUNNING:-1000}}"
max_queued = "${{MAX_QUEUED:-10000}}"

[agents]
plain = {{ model = "openai-chat:scripted", tools = ["app:lookup"] }}
existing = {{ class = "app:existing" }}
many = {{ model = "openai-chat:scripted", tools = ["app:fifty"] }}
more = {{ model = "openai-chat:scripted", tools = ["app:five_hundred"] }}
remote = {{ model = "openai-chat:scripted", mcp = ["remote"] }}

[agents.varied]
model = "openai-chat:scripted"
tools = ["app:on_thread", "app:dispatching", "app:large", "app:gated", "app:fail"]
confirm = ["gated"]

[mcp.remote]
command = ["python", {json.dumps(str(ROOT / "benchmarks/mcp_server.py"))}]

[managers.store]
class = "app:Store"

[workers.asker]
class = "app:Asker"
"""


def cpu_seconds(daemon):
    return time.clock_gettime(~daemon.process.pid << 3 | 2)  # Linux's clock id for another process's CPU time


def gauges(daemon):
    lines = Path(f"/proc/{daemon.process.pid}/status").read_text().splitlines()
    status = {name: value.split() for name, _, value in (line.partition(":") for line in lines)}
    return {
        "MiB": int(status["VmRSS"][0]) // 1024,
        "threads": int(status["Threads"][0]),
        "descriptors": len(os.listdir(f"/proc/{daemon.process.pid}/fd")),
    }


async def repeat(action, times, at_once=32):
    turns = iter(range(times))

    async def client():
        for _ in turns:
            await action()

    await asyncio.gather(*(client() for _ in range(min(at_once, times))))


class Bench:
    def __init__(self, daemon, http):
        self.daemon = daemon
        self.http = http

    async def request(self, method, path, body=None, expect=(200, 202)):
        async with self.http.request(method, self.daemon.url + path, json=body) as response:
            content = await response.read()
            assert response.status in expect, content[:500]
            return json.loads(content) if response.content_type == "application/json" else content

    async def run(self, agent, prompt, expect=(200, 202), **fields):
        return await self.request("POST", f"/v1/agents/{agent}/runs", {"prompt": prompt, **fields}, expect)

    async def cost(self, action, times, at_once=32):
        """The daemon's CPU for one `action`, in milliseconds."""
        before = cpu_seconds(self.daemon)
        await repeat(action, times, at_once)
        await asyncio.sleep(0.05)
        return (cpu_seconds(self.daemon) - before) / times * 1000


@asynccontextmanager
async def bench(text=CONFIG, **env):
    """app.py on new state, with the audit on `metadata` and otherwise the defaults."""
    with tempfile.TemporaryDirectory() as folder, scripted_model() as llm:
        for module in ("app.py", "peers/edrid/agents.py"):
            shutil.copy(ROOT / "benchmarks" / module, folder)
        (config := Path(folder, "config.toml")).write_text(text)
        with Daemon(config, llm=llm, env={"EDRI_PYDANTIC_AI_AUDIT": "metadata", **env}) as daemon:
            options = {"timeout": aiohttp.ClientTimeout(), "connector": aiohttp.TCPConnector(limit=0)}
            async with aiohttp.ClientSession(**options) as http:
                yield Bench(daemon, http)
