"""One stretch of a durable run: from a claim to its end, a pause, or the daemon's stop."""

import asyncio
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any
from uuid import UUID

import msgspec
import structlog
from pydantic_ai import Agent, BinaryContent, DeferredToolRequests, ModelResponse, RunUsage, UserContent
from pydantic_ai.exceptions import ModelConnectionError
from pydantic_core import to_json

from edrid.agents import Host, HostedAgent
from edrid.agents.questions import Question
from edrid.errors import EdridError, Exited
from edrid.router import THREADS, Caller, Deadline, current_event
from edrid.runs import failures
from edrid.runs.entries import Accepted
from edrid.runs.history import History
from edrid.runs.journal import Interrupted, Journal
from edrid.runs.narrator import Narrator
from edrid.runs.recorder import Recorder
from edrid.runs.run import Prompt, RunError, StartRun
from edrid.runs.store import Database, Ending, LostRun, Row, RunStore, persistently
from edrid.runs.store.rows import decisions_of, entries_of, messages_of
from edrid.runs.store.runs import CANCELLED
from edrid.runs.watchers import Watchers

Outcome = Ending | list[Question] | None
Opening = tuple[Accepted, list[bytes]]
"""The request and the messages of a run that has only just been accepted, which spares reading them."""

_PATIENCE_SECONDS = 3
"""For code that was cancelled to stop. After that it is left behind, and can write nothing."""
_STREAM_TRIES = 3

log = structlog.get_logger()


@dataclass(frozen=True)
class Services:
    host: Host
    database: Database
    store: RunStore
    watchers: Watchers


def removed(agent: str) -> Ending:
    return Ending("failed", RunError("agent-removed", f"This deployment no longer has the agent {agent!r}."))


