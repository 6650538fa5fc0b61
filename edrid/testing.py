"""A daemon inside your own test: `async with serve("config.toml", model=TestModel()) as daemon`."""

import asyncio
import os
import secrets
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import httpx2
import msgspec
from pydantic_ai.models import Model

from edrid import config as configs
from edrid.audit import AGENT_AUDIT_ENV_VAR, AgentAction
from edrid.daemon import Daemon, logs
from edrid.router import Router
from edrid.runs import Run

__all__ = ["TestDaemon", "serve"]

# `Agent("openai:gpt-6.1-sol")` wants a key as soon as its module is imported.
_PROVIDERS = ("OPENAI", "ANTHROPIC", "GOOGLE", "GROQ", "MISTRAL", "CO", "OPENROUTER", "DEEPSEEK", "XAI")


class TestDaemon:
    """It listens on a free loopback port."""

    __test__ = False

    def __init__(self, config: configs.Config, model: Model | None, client: httpx2.AsyncClient) -> None:
        self.client = client
        """Has the daemon's address, and a key with every scope if the config has keys."""
        self._config = config
        self._model = model
        self._actions: list[AgentAction] = []

    @property
    def url(self) -> str:
        return self._daemon.url

    @property
    def router(self) -> Router:
        return self._daemon.router

    @property
    def actions(self) -> list[AgentAction]:
        """The audit stream so far, across restarts."""
        self._actions += self._mailbox.take()
        return self._actions

    async def run(self, agent: str, prompt: Any, **fields: Any) -> Run:
        """Start a run over HTTP and return it, failed or paused too. A refused request raises."""
        response = await self.client.post(f"/v1/agents/{agent}/runs", json={"prompt": prompt, **fields})
        if "id" not in response.json():
            raise httpx2.HTTPStatusError(response.text, request=response.request, response=response)
        return msgspec.json.decode(response.content, type=Run)

    async def restart(self) -> None:
        """Stop, and start again on the same state and port."""
        await self.stop()
        await self.start()

    async def start(self) -> None:
        started = asyncio.get_running_loop().create_future()
        self._stopping = asyncio.Event()

        async def live() -> None:
            self._daemon = Daemon(self._config, self._model)
            self._mailbox = self.router.subscribe(AgentAction, 2**62)
            async with self._daemon.running():
                started.set_result(None)
                await self._stopping.wait()
                self._daemon.hurry()

        self._task = asyncio.create_task(live())
        await asyncio.wait([started, self._task], return_when=asyncio.FIRST_COMPLETED)
        if self._task.done():
            self._task.result()
        self.client.base_url = self.url
        self._config.server.port = self.client.base_url.port or 0

    async def stop(self) -> None:
        """Without a grace period: unfinished runs go on after `start`."""
        self._stopping.set()
        await self._task
        self._actions += self._mailbox.take()


@asynccontextmanager
async def serve(
    config: str | os.PathLike[str],
    *,
    model: Model | None = None,
    audit: str | None = None,
    live: bool = False,
) -> AsyncIterator[TestDaemon]:
    """Serve the config file on temporary state. `model` takes the place of every hosted agent's.

    `audit` is the audit mode. It defaults to the environment's, or else to `metadata`.
    The config's database, webhooks and schedules may be a deployment's, so they count only with `live`.
    """
    environment = {f"{name}_API_KEY": "unset" for name in _PROVIDERS if model} | dict(os.environ)
    environment[AGENT_AUDIT_ENV_VAR] = audit or os.environ.get(AGENT_AUDIT_ENV_VAR) or "metadata"
    logs.configure_for_tests()
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="edrid-")))
        stack.enter_context(patch.dict(os.environ, environment))
        loaded = configs.load(Path(config))
        loaded.server.host, loaded.server.port, loaded.server.state_dir = "127.0.0.1", 0, folder
        if not live:
            loaded.server.database, loaded.webhooks, loaded.schedules = None, {}, {}
        loaded.audit.file = loaded.audit.file and folder / "audit.jsonl"
        headers = {}
        if loaded.auth.keys:
            key = loaded.auth.keys["edrid.testing"] = configs.KeyConfig(secrets.token_hex(), ["admin"])
            headers["Authorization"] = f"Bearer {key.key}"
        client = await stack.enter_async_context(
            httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False)
        )
        daemon = TestDaemon(loaded, model, client)
        await daemon.start()
        stack.push_async_callback(daemon.stop)
        yield daemon
