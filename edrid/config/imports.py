"""Imports what the config names as `module:attribute`."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from edrid.config.mistakes import mistake, suggest
from edrid.errors import ConfigError, EdridError


@contextmanager
def blamed_on(key: str) -> Iterator[None]:
    """Report a failure of the application's code as a mistake at `key`, with the failure as its cause."""
    try:
        yield
    except ConfigError:
        raise
    except EdridError as error:
        raise mistake(key, error.message) from None
    except (Exception, SystemExit) as error:
        raise mistake(key, f"{type(error).__name__}: {error}") from error


def load_object(reference: str, key: str) -> Any:
    module_name, _, attributes = (part.strip() for part in reference.partition(":"))
    if not module_name or not attributes or "/" in module_name or module_name.endswith(".py"):
        raise mistake(key, f"write {reference!r} as 'module:name', such as 'shop.agents:support'.")
    with blamed_on(key):
        try:
            found = importlib.import_module(module_name)
        except ModuleNotFoundError as error:
            if not f"{module_name}.".startswith(f"{error.name}."):
                raise
            raise mistake(
                key, f"there is no module {error.name!r}. Put it beside the config file, or install it."
            ) from None
    for attribute in attributes.split("."):
        if not hasattr(found, attribute):
            public = [name for name in dir(found) if not name.startswith("_")]
            raise mistake(key, f"{module_name} has no {attribute!r}. {suggest(attribute, public)}")
        found = getattr(found, attribute)
    return found
