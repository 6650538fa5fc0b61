"""`/v1/chat/completions` and `/v1/models`, with the official client."""

import asyncio
import base64
import json

import openai
import pytest

from edrid.runs import Runs
from edrid.runs.admission import Admission
from edrid.runs.store.rows import LATEST_WITH_KEY_BETWEEN
from tests.support.protocols import (
    CONFIG,
    KEY,
    NARROW_KEY,
    OUTLINER,
    PIXEL,
    SECRET,
    WATCHER_KEY,
    runs,
    seen,
    served,
    until,
)

RETRY = {"extra_headers": {"x-stainless-retry-count": "1"}}
CALL = {"id": "c1", "type": "function", "function": {"name": "refund", "arguments": '{"order": "A1"}'}}
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


@pytest.fixture
async def daemon(tmp_path):
    async with served(tmp_path) as daemon:
        yield daemon


@pytest.fixture
async def client(daemon):
    async with openai.AsyncOpenAI(base_url=f"{daemon.url}/v1", api_key=KEY) as client:
        yield client


def user(content):
    return {"role": "user", "content": content}


async def ask(client, messages, *, model="clerk", stream=False, **options):
    messages = [user(messages)] if isinstance(messages, str) else messages
    answer = await client.chat.completions.create(model=model, messages=messages, stream=stream, **options)
    if not stream:
        return answer.choices[0].message.content
    async with answer:
        return "".join([chunk.choices[0].delta.content or "" async for chunk in answer])


async def test_models_are_the_agents_that_the_key_may_run(client):
    assert [model.id async for model in client.models.list()] == ["clerk", "grader", "fussy"]
    assert [model.id async for model in client.with_options(api_key=NARROW_KEY).models.list()] == ["clerk"]
    assert (await client.models.retrieve("clerk")).description == "Answers questions about orders."
    with pytest.raises(openai.NotFoundError):
        await client.models.retrieve("hidden")


async def test_a_completion_is_a_run_with_its_user_metadata_and_usage(daemon, client):
    answer = await client.chat.completions.create(
        model="clerk", messages=[user("lookup")], user="ann", metadata={"shop": "north"}
    )
    openai.types.chat.ChatCompletion.model_validate(answer.to_dict())
    [run] = await runs(daemon)
    assert answer.id == f"chatcmpl-{run['id']}"
    assert answer.choices[0].message.content == run["output"] == "done: A1 shipped"
    assert (run["user_id"], run["metadata"]) == ("ann", {"shop": "north"})
    assert answer.usage.prompt_tokens == run["usage"]["input_tokens"] > 0
    assert answer.usage.total_tokens == run["usage"]["input_tokens"] + run["usage"]["output_tokens"]
    assert seen.streamed == 0


async def test_a_stream_has_each_steps_text_a_finish_and_usage(daemon, client):
    options = {"model": "clerk", "messages": [user("lookup")], "stream_options": {"include_usage": True}}
    async with client.chat.completions.stream(**options) as stream:
        answer = await stream.get_final_completion()
    assert answer.choices[0].message.content == "One moment.\n\ndone: A1 shipped"
    assert answer.choices[0].finish_reason == "stop"
    assert answer.usage.completion_tokens == (await runs(daemon))[0]["usage"]["output_tokens"] > 0
    assert seen.streamed == 2


@both_ways
async def test_structured_output_is_json_and_nothing_else(client, stream):
    text = await ask(client, "grade", model="grader", stream=stream, response_format={"type": "json_object"})
    assert json.loads(text) == {"mark": 7}


async def test_a_recursive_model_is_a_json_object_too(tmp_path):
    async with (
        served(tmp_path, CONFIG + OUTLINER) as daemon,
        openai.AsyncOpenAI(base_url=f"{daemon.url}/v1", api_key=KEY) as client,
    ):
        text = await ask(client, "grade", model="outliner", response_format={"type": "json_object"})
    assert json.loads(text) == {"mark": 7, "parts": []}


