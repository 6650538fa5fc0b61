"""`server.allowed_origins`."""

import pytest

from edrid.errors import ConfigError
from tests.support.protocols import CONFIG, served

APP, OTHER = "https://app.example", "https://other.example"
ALLOWING = f'server = {{ allowed_origins = ["{APP}"] }}\n'
KEYLESS = CONFIG[CONFIG.index("[agents.clerk]") :]
ALLOW = "access-control-allow-origin"
TURN = {"threadId": "t", "runId": "r", "messages": [{"id": "1", "role": "user", "content": "hi"}]}


def preflight(daemon, origin):
    headers = {
        "Origin": origin,
        "Authorization": "",
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization, content-type",
    }
    return daemon.client.options("/v1/agents/clerk/ag-ui", headers=headers)


def run_from(daemon, origin, **headers):
    headers |= {"Origin": origin, "Sec-Fetch-Site": "cross-site"}
    return daemon.client.post("/v1/agents/clerk/ag-ui", json=TURN, headers=headers)


@pytest.mark.parametrize("config", [CONFIG, KEYLESS], ids=["keys", "no keys"])
async def test_only_a_listed_origin_may_read_answers_and_never_by_cookie(tmp_path, config):
    async with served(tmp_path, ALLOWING + config) as daemon:
        asked = await preflight(daemon, APP)
        assert (asked.status_code, asked.headers[ALLOW]) == (200, APP)
        assert "authorization" in asked.headers["access-control-allow-headers"]
        answer = await run_from(daemon, APP)
        assert answer.headers[ALLOW] == APP and "RUN_FINISHED" in answer.text
        assert "access-control-allow-credentials" not in [*asked.headers, *answer.headers]
        for origin in (OTHER, f"{APP}.other.example", "null"):
            assert ALLOW not in (await preflight(daemon, origin)).headers
            assert ALLOW not in (await run_from(daemon, origin)).headers


async def test_a_listed_origin_still_needs_a_key_and_can_read_the_refusal(tmp_path):
    async with served(tmp_path, ALLOWING + CONFIG) as daemon:
        refusal = await run_from(daemon, APP, Authorization="Bearer wrong")
    assert (refusal.status_code, refusal.headers[ALLOW]) == (401, APP)


async def test_with_no_key_another_origin_runs_nothing(tmp_path):
    async with served(tmp_path, ALLOWING + KEYLESS) as daemon:
        assert (await run_from(daemon, OTHER)).status_code == 403


async def test_no_origin_is_allowed_by_default(tmp_path):
    async with served(tmp_path) as daemon:
        assert ALLOW not in (await preflight(daemon, APP)).headers


@pytest.mark.parametrize("origin", ["*", "null", "app.example", f"{APP}/", f"{APP}:443", "https://*.example"])
async def test_an_origin_that_could_never_match_is_a_mistake(tmp_path, origin):
    with pytest.raises(ConfigError, match=r"server\.allowed_origins"):
        async with served(tmp_path, ALLOWING.replace(APP, origin) + CONFIG):
            pass
