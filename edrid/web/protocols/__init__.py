"""Other people's protocols, each a translation onto `StartRun` and the run's events."""

from edrid.web.gateway import Gateway
from edrid.web.operations import Endpoint
from edrid.web.protocols.ag_ui import ag_ui_endpoints
from edrid.web.protocols.mcp import mcp_endpoints
from edrid.web.protocols.openai import openai_endpoints
from edrid.web.protocols.visit import Visits

__all__ = ["protocol_endpoints"]


def protocol_endpoints(gateway: Gateway) -> list[Endpoint]:
    visits = Visits(gateway)
    return [*openai_endpoints(visits), *mcp_endpoints(visits), *ag_ui_endpoints(visits)]