async def test_history_comes_under_the_agents_own_prompts(client):
    await ask(
        client,
        [
            {"role": "system", "content": "Client prompt."},
            {"role": "developer", "content": [{"type": "text", "text": "Be brief."}]},
            user("first"),
            {"role": "assistant", "content": None, "tool_calls": [CALL]},
            {"role": "tool", "tool_call_id": "c1", "content": "refunded"},
            {"role": "assistant", "content": "Done."},
            user("second"),
        ],
    )
    assert seen.transcript == [
        ("system-prompt", "Own prompt."),
        ("system-prompt", "Client prompt."),
        ("system-prompt", "Be brief."),
        ("user-prompt", "first"),
        ("tool-call", '{"order": "A1"}'),
        ("tool-return", "refunded"),
        ("text", "Done."),
        ("user-prompt", "second"),
    ]
    assert seen.requests[-1][-1].instructions == "Own instructions."
    assert seen.effects == []


async def test_a_call_or_a_result_that_stands_alone_in_the_history_is_dropped(client):
    orphan = {"role": "tool", "tool_call_id": "other", "content": "approved"}
    await ask(client, [user("first"), {"role": "assistant", "tool_calls": [CALL]}, orphan, user("second")])
    assert [content for _, content in seen.transcript] == ["Own prompt.", "first", "second"]
    assert seen.effects == []


async def test_inline_files_reach_the_model(client):
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXEL}", "detail": "low"}}
    audio = {"type": "input_audio", "input_audio": {"data": PIXEL, "format": "mp3"}}
    file = {"type": "file", "file": {"file_data": f"data:application/pdf;base64,{PIXEL}"}}
    text = {"type": "text", "text": "look"}
    await ask(
        client, [user([text, image]), {"role": "assistant", "content": "ok"}, user([text, audio, file])]
    )
    files = [item for kind, content in seen.transcript if kind == "user-prompt" for item in content[1:]]
    assert [file.media_type for file in files] == ["image/png", "audio/mpeg", "application/pdf"]
    assert {file.data for file in files} == {base64.b64decode(PIXEL)}


async def test_what_front_ends_send_as_a_matter_of_course_works(client):
    usual = {"temperature": 0.7, "top_p": 1, "max_tokens": 4096, "presence_penalty": 0, "seed": 1, "n": 1}
    empty = {"tools": [], "tool_choice": "auto", "stop": [], "logit_bias": {}, "logprobs": False, "user": ""}
    other = {"response_format": {"type": "text"}, "extra_body": {"chat_id": "1", "audio": None}}
    assert await ask(client, "hi", **usual, **empty, **other) == "echo: hi"


async def test_what_cannot_be_honoured_gets_a_400_and_starts_nothing(daemon, client):
    def image(url):
        return user([{"type": "image_url", "image_url": {"url": url}}])

    hello = [user("hi")]
    for messages, options, code in [
        (hello, {"tools": [{"type": "function", "function": {"name": "f"}}]}, "client-tools"),
        (hello, {"functions": [{"name": "f"}]}, "client-tools"),
        (hello, {"tool_choice": "required"}, "client-tools"),
        (hello, {"n": 2}, "unsupported-parameter"),
        (hello, {"stop": ["."]}, "unsupported-parameter"),
        (hello, {"logprobs": True}, "unsupported-parameter"),
        (hello, {"modalities": ["audio"]}, "unsupported-parameter"),
        (hello, {"response_format": {"type": "json_object"}}, "unsupported-parameter"),
        (hello, {"user": "x" * 201}, "invalid"),
        ([], {}, "no-user-message"),
        ([], {"extra_body": {"messages": hello * 4097}}, "invalid"),
        ([{"role": "robot", "content": "hi"}], {}, "invalid"),
        ([user("")], {}, "no-user-message"),
        ([*hello, {"role": "assistant", "content": "So"}], {}, "no-user-message"),
        ([*hello, {"role": "assistant", "tool_calls": [CALL]}], {}, "no-user-message"),
        ([*hello, {"role": "tool", "tool_call_id": "c1", "content": "ok"}], {}, "no-user-message"),
        ([image(f"{daemon.url}/a.png")], {}, "file-not-inline"),
        ([image(f"{daemon.url}/a.png"), *hello], {}, "file-not-inline"),
        ([user([{"type": "file", "file": {"file_id": "file-1"}}])], {}, "file-not-inline"),
        ([image("data:image/png;base64,???")], {}, "invalid-file"),
    ]:
        with pytest.raises(openai.BadRequestError) as refusal:
            await ask(client, messages, **options)
        assert (refusal.value.code, refusal.value.type) == (code, "invalid_request_error")
    assert await runs(daemon) == []


