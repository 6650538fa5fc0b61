"""What every client command shares: `--url`, `--json`, how it fails, and completion from the daemon."""

import functools
import io
import os
import re
import sys
from collections.abc import Callable
from typing import Any

import click

from edrid.cli.client import DEFAULT_URL, Client
from edrid.cli.exits import Exit, Failure
from edrid.cli.terminal import line, note, print_json

_COMPLETION_SECONDS = 0.5


def client_command(function: Callable[..., Exit | None]) -> click.Command:
    """`function` takes a `Client`, `for_scripts` and its own parameters, and may return an exit status."""

    @functools.wraps(function)
    def call(url: str, for_scripts: bool, **parameters: Any) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            status = function(
                Client(url, os.environ.get("EDRID_API_KEY", "")), for_scripts=for_scripts, **parameters
            )
        except Failure as failure:
            report(failure, for_scripts)
            status = failure.status
        except UnicodeDecodeError as error:
            raise click.UsageError(f"stdin is not {error.encoding.upper()} text.") from None
        except KeyboardInterrupt:
            status = Exit.INTERRUPTED
        sys.exit(status)

    command = click.command()(call)
    command.params += [
        click.Option(
            ["--url"],
            envvar="EDRID_URL",
            default=DEFAULT_URL,
            metavar="URL",
            show_default=True,
            show_envvar=True,
            help="The daemon. Its key goes in EDRID_API_KEY.",
        ),
        click.Option(["--json", "for_scripts"], is_flag=True, help="Print JSON, for scripts."),
    ]
    return command


def report(failure: Failure, for_scripts: bool) -> None:
    note(f"edrid: {line(failure.message)}", "red")
    if for_scripts:
        print_json({"error": {"kind": failure.kind, "message": failure.message}})


def completing(listing: str, field: str) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    """Completes from the first page of `/v1/LISTING`, and offers nothing if that does not come at once."""

    def complete(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
        url = context.params.get("url") or os.environ.get("EDRID_URL") or DEFAULT_URL
        try:
            page = Client(url, os.environ.get("EDRID_API_KEY", ""), _COMPLETION_SECONDS).get(f"/v1/{listing}")
        except Failure:
            return []
        words = (entry[field] for entry in page.get(listing, ()))
        return [word for word in words if word.startswith(typed) and re.fullmatch(r"[\w.-]+", word)]

    return complete


agent_names = completing("agents", "name")
