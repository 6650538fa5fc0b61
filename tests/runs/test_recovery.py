import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.support.daemon import scripted_model, server_sent_events, wait_for
from tests.support.desk import Desk, call, text_of, together


@pytest.fixture(scope="module")
def crashed(tmp_path_factory, new_database):
    """A daemon that was killed with each of `runs` in the middle of something, and started again."""
    folder = tmp_path_factory.mktemp("crashed")
    with scripted_model() as llm, Desk(folder, llm, new_database(), TAKEOVER="2") as desk:
        prompts = {
            "safe": ("desk", call("do", name="earlier") + "\n" + call("safe_hold", name="safe")),
            "marked": (
                "desk",
                together(
                    call("odd", kind="rich"), call("odd", kind="retry"), call("marked_hold", name="marked")
                ),
            ),
            "yes": ("desk", together(call("do", name="sibling"), call("hold", name="yes"))),
            "no": ("desk", call("hold", name="no")),
            "carefree": ("carefree", call("hold", name="carefree")),
            "gated": ("desk", call("gated_hold", name="gated")),
            "output": ("submitting", call("final_result", name="output")),
            "text-output": ("publishing", "text-output"),
            "parent": ("desk", call("safe_child", wait=600, prompt=call("safe_hold", name="parent"))),
            "limited": (
                "frugal",
                "\n".join([call("do", name="x"), call("safe_hold", name="limited"), call("do", name="y")]),
            ),
            "fragile": ("desk", call("fragile", name="fragile")),
        }
        desk.runs = {
            name: desk.begin(*each, conversation_id=name, user_id=None) for name, each in prompts.items()
        }
        desk.runs["behind"] = desk.begin("desk", "behind", conversation_id="safe")
        desk.runs["orphan"] = desk.begin("other", "sleep 600")
        desk.decide(desk.pending("gated"))
        for name in prompts:
            desk.reached(name)
        for name, results in (("yes", 1), ("marked", 2)):
            with closing(desk.stream(desk.runs[name])) as events:
                assert all(
                    next(event for event in events if event[1] == "tool_result") for _ in range(results)
                )

        body = {"prompt": "words 100\ndrip 0.03", "mode": "stream"}
        with desk.client.stream("POST", "/v1/agents/desk/runs", json=body) as response:
            events = server_sent_events(response.iter_lines())
            desk.streamed = [next(events), next(events)]
            desk.kill()
        desk.config.write_text(desk.config.read_text().partition("[agents.other]")[0])
        desk.env["WITHOUT_FRAGILE"] = "1"
        desk.start()
        for name in prompts:
            desk.release(name)
        yield desk


def test_an_idempotent_call_runs_again_as_it_was_and_earlier_steps_do_not(crashed):
    run = crashed.until(crashed.runs["safe"], "succeeded")
    assert run["output"] == "done: did earlier | did safe"
    assert (run["usage"]["requests"], run["usage"]["tool_calls"], run["usage"]["input_tokens"]) == (3, 2, 60)
    first, second = crashed.effects("safe")
    assert first == second
    assert len(crashed.effects("earlier")) == 1
    names = [name for _, name, _ in crashed.stream(run["id"]) if name != "status"]
    assert names == ["tool_call", "tool_result", "tool_call", "tool_result", "text"]


def test_a_queued_run_goes_on_in_its_conversation(crashed):
    assert crashed.until(crashed.runs["behind"], "succeeded")["output"] == "echo 2: behind"


def test_recorded_results_are_handed_back_whole(crashed):
    crashed.until(crashed.runs["marked"], "succeeded")
    parts = crashed.get("/v1/conversations/marked")["messages"][2]["parts"]
    assert [(part["content"], part.get("outcome"), part.get("metadata")) for part in parts] == [
        ("value", "success", {"m": 1}),
        ("try again", "retried", None),
        ("did marked", "success", None),
        ("extra words", None, None),
    ]


def test_a_call_in_doubt_runs_again_on_a_yes(crashed):
    (approval,) = crashed.until(crashed.runs["yes"], "paused")["approvals"]
    assert (approval["kind"], approval["tool"], len(crashed.effects("yes"))) == ("recovery", "hold", 1)
    assert crashed.decide(approval, args={"name": "edited"}).status_code == 422
    crashed.decide(approval)
    assert crashed.until(crashed.runs["yes"], "succeeded")["output"] == "done: did sibling | did yes"
    assert (len(crashed.effects("yes")), len(crashed.effects("sibling"))) == (2, 1)


@pytest.mark.parametrize("name", ["no", "carefree"])
def test_otherwise_the_model_is_told_that_the_outcome_is_unknown(crashed, name):
    if name == "no":
        crashed.decide(crashed.pending(name), False)
    assert "outcome is unknown" in crashed.until(crashed.runs[name], "succeeded")["output"]
    assert len(crashed.effects(name)) == 1


