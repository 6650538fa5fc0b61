"""`edrid run`: one prompt, one answer."""

import base64
import mimetypes
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from edrid.cli.approvals import describe, how_to_decide
from edrid.cli.client import Client, Json, segment
from edrid.cli.command import agent_names, client_command
from edrid.cli.exits import Exit, exit_for
from edrid.cli.following import Following
from edrid.cli.options import conversation_option, metadata_option, user_option
from edrid.cli.terminal import line, note, print_json
from edrid.cli.transcript import Transcript


@client_command
@click.argument("agent", shell_complete=agent_names)
@click.argument("prompt")
@conversation_option
@user_option
@metadata_option
@click.option(
    "-a",
    "--attach",
    "files",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Send a file with the prompt. May be repeated.",
)
@click.option("-b", "--background", is_flag=True, help="Print the run's id, and do not wait.")
@click.option("-w", "--wait", is_flag=True, help="Keep waiting while the run needs an approval.")
@click.option("--stream/--no-stream", default=None, help="Print text as it comes. The default on a terminal.")
@click.option("-q", "--quiet", is_flag=True, help="Leave out tool calls.")
def run(
    client: Client,
    agent: str,
    prompt: str,
    files: Sequence[Path],
    background: bool,
    wait: bool,
    stream: bool | None,
    quiet: bool,
    for_scripts: bool,
    **fields: object,
) -> Exit:
    """Run an agent and print its answer. With - as PROMPT, read it from stdin.

    Ctrl-C cancels the run. Exits 0 if it succeeded, 1 if it failed, 3 if it waits for an approval and
    4 if it was cancelled.
    """
    if background and wait:
        raise click.UsageError("Give --background or --wait, not both.")
    fields["prompt"] = _prompt(prompt, files)
    if background:
        started = client.post(f"/v1/agents/{segment(agent)}/runs", {**fields, "mode": "background"})
        if for_scripts:
            print_json(started)
        else:
            click.echo(line(started["id"]))
        return Exit.OK

    following, transcript = Following(client), Transcript(for_scripts=for_scripts, live=stream, quiet=quiet)
    try:
        following.start(agent, fields)
        return see_through(following, transcript, wait=wait)
    except KeyboardInterrupt:
        abandon(following, transcript)
        raise


def see_through(following: Following, transcript: Transcript, *, wait: bool) -> Exit:
    """Show a run until it ends or, unless `wait` is set, until it needs a decision."""
    while pending := following.advance(transcript.show):
        transcript.end_text()
        state = "is queued behind a paused one" if following.run["status"] == "queued" else "is paused"
        note(f"The run {following.id} {state} until someone decides:", "yellow")
        for approval in pending:
            click.echo(f"\n{describe(approval)}\n\n{how_to_decide(approval)}\n", err=True)
        if not wait:
            click.echo(
                f"It then goes on by itself. For the answer: edrid runs {following.id} --wait", err=True
            )
            break
    transcript.finish(following.run)
    return exit_for(following.run)


def abandon(following: Following, transcript: Transcript) -> None:
    """Cancel the run, if it got as far as starting."""
    transcript.end_text()
    if following.id is not None:
        transcript.finish(following.cancel())


def _prompt(prompt: str, files: Sequence[Path]) -> str | list[str | Json]:
    if prompt == "-":
        prompt = sys.stdin.buffer.read().decode("utf-8-sig")
    if not prompt:
        raise click.UsageError("The prompt is empty.")
    return [prompt, *map(_attachment, files)] if files else prompt


def _attachment(path: Path) -> Json:
    media_type, compression = mimetypes.guess_type(path)
    return {
        "kind": "binary",
        "media_type": media_type if media_type and not compression else "application/octet-stream",
        "data": base64.b64encode(path.read_bytes()).decode(),
    }
