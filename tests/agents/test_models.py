"""The daemon's own OpenAI client and HTTP layer behave like the library's."""

import asyncio
import gzip
import json

import pytest
from aiohttp import web
from openai import AsyncOpenAI, BadRequestError
from pydantic import BaseModel
from pydantic_ai import Agent, BinaryContent, ModelRequest, ModelResponse, TextPart, Tool, UserPromptPart
from pydantic_ai.exceptions import ModelConnectionError, ModelHTTPError, ModelTimeoutError
from pydantic_ai.models import infer_model

from edrid.agents import model_http
from edrid.agents.models import Models
from edrid.config import ModelConfig

COMPLETION = {
    "id": "1",
    "created": 1,
    "model": "m",
    "object": "chat.completion",
    "choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "hello"}}],
}
LOOSE = COMPLETION | {"created": None, "service_tier": "novel"}


class Folder(BaseModel):
    name: str
    inside: list["Folder"]


@pytest.fixture
async def provider(monkeypatch):
    """A server that keeps what it is sent, and whose answer the path chooses."""
    seen = []

    async def answer(request):
        seen.append((request, await request.json()))
        if "moved" in request.path:
            raise web.HTTPTemporaryRedirect("/zipped")
        if "silent" in request.path:
            await asyncio.sleep(30)
        if "loose" in request.path:
            return web.json_response(LOOSE)
        if "zipped" in request.path:
            headers = {"Content-Encoding": "gzip", "Set-Cookie": "a=b"}
            return web.Response(
                body=gzip.compress(json.dumps(COMPLETION).encode()),
                headers=headers,
                content_type="application/json",
            )
        return web.json_response({"error": {"message": "no"}}, status=400)

    runner = web.ServerRunner(web.Server(answer), shutdown_timeout=0.01)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    monkeypatch.setenv("OPENAI_API_KEY", "k")
    model_http._proxy_for.cache_clear()
    yield url, seen
    model_http._proxy_for.cache_clear()
    await runner.cleanup()


async def ask(base_url, **settings):
    models = Models(
        {"m": ModelConfig("openai-chat:m", base_url=base_url, settings={"max_retries": 0, **settings})}
    )
    try:
        agent = Agent(models.get("m"))
        await agent.run("hi")
        return (await agent.run("hi")).output
    finally:
        await models.close()


@pytest.mark.parametrize("name", ["openai-chat:gpt-4o", "openai:gpt-6.1-sol"])
async def test_a_provider_gets_the_same_request_as_from_the_librarys_client(provider, name):
    def lookup(key: str, limit: int | None = None) -> str:
        """Look it up."""

    def file(folders: list[Folder], note: str): ...

    models, (_, seen) = Models({}), provider
    history = [ModelRequest([UserPromptPart("é")]), ModelResponse([TextPart("before")])]
    prompt = ["look", BinaryContent(b"\x89PNG", media_type="image/png")]
    for model in (infer_model(name), models.get(name), models.get(name)):  # the last from memory
        agent = Agent(
            model, tools=[lookup, file], instructions="Be brief.", model_settings={"extra_body": {"x": 1}}
        )
        with pytest.raises(ModelHTTPError, match="400"):
            await agent.run(prompt, message_history=history, conversation_id="c")
    await models.close()
    theirs, *ours = [
        (request.path, body, {"Connection": "keep-alive", **request.headers}) for request, body in seen
    ]
    assert ours == [theirs, theirs]


async def test_a_schema_that_changes_between_requests_is_sent_as_it_now_is(provider):
    async def rename(ctx, tool):
        tool.parameters_json_schema["properties"]["key"]["description"] = ctx.prompt
        return tool

    def lookup(key: str) -> str: ...

    models, (_, seen) = Models({}), provider
    agent = Agent(models.get("openai-chat:gpt-4o"), tools=[Tool(lookup, prepare=rename)])
    for prompt in "aba":
        with pytest.raises(ModelHTTPError):
            await agent.run(prompt)
    await models.close()
    sent = [body["tools"][0]["function"]["parameters"]["properties"]["key"] for _, body in seen]
    assert [each["description"] for each in sent] == ["a", "b", "a"]


async def test_an_answer_that_strays_from_the_sdks_types_is_still_read(provider):
    assert await ask(f"{provider[0]}/loose") == "hello"


@pytest.mark.parametrize("base", ["", "/", "/v1", "/v1/", "/v1?version=2", "/v1#part"])
async def test_a_base_url_leads_where_it_does_with_the_sdks_own_client(provider, base):
    url, seen = provider
    with pytest.raises(ModelHTTPError):
        await ask(url + base)
    async with AsyncOpenAI(base_url=url + base) as client:
        with pytest.raises(BadRequestError):
            await client.chat.completions.create(model="m", messages=[])
    assert seen[0][0].path_qs == seen[1][0].path_qs


async def test_a_header_in_the_settings_replaces_the_default(provider):
    url, seen = provider
    await ask(f"{url}/zipped", extra_headers={"accept-encoding": "gzip"})
    assert seen[0][0].headers.getall("Accept-Encoding") == ["gzip"]


async def test_redirects_and_compression_work_and_cookies_are_not_kept(provider):
    url, seen = provider
    assert await ask(f"{url}/moved") == "hello"
    assert [request.cookies for request, _ in seen] == [{}] * 4


async def test_the_proxy_variables_hold(provider, monkeypatch):
    url, seen = provider
    monkeypatch.setenv("http_proxy", url)
    monkeypatch.setenv("no_proxy", "127.0.0.1:2")
    assert await ask("http://127.0.0.1:1/zipped") == "hello"
    assert seen[0][0].headers["Host"] == "127.0.0.1:1"
    with pytest.raises(ModelConnectionError):
        await ask("http://127.0.0.1:2/zipped")


async def test_a_silent_provider_times_out(provider):
    with pytest.raises(ModelTimeoutError):
        await ask(f"{provider[0]}/silent", timeout=0.05)
