"""The `edrid` command. Client commands go over HTTP, and never import the daemon."""

import click

from edrid.cli import hosting, run


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="edrid", prog_name="edrid", message="%(prog)s %(version)s")
def main() -> None:
    """Turn Pydantic AI agents into a service."""


for command in (hosting.init, hosting.check, hosting.serve, run.run):
    main.add_command(command)
