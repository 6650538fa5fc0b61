"""Runs an agent from what the journal holds, and turns whatever happens into an outcome."""

import asyncio
from contextlib import AsyncExitStack, suppress
from decimal import Decimal
from typing import Any, Self
from uuid import UUID

import msgspec
import structlog
from pydantic_ai import Agent, BinaryContent, DeferredToolRequests, ModelResponse, RunUsage, UserContent
from pydantic_ai.exceptions import ModelConnectionError
from pydantic_core import to_json

from edrid.errors import EdridError, Exited
from edrid.router import THREADS, Caller, Deadline, current_event
from edrid.runs import failures
from edrid.runs.entries import Accepted, Entry, Status, current_step
from edrid.runs.history import History
from edrid.runs.journal import Interrupted, Journal
from edrid.runs.narrator import Narrator
from edrid.runs.recorder import Recorder
from edrid.runs.run import Prompt, RunError, StartRun
from edrid.runs.services import Services
from edrid.runs.store import Ending, LostRun, Progress, Row
from edrid.runs.store.rows import decisions_of, entries_of, messages_of
from edrid.runs.store.runs import Outcome

Opening = tuple[Accepted, list[bytes]]
"""The request and the messages of a run that has only just been accepted, which spares reading them."""

_STREAM_TRIES = 3

log = structlog.get_logger()


class Turn:
    def __init__(
        self,
        services: Services,
        row: Row,
        entries: list[Entry],
        messages: list[bytes],
        winding_down: asyncio.Event,
    ) -> None:
        assert isinstance(entries[0], Accepted)
        self.agent = services.host.agents[row["agent"]]
        timeout = self.agent.config.timeout
        self.deadline = deadline = Deadline(timeout - row["elapsed"])
        self._row = row
        self._cohorts, self._database = services.cohorts, services.database
        self._accepted = entries[0]
        self._tries = sum(
            type(each) is Status and each.status == "running" for each in current_step(entries)[1] or entries
        )
        self._recorder = Recorder(services, row, History(messages), lambda: timeout - (deadline.left or 0))
        self._narrator = Narrator(self._recorder, services.watchers)
        self._journal = Journal(self.agent, self._recorder, self._narrator, winding_down)
        used = self._recorder.usage
        self._usage = RunUsage(
            requests=used.requests,
            tool_calls=used.tool_calls,
            input_tokens=used.input_tokens,
            output_tokens=used.output_tokens,
            cost=None if used.cost is None else Decimal(str(used.cost)),
        )

    @classmethod
    async def load(
        cls, services: Services, row: Row, opening: Opening | None, winding_down: asyncio.Event
    ) -> Self:
        if opening:
            return cls(services, row, [opening[0]], opening[1], winding_down)
        database = services.database
        entries = await entries_of(database, row["id"])
        turn = cls(services, row, entries, await messages_of(database, row["conversation"]), winding_down)
        turn._journal.restore(entries, await decisions_of(database, row["id"]) if row["asked"] else {})
        return turn

    @property
    def timed_out(self) -> Ending:
        message = f"The run took over {self.agent.config.timeout:g} s. Raise the agent's `timeout`."
        return Ending("failed", RunError("timeout", message))

    async def play(self) -> Outcome:
        row, accepted = self._row, self._accepted
        caller = Caller(row["owner"], frozenset(row["scopes"].split()), traceparent=accepted.traceparent)
        current_event.set(
            StartRun(_id=UUID(row["id"]), _caller=caller, agent=row["agent"], prompt=accepted.prompt)
        )
        try:
            if not row["depth"]:  # a child is part of a run in flight
                await self._database.lull()
                await self._cohorts.join()
            async with self.deadline:
                return await self._converse()
        except Interrupted as interrupted:
            interrupted.__traceback__ = None
            return self._journal.questions or None
        except (LostRun, GeneratorExit):
            raise
        except BaseException as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError from None
            return self.timed_out if self.deadline.expired else self._failed(error)
        finally:
            self._journal.failures.clear()  # a traceback holds the whole run, in a cycle

    async def last_progress(self, outcome: Outcome) -> Progress:
        """What is left to write. A run that ends early keeps what was said, a stream's first words too."""
        journal = self._journal
        if isinstance(outcome, Ending) and outcome.status != "succeeded" and journal.messages:
            with suppress(ValueError):  # a message that cannot be stored may be why the run failed
                self._recorder.checkpoint(journal.messages, self._usage)
                if self._narrator.draft and isinstance(last := journal.messages[-1], ModelResponse):
                    self._narrator.note(last)
        return await self._recorder.rest()

    async def _converse(self) -> Ending:
        agent, row, history = self.agent, self._row, self._recorder.history
        metadata = msgspec.json.decode(row["metadata"])
        run = agent.host.run_info(row["id"], agent.name, row["conversation_name"], row["user_id"], metadata)
        prompt = _content(self._accepted.prompt)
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
                None if self._journal.step else prompt,
                run,
                self._journal,
                caused_by=row["caused_by"],
                deps=deps,
                message_history=history.messages or None,
                conversation_id=row["conversation"],
                usage=self._usage,
                event_stream_handler=self._narrator.follow if self._accepted.stream else None,
            )
        output = _output(result.output)
        self._recorder.checkpoint(result.all_messages(), self._usage)
        return Ending("succeeded", output=output, output_type=type(result.output).__name__)

    def _failed(self, error: BaseException) -> Outcome:
        journal = self._journal
        # The library retries a request only until its first text is out.
        if self._narrator.draft and isinstance(error, ModelConnectionError) and self._tries < _STREAM_TRIES:
            return None
        shown = Exited() if isinstance(error, SystemExit | KeyboardInterrupt) else error
        failure = failures.describe(shown, journal.failures.get(error))
        log.error(
            "run failed", run_id=self._row["id"], agent=self.agent.name, kind=failure.kind, exc_info=error
        )
        return Ending("failed", failure, refused=failures.refusal(shown) if journal.in_request else None)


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
        encoded = to_json(output, bytes_mode="base64", inf_nan_mode="null")
        msgspec.json.decode(encoded)  # or it could not be read back
    except ValueError as error:
        raise EdridError(
            "The agent's output has no JSON form. Use a Pydantic model, a dataclass or plain values.",
            kind="output-unstorable",
        ) from error
    return encoded
