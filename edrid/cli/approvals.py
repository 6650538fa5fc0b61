"""`approvals`, `approve` and `deny`, and how an approval is shown."""

import click

from edrid.cli.client import Client, Json, segment
from edrid.cli.command import client_command, completing
from edrid.cli.options import parse_object, user_option
from edrid.cli.terminal import as_json, indented, line, local_time, note, print_json

_STATUSES = ("pending", "approved", "denied", "expired", "withdrawn", "all")
_pending_ids = completing("approvals", "id")
_id_argument = click.argument("approval_id", metavar="ID", shell_complete=_pending_ids)


@client_command
@click.argument("approval_id", metavar="[ID]", required=False, shell_complete=_pending_ids)
@click.option("-s", "--status", type=click.Choice(_STATUSES), default="pending", show_default=True)
@click.option("--run", "run_id", metavar="ID", help="Only those of this run.")
@click.option("-n", "--limit", type=click.IntRange(1), metavar="N", help="Only the newest N.")
def approvals(
    client: Client,
    approval_id: str | None,
    status: str,
    run_id: str | None,
    limit: int | None,
    for_scripts: bool,
) -> None:
    """List the calls that wait for a decision, or show one."""
    if approval_id is not None:
        _show(client.get(f"/v1/approvals/{segment(approval_id)}"), for_scripts)
        return
    page = client.listing("approvals", limit, status=status, run_id=run_id)
    if for_scripts:
        print_json(page)
    elif page["approvals"]:
        click.echo("\n\n".join(map(describe, page["approvals"])))
    else:
        note("No approvals." if status == "all" else f"No {status} approvals.")


@client_command
@_id_argument
@click.option(
    "--args", type=parse_object, metavar="JSON", help="Run it with these in place of all its arguments."
)
@click.option("-r", "--reason", help="Kept with the decision.")
@user_option
def approve(client: Client, approval_id: str, for_scripts: bool, **fields: object) -> None:
    """Let a call run. Its run goes on by itself."""
    _show(decide(client, approval_id, approved=True, **fields), for_scripts)


@client_command
@_id_argument
@click.option("-r", "--reason", help="The model reads it.")
@user_option
def deny(client: Client, approval_id: str, for_scripts: bool, **fields: object) -> None:
    """Refuse a call. Its run goes on without it."""
    _show(decide(client, approval_id, approved=False, **fields), for_scripts)


def decide(client: Client, approval_id: str, **decision: object) -> Json:
    return client.post(f"/v1/approvals/{segment(approval_id)}", decision)


def _show(approval: Json, for_scripts: bool) -> None:
    if for_scripts:
        print_json(approval)
    else:
        click.echo(describe(approval))


def describe(approval: Json) -> str:
    """An approval, with its arguments in full."""
    tool = click.style(line(approval["tool"]), bold=True)
    rows = [f"run {line(approval['run_id'])}"]
    if approval["status"] == "pending":
        rows[0] += f", expires {local_time(approval['expires_at'])}"
    if approval["kind"] == "recovery":
        rows.append("A crash cut this call short, so it may have run already. Approving runs it again.")
    rows.append(as_json(approval["args"], 2))
    if approval["proposed_args"] is not None:
        rows.append(f"edited from {as_json(approval['proposed_args'])}")
    if approval["decided_by"]:
        person = f" for {line(approval['decided_by_user'])}" if approval["decided_by_user"] else ""
        rows.append(f"by {line(approval['decided_by'])}{person}, {local_time(approval['decided_at'])}")
    if approval["reason"]:
        rows.append(f"reason: {line(approval['reason'])}")
    heading = f"{line(approval['id'])}  {line(approval['status'])}  {line(approval['agent'])} calls {tool}"
    return "\n".join([heading, *map(indented, rows)])


def how_to_decide(approval: Json) -> str:
    name = line(approval["id"])
    return f"  edrid approve {name}\n  edrid deny {name} --reason TEXT"
