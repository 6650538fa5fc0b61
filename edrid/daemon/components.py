"""The managers, workers and policies that a config names."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any, cast

from edrid.agents import BaseAgentWorker, Host
from edrid.audit import AgentActionPolicy
from edrid.config import Config, ManagerConfig, blamed_on, convert, load_object, mistake, suggest
from edrid.config.schema import Seconds
from edrid.daemon.relay import Relay
from edrid.exporters import AuditFile
from edrid.exporters.traces import traces_from_environment
from edrid.exporters.webhooks import Webhooks
from edrid.inspector import AgentInspectorManager, StoreLimits
from edrid.router import Component, Manager, Worker
from edrid.runs import Runs

if TYPE_CHECKING:
    from edrid.runs.store.postgres import Postgres

_INSPECTOR_SWITCHES = {"enabled": True, "log_actions": False, "publish_updates": True}


def load_policies(config: Config) -> dict[str, AgentActionPolicy]:
    policies = {}
    for name, table in config.policies.items():
        key, fields = f"policies.{name}", dict(table)
        reference = fields.pop("redactor", None)
        policies[name] = convert(fields, AgentActionPolicy, key)
        if reference is not None:
            redactor = load_object(convert(reference, str, f"{key}.redactor"), f"{key}.redactor")
            try:
                policies[name] = replace(policies[name], redactor=redactor)
            except ValueError as error:
                raise mistake(f"{key}.redactor", str(error)) from None
    return policies


def listeners(config: Config, host: Host, runs: Runs) -> Iterator[tuple[str, Component]]:
    """edrid's own subscribers, each with the key that configures it."""
    if inspector := _inspector(config, host):
        yield "inspector", inspector
    if config.server.database:
        yield "server.database", Relay(cast("Postgres", runs.database), host.mode, inspector)
    if config.audit.file:
        yield "audit.file", AuditFile(config.audit.file)
    if traces := traces_from_environment(host.mode):
        yield "traces", traces
    yield "webhooks", Webhooks(runs)  # even with none, to clear up after those that have left the config


def schedules(config: Config, runs: Runs) -> Component | None:
    if not config.schedules:
        return None
    from edrid.runs.schedules import Schedules  # it loads cronsim and the time zones

    return Schedules(runs)


def applications(config: Config, host: Host) -> Iterator[tuple[str, Component]]:
    """The application's managers, and then its workers."""
    for name, manager in config.managers.items():
        yield f"managers.{name}", _construct(manager, Manager, f"managers.{name}")
    for name, entry in config.workers.items():
        key = f"workers.{name}"
        worker = _construct(entry, Worker, key)
        worker.concurrency = entry.concurrency or worker.concurrency
        if entry.policy is not None:
            if not isinstance(worker, BaseAgentWorker):
                raise mistake(f"{key}.policy", "only a BaseAgentWorker has agents for a policy to govern.")
            worker._policy = host.policies[entry.policy]
        yield key, worker


def _construct(entry: ManagerConfig, base: Any, key: str) -> Any:
    found = load_object(entry.class_, f"{key}.class")
    if not (isinstance(found, type) and issubclass(found, base)):
        raise mistake(f"{key}.class", f"{entry.class_} is not a subclass of edrid.router.{base.__name__}.")
    with blamed_on(key):
        return found(**entry.kwargs)


def _inspector(config: Config, host: Host) -> AgentInspectorManager | None:
    table = dict(config.inspector)
    known = [*_INSPECTOR_SWITCHES, *StoreLimits.__dataclass_fields__]
    for name in table.keys() - known:
        raise mistake(f"inspector.{name}", f"unknown key. {suggest(name, known)}")
    enabled, log_actions, publish_updates = (
        convert(table.pop(name, default), bool, f"inspector.{name}")
        for name, default in _INSPECTOR_SWITCHES.items()
    )
    if "ttl" in table:
        table["ttl"] = timedelta(seconds=convert(table["ttl"], Seconds, "inspector.ttl"))
    limits = convert(table, StoreLimits, "inspector")
    if not enabled:
        return None
    return AgentInspectorManager(
        limits=limits,
        log_actions=log_actions,
        publish_updates=publish_updates,
        audit_mode=host.mode,
        policies=host.switches,
    )
