"""Where a run's CPU goes, layer by layer, 32 at a time: `python -m benchmarks.floor`. Rounds alternate."""

import gc
import os
import statistics
import time
from functools import partial

import pydantic_ai
import uvloop
from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from benchmarks.bench import LOOKUP, bench, repeat
from benchmarks.peers.edrid.agents import lookup
from edrid.agents.models import Models

ROUNDS, RUNS = 15, 128


async def respond(messages, info):
    return ModelResponse([ToolCallPart("lookup", {"key": "a"}) if len(messages) == 1 else TextPart("done")])


async def here(agent):
    started = time.process_time()
    await repeat(partial(agent.run, LOOKUP), RUNS)
    return (time.process_time() - started) / RUNS * 1000


async def main():
    async with bench(EDRI_PYDANTIC_AI_AUDIT="off") as unaudited, bench() as whole:
        os.environ |= whole.daemon.env
        models = Models({})
        in_worker = partial(unaudited.request, "POST", "/ask", {"prompt": LOOKUP})
        layers = {
            "Pydantic AI's loop, on a model that does nothing": FunctionModel(respond),
            "on its OpenAI model and its own client": "openai-chat:scripted",
            "on its OpenAI model and edrid's client": models.get("openai-chat:scripted"),
        }
        measures = {
            name: partial(here, Agent(model, name="a", tools=[lookup])) for name, model in layers.items()
        }
        measures |= {
            "in the daemon, in stages, over HTTP, with gates and retries": partial(
                unaudited.cost, in_worker, RUNS
            ),
            "with the journal": partial(unaudited.cost, partial(unaudited.run, "plain", LOOKUP), RUNS),
            "with the audit and the inspector": partial(
                whole.cost, partial(whole.run, "plain", LOOKUP), RUNS
            ),
        }
        rounds = []
        for _ in range(ROUNDS + 1):
            rounds.append([await measure() for measure in measures.values()])
            gc.freeze()
        await models.close()
    for name, *costs in zip(measures, *rounds[1:], strict=True):
        print(f"{name:62}{statistics.median(costs):5.1f} ms")


pydantic_ai.BANNER_ENABLED = False
uvloop.run(main())
