import json

from tests.cli.desk import RUN_ONLY_KEY, invoke, pause


def test_arguments_are_shown_in_full_with_every_character_visible(desk):
    args = {"amount": 5, "memo": "é" * 5000 + "\x1b[8m\u202e\u200b\U000e0041\x9b"}
    approval = pause(desk, f"call refund {json.dumps(args)}")
    shown = invoke(desk, "approvals", "--run", approval["run_id"]).stdout
    assert json.loads(shown[shown.index("{") :]) == args
    assert shown.replace("\n", "").isprintable()
    assert invoke(desk, "approvals", approval["id"]).stdout == shown
    assert approval in json.loads(invoke(desk, "approvals", "--json").stdout)["approvals"]


def test_an_edit_is_what_runs(desk):
    approval = pause(desk)
    result = invoke(desk, "approve", approval["id"], "--args", '{"amount": 2}', "--user", "ann")
    assert "edited from" in result.stdout and "for ann" in result.stdout
    assert desk.until(approval["run_id"], "succeeded")["output"] == "done: refunded 2"


def test_a_bad_edit_changes_nothing(desk):
    approval = pause(desk)
    for args, status in (("", 2), ("{", 2), ("null", 2), ("{}", 5), ('{"amount": "x"}', 5)):
        assert invoke(desk, "approve", approval["id"], "--args", args).exit_code == status
    assert desk.client.get(f"/v1/approvals/{approval['id']}").json()["status"] == "pending"


def test_the_model_reads_a_denial_and_a_second_decision_is_refused(desk):
    approval = pause(desk)
    denied = invoke(desk, "deny", approval["id"], "--reason", "too much", "--json")
    assert json.loads(denied.stdout)["status"] == "denied"
    assert "too much" in desk.until(approval["run_id"], "succeeded")["output"]
    late = invoke(desk, "approve", approval["id"])
    assert late.exit_code == 5 and "already denied" in late.stderr
    assert "reason: too much" in invoke(desk, "approvals", "-s", "denied", "--run", approval["run_id"]).stdout


def test_a_key_without_the_scope_exits_6(desk):
    result = invoke(desk, "approve", pause(desk)["id"], key=RUN_ONLY_KEY)
    assert result.exit_code == 6 and "'approve'" in result.stderr
