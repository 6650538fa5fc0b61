"""`/metrics`, for Prometheus."""

from starlette.requests import Request
from starlette.responses import Response as Reply

from edrid.exporters.metrics import Metrics
from edrid.router import Caller
from edrid.web.operations import Endpoint, Operation


def metrics_endpoint(metrics: Metrics) -> Endpoint:
    async def scrape(request: Request, caller: Caller) -> Reply:
        return Reply(await metrics.scrape(), media_type="text/plain; version=0.0.4")

    about = "Figures in Prometheus's text format."
    return Endpoint(
        Operation("GET", "/metrics", "metrics", about, "inspect", answer=None, other_media=("text/plain",)),
        scrape,
    )
