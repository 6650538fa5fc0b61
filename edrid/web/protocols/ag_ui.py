"""`/v1/agents/{agent}/ag-ui`: what a request may hold. The rest needs the extra, and loads at first use."""

from importlib import import_module
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from starlette.requests import Request
from starlette.responses import Response as Reply

from edrid.errors import BadRequest, NotFound
from edrid.router import Caller, call
from edrid.web.decoding import checked
from edrid.web.operations import Endpoint, Operation
from edrid.web.protocols import history
from edrid.web.protocols.visit import Visits
from edrid.web.sse import EVENT_STREAM

_Empty = Annotated[list[Any], Meta(extra_json_schema={"maxItems": 0})]
"""`_check` refuses any other, with the reason."""


class AgUiSource(Struct):
    type: str
    value: str


class AgUiPart(Struct):
    type: Literal["text", "image", "audio", "video", "document", "binary"]
    source: AgUiSource | None = None
    url: str | None = None
    data: str | None = None

    def is_inline(self) -> bool:
        if self.source:
            return self.source.type == "data" or (self.source.type == "url" and _is_data(self.source.value))
        return self.type != "binary" or (_is_data(self.url) if self.url else bool(self.data))


class AgUiMessage(Struct):
    id: str
    role: Literal["system", "developer", "user", "assistant", "tool", "reasoning", "activity"]
    content: str | list[AgUiPart] | dict[str, Any] | None = None


class AgUiInput(Struct, rename="camel"):
    """Those fields of AG-UI's `RunAgentInput` that edrid has a rule for."""

    thread_id: str
    run_id: str
    messages: Annotated[list[AgUiMessage], history.BOUNDS]
    tools: _Empty | None = None
    resume: _Empty | None = None
    forwarded_props: Any = None


def ag_ui_endpoints(visits: Visits) -> list[Endpoint]:
    translation: Any = None

    async def run(request: Request, caller: Caller) -> Reply:
        nonlocal translation
        agent = visits.gateway.runs.host.find(request.path_params["agent"], caller)
        translation = translation or await _load_translation()
        body = await visits.gateway.read_object(request)
        given = checked(body, AgUiInput)
        _check(given)
        run_input, parts = translation.decode(body)
        prompt, earlier = history.split(parts)
        forwarded = given.forwarded_props if isinstance(given.forwarded_props, dict) else {}
        visit = await visits.begin(
            caller,
            stream=True,
            history=earlier,
            agent=agent.name,
            prompt=prompt,
            user_id=forwarded.get("user_id"),
            metadata=forwarded.get("metadata"),
        )
        return visit.stream(translation.Events(run_input, visit).encoded())

    operation = Operation(
        "POST",
        "/v1/agents/{agent}/ag-ui",
        "ag-ui",
        "Run an agent for an AG-UI client.",
        "run",
        fields=AgUiInput,
        answer=None,
        other_media=(EVENT_STREAM,),
    )
    return [Endpoint(operation, run)]


async def _load_translation() -> Any:
    try:
        return await call(import_module, "edrid.web.protocols.ag_ui_translation")
    except ImportError:
        raise NotFound(
            "This daemon was installed without AG-UI. Run `pip install 'edrid[ag-ui]'`, and restart it.",
            kind="extra-missing",
        ) from None


def _check(given: AgUiInput) -> None:
    """Refuse what the adapter would obey, or drop without a word."""
    if given.tools:
        raise history.client_tools("tools")
    if given.resume:
        raise BadRequest(
            "A client cannot approve a call. Leave `resume` out, and decide with POST /v1/approvals/{id}.",
            kind="client-approval",
        )
    for message in given.messages:
        if isinstance(message.content, list) and not all(part.is_inline() for part in message.content):
            raise history.not_inline()


def _is_data(url: str) -> bool:
    return url.startswith("data:")
