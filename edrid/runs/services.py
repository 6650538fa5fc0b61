import asyncio
from dataclasses import dataclass, field

from edrid.agents import Host
from edrid.runs.leases import Leases
from edrid.runs.store import Database, RunStore
from edrid.runs.watchers import Watchers


@dataclass(frozen=True)
class Services:
    """What the parts that accept, schedule and execute runs all work with."""

    host: Host
    database: Database
    store: RunStore
    watchers: Watchers
    leases: Leases
    starting: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Runs start one at a time, a turn of the loop apart. That keeps turns short however many arrive."""
