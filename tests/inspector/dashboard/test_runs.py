import re
from datetime import timedelta
from uuid import uuid4

import pytest
from playwright.async_api import expect

from edrid.router.router import MAILBOX_CAPACITY
from tests.inspector import shop
from tests.inspector.streams import T0, Trace, publish

pytestmark = pytest.mark.asyncio(loop_scope="module")

ROWS = ".runs tbody tr"


def numbered(numbers):
    return [event for n in numbers for event in Trace(f"agent-{n}.", T0 + timedelta(seconds=n)).whole()]


async def open_run(page, trace):
    await page.evaluate("hash => location.hash = hash", f"#/run?id={trace.id}")


async def test_runs_appear_live_and_filters_survive_a_reload(visit):
    daemon, page = await visit()
    await expect(page.get_by_text("No runs yet")).to_be_visible()
    await daemon.run("support", 'explode {"reason": "no route"}')
    run = await daemon.run("notes", "hello")
    priced = Trace("priced", T0.replace(year=2020))
    publish(
        daemon,
        priced.whole(
            seconds=1.5, usage={"input_tokens": 1200, "output_tokens": 34}, metadata={"cost": 0.0125}
        ),
    )
    rows = page.locator(ROWS)
    await expect(rows).to_have_text(
        [
            re.compile("Succeeded.*notes"),
            re.compile("Failed.*support.*ConnectionError"),
            re.compile(r"1.50 s.*1,200 → 34\$0.0125"),
        ]
    )

    await page.get_by_label("Errors only").check()
    await expect(rows).to_contain_text(["support"])
    await page.get_by_label("Agent").select_option("notes")
    await page.reload()
    await expect(page.get_by_text("No runs match")).to_be_visible()
    await page.get_by_role("link", name="Show all runs").click()
    await page.get_by_role("button", name="More filters").click()
    await page.get_by_label("Started until").fill("2021-01-01T00:00")
    await expect(rows).to_have_text([re.compile("priced")])
    await page.get_by_label("Started until").fill("")
    for wanted, shown in [("nonsense", "Invalid UUID"), (run.id, "1–1 of 1")]:  # noqa: RUF001
        await page.get_by_label("Run or event id").fill(wanted)
        await page.keyboard.press("Tab")
        await expect(page.get_by_text(shown)).to_be_visible()


async def test_the_list_holds_still_while_it_is_read(visit):
    daemon, page = await visit(config="[inspector]\nmax_runs = 4")
    slow = Trace("slow", T0 + timedelta(seconds=1))
    publish(daemon, [*numbered([0]), slow.start()])
    rows = page.locator(ROWS)
    await expect(rows).to_have_count(2)
    await rows.first.hover()
    publish(daemon, [*numbered([2, 3, 4]), slow.end()])
    await expect(page.get_by_role("button", name="3 new runs")).to_be_visible()
    await expect(rows).to_have_text([re.compile("Succeededslow"), re.compile("agent-0.*evicted")])
    await page.mouse.move(0, 0)
    await expect(rows).to_contain_text(["agent-4", "agent-3", "agent-2", "slow"])


async def test_new_runs_do_not_shift_a_later_page(visit):
    daemon, page = await visit()
    publish(daemon, numbered(range(52)))
    await expect(page.get_by_text("of 52")).to_be_visible()
    await page.get_by_role("link", name="Older").click()
    await expect(page.locator(ROWS)).to_have_count(2)
    publish(daemon, numbered(range(52, 60)))
    await page.reload()
    await expect(page.locator(ROWS)).to_have_text([re.compile(r"agent-1\."), re.compile(r"agent-0\.")])
    await page.get_by_role("link", name="Newer").click()
    await expect(page.locator(ROWS).first).to_contain_text("agent-59")


async def test_the_list_keeps_up_without_updates_and_owns_up_to_lost_events(visit):
    daemon, page = await visit(config="[inspector]\npublish_updates = false")
    await expect(page.get_by_text("No runs yet")).to_be_visible()
    publish(daemon, [Trace().start()] * (MAILBOX_CAPACITY + 5))
    await expect(page.locator(ROWS)).to_have_count(1)
    await expect(page.get_by_text("5 events lost")).to_be_visible()


async def test_a_waterfall_grows_live_and_messages_read_as_a_conversation(visit):
    daemon, page = await visit()
    await daemon.run("support", "linger {}", mode="background")
    await page.get_by_role("link", name="support").click()
    actions, heading = page.get_by_role("treeitem"), page.locator(".run-header")
    await expect(actions).to_contain_text(["support", "model", "validatelinger", "toollinger"])
    await expect(heading).to_contain_text("Running")
    shop.gate.set()
    await expect(heading).to_contain_text("Succeeded")
    await expect(actions).to_have_count(5)

    await actions.last.click()
    await page.reload()
    turns = [
        "InstructionsBe brief.",
        "Userlinger {}",
        "Calls linger{}",
        "Result of lingerreleased",
        "Assistantdone: released",
    ]
    await expect(page.locator(".turn")).to_have_text(turns)


async def test_a_failed_run_opens_at_its_cause(visit):
    daemon, page = await visit()
    await daemon.run("support", 'explode {"reason": "no route"}')
    await page.get_by_role("link", name="support").click()
    await expect(page.get_by_role("treeitem", selected=True)).to_contain_text("toolexplodeConnectionError")
    await expect(page.locator(".detail .notice")).to_have_text("ConnectionError no route")


