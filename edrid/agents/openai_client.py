"""The OpenAI SDK's client, spared the work that it would repeat on every request."""

from functools import cached_property
from typing import Any

from openai import AsyncOpenAI
from openai.types.chat import ChatCompletion
from pydantic import BaseModel, ValidationError

from edrid.agents.stages import next_stage


def _send_as_they_are(resource: Any, *names: str) -> None:
    """The SDK walks its parameters type by type, which for a long conversation costs more than all the rest.

    These lists are plain JSON already, so they go in `extra_body`, which it does not walk.
    """
    create = resource.create

    async def create_unwalked(**parameters: Any) -> Any:
        await next_stage()
        lists = {name: parameters[name] for name in names if isinstance(parameters.get(name), list)}
        extra_body = lists | (parameters.get("extra_body") or {})
        return await create(**parameters | dict.fromkeys(lists, ()) | {"extra_body": extra_body})

    resource.create = create_unwalked


class _Completion(ChatCompletion):
    @classmethod
    def construct(cls, _fields_set: set[str] | None = None, **values: Any) -> Any:
        """The SDK builds an answer field by field in Python, to accept any. Few need that."""
        try:
            return ChatCompletion.model_validate(values, strict=True)
        except ValidationError:
            return ChatCompletion.construct(_fields_set, **values)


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

    async def post(self, path: str, *, cast_to: Any, **options: Any) -> Any:
        cast_to = _Completion if cast_to is ChatCompletion else cast_to
        if not (self.base_url.query or self.base_url.fragment):  # the SDK caches only a whole URL's parts
            path = f"{str(self.base_url).rstrip('/')}/{path.lstrip('/')}"
        await next_stage()
        answer = await super().post(path, cast_to=cast_to, **options)
        if isinstance(answer, BaseModel):  # a stream would be left open by a cancel
            await next_stage()
        return answer

    def with_options(self, **options: Any) -> Any:
        """Each request asks for the same variant, and a new one would start with a trip to a thread."""
        if self._variant is None or self._variant[0] != options:
            self._variant = options, self.copy(**options)
        return self._variant[1]
