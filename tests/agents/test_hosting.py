"""Agents in each of the config's forms, with their models and deps."""

import json
import sys

import pytest
from pydantic_ai.models.test import TestModel

from edrid.errors import ConfigError
from tests.support.inprocess import served

BANK = """
from dataclasses import dataclass
from pydantic import BaseModel
from pydantic_ai import Agent, RunContext

@dataclass
class SupportDependencies:
    customer_id: str
    db: dict

class Advice(BaseModel):
    advice: str
    risk: int

jokes = Agent("openai-chat:scripted")
support_agent = Agent("openai:gpt-6.1-sol", deps_type=SupportDependencies, output_type=[Advice, str])

@support_agent.instructions
async def customer(ctx: RunContext[SupportDependencies]) -> str:
    return f"The customer is {ctx.deps.customer_id}."

@support_agent.tool
async def balance(ctx: RunContext[SupportDependencies]) -> int:
    return ctx.deps.db[ctx.deps.customer_id]

@support_agent.tool
async def joke(ctx: RunContext[SupportDependencies]) -> str:
    return (await jokes.run("a joke", usage=ctx.usage)).output
"""
HOST = """
from contextlib import asynccontextmanager
from pydantic import BaseModel
from bank import SupportDependencies

LOG = []

@asynccontextmanager
async def lifespan():
    LOG.append("pool open")
    yield {"ann": 120, "vip": 9000}
    LOG.append("pool closed")

def plain(run):
    return SupportDependencies(run.user_id, run.resources)

async def awaited(run):
    return plain(run)

@asynccontextmanager
async def managed(run):
    LOG.append("taken")
    try:
        yield plain(run)
    finally:
        LOG.append("returned")

def returns_manager(run):
    return managed(run)

class Account(BaseModel):
    customer: str

def typed(run, account: Account):
    return SupportDependencies(account.customer, run.resources)
"""


def bank(folder, llm, deps):
    config = f"""
        [server]
        lifespan = "host:lifespan"
        [agents.bank]
        class = "bank:support_agent"
        model = "openai-chat:scripted"
        deps = "host:{deps}"
    """
    return served(folder, config, llm=llm, bank=BANK, host=HOST)


@pytest.mark.parametrize("deps", ["plain", "awaited", "managed", "returns_manager"])
async def test_an_existing_agent_is_hosted_with_its_module_unchanged(tmp_path, llm, deps):
    async with bank(tmp_path, llm, deps) as daemon:
        log = sys.modules["host"].LOG
        run = await daemon.run("bank", "call balance & joke", user_id="ann")
        assert (run.output, run.usage.requests) == ("done: 120 | echo 1: a joke", 3)
        assert log[1:] == (["taken", "returned"] if "manage" in deps else [])
        assert "The customer is ann." in (await daemon.run("bank", "show", user_id="ann")).output
        run = await daemon.run("bank", 'call final_result {"advice": "save", "risk": 1}', user_id="ann")
        assert (run.output, run.output_type) == ({"advice": "save", "risk": 1}, "Advice")
    assert (log[0], log[-1]) == ("pool open", "pool closed")


async def test_metadata_is_validated_into_the_factorys_model(tmp_path, llm):
    async with bank(tmp_path, llm, "typed") as daemon:
        assert (await daemon.run("bank", "call balance", metadata={"customer": "vip"})).output == "done: 9000"
        refused = await daemon.client.post("/v1/agents/bank/runs", json={"prompt": "hi"})
        assert (refused.status_code, refused.json()["error"]["message"]) == (
            422,
            "metadata.customer: Field required",
        )
        (listed,) = (await daemon.client.get("/v1/agents")).json()["agents"]
        assert listed["metadata_schema"]["required"] == ["customer"]
        assert "advice" in json.dumps(listed["output_schema"])


async def test_a_users_test_needs_no_provider_key(tmp_path):
    config = '[agents.a]\nclass = "keyed:agent"\n[agents.b]\nmodel = "anthropic:claude-opus-5-5"'
    module = 'from pydantic_ai import Agent\nagent = Agent("openai:gpt-6.1-sol")'
    async with served(
        tmp_path, config, model=TestModel(custom_output_text="stood in"), keyed=module
    ) as daemon:
        first = await daemon.run("a", "hi", conversation_id="c")
        await daemon.restart()
        assert [first.output, (await daemon.run("b", "hi", conversation_id="c")).output] == ["stood in"] * 2
        assert len((await daemon.client.get("/v1/conversations/c")).json()["messages"]) == 4
        assert [action.agent for action in daemon.actions if action.operation == "run"] == [
            "a",
            "a",
            "b",
            "b",
        ]
    assert not (tmp_path / ".edrid").exists()


