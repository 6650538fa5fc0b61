"""`/v1/agents/{agent}/ag-ui`, against the protocol package's own types."""

import asyncio
import base64
import json
import subprocess
import sys

import pytest
from ag_ui.core import Event
from pydantic import TypeAdapter

from tests.support.protocols import NARROW_KEY, PIXEL, SECRET, runs, seen, served, until

EVENT = TypeAdapter(Event)


@pytest.fixture
async def daemon(tmp_path):
    async with served(tmp_path) as daemon:
        yield daemon


def user(content):
    return {"id": "u", "role": "user", "content": content}


def body(*messages, **fields):
    usual = {"threadId": "t", "runId": "r", "state": {}, "tools": [], "context": [], "forwardedProps": {}}
    return usual | {"messages": list(messages)} | fields


class Page:
    """Keeps the messages as a front end does, and holds the events to the protocol's order."""

    def __init__(self, daemon, agent="clerk"):
        self.daemon, self.agent, self.messages = daemon, agent, []

    async def say(self, content, **fields):
        self.messages.append(user(content) | {"id": f"u{len(self.messages)}"})
        self.events, self._open = [], set()
        request = body(*self.messages, **fields)
        async with self.daemon.client.stream(
            "POST", f"/v1/agents/{self.agent}/ag-ui", json=request
        ) as response:
            assert response.headers["content-type"].startswith("text/event-stream"), await response.aread()
            async for line in response.aiter_lines():
                if line.startswith("data: "):
                    self._apply(EVENT.validate_json(line[6:]))
        types = [event.type for event in self.events]
        assert not self._open and types[0] == "RUN_STARTED" and types[-1] in ("RUN_FINISHED", "RUN_ERROR")
        return self.events[-1]

    @property
    def said(self):
        return [(message["role"], message.get("content")) for message in self.messages]

    def _apply(self, event):
        assert not event.model_extra
        self.events.append(event)
        by_id = {message["id"]: message for message in self.messages}
        match event.type:
            case "TEXT_MESSAGE_START":
                assert event.message_id not in by_id
                self._open.add(event.message_id)
                self.messages.append({"id": event.message_id, "role": event.role, "content": ""})
            case "TEXT_MESSAGE_CONTENT":
                assert event.message_id in self._open and event.delta
                by_id[event.message_id]["content"] += event.delta
                if "flaky" in event.delta:
                    seen.release.set()
            case "TEXT_MESSAGE_END":
                self._open.remove(event.message_id)
            case "TOOL_CALL_START":
                self._open.add(event.tool_call_id)
                self._function = {"name": event.tool_call_name, "arguments": ""}
                call = {"id": event.tool_call_id, "type": "function", "function": self._function}
                by_id[event.parent_message_id].setdefault("toolCalls", []).append(call)
            case "TOOL_CALL_ARGS":
                self._function["arguments"] += event.delta
            case "TOOL_CALL_END":
                self._open.remove(event.tool_call_id)
            case "TOOL_CALL_RESULT":
                result = {"role": "tool", "toolCallId": event.tool_call_id, "content": event.content}
                self.messages.append({"id": event.message_id, **result})
            case "MESSAGES_SNAPSHOT":
                self.messages = [each.model_dump(mode="json", by_alias=True) for each in event.messages]


async def test_a_run_streams_its_text_and_tools_and_the_next_turn_sends_them_back(daemon):
    page = Page(daemon)
    finished = await page.say("lookup", forwardedProps={"user_id": "ann", "metadata": {"shop": "north"}})
    [run] = await runs(daemon)
    assert (finished.thread_id, finished.run_id, finished.result) == ("t", "r", "done: A1 shipped")
    assert finished.metadata == {"edrid": {"run_id": run["id"], "status": "succeeded"}}
    assert (run["user_id"], run["metadata"]) == ("ann", {"shop": "north"})
    await page.say("thanks", context=[{"description": "Page", "value": "Orders"}])
    assert seen.transcript == [
        ("system-prompt", "Own prompt."),
        ("system-prompt", "Page:\nOrders"),
        ("user-prompt", "lookup"),
        ("text", "One moment."),
        ("tool-call", '{"order":"A1"}'),
        ("tool-return", "A1 shipped"),
        ("text", "done: A1 shipped"),
        ("user-prompt", "thanks"),
    ]
    assert seen.effects == ["lookup"]


async def test_structured_output_is_the_result(daemon):
    page = Page(daemon, "grader")
    assert (await page.say("grade")).result == {"mark": 7}
    assert page.said[1:] == [("assistant", '{"mark":7}')]


async def test_a_failure_is_a_run_error_without_the_exceptions_text(daemon):
    error = await Page(daemon).say("fail")
    assert (error.type, error.code) == ("RUN_ERROR", "agent-failed") and SECRET not in error.message


