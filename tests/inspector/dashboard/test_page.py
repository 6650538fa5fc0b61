"""What holds on every view."""

import json
import re

import pytest
from playwright.async_api import expect

from edrid.inspector import DASHBOARD
from tests.inspector.streams import Trace, publish

pytestmark = pytest.mark.asyncio(loop_scope="module")

KEYS = """
[auth.keys.owner]
key = "owner-key-0123456789"
scopes = ["admin"]

[auth.keys.clerk]
key = "clerk-key-0123456789"
scopes = ["approve"]
"""
MARKUP = '<img class="injected" src="/x" onerror="document.title=1"><b class="injected">'


async def sign_in(page, key):
    await page.get_by_label("API key").fill(key)
    await page.keyboard.press("Enter")


async def tab(page, name):
    await page.get_by_role("navigation", name="Views").get_by_role("link", name=name).click()


async def tour(daemon, page, text):
    """Puts `text` wherever a model, a tool or a user can, and yields once on each view that shows it."""
    await daemon.run("support", "refund " + json.dumps({"order": text, "cents": 1}))
    await daemon.run("support", "lookup " + json.dumps({"order": text}))
    trace = Trace(text, run_id=text, model=text, provider=text)
    strange = {"name": text, "outcome": "error", "error": {"type": text, "message": text}, "usage": {text: 1}}
    publish(daemon, [trace.start(), *trace.step(**strange)])
    publish(daemon, trace.step(f"{text}.{text}", request={text: [text]}, metadata={text: text}, **strange))
    publish(daemon, [trace.end(**strange)])

    await page.get_by_role("link", name=text).wait_for()
    yield
    await page.get_by_role("link", name=text).click()
    await expect(page.locator(".detail .notice")).to_contain_text(text)
    yield
    await tab(page, "Runs")
    await page.get_by_role("link", name="support").first.click()
    await page.get_by_role("treeitem").last.click()
    await expect(page.locator(".turn[data-role=result]")).to_contain_text(text)
    yield
    await tab(page, "Overview")
    await expect(page.locator(".panel", has_text="Most failing")).to_contain_text(text)
    yield
    await tab(page, "Approvals")
    await expect(page.get_by_role("article")).to_contain_text(json.dumps(text))
    yield
    await tab(page, "Prompt")
    await expect(page.get_by_label("Agent")).to_have_value("support")
    await page.get_by_role("textbox").fill(text)
    await page.keyboard.press("Enter")
    await expect(page.get_by_text(f"turn 1: {text}")).to_be_visible()
    yield


async def test_markup_in_any_field_stays_text(visit):
    daemon, page = await visit()
    async for _ in tour(daemon, page, MARKUP):
        assert await page.locator(".injected").count() == 0


async def test_no_script_can_turn_text_into_markup_or_code():
    sinks = re.compile(r"innerHTML|outerHTML|insertAdjacentHTML|setHTML|document\.write|DOMParser|\beval\(")
    scripts = list(DASHBOARD.rglob("*.js"))
    assert scripts and [path.name for path in scripts if sinks.search(path.read_text())] == []


async def test_every_view_fits_a_phone(visit):
    daemon, page = await visit(viewport={"width": 360, "height": 740}, has_touch=True)
    async for _ in tour(daemon, page, "unbroken" * 20):
        assert await page.evaluate("document.documentElement.scrollWidth") <= 360, page.url


async def test_a_key_is_asked_for_and_kept_where_no_script_reads_it(visit):
    daemon, page = await visit("#/overview", config=KEYS)
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    page.on("websocket", lambda socket: urls.append(socket.url))
    await sign_in(page, "wrong")
    await expect(page.get_by_role("alert")).to_have_text("The daemon does not know this key.")
    await sign_in(page, "owner-key-0123456789")
    await expect(page.get_by_text("No runs to count")).to_be_visible()
    assert await page.evaluate("[document.cookie, localStorage.length, sessionStorage.length]") == ["", 0, 0]
    assert "owner-key" not in str([urls, page.url, await page.content(), await page.context.cookies()])

    await page.reload()
    await page.get_by_role("button", name="Sign out").click()
    await sign_in(page, "owner-key-0123456789")
    await expect(page.get_by_role("status")).to_have_text("Live")
    await page.context.clear_cookies()
    await daemon.restart()
    await expect(page.get_by_label("API key")).to_be_visible()


async def test_each_view_names_the_scope_that_a_key_lacks(visit):
    _, page = await visit(config=KEYS)
    await sign_in(page, "clerk-key-0123456789")
    await expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    for key, scope in [("r", "inspect"), ("p", "run"), ("o", "inspect")]:
        await page.keyboard.type(f"g{key}")
        await expect(page.get_by_text(f"This page needs the {scope} scope")).to_be_visible()


async def test_the_page_says_that_it_is_disconnected_and_catches_up_by_itself(visit):
    daemon, page = await visit(config=KEYS)
    await sign_in(page, "owner-key-0123456789")
    await daemon.run("support", "hello")
    await page.get_by_role("link", name="support").click()
    await expect(page.get_by_role("treeitem")).to_have_count(2)

    await daemon.stop()
    try:
        await expect(page.get_by_role("status")).to_have_text("Disconnected")
        await expect(page.get_by_text("may be out of date")).to_be_visible()
    finally:
        await daemon.start()
    await expect(page.get_by_text("no longer holds this run")).to_be_visible()
    await tab(page, "Runs")
    await daemon.restart()
    await daemon.run("notes", "hello")
    await expect(page.locator("tbody tr")).to_have_text([re.compile("notes")])
    await expect(page.get_by_role("status")).to_have_text("Live")


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({"audit": "off"}, "EDRI_PYDANTIC_AI_AUDIT=metadata"),
        ({"config": "[inspector]\nenabled = false"}, "enabled = true"),
    ],
)
async def test_a_page_that_can_know_nothing_gives_the_line_that_fixes_it(visit, options, fix):
    _, page = await visit(**options)
    for name in ("Runs", "Overview", "Prompt"):
        await tab(page, name)
        await expect(page).to_have_title(f"{name} · edrid")
        await expect(page.get_by_text(fix)).to_be_visible()


async def test_the_theme_follows_the_system_until_it_is_switched(visit):
    _, page = await visit(color_scheme="dark")
    await expect(page.locator("body")).to_have_css("background-color", "rgb(14, 16, 20)")
    await page.get_by_role("button", name="light and dark").click()
    await page.reload()
    await expect(page.locator("body")).to_have_css("background-color", "rgb(246, 247, 249)")