FORMS = """
from pydantic_ai import Agent, FunctionToolset, RunContext, Tool
from pydantic_ai.capabilities import ProcessHistory
from edrid.agents import AgentBase, AgentDeps, hosted
from edrid.tools import Registry, tool

class Greeter(AgentBase[AgentDeps, str]):
    def __init__(self, *, model_name, greeting):
        super().__init__(model_name=model_name)
        self.greeting = greeting

    def build_agent(self):
        return Agent(self.model, deps_type=AgentDeps, instructions=self.greeting)

def make(greeting):
    return Agent("openai-chat:scripted", instructions=greeting, defer_model_check=True)

def function(ctx: RunContext[AgentDeps]): return ctx.deps.resources or "function"
def _tool(): return "tool"
a_tool = Tool(_tool, name="a_tool")
@tool
def spec(): return "spec"
registry = Registry()
@registry.tool
def registered(): return "registered"
toolset = FunctionToolset()
@toolset.tool_plain
def in_toolset(): return "in_toolset"
forgetful = ProcessHistory(lambda messages: messages[-1:])

async def ask(prompt: str): return (await hosted("made").run(prompt)).output
def ask_sync(prompt: str): return hosted("made").run_sync(prompt).output
async def ask_wrongly(): return hosted("made").run_sync("hi")
"""


async def test_every_form_of_agent_and_tool(tmp_path, llm):
    config = """
        [agents.classy]
        class = "forms:Greeter"
        model = "openai-chat:scripted"
        kwargs = { greeting = "Ahoy" }
        [agents.made]
        class = "forms:make"
        kwargs = { greeting = "Howdy" }
        capabilities = ["forms:forgetful"]
        [agents.no_code]
        model = "openai-chat:scripted"
        instructions = "Salut"
        tools = ["forms:function", "forms:a_tool", "forms:spec", "forms:registry", "forms:toolset",
                 "forms:ask", "forms:ask_sync", "forms:ask_wrongly"]
    """
    async with served(tmp_path, config, llm=llm, forms=FORMS) as daemon:
        for agent, greeting in (("classy", "Ahoy"), ("made", "Howdy"), ("no_code", "Salut")):
            assert greeting in (await daemon.run(agent, "show", conversation_id=agent)).output
        assert (await daemon.run("made", "again", conversation_id="made")).output == "echo 1: again"
        run = await daemon.run("no_code", "call function & a_tool & spec & registered & in_toolset")
        assert run.output == "done: function | tool | spec | registered | in_toolset"
        run = await daemon.run("no_code", 'call ask {"prompt": "a"} & ask_sync {"prompt": "b"}')
        assert run.output == "done: echo 1: a | echo 1: b"
        assert "await agent.run" in (await daemon.run("no_code", "call ask_wrongly")).error.message


async def test_named_models_have_their_own_server_settings_and_fallbacks(tmp_path, llm, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "meant-for-openai")
    config = f"""
        [agents.a]
        model = "flaky"
        [agents.b]
        model = "local"
        [models.flaky]
        class = "broken:model"
        fallback = ["local"]
        [models.local]
        name = "openai-chat:scripted"
        base_url = "{llm}"
        settings = {{ temperature = 0.25 }}
    """
    broken = """
        from pydantic_ai.exceptions import ModelHTTPError
        from pydantic_ai.models.function import FunctionModel
        def fail(messages, info): raise ModelHTTPError(500, "broken")
        model = FunctionModel(fail)
    """
    async with served(tmp_path, config, broken=broken) as daemon:
        assert (await daemon.run("a", "hi")).output == "echo 1: hi"
        request = json.loads((await daemon.run("b", "show request")).output)
    assert request["body"]["temperature"] == 0.25
    assert "meant-for-openai" not in request["head"]


async def test_a_confirm_name_that_only_a_run_can_check_is_checked_before_its_first_tool(tmp_path, llm):
    config = '[agents.a]\nmodel = "openai-chat:scripted"\ntools = ["late:tools"]\nconfirm = ["wipe"]'
    late = """
        from pydantic_ai import FunctionToolset
        RAN = []
        def wipe(): RAN.append(1)
        tools = FunctionToolset([wipe]).prefixed("disk")
    """
    async with served(tmp_path, config, llm=llm, late=late) as daemon:
        run = await daemon.run("a", "call disk_wipe")
        assert "agents.a.confirm: 'wipe' matches no tool" in run.error.message
        assert sys.modules["late"].RAN == []


