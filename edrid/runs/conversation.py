"""A conversation, and the events about conversations."""

from datetime import datetime
from typing import Any

from msgspec import Struct

from edrid.router import Event, Response, api
from edrid.runs.fields import Name, PageSize


class Conversation(Response):
    id: str
    messages: list[dict[str, Any]]
    """As `ModelMessagesTypeAdapter` loads them, without the agents' own prompts."""


class ConversationSummary(Struct):
    id: str
    user_id: str | None
    owner: str
    turns: int
    created_at: datetime
    updated_at: datetime


class ConversationPage(Response):
    conversations: list[ConversationSummary]
    next: str | None


class Deleted(Response):
    deleted: int


@api("/v1/conversations", method="GET", resource="conversations")
class ListConversations(Event[ConversationPage], kw_only=True):
    """Conversations, newest first."""

    user_id: Name | None = None
    limit: PageSize = 50
    cursor: Name | None = None


@api("/v1/conversations/{id:path}", method="GET", resource="conversation")
class GetConversation(Event[Conversation]):
    """One conversation's messages. An `admin` key says with `owner` whose, if several keys use the id."""

    id: Name
    user_id: Name | None = None
    owner: Name | None = None


@api("/v1/conversations/{id:path}", method="DELETE", resource="conversation-delete")
class DeleteConversation(Event[Deleted]):
    """Cancel a conversation's runs and erase it, with its runs, their approvals and their child runs."""

    id: Name
    user_id: Name | None = None
    owner: Name | None = None


@api("/v1/conversations", method="DELETE", resource="conversations-delete")
class DeleteConversations(Event[Deleted]):
    """Erase every conversation of one end user."""

    user_id: Name
    owner: Name | None = None
