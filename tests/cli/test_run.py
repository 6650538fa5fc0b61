import json
import signal

import pytest

from tests.cli.desk import REFUND, invoke, pause, spawn

SHOUT = 'call shout {"text": "hi"}'
HOSTILE = "a\x1b]0;title\x07b\x9b2J\rc\u202ed"


def test_stdout_has_the_answer_alone_and_stderr_the_steps(desk):
    result = invoke(desk, "run", "mirror", "the answer")
    assert (result.exit_code, result.stdout) == (0, "the answer\n")
    assert result.stderr == 'Let me look.\n→ shout {"text": "x"}\n← shout "X"\n'


def test_quiet_leaves_out_the_steps(desk):
    assert invoke(desk, "run", "desk", SHOUT, "--quiet").output == "done: HI\n"


def test_text_that_was_reset_never_reaches_a_pipe(desk):
    result = invoke(desk, "run", "desk", "words 40\ncut 1\npiped")
    assert result.stdout == " ".join(f"w{i}" for i in range(40)) + "\n"


def test_streamed_text_that_was_reset_is_called_void(desk):
    result = invoke(desk, "run", "desk", "words 40\ncut 1\nstreamed", "--stream")
    void, answer = result.stdout.splitlines()
    assert answer.startswith(void) and answer == " ".join(f"w{i}" for i in range(40))
    assert "void" in result.stderr


def test_a_terminal_gets_text_as_it_comes_and_ctrl_c_cancels_the_run(desk):
    with spawn(desk, "run", "desk", "words 9000\ndrip 0.05", "-u", "impatient", terminal=True) as command:
        command.expect("w0 w1")
        command.process.send_signal(signal.SIGINT)
        assert command.wait() == 130
    assert "was cancelled" in command.out
    (run,) = desk.client.get("/v1/runs?user_id=impatient").json()["runs"]
    assert run["status"] == "cancelled"


def test_a_terminal_shows_controls_and_does_not_obey_them(desk):
    with spawn(desk, "run", "mirror", HOSTILE, terminal=True) as command:
        assert command.wait() == 0
    assert command.out.count(r"a\u001b]0;title\u0007b\u009b2J\rc\u202ed") == 1
    assert not set("\x07\x9b\u202e") & set(command.out)


def test_a_pipe_gets_the_answer_as_it_is(desk):
    assert invoke(desk, "run", "mirror", HOSTILE).stdout_bytes == f"{HOSTILE}\n".encode()


def test_the_prompt_may_come_from_stdin(desk):
    assert invoke(desk, "run", "mirror", "-", input="\ufeffžlutý\nkůň\n").stdout == "žlutý\nkůň\n"


@pytest.mark.parametrize(
    ("arguments", "stdin", "message"),
    [
        (["-"], b"\xff\xfe", "not UTF-8"),
        (["-"], b"", "empty"),
        (["hi", "--metadata", "[1]"], None, "JSON object"),
        (["hi", "--metadata", '{"a": NaN}'], None, "NaN"),
        (["hi", "--attach", "no-such-file"], None, "does not exist"),
        (["hi", "--background", "--wait"], None, "not both"),
    ],
)
def test_bad_input_exits_2(desk, arguments, stdin, message):
    result = invoke(desk, "run", "desk", *arguments, input=stdin)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_attachments_arrive_with_their_types(desk, tmp_path):
    files = {"a.png": b"\x89\0", "b.txt.gz": b"z"}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    result = invoke(desk, "run", "mirror", "see", *(f"--attach={tmp_path / name}" for name in files))
    assert result.stdout.strip() == repr([("image/png", b"\x89\0"), ("application/octet-stream", b"z")])


def test_an_attachment_that_is_too_large_is_refused_with_the_limit(desk, tmp_path):
    (tmp_path / "big.png").write_bytes(bytes(12_000_000))
    result = invoke(desk, "run", "mirror", "see", "-a", tmp_path / "big.png")
    assert result.exit_code == 5 and "max_body_bytes" in result.stderr


@pytest.mark.parametrize("flag", ["--stream", "--no-stream"])
def test_structured_output_is_json(desk, flag):
    assert json.loads(invoke(desk, "run", "forms", "go", flag).stdout) == {"name": "Zoë", "age": 3}


def test_json_is_the_run_alone(desk):
    result = invoke(desk, "run", "desk", SHOUT, "--json", "--metadata", '{"a": 1}', "--user", "ann")
    run = json.loads(result.output)
    assert (run["output"], run["metadata"], run["user_id"]) == ("done: HI", {"a": 1}, "ann")


def test_a_conversation_continues(desk):
    answers = [invoke(desk, "run", "desk", "hi", "-c", "a b/c").stdout for _ in range(2)]
    assert answers == ["echo 1: hi\n", "echo 2: hi\n"]


def test_a_failed_run_exits_1_with_nothing_on_stdout(desk):
    result = invoke(desk, "run", "desk", "status 401")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "failed: " in result.stderr
    command = result.stderr.splitlines()[-1].partition("edrid ")[2]
    assert "status_code: 401" in invoke(desk, *command.split()).stdout


def test_an_event_of_many_megabytes_arrives_whole(desk):
    assert len(invoke(desk, "run", "mirror", "flood").stdout) == 5_000_001


def test_a_background_run_can_be_waited_for(desk):
    run_id = invoke(desk, "run", "desk", SHOUT, "--background").stdout.strip()
    assert invoke(desk, "runs", run_id, "--wait").stdout == "done: HI\n"


@pytest.mark.parametrize("through", [None, "delegate", "consult"])
def test_a_run_that_needs_an_approval_exits_3_and_says_how_to_give_it(desk, through):
    prompt = f"call {through} {json.dumps({'prompt': REFUND})}" if through else REFUND
    result = invoke(desk, "run", "desk", prompt)
    assert (result.exit_code, result.stdout) == (3, "")
    approve, wait = (
        row.partition("edrid ")[2]
        for row in result.stderr.splitlines()
        if "edrid " in row and "deny" not in row
    )
    assert invoke(desk, *approve.split()).exit_code == 0
    assert invoke(desk, *wait.split()).stdout.endswith("done: refunded 5\n")


def test_a_run_behind_a_paused_one_names_the_approval(desk):
    approval = pause(desk, conversation_id="held")
    result = invoke(desk, "run", "desk", "hi", "-c", "held")
    assert result.exit_code == 3
    assert "queued behind" in result.stderr and f"edrid approve {approval['id']}" in result.stderr


def test_wait_goes_on_through_approvals(desk):
    with spawn(desk, "run", "desk", f"{REFUND}\n{REFUND}", "--wait", "-u", "patient") as command:
        for turn in (1, 2):
            command.expect("edrid approve", turn)
            (run,) = desk.client.get("/v1/runs?user_id=patient").json()["runs"]
            invoke(desk, "approve", run["approvals"][0]["id"])
        assert command.wait() == 0
    assert command.out == "done: refunded 5 | refunded 5\n"
    assert command.err.count("→ refund") == command.err.count("edrid approve") == 2
