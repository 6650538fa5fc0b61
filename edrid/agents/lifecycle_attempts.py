"""One model request as the audit sees it: an action with an attempt for each retry and each fallback."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import lru_cache
from time import perf_counter
from types import TracebackType
from typing import Any

from pydantic_ai import exceptions
from pydantic_ai.messages import ModelRequestAttempt, ModelResponse
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.models.wrapper import WrapperModel

from edrid.audit import Action

_STATUS = re.compile(r"status_code: (\d{3}),")


class ResponseRejected(Exception):
    """Stands for a response that a hook refused, so that the request was made again."""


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
        self._began = datetime.max.replace(tzinfo=UTC)
        self._ended: float | None = None

    def begin(self, model: Model) -> Model:
        """Start an attempt, and return the model that reports how it ends."""
        action = self._action
        if self._number != self.request.attempt:
            action.finish(ResponseRejected(), ago=self._since_end())
        if not action.is_open:
            self._number, self._began, self._ended = self.request.attempt, datetime.now(UTC), None
            action.name = model.model_name
            action.model, action.provider = (
                self._labels if model is self._run_model else (model.model_name, model.system)
            )
            action.request = self.request.messages
            report_usage(action, None)
            action.start()
        return _Watched(model, self)

    def sent(self) -> None:
        """The model is done. What the run's hooks do next is no part of the attempt's duration."""
        self._ended = perf_counter()

    def answered(self, response: ModelResponse) -> None:
        action = self._action
        if not action.is_open:  # a hook made this response up, after the attempt failed
            return
        if (fell_back := self._report_fallbacks(response.failed_attempts or ())) is not None:
            action.name = action.model = response.model_name
            action.provider = response.provider_name
            action.start(ago=fell_back)
        action.response = response
        if response.finish_reason is not None:
            action.metadata["finish_reason"] = response.finish_reason
        report_usage(action, response.usage)
        action.finish(ago=self._since_end())

    def failed(self, error: BaseException) -> None:
        if self._action.is_open and isinstance(error, exceptions.FallbackExceptionGroup):
            self._report_fallbacks(error.attempts)
        self._action.finish(error)

    def _since_end(self) -> float:
        return 0 if self._ended is None else perf_counter() - self._ended

    def _report_fallbacks(self, attempts: Iterable[ModelRequestAttempt]) -> float | None:
        """Publish what a `FallbackModel` tried within this attempt, and return how long ago that ended."""
        action, ended = self._action, None
        for attempt in attempts:
            if attempt.timestamp < self._began:
                continue
            began = (datetime.now(UTC) - attempt.timestamp).total_seconds()
            ended = began - attempt.duration.total_seconds()
            action.name = action.model = attempt.model_name
            action.provider = attempt.provider_name
            if not action.is_open:
                action.start(ago=began)
            report_usage(action, attempt.usage)
            action.finish(_recorded_error(attempt.error), ago=ended)
            report_usage(action, None)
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


class _Watched(WrapperModel):
    """Pydantic AI enters this around one attempt. No hook of an outermost capability sees a retried error."""

    def __init__(self, model: Model, attempts: ModelAttempts) -> None:
        super().__init__(model)
        self._attempts = attempts

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool | None:
        if error is None:
            self._attempts.sent()
        elif isinstance(error, Exception):
            self._attempts.failed(error)
        return await super().__aexit__(kind, error, traceback)
