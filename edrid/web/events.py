"""Any `@api` request as an HTTP route."""

from typing import Any

from pydantic import PydanticUserError
from starlette.requests import Request
from starlette.responses import Response as Reply

from edrid.errors import ConfigError, Invalid
from edrid.router import Caller, Event
from edrid.web.decoding import EventT, build_event, query_fields
from edrid.web.gateway import Gateway
from edrid.web.openapi import describe_types
from edrid.web.operations import IN_QUERY, Endpoint, event_operation
from edrid.web.replies import response_reply


async def read_event(gateway: Gateway, request: Request, event_type: type[EventT], **text: str) -> EventT:
    query = query_fields(request, event_type) if request.scope["query_string"] else {}
    if query and request.method not in IN_QUERY:
        raise Invalid(f"A {request.method} takes its fields in a JSON body, not in the query.")
    body = {} if request.method in ("GET", "HEAD") else await gateway.read_object(request)
    return build_event(event_type, body, query | request.path_params | text)


def event_endpoint(gateway: Gateway, event_type: type[Event[Any]]) -> Endpoint:
    async def handle(request: Request, caller: Caller) -> Reply:
        return response_reply(await gateway.request(await read_event(gateway, request, event_type), caller))

    operation = event_operation(event_type)
    if not event_type.__module__.startswith("edrid."):
        try:
            describe_types([operation.fields, operation.answer])
        except (TypeError, NameError, PydanticUserError) as error:
            raise ConfigError(
                f"{event_type.__name__} or its response has a field with no JSON form. Use plain types, "
                f"dataclasses, structs or Pydantic models. {str(error).partition('. ')[0]}."
            ) from None
    return Endpoint(operation, handle)
