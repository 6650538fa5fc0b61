"""The two routes about runs that are more than an event: starting one, and its stream."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from starlette.requests import Request
from starlette.responses import Response as Reply

from edrid.encoding import encode, public_fields
from edrid.router import Caller
from edrid.runs import GetRun, Run, RunEvent, StartRun
from edrid.web.events import read_event
from edrid.web.gateway import Gateway
from edrid.web.operations import Endpoint, Operation, event_operation
from edrid.web.replies import json_reply
from edrid.web.sse import EVENT_STREAM, EventStream

RUN_STATUS = {"succeeded": 200, "queued": 202, "running": 202, "paused": 202, "cancelled": 409, "failed": 500}
START = event_operation(
    StartRun, other_media=(EVENT_STREAM,), other_answers={"202": Run}, headers=("Idempotency-Key",)
)
_EVENTS = Operation(
    "GET",
    "/v1/runs/{id}/events",
    "run-events",
    "The run's events, until it ends.",
    scope="run",
    fields=public_fields(GetRun),
    answer=None,
    other_media=(EVENT_STREAM,),
    headers=("Last-Event-ID",),
)


def run_endpoints(gateway: Gateway) -> list[Endpoint]:
    async def start(request: Request, caller: Caller) -> Reply:
        key = request.headers.get("idempotency-key")
        event = await read_event(
            gateway, request, StartRun, **({} if key is None else {"idempotency_key": key})
        )
        run = await gateway.request(event, caller)
        location = {"Location": f"/v1/runs/{run.id}"}
        if event.mode != "stream":
            return json_reply(run, RUN_STATUS[run.status], location)
        seen = request.headers.get("last-event-id") if event.idempotency_key else None
        return EventStream(
            _encoded(await gateway.runs.events(run.id, caller, seen, until_paused=True)), location
        )

    async def events(request: Request, caller: Caller) -> Reply:
        run_id = (await read_event(gateway, request, GetRun)).id
        return EventStream(
            _encoded(await gateway.runs.events(run_id, caller, request.headers.get("last-event-id")))
        )

    return [Endpoint(START, start), Endpoint(_EVENTS, events)]


async def _encoded(events: AsyncGenerator[RunEvent, None]) -> AsyncGenerator[bytes, None]:
    async with aclosing(events):
        async for event in events:
            yield b"id: %s\nevent: %s\ndata: %s\n\n" % (
                event.id.encode(),
                event.name.encode(),
                encode(event.data),
            )
