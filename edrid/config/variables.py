"""`${NAME}`, `${NAME:-default}` and `${file:PATH}` in the config's strings."""

import os
import re
from pathlib import Path
from typing import Any

from edrid.config.mistakes import mistake

_REFERENCE = re.compile(r"\$\$\{|\$\{([^{}]*)\}")
_VARIABLE = re.compile(r"\s*([A-Za-z_]\w*)\s*(?::-(.*))?", re.DOTALL)


class Substituted(str):
    """A string that held a reference, and so may stand for a number or a boolean."""


def substitute(value: Any, folder: Path, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: substitute(each, folder, f"{key}.{name}".lstrip(".")) for name, each in value.items()}
    if isinstance(value, list):
        return [substitute(each, folder, key) for each in value]
    if isinstance(value, str) and _REFERENCE.search(value):
        return Substituted(_REFERENCE.sub(lambda match: _resolve(match[1], folder, key), value))
    return value


def _resolve(reference: str | None, folder: Path, key: str) -> str:
    if reference is None:
        return "${"
    if reference.startswith("file:") and not reference.startswith("file:-"):
        path = folder / os.path.expandvars(reference.removeprefix("file:").strip())
        try:
            return path.read_text(encoding="utf-8-sig").strip()
        except OSError as error:
            raise mistake(key, f"cannot read {path}: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise mistake(key, f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if not (match := _VARIABLE.fullmatch(reference)):
        raise mistake(
            key, "write a reference as ${NAME}, ${NAME:-default} or ${file:PATH}, and a literal ${ as $${."
        )
    name, default = match.groups()
    if default is not None:
        return os.environ.get(name) or default
    if name not in os.environ:
        raise mistake(
            key,
            f"the environment variable {name} is not set. Set it, pass --env-file, "
            f"or give a default with ${{{name}:-default}}.",
        )
    return os.environ[name]
