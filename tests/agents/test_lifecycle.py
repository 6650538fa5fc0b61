"""The audit capability on a bare Pydantic AI agent."""

import asyncio
import json
import threading
from collections import defaultdict
from dataclasses import fields
from decimal import Decimal

import httpx2
import pytest
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    BinaryContent,
    CallDeferred,
    DeferredToolRequests,
    ModelResponse,
    ModelRetry,
    NativeOutput,
    RequestUsage,
    RunUsage,
    TextPart,
    Tool,
    ToolCallPart,
)
from pydantic_ai.capabilities import AbstractCapability, ModelFallback, ProcessHistory, RetryOnModelErrors
from pydantic_ai.exceptions import (
    FallbackExceptionGroup,
    ModelHTTPError,
    ModelServerError,
    ModelTimeoutError,
    RunCancelled,
    SkipModelRequest,
    SkipToolExecution,
    ToolRetriesExceeded,
)
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.models.test import TestModel
from pydantic_ai.providers.openai import OpenAIProvider

from edrid.agents.lifecycle import audit_hooks, observe_dispatch
from edrid.audit import (
    TRUNCATED,
    UNSUPPORTED,
    WITHHELD,
    ActionEmitter,
    AgentActionPolicy,
    AgentAuditMode,
    AgentIdentity,
    Deferred,
    NormalizationLimits,
    current_action,
)
from edrid.encoding import encode
from edrid.router import Deadline, Event, Response

SWITCHES = [field.name for field in fields(AgentActionPolicy) if field.name.startswith("include_")]
EVERYTHING = dict.fromkeys(SWITCHES, True)


class Audit(list):
    """The actions of the runs that were given `hooks()`."""

    def __init__(self, mode="content", **policy):
        identity = AgentIdentity("shop", provider="acme", model_version="m1", prompt_version="p1")
        self.emitter = ActionEmitter(self.append, AgentAuditMode(mode), AgentActionPolicy(**policy), identity)

    def hooks(self):
        return [audit_hooks(self.emitter)]

    async def run(self, agent, prompt="go", **options):
        return await agent.run(prompt, capabilities=self.hooks(), **options)

    def ends(self, kind=""):
        """The terminals, once it is certain that each start has exactly one, and a parent that started."""
        attempts, started = defaultdict(list), {None}
        for action in self:
            attempts[action.action_id, action.attempt].append(action.phase == "start")
            assert action.parent_action_id in started
            started.add(action.action_id)
        assert all(phases == [True, False] for phases in attempts.values())
        return [a for a in self if a.phase != "start" and f"{a.namespace}.{a.operation}".startswith(kind)]

    def starts(self, kind):
        return [a for a in self if a.phase == "start" and f"{a.namespace}.{a.operation}".startswith(kind)]

    def outcomes(self, kind=""):
        return [(f"{a.namespace}.{a.operation}", a.outcome.value) for a in self.ends(kind)]


def scripted(*turns, name="scripted"):
    """A model that answers with each turn in order: text, an exception, or calls as `(name, arguments)`."""
    left = list(turns)

    async def answer(messages, info):
        turn = left.pop(0) if left else "done"
        if isinstance(turn, Exception):
            raise turn
        parts = (
            [TextPart(turn)] if isinstance(turn, str) else [ToolCallPart(n, json.dumps(a)) for n, a in turn]
        )
        usage = RequestUsage(input_tokens=3, output_tokens=2, cost=Decimal("0.25"))
        return ModelResponse(parts, usage=usage)

    return FunctionModel(answer, model_name=name)


def calling(tool, *, times=1, **options):
    tool = tool if isinstance(tool, Tool) else Tool(tool)
    return Agent(scripted(*[[(tool.name, {})]] * times), tools=[tool], **options)


def server_error(body="down"):
    return ModelHTTPError.for_category(ModelServerError, status_code=500, model_name="m", body=body)


class Found(Response):
    text: str


class Find(Event[Found]):
    text: str


async def find(text="", answer=""):
    async def send():
        return Found(answer)

    return await observe_dispatch(Find(text), send)


