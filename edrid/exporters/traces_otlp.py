"""The audit stream as spans, one for each attempt, sent over OTLP from the SDK's own thread.

The tracer provider is never made the global one: Pydantic AI's instrumentation would record content in it.
"""

import asyncio
from collections import OrderedDict
from datetime import datetime
from importlib.metadata import version
from uuid import UUID

import structlog
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import NonRecordingSpan, Span, SpanContext, StatusCode, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from edrid.audit import FAILURES, AgentAction, AgentActionNamespace, AgentActionPhase
from edrid.exporters.traces_conventions import at_end, at_start
from edrid.router import Manager, Threads, call

MOST_OPEN = 16_384
MOST_REMEMBERED = 16_384
FLUSH_SECONDS = 1

log = structlog.get_logger()


class Traces(Manager):
    def __init__(self) -> None:
        resource = Resource.create({"service.name": "edrid"}).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._exporter = OTLPSpanExporter()
        self._provider.add_span_processor(BatchSpanProcessor(self._exporter))
        self._tracer = self._provider.get_tracer("edrid", version("edrid"))
        self._open: OrderedDict[UUID, tuple[int, Span]] = OrderedDict()
        """Each action's attempt in progress, oldest first."""
        self._ended: OrderedDict[UUID, SpanContext] = OrderedDict()
        """A run may start after the tool that caused it has returned."""

    async def teardown(self) -> None:
        for action_id in list(self._open):
            self._abandon(action_id)
        thread = Threads("edrid-traces", serial=True)
        try:
            await asyncio.wait_for(call(self._provider.shutdown, threads=thread), FLUSH_SECONDS)
        except TimeoutError:
            log.warning("the last spans were not sent, as the collector did not take them in time")
            self._exporter.shutdown()  # type: ignore[no-untyped-call]
        finally:
            thread.shutdown()

    async def solve_req_record(self, action: AgentAction) -> None:
        now = _nanoseconds(action.timestamp)
        attempt, span = self._open.get(action.action_id, (None, None))
        if action.phase is AgentActionPhase.START:
            self._start(action, now)
            return
        if span is None or attempt != action.attempt:  # its start was lost
            span = self._start(action, now - int((action.duration or 0) * 1e9))
        del self._open[action.action_id]
        if span.is_recording():
            span.set_attributes(at_end(action))
            if action.outcome in FAILURES:
                message = (action.error or {}).get("message")
                span.set_status(StatusCode.ERROR, None if message is None else str(message))
            span.end(now)
        if action.namespace != AgentActionNamespace.MODEL:
            self._ended[action.action_id] = span.get_span_context()
            if len(self._ended) > MOST_REMEMBERED:
                self._ended.popitem(last=False)

    def _start(self, action: AgentAction, at: int) -> Span:
        if action.action_id in self._open:
            self._abandon(action.action_id)
        name, kind, attributes = at_start(action)
        span = self._tracer.start_span(name, self._parent(action), kind, attributes, start_time=at)
        self._open[action.action_id] = (action.attempt, span)
        if len(self._open) > MOST_OPEN:
            self._abandon(next(iter(self._open)))
        return span

    def _parent(self, action: AgentAction) -> Context:
        """The nearest span that this daemon knows, or else the client's."""
        cause = action.metadata.get("caused_by")
        for action_id in filter(None, (action.parent_action_id, action.root_action_id, _uuid(cause))):
            if action_id in self._open:
                return set_span_in_context(self._open[action_id][1], Context())
            if action_id in self._ended:
                return set_span_in_context(NonRecordingSpan(self._ended[action_id]), Context())
        carrier = {"traceparent": str(action.metadata.get("traceparent", ""))}
        return TraceContextTextMapPropagator().extract(carrier, Context())

    def _abandon(self, action_id: UUID) -> None:
        """End a span whose terminal has not come."""
        _, span = self._open.pop(action_id)
        span.set_attribute("edrid.incomplete", True)
        span.end()


def _uuid(text: object) -> UUID | None:
    try:
        return UUID(text) if isinstance(text, str) else None
    except ValueError:  # a policy's limits may have cut it short
        return None


def _nanoseconds(moment: datetime) -> int:
    return round(moment.timestamp() * 1e6) * 1000
