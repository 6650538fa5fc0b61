"""The OpenAI SDK's client, spared the work that it would repeat on every request."""

from functools import cached_property
from typing import Any

from openai import AsyncOpenAI


def _send_as_they_are(resource: Any, *names: str) -> None:
    """The SDK walks its parameters type by type, which for a long conversation costs more than all the rest.

    These lists are plain JSON already, so they go in `extra_body`, which it does not walk.
    """
    create = resource.create

    def create_unwalked(**parameters: Any) -> Any:
        lists = {name: parameters[name] for name in names if isinstance(parameters.get(name), list)}
        extra_body = lists | (parameters.get("extra_body") or {})
        return create(**parameters | dict.fromkeys(lists, ()) | {"extra_body": extra_body})

    resource.create = create_unwalked


class OpenAIClient(AsyncOpenAI):
    _variant: tuple[dict[str, Any], Any] | None = None

    @cached_property
    def chat(self) -> Any:
        chat = super().chat
        _send_as_they_are(chat.completions, "messages", "tools")
        return chat

    @cached_property
    def responses(self) -> Any:
        responses = super().responses
        _send_as_they_are(responses, "input", "tools")
        return responses

    def with_options(self, **options: Any) -> Any:
        """Each request asks for the same variant, and a new one would start with a trip to a thread."""
        if self._variant is None or self._variant[0] != options:
            self._variant = options, self.copy(**options)
        return self._variant[1]
