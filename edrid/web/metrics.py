"""`/metrics`, for Prometheus."""

from starlette.requests import Request
from starlette.responses import Response as Reply
from starlette.routing import Route

from edrid.exporters.metrics import Metrics
from edrid.router import Caller
from edrid.web.gateway import Gateway
from edrid.web.openapi import Operation

METRICS_OPERATIONS = [
    Operation(
        "GET",
        "/metrics",
        "metrics",
        "Figures in Prometheus's text format.",
        "inspect",
        answer=None,
        other_media=("text/plain",),
    )
]


def metrics_routes(gateway: Gateway, metrics: Metrics) -> list[Route]:
    async def scrape(request: Request, caller: Caller) -> Reply:
        return Reply(await metrics.scrape(), media_type="text/plain; version=0.0.4")

    return [gateway.route("GET", "/metrics", "inspect", scrape)]
