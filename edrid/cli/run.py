"""`edrid run`: one prompt, one answer."""

import base64
import mimetypes
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from edrid.cli.client import Client, Json, segment
from edrid.cli.command import agent_names, client_command
from edrid.cli.exits import Exit, Failure, exit_for
from edrid.cli.following import Following
from edrid.cli.options import conversation_option, metadata_option, user_option
from edrid.cli.terminal import line, note, print_json
from edrid.cli.transcript import Transcript, describe, ending, how_to_decide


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
@click.option("--stream/--no-stream", default=None, help="Print text as it comes. The default on a terminal.")
@click.option("-q", "--quiet", is_flag=True, help="Leave out tool calls.")
def run(
    client: Client,
    agent: str,
    prompt: str,
    files: Sequence[Path],
    background: bool,
    stream: bool | None,
    quiet: bool,
    as_json: bool,
    **fields: object,
) -> Exit:
    """Run an agent and print its answer. With - as PROMPT, read it from stdin.

    Ctrl-C cancels the run. Exits 0 if it succeeded, 1 if it failed, 3 if it waits for an approval and
    4 if it was cancelled.
    """
    fields["prompt"] = _prompt(prompt, files)
    if background:
        started = client.post(f"/v1/agents/{segment(agent)}/runs", {**fields, "mode": "background"})
        print_json(started) if as_json else click.echo(line(started["id"]))
        return Exit.OK

    live = not as_json and (sys.stdout.isatty() if stream is None else stream)
    following, transcript = Following(client), Transcript(live=live, quiet=quiet or as_json)
    try:
        following.start(agent, fields)
        for event in following.events():
            transcript.show(event)
    except KeyboardInterrupt:
        transcript.end_text()
        if following.id is not None:
            following.cancel()
            print_json(following.run) if as_json else note(ending(following.run))
        raise
    if as_json:
        print_json(following.run)
    else:
        transcript.finish(following.run)
        if not following.run["finished_at"]:
            _explain_wait(following)
    return exit_for(following.run)


def _prompt(prompt: str, files: Sequence[Path]) -> str | list[str | Json]:
    if prompt == "-":
        try:
            prompt = sys.stdin.buffer.read().decode("utf-8-sig")
        except UnicodeDecodeError:
            raise Failure(
                Exit.USAGE, "usage", "stdin is not UTF-8 text. Send a file with --attach."
            ) from None
    if not prompt:
        raise Failure(Exit.USAGE, "usage", "The prompt is empty.")
    return [prompt, *map(_attachment, files)] if files else prompt


def _attachment(path: Path) -> Json:
    media_type, compression = mimetypes.guess_type(path)
    return {
        "kind": "binary",
        "media_type": media_type if media_type and not compression else "application/octet-stream",
        "data": base64.b64encode(path.read_bytes()).decode(),
    }


def _explain_wait(following: Following) -> None:
    behind = f"queued behind {line(following.blocker['id'])}, which is " if following.blocker else ""
    note(f"The run {following.id} is {behind}paused until someone decides:", "yellow")
    for approval in (following.blocker or following.run)["approvals"]:
        click.echo(f"\n{describe(approval)}\n\n{how_to_decide(approval)}", err=True)
    click.echo(f"\nIt then goes on by itself. For the answer: edrid runs {following.id} --wait", err=True)