async def test_a_run_is_a_tree_of_actions_with_usage_cost_and_versions():
    async def look():
        return (await find()).text

    result = await (audit := Audit("metadata")).run(calling(look), run_id="r", conversation_id="c")
    first, validate, dispatch, execute, second, run = audit.ends()
    assert audit.outcomes() == [
        (kind, "success")
        for kind in [
            "model.request",
            "tool.validate",
            "edri.dispatch",
            "tool.execute",
            "model.request",
            "agent.run",
        ]
    ]
    assert [a.name for a in audit.ends()] == ["scripted", "look", "Find", "look", "scripted", "shop"]
    assert {a.parent_action_id for a in (first, validate, execute, second)} == {run.action_id}
    assert (dispatch.parent_action_id, run.parent_action_id) == (execute.action_id, None)
    assert {
        (a.root_action_id, a.run_id, a.conversation_id, a.agent, a.provider, a.model, a.prompt_version)
        for a in audit
    } == {(run.action_id, "r", "c", "shop", "acme", "scripted", "p1")}
    assert run.duration > execute.duration > dispatch.duration > 0
    assert (run.usage["requests"], run.usage["input_tokens"], run.metadata) == (2, 6, {"cost": 0.5})
    assert (first.usage["input_tokens"], first.metadata["cost"], "requests" in first.usage) == (
        3,
        0.25,
        False,
    )
    assert validate.metadata["tool_call_id"] == result.all_messages()[1].parts[0].tool_call_id
    assert current_action.get() is None


async def test_a_run_reports_only_the_usage_that_it_added():
    earlier = RunUsage(requests=4, input_tokens=100, cost=Decimal(1))
    await (audit := Audit()).run(Agent(scripted()), usage=earlier)
    [run] = audit.ends("agent")
    assert (run.usage["requests"], run.usage["input_tokens"], run.metadata["cost"]) == (1, 3, 0.25)


async def test_parallel_calls_on_threads_in_two_runs_with_one_run_id_keep_their_own_parents():
    loop, together = asyncio.get_running_loop(), threading.Barrier(4, timeout=60)

    def look(key: str):
        together.wait()
        return asyncio.run_coroutine_threadsafe(find(key), loop).result().text

    audit = Audit(**EVERYTHING)
    agents = {n: Agent(scripted([("look", {"key": n + k}) for k in "12"]), tools=[look]) for n in "ab"}
    await asyncio.gather(*(audit.run(agent, name, run_id="same") for name, agent in agents.items()))
    requests = {a.action_id: a.request for a in audit.starts("")}
    assert len(audit.ends("tool.execute")) == 4
    assert sorted(
        (requests[a.root_action_id], requests[a.parent_action_id]["key"], a.request["text"])
        for a in audit.starts("edri")
    ) == [(key[0], key, key) for key in ("a1", "a2", "b1", "b2")]


async def by_events(agent, hooks):
    async with agent.run_stream_events("go", capabilities=hooks) as events:
        async for _ in events:
            pass


async def by_text(agent, hooks):
    async with agent.run_stream("go", capabilities=hooks) as stream:
        await stream.get_output()


async def by_nodes(agent, hooks):
    async with agent.iter("go", capabilities=hooks) as run:
        async for _ in run:
            pass


@pytest.mark.parametrize("drive", [by_events, by_text, by_nodes])
async def test_a_streamed_run_has_the_actions_of_any_other(drive):
    agent = Agent(TestModel(), tools=[Tool(lambda: "found", name="look")])
    await (plain := Audit(**EVERYTHING)).run(agent)
    await drive(agent, (streamed := Audit(**EVERYTHING)).hooks())
    assert streamed.outcomes() == plain.outcomes()
    assert [a.response_data for a in streamed.ends()] == [a.response_data for a in plain.ends()]
    assert streamed.ends("model")[-1].usage["output_tokens"] > 0


@pytest.mark.parametrize("ending", ["error", "timeout", "cancelled"])
async def test_a_stream_that_breaks_off_says_how(ending):
    async def chunks(messages, info):
        yield "a"
        yield "b"
        if ending == "error":
            raise ValueError
        stop(ending, deadline, task)
        await asyncio.Event().wait()

    async def run():
        async with deadline:
            await by_events(Agent(FunctionModel(stream_function=chunks)), audit.hooks())

    audit, deadline = Audit(), Deadline(600)
    await asyncio.gather(task := asyncio.create_task(run()), return_exceptions=True)
    assert audit.outcomes() == [("model.request", ending), ("agent.run", ending)]


