import json
import re
import signal

from edrid.cli import tail
from edrid.cli.exits import Exit, Failure
from tests.cli.desk import RUN_ONLY_KEY, invoke, spawn


def test_actions_are_a_tree_with_a_child_run_under_its_tool(desk):
    with spawn(desk, "tail", "--agent", "desk") as command:
        command.expect("Watching")
        desk.run("forms", "not shown")
        desk.run("desk", 'call delegate {"prompt": "hi\\u001b[2J"}')
        command.expect("✓ agent.run", 2)
        command.process.send_signal(signal.SIGINT)
        assert command.wait() == 130
    rows = [re.match(r"\S+ \S+ ( *\S \S+ \S+)", row)[1] for row in command.out.splitlines()]
    assert [row for row in rows if "agent.run" in row or "tool.execute" in row] == [
        "▸ agent.run desk",
        "  ▸ tool.execute delegate",
        "    ▸ agent.run desk",
        "    ✓ agent.run desk",
        "  ✓ tool.execute delegate",
        "✓ agent.run desk",
    ]
    assert r"hi\u001b[2J" in command.out and "forms" not in command.out


def test_json_is_an_action_to_a_line_of_the_run_asked_for(desk, tmp_path):
    prompt = f"call hold {json.dumps({'until': str(tmp_path / 'go')})}"
    run_id = desk.run("desk", prompt, mode="background").json()["id"]
    with spawn(desk, "tail", "--json", "--run", run_id) as command:
        command.expect("Watching")
        desk.run("desk", "another")
        (tmp_path / "go").touch()
        command.expect('"operation": "run", "phase": "end"')
    assert {json.loads(row)["edri_event_id"] for row in command.out.splitlines()} == {run_id}


def test_a_refusal_ends_it(desk):
    assert invoke(desk, "tail", key=RUN_ONLY_KEY).exit_code == 6
    assert invoke(desk, "tail", "--run", "not-an-id").exit_code == 5


def test_lost_actions_are_counted(desk, monkeypatch):
    def overflowing(client, where):
        yield {"id": 1, "lost": 17}
        raise Failure(Exit.REFUSED, "over", "over")

    monkeypatch.setattr(tail, "_subscription", overflowing)
    assert "17 actions were lost" in invoke(desk, "tail").stderr
