"""A daemon that turns Pydantic AI agents into a service."""
