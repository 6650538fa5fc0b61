"""Finds the approvals that hold a run up."""

from edrid.cli.client import Client, Json


def awaited_approvals(client: Client, run: Json) -> list[Json]:
    """Its own, those of a run that it is queued behind, or those of a run that its tools started."""
    if run["approvals"] or run["finished_at"]:
        return list(run["approvals"])
    if run["status"] == "queued":
        place = {name: run[name] for name in ("conversation_id", "user_id")}
        paused = client.get("/v1/runs", status="paused", **place)["runs"]
        holders = [other for other in paused if other["user_id"] == run["user_id"]]
    else:
        holders = _descendants(client, run)
    return [approval for holder in holders for approval in holder["approvals"]]


def _descendants(client: Client, run: Json) -> list[Json]:
    """Among the newest unfinished runs, which is where a run that has just paused is."""
    children: dict[str | None, list[Json]] = {}
    for status in ("paused", "running"):
        for other in client.get("/v1/runs", status=status)["runs"]:
            children.setdefault(other["parent_id"], []).append(other)
    family = [run]
    for member in family:
        family += children.pop(member["id"], ())
    return family[1:]
