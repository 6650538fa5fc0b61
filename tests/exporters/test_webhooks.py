import asyncio
import base64
import json

import pytest
from standardwebhooks import Webhook, WebhookVerificationError
from structlog.testing import capture_logs

from edrid.errors import ConfigError
from edrid.exporters import webhooks
from edrid.testing import serve
from tests.support.clerk import ENV, project, scrape
from tests.support.daemon import Daemon, wait_for
from tests.support.receiver import DROP, ENDLESS, HANG, Receiver, eventually

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()


def hook(url, name="ops", secret=SECRET, events=("run.finished",)):
    return f'[webhooks.{name}]\nurl = "{url}"\nsecret = "{secret}"\nevents = {json.dumps(events)}\n'


def verified(post, secret=SECRET):
    return Webhook(secret).verify(post.body, post.headers)


def ids(posts):
    return [post.headers["webhook-id"] for post in posts]


async def backlog(daemon, name="ops"):
    return (await scrape(daemon)).get(("edrid_webhook_backlog", name), 0)


async def emptied(daemon, name="ops"):
    async def is_empty():
        return await backlog(daemon, name) == 0

    await eventually(is_empty)


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setattr(webhooks, "FIRST_DELAY_SECONDS", 0.01)
    with Receiver() as receiver:
        yield receiver


async def test_each_chosen_event_arrives_once_signed_and_without_content(tmp_path, receiver):
    events = ["approval.requested", "approval.closed", "run.finished", "run.finished"]
    config = hook(receiver.url + "/all", events=events) + hook(receiver.url + "/ends", "ends")
    async with serve(project(tmp_path, config), live=True) as daemon:
        run = await daemon.run("clerk", "refund private-prompt")
        await daemon.client.post(f"/v1/approvals/{run.approvals[0].id}", json={"approved": True})
        await eventually(lambda: len(receiver.posts) >= 4)
        await emptied(daemon)
        await emptied(daemon, "ends")
    notices = {(post.path, verified(post)["type"]): verified(post)["data"] for post in receiver.posts}
    assert len(set(ids(receiver.posts))) == len(receiver.posts) == 4
    assert notices["/all", "approval.requested"]["approval_id"] == run.approvals[0].id
    assert notices["/all", "approval.closed"]["status"] == "approved"
    assert notices["/all", "run.finished"] == notices["/ends", "run.finished"]
    assert notices["/all", "run.finished"]["run_id"] == run.id
    for post in receiver.posts:
        assert b"private" not in post.body
        assert post.headers["content-type"] == "application/json"
        with pytest.raises(WebhookVerificationError):
            verified(post, b"another key")


@pytest.mark.parametrize(("secret", "key"), [("plain wörds", "plain wörds".encode()), (SECRET[:-1], SECRET)])
async def test_a_plain_secret_is_its_own_bytes_and_padding_is_optional(tmp_path, receiver, secret, key):
    with capture_logs() as logs:
        async with serve(project(tmp_path, hook(receiver.url, secret=secret)), live=True) as daemon:
            await daemon.run("clerk", "hello")
            await eventually(lambda: receiver.posts)
    assert verified(receiver.posts[0], key)["type"] == "run.finished"
    assert any("short enough to guess" in line["event"] for line in logs) == (len(secret) < 24)


async def test_every_kind_of_failure_is_retried_under_one_id_and_the_url_is_not_logged(tmp_path, receiver):
    receiver.answers = [500, 500, 404, 302, 307, DROP, 429]
    receiver.headers = {"location": "/elsewhere", "retry-after": "soon", "set-cookie": "a=b"}
    with capture_logs() as logs:
        async with serve(project(tmp_path, hook(receiver.url + "/hook?token=hush")), live=True) as daemon:
            await daemon.run("clerk", "hello")
            await emptied(daemon)
    assert [post.answer for post in receiver.posts] == [500, 500, 404, 302, 307, DROP, 429, 200]
    assert {post.path for post in receiver.posts} == {"/hook?token=hush"}
    assert len({(post.headers["webhook-id"], str(verified(post))) for post in receiver.posts}) == 1
    said = [line.get("reason", line["event"]) for line in logs if "webhook" in line]
    assert said == [
        *("HTTP 500", "HTTP 404", "HTTP 302", "HTTP 307", "ServerDisconnectedError", "HTTP 429"),
        "a webhook works again",
    ]
    assert "hush" not in str(logs)


