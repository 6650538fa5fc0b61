"""The `edrid` command. Client commands reach a daemon over HTTP, and never import the daemon."""

import click

from edrid.cli import approvals, backup, chat, copy_state, hosting, run, runs, tail


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="edrid", prog_name="edrid", message="%(prog)s %(version)s")
def main() -> None:
    """Turn Pydantic AI agents into a service."""


@main.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script for a shell's completion.

    In ~/.bashrc, for example: eval "$(edrid completion bash)"
    """
    from click.shell_completion import shell_complete

    shell_complete(main, {}, "edrid", "_EDRID_COMPLETE", f"{shell}_source")


for command in (
    *(hosting.init, hosting.check, hosting.serve, backup.backup, copy_state.copy_state),
    *(run.run, chat.chat, runs.runs, runs.cancel, tail.tail),
    *(approvals.approvals, approvals.approve, approvals.deny),
):
    main.add_command(command)
