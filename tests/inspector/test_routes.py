"""The inspector's queries as an HTTP client meets them."""

import asyncio
from uuid import uuid4

import pytest
import pytest_asyncio

from edrid.testing import serve
from tests.inspector import shop
from tests.inspector.streams import Trace, publish
from tests.support.daemon import write_project

pytestmark = pytest.mark.asyncio(loop_scope="module")

KEYS = """
[auth.keys.runner]
key = "runner-key-0123456789"
scopes = ["run"]
"""


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def daemon(tmp_path_factory):
    async with serve(
        write_project(tmp_path_factory.mktemp("shop"), shop.CONFIG + KEYS), audit="content"
    ) as daemon:
        publish(daemon, [*Trace("twin", run_id="twice").whole(), *Trace("twin", run_id="twice").whole()])
        yield daemon


async def test_a_real_run_is_found_by_its_id_down_to_a_tools_arguments(daemon):
    async def get(path, **query):
        return (await daemon.client.get(f"/edri/agents{path}", params=query)).raise_for_status().json()

    run = await daemon.run("support", 'lookup {"order": "A1"}')
    while not any(each["completed"] for each in (await get("", edri_event_id=run.id))["runs"]):
        await asyncio.sleep(0.01)
    (summary,) = (await get("", edri_event_id=run.id))["runs"]
    assert (summary["agent"], summary["outcome"], summary["partial"]) == ("support", "success", False)
    (root,) = (await get("/run", run_id=summary["run_id"]))["run"]["actions"]
    assert [child["operation"] for child in root["children"]] == ["request", "validate", "execute", "request"]
    (attempt,) = (await get("/action", action_id=root["children"][2]["action_id"]))["action"]["attempts"]
    assert (attempt["request"], attempt["response_data"]) == ({"order": "A1"}, "A1 has shipped")
    assert (await get("/stats"))["policies"]["notes"] == ["include_model_requests"]


@pytest.mark.parametrize(
    ("query", "status", "cause"),
    [
        ("/run?root_action_id=nonsense", 422, "root_action_id"),
        ("?edri_event_id=1", 422, "edri_event_id"),
        ("?since=2030-01-01T00:00:00", 422, "since"),
        ("?limit=0", 422, "limit"),
        ("?offset=-1", 422, "offset"),
        ("/run", 422, "root_action_id"),
        ("/action", 422, "action_id"),
        ("/run?run_id=twice", 409, "ambiguous"),
    ],
)
async def test_a_bad_query_is_told_the_cause(daemon, query, status, cause):
    response = await daemon.client.get(f"/edri/agents{query}")
    assert response.status_code == status and cause in response.json()["error"]["message"]


@pytest.mark.parametrize("query", ["/run?root_action_id=", "/action?action_id="])
async def test_what_is_not_held_is_a_404_that_says_found_false(daemon, query):
    response = await daemon.client.get(f"/edri/agents{query}{uuid4()}")
    assert (response.status_code, response.json()["found"]) == (404, False)


@pytest.mark.parametrize(("since", "total"), [("01:59:59+02:00", 2), ("02:00:01+02:00", 0)])
async def test_an_unencoded_plus_in_an_offset_works(daemon, since, total):
    response = await daemon.client.get(f"/edri/agents?agent=twin&since=2030-01-01T{since}")
    assert response.json()["total"] == total


@pytest.mark.parametrize("path", ["", "/run", "/action", "/stats", "/overview"])
async def test_every_query_needs_the_inspect_scope(daemon, path):
    for key, status in [("unknown", 401), ("runner-key-0123456789", 403)]:
        response = await daemon.client.get(f"/edri/agents{path}", headers={"Authorization": f"Bearer {key}"})
        assert response.status_code == status
