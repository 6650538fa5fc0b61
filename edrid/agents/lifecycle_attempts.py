"""One model request as the audit sees it: an action with an attempt for each retry and each fallback."""

import re
from collections.abc import AsyncGenerator, Iterable
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, Self

from pydantic_ai import exceptions
from pydantic_ai.messages import ModelRequestAttempt, ModelResponse
from pydantic_ai.models import Model, ModelRequestContext, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel

from edrid.audit import Action, contained

_STATUS = re.compile(r"status_code: (\d{3}),")


class ResponseRejected(Exception):
    """Stands for a response that a hook refused, so that the request was made again."""


@contained
def report_usage(action: Action, usage: Any) -> None:
    """Put usage on an action's terminal, with the cost that Pydantic AI has already looked up."""
    action.usage = usage
    if usage is None or usage.cost is None:
        action.metadata.pop("cost", None)
    else:
        action.metadata["cost"] = float(usage.cost)


class ModelAttempts:
    """Follows one request from `begin`, which comes once for each attempt, to `answered` or `failed`."""

    def __init__(self, action: Action, request: ModelRequestContext, run_model: object) -> None:
        self.request = request
        self._action = action
        self._run_model = run_model
        self._labels = (action.model, action.provider)
        self._number = 0
        self._began = datetime.now(UTC)
        self._ended: datetime | None = None
        self._cut_off = False

    def begin(self, model: Model) -> Model:
        """Start an attempt, and return the model that reports how it ends."""
        action = self._action
        if action.is_open and self._number != self.request.attempt:
            # A request's own time limit reaches the model only as a cancellation.
            self.failed(TimeoutError() if self._cut_off else ResponseRejected(), self._ended)
        if not action.is_open:
            self._number, self._began, self._ended = self.request.attempt, datetime.now(UTC), None
            self._cut_off = False
            action.name = model.model_name
            action.model, action.provider = (
                self._labels if model is self._run_model else (model.model_name, model.system)
            )
            action.request, action.response = self.request.messages, None
            report_usage(action, None)
            action.start()
        return _Watched(model, self)

    def received(self, response: ModelResponse) -> None:
        """The model is done. Hooks may yet reject its response, but take no part in the duration."""
        self._ended = datetime.now(UTC)
        self._action.response = response

    def raised(self, error: BaseException) -> None:
        """The model raised. What a cancellation meant becomes clear only from what comes next."""
        if isinstance(error, Exception):
            self.failed(error)
        else:
            self._ended, self._cut_off = datetime.now(UTC), True

    @contained
    def answered(self, response: ModelResponse) -> None:
        action = self._action
        if not action.is_open:  # a hook made this response up
            return
        if (fell_back := self._report_fallbacks(response.failed_attempts or ())) is not None:
            action.name = action.model = response.model_name
            action.provider = response.provider_name
            action.start(at=fell_back)
        action.response = response
        if response.finish_reason is not None:
            action.metadata["finish_reason"] = response.finish_reason
        report_usage(action, response.usage)
        action.finish(at=self._ended)

    @contained
    def failed(self, error: BaseException, at: datetime | None = None) -> None:
        action = self._action
        if action.is_open and isinstance(error, exceptions.FallbackExceptionGroup):
            self._report_fallbacks(error.attempts)
        report_usage(action, action.response and action.response.usage)
        action.finish(error, at=at)

    def _report_fallbacks(self, attempts: Iterable[ModelRequestAttempt]) -> datetime | None:
        """Publish what a `FallbackModel` tried within this attempt, and return when the last try ended."""
        action, ended = self._action, None
        for attempt in attempts:
            if attempt.timestamp < self._began:
                continue
            ended = attempt.timestamp + attempt.duration
            action.name = action.model = attempt.model_name
            action.provider, action.response = attempt.provider_name, None
            if not action.is_open:
                action.start(at=attempt.timestamp)
            report_usage(action, attempt.usage)
            action.finish(_recorded_error(attempt.error), at=ended)
        return ended


def _recorded_error(text: str | None) -> Exception:
    """A stand-in for an exception of which Pydantic AI kept only `Type: message`."""
    if text is None:
        return ResponseRejected()
    name, _, message = text.partition(": ")
    error = _error_type(name)(message)
    if status := _STATUS.match(message):
        vars(error)["status_code"] = int(status[1])
    return error


@lru_cache
def _error_type(name: str) -> type[Exception]:
    return type(name, (TimeoutError if "Timeout" in name else Exception,), {})


class _Reporting:
    """Apart from `_Watched`, since `Model` puts a subclass's own methods in layers that the model has had."""

    wrapped: Model
    attempts: ModelAttempts

    async def __aenter__(self) -> Self:
        """The model is only borrowed. `WrapperModel` finds that out too, at some cost."""
        return self

    async def __aexit__(self, *_: object) -> None:
        return None

    async def request(self, *args: Any, **kwargs: Any) -> ModelResponse:
        try:
            response = await self.wrapped.request(*args, **kwargs)
        except BaseException as error:
            self.attempts.raised(error)
            raise
        self.attempts.received(response)
        return response

    @asynccontextmanager
    async def request_stream(self, *args: Any, **kwargs: Any) -> AsyncGenerator[StreamedResponse]:
        try:
            async with self.wrapped.request_stream(*args, **kwargs) as stream:
                yield stream
        except BaseException as error:
            self.attempts.raised(error)
            raise
        self.attempts.received(stream.get())


class _Watched(_Reporting, WrapperModel):
    """Serves one attempt. No hook of an outermost capability sees an error that is retried."""

    def __init__(self, model: Model, attempts: ModelAttempts) -> None:
        super().__init__(model)
        self.attempts = attempts
