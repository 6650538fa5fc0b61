import json
import signal

import pytest

from tests.cli.desk import REFUND, RUN_ONLY_KEY, invoke, pause, spawn


def chat(desk, *lines, options=()):
    return invoke(desk, "chat", "desk", *options, input="".join(f"{line}\n" for line in lines))


def test_the_lines_are_one_conversation(desk):
    result = chat(desk, "one", "", "two")
    assert (result.exit_code, result.stdout) == (0, "echo 1: one\necho 2: two\n")


def test_input_that_is_not_text_is_refused(desk):
    result = invoke(desk, "chat", "desk", input=b"\xff\n")
    assert result.exit_code == 2 and "not UTF-8" in result.stderr


def test_json_is_a_run_to_a_line(desk):
    rows = chat(desk, "one", REFUND, "y", options=["--json"]).stdout.splitlines()
    assert [json.loads(row)["output"] for row in rows] == ["echo 1: one", "done: refunded 5"]


@pytest.mark.parametrize(
    ("answers", "outcome"),
    [
        (["", "maybe", "YES"], "refunded 5"),
        (["n", "not today"], "not today"),
        (["e", "{", "e", '{"amount": "x"}', "e", '{"amount": 2}'], "refunded 2"),
    ],
)
def test_an_approval_is_asked_inline(desk, answers, outcome):
    result = chat(desk, REFUND, *answers)
    assert result.exit_code == 0 and outcome in result.stdout
    assert '"amount": 5' in result.stderr


def test_each_call_of_a_turn_gets_its_own_decision(desk):
    answer = chat(desk, REFUND + ' & refund {"amount": 6}', "y", "n", "no way").stdout
    assert answer.count("refunded") == answer.count("no way") == 1


@pytest.mark.parametrize("tool", ["delegate", "consult"])
def test_an_approval_inside_a_tool_is_asked_too(desk, tool):
    assert (
        chat(desk, f"call {tool} {json.dumps({'prompt': REFUND})}", "y").stdout == "done: done: refunded 5\n"
    )


def test_an_approval_left_in_the_conversation_is_asked_first(desk):
    pause(desk, conversation_id="left")
    assert chat(desk, "hi", "y", options=["-c", "left"]).stdout == "echo 2: hi\n"


def test_the_end_of_input_decides_nothing(desk):
    result = chat(desk, REFUND, options=["-u", "gone"])
    assert result.exit_code == 3 and "edrid approve" in result.stderr
    assert desk.client.get("/v1/runs?user_id=gone").json()["runs"][0]["status"] == "paused"


def test_an_unknown_or_missing_agent_lists_the_choices(desk):
    for arguments, status in ((["dsek"], 5), ([], 2)):
        result = invoke(desk, "chat", *arguments)
        assert result.exit_code == status and "desk, forms, mirror" in result.stderr


def test_without_the_scope_it_says_what_to_do_and_waits(desk):
    with spawn(desk, "chat", "desk", "-u", "unscoped", key=RUN_ONLY_KEY, terminal=True) as command:
        command.expect("> ")
        command.type(f"{REFUND}\n")
        command.expect("Waiting for that")
        (run,) = desk.client.get("/v1/runs?user_id=unscoped").json()["runs"]
        assert f"edrid approve {run['approvals'][0]['id']}" in command.out and "Approve?" not in command.out
        invoke(desk, "approve", run["approvals"][0]["id"])
        command.expect("done: refunded 5")


def test_on_a_terminal_ctrl_c_cancels_only_the_answer(desk):
    with spawn(desk, "chat", "desk", terminal=True) as command:
        command.expect("> ")
        command.type('call hold {"until": "never"}\n')
        command.expect("→ hold")
        command.process.send_signal(signal.SIGINT)
        command.expect("> ", 2)
        assert "was cancelled" in command.out
        command.type("again\n")
        command.expect("> ", 3)
        assert "echo 2: again" in command.out
        command.type("\x04")
        assert command.wait() == 0
