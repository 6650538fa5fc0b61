"""What would stop `serve` while it starts, as far as that shows without starting or writing anything."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import structlog
from msgspec.structs import replace

from edrid.agents import BaseAgentWorker
from edrid.config import Config, blamed_on, mistake
from edrid.router import Component
from edrid.runs.store.sqlite import FILE_NAME
from edrid.web import bind

_AGENT_HOOKS = ("agent_kwargs", "agent_deps", "agent_action_policy")
_SQLITE_HEADER = b"SQLite format 3\0"

log = structlog.get_logger()


def foresee(config: Config, application: Iterable[tuple[str, Component]]) -> None:
    """Raise the `ConfigError` that starting would. A port or state in use passes, for a daemon may be up."""
    bind(replace(config.server, port=0)).close()
    made = [] if config.server.database else _check_state(config.server.state_dir)
    if config.audit.file:
        _check_audit_file(config.audit.file, made)
    for key, component in application:
        if isinstance(component, BaseAgentWorker):
            with blamed_on(key):
                _check_agents(component, key, has_lifespan=config.server.lifespan is not None)


def _check_state(folder: Path) -> list[Path]:
    """Returns the folders that starting would make."""
    try:
        missing = [each for each in (folder, *folder.parents) if not (each.exists() or each.is_symlink())]
        tempfile.TemporaryFile(dir=missing[-1].parent if missing else folder).close()
        if (folder / FILE_NAME).exists():
            with (folder / FILE_NAME).open("r+b") as database:
                if database.read(len(_SQLITE_HEADER)) not in (b"", _SQLITE_HEADER):
                    raise OSError(0, f"{FILE_NAME} is not a database")
    except OSError as error:
        raise mistake(
            "server.state_dir",
            f"cannot keep state in {folder}: {error.strerror}. Name a folder that this user can write to.",
        ) from None
    return missing


def _check_audit_file(path: Path, made: list[Path]) -> None:
    try:
        if path.is_file() or path.is_dir():  # a pipe's reader would take our closing for the end
            path.open("r+b").close()
        elif not path.exists() and path.parent not in made:
            tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise mistake(
            "audit.file", f"cannot open {path}: {error.strerror}. Name a file in a folder that is writable."
        ) from None


def _check_agents(worker: BaseAgentWorker[Any], key: str, *, has_lifespan: bool) -> None:
    def overrides(hook: str) -> bool:
        return getattr(type(worker), hook) is not getattr(BaseAgentWorker, hook)

    computes = any(map(overrides, _AGENT_HOOKS))
    if (computes and has_lifespan) or (overrides("setup") and (computes or not worker.agent_configs)):
        log.warning("agents not checked: they may need the lifespan or the worker's setup()", part=key)
    else:
        BaseAgentWorker.setup(worker)
