import asyncio
import json
import re

import pytest
from playwright.async_api import expect

from tests.inspector import shop

pytestmark = pytest.mark.asyncio(loop_scope="module")


def ask_refund(daemon, order="A1", cents=500):
    return daemon.run("support", "refund " + json.dumps({"order": order, "cents": cents}))


async def output_of(daemon, run):
    while not (now := (await daemon.client.get(f"/v1/runs/{run.id}")).json())["finished_at"]:
        await asyncio.sleep(0.02)
    return now["output"]


async def send(page, prompt):
    await expect(page.get_by_label("Agent")).not_to_have_value("")
    await page.get_by_role("textbox").fill(prompt)
    await page.keyboard.press("Enter")


async def test_approvals_arrive_live_and_are_counted_in_the_title_with_the_audit_off(visit):
    daemon, page = await visit("#/approvals", audit="off")
    await expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    first, second = await ask_refund(daemon, "A1"), await ask_refund(daemon, "B2")
    await expect(page).to_have_title("(2) Approvals · edrid")
    cards = page.get_by_role("article")
    await expect(cards).to_contain_text(['"A1"', '"B2"'])

    place = await cards.last.bounding_box()
    await cards.first.get_by_role("button", name="Approve").click()
    await expect(cards.first).to_contain_text("Approved by default")
    assert await cards.last.bounding_box() == place, "the next card's buttons must not move under the pointer"
    await cards.last.get_by_label("Reason").fill("too late")
    await cards.last.get_by_role("button", name="Deny").click()
    await expect(page).to_have_title("Approvals · edrid")
    assert await output_of(daemon, first) == "done: refunded 500"
    assert "too late" in await output_of(daemon, second)
    assert shop.refunds == [("A1", 500)]

    await page.get_by_role("link", name="denied").click()
    await expect(cards).to_have_text([re.compile("B2.*Denied by default.*too late", re.DOTALL)])


async def test_an_edit_is_checked_kept_while_others_arrive_and_run_exactly(visit):
    daemon, page = await visit("#/approvals")
    run = await ask_refund(daemon, "A\u202e1", 2**53 + 1)
    card = page.get_by_role("article").first
    await expect(card).to_contain_text(r'"order": "A\u202e1", "cents": 9007199254740993')
    await card.get_by_role("button", name="Edit").click()
    editor, approve = card.get_by_label("Arguments"), card.get_by_role("button", name="Approve as edited")
    for edit, complaint in [
        ('{}, "approved": true', "not usable JSON"),
        ("null", "an object"),
        ('{"order": "A1"}', "cents"),
    ]:
        await editor.fill(edit)
        await approve.click()
        await expect(card.get_by_role("alert")).to_contain_text(complaint)

    await editor.fill('{"order": "A1", "cents": 9007199254740995}')
    await ask_refund(daemon, "B2")
    await expect(page.get_by_role("article")).to_have_count(2)
    await approve.click()
    await output_of(daemon, run)
    assert shop.refunds == [("A1", 2**53 + 3)]
    await expect(card).to_have_text(re.compile("995.*had asked for.*993", re.DOTALL))


async def test_a_card_shows_what_became_of_it_elsewhere(visit):
    daemon, page = await visit("#/approvals")
    decided, cancelled = await ask_refund(daemon), await ask_refund(daemon)
    cards = page.get_by_role("article")
    await expect(cards).to_have_count(2)
    await daemon.client.post(
        f"/v1/approvals/{decided.approvals[0].id}", json={"approved": False, "user_id": "u7"}
    )
    await daemon.restart()
    await daemon.client.post(f"/v1/runs/{cancelled.id}/cancel", json={})
    await expect(cards).to_contain_text(["Denied by u7 (default)", "Withdrawn"])
    await expect(cards.get_by_role("button")).to_have_count(0)


async def test_a_long_inbox_is_counted_in_full_and_shown_a_page_at_a_time(visit):
    daemon, page = await visit("#/overview", audit="off")
    await asyncio.gather(*(ask_refund(daemon) for _ in range(51)))
    await page.get_by_role("link", name="Approvals 51").click()
    await expect(page.get_by_role("article")).to_have_count(50)
    await page.get_by_role("button", name="Show more").click()
    await expect(page.get_by_role("article")).to_have_count(51)


async def test_a_call_in_doubt_warns_that_it_may_have_run(visit):
    daemon, page = await visit("#/approvals")
    await daemon.run("support", "linger {}", mode="background")
    await shop.lingering.wait()
    await daemon.restart()
    await expect(page.get_by_role("article")).to_contain_text("This call may already have run.")


async def test_a_prompt_shows_its_run_as_it_happens_and_the_conversation_continues(visit):
    _, page = await visit("#/prompt?agent=support")
    await send(page, "linger {}")
    await expect(page.get_by_role("treeitem").last).to_contain_text("toollinger")
    shop.gate.set()
    await expect(page.get_by_text("done: released")).to_be_visible()
    await send(page, "thanks")
    await expect(page.get_by_text("turn 3: thanks")).to_be_visible()
    await expect(page.get_by_role("treeitem")).to_have_count(2)

    await page.get_by_role("button", name="New conversation").click()
    await send(page, "again")
    await expect(page.locator(".turn")).to_have_text(["Youagain", "supportSucceededturn 1: again"])
    await page.get_by_role("link", name="Open this run").click()
    await expect(page.locator(".detail .turn")).to_have_text(["Useragain", "Agentturn 1: again"])


async def test_a_prompt_follows_its_run_through_an_approval_a_failure_and_a_cancel(visit):
    _, page = await visit("#/prompt?agent=support")
    await send(page, 'refund {"order": "A1", "cents": 5}')
    await page.get_by_role("link", name="Open the inbox").click()
    await page.get_by_role("button", name="Approve").click()
    await expect(page.get_by_text("Approved by")).to_be_visible()
    await page.go_back()
    await expect(page.get_by_text("done: refunded 5")).to_be_visible()
    await expect(page.get_by_role("treeitem").filter(has_text="approvalrefund")).to_be_visible()

    await send(page, 'explode {"reason": "x"}')
    await expect(page.locator(".turn").last).to_contain_text("Failed")
    await send(page, "linger {}")
    await page.get_by_role("button", name="Cancel").click()
    await expect(page.locator(".turn").last).to_contain_text("Cancelled")
    await page.get_by_role("link", name="Runs").click()
    await expect(page.locator("td.state")).to_contain_text(["Failed", "Succeeded", "Resumed"])
