"""The fixed shapes of an action's `error` and `usage`."""

from typing import Any, Final

from edrid.audit.normalization import NormalizationBudget, capture_content, normalize
from edrid.audit.policy import Redactor
from edrid.audit.projection import stored

REQUEST_USAGE_FIELDS: Final[tuple[str, ...]] = (
    "input_tokens",
    "output_tokens",
    "cache_write_tokens",
    "cache_read_tokens",
    "input_audio_tokens",
    "cache_audio_read_tokens",
    "output_audio_tokens",
)
"""The counters of one model request."""
USAGE_FIELDS: Final[tuple[str, ...]] = ("requests", "tool_calls", *REQUEST_USAGE_FIELDS)
"""The counters of a run."""

_class_name = vars(type)["__name__"].__get__
_arguments = vars(BaseException)["args"].__get__
_cause = vars(BaseException)["__cause__"].__get__


def usage_snapshot(
    usage: Any, budget: NormalizationBudget, counters: tuple[str, ...] = USAGE_FIELDS
) -> dict[str, Any] | None:
    """The `counters` that `usage` has, or None if it has none. A missing one is left out, not zero."""
    snapshot = {}
    for name in counters:
        try:
            count = getattr(usage, name)
        except Exception:
            continue
        if type(count) is int and count.bit_length() < 64 and budget.spend(len(name) + 8):
            snapshot[name] = count
    return snapshot or None


def describe_error(
    exception: BaseException,
    *,
    include_message: bool,
    budget: NormalizationBudget,
    redactor: Redactor | None = None,
) -> dict[str, Any]:
    """An exception's `type`, the type of its `cause` and its HTTP `status_code`, where it has them.

    The `message` comes from `args`, because `str(exception)` is the application's code.
    """
    description = {"type": normalize(_class_name(type(exception)), budget)}
    if (cause := _cause(exception)) is not None:
        description["cause"] = normalize(_class_name(type(cause)), budget)
    status = stored(exception, "status_code")
    if type(status) is int and 100 <= status < 600 and budget.spend():
        description["status_code"] = status
    if include_message and (arguments := _arguments(exception)):
        copied = normalize(arguments, NormalizationBudget(budget.limits))
        message = " ".join(map(str, copied)) if type(copied) is list else copied
        description["message"] = capture_content(message, budget=budget, redactor=redactor)
    return description