def stop(ending, deadline, task):
    if ending == "timeout":
        deadline._timeout.reschedule(0)
    else:
        task.cancel()


@pytest.mark.parametrize("ending", ["timeout", "cancelled"])
async def test_a_timeout_is_told_from_a_cancel_at_every_level(ending):
    async def send():
        stop(ending, deadline, task)
        await asyncio.Event().wait()

    async def hang():
        await observe_dispatch(Find(""), send)

    async def run():
        async with deadline:
            await audit.run(calling(hang))

    audit, deadline = Audit(), Deadline(600)
    await asyncio.gather(task := asyncio.create_task(run()), return_exceptions=True)
    assert audit.outcomes()[2:] == [(kind, ending) for kind in ("edri.dispatch", "tool.execute", "agent.run")]
    assert {a.phase for a in audit.ends()} == {"end"}


async def hang():
    await asyncio.Event().wait()


async def test_the_librarys_own_run_timeout_and_cancel_are_reported_as_such():
    with pytest.raises(TimeoutError):
        await (audit := Audit()).run(calling(hang), timeout=0.5)
    assert (
        audit.outcomes()[-1] == ("agent.run", "timeout")
        and "cancelled" not in dict(audit.outcomes()).values()
    )

    async def give_up(ctx):
        ctx.cancel()
        await hang()

    with pytest.raises(RunCancelled):
        await (audit := Audit()).run(calling(Tool(give_up, takes_ctx=True)))
    assert audit.outcomes()[-2:] == [("tool.execute", "cancelled"), ("agent.run", "cancelled")]


async def test_a_tools_timeout_is_a_timeout_and_each_call_again_is_a_new_action():
    with pytest.raises(ToolRetriesExceeded):
        await (audit := Audit()).run(calling(Tool(hang, timeout=0.01), times=2))
    assert audit.outcomes("tool.execute") == [("tool.execute", "timeout")] * 2
    assert len({a.action_id for a in audit.ends("tool.execute")}) == 2
    assert audit.outcomes("agent") == [("agent.run", "error")]


def raising(error):
    async def tool():
        raise error

    return tool


def ask_first(ctx):
    raise ApprovalRequired


@pytest.mark.parametrize(
    ("tool", "seam"),
    [
        (Tool(raising(ApprovalRequired())), "tool.execute"),
        (Tool(raising(CallDeferred())), "tool.execute"),
        (Tool(hang, requires_approval=True), "tool.validate"),
        (Tool(hang, args_validator=ask_first), "tool.validate"),
    ],
)
async def test_every_way_to_defer_a_call_is_deferred_not_failed(tool, seam):
    await (audit := Audit(**EVERYTHING)).run(calling(tool, output_type=[str, DeferredToolRequests]))
    assert audit.outcomes()[-2:] == [(seam, "deferred"), ("agent.run", "deferred")]
    assert UNSUPPORTED.encode() not in encode(audit)


async def test_a_pause_raised_through_the_run_is_deferred():
    with pytest.raises(Deferred):
        await (audit := Audit()).run(calling(raising(Deferred())))
    assert audit.outcomes()[-2:] == [("tool.execute", "deferred"), ("agent.run", "deferred")]


@pytest.mark.parametrize(
    ("error", "outcome"), [(ModelRetry("no"), "error"), (SkipToolExecution(1), "success")]
)
async def test_what_another_capability_does_to_a_call_is_seen(error, outcome):
    class Refuse(AbstractCapability):
        async def before_tool_execute(self, ctx, **_):
            raise error

    await (audit := Audit()).run(calling(hang, capabilities=[Refuse()]))
    assert audit.outcomes("tool.execute") == [("tool.execute", outcome)]


async def test_invalid_arguments_and_a_made_up_tool_fail_validation():
    def look(key: int): ...

    agent = Agent(scripted([("look", {"key": "x"}), ("invented", {})]), tools=[look])
    await (audit := Audit("metadata")).run(agent)
    assert [(a.operation, a.name, a.error["type"]) for a in audit.ends("tool")] == [
        ("validate", None, "UnknownTool"),
        ("validate", "look", "ValidationError"),
    ]


