"""Requests and answers of OpenAI's Chat Completions, and a request's messages as Pydantic AI's parts."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from pydantic_ai import (
    BinaryContent,
    SystemPromptPart,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from edrid.errors import BadRequest
from edrid.web.operations import ErrorDetail
from edrid.web.protocols.history import BOUNDS, client_tools, file_at, file_from, not_inline


class ChatText(Struct, tag_field="type", tag="text"):
    text: str


class ChatRefusal(Struct, tag_field="type", tag="refusal"):
    refusal: str


class ChatUrl(Struct):
    url: str


class ChatImage(Struct, tag_field="type", tag="image_url"):
    image_url: ChatUrl | str


class ChatAudioData(Struct):
    data: str
    format: Literal["wav", "mp3"]


class ChatAudio(Struct, tag_field="type", tag="input_audio"):
    input_audio: ChatAudioData


class ChatFileData(Struct):
    file_data: str | None = None


class ChatFile(Struct, tag_field="type", tag="file"):
    file: ChatFileData


class ChatFunction(Struct):
    name: str
    arguments: str


class ChatToolCall(Struct):
    id: str
    function: ChatFunction


ChatPart = ChatText | ChatRefusal | ChatImage | ChatAudio | ChatFile


class ChatMessage(Struct, omit_defaults=True):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[ChatPart] | None = None
    tool_calls: list[ChatToolCall] | None = None
    tool_call_id: str | None = None


class ChatStreamOptions(Struct):
    include_usage: bool | None = None


class ChatResponseFormat(Struct):
    type: str


class ChatRequest(Struct):
    """Other fields are ignored, unless they ask for an answer of another kind than the agent gives."""

    model: str
    messages: Annotated[list[ChatMessage], BOUNDS]
    stream: bool | None = None
    stream_options: ChatStreamOptions | None = None
    response_format: ChatResponseFormat | None = None
    user: Annotated[str, Meta(max_length=200)] | None = None
    metadata: dict[str, Any] | None = None


class ChatChoice(Struct):
    message: ChatMessage
    index: int = 0
    finish_reason: Literal["stop"] = "stop"
    logprobs: None = None


class ChatUsage(Struct):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int


class ChatCompletion(Struct):
    id: str
    created: int
    model: str
    choices: list[ChatChoice]
    usage: ChatUsage
    object: Literal["chat.completion"] = "chat.completion"


class ChatModel(Struct):
    id: str
    created: int
    description: str | None
    object: Literal["model"] = "model"
    owned_by: str = "edrid"


class ChatModelList(Struct):
    data: list[ChatModel]
    object: Literal["list"] = "list"


class ChatErrorDetail(ErrorDetail):
    type: str
    code: str
    param: None = None


class ChatError(Struct):
    error: ChatErrorDetail


_HARMLESS: dict[str, tuple[Any, ...]] = {
    "n": (1,),
    "stop": ([], ""),
    "logprobs": (False,),
    "top_logprobs": (0,),
    "logit_bias": ({},),
    "modalities": ([], ["text"]),
    "audio": (),
    "web_search_options": (),
}
"""The values, besides null, at which these parameters ask for nothing."""


def refuse_unsupported(body: dict[str, Any]) -> None:
    for name in ("tools", "functions"):
        if body.get(name):
            raise client_tools(name)
    for name in ("tool_choice", "function_call"):
        if body.get(name) not in (None, "auto", "none"):
            raise client_tools(name)
    for name, harmless in _HARMLESS.items():
        if body.get(name) not in (None, *harmless):
            raise BadRequest(f"Agents do not support `{name}`. Leave it out.", kind="unsupported-parameter")


def parts_of(message: ChatMessage) -> Iterator[Any]:
    content = message.content or ""
    items = [content] if isinstance(content, str) else [_item(part) for part in content]
    if message.role == "user":
        yield UserPromptPart(items)
        return
    if len(texts := [item for item in items if isinstance(item, str)]) < len(items):
        raise BadRequest("Only the user's messages may hold files.", kind="invalid-file")
    text = "\n".join(texts)
    if message.role == "assistant":
        yield TextPart(text)
        for call in message.tool_calls or ():
            yield ToolCallPart(call.function.name, call.function.arguments, call.id)
    elif message.role == "tool":
        yield ToolReturnPart("", text, message.tool_call_id or "")
    else:
        yield SystemPromptPart(text)


def _item(part: ChatPart) -> str | BinaryContent:
    match part:
        case ChatText(text) | ChatRefusal(text):
            return text
        case ChatImage(ChatUrl(url) | str(url)) | ChatFile(ChatFileData(str(url))):
            return file_at(url)
        case ChatAudio(audio):
            return file_from("audio/mpeg" if audio.format == "mp3" else "audio/wav", audio.data)
    raise not_inline()
