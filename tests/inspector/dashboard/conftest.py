import asyncio
from contextlib import AsyncExitStack

import pytest
import pytest_asyncio
from playwright.async_api import expect
from structlog.testing import capture_logs

from edrid.testing import serve
from tests.inspector import shop
from tests.inspector.chromium import CHROMIUM, chromium
from tests.support.daemon import PATIENCE, write_project

expect.set_options(timeout=PATIENCE * 1000)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    if CHROMIUM is None:
        pytest.skip("there is no chromium on PATH: install the chromium package")
    async with chromium() as browser:
        yield browser


@pytest_asyncio.fixture(loop_scope="module")
async def visit(browser, tmp_path):
    """`daemon, page = await visit("#/runs")`. Script errors, CSP reports and foreign requests fail."""
    faults = []
    shop.refunds.clear()
    shop.lingering, shop.gate = asyncio.Event(), asyncio.Event()
    async with AsyncExitStack() as stack:
        stack.enter_context(capture_logs())

        async def visit(view="", *, audit="content", config="", **context):
            daemon = await stack.enter_async_context(
                serve(write_project(tmp_path, shop.CONFIG + config), audit=audit)
            )
            page = await (await stack.enter_async_context(await browser.new_context(**context))).new_page()
            page.set_default_timeout(PATIENCE * 1000)
            origin = daemon.url
            page.on("pageerror", faults.append)
            page.on(
                "console", lambda message: "Security Policy" in message.text and faults.append(message.text)
            )
            page.on("request", lambda request: request.url.startswith(origin) or faults.append(request.url))
            await page.goto(f"{origin}/{view}")
            return daemon, page

        yield visit
    assert faults == []