class Execution:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._stopped = asyncio.get_running_loop().create_future()
        """Resolves to the outcome that a stop asks for."""
        self._closing = False
        self._journal: Journal | None = None

    def cancel(self) -> None:
        self._stop(CANCELLED)

    def suspend(self) -> None:
        """Stop now, and leave the run to go on later."""
        self._stop(None)

    def wind_down(self) -> None:
        """From now on start only tools that are safe to repeat."""
        self._closing = True
        if self._journal:
            self._journal.closing = True

    def _stop(self, outcome: Outcome) -> None:
        if not self._stopped.done():
            self._stopped.set_result(outcome)

    async def run(self, row: Row, opening: Opening | None) -> None:
        services = self._services
        agent = services.host.agents[row["agent"]]
        accepted, recorder, journal, narrator = await persistently(partial(self._load, agent, row, opening))
        self._journal, journal.closing = journal, self._closing
        try:
            work = asyncio.create_task(self._work(agent, accepted, recorder, journal, narrator))
            await asyncio.wait([work, self._stopped], return_when=asyncio.FIRST_COMPLETED)
            if not work.done():
                work.cancel()
                await asyncio.wait([work], timeout=_PATIENCE_SECONDS)
            outcome: Outcome = (
                work.result() if work.done() and not work.cancelled() else self._stopped.result()
            )
            if isinstance(outcome, Ending) and outcome.status != "succeeded":
                self._keep_what_was_said(recorder, journal, narrator)
            leave = partial(
                services.store.leave,
                claimed=row,
                progress=await recorder.rest(),
                outcome=outcome,
                approval_timeout=agent.config.approval_timeout,
            )
            await persistently(partial(services.database.write, leave))
        except LostRun:
            log.warning("a run was taken from this daemon", run_id=row["id"])
        finally:
            narrator.close()

    async def _load(
        self, agent: HostedAgent, row: Row, opening: Opening | None
    ) -> tuple[Accepted, Recorder, Journal, Narrator]:
        database = self._services.database
        entries = [] if opening else await entries_of(database, row["id"])
        accepted, messages = opening or (entries[0], await messages_of(database, row["conversation"]))
        assert isinstance(accepted, Accepted)
        recorder = Recorder(database, self._services.store, row, History(messages))
        narrator = Narrator(recorder, self._services.watchers)
        journal = Journal(agent, recorder, narrator)
        journal.restore(entries, await decisions_of(database, row["id"]) if row["asked"] else {})
        return accepted, recorder, journal, narrator

    async def _work(
        self, agent: HostedAgent, accepted: Accepted, recorder: Recorder, journal: Journal, narrator: Narrator
    ) -> Outcome:
        row, timeout = recorder.row, agent.config.timeout
        caller = Caller(row["owner"], frozenset(row["scopes"].split()), traceparent=accepted.traceparent)
        current_event.set(
            StartRun(_id=UUID(row["id"]), _caller=caller, agent=agent.name, prompt=accepted.prompt)
        )
        saved = recorder.usage
        self._usage = RunUsage(
            requests=saved.requests,
            tool_calls=saved.tool_calls,
            input_tokens=saved.input_tokens,
            output_tokens=saved.output_tokens,
            cost=None if saved.cost is None else Decimal(str(saved.cost)),
        )
        deadline = Deadline(timeout - row["elapsed"])
        try:
            async with deadline:
                recorder.elapsed = lambda: timeout - (deadline.left or 0)
                return await self._converse(agent, accepted, recorder, journal, narrator)
        except Interrupted:
            return journal.questions or None
        except LostRun:
            raise
        except BaseException as error:
            if self._stopped.done():
                stopped: Outcome = self._stopped.result()
                return stopped
            if deadline.expired:
                message = (
                    f"The run took more than {timeout:g} s. Raise the agent's `timeout`, or ask for less."
                )
                return Ending("failed", RunError("timeout", message))
            # The library retries a request only until its first text is out.
            if (
                narrator.draft
                and isinstance(error, ModelConnectionError)
                and row["epoch"] < 2 * _STREAM_TRIES - 1
            ):
                return None
            if isinstance(error, SystemExit | KeyboardInterrupt):
                error = Exited()
            failure = failures.describe(error, journal.failures.get(error))
            log.error("run failed", run_id=row["id"], agent=agent.name, kind=failure.kind, exc_info=True)
            return Ending("failed", failure, refused=failures.refusal(error) if journal.in_request else None)

    async def _converse(
        self, agent: HostedAgent, accepted: Accepted, recorder: Recorder, journal: Journal, narrator: Narrator
    ) -> Ending:
        row, history = recorder.row, recorder.history
        metadata = msgspec.json.decode(row["metadata"])
        run = agent.host.run_info(row["id"], agent.name, row["conversation_name"], row["user_id"], metadata)
        prompt = _content(accepted.prompt)
        async with AsyncExitStack() as stack:
            deps = await agent.make_deps(run, stack)
            if history.messages:
                with Agent.using_thread_executor(THREADS):
                    history.prepend_own_prompts(
                        await agent.agent.system_prompt_parts(
                            deps=deps, model=agent.model, message_history=history.messages, prompt=prompt
                        )
                    )
            result = await agent.execute(
                None if journal.step else prompt,
                run,
                journal,
                caused_by=row["caused_by"],
                deps=deps,
                message_history=history.messages or None,
                conversation_id=row["conversation"],
                usage=self._usage,
                event_stream_handler=narrator.follow if accepted.stream else None,
            )
        output = _output(result.output)
        recorder.checkpoint(result.all_messages(), self._usage)
        return Ending("succeeded", output=output, output_type=type(result.output).__name__)

    def _keep_what_was_said(self, recorder: Recorder, journal: Journal, narrator: Narrator) -> None:
        if not journal.messages:
            return
        with suppress(ValueError):  # a message that cannot be stored may be why the run failed
            recorder.checkpoint(journal.messages, self._usage)
            if (
                journal.in_request
                and isinstance(last := journal.messages[-1], ModelResponse)
                and narrator.draft
            ):
                narrator.note(last)


def _content(prompt: Prompt) -> str | list[UserContent]:
    if isinstance(prompt, str):
        return prompt
    return [
        item
        if isinstance(item, str)
        else BinaryContent.narrow_type(BinaryContent(item.data, media_type=item.media_type))
        for item in prompt
    ]


def _output(output: Any) -> bytes:
    if isinstance(output, DeferredToolRequests):
        raise EdridError(
            "The agent deferred a call to its client. Give it a tool that does the work.",
            kind="call-deferred",
        )
    try:
        return to_json(output, bytes_mode="base64", inf_nan_mode="null")
    except ValueError as error:
        raise EdridError(
            "The agent's output has no JSON form. Use a Pydantic model, a dataclass or plain values.",
            kind="output-unstorable",
        ) from error
