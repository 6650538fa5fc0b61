from dataclasses import dataclass, field

from edrid.agents import Host
from edrid.runs.cohorts import Cohorts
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
    cohorts: Cohorts = field(default_factory=Cohorts)
