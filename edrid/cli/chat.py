"""`edrid chat`: a conversation, with approvals asked inline."""

import sys
from contextlib import suppress
from uuid import uuid4

import click

from edrid.cli.approvals import decide, describe, how_to_decide
from edrid.cli.client import Client, Json
from edrid.cli.command import agent_names, client_command, report
from edrid.cli.exits import Exit, Failure, exit_for
from edrid.cli.following import Following
from edrid.cli.options import conversation_option, metadata_option, parse_object, user_option
from edrid.cli.run import abandon
from edrid.cli.terminal import as_json, line, note
from edrid.cli.transcript import Transcript


@client_command
@click.argument("agent", required=False, shell_complete=agent_names)
@conversation_option
@user_option
@metadata_option
def chat(client: Client, agent: str | None, for_scripts: bool, **fields: object) -> Exit:
    """Talk with an agent, and decide its approvals as they come.

    Each line is a message. Ctrl-C cancels the answer in progress, and Ctrl-D leaves. AGENT may be left out
    if the daemon has only one.
    """
    agent = _choose(client, agent)
    fields["conversation_id"] = fields["conversation_id"] or f"chat-{uuid4().hex[:12]}"
    note(f"Talking with {line(agent)}, in --conversation {line(fields['conversation_id'])}. Ctrl-D leaves.")
    status = Exit.OK
    with suppress(EOFError):
        while True:
            if not (prompt := _ask("> ")):
                continue
            status = Exit.WAITING  # what it is if the input ends at a question
            try:
                status = _turn(
                    client, agent, {**fields, "prompt": prompt}, Transcript(for_scripts=for_scripts)
                )
            except Failure as failure:
                if not sys.stdin.isatty():
                    raise
                report(failure, for_scripts)
                status = failure.status
    return Exit.OK if sys.stdin.isatty() else status


def _choose(client: Client, agent: str | None) -> str:
    names: list[str] = [each["name"] for each in client.get("/v1/agents")["agents"]]
    if agent in names or (agent is None and len(names) == 1):
        return agent or names[0]
    choices = f"This key may run: {', '.join(names) or 'none'}."
    if agent is None:
        raise Failure(Exit.USAGE, "usage", f"Name an agent. {choices}")
    raise Failure(Exit.REFUSED, "unknown-agent", f"There is no agent {agent!r}. {choices}")


def _turn(client: Client, agent: str, fields: Json, transcript: Transcript) -> Exit:
    following = Following(client)
    try:
        following.start(agent, fields)
        while pending := following.advance(transcript.show):
            transcript.end_text()
            for approval in pending:
                _settle(client, approval, fields["user_id"])
    except KeyboardInterrupt:
        abandon(following, transcript)
        if not sys.stdin.isatty():
            raise
        return Exit.CANCELLED
    transcript.finish(following.run)
    return exit_for(following.run)


def _settle(client: Client, approval: Json, user_id: str | None) -> None:
    """Ask until the approval is closed, unless this key may not decide it."""
    click.echo(f"\n{describe(approval)}\n", err=True)
    while True:
        try:
            if (status := client.get(f"/v1/approvals/{approval['id']}")["status"]) == "pending":
                decide(client, approval["id"], user_id=user_id, **_decision(approval))
            else:
                note(f"It is {line(status)} already.", "yellow")
            return
        except EOFError:
            note(f"The run still waits. To decide later:\n{how_to_decide(approval)}", "yellow")
            raise
        except click.BadParameter as error:
            note(line(error.message), "red")
        except Failure as failure:
            if failure.kind == "missing-scope":
                note("This key lacks the scope 'approve'. With a key that has it, run one of:", "yellow")
                note(f"{how_to_decide(approval)}\nWaiting for that. Ctrl-C cancels the run.", "yellow")
                return
            if failure.status is not Exit.REFUSED or failure.kind == "unknown-approval":
                raise
            note(line(failure.message), "red")


def _decision(approval: Json) -> Json:
    """There is no default, so that a stray Enter decides nothing."""
    editable = approval["kind"] == "confirm"
    while True:
        match _ask("Approve? [y]es, [n]o, [e]dit: " if editable else "Run it again? [y]es, [n]o: ").lower():
            case "y" | "yes":
                return {"approved": True}
            case "n" | "no":
                with suppress(EOFError):
                    return {"approved": False, "reason": _ask("Reason, for the model (optional): ") or None}
                return {"approved": False}
            case "e" | "edit" if editable:
                args = _ask("Arguments to run it with, as JSON: ", as_json(approval["args"]))
                return {"approved": True, "args": parse_object(args)}


def _ask(question: str, draft: str = "") -> str:
    """A line of input. On a terminal it has history and editing, and starts as `draft`."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        if sys.stdin.isatty():
            click.echo(question, nl=False, err=True)
        return input().strip()
    import readline

    readline.set_startup_hook(lambda: readline.insert_text(draft))
    try:
        return input(question).strip()
    except (EOFError, KeyboardInterrupt):
        click.echo()
        raise