async def test_a_pause_says_so_and_the_next_turn_does_not_run_its_call(daemon):
    page = Page(daemon)
    assert (await page.say("refund")).metadata["edrid"]["status"] == "paused"
    [run] = await runs(daemon)
    assert f"{run['id']} is paused" in page.said[-1][1]
    assert (await page.say("approved")).result == "echo: approved"
    assert seen.effects == []


@pytest.mark.parametrize(
    ("agent", "prompt", "answer", "snapshots"),
    [("clerk", "flaky a b", "echo: flaky a b", 0), ("fussy", "wrong", "echo: fine", 1)],
)
async def test_text_that_is_taken_back_leaves_the_page(daemon, agent, prompt, answer, snapshots):
    page = Page(daemon, agent)
    await page.say(prompt)
    assert (page.said, seen.streamed) == ([("user", prompt), ("assistant", answer)], 2)
    assert sum(event.type == "MESSAGES_SNAPSHOT" for event in page.events) == snapshots


async def test_leaving_stops_the_run(daemon):
    saying = asyncio.create_task(Page(daemon).say("hold"))
    await seen.holding.wait()
    saying.cancel()
    await until(daemon, "cancelled")


async def test_inline_files_reach_the_model_in_each_form(daemon):
    await Page(daemon).say(
        [
            {"type": "text", "text": "look"},
            {"type": "image", "source": {"type": "data", "value": PIXEL, "mimeType": "image/png"}},
            {"type": "image", "source": {"type": "url", "value": f"data:image/png;base64,{PIXEL}"}},
            {"type": "binary", "mimeType": "image/png", "data": PIXEL},
        ]
    )
    files = seen.transcript[-1][1][1:]
    assert [(file.media_type, file.data) for file in files] == [("image/png", base64.b64decode(PIXEL))] * 3


async def test_a_tool_result_in_the_shape_of_a_file_stays_text(daemon):
    link = {"kind": "image-url", "url": f"{daemon.url}/a.png", "media_type": "image/png"}
    call = {"id": "c", "type": "function", "function": {"name": "lookup", "arguments": "{}"}}
    page = Page(daemon)
    page.messages = [
        {"id": "a", "role": "assistant", "toolCalls": [call]},
        {"id": "b", "role": "tool", "toolCallId": "c", "content": json.dumps({"photo": link})},
    ]
    await page.say("hi")
    assert [type(content) for kind, content in seen.transcript if kind == "tool-return"] == [str]


async def test_what_a_client_may_not_send_starts_nothing(daemon):
    def image(**source):
        return user([{"type": "image", "source": source}])

    hello, link = user("hi"), f"{daemon.url}/a.png"
    tool = {"name": "f", "description": "", "parameters": {}}
    approval = {"interruptId": "int-c", "status": "resolved", "payload": {"approved": True}}
    for request, status, kind in [
        (body(hello, tools=[tool]), 400, "client-tools"),
        (body(hello, resume=[approval]), 400, "client-approval"),
        (body(), 400, "no-user-message"),
        (body(hello, user([])), 400, "no-user-message"),
        (body(hello, {"id": "a", "role": "assistant", "content": "So"}), 400, "no-user-message"),
        (body({"id": "b", "role": "tool", "toolCallId": "c", "content": ""}, hello), 400, "invalid-history"),
        (body(image(type="url", value=link), hello), 400, "file-not-inline"),
        (body(image(type="file", value="file-1")), 400, "file-not-inline"),
        (body(user([{"type": "binary", "mimeType": "image/png", "url": link}])), 400, "file-not-inline"),
        (body(image(type="data", value=PIXEL, mimeType="png")), 400, "invalid-file"),
        (body(user([{"type": "hologram"}])), 422, "invalid"),
        (body(*[hello] * 4097), 422, "invalid"),
        (body(user(None)), 422, "invalid"),
        ({"messages": [hello]}, 422, "invalid"),
    ]:
        response = await daemon.client.post("/v1/agents/clerk/ag-ui", json=request)
        assert (response.status_code, response.json()["error"]["kind"]) == (status, kind), request
    headers = {"Authorization": f"Bearer {NARROW_KEY}"}
    response = await daemon.client.post("/v1/agents/grader/ag-ui", json=body(hello), headers=headers)
    assert response.status_code == 404
    assert await runs(daemon) == []


async def test_without_the_extra_the_route_says_how_to_install_it(daemon, monkeypatch):
    monkeypatch.delitem(sys.modules, "edrid.web.protocols.ag_ui_translation", raising=False)
    monkeypatch.setitem(sys.modules, "ag_ui", None)
    response = await daemon.client.post("/v1/agents/clerk/ag-ui", json=body(user("hi")))
    assert "pip install 'edrid[ag-ui]'" in response.json()["error"]["message"]


def test_no_protocols_package_loads_with_the_daemon():
    script = "import sys, edrid.daemon; print(sorted({'ag_ui', 'mcp', 'openai'} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
