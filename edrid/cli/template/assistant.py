"""An ordinary Pydantic AI agent. Its model comes from config.toml."""

from datetime import UTC, datetime

from pydantic_ai import Agent

agent = Agent(instructions="Answer briefly.", description="Answers questions, and knows the time.")


@agent.tool_plain
def current_time() -> str:
    """The date and time now, in UTC."""
    return datetime.now(UTC).isoformat(timespec="seconds")
