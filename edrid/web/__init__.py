"""HTTP and WebSocket: authenticate, decode, send an event, encode."""

from edrid.web.app import Web
from edrid.web.auth import is_loopback
from edrid.web.gateway import Gateway
from edrid.web.server import bind, serving

__all__ = ["Gateway", "Web", "bind", "is_loopback", "serving"]
