"""`[mounts.*]`: the application's own ASGI apps."""

import asyncio

import httpx2
import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus

from edrid.errors import ConfigError
from tests.support.protocols import CONFIG, KEY, NARROW_KEY, SECRET, WATCHER_KEY, seen, served

APPS = "tests.support.mounted"
MOUNTED = f"""{CONFIG}
[server]
lifespan = "{APPS}:resources"
max_body_bytes = 1000

[mounts]
"/chat" = {{ app = "{APPS}:app", scope = "run" }}
"/chat/open" = {{ app = "{APPS}:bare", public = true }}
"/hooks" = {{ app = "{APPS}:app", public = true }}
"""


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.fixture
async def daemon(tmp_path):
    async with served(tmp_path, MOUNTED) as daemon:
        yield daemon


@pytest.fixture
async def stranger(daemon):
    async with httpx2.AsyncClient(base_url=daemon.url, timeout=60, trust_env=False) as client:
        yield client


async def test_a_mount_needs_its_scope_unless_it_is_public(stranger):
    assert (await stranger.get("/chat/")).status_code == 401
    assert (await stranger.get("/chat/", headers=bearer(WATCHER_KEY))).status_code == 403
    assert (await stranger.get("/chat/", headers=bearer(KEY))).status_code == 200
    assert (await stranger.get("/chat/open/x")).text == "bare"
    assert (await stranger.get("/chat/opened")).status_code == 401
    assert (await stranger.get("/chatter")).json()["error"]["kind"] == "unknown-route"


async def test_state_has_the_caller_the_resources_and_what_the_lifespan_gave(stranger):
    response = await stranger.get("/chat/", headers=bearer(KEY))
    assert response.json() == ["main", "pool", "hello", "/chat/ask"]


async def test_the_bare_path_serves_a_webhook_and_redirects_a_page(stranger):
    assert (await stranger.post("/hooks")).status_code == 200
    page = await stranger.get("/hooks", headers={"Accept": "text/html"})
    assert page.headers["location"].endswith("/hooks/")


async def test_its_events_carry_the_caller_of_each_request(stranger):
    own = (await stranger.post("/chat/ask", content="hi", headers=bearer(NARROW_KEY))).text
    public = (await stranger.post("/hooks/ask", content="hi")).text

    async def status(run_id, key):
        return (await stranger.get(f"/v1/runs/{run_id}", headers=bearer(key))).status_code

    assert [await status(own, NARROW_KEY), await status(own, KEY)] == [200, 404]
    assert await status(public, NARROW_KEY) == 404


async def test_a_websocket_needs_the_key_too(daemon):
    url = f"{daemon.url.replace('http', 'ws')}/chat/name"
    async with connect(url, additional_headers=bearer(KEY), proxy=None) as socket:
        assert await socket.recv() == "main"
    with pytest.raises(InvalidStatus, match="401"):
        await connect(url, proxy=None)


async def test_the_body_limit_holds(stranger):
    assert (await stranger.post("/hooks/ask", content="x" * 1001)).status_code == 413


@pytest.mark.parametrize("path", ["raise", "exit"])
async def test_an_apps_exception_is_a_500_without_its_text(stranger, path):
    response = await stranger.get(f"/chat/open/{path}")
    assert response.status_code == 500 and SECRET not in response.text
    assert (await stranger.get("/healthz")).status_code == 200


async def test_lifespans_run_inside_the_daemons(tmp_path):
    async with served(tmp_path, MOUNTED):
        assert seen.effects == ["resources opened", "app started", "app started"]
    assert seen.effects[3:] == ["app stopped", "app stopped", "resources closed"]


async def test_a_shutdown_waits_for_an_answer_and_refuses_new_requests(daemon, stranger):
    asking = asyncio.create_task(stranger.post("/hooks/ask", content="hold"))
    await seen.holding.wait()
    draining = asyncio.create_task(daemon._daemon.web.gateway.drain())
    assert (await stranger.get("/hooks/")).status_code == 503
    assert not draining.done()
    seen.release.set()
    await draining
    assert (await asking).status_code == 200


async def test_a_lifespan_that_hangs_does_not_hold_up_the_stop(tmp_path, monkeypatch):
    monkeypatch.setattr("edrid.web.lifespan._STOP_SECONDS", 0.01)
    async with served(tmp_path, f'{CONFIG}\n[mounts."/x"]\napp = "{APPS}:stuck"\npublic = true'):
        pass
    assert [line["part"] for line in seen.logs if line["event"] == "did not stop cleanly"] == ['mounts."/x"']


@pytest.mark.parametrize(
    ("path", "app", "access", "problem"),
    [
        ("/x", "app", "", "either a `scope`"),
        ("/x", "app", 'scope = "run"\npublic = true', "either a `scope`"),
        ("/x", "resources", "public = true", "name an ASGI app"),
        ("/x", "missing", "public = true", "has no 'missing'"),
        ("/x", "broken", "public = true", "did not start. ConnectionError: no database"),
        *(
            (path, "app", "public = true", "name it for a path")
            for path in ("x", "/", "/x/", "/{x}", "/a/..")
        ),
        *(
            (path, "app", "public = true", "the daemon serves")
            for path in ("/v1", "/v1/runs/mine", "/mcp", "/ws", "/metrics", "/edri/static/mine/x")
        ),
    ],
)
async def test_a_wrong_mount_stops_the_start_and_is_named(tmp_path, path, app, access, problem):
    with pytest.raises(ConfigError) as error:
        async with served(tmp_path, f'{CONFIG}\n[mounts."{path}"]\napp = "{APPS}:{app}"\n{access}'):
            pass
    assert error.value.message.startswith(f'mounts."{path}"') and problem in error.value.message
