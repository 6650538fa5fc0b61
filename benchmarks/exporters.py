"""CPU that metrics, traces and a webhook add to a run of two model requests and a tool.

From the checkout: `python -m benchmarks.exporters`.
"""

import asyncio
import os
import tempfile
import time
from pathlib import Path

from edrid.exporters import traces_otlp
from edrid.exporters.metrics import Metrics
from edrid.testing import serve
from tests.support.clerk import project, scrape
from tests.support.receiver import Receiver

RUNS = 320
ROW = {"agent": "clerk", "status": "succeeded", "created_at": 1, "finished_at": 2, "elapsed": 1}
ROW["usage"] = b'{"requests":2,"tool_calls":1,"input_tokens":20,"output_tokens":6,"cost":0.5}'


async def milliseconds_a_run(config):
    """Of the whole process, which also holds the client and the receiver."""
    async with serve(config, live=True) as daemon:
        await daemon.run("clerk", "look")
        await scrape(daemon)
        started = time.process_time()
        for _ in range(RUNS // 16):
            await asyncio.gather(*(daemon.run("clerk", "look") for _ in range(16)))
    return (time.process_time() - started) / RUNS * 1e3


async def main(folder, receiver):
    async with serve(project(folder, ""), live=True) as daemon:
        metrics = Metrics(daemon._daemon.runs, float)
        started = time.process_time()
        for _ in range(100_000):
            metrics.observe(ROW)
        print(f"metrics          {(time.process_time() - started) * 10:.1f} µs a run")
    print(f"a run            {await milliseconds_a_run(project(folder, '')):.1f} ms")
    hook = f'[webhooks.ops]\nurl = "{receiver.url}"\nsecret = "{"x" * 32}"'
    print(f"with a webhook   {await milliseconds_a_run(project(folder, hook)):.1f} ms")
    os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"], traces_otlp.FLUSH_SECONDS = receiver.url, 60
    print(f"with traces      {await milliseconds_a_run(project(folder, '')):.1f} ms")


with tempfile.TemporaryDirectory() as scratch, Receiver() as listening:
    asyncio.run(main(Path(scratch), listening))
