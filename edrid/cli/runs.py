"""`runs` and `cancel`: runs that have been started already."""

import click

from edrid.cli.approvals import describe
from edrid.cli.client import Client, Json, segment
from edrid.cli.command import agent_names, client_command, completing
from edrid.cli.exits import Exit
from edrid.cli.following import Following
from edrid.cli.run import see_through
from edrid.cli.terminal import as_json, local_time, note, print_json, print_table, write
from edrid.cli.transcript import Transcript, answer, ending

_STATUSES = ("queued", "running", "paused", "succeeded", "failed", "cancelled")
_recent_ids = completing("runs", "id")


@client_command
@click.argument("run_id", metavar="[ID]", required=False, shell_complete=_recent_ids)
@click.option("-a", "--agent", metavar="NAME", shell_complete=agent_names)
@click.option("-s", "--status", type=click.Choice(_STATUSES))
@click.option("-c", "--conversation", "conversation_id", metavar="ID")
@click.option("-u", "--user", "user_id", metavar="ID")
@click.option("-n", "--limit", type=click.IntRange(1), default=20, show_default=True, metavar="N")
@click.option(
    "-w", "--wait", is_flag=True, help="Follow the run ID to its end, and print and exit as `run` does."
)
def runs(
    client: Client, run_id: str | None, limit: int, wait: bool, for_scripts: bool, **filters: str | None
) -> Exit:
    """List runs, newest first, or show one."""
    if run_id is None:
        if wait:
            raise click.UsageError("--wait needs the ID of a run.")
        (print_json if for_scripts else _print_page)(client.listing("runs", limit, **filters))
        return Exit.OK
    if any(filters.values()):
        raise click.UsageError("Give the ID of a run or filters, not both.")
    run = client.get(f"/v1/runs/{segment(run_id)}")
    if wait:
        return see_through(Following(client, run["id"]), Transcript(for_scripts=for_scripts), wait=True)
    (print_json if for_scripts else _print_run)(run)
    return Exit.OK


@client_command
@click.argument("run_id", metavar="ID", shell_complete=_recent_ids)
def cancel(client: Client, run_id: str, for_scripts: bool) -> None:
    """Stop a run, and the runs that it started."""
    run = client.post(f"/v1/runs/{segment(run_id)}/cancel", {})
    if for_scripts:
        print_json(run)
    else:
        click.echo(("" if run["status"] == "cancelled" else "It had ended already. ") + ending(run))


def _print_page(page: Json) -> None:
    if not page["runs"]:
        note("No runs.")
        return
    rows = [("ID", "AGENT", "STATUS", "CREATED", "TOKENS")]
    for run in page["runs"]:
        tokens = run["usage"]["input_tokens"] + run["usage"]["output_tokens"]
        rows.append((run["id"], run["agent"], run["status"], local_time(run["created_at"]), tokens))
    print_table(rows)
    if page["next"]:
        note("There are older runs. Raise --limit to see them.")


def _print_run(run: Json) -> None:
    usage, error = run["usage"], run["error"] or {}
    facts = {
        "id": run["id"],
        "agent": run["agent"],
        "status": run["status"],
        "conversation": run["conversation_id"],
        "user": run["user_id"],
        "parent": run["parent_id"],
        "metadata": run["metadata"] and as_json(run["metadata"]),
        "created": local_time(run["created_at"]),
        "finished": run["finished_at"] and local_time(run["finished_at"]),
        "usage": ", ".join(f"{name.replace('_', ' ')} {count}" for name, count in usage.items() if count),
        "error": error.get("message"),
        "detail": error.get("detail"),
    }
    print_table((name, value) for name, value in facts.items() if value)
    for approval in (*run["decisions"], *run["approvals"]):
        click.echo(f"\n{describe(approval)}")
    if run["status"] == "succeeded":
        write(f"\n{answer(run['output'])}")