@pytest.mark.parametrize("audit", ["metadata", "content"])
async def test_missing_content_names_its_switch(visit, audit):
    daemon, page = await visit(audit=audit)
    await daemon.run("notes", 'lookup {"order": "A1"}')
    await page.get_by_role("link", name="notes").click()
    await page.get_by_role("treeitem").last.click()
    mode = " and start the daemon with EDRI_PYDANTIC_AI_AUDIT=content" if audit == "metadata" else ""
    response = f"Not captured. Set include_model_responses = true in this agent's policy{mode}."
    withheld = ["Withheld. It needs include_tool_arguments.", "Withheld. It needs include_tool_results."]
    request = [response.replace("responses", "requests")] if mode else withheld
    await expect(page.locator(".gap")).to_have_text([*request, response])


async def test_a_run_links_to_the_run_that_it_caused_and_back(visit):
    daemon, page = await visit()
    await daemon.run("support", "delegate {}")
    await page.get_by_role("link", name="support").click()
    await page.locator(".chip", has_text="notes").click()
    await expect(page.get_by_role("heading", level=1)).to_have_text("notes")
    await page.locator(".chip", has_text="support").click()
    await expect(page.get_by_role("treeitem", selected=True)).to_contain_text("tooldelegate")


async def test_a_run_says_when_it_is_unknown_partial_truncated_or_evicted(visit):
    daemon, page = await visit(config="[inspector]\nmax_actions = 4")
    trace = Trace()
    await open_run(page, trace)
    await expect(page.get_by_text("does not hold this run")).to_be_visible()

    publish(daemon, [trace.start(), trace.start(uuid4(), "tool.execute"), trace.step()[1]])
    publish(daemon, [*trace.step(parent_action_id=uuid4()), trace.end()])
    actions = page.get_by_role("treeitem")
    await expect(page.get_by_text("Partial.")).to_be_visible()
    await expect(actions).to_contain_text(["agent", "end not seen", "start not seen", "parent not seen"])

    publish(daemon, trace.step(name="newest"))
    await expect(page.get_by_text("Truncated.")).to_be_visible()
    await expect(actions.filter(has_text="newest")).to_be_visible()
    await expect(actions).to_have_count(4)

    publish(daemon, Trace().whole())
    await expect(page.get_by_text("Evicted.")).to_be_visible()
    await expect(actions).to_have_count(4)


async def test_a_long_run_is_drawn_in_part_and_walked_by_keyboard(visit):
    daemon, page = await visit()
    trace, retried = Trace(), uuid4()
    publish(daemon, [trace.start(), *(event for n in range(1500) for event in trace.step(name=f"t{n}."))])
    publish(daemon, trace.step(action_id=retried, name="flaky", outcome="error", error={"type": "Busy"}))
    publish(daemon, [*trace.step(action_id=retried, name="flaky", attempt=2), *trace.whole(steps=498)[1:]])
    await expect(page.locator(ROWS)).to_contain_text(["2,000"])
    await page.keyboard.press("j")
    await page.keyboard.press("Enter")
    selected = page.get_by_role("treeitem", selected=True)
    await expect(selected).to_contain_text("agent")
    assert await page.get_by_role("treeitem").count() < 100

    for key, wanted in [("j", "t0."), ("f", "flaky2 attempts")]:
        await page.keyboard.press(key)
        await expect(selected).to_contain_text(wanted)
    await expect(selected).to_be_in_viewport()
    await expect(page.locator(".attempt summary")).to_have_text(["Attempt 1FailedBusy", "Attempt 2Succeeded"])
    await page.keyboard.press("ArrowLeft")
    await page.keyboard.press("ArrowLeft")
    await expect(page.get_by_role("treeitem")).to_have_count(1)
    await page.keyboard.press("Escape")
    await expect(page.locator(ROWS)).to_have_count(1)


async def test_a_burst_too_large_for_the_socket_leaves_no_gap(visit):
    daemon, page = await visit()
    trace = Trace()
    publish(daemon, [trace.start()])
    await open_run(page, trace)
    await expect(page.get_by_role("treeitem")).to_have_count(1)
    publish(daemon, [*(event for _ in range(2999) for event in trace.step()), trace.end()])
    await expect(page.locator(".run-header")).to_contain_text(re.compile("Succeeded.*Actions3,000"))
    await expect(page.locator(".canvas")).to_have_css("height", f"{3000 * 30}px")


async def test_a_long_history_folds_and_whatever_a_redactor_left_is_shown(visit):
    daemon, page = await visit()
    trace = Trace()
    said = [{"parts": [{"part_kind": "user-prompt", "content": f"said {n}"}]} for n in range(9)]
    odd = [None, {"parts": ["<truncated>", {"part_kind": "text"}, {"id": "kept"}]}]
    publish(daemon, trace.step("model.request", request=said + odd, response_data="<redaction-failed>"))
    await open_run(page, trace)
    for text in ("7 earlier messages", "said 7", "Cut here", '"kept"', "redactor raised"):
        await expect(page.get_by_text(text)).to_be_visible()
    await expect(page.get_by_text("said 6")).to_be_hidden()


async def test_the_overview_charts_an_agent_and_admits_to_evicted_runs(visit):
    daemon, page = await visit("#/overview", config="[inspector]\nmax_runs = 3")
    for agent, prompt in [
        ("notes", "a"),
        ("notes", "b"),
        ("support", 'lookup {"order": "A1"}'),
        ("support", 'explode {"reason": "x"}'),
    ]:
        await daemon.run(agent, prompt)
    await expect(page.get_by_text(re.compile("Based on the 3 runs held.*Evicted: 1 run,"))).to_be_visible()
    await page.get_by_role("link", name="support").click()
    await expect(page.locator(".tiles > div")).to_contain_text(["Runs2", "Failed150.0%"])
    await expect(page.locator(".panel", has_text="Most failing tools").locator("tbody")).to_have_text(
        "explode1 (100.0%)1"
    )
    await expect(page.locator(".chart").first.locator(".piece[data-tone=bad]")).to_have_count(1)