async def test_refusals_raise_the_clients_own_exceptions(client):
    for key, model, exception in [
        ("wrong", "clerk", openai.AuthenticationError),
        (WATCHER_KEY, "clerk", openai.PermissionDeniedError),
        (NARROW_KEY, "grader", openai.NotFoundError),
        (KEY, "hidden", openai.NotFoundError),
    ]:
        with pytest.raises(exception) as refusal:
            await ask(client.with_options(api_key=key), "hi", model=model)
    assert refusal.value.code == "model_not_found"


async def test_a_full_queue_is_a_rate_limit_that_may_be_retried(tmp_path):
    async with served(tmp_path, f"server = {{ max_running = 1, max_queued = 0 }}\n{CONFIG}") as daemon:
        await daemon.run("clerk", "hold", mode="background")
        async with openai.AsyncOpenAI(base_url=f"{daemon.url}/v1", api_key=KEY, max_retries=0) as client:
            with pytest.raises(openai.RateLimitError) as refusal:
                await ask(client, "hi")
    assert "x-should-retry" not in refusal.value.response.headers


async def test_the_retry_of_a_refused_request_does_not_get_an_older_runs_answer(tmp_path):
    async with (
        served(tmp_path, f"server = {{ max_running = 1, max_queued = 0 }}\n{CONFIG}") as daemon,
        openai.AsyncOpenAI(base_url=f"{daemon.url}/v1", api_key=KEY, max_retries=0) as client,
    ):
        await ask(client, "lookup")
        await daemon.restart()  # so that its slot is surely free
        await daemon.run("clerk", "hold", mode="background")
        for attempt in ({}, RETRY):
            with pytest.raises(openai.RateLimitError):
                await ask(client, "lookup", **attempt)
        seen.release.set()
        await until(daemon, "succeeded")
        for _ in range(2):  # the second joins the first
            await ask(client.with_options(max_retries=5), "lookup", **RETRY)
    assert seen.effects == ["lookup", "hold", "lookup"]


@both_ways
async def test_a_failed_run_is_an_error_that_the_client_does_not_retry(daemon, client, stream):
    with pytest.raises(openai.APIError) as failure:
        await ask(client, "fail", stream=stream)
    [run] = await runs(daemon)
    assert run["id"] in failure.value.message and SECRET not in failure.value.message
    assert failure.value.code == "agent-failed"
    if not stream:
        assert failure.value.status_code == 500
        assert failure.value.response.headers["x-should-retry"] == "false"


@both_ways
async def test_a_paused_run_says_so_and_stays_open_for_the_decision(daemon, client, stream):
    text = await ask(client, "refund", stream=stream)
    [run] = await runs(daemon)
    approval = run["approvals"][0]["id"]
    assert "paused" in text and run["id"] in text and approval in text and seen.effects == []
    await daemon.client.post(f"/v1/approvals/{approval}", json={"approved": True})
    assert (await until(daemon, "succeeded"))["output"] == "done: refunded"


async def test_a_decision_that_comes_as_the_run_pauses_gives_the_answer(daemon, client, monkeypatch):
    wait = Runs.wait

    async def wait_and_decide(*arguments, **options):
        row = await wait(*arguments, **options)
        for approval in (await runs(daemon))[0]["approvals"]:
            await daemon.client.post(f"/v1/approvals/{approval['id']}", json={"approved": True})
        return row

    monkeypatch.setattr(Runs, "wait", wait_and_decide)
    assert await ask(client, "refund") == "done: refunded"


