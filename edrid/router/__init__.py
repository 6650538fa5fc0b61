"""Typed events, and the router that carries them between managers and workers."""

from edrid.router.api import ApiRoute, api, api_notification, api_route
from edrid.router.components import Component, Manager, Worker
from edrid.router.deadline import Deadline, clocks_stopped
from edrid.router.event import DAEMON, SCOPES, Caller, Event, Response, current_event, response_type
from edrid.router.router import DEFAULT_TIMEOUT, Router
from edrid.router.subscription import Subscription
from edrid.router.threads import THREADS, Threads, call

__all__ = [
    "DAEMON",
    "DEFAULT_TIMEOUT",
    "SCOPES",
    "THREADS",
    "ApiRoute",
    "Caller",
    "Component",
    "Deadline",
    "Event",
    "Manager",
    "Response",
    "Router",
    "Subscription",
    "Threads",
    "Worker",
    "api",
    "api_notification",
    "api_route",
    "call",
    "clocks_stopped",
    "current_event",
    "response_type",
]
