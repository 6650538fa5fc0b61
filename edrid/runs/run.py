"""A run, and the events about runs."""

from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from pydantic_ai import ModelMessage

from edrid.agents import ToolResponse
from edrid.errors import EdridError
from edrid.router import Caller, Event, Response, api
from edrid.runs.approval import Approval
from edrid.runs.fields import Name, PageSize

Prelude = Callable[[Any], Awaitable[Any]]
RunStatus = Literal["queued", "running", "paused", "succeeded", "failed", "cancelled"]


class Binary(Struct, tag_field="kind", tag="binary", forbid_unknown_fields=True):
    """A file in a prompt. In JSON, `data` is base64."""

    media_type: Annotated[str, Meta(max_length=200, pattern=r"^[\w.+-]+/[\w.+-]+(;[ -~]*)?$(?!\n)")]
    data: bytes


Prompt = Annotated[str, Meta(min_length=1)] | Annotated[list[str | Binary], Meta(min_length=1)]


class Usage(Struct):
    requests: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    """In US dollars, where the model's price is known."""


class RunError(Struct, omit_defaults=True):
    kind: str
    message: str
    detail: str | None = None
    """The exception's text. Only an `admin` key that gets one run sees it."""


class Run(ToolResponse, kw_only=True):
    id: str
    agent: str
    conversation_id: str
    status: RunStatus
    output: Any = None
    output_type: str | None = None
    error: RunError | None = None
    approvals: list[Approval] = []
    """Those that are pending."""
    decisions: list[Approval] = []
    """Those that no longer are."""
    user_id: str | None
    metadata: dict[str, Any]
    parent_id: str | None
    created_at: datetime
    finished_at: datetime | None = None
    usage: Usage

    @property
    def finished(self) -> bool:
        return self.finished_at is not None

    @property
    def tool_result(self) -> Any:
        """The output. A run that ended without one raises, so that it cannot pass for an answer."""
        if self.error is not None:
            raise EdridError(
                f"The run {self.id} of {self.agent} did not succeed: {self.error.message}", kind="child-run"
            )
        return self.output


@api("/v1/agents/{agent}/runs", resource="run-start")
class StartRun(Event[Run], kw_only=True):
    """Start a durable run."""

    agent: Name
    prompt: Prompt
    user_id: Name | None = None
    conversation_id: Name | None = None
    mode: Literal["wait", "background", "stream"] = "wait"
    if_busy: Literal["queue", "reject", "cancel"] = "queue"
    metadata: dict[str, Any] = {}
    idempotency_key: Name | None = None
    _history: list[ModelMessage] | None = None
    """Earlier messages, for a protocol whose clients keep the conversation themselves."""
    _prelude: Prelude | None = None
    """Is given the accepting transaction first. It may refuse the run, or return a row to stand for it."""


@api("/v1/runs/{id}", method="GET", resource="run")
class GetRun(Event[Run]):
    """One run."""

    id: Name


@api("/v1/runs/{id}/cancel", resource="run-cancel")
class CancelRun(Event[Run]):
    """Cancel a run and those that it started. The answer comes once it has stopped."""

    id: Name


class RunPage(Response):
    runs: list[Run]
    next: str | None
    """Pass it as `cursor` for the next page."""


@api("/v1/runs", method="GET", resource="runs")
class ListRuns(Event[RunPage], kw_only=True):
    """Runs, newest first."""

    agent: Name | None = None
    status: RunStatus | None = None
    conversation_id: Name | None = None
    user_id: Name | None = None
    limit: PageSize = 50
    cursor: Name | None = None


class AgentSummary(Struct):
    name: str
    description: str | None
    output_schema: dict[str, Any] | None
    metadata_schema: dict[str, Any] | None


class AgentList(Response):
    agents: list[AgentSummary]


@api("/v1/agents", method="GET", resource="agents")
class ListAgents(Event[AgentList]):
    """The agents that the caller may run."""


@api("/run-finished")
class RunFinished(Event[None], kw_only=True):
    """A run succeeded, failed or was cancelled."""

    run_id: str
    agent: str
    status: RunStatus
    conversation_id: str
    owner: str
    """The name of the key that started it."""

    def _visible_to(self, caller: Caller) -> bool:
        return caller.name == self.owner or caller.may("admin")
