"""The rules for a conversation that a client keeps, and sends whole with each turn."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import Any

import msgspec
from pydantic_ai import (
    BinaryContent,
    FileUrl,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    SystemPromptPart,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from edrid.encoding import convert
from edrid.errors import BadRequest
from edrid.runs import Binary

BOUNDS = msgspec.Meta(
    max_length=4096, extra_json_schema={"minItems": 1}, description="The last message must be the user's."
)
"""Of a list of messages, which are decoded and stored on the loop. `split` refuses an empty one."""


def client_tools(field: str) -> BadRequest:
    return BadRequest(
        f"An agent runs its own tools, and cannot call the client's. Leave `{field}` out.",
        kind="client-tools",
    )


def no_user_message() -> BadRequest:
    return BadRequest("The last message must be the user's, with text or a file.", kind="no-user-message")


def not_inline() -> BadRequest:
    return BadRequest(
        "The daemon fetches no file. Send it inline, in base64, as in `data:image/png;base64,...`.",
        kind="file-not-inline",
    )


def file_from(media_type: str, data: str | bytes) -> BinaryContent:
    """`data` as text is base64."""
    try:
        file = convert({"kind": "binary", "media_type": media_type, "data": data}, Binary)
    except msgspec.ValidationError:
        raise BadRequest(
            "A file needs a media type, such as image/png, and its data in base64.", kind="invalid-file"
        ) from None
    return BinaryContent.narrow_type(BinaryContent(file.data, media_type=file.media_type))


def file_at(url: str) -> BinaryContent:
    if not url.startswith("data:"):
        raise not_inline()
    media_type, _, data = url.removeprefix("data:").partition(";base64,")
    return file_from(media_type, data)


def split(parts: Sequence[Any]) -> tuple[Any, list[ModelMessage]]:
    """The prompt and the messages before it, from the parts of a client's messages in order.

    Each part is made anew from what a person could have typed or seen, so that nothing else that a client
    claims, such as a provider's settings or a call that waits to run, gets as far as the agent.
    """
    *earlier, last = parts or [None]
    if not (isinstance(last, UserPromptPart) and (content := _content(last))):
        raise no_user_message()
    prompt = content if isinstance(content, str) else [_in_prompt(item) for item in content]
    return prompt, list(_messages(_rebuilt(earlier)))


def _messages(parts: Iterator[Any]) -> Iterator[ModelMessage]:
    """Providers refuse a call that has no result, and a paused or stopped run leaves one with its client."""
    groups = [list(group) for _, group in groupby(parts, _is_the_models)]
    answers: list[ToolReturnPart] = []
    for group, following in pairwise([*groups, []]):
        if not _is_the_models(group[0]):
            if asked := [*answers, *(part for part in group if not isinstance(part, ToolReturnPart))]:
                yield ModelRequest(asked)
            continue
        results = {part.tool_call_id: part for part in following if isinstance(part, ToolReturnPart)}
        said: list[TextPart | ToolCallPart] = []
        answers = []
        for part in group:
            if isinstance(part, TextPart):
                said.append(part)
            elif result := results.pop(part.tool_call_id, None):
                said.append(part)
                answers.append(ToolReturnPart(part.tool_name, result.content, part.tool_call_id))
        if said:
            yield ModelResponse(said)


def _is_the_models(part: Any) -> bool:
    return isinstance(part, TextPart | ToolCallPart)


def _rebuilt(parts: Sequence[Any]) -> Iterator[Any]:
    for part in parts:
        match part:
            case SystemPromptPart() if part.content:
                yield SystemPromptPart(part.content)
            case UserPromptPart() if content := _content(part):
                yield UserPromptPart(content)
            case TextPart() if part.content:
                yield TextPart(part.content)
            case ToolCallPart():
                yield ToolCallPart(part.tool_name, part.args, part.tool_call_id)
            case ToolReturnPart():  # as text, because JSON in the shape of a file's URL would load as one
                yield ToolReturnPart(part.tool_name, part.model_response_str(), part.tool_call_id)


def _content(part: UserPromptPart) -> str | list[str | BinaryContent]:
    if isinstance(part.content, str):
        return part.content
    items = [_inline(item) for item in part.content if item != ""]
    return items[0] if len(items) == 1 and isinstance(items[0], str) else items


def _inline(item: Any) -> str | BinaryContent:
    match item:
        case str():
            return item
        case BinaryContent():
            return file_from(item.media_type, item.data)
        case FileUrl():
            return file_at(item.url)
    raise not_inline()


def _in_prompt(item: str | BinaryContent) -> Any:
    if isinstance(item, str):
        return item
    return {"kind": "binary", "media_type": item.media_type, "data": item.data}