def test_an_approval_is_spent_when_its_call_starts(crashed):
    approval = crashed.pending("gated")
    assert (approval["kind"], len(crashed.effects("gated"))) == ("recovery", 1)
    crashed.decide(approval)
    assert crashed.until(crashed.runs["gated"], "succeeded")["output"] == "done: did gated"
    assert len(crashed.effects("gated")) == 2


@pytest.mark.parametrize(
    ("name", "output"), [("output", {"name": "output"}), ("text-output", "ECHO 1: TEXT-OUTPUT")]
)
def test_an_output_function_counts_as_a_tool(crashed, name, output):
    (approval,) = crashed.until(crashed.runs[name], "paused")["approvals"]
    assert (approval["kind"], len(crashed.effects(name))) == ("recovery", 1)
    crashed.decide(approval)
    run = crashed.until(crashed.runs[name], "succeeded")
    assert (run["output"], run["usage"]["requests"]) == (output, 1)


def test_a_recovered_parent_rejoins_its_child(crashed):
    assert crashed.until(crashed.runs["parent"], "succeeded")["output"] == "done: done: did parent"
    assert [run["parent_id"] for run in crashed.get("/v1/runs")["runs"]].count(crashed.runs["parent"]) == 1


def test_limits_count_what_was_used_before_the_crash(crashed):
    assert crashed.until(crashed.runs["limited"], "failed")["error"]["kind"] == "limit-exceeded"


def test_a_run_whose_tool_a_deploy_removed_fails_with_that_reason(crashed):
    error = crashed.until(crashed.runs["fragile"], "failed")["error"]
    assert (error["kind"], "'fragile'" in error["message"]) == ("tool-removed", True)
    assert "outcome is unknown" in crashed.seen_by_model("fragile")[-2]["content"]


def test_a_run_whose_agent_a_deploy_removed_fails_unless_another_node_may_have_it(crashed):
    if crashed.env["DATABASE"]:
        crashed.until(crashed.runs["orphan"], "queued")
        assert crashed.cancel(crashed.runs["orphan"]).json()["status"] == "cancelled"
    else:
        assert crashed.until(crashed.runs["orphan"], "failed")["error"]["kind"] == "agent-removed"


def test_a_stream_is_rejoined_across_the_crash(crashed):
    rest = list(crashed.stream(crashed.streamed[0][2]["id"], crashed.streamed[-1][0]))
    assert rest[0][1] == "reset"
    assert text_of(crashed.streamed + rest) == rest[-1][2]["output"] == " ".join(f"w{n}" for n in range(100))


def test_a_run_that_keeps_killing_the_process_fails_alone_after_three_tries(own_desk):
    desk = own_desk()
    bystander = desk.begin("desk", call("safe_hold", name="bystander"))
    desk.reached("bystander")
    killer = desk.begin("desk", call("safe_die", name="killer", after=1))
    for tries in (1, 2, 3):
        assert desk.process.wait(60) == 9
        assert len(desk.effects("killer")) == tries
        if tries == 2:
            desk.release("bystander")
        desk.start()
    assert desk.until(killer, "failed")["error"]["kind"] == "crash-loop"
    desk.until(bystander, "succeeded")
    assert len(desk.effects("killer")) == 3


def test_sigterm_lets_runs_finish_and_leaves_the_rest_for_the_next_start(own_desk):
    desk = own_desk(GRACE="6")
    prompts = {
        "finishes": call("hold", name="finishes") + "\n" + call("do", name="first-half"),
        "late": "\n".join(
            [call("hold", name="late"), call("safe_hold", name="late-safe"), call("do", name="second-half")]
        ),
        "stuck": call("safe_hold", name="stuck"),
    }
    desk.release("late-safe")
    with ThreadPoolExecutor() as pool:
        posts = {name: pool.submit(desk.run, "desk", prompt) for name, prompt in prompts.items()}
        for name in prompts:
            desk.reached(name)
        desk.process.send_signal(signal.SIGTERM)
        wait_for(lambda: desk.client.get("/readyz").status_code == 503)
        assert desk.run("desk", "hi").status_code == 503
        desk.release("finishes")
        wait_for(lambda: desk.events("only idempotent tools start from now on"))
        desk.release("late")
        assert desk.process.wait(60) == 0
    assert {name: post.result().status_code for name, post in posts.items()} == {
        "finishes": 200,
        "late": 202,
        "stuck": 202,
    }
    assert [len(desk.effects(name)) for name in ("first-half", "late-safe", "second-half")] == [1, 1, 0]
    desk.release("stuck")
    desk.start()
    for name in ("late", "stuck"):
        assert desk.until(posts[name].result().json()["id"], "succeeded")["decisions"] == []
    assert [len(desk.effects(name)) for name in ("late", "late-safe", "second-half")] == [1, 1, 1]