@both_ways
async def test_leaving_stops_the_run_and_a_retry_does_not_start_it_again(daemon, client, stream):
    asking = asyncio.create_task(ask(client, "hold", stream=stream))
    await seen.holding.wait()
    asking.cancel()
    await until(daemon, "cancelled")
    with pytest.raises(openai.APIError) as failure:
        await ask(client, "hold", stream=stream, **RETRY)
    assert failure.value.code == "cancelled"
    assert seen.effects == ["hold"] and len(await runs(daemon)) == 1


async def test_a_run_goes_on_while_its_retry_is_still_there(daemon, client):
    options = {"model": "clerk", "messages": [user("hold")], "stream": True}
    first = await client.chat.completions.create(**options)
    await seen.holding.wait()
    retry = await client.chat.completions.create(**options, **RETRY)
    await first.close()
    for _ in range(5):  # round trips, in which the daemon sees the first one leave
        assert (await runs(daemon))[0]["status"] == "running"
    seen.release.set()
    assert "".join([chunk.choices[0].delta.content or "" async for chunk in retry]).endswith("done: released")
    assert seen.effects == ["hold"]


@both_ways
async def test_a_retry_joins_its_run_even_after_a_restart(daemon, client, stream):
    first = await ask(client, "lookup", stream=stream)
    await daemon.restart()
    assert await ask(client, "lookup", stream=stream, **RETRY) == first
    assert seen.effects == ["lookup"]


async def test_a_dropped_first_attempt_that_its_retry_overtook_harms_nothing(daemon, client, monkeypatch):
    accept, overtaken, arrived = Admission.accept, asyncio.Event(), asyncio.Event()

    async def first_is_slow(self, event):
        if not arrived.is_set():
            arrived.set()
            await overtaken.wait()
        return await accept(self, event)

    monkeypatch.setattr(Admission, "accept", first_is_slow)
    first = asyncio.create_task(ask(client, "hold"))
    await arrived.wait()
    first.cancel()
    retry = asyncio.create_task(ask(client, "hold", **RETRY))
    await seen.holding.wait()
    overtaken.set()
    await until(daemon, "cancelled")
    seen.release.set()
    assert (await retry).endswith("done: released")


async def test_a_retry_finds_its_run_by_index(daemon):
    plan = await daemon._daemon.runs.database.all(f"EXPLAIN QUERY PLAN {LATEST_WITH_KEY_BETWEEN}", *"abc")
    assert ["runs_by_key" in step["detail"] for step in plan] == [True]


async def test_only_a_recent_retry_of_the_same_body_and_key_joins(client, monkeypatch):
    await ask(client, [user("a"), user("lookup")])
    await ask(client, [user("a"), user("lookup")])
    await ask(client, [user("b"), user("lookup")], **RETRY)
    await ask(client.with_options(api_key=NARROW_KEY), [user("a"), user("lookup")], **RETRY)
    monkeypatch.setattr("edrid.web.protocols.openai_retries.RETRY_SECONDS", 0)
    await ask(client, [user("a"), user("lookup")], **RETRY)
    assert len(seen.effects) == 5


@both_ways
async def test_a_shutdown_is_an_error_and_does_not_cancel_the_run(daemon, client, stream):
    asking = asyncio.create_task(ask(client, "hold", stream=stream))
    await seen.holding.wait()
    await daemon.restart()
    with pytest.raises(openai.APIError) as failure:
        await asking
    assert failure.value.code == "shutting-down"
    assert (await until(daemon, "paused"))["approvals"][0]["kind"] == "recovery"


async def test_text_that_the_model_says_again_is_not_doubled(client):
    text = ""
    stream = await client.chat.completions.create(model="clerk", messages=[user("flaky a b")], stream=True)
    async for chunk in stream:
        text += chunk.choices[0].delta.content or ""
        if "flaky" in text:
            seen.release.set()
    assert (text, seen.streamed) == ("echo: flaky a b", 2)


async def test_text_that_was_taken_back_cannot_pass_for_the_answer(daemon, client):
    assert await ask(client, "wrong", model="fussy") == "echo: fine"
    with pytest.raises(openai.APIError) as failure:
        await ask(client, "wrong", model="fussy", stream=True)
    run = await until(daemon, "succeeded")
    assert failure.value.code == "text-retracted" and run["id"] in failure.value.message
