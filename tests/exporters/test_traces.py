import json
import subprocess
import sys
from types import SimpleNamespace
from uuid import uuid4

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from structlog.testing import capture_logs

from edrid.audit import AgentAction, AgentActionOutcome, AgentActionPhase, AgentAuditMode
from edrid.errors import ConfigError
from edrid.exporters import traces_otlp
from edrid.exporters.traces import traces_from_environment
from edrid.exporters.traces_conventions import at_end, at_start
from edrid.testing import serve
from tests.support.clerk import ENV, project, run_that_fails
from tests.support.daemon import Daemon, wait_for
from tests.support.receiver import HANG, Receiver, eventually

TRACE, CLIENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
SWITCHES = ("model_requests", "model_responses", "tool_arguments", "tool_results", "error_messages")
EVERYTHING = "\n".join(f"include_{switch} = true" for switch in SWITCHES)


def table(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


def spans(collector):
    found = [
        SimpleNamespace(
            name=span.name,
            trace=span.trace_id.hex(),
            id=span.span_id.hex(),
            parent=span.parent_span_id.hex(),
            attributes=table(span.attributes),
            resource=table(group.resource.attributes),
            raw=span,
        )
        for post in collector.posts
        for group in ExportTraceServiceRequest.FromString(post.body).resource_spans
        for scope in group.scope_spans
        for span in scope.spans
    ]
    return sorted(found, key=lambda span: span.raw.start_time_unix_nano)


def named(collector, name):
    return [span for span in spans(collector) if span.name == name]


def action(action_id, namespace="agent", operation="run", outcome=None, **fields):
    phase = AgentActionPhase.END if outcome else AgentActionPhase.START
    return AgentAction(action_id, namespace, operation, phase, outcome=outcome, **fields)


@pytest.fixture
def collector(monkeypatch):
    with Receiver() as receiver:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
        monkeypatch.setattr(traces_otlp, "FLUSH_SECONDS", 60)
        yield receiver


async def test_a_run_is_a_tree_of_spans_named_by_the_conventions(tmp_path, collector, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=shop")
    async with serve(project(tmp_path, "", EVERYTHING), audit="metadata") as daemon:
        run = await daemon.run("clerk", "look private-prompt", conversation_id="private", user_id="private")
    root, *children = spans(collector)
    assert (root.name, root.parent, root.resource["service.name"]) == ("invoke_agent clerk", "", "edrid")
    assert [span.name for span in children] == [
        *("chat teapot", "tool.validate look", "execute_tool look", "chat teapot")
    ]
    for span in children:
        assert (span.trace, span.parent, span.attributes["edrid.run_id"]) == (root.trace, root.id, run.id)
        assert span.raw.end_time_unix_nano <= root.raw.end_time_unix_nano
        assert span.raw.status.code == Status.STATUS_CODE_UNSET
    chat, _, tool, _ = children
    assert (chat.raw.kind, tool.raw.kind) == (Span.SPAN_KIND_CLIENT, Span.SPAN_KIND_INTERNAL)
    assert chat.attributes.items() >= {
        ("gen_ai.operation.name", "chat"),
        ("gen_ai.provider.name", "function"),
        ("gen_ai.request.model", "teapot"),
        ("gen_ai.usage.input_tokens", 10),
        ("gen_ai.usage.output_tokens", 3),
        ("edrid.cost", 0.25),
    }
    assert tool.attributes.items() >= {("gen_ai.tool.name", "look"), ("gen_ai.tool.call.id", "call-1")}
    assert root.attributes.items() >= {("gen_ai.agent.name", "clerk"), ("gen_ai.usage.input_tokens", 20)}
    for post in collector.posts:
        assert (post.path, post.headers["x-team"]) == ("/v1/traces", "shop")
        assert b"private" not in post.body
    assert isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


async def test_content_takes_the_shapes_of_the_conventions(tmp_path, collector):
    async with serve(project(tmp_path, "", EVERYTHING), audit="content") as daemon:
        await daemon.run("clerk", "look")
    root, _, _, tool, chat = spans(collector)
    asked = {"role": "user", "parts": [{"type": "text", "content": "look"}]}
    call = {"type": "tool_call", "id": "call-1", "name": "look", "arguments": {"note": "private-argument"}}
    result = {"type": "tool_call_response", "id": "call-1", "response": "private-result"}
    answer = {"role": "assistant", "parts": [{"type": "text", "content": "private-output"}]}
    assert json.loads(root.attributes["gen_ai.input.messages"]) == [asked]
    assert json.loads(chat.attributes["gen_ai.input.messages"]) == [
        *(asked, {"role": "assistant", "parts": [call]}, {"role": "tool", "parts": [result]})
    ]
    assert json.loads(chat.attributes["gen_ai.system_instructions"])[0]["content"] == "private-rule"
    for span in (root, chat):
        assert json.loads(span.attributes["gen_ai.output.messages"]) == [{**answer, "finish_reason": "stop"}]
    assert json.loads(tool.attributes["gen_ai.tool.call.arguments"]) == {"note": "private-argument"}
    assert json.loads(tool.attributes["gen_ai.tool.call.result"]) == "private-result"


async def test_spans_hold_only_what_the_policy_switches_on(tmp_path, collector):
    async with serve(project(tmp_path, "", "include_tool_results = true"), audit="content") as daemon:
        await daemon.run("clerk", "look private-prompt")
        await run_that_fails(daemon)
    sent = b"".join(post.body for post in collector.posts)
    assert sent.count(b"private") == sent.count(b"private-result") == 1


async def test_a_failure_is_an_error_and_a_pause_is_not(tmp_path, collector):
    async with serve(project(tmp_path, "", EVERYTHING), audit="content") as daemon:
        await run_that_fails(daemon)
        await daemon.run("clerk", "refund")
    failed, paused = named(collector, "invoke_agent clerk")
    for span in (failed, named(collector, "chat teapot")[0]):
        assert span.raw.status.code == Status.STATUS_CODE_ERROR
        assert "private-error" in span.raw.status.message
        assert span.attributes["error.type"] == "ModelHTTPError"
    assert (paused.raw.status.code, paused.attributes["edrid.outcome"]) == (0, "deferred")


async def test_a_clients_trace_goes_on_through_child_runs_pauses_and_restarts(tmp_path, collector):
    async with serve(project(tmp_path, "")) as daemon:
        daemon.client.headers["traceparent"] = f"00-{TRACE}-{CLIENT}-01"
        await daemon.run("clerk", "delegate")
        paused = await daemon.run("clerk", "refund")
        del daemon.client.headers["traceparent"]
        await daemon.restart()
        await daemon.client.post(f"/v1/approvals/{paused.approvals[0].id}", json={"approved": True})
        await daemon.client.get(f"/v1/runs/{paused.id}/events")
    assert {span.trace for span in spans(collector)} == {TRACE}
    assert [span.parent for span in named(collector, "invoke_agent clerk")] == [CLIENT] * 3
    assert (
        named(collector, "invoke_agent hidden")[0].parent == named(collector, "execute_tool delegate")[0].id
    )
    assert named(collector, "tool.approval refund")[0].attributes["edrid.status"] == "approved"


async def test_a_hosted_agent_is_under_the_tool_that_runs_it(tmp_path, collector):
    async with serve(project(tmp_path, "")) as daemon:
        await daemon.run("clerk", "consult")
    (tool,) = named(collector, "execute_tool consult")
    assert [span.parent for span in named(collector, "invoke_agent hidden")] == [tool.id] * 2


async def test_a_run_stays_under_the_tool_that_caused_it_after_that_has_returned(tmp_path, collector):
    async with serve(project(tmp_path, "")) as daemon:

        async def pending():
            return (await daemon.client.get("/v1/approvals")).json()["approvals"]

        await daemon.run("clerk", "hand_over")
        (approval,) = await eventually(pending)
        await daemon.client.post(f"/v1/approvals/{approval['id']}", json={"approved": True})
        await daemon.client.get(f"/v1/runs/{approval['run_id']}/events")
    (tool,) = named(collector, "execute_tool hand_over")
    assert [span.parent for span in named(collector, "invoke_agent hidden")] == [tool.id] * 2


async def test_the_clients_sampling_and_the_standard_variables_are_followed(tmp_path, collector, monkeypatch):
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "service.name=shop,region=north")
    async with serve(project(tmp_path, "")) as daemon:
        for traceparent in (f"00-{TRACE}-{CLIENT}-00", "nonsense"):
            daemon.client.headers["traceparent"] = traceparent
            await daemon.run("clerk", "hello")
    root, _ = spans(collector)
    assert (root.parent, root.resource["service.name"], root.resource["region"]) == ("", "shop", "north")


async def test_lost_starts_and_terminals_cost_bounded_memory(collector, monkeypatch):
    monkeypatch.setattr(traces_otlp, "MOST_OPEN", 5)
    monkeypatch.setattr(traces_otlp, "MOST_REMEMBERED", 5)
    traces, success = traces_otlp.Traces(), AgentActionOutcome.SUCCESS
    for _ in range(20):
        await traces.solve_req_record(action(uuid4(), name="endless", metadata={"caused_by": "<truncated>"}))
        await traces.solve_req_record(action(uuid4(), name="startless", outcome=success, duration=2))
        assert len(traces._open) <= 5 >= len(traces._ended)
    retried = uuid4()
    await traces.solve_req_record(action(retried, name="retried"))
    await traces.solve_req_record(action(retried, name="retried", attempt=2, outcome=success, duration=0))
    await traces.teardown()
    assert [s.attributes["edrid.incomplete"] for s in named(collector, "invoke_agent endless")] == [True] * 20
    lengths = [s.raw.end_time_unix_nano - s.raw.start_time_unix_nano for s in spans(collector)[:20]]
    assert lengths == [2 * 10**9] * 20
    assert [
        (span.attributes["edrid.attempt"], "edrid.incomplete" in span.attributes)
        for span in named(collector, "invoke_agent retried")
    ] == [(1, True), (2, False)]


def test_an_mcp_call_is_named_by_its_method():
    name, kind, attributes = at_start(action(uuid4(), "mcp", "tools.call", name="read"))
    assert (name, kind, attributes["mcp.method.name"]) == (
        "tools/call read",
        trace.SpanKind.CLIENT,
        "tools/call",
    )


WORDS = st.sampled_from(
    "kind parts part_kind content args tool_name tool_call_id instructions response thinking".split()  # noqa: SIM905
)
SHAPES = st.recursive(
    st.none() | st.integers(0, 1) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=8,
)


@settings(max_examples=60)
@given(SHAPES)
def test_a_redactor_may_return_any_shape(shape):
    for content in (shape, [{"kind": "request", "parts": [shape]}], {"parts": [shape]}):
        for kind in (("agent", "run"), ("model", "request"), ("tool", "execute"), ("own", "thing")):
            made = action(uuid4(), *kind, AgentActionOutcome.SUCCESS, request=content, response_data=content)
            assert all(isinstance(value, str | int) for value in (at_start(made)[2] | at_end(made)).values())


def test_a_collector_that_never_answers_holds_up_neither_runs_nor_the_exit(tmp_path, collector):
    collector.answer = HANG
    env = {
        **ENV,
        "EDRI_PYDANTIC_AI_AUDIT": "metadata",
        "OTEL_EXPORTER_OTLP_TIMEOUT": "100000",
        "OTEL_BSP_MAX_QUEUE_SIZE": "4",
        "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "2",
    }
    with Daemon(project(tmp_path, ""), env=env) as daemon:
        daemon.run("clerk", "look")
        wait_for(lambda: collector.posts)
        assert [daemon.run("clerk", "look").status_code for _ in range(10)] == [200] * 10
        assert daemon.stop() == 0
    assert "the last spans were not sent" in daemon.log
    assert daemon.log.count("Queue full") < 10


@pytest.mark.parametrize(
    "variables",
    [
        {"OTEL_EXPORTER_OTLP_ENDPOINT": "", "OTEL_SERVICE_NAME": "shop"},
        {"OTEL_SDK_DISABLED": "TRUE"},
        {"OTEL_TRACES_EXPORTER": "none"},
        {"OTEL_TRACES_EXPORTER": "zipkin"},
    ],
)
def test_traces_are_off_unless_asked_for(collector, monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert traces_from_environment(AgentAuditMode.METADATA) is None


def test_start_up_says_that_no_span_can_come_with_the_audit_off(collector):
    with capture_logs() as logs:
        assert traces_from_environment(AgentAuditMode.OFF) is None
    assert "EDRI_PYDANTIC_AI_AUDIT=metadata" in logs[0]["event"]


def test_a_missing_extra_is_named(collector, monkeypatch):
    monkeypatch.delitem(sys.modules, traces_otlp.__name__)
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.trace", None)
    with pytest.raises(ConfigError, match=r"^OTEL_EXPORTER_OTLP_ENDPOINT: .*edrid\[otel\]"):
        traces_from_environment(AgentAuditMode.METADATA)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", "http/protobuf"), ("OTEL_BSP_MAX_QUEUE_SIZE", "-1", "OTEL_")],
)
def test_a_setting_that_cannot_work_stops_the_start(collector, monkeypatch, name, value, message):
    monkeypatch.setenv(name, value)
    with pytest.raises(ConfigError, match=message):
        traces_from_environment(AgentAuditMode.METADATA)


def test_a_daemon_loads_no_library_of_a_part_that_it_does_not_use():
    heavy = {"opentelemetry.sdk", "prometheus_client", "cronsim", "edrid.exporters.webhooks_endpoint"}
    code = f"import sys, edrid.daemon; print(sorted({heavy} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
