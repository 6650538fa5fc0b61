"""Durable runs, their conversations, and the approvals inbox."""

from edrid.runs.approval import (
    Approval,
    ApprovalClosed,
    ApprovalPage,
    ApprovalRequested,
    DecideApproval,
    GetApproval,
    ListApprovals,
)
from edrid.runs.conversation import (
    Conversation,
    ConversationPage,
    DeleteConversation,
    DeleteConversations,
    Deleted,
    GetConversation,
    ListConversations,
)
from edrid.runs.conversations import Conversations
from edrid.runs.inbox import Inbox
from edrid.runs.manager import Runs
from edrid.runs.run import (
    AgentList,
    Binary,
    CancelRun,
    GetRun,
    ListAgents,
    ListRuns,
    Run,
    RunError,
    RunFinished,
    RunPage,
    StartRun,
    Usage,
)
from edrid.runs.stream import RunEvent

__all__ = [
    "AgentList",
    "Approval",
    "ApprovalClosed",
    "ApprovalPage",
    "ApprovalRequested",
    "Binary",
    "CancelRun",
    "Conversation",
    "ConversationPage",
    "Conversations",
    "DecideApproval",
    "DeleteConversation",
    "DeleteConversations",
    "Deleted",
    "GetApproval",
    "GetConversation",
    "GetRun",
    "Inbox",
    "ListAgents",
    "ListApprovals",
    "ListConversations",
    "ListRuns",
    "Run",
    "RunError",
    "RunEvent",
    "RunFinished",
    "RunPage",
    "Runs",
    "StartRun",
    "Usage",
]