async def test_an_output_function_is_a_tool_and_the_parent_of_what_it_does():
    async def submit(text: str) -> str:
        return (await find(text)).text

    await (audit := Audit()).run(Agent(TestModel(), output_type=submit))
    _, dispatch, function, _ = audit.ends()
    assert (function.name, dispatch.parent_action_id) == ("submit", function.action_id)


def attempts(audit):
    ends = audit.ends("model")
    assert len({a.action_id for a in ends}) == 1
    assert [a.attempt for a in ends] == list(range(1, len(ends) + 1))
    times = [a.timestamp for a in audit]
    assert times == sorted(times)
    return [(a.name, a.outcome.value, a.error and a.error.get("status_code")) for a in ends]


RETRIES = RetryOnModelErrors(initial_delay=0)


async def test_retries_and_fallbacks_are_attempts_of_one_request():
    first = scripted(server_error(), ModelTimeoutError("m", "slow"), server_error(), name="first")
    agent = Agent(first, capabilities=[RETRIES, ModelFallback(scripted(name="second"))])
    await (audit := Audit()).run(agent)
    assert attempts(audit) == [
        ("first", "error", 500),
        ("first", "timeout", None),
        ("first", "error", 500),
        ("second", "success", None),
    ]
    assert [(a.model, bool(a.usage)) for a in audit.ends("model")[2:]] == [("first", False), ("second", True)]


async def test_attempts_are_reported_when_all_of_them_fail():
    with pytest.raises(ModelHTTPError):
        await (audit := Audit()).run(Agent(scripted(*[server_error()] * 3), capabilities=[RETRIES]))
    assert attempts(audit) == [("scripted", "error", 500)] * 3


async def test_a_stream_that_fails_to_open_is_an_attempt():
    errors = [server_error()]

    async def chunks(messages, info):
        if errors:
            raise errors.pop()
        yield "done"

    agent = Agent(FunctionModel(stream_function=chunks, model_name="m"), capabilities=[RETRIES])
    await by_events(agent, (audit := Audit()).hooks())
    assert attempts(audit) == [("m", "error", 500), ("m", "success", None)]


@pytest.mark.parametrize("setting", ["request_timeout", "first_event_timeout"])
async def test_an_attempt_that_runs_out_of_time_is_a_timeout(setting):
    async def answer(messages, info):
        await hang()

    async def chunks(messages, info):
        yield await hang()

    slow = FunctionModel(answer, stream_function=chunks, model_name="slow", settings={setting: 0.01})
    agent, audit = Agent(slow, capabilities=[ModelFallback(TestModel())]), Audit()
    await (audit.run(agent) if setting == "request_timeout" else by_events(agent, audit.hooks()))
    assert attempts(audit) == [("slow", "timeout", None), ("test", "success", None)]


async def test_a_rejected_response_is_an_attempt():
    def refused(response: ModelResponse) -> bool:
        return response.text == "bad"

    agent = Agent(scripted("bad"), capabilities=[RetryOnModelErrors(retry_on=refused, initial_delay=0)])
    await (audit := Audit()).run(agent)
    assert attempts(audit) == [("scripted", "error", None), ("scripted", "success", None)]
    assert [a.metadata["cost"] for a in audit.ends()] == [0.25, 0.25, 0.5]


@pytest.mark.parametrize("last", ["done", server_error("BODY")])
async def test_what_a_fallback_model_tried_are_attempts(last):
    models = [
        scripted(server_error("BODY"), name="a"),
        scripted(server_error(), name="b"),
        scripted(last, name="c"),
    ]
    audit = Audit()
    [result] = await asyncio.gather(audit.run(Agent(FallbackModel(*models))), return_exceptions=True)
    assert isinstance(result, FallbackExceptionGroup) == (last != "done")
    final = ("c", "success", None) if last == "done" else ("c", "error", 500)
    assert attempts(audit) == [("a", "error", 500), ("b", "error", 500), final]
    assert audit.ends("model")[0].error["type"] == "ModelServerError" and b"BODY" not in encode(audit)


