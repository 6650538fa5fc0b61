"""One log for structlog and the standard library: readable on a terminal, JSON lines otherwise.

An exception is logged as its type and frames. Its text can quote prompts, rows and secrets.
"""

import json
import logging
import os
import re
import sys
import threading
import traceback
import warnings
from functools import partial
from typing import Any, TextIO

import structlog
from structlog.typing import EventDict, Processor

from edrid.config import Config
from edrid.errors import ConfigError, UsageError

# These libraries put traffic, URLs or exception text into their messages.
_TALKATIVE = {
    "mcp",
    "fastmcp",
    "client",
    "openai",
    "anthropic",
    "google_genai",
    "groq",
    "mistralai",
    "cohere",
    "huggingface_hub",
    "botocore",
    "urllib3",
    "httpcore",
    "httpx",
    "httpx2",
    "httpcore2",
    "aiohttp",
    "asyncio",
}
_QUIET = {*_TALKATIVE, "uvicorn", "websockets"}
_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

log = structlog.get_logger()


class _Handler(logging.StreamHandler[TextIO]):
    def handleError(self, record: logging.LogRecord) -> None:
        """The default prints the call's arguments, and the text of any exception being handled."""
        if not isinstance(sys.exception(), OSError) and not isinstance(record.msg, dict):
            log.exception("a log call failed", logger=record.name, where=f"{record.pathname}:{record.lineno}")


def configure(config: Config) -> None:
    with_text = config.server.log_error_messages
    secrets = sorted(_secrets(config), key=len, reverse=True)

    def withhold(_: Any, __: str, event: EventDict) -> EventDict:
        record = event["_record"]
        if not with_text and record.name.split(".")[0] in _TALKATIVE:
            event["event"] = f"message withheld, from {record.module}.{record.funcName}"
        return event

    def scrub(_: Any, __: str, line: Any) -> str:
        for secret in secrets:
            line = line.replace(secret, "<secret>")
        return str(line)

    renderers: list[Any] = (
        [_defuse, structlog.dev.ConsoleRenderer(pad_event_to=0, sort_keys=False)]
        if sys.stderr.isatty()
        else [structlog.processors.JSONRenderer()]
    )
    handler = _Handler(sys.stderr)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[*_stamps(), structlog.stdlib.add_logger_name, withhold],
            processors=[
                partial(_describe_exception, with_text),
                structlog.stdlib.ProcessorFormatter.remove_processors_meta,
                *renderers,
                scrub,
            ],
        )
    )
    logging.basicConfig(handlers=[handler], level=logging.INFO, force=True)
    warnings.showwarning = partial(_report_warning, with_text)
    threading.excepthook = lambda failure: log.error("a thread failed", exc_info=failure.exc_value)
    sys.unraisablehook = lambda failure: log.error("a finalizer failed", exc_info=failure.exc_value)
    os.environ.setdefault("FASTMCP_LOG_ENABLED", "false")  # or it installs a handler of its own
    for name in _QUIET:
        logging.getLogger(name).setLevel(logging.WARNING)
    route_structlog()


def route_structlog() -> None:
    """Call it again once the application may have configured structlog, whose renderers print locals."""
    structlog.configure(
        processors=[*_stamps(), structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        cache_logger_on_first_use=False,
    )


def _stamps() -> list[Processor]:
    return [
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper(
            "%H:%M:%S" if sys.stderr.isatty() else "iso", utc=not sys.stderr.isatty()
        ),
    ]


def configure_for_tests() -> None:
    """Send the log, exception text included, to the standard library, where a test runner collects it."""
    # `structlog.testing.capture_logs` leaves the defaults marked as configured, and they can take a minute
    # to draw the locals of one traceback.
    processors = structlog.get_config()["processors"]
    if processors and isinstance(processors[-1], structlog.dev.ConsoleRenderer):
        structlog.configure(
            processors=[partial(_describe_exception, True), structlog.dev.ConsoleRenderer(colors=False)],
            logger_factory=structlog.stdlib.LoggerFactory(),
        )


def _report_warning(
    with_text: bool, message: Warning | str, category: type[Warning], filename: str, line: int, *_: Any
) -> None:
    """A warning can quote values as an exception does: Pydantic's do. A deprecation speaks of code."""
    shown = with_text or issubclass(category, DeprecationWarning | FutureWarning)
    text = {"text": str(message)} if shown else {}
    log.warning("a warning was raised", category=category.__name__, where=f"{filename}:{line}", **text)


def _describe_exception(with_text: bool, _: Any, __: str, event: EventDict) -> EventDict:
    info = event.pop("exc_info", None)
    error = sys.exception() if info is True else info[1] if isinstance(info, tuple) else info
    if isinstance(error, BaseException):
        event["exception"] = _format(error, with_text, set())
    return event


def _secrets(config: Config) -> set[str]:
    found = [key.key for key in config.auth.keys.values()]
    found += [model.api_key or "" for model in config.models.values()]
    found += [webhook.secret for webhook in config.webhooks.values()]
    for server in config.mcp.values():
        found += [value.removeprefix("Bearer ") for value in server.headers.values()]
        found += [value for name, value in server.env.items() if _SECRET_NAME.search(name)]
    found += [value for name, value in os.environ.items() if _SECRET_NAME.search(name)]
    return {form for secret in found if len(secret) >= 8 for form in (secret, json.dumps(secret)[1:-1])}


def _format(error: BaseException, with_text: bool, seen: set[int]) -> str:
    seen.add(id(error))
    related = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    others = [related, *(error.exceptions[:3] if isinstance(error, BaseExceptionGroup) else ())]
    lines = [_format(other, with_text, seen) for other in others if other and id(other) not in seen]
    frames = list(traceback.walk_tb(error.__traceback__))[-12:]
    # Without source lines, which can hold the exception's text as a literal.
    lines += [f'  File "{f.f_code.co_filename}", line {line}, in {f.f_code.co_name}' for f, line in frames]
    with_text = with_text or isinstance(error, ConfigError | UsageError)  # edrid's words, which name a fix
    last = "".join(traceback.format_exception_only(error)).rstrip() if with_text else type(error).__qualname__
    return "\n".join([*lines, last])


def _defuse(_: Any, __: str, event: EventDict) -> EventDict:
    """Keep escape sequences from reaching the terminal."""
    return {
        key: _CONTROL.sub(lambda match: repr(match[0])[1:-1], value) if isinstance(value, str) else value
        for key, value in event.items()
    }
