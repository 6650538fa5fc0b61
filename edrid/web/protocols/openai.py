"""`/v1/chat/completions` and `/v1/models`: each agent is a model."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from starlette.requests import Request
from starlette.responses import Response as Reply

from edrid.errors import BadRequest, Conflict, EdridError
from edrid.router import Caller
from edrid.runs import Run
from edrid.web.decoding import checked
from edrid.web.operations import Endpoint, Operation
from edrid.web.protocols import history
from edrid.web.protocols.openai_retries import Retries
from edrid.web.protocols.openai_shapes import (
    ChatChoice,
    ChatCompletion,
    ChatError,
    ChatErrorDetail,
    ChatMessage,
    ChatModel,
    ChatModelList,
    ChatRequest,
    ChatUsage,
    parts_of,
    refuse_unsupported,
)
from edrid.web.protocols.outputs import is_object
from edrid.web.protocols.visit import Visit, Visits
from edrid.web.replies import error_fields, json_reply, status_of
from edrid.web.sse import EVENT_STREAM, data_event

_RETRY_COUNT = "x-stainless-retry-count"
_DO_NOT_RETRY = {"x-should-retry": "false"}
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def openai_endpoints(visits: Visits) -> list[Endpoint]:
    api = _OpenAi(visits)
    common: dict[str, Any] = {"scope": "run", "error": ChatError}
    completion = Operation(
        "POST",
        "/v1/chat/completions",
        "openai-chat-completion",
        "Run the agent that `model` names, for a client of OpenAI's.",
        fields=ChatRequest,
        answer=ChatCompletion,
        other_media=(EVENT_STREAM,),
        **common,
    )
    models = Operation(
        "GET", "/v1/models", "openai-models", "The agents, as models.", answer=ChatModelList, **common
    )
    model = Operation(
        "GET", "/v1/models/{model}", "openai-model", "One agent, as a model.", answer=ChatModel, **common
    )
    return [
        Endpoint(completion, api.complete, _error_reply),
        Endpoint(models, api.list_models, _error_reply),
        Endpoint(model, api.get_model, _error_reply),
    ]


class _OpenAi:
    def __init__(self, visits: Visits) -> None:
        self._visits = visits
        self._runs = visits.gateway.runs
        self._retries = Retries()
        self._started = int(time.time())

    async def list_models(self, request: Request, caller: Caller) -> Reply:
        agents = self._runs.host.visible_to(caller).values()
        return json_reply(ChatModelList([ChatModel(a.name, self._started, a.description) for a in agents]))

    async def get_model(self, request: Request, caller: Caller) -> Reply:
        agent = self._runs.host.find(request.path_params["model"], caller)
        return json_reply(ChatModel(agent.name, self._started, agent.description))

    async def complete(self, request: Request, caller: Caller) -> Reply:
        body = await self._visits.gateway.read_object(request)
        refuse_unsupported(body)
        chat = checked(body, ChatRequest)
        _check_format(chat, self._runs.host.find(chat.model, caller).output_schema)
        prompt, earlier = history.split([part for message in chat.messages for part in parts_of(message)])
        is_retry = request.headers.get(_RETRY_COUNT, "0") != "0"
        with self._retries.attempt(body, caller, is_retry=is_retry) as attempt:
            visit = await self._visits.begin(
                caller,
                stream=bool(chat.stream),
                history=earlier,
                agent=chat.model,
                prompt=prompt,
                user_id=chat.user or None,
                metadata=chat.metadata,
                **attempt,
            )
        visit.headers |= _DO_NOT_RETRY
        if chat.stream:
            return visit.stream(
                _chunks(visit, bool(chat.stream_options and chat.stream_options.include_usage))
            )
        await visit.attend(request)
        if failure := visit.failure:
            return _error_reply(failure, visit.headers)
        choice = ChatChoice(ChatMessage("assistant", visit.answer))
        completion = ChatCompletion(**_identity(visit.run), choices=[choice], usage=_usage(visit.run))
        return json_reply(completion, headers=visit.headers)


def _check_format(chat: ChatRequest, output_schema: dict[str, Any] | None) -> None:
    wanted = chat.response_format.type if chat.response_format else "text"
    if wanted != "text" and (wanted != "json_object" or not is_object(output_schema)):
        raise BadRequest(
            "The agent's `output_type` sets the form of its answer. Leave `response_format` out.",
            kind="unsupported-parameter",
        )


async def _chunks(visit: Visit, include_usage: bool) -> AsyncGenerator[bytes, None]:
    common = _identity(visit.run) | {"object": "chat.completion.chunk"}

    def chunk(delta: dict[str, str], finish_reason: str | None = None) -> bytes:
        return data_event(
            common | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}
        )

    yield chunk({"role": "assistant", "content": ""})
    has_text, gap, retracted = False, "", False
    async with aclosing(visit.follow()) as happenings:
        async for name, data in happenings:
            if name == "text" and not retracted:
                yield chunk({"content": gap + data})
                has_text, gap = True, ""
            elif name == "tool_call" and has_text:
                gap = "\n\n"
            elif name == "reset":
                retracted = True
    if failure := visit.failure or (_retracted(visit.run) if retracted else None):
        yield data_event(_error(failure))
        return
    yield chunk({}, "stop")
    if include_usage:
        yield data_event(common | {"choices": [], "usage": _usage(visit.run)})
    yield b"data: [DONE]\n\n"


def _retracted(run: Run) -> EdridError:
    return Conflict(
        "The agent took back text that this stream had already sent, and the protocol cannot undo it. "
        f"The answer is at /v1/runs/{run.id}. To avoid this, do not stream.",
        kind="text-retracted",
    )


def _identity(run: Run) -> dict[str, Any]:
    return {"id": f"chatcmpl-{run.id}", "created": int(run.created_at.timestamp()), "model": run.agent}


def _usage(run: Run) -> ChatUsage:
    usage = run.usage
    return ChatUsage(usage.input_tokens, usage.output_tokens, usage.input_tokens + usage.output_tokens)


def _error(error: EdridError) -> ChatError:
    status = status_of(error)
    category = _ERROR_TYPES.get(status, "invalid_request_error" if status < 500 else "server_error")
    code = "model_not_found" if error.kind == "unknown-agent" else error.kind
    return ChatError(ChatErrorDetail(**error_fields(error)["error"], type=category, code=code))


def _error_reply(error: EdridError, headers: dict[str, str] | None = None) -> Reply:
    status = status_of(error)
    return json_reply(_error(error), 400 if status == 422 else status, headers)