async def test_the_proxy_variables_and_a_password_in_the_url_are_used(tmp_path, receiver, monkeypatch):
    with Receiver() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        async with serve(
            project(tmp_path, hook(receiver.url.replace("//", "//a:b@") + "/hook")), live=True
        ) as daemon:
            await daemon.run("clerk", "hello")
            await emptied(daemon)
    assert [(post.path, post.headers["authorization"]) for post in proxy.posts] == [
        (receiver.url + "/hook", "Basic YTpi")
    ]


async def test_an_attempt_that_gets_no_answer_is_made_again(tmp_path, receiver, monkeypatch):
    monkeypatch.setattr(webhooks, "ATTEMPT_SECONDS", 0.5)
    receiver.answers = [HANG]
    async with serve(project(tmp_path, hook(receiver.url)), live=True) as daemon:
        await daemon.run("clerk", "hello")
        await emptied(daemon)
    assert receiver.posts[-1].answer == 200


@pytest.mark.parametrize("answer", [204, 410, ENDLESS])
async def test_the_status_alone_can_end_a_delivery(tmp_path, receiver, answer):
    receiver.answer = answer
    async with serve(project(tmp_path, hook(receiver.url)), live=True) as daemon:
        await daemon.run("clerk", "hello")
        await emptied(daemon)
    assert len(receiver.posts) == 1


async def test_retry_after_holds_one_notice_back(tmp_path, receiver):
    receiver.answers, receiver.headers = [503], {"retry-after": "3000"}
    async with serve(project(tmp_path, hook(receiver.url)), live=True) as daemon:
        await daemon.run("clerk", "hello")
        await eventually(lambda: receiver.posts)
        receiver.answers, receiver.headers = [500] * 4, {}
        await daemon.run("clerk", "hello")
        await eventually(lambda: receiver.posts[-1].answer == 200)
    assert ids(receiver.posts).count(ids(receiver.posts)[0]) == 1


def test_delays_double_up_to_a_quarter_of_an_hour():
    for attempts, longest in {1: 2, 2: 4, 9: 512, 10: 900, 100_000: 900}.items():
        assert 0.8 * longest <= webhooks.retry_delay(attempts) <= longest


async def test_a_dead_endpoint_holds_a_few_attempts_and_delays_no_other(tmp_path, receiver, monkeypatch):
    monkeypatch.setattr(webhooks, "ATTEMPT_SECONDS", 1000)
    monkeypatch.setattr(webhooks, "CLAIM_SECONDS", 1005)
    count = webhooks.MOST_IN_FLIGHT + 8
    with Receiver(HANG) as dead:
        async with serve(project(tmp_path, hook(dead.url, "dead") + hook(receiver.url)), live=True) as daemon:
            runs = await asyncio.gather(*(daemon.run("clerk", "hello") for _ in range(count)))
            await emptied(daemon)
            assert sorted(verified(p)["data"]["run_id"] for p in receiver.posts) == sorted(r.id for r in runs)
            await eventually(lambda: len(dead.posts) >= webhooks.MOST_IN_FLIGHT)
            assert (len(dead.posts), await backlog(daemon, "dead")) == (webhooks.MOST_IN_FLIGHT, count)

            # A stop gives up its claims, which would otherwise outlast this test.
            dead.answer = 200
            await daemon.restart()
            await emptied(daemon, "dead")
    assert len(set(ids(post for post in dead.posts if post.answer == 200))) == count


async def test_of_several_couriers_that_see_a_notice_one_sends_it(tmp_path, receiver, monkeypatch):
    send_due = webhooks._Courier._send_due

    async def race(courier):
        return min(await asyncio.gather(*map(send_due, [courier] * 3)))

    monkeypatch.setattr(webhooks._Courier, "_send_due", race)
    async with serve(project(tmp_path, hook(receiver.url)), live=True) as daemon:
        await asyncio.gather(*(daemon.run("clerk", "hello") for _ in range(5)))
        await emptied(daemon)
    assert len(set(ids(receiver.posts))) == len(receiver.posts) == 5


