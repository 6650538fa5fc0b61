"""Any `@api` request as an HTTP route."""

from typing import Any

from starlette.requests import Request
from starlette.responses import Response as Reply

from edrid.errors import Invalid
from edrid.router import Caller, Event
from edrid.web.decoding import EventT, build_event, query_fields
from edrid.web.gateway import Gateway
from edrid.web.operations import IN_QUERY, Endpoint, event_operation
from edrid.web.replies import response_reply


async def read_event(gateway: Gateway, request: Request, event_type: type[EventT], **text: str) -> EventT:
    query = query_fields(request, event_type)
    if query and request.method not in IN_QUERY:
        raise Invalid(f"A {request.method} takes its fields in a JSON body, not in the query.")
    body = {} if request.method in ("GET", "HEAD") else await gateway.read_object(request)
    return build_event(event_type, body, query | request.path_params | text)


def event_endpoint(gateway: Gateway, event_type: type[Event[Any]]) -> Endpoint:
    async def handle(request: Request, caller: Caller) -> Reply:
        return response_reply(await gateway.request(await read_event(gateway, request, event_type), caller))

    return Endpoint(event_operation(event_type), handle)