PARTS = """
from pydantic_ai import Agent
from edrid.agents import AgentBase, BaseAgentWorker
from edrid.router import Event, Manager, Response, api

class Deps: ...
needy = Agent("test", deps_type=Deps)
modelless = Agent()
def lookup(): ...
def no_arguments(): ...
async def not_a_context(): yield

class Plain(AgentBase):
    def build_agent(self): return Agent(self.model)

class Done(Response): ...
class Job(Event[Done]): ...
class Edri(BaseAgentWorker[Job]):
    def do(self): ...
class BadModel(BaseAgentWorker[Job]):
    agents = [Plain]
    agent_configs = {Plain: {"model_name": "nope"}}
    def do(self, event): ...

@api("/v1/runs", method="GET", resource="mine")
class Shadow(Event[Done]): ...
class Shadowing(Manager):
    def solve_req_shadow(self, event: Shadow): ...

@api("/odd")
class Odd(Event[Done]):
    deps: Deps
class Opaque(Manager):
    def solve_req_odd(self, event: Odd): ...
"""
A = '[agents.a]\nmodel = "test"\n'


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("[agents.a]", "agents.a: give `class"),
        ('[agents.a]\nmodel = "locl"\n[models.local]\nname = "test"', "Did you mean 'local'?"),
        ('[agents.a]\nmodel = "opnai:gpt-6.1-sol"', "agents.a.model: Unknown model: opnai:gpt-6.1-sol"),
        (
            '[agents.a]\nmodel = "openai:gpt-6.1-sol"',
            "agents.a.model: openai:gpt-6.1-sol needs OPENAI_API_KEY",
        ),
        ('[agents.a]\nmodel = "groq:x"', "pip install 'pydantic-ai-slim[groq]'"),
        (A + '[models.m]\nname = "test"\nfallback = ["m"]', "models.m.fallback: the fallbacks form a circle"),
        (
            A + '[models.m]\nname = "openai:x"\nbase_url = "localhost:1"',
            "models.m.base_url: write a whole URL",
        ),
        (
            A + '[models.m]\nname = "openai:x"\napi_key = "k"\nsettings = { temprature = 1 }',
            "Did you mean 'temperature'?",
        ),
        (
            A + '[models.m]\nname = "openai:x"\napi_key = "k"\nsettings = { top_p = "hot" }',
            "settings.top_p: Input",
        ),
        ('[managers.m]\nclass = "parts:Opaque"', "Odd or its response has a field with no JSON form"),
        ('[agents.a]\nclass = "parts:needy"', "agents.a.deps: the agent needs Deps, and nothing supplies it"),
        (
            '[agents.a]\nclass = "parts:needy"\ndeps = "parts:no_arguments"',
            "agents.a.deps: the function must take",
        ),
        ('[agents.a]\nclass = "parts:modelless"', "agents.a.model: the agent has no model"),
        ('[agents.a]\nclass = "parts:Plain"', "agents.a: Plain needs a model"),
        ('[agents.a]\nclass = "parts:nedy"', "agents.a.class: parts has no 'nedy'. Did you mean 'needy'?"),
        ('[agents.a]\nclass = "parts.needy"', "as 'module:name'"),
        ('[agents.a]\nclass = "absent:a"', "agents.a.class: there is no module 'absent'"),
        ('[agents.a]\nclass = "parts:Deps"', "is not an Agent"),
        (
            A + 'tools = ["parts:lookup"]\nconfirm = ["lokup"]',
            "agents.a.confirm: 'lokup' matches no tool. Did you mean",
        ),
        (A + 'tools = ["parts:needy"]', "agents.a.tools: parts:needy is not a function"),
        (
            A + '[server]\nlifespan = "parts:not_a_context"',
            "server.lifespan: name an `async def` with @async",
        ),
        (A + "[policies.p]\ninclude_tool_argument = true", "Did you mean 'include_tool_arguments'?"),
        (A + "[policies.p]\nlimits = { max_depth = -1 }", "policies.p.limits"),
        (A + "[inspector]\nmax_run = 1", "inspector.max_run: unknown key. Did you mean 'max_runs'?"),
        ('[workers.w]\nclass = "parts:Edri"', "workers.w: Edri.do takes no event"),
        ('[workers.w]\nclass = "parts:BadModel"', "'nope' is not a [models] name"),
        ('[managers.m]\nclass = "parts:Edri"', "is not a subclass of edrid.router.Manager"),
        ('[managers.m]\nclass = "parts:Shadowing"', "GET /v1/runs is served twice"),
    ],
)
async def test_a_config_that_cannot_be_served_names_its_key_and_its_fix(tmp_path, config, message):
    with pytest.raises(ConfigError) as raised:
        async with served(tmp_path, config, parts=PARTS):
            pass
    assert message in raised.value.message
    assert raised.value.__cause__ is None
