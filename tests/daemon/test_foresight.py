"""What `edrid check` sees coming."""

import socket
import sys
from unittest.mock import patch

import pytest

from edrid.config import load
from edrid.daemon import Daemon
from edrid.daemon.foresight import foresee
from edrid.errors import ConfigError
from tests.support.daemon import edrid, write_project

AGENT = '[agents.a]\nmodel = "test"\n'
MODEL = AGENT + '[models.m]\nname = "openai-chat:x"\n'
APP = """
from contextlib import asynccontextmanager, contextmanager
from pydantic_ai import Agent
from edrid.agents import AgentBase, BaseAgentWorker
from edrid.router import Event

class Note(Event[None]): ...

class Helper(AgentBase):
    def build_agent(self):
        return Agent(self.model)

class Base(BaseAgentWorker[Note]):
    agents = [Helper]
    def do(self, event): ...

class Computed(Base):
    def agent_kwargs(self, cls):
        return {"model_name": "nope"}

class Prepared(Base):
    def setup(self):
        self.agent_configs = {Helper: {"model_name": "test"}}
        super().setup()

class Plain(Base):
    agents = [Agent("test")]

class Careless(Base):
    def agent_action_policy(self, cls):
        return {}

@asynccontextmanager
async def lifespan():
    yield

@contextmanager
def blocking():
    yield
"""


def check(folder, config):
    try:
        with patch.object(sys, "path", sys.path[:]):
            loaded = load(write_project(folder, config, foreseen=APP))
            foresee(loaded, Daemon(loaded).application)
    finally:
        sys.modules.pop("foreseen", None)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (AGENT + '[audit]\nfile = "absent/audit.jsonl"', "audit.file: .*No such file"),
        (AGENT + '[audit]\nfile = "spoiled"', "audit.file: .*Is a directory"),
        (AGENT + '[server]\nstate_dir = "config.toml"', "server.state_dir: .*Not a directory"),
        (AGENT + '[server]\nstate_dir = "config.toml/state"', "server.state_dir: .*Not a directory"),
        (AGENT + '[server]\nstate_dir = "spoiled"', "server.state_dir: .*not a database"),
        (AGENT + '[server]\nlifespan = "foreseen:blocking"', "server.lifespan: .*@asynccontextmanager"),
        ('[workers.w]\nclass = "foreseen:Base"', "workers.w: .*no arguments for Helper"),
        ('[workers.w]\nclass = "foreseen:Computed"', "Computed's Helper: model_name: 'nope'"),
        ('[workers.w]\nclass = "foreseen:Plain"', "workers.w: .*AgentBase subclasses"),
        ('[workers.w]\nclass = "foreseen:Careless"', "workers.w: .*must return an AgentActionPolicy"),
        ('[agents.a]\nmodel = "openai:"', "agents.a.model: 'openai:' is not"),
        (MODEL + 'base_url = "http://127.0.0.1:99999/v1"', "models.m.base_url"),
        (MODEL + 'base_url = "http://[::1/v1"', "models.m.base_url"),
        (MODEL + 'api_key = "two\\nlines"', "models.m.api_key"),
    ],
)
async def test_what_could_not_start_is_refused(tmp_path, config, message):
    (tmp_path / "spoiled").mkdir()
    (tmp_path / "spoiled/edrid.db").write_text("not what it says")
    with pytest.raises(ConfigError, match=message):
        check(tmp_path, config)


@pytest.mark.parametrize(
    "config",
    [
        AGENT + '[server]\nstate_dir = "var/state"\n[audit]\nfile = "var/audit.jsonl"',
        AGENT + '[audit]\nfile = "audit.jsonl"',
        AGENT + "[server]\nport = {taken}",
        '[workers.w]\nclass = "foreseen:Prepared"',
        '[workers.w]\nclass = "foreseen:Computed"\n[server]\nlifespan = "foreseen:lifespan"',
    ],
)
async def test_what_may_yet_start_passes_and_leaves_nothing_behind(tmp_path, config):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        check(tmp_path, config.format(taken=taken.getsockname()[1]))
    assert {each.name for each in tmp_path.iterdir()} - {"__pycache__"} == {"config.toml", "foreseen.py"}


def test_the_command_exits_2(tmp_path):
    result = edrid("check", write_project(tmp_path, AGENT + '[audit]\nfile = "absent/audit.jsonl"'))
    assert (result.returncode, "audit.file: cannot open" in result.stderr) == (2, True)
