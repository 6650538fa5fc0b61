"""Field types that the run, conversation and approval events share."""

from datetime import UTC, datetime
from typing import Annotated

from msgspec import Meta

# PostgreSQL refuses NUL, and no other control character belongs in an id.
Name = Annotated[str, Meta(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f\x7f]*$(?!\n)")]
PageSize = Annotated[int, Meta(ge=1, le=1000)]


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