async def test_a_notice_is_given_up_at_its_age_limit(tmp_path, receiver, monkeypatch):
    monkeypatch.setattr(webhooks, "SWEEP_SECONDS", 0.02)
    receiver.answer = 500
    with capture_logs() as logs:
        async with serve(project(tmp_path, hook(receiver.url)), live=True) as daemon:
            await daemon.run("clerk", "hello")
            await eventually(lambda: len(receiver.posts) > 3)
            assert await backlog(daemon) == 1
            monkeypatch.setattr(webhooks, "KEEP_SECONDS", 0)
            await emptied(daemon)
    assert [(line["webhook"], line["count"]) for line in logs if "gave up" in line["event"]] == [("ops", 1)]


async def test_what_grew_old_while_the_daemon_was_down_is_still_tried(tmp_path, receiver, monkeypatch):
    receiver.answer = 500
    async with serve(project(tmp_path, hook(receiver.url)), live=True) as daemon:
        await daemon.run("clerk", "hello")
        monkeypatch.setattr(webhooks, "KEEP_SECONDS", 0)
        await daemon.restart()
        receiver.answer = 200
        await emptied(daemon)
    assert receiver.posts[-1].answer == 200


async def test_notices_of_a_removed_webhook_wait_out_their_time_unsent(tmp_path, receiver, monkeypatch):
    monkeypatch.setattr(webhooks, "SWEEP_SECONDS", 0.02)
    receiver.answer = 500
    async with serve(project(tmp_path, hook(receiver.url)), live=True) as daemon:
        await daemon.run("clerk", "hello")
        daemon._config.webhooks.clear()
        await daemon.restart()
        await daemon.run("clerk", "hello")
        assert await backlog(daemon) == 1
        monkeypatch.setattr(webhooks, "KEEP_SECONDS", 0)
        await emptied(daemon)


def test_a_notice_survives_a_kill_in_the_middle_of_its_delivery(tmp_path, receiver):
    receiver.answer = HANG
    (tmp_path / "hurry.py").write_text(
        "from edrid.exporters import webhooks\nfrom edrid.router import Manager\nwebhooks.CLAIM_SECONDS = 3\n"
    )
    config = project(tmp_path, hook(receiver.url + "/hush") + '[managers.hurry]\nclass = "hurry:Manager"')
    with Daemon(config, env=ENV) as daemon:
        run = daemon.run("clerk", "hello").json()
        wait_for(lambda: receiver.posts)
        daemon.kill()
        receiver.answers, receiver.answer = [DROP], 200
        daemon.start()
        wait_for(lambda: receiver.posts[-1].answer == 200)
        assert daemon.stop() == 0
    assert len(set(ids(receiver.posts))) == 1
    assert verified(receiver.posts[-1])["data"]["run_id"] == run["id"]
    assert "hush" not in daemon.log


@pytest.mark.parametrize(
    ("fields", "key"),
    [
        *(
            ({"url": url}, "url")
            for url in (
                *("", "127.0.0.1/hush", "ftp://127.0.0.1/hush", "http:///hush", "http://[hush"),
                *("http://127.0.0.1:hush", "http://127.0.0.1:0", "http://127.0.0.1/hu sh"),
                "http://127.0.0.1/hush\\n",
            )
        ),
        *(({"secret": secret}, "secret") for secret in ("", "whsec_", "whsec_hush!", "whsec_hushé")),
        ({"events": []}, "events"),
    ],
)
async def test_a_mistake_is_named_without_quoting_it(tmp_path, fields, key):
    config = project(tmp_path, hook(**{"url": "http://127.0.0.1/hush", **fields}))
    with pytest.raises(ConfigError, match=rf"^webhooks\.ops\.{key}: ") as caught:
        async with serve(config, live=True):
            pass
    assert "hush" not in str(caught.value)