async def test_a_request_that_was_never_sent_is_no_action():
    class Cached(AbstractCapability):
        async def before_model_request(self, ctx, request_context):
            raise SkipModelRequest(ModelResponse([TextPart("cached")]))

    await (audit := Audit()).run(Agent(scripted(), capabilities=[Cached()]))
    assert audit.outcomes() == [("agent.run", "success")]


async def test_a_run_inside_a_tool_has_its_own_root_and_names_the_tool():
    async def send():
        return Found((await audit.run(Agent(scripted()))).output)

    async def delegate():
        await Agent(scripted()).run("a bare agent is part of the tool")
        await observe_dispatch(Find(""), send)

    await (audit := Audit()).run(calling(delegate))
    (inner, outer), [tool] = audit.ends("agent"), audit.ends("tool.execute")
    assert (inner.parent_action_id, inner.root_action_id) == (None, inner.action_id)
    assert inner.metadata["caused_by"] == str(tool.action_id) and "caused_by" not in outer.metadata


class Verdict(BaseModel):
    text: str


async def marked_run(audit):
    """A run with a different marker in each position."""

    async def look(key: str):
        await find("DISPATCHED", "ANSWERED")
        return Verdict(text="RESULT")

    async def refuse():
        raise ModelRetry("RETRY_PROMPT")

    model = scripted(
        server_error("ERROR_BODY"),
        [("look", {"key": "ARGUMENT"}), ("refuse", {}), ("INVENTED", {})],
        [("final_result", {"text": "OUTPUT"})],
    )
    agent = Agent(
        model, tools=[look, refuse], instructions="INSTRUCTIONS", output_type=Verdict, capabilities=[RETRIES]
    )
    return await audit.run(agent, ["PROMPT", BinaryContent(b"BYTES", media_type="image/png")])


MARKERS = (
    "PROMPT INSTRUCTIONS INVENTED OUTPUT ARGUMENT RESULT RETRY_PROMPT DISPATCHED ANSWERED ERROR_BODY BYTES"
)


def exposed(audit):
    """Each marker that shows, as `namespace.field:MARKER`."""
    return {
        f"{action.namespace}.{field}:{marker}"
        for action in audit
        for field in action.__struct_fields__
        for marker in MARKERS.split()
        if marker.encode() in encode(getattr(action, field)).replace(b"_" + marker.encode(), b"")
    }


OPENED_BY = {
    "model_requests": "agent.request:PROMPT model.request:PROMPT "
    "model.request:INSTRUCTIONS model.request:INVENTED",
    "model_responses": "agent.response_data:OUTPUT model.response_data:OUTPUT model.response_data:INVENTED",
    "tool_arguments": "tool.request:ARGUMENT",
    "tool_results": "tool.response_data:RESULT",
    "dispatch_requests": "edri.request:DISPATCHED",
    "dispatch_responses": "edri.response_data:ANSWERED",
    "error_messages": "model.error:ERROR_BODY tool.error:RETRY_PROMPT",
    "model_requests tool_arguments": "model.request:ARGUMENT",
    "model_requests tool_results": "model.request:RESULT",
    "model_responses tool_arguments": "model.response_data:ARGUMENT",
    "model_requests tool_arguments tool_results": "model.request:RETRY_PROMPT",
}


@pytest.mark.parametrize(
    "on",
    ["", "mcp_requests mcp_responses", *OPENED_BY, " ".join(s.removeprefix("include_") for s in SWITCHES)],
)
async def test_each_switch_opens_its_own_positions_and_no_others(on):
    await marked_run(audit := Audit(**{f"include_{switch}": True for switch in on.split()}))
    opened = [positions for needs, positions in OPENED_BY.items() if set(needs.split()) <= set(on.split())]
    assert exposed(audit) == set(" ".join(opened).split())
    assert UNSUPPORTED.encode() not in encode(audit)


async def test_the_metadata_mode_overrules_every_switch():
    await marked_run(audit := Audit("metadata", **EVERYTHING, redactor=lambda value: pytest.fail("called")))
    assert audit.ends() and exposed(audit) == set()
    assert all(action.request is action.response_data is None for action in audit)


