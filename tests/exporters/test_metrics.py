import pytest

from edrid.errors import Unavailable
from edrid.exporters import metrics
from edrid.testing import serve
from tests.support.clerk import Ping, project, run_that_fails, scrape
from tests.support.receiver import eventually


@pytest.mark.parametrize("audit", ["off", "metadata", "content"])
async def test_finished_runs_are_counted_in_every_audit_mode(tmp_path, audit):
    async with serve(project(tmp_path, ""), audit=audit) as daemon:
        assert (await scrape(daemon))["edrid_runs_total", "clerk", "succeeded"] == 0
        await daemon.run("clerk", "look private", user_id="private", conversation_id="private")
        await run_that_fails(daemon)
        await daemon.client.post("/v1/agents/private/runs", json={"prompt": "private"})
        paused = await daemon.run("clerk", "refund")
        await daemon.client.post(f"/v1/runs/{paused.id}/cancel")
        found = await scrape(daemon)
    for status in ("succeeded", "failed", "cancelled"):
        assert found["edrid_runs_total", "clerk", status] == 1
        assert found["edrid_runs_total", "hidden", status] == 0
    assert found["edrid_model_requests_total", "clerk"] == 3
    assert found["edrid_tool_calls_total", "clerk"] == 1
    assert found["edrid_tokens_total", "clerk", "input"] == 30
    assert found["edrid_tokens_total", "clerk", "output"] == 9
    assert found["edrid_cost_dollars_total", "clerk"] == 0.75
    for name in ("edrid_run_duration_seconds", "edrid_run_active_seconds"):
        assert found[f"{name}_count", "clerk"] == found[f"{name}_bucket", "clerk", "3600.0"] == 3
        assert found[f"{name}_sum", "clerk"] > 0
    assert "private" not in str(found)


async def test_a_child_run_is_counted_once_under_its_own_agent(tmp_path):
    async with serve(project(tmp_path, "")) as daemon:
        await daemon.run("clerk", "delegate")
        found = await scrape(daemon)
    assert [found["edrid_tokens_total", agent, "input"] for agent in ("clerk", "hidden")] == [20, 10]


async def test_an_agent_inside_a_tool_is_counted_only_through_the_usage_that_it_shares(tmp_path):
    async with serve(project(tmp_path, "")) as daemon:
        await daemon.run("clerk", "consult")
        found = await scrape(daemon)
    assert [found["edrid_tokens_total", agent, "input"] for agent in ("clerk", "hidden")] == [30, 0]


async def test_gauges_show_what_waits_and_outlast_a_restart(tmp_path, monkeypatch):
    monkeypatch.setenv("MAX_RUNNING", "1")
    names = ("edrid_runs_running", "edrid_runs_queued", "edrid_runs_paused", "edrid_approvals_pending")
    async with serve(project(tmp_path, "")) as daemon:

        async def shows(*values):
            found = await scrape(daemon)
            return tuple(found[name,] for name in names) == values

        await daemon.run("clerk", "refund")
        await daemon.restart()
        assert await shows(0, 0, 1, 1)
        for _ in range(3):
            await daemon.run("clerk", "hang", mode="background")
        await eventually(lambda: shows(1, 2, 1, 1))


async def test_dropped_notifications_and_loop_lag_are_shown(tmp_path):
    async with serve(project(tmp_path, "")) as daemon:
        with daemon.router.subscribe(Ping, 2):
            for _ in range(5):
                daemon.router.publish(Ping())
        assert (await scrape(daemon))["edrid_notifications_dropped_total", "Ping"] == 3

        async def lags():
            return (await scrape(daemon))["edrid_loop_lag_seconds",] > 0

        await eventually(lags)


async def test_two_daemons_in_one_process_count_apart(tmp_path, monkeypatch):
    monkeypatch.delenv("DATABASE", raising=False)
    config = project(tmp_path, "")
    async with serve(config) as one, serve(config) as other:
        await one.run("clerk", "hello")
        counts = [(await scrape(each))["edrid_runs_total", "clerk", "succeeded"] for each in (one, other)]
    assert counts == [1, 0]


async def test_a_scrape_goes_on_without_the_database(tmp_path, monkeypatch):
    async def away(*_):
        raise Unavailable("away", kind="storage")

    async with serve(project(tmp_path, "")) as daemon:
        assert (await scrape(daemon))["edrid_database_up",] == 1
        monkeypatch.setattr(metrics, "count", away)
        found = await scrape(daemon)
    assert found["edrid_database_up",] == found["edrid_runs_running",] == 0
    assert ("edrid_runs_queued",) not in found


async def test_it_takes_the_inspect_scope_and_is_in_the_openapi_document(tmp_path):
    keys = '[auth.keys]\nrunner = { key = "runner" }\nwatcher = { key = "watcher", scopes = ["inspect"] }'
    async with serve(project(tmp_path, keys)) as daemon:
        for key, status in {"wrong": 401, "runner": 403, "watcher": 200}.items():
            response = await daemon.client.get("/metrics", headers={"Authorization": f"Bearer {key}"})
            assert response.status_code == status
        assert response.headers["content-type"] == "text/plain; version=0.0.4; charset=utf-8"
        document = (await daemon.client.get("/openapi.json")).json()
    assert list(document["paths"]["/metrics"]["get"]["responses"]["200"]["content"]) == ["text/plain"]


def test_a_bucket_includes_its_bound():
    durations = metrics.Durations()
    for seconds in (0, metrics.BOUNDS[0], metrics.BOUNDS[0] + 1e-9, 1e9):
        durations.add(seconds)
    assert (durations.counts[:2], durations.counts[-1]) == ([2, 1], 1)
