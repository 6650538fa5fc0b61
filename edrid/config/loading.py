"""Reads a config file and checks that its sections agree with each other."""

import os
import re
import tomllib
from pathlib import Path

from edrid.config.conversion import convert
from edrid.config.mistakes import lookup, mistake
from edrid.config.schema import Config, KeyConfig
from edrid.config.variables import substitute
from edrid.errors import ConfigError

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}")
_KEY = re.compile(r"[!-~]+")


def load(path: Path) -> Config:
    """The config at `path`. A `ConfigError` names the key, and leaves the file's name to the caller."""
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"cannot be read: {error.strerror}. `edrid init` writes a new config.") from None
    except UnicodeDecodeError:
        raise ConfigError("is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"is not valid TOML: {error}.") from None
    folder = path.absolute().parent
    config = convert(substitute(table, folder), Config, "")
    config.folder = folder
    config.server.database = config.server.database or None
    config.server.state_dir = folder / config.server.state_dir
    if config.audit.file:
        config.audit.file = folder / config.audit.file
    _check_names(config)
    _check_keys(config)
    return config


def _check_names(config: Config) -> None:
    if not (config.agents or config.workers or config.managers):
        raise ConfigError("has nothing to serve. Add an [agents.NAME], [workers.NAME] or [managers.NAME].")
    for section, names in (("agents", config.agents), ("auth.keys", config.auth.keys), ("mcp", config.mcp)):
        for name in names:
            if not _NAME.fullmatch(name):
                raise mistake(
                    f"{section}.{name}", "use a name of up to 64 letters, digits, `_`, `-` and `.`."
                )
    for section, entries in (("agents", config.agents), ("workers", config.workers)):
        for name, entry in entries.items():
            if entry.policy is not None:
                lookup(config.policies, entry.policy, "policies", f"{section}.{name}.policy")
    for name, agent in config.agents.items():
        for server in agent.mcp:
            lookup(config.mcp, server, "mcp", f"agents.{name}.mcp")
    for name, model in config.models.items():
        if bool(model.name) == bool(model.class_):
            raise mistake(f"models.{name}", "give either `name`, such as 'openai:gpt-6.1-sol', or `class`.")
        if model.class_ and (model.base_url or model.api_key or model.settings):
            raise mistake(
                f"models.{name}", "`base_url`, `api_key` and `settings` go with `name`, not `class`."
            )
    for name, mcp in config.mcp.items():
        if bool(mcp.command) == bool(mcp.url):
            raise mistake(f"mcp.{name}", "give either `command` or `url`.")
        if mcp.env if mcp.url else mcp.headers:
            raise mistake(f"mcp.{name}", "`env` goes with `command`, and `headers` with `url`.")


def _check_keys(config: Config) -> None:
    keys = config.auth.keys
    places = {name: f"auth.keys.{name}.key" for name in keys}
    if not keys and "EDRID_API_KEY" in os.environ:
        keys["default"] = KeyConfig(os.environ["EDRID_API_KEY"], ["run", "approve", "inspect", "admin"])
        places["default"] = "EDRID_API_KEY"
    owners: dict[str, str] = {}
    for name, entry in keys.items():
        entry.key = entry.key.strip()
        if not entry.key:
            raise mistake(places[name], "the key is empty. Make one with `openssl rand -hex 24`.")
        if not _KEY.fullmatch(entry.key):
            raise mistake(places[name], "a key travels in a header, so use ASCII without spaces.")
        if (owner := owners.setdefault(entry.key, name)) != name:
            raise mistake(places[name], f"the same key as auth.keys.{owner}. Give each its own.")
        for agent in entry.agents or ():
            lookup(config.agents, agent, "agents", f"auth.keys.{name}.agents")
