"""`edrid tail`: the audit stream, live."""

import json
import time
from collections.abc import Iterator
from typing import NoReturn

import click

from edrid.cli.client import Client, Json
from edrid.cli.command import agent_names, client_command
from edrid.cli.exits import Exit, Failure
from edrid.cli.terminal import note, print_json
from edrid.cli.tree import Tree

_RETRY_SECONDS = 0.5


@client_command
@click.option("-a", "--agent", metavar="NAME", shell_complete=agent_names, help="Only this agent's actions.")
@click.option("--run", "run_id", metavar="ID", help="Only this run's actions.")
def tail(client: Client, agent: str | None, run_id: str | None, for_scripts: bool) -> NoReturn:
    """Print what agents do, live, as a tree.

    It needs the audit to be on, and a key with the scope `inspect`. With --json, each line is one action.
    """
    where = {name: value for name, value in (("agent", agent), ("edri_event_id", run_id)) if value}
    tree, connected = Tree(), None
    while True:
        try:
            notice = _notice(client)
            for message in _subscription(client, where):
                if "event" in message and for_scripts:
                    print_json(message["event"])
                elif "event" in message:
                    click.echo(tree.row(message["event"]))
                elif "lost" in message:
                    note(f"{message['lost']} actions were lost, because they came too fast.", "yellow")
                elif "error" in message:
                    raise client.refusal(422, json.dumps(message).encode())
                else:
                    connected = True
                    note(notice, "yellow")
        except Failure as failure:
            if connected is None or failure.status is not Exit.UNAVAILABLE:
                raise
            if connected:
                note("The connection is lost, and actions are missed until it is back. Retrying…", "yellow")
            connected = False
            time.sleep(_RETRY_SECONDS)


def _notice(client: Client) -> str:
    """What to expect. Asking also shows whether the key may inspect."""
    switch = "Start the daemon with EDRI_PYDANTIC_AI_AUDIT=metadata or content."
    try:
        mode = client.get("/edri/agents/stats")["audit_mode"]
    except Failure as failure:
        if failure.status is not Exit.REFUSED:
            raise
        # The inspector is disabled, and only it tells the mode.
        return f"Watching {client.url}. If nothing shows, the audit is off. {switch}"
    if mode == "off":
        return f"The audit is off at {client.url}, so nothing will show. {switch}"
    return f"Watching {client.url}, with the audit at {mode}."


def _subscription(client: Client, where: Json) -> Iterator[Json]:
    """It ends only by a `Failure`."""
    from websockets.exceptions import InvalidStatus, WebSocketException
    from websockets.sync.client import connect

    address = f"ws{client.url.removeprefix('http')}/ws"
    try:
        # If it is redirected to another origin, the library leaves the key behind.
        with connect(
            address, additional_headers=client.headers, proxy=None, max_size=None, close_timeout=0.2
        ) as socket:
            socket.send(json.dumps({"id": 1, "subscribe": "agent-action", "where": where}))
            while True:
                yield json.loads(socket.recv())
    except InvalidStatus as error:
        raise client.refusal(error.response.status_code, bytes(error.response.body)) from None
    except (OSError, WebSocketException) as error:
        raise client.silence(error) from None
