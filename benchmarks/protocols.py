"""The daemon's CPU for a run of two model requests and a tool, through each protocol and the native route.

From the checkout: `python -m benchmarks.protocols`. Rounds alternate, and each figure is their median.
"""

import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.bench import cpu_seconds
from tests.support.daemon import Daemon, scripted_model, write_project

ROUNDS, RUNS, AT_ONCE = 9, 64, 8
CONFIG = '[agents.clerk]\nmodel = "openai-chat:scripted"\ntools = ["tools:lookup"]'
TOOLS = "async def lookup(key: str) -> str:\n    return key"

PROMPT = 'call lookup {"key": "a"}\nwords 20'
MESSAGES = [{"id": "1", "role": "user", "content": PROMPT}]
CHAT = {"model": "clerk", "messages": MESSAGES}


def tool_call(**meta):
    params = {"name": "clerk", "arguments": {"prompt": PROMPT}, "_meta": meta}
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}


# Each with the native mode that it is compared with.
INTERFACES = {
    "native": ("native", "/v1/agents/clerk/runs", {"prompt": PROMPT}),
    "OpenAI": ("native", "/v1/chat/completions", CHAT),
    "MCP": ("native", "/mcp", tool_call()),
    "MCP with progress": ("native", "/mcp", tool_call(progressToken=1)),
    "native stream": ("native stream", "/v1/agents/clerk/runs", {"prompt": PROMPT, "mode": "stream"}),
    "OpenAI stream": ("native stream", "/v1/chat/completions", CHAT | {"stream": True}),
    "AG-UI": (
        "native stream",
        "/v1/agents/clerk/ag-ui",
        {"threadId": "t", "runId": "r", "messages": MESSAGES},
    ),
}


def milliseconds_a_run(daemon, path, body, runs):
    def run(_):
        answer = daemon.client.post(
            path, json=body, headers={"Accept": "application/json, text/event-stream"}
        )
        assert "w19" in answer.text, answer.text

    started = cpu_seconds(daemon)
    with ThreadPoolExecutor(AT_ONCE) as pool:
        list(pool.map(run, range(runs)))
    return (cpu_seconds(daemon) - started) / runs * 1e3


with tempfile.TemporaryDirectory() as scratch, scripted_model() as llm:
    config = write_project(Path(scratch), CONFIG, tools=TOOLS)
    with Daemon(config, llm=llm, env={"EDRI_PYDANTIC_AI_AUDIT": "metadata"}) as daemon:
        first = {name: milliseconds_a_run(daemon, *request, 1) for name, (_, *request) in INTERFACES.items()}
        rounds = [
            {name: milliseconds_a_run(daemon, *request, RUNS) for name, (_, *request) in INTERFACES.items()}
            for _ in range(ROUNDS)
        ]

print(f"{'':18} {'ms a run':>8} {'to native':>10} {'first run':>10}")
for name, (native, *_) in INTERFACES.items():
    cost = statistics.median(each[name] for each in rounds)
    extra = statistics.median(each[name] / each[native] - 1 for each in rounds)
    print(f"{name:18} {cost:8.2f} {extra:+10.1%} {first[name]:10.0f}")
