"""Why a run failed, in words that hold none of the exception's text."""

from pydantic_ai import exceptions as library

from edrid.errors import EdridError
from edrid.runs.run import RunError

_TRANSIENT = "It was tried again first. Try later, or give the model a `fallback`."
_CAUSES: list[tuple[type[BaseException], str, str]] = [
    (
        library.UsageLimitExceeded,
        "limit-exceeded",
        "The run reached one of its `limits`. Raise it, or ask for less.",
    ),
    (
        library.ModelAuthenticationError,
        "model-auth",
        "The provider refused the key. Check the model's API key.",
    ),
    (library.ModelQuotaExceededError, "model-quota", "The provider's quota is used up. Check the account."),
    (library.ModelRateLimitError, "model-rate-limit", f"The provider is limiting requests. {_TRANSIENT}"),
    (
        library.ModelNotFoundError,
        "model-not-found",
        "The provider has no such model. Check its name and URL.",
    ),
    (
        library.ModelContextWindowExceededError,
        "context-too-long",
        "The conversation no longer fits the model. Send less, or give the agent a compaction capability.",
    ),
    (
        library.ModelRequestRejectedError,
        "model-refused",
        "The provider refused the request. Check its content.",
    ),
    (library.ContentFilterError, "content-filtered", "The provider's content filter stopped the answer."),
    (
        library.ToolRetriesExceeded,
        "tool-retries",
        "The model kept calling a tool wrongly. Allow it more retries.",
    ),
    (library.UnexpectedModelBehavior, "model-misbehaved", "The model's answer could not be used. Try again."),
    (library.ModelAPIError, "model-unavailable", f"The provider failed or did not answer. {_TRANSIENT}"),
]
_WHERE = "The log has the traceback, and an admin key gets its text from GET /v1/runs/{id}."
_DETAIL_CHARACTERS = 4000


def _innermost(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):  # such as every fallback's failure
        error = error.exceptions[-1]
    return error


def describe(error: BaseException, tool: str | None) -> RunError:
    """`tool` is the one that raised `error`, if one did."""
    error = _innermost(error)
    detail = _detail(error.__cause__ or error if isinstance(error, EdridError) else error)
    if isinstance(error, EdridError):
        return RunError(error.kind, error.message, detail)
    name = type(error).__name__
    if tool is not None:
        return RunError("tool-failed", f"The tool {tool!r} raised {name}. {_WHERE}", detail)
    for cause, kind, message in _CAUSES:
        if isinstance(error, cause) or (kind == "context-too-long" and _is_too_long(error)):
            status = f" (HTTP {error.status_code})" if isinstance(error, library.ModelHTTPError) else ""
            return RunError(kind, message.replace(".", f"{status}.", 1), detail)
    return RunError("agent-failed", f"The agent raised {name}. {_WHERE}", detail)


def refusal(error: BaseException) -> str | None:
    """For a failed model request: whether its content may be to blame, and if so in what way."""
    error = _innermost(error)
    status = error.status_code if isinstance(error, library.ModelHTTPError) else None
    if _is_too_long(error):
        return "too-long"
    refused = status in (400, 415, 422) or isinstance(error, library.ModelFeatureUnsupportedError)
    if refused or not isinstance(error, library.AgentRunError | EdridError):
        return "content"
    return None


def _is_too_long(error: BaseException) -> bool:
    """The library does not know a proxy's 413, or llama.cpp's word for it."""
    if isinstance(error, library.ModelHTTPError):
        kind = error.body.get("type") if isinstance(error.body, dict) else None
        if error.status_code == 413 or kind == "exceed_context_size_error":
            return True
    return isinstance(error, library.ModelContextWindowExceededError)


def _detail(error: BaseException) -> str:
    try:
        text = f"{type(error).__name__}: {error}"
    except Exception:
        text = type(error).__name__
    return text[:_DETAIL_CHARACTERS].encode(errors="backslashreplace").decode()
