"""Where runs, conversations and approvals are kept. The SQL here runs on SQLite and on PostgreSQL."""

from edrid.runs.store.approvals import ApprovalStore
from edrid.runs.store.database import Database, Row, Sql, Transaction, new_id, persistently
from edrid.runs.store.runs import Ending, LostRun, Progress, RunStore
from edrid.runs.store.sqlite import Sqlite

__all__ = [
    "ApprovalStore",
    "Database",
    "Ending",
    "LostRun",
    "Progress",
    "Row",
    "RunStore",
    "Sql",
    "Sqlite",
    "Transaction",
    "new_id",
    "persistently",
]
