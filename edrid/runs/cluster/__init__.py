"""Several daemons on one PostgreSQL. Importing this needs the extra `postgres`."""

from edrid.agents import Host
from edrid.runs.cluster.jobs import Jobs
from edrid.runs.cluster.leases import ClusterLeases
from edrid.runs.cluster.scheduler import ClusterScheduler
from edrid.runs.cluster.watchers import ClusterWatchers
from edrid.runs.scheduler import Scheduler
from edrid.runs.services import Services
from edrid.runs.store import RunStore
from edrid.runs.store.postgres import Postgres

__all__ = ["join"]


def join(url: str, host: Host, store: RunStore) -> tuple[Services, Scheduler]:
    """A node's parts. None of them connects before it is started."""
    takeover_after = host.config.server.takeover_after
    database = Postgres(url, patience=takeover_after / 2)
    jobs = Jobs(database, takeover_after)
    watchers = ClusterWatchers(database)
    leases = ClusterLeases(database, jobs, store)
    services = Services(host, database, store, watchers, leases)
    scheduler = ClusterScheduler(services, jobs)
    leases.checks += [scheduler.check, watchers.check]
    return services, scheduler