async def test_captured_messages_read_as_a_conversation():
    def look(key: str):
        return "found"

    agent = Agent(scripted([("look", {"key": "a"})]), tools=[look], instructions="Be brief.")
    await (audit := Audit(include_model_requests=True, include_tool_arguments=True)).run(agent)
    call = {"tool_name": "look", "tool_call_id": audit.ends("tool")[0].metadata["tool_call_id"]}
    assert audit.starts("model")[1].request == [
        {"kind": "request", "parts": [{"part_kind": "user-prompt", "content": "go"}]},
        {"kind": "response", "parts": [{"part_kind": "tool-call", **call, "args": {"key": "a"}}]},
        {
            "kind": "request",
            "parts": [{"part_kind": "tool-return", **call, "outcome": "success", "content": WITHHELD}],
            "instructions": "Be brief.",
        },
    ]


async def test_the_captured_request_is_the_one_that_was_sent():
    history = (await Agent(scripted()).run("forgotten")).all_messages()
    agent = Agent(scripted(), capabilities=[ProcessHistory(lambda messages: messages[-1:])])
    await (audit := Audit(**EVERYTHING)).run(agent, message_history=history)
    assert len(audit.starts("model")[0].request) == 1


@pytest.mark.parametrize("redactor", [None, lambda value: value])
async def test_a_long_conversation_keeps_its_newest_messages(redactor):
    history = (await Agent(scripted()).run("old")).all_messages() * 20
    audit = Audit(**EVERYTHING, redactor=redactor, limits=NormalizationLimits(max_values=40))
    await audit.run(Agent(scripted()), "new", message_history=history)
    first, *_, last = audit.starts("model")[0].request
    assert (first, last["parts"][0]["content"]) == (TRUNCATED, "new")


async def test_a_redactor_finds_an_argument_by_name_in_every_position():
    def scrub(value):
        if isinstance(value, dict):
            return {name: "*" if name == "key" else scrub(item) for name, item in value.items()}
        return [scrub(item) for item in value] if isinstance(value, list) else value

    await marked_run(audit := Audit(**EVERYTHING, redactor=scrub))
    assert b'"key":"*"' in encode(audit) and b"ARGUMENT" not in encode(audit)


def destroy(value):
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        destroy(item)
    if isinstance(value, dict | list):
        value.clear()


def leave(value):
    raise SystemExit


@pytest.mark.parametrize("redactor", [None, destroy, leave])
@pytest.mark.parametrize("mode", ["metadata", "content"])
async def test_the_audit_changes_no_result_and_no_exception(mode, redactor):
    def agent():
        def look(keys: dict[str, list[int]]):
            return {"got": keys}

        return Agent(scripted([("look", {"keys": {"a": [1]}})]), tools=[look])

    def story(result):
        parts = [part for message in result.all_messages() for part in message.parts]
        return [getattr(part, "content", None) or part.args for part in parts], result.output, result.usage

    audit = Audit(mode, **EVERYTHING, redactor=redactor)
    assert story(await audit.run(agent())) == story(await agent().run("go"))
    for failing in (lambda error: calling(raising(error)), lambda error: Agent(scripted(error))):
        with pytest.raises(KeyError) as raised:
            await audit.run(failing(error := KeyError("why")))
        assert raised.value is error and error.args == ("why",)


@pytest.mark.parametrize("api", [OpenAIChatModel, OpenAIResponsesModel])
@pytest.mark.parametrize("output_type", [Verdict, NativeOutput(Verdict)])
async def test_a_provider_gets_the_same_bytes_with_the_audit_on(api, output_type):
    sent = []

    def refuse(request):
        sent.append(request.content)
        return httpx2.Response(400, json={})

    async with httpx2.AsyncClient(transport=httpx2.MockTransport(refuse)) as client:
        provider = OpenAIProvider(api_key="unused", http_client=client)
        model = api("stand-in", provider=provider, settings={"max_tokens": 9, "thinking": "low"})
        agent = Agent(model, output_type=output_type, instructions="Be brief.", tools=[hang])
        for hooks in ([], Audit(**EVERYTHING).hooks()):
            with pytest.raises(ModelHTTPError):
                await agent.run("go", capabilities=hooks)
    plain, audited = sent
    assert plain == audited
