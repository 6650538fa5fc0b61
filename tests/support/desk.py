"""A real daemon that serves desk_app.py, and ways to see what its tools did."""

import json
import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx2

from tests.support.daemon import Daemon, server_sent_events, wait_for

CONFIG = """
[server]
database = "${DATABASE:-}"
takeover_after = "${TAKEOVER:-15}"
shutdown_grace = "${GRACE:-5}"
max_running = "${MAX_RUNNING:-1000}"
max_queued = "${MAX_QUEUED:-10000}"
state_dir = "${STATE:-state}"
retention = "${RETENTION:-1000000}"

[auth.keys]
root = { key = "root-key", scopes = ["admin"] }
alice = { key = "alice-key", scopes = ["run"] }
bob = { key = "bob-key", scopes = ["run"] }
boss = { key = "boss-key", scopes = ["approve"] }

[agents.desk]
class = "desk_app:desk"
model = "openai-chat:scripted"
tools = ["desk_app:registry"]
confirm = ["config*"]
approval_timeout = "${APPROVAL_TIMEOUT:-3600}"
idempotent = ["safe_*"]

[agents.hasty]
class = "desk_app:desk"
model = "openai-chat:scripted"
idempotent = ["safe_*"]
timeout = 3

[agents.impatient]
class = "desk_app:desk"
model = "openai-chat:scripted"
approval_timeout = 0.2

[agents.frugal]
class = "desk_app:desk"
model = "openai-chat:gpt-4o"
idempotent = ["safe_*"]
limits = { requests = 3, tool_calls = 3, total_tokens = "${TOKENS:-1000}", cost = "${COST:-1}" }

[agents.carefree]
class = "desk_app:desk"
model = "openai-chat:scripted"
recovery = "continue"

[agents.hidden]
class = "desk_app:other"
model = "openai-chat:scripted"
expose = false

[agents.classy]
class = "desk_app:DeskAgent"
model = "openai-chat:scripted"
confirm = ["configured"]

[workers.asker]
class = "desk_app:Asker"

[managers.listener]
class = "desk_app:Listener"
""" + "".join(
    f'\n[agents.{name}]\nclass = "desk_app:{name}"\nmodel = "openai-chat:scripted"\n'
    for name in ("compacting", "submitting", "publishing", "checked", "other")
)


def unique():
    return uuid.uuid4().hex[:12]


def call(tool, **args):
    """A line of a prompt that makes the scripted model call a tool."""
    return f"call {tool} {json.dumps(args)}"


def together(*calls):
    return "call " + " & ".join(each.removeprefix("call ") for each in calls)


def key(name):
    return {"Authorization": f"Bearer {name}-key"}


def lines_of(response):
    """`iter_lines` refuses a line over 1 MB."""
    rest = b""
    for chunk in response.iter_bytes():
        *lines, rest = (rest + chunk).split(b"\n")
        yield from (line.decode() for line in lines)


class Desk(Daemon):
    """Its client has the admin key. Nodes that share a folder, and so their effects, each have a `NODE`."""

    def __init__(self, folder, llm, database="", config=CONFIG, **env):
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(Path(__file__).with_name("desk_app.py"), folder)
        path = folder / f"config{env.get('NODE', '')}.toml"
        path.write_text(config)
        (folder / "effects").touch()
        self.folder = folder
        self.llm = llm
        super().__init__(path, llm=llm, env={"DATABASE": database, **env}, key="root-key")

    def effects(self, name):
        lines = (self.folder / "effects").read_text().split("\n")[:-1]
        return [effect for effect in map(json.loads, lines) if effect["name"] == name]

    def reached(self, name, times=1):
        return wait_for(lambda: self.effects(name)[times - 1 :], f"the effect {name}")

    def release(self, name):
        (self.folder / f"release-{name}").touch()

    def begin(self, agent, prompt, **fields):
        """The id of a new background run."""
        response = self.run(agent, prompt, mode="background", **fields)
        assert response.status_code == 202, response.text
        return response.json()["id"]

    def get(self, path, headers=None, **query):
        response = self.client.get(path, params=query, headers=headers)
        assert response.status_code == 200, response.text
        return response.json()

    def decide(self, approval, approved=True, **fields):
        return self.client.post(f"/v1/approvals/{approval['id']}", json={"approved": approved, **fields})

    def pending(self, name):
        """The pending approval whose call has this name, once there is one."""

        def look():
            return [
                each for each in self.get("/v1/approvals")["approvals"] if each["args"].get("name") == name
            ]

        return wait_for(look, f"an approval for {name}")[0]

    def cancel(self, run_id):
        return self.client.post(f"/v1/runs/{run_id}/cancel")

    def stream(self, run_id, after=None):
        headers = {"Last-Event-ID": after} if after else {}
        with self.client.stream("GET", f"/v1/runs/{run_id}/events", headers=headers) as response:
            assert response.status_code == 200
            yield from server_sent_events(lines_of(response))

    def seen_by_model(self, conversation, agent="desk"):
        """The messages that the model gets with the conversation's next prompt."""
        response = self.run(agent, "show", conversation_id=conversation)
        assert response.status_code == 200, response.text
        return json.loads(response.json()["output"])

    def model_requests(self):
        return httpx2.get(self.llm, trust_env=False).json()["requests"]


@contextmanager
def started_together(*desks):
    with ExitStack() as stack, ThreadPoolExecutor(len(desks)) as threads:
        for desk in desks:
            stack.push(desk)
        list(threads.map(Desk.start, desks))
        yield desks


def text_of(events):
    """The text that a client ends up with, if it honours `reset`."""
    kept, step = "", ""
    for _, name, data in events:
        if name == "text":
            step += data["delta"]
        elif name == "reset":
            step = ""
        elif name == "tool_call":
            kept, step = kept + step, ""
    return kept + step
