"""Whether the standard `OTEL_*` variables ask for traces. OpenTelemetry's SDK is loaded only if they do."""

import os

import structlog

from edrid.audit import AGENT_AUDIT_ENV_VAR, AgentAuditMode
from edrid.config import blamed_on, mistake
from edrid.router import Manager

_PROTOCOL = "http/protobuf"

log = structlog.get_logger()


def traces_from_environment(mode: AgentAuditMode) -> Manager | None:
    if (asked_by := _asked_by()) is None:
        return None
    if mode is AgentAuditMode.OFF:
        log.warning(
            f"{asked_by} asks for traces, but they are made from the audit stream, which is off. "
            f"Set {AGENT_AUDIT_ENV_VAR}=metadata."
        )
        return None
    variable = _first_set("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
    if variable and _read(variable) != _PROTOCOL:
        raise mistake(variable, f"set it to {_PROTOCOL}, and use the collector's HTTP port, usually 4318.")
    try:
        from edrid.exporters.traces_otlp import Traces
    except ModuleNotFoundError:
        raise mistake(
            asked_by, "traces need `pip install 'edrid[otel]'`. To go without, set OTEL_TRACES_EXPORTER=none."
        ) from None
    with blamed_on("the OTEL_* variables"):
        return Traces()


def _asked_by() -> str | None:
    if _read("OTEL_SDK_DISABLED") == "true":
        return None
    if exporters := _read("OTEL_TRACES_EXPORTER"):
        return "OTEL_TRACES_EXPORTER" if "otlp" in map(str.strip, exporters.split(",")) else None
    return _first_set("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")


def _first_set(*variables: str) -> str | None:
    return next(filter(_read, variables), None)


def _read(variable: str) -> str:
    return os.environ.get(variable, "").strip().lower()
