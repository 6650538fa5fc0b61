import json

from edrid.cli import client
from tests.cli.desk import invoke, pause


def test_the_list_is_filtered_and_spans_pages(desk, monkeypatch):
    monkeypatch.setattr(client, "_PAGE", 2)
    ids = [desk.run("desk", "hi", user_id="lister", conversation_id=f"c{i}").json()["id"] for i in range(5)]

    def listed(*options):
        page = json.loads(invoke(desk, "runs", "--json", "-u", "lister", *options).stdout)
        return [run["id"] for run in page["runs"]]

    assert listed() == listed("-a", "desk", "-s", "succeeded") == ids[::-1]
    assert listed("-n", 3) == ids[:1:-1]
    assert listed("-c", "c1") == [ids[1]]
    assert listed("-s", "failed") == listed("-a", "forms") == []
    table = invoke(desk, "runs", "-u", "lister", "-n", 1)
    assert table.stdout.splitlines()[1].split()[:3] == [ids[-1], "desk", "succeeded"]
    assert "--limit" in table.stderr


def test_one_run_shows_its_decisions_and_its_output(desk):
    approval = pause(desk, metadata={"note": "\x1b[2J"})
    invoke(desk, "approve", approval["id"])
    desk.until(approval["run_id"], "succeeded")
    shown = invoke(desk, "runs", approval["run_id"]).stdout
    assert "by operator" in shown and r"\u001b[2J" in shown
    assert shown.endswith("\ndone: refunded 5\n")


def test_a_cancelled_run_exits_4_for_whoever_waits(desk):
    run_id = pause(desk)["run_id"]
    assert invoke(desk, "cancel", run_id).stdout == f"The run {run_id} was cancelled.\n"
    assert invoke(desk, "runs", run_id, "--wait").exit_code == 4


def test_cancelling_too_late_says_so(desk):
    assert "ended already" in invoke(desk, "cancel", desk.run("desk", "hi").json()["id"]).stdout


def test_an_unknown_id_is_refused_whatever_it_holds(desk):
    for run_id in ("nope", "../agents", "a b?c#d", "\udcff"):
        result = invoke(desk, "runs", run_id, "--json")
        assert result.exit_code == 5 and json.loads(result.stdout)["error"]["kind"]
