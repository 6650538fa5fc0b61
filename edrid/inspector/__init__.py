"""The inspector: recent runs rebuilt from the audit stream, queries over them, and the dashboard."""

from pathlib import Path

from edrid.inspector.events import (
    AgentInspectorAction,
    AgentInspectorActionResponse,
    AgentInspectorOverview,
    AgentInspectorOverviewResponse,
    AgentInspectorRun,
    AgentInspectorRunResponse,
    AgentInspectorRuns,
    AgentInspectorRunsResponse,
    AgentInspectorStats,
    AgentInspectorStatsResponse,
    AgentInspectorUpdate,
    AgentInspectorUpdateResponse,
)
from edrid.inspector.manager import AgentInspectorManager
from edrid.inspector.records import ChangeKind, StoreChange, StoreLimits, StoreStats
from edrid.inspector.state import ActionState, AttemptState, RunState
from edrid.inspector.store import InspectorStore

DASHBOARD = Path(__file__).with_name("dashboard")
"""The dashboard's static files. The page is `index.html`, which expects the rest under `/edri/static/`."""

__all__ = [
    "DASHBOARD",
    "ActionState",
    "AgentInspectorAction",
    "AgentInspectorActionResponse",
    "AgentInspectorManager",
    "AgentInspectorOverview",
    "AgentInspectorOverviewResponse",
    "AgentInspectorRun",
    "AgentInspectorRunResponse",
    "AgentInspectorRuns",
    "AgentInspectorRunsResponse",
    "AgentInspectorStats",
    "AgentInspectorStatsResponse",
    "AgentInspectorUpdate",
    "AgentInspectorUpdateResponse",
    "AttemptState",
    "ChangeKind",
    "InspectorStore",
    "RunState",
    "StoreChange",
    "StoreLimits",
    "StoreStats",
]
