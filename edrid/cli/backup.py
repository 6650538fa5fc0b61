"""`edrid backup`: a copy of the embedded database, taken while the daemon runs."""

import os
import sys
from contextlib import closing
from pathlib import Path
from typing import NoReturn

import click

from edrid.cli.exits import Exit
from edrid.cli.hosting import STATE_FILE, config_argument, env_file_option, load, reporting
from edrid.errors import ConfigError


@click.command()
@config_argument
@click.argument("target", metavar="DEST", type=click.Path(dir_okay=False, path_type=Path))
@env_file_option
def backup(path: Path, target: Path, env_file: Path | None) -> None:
    """Copy runs, conversations and approvals to a new file.

    The daemon may be running. To restore, put the file in an empty state directory as edrid.db.
    """
    import sqlite3
    from tempfile import TemporaryDirectory

    with reporting(path):
        server = load(path, env_file).server
        if server.database:
            raise ConfigError(
                "server.database is set, so the state is in PostgreSQL. Back it up with pg_dump."
            )
    source = server.state_dir / STATE_FILE
    if os.path.lexists(target):
        _fail(Exit.USAGE, f"{target} exists already, and nothing was written. Name another file.")
    try:
        if not source.exists():
            hint = "If the daemon runs with STATE_DIRECTORY, as under systemd, set that here too."
            _fail(Exit.USAGE, f"There is no state at {source}. {hint}")
        # The copy takes its name only once it is whole.
        with TemporaryDirectory(prefix=".edrid-backup-", dir=target.parent) as scratch:
            draft = Path(scratch, STATE_FILE)
            draft.touch(0o600)
            with (
                closing(sqlite3.connect(f"{source.as_uri()}?mode=ro", uri=True)) as state,
                closing(sqlite3.connect(draft)) as copy,
            ):
                state.backup(copy)  # in one step, so it is one moment's state however busy the daemon is
                copy.execute("PRAGMA journal_mode=DELETE")  # one file, which opens on a read-only disk
            target.touch(0o600, exist_ok=False)
            draft.replace(target)
    except (OSError, sqlite3.Error) as error:
        _fail(Exit.FAILED, f"Cannot copy {source} to {target}: {getattr(error, 'strerror', error)}.")
    click.echo(f"Copied {source} to {target} ({target.stat().st_size:,} bytes).")


def _fail(status: Exit, message: str) -> NoReturn:
    click.echo(f"edrid: {message}", err=True)
    sys.exit(status)
