"""`edrid copy-state`: from the embedded database to PostgreSQL."""

import sys
from pathlib import Path

import click

from edrid.cli.exits import Exit
from edrid.cli.hosting import STATE_FILE, config_argument, env_file_option, load, reporting
from edrid.errors import ConfigError, EdridError


@click.command("copy-state", short_help="Copy the SQLite state into PostgreSQL, and check the copy.")
@config_argument
@env_file_option
def copy_state(path: Path, env_file: Path | None) -> None:
    """Copy everything in server.state_dir into the empty database server.database, and check the copy.

    Stop the daemon first. Paused and unfinished runs go on once a daemon serves the database.
    """
    import asyncio

    try:
        with reporting(path):
            server = load(path, env_file).server
            if not server.database:
                raise ConfigError("server.database is not set. Set it to the database to copy into.")
            if not (server.state_dir / STATE_FILE).exists():
                raise ConfigError(
                    f"there is no state in {server.state_dir}. If the daemon ran with STATE_DIRECTORY, "
                    "as under systemd, set that here too."
                )
            from edrid.runs.store.url import require_postgres

            require_postgres(server.database)
            from edrid.runs.cluster import copying

            counts = asyncio.run(copying.copy_state(server.state_dir, server.database))
    except EdridError as error:
        click.echo(f"edrid: {error.message}", err=True)
        sys.exit(Exit.FAILED)
    for table, count in counts.items():
        click.echo(f"{table:<14}{count:>10,}")
    click.echo(f"Copied {server.state_dir} to PostgreSQL. Every row was read back and is the same.")
