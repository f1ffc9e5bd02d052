"""Builds and reads typed messages."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from typing_extensions import Unpack

from turnstore import v1 as pb
from turnstore._json import provider_json, structure_json, well_formed
from turnstore._options import MessageFields

Content: TypeAlias = str | pb.Part | Sequence[str | pb.Part]
"""A string stands for a text part."""
Messages: TypeAlias = str | pb.Message | Sequence[pb.Message]
"""A string stands for one message of text."""
Arguments: TypeAlias = str | Mapping[str, Any] | None


def system_message(content: Content, **fields: Unpack[MessageFields]) -> pb.Message:
    return pb.Message(role=pb.ROLE_SYSTEM, parts=parts_of(content), **fields)


def user_message(content: Content, **fields: Unpack[MessageFields]) -> pb.Message:
    return pb.Message(role=pb.ROLE_USER, parts=parts_of(content), **fields)


def assistant_message(content: Content = (), **fields: Unpack[MessageFields]) -> pb.Message:
    return pb.Message(role=pb.ROLE_ASSISTANT, parts=parts_of(content), **fields)


def tool_call(id: str | None, name: str, arguments: Arguments = None) -> pb.Part:
    """A part for `assistant_message()`. With no `id`, the server makes one."""
    call = pb.ToolCall(id=id or "", id_generated=not id, name=name, arguments=arguments_text(arguments))
    return pb.Part(tool_call=call)


def tool_result(
    call_id: str, output: Any, *, is_error: bool = False, **fields: Unpack[MessageFields]
) -> pb.Message:
    """The message that answers a call. A string is stored as text, any other value as JSON."""
    result = pb.ToolResult(call_id=call_id, is_error=is_error, parts=[pb.Part(**tool_output(output))])
    return pb.Message(role=pb.ROLE_TOOL, parts=[pb.Part(tool_result=result)], **fields)


def attachment_part(attachment: pb.Attachment | str) -> pb.Part:
    """A part that refers to an upload, which is given as `upload()` returned it or by its id."""
    file = pb.Attachment(id=attachment) if isinstance(attachment, str) else attachment
    return pb.Part(media=pb.Media(attachment_id=file.id, media_type=file.media_type, filename=file.filename))


def text_of(message: pb.Message) -> str:
    """A message's text parts, joined."""
    return "".join(part.text for part in message.parts)


def tool_calls_of(message: pb.Message) -> list[pb.ToolCall]:
    """A message's whole tool calls."""
    return [part.tool_call for part in message.parts if part.HasField("tool_call")]


def arguments_text(arguments: Arguments) -> str:
    if isinstance(arguments, str):
        return arguments
    return structure_json({} if arguments is None else arguments)


def tool_output(output: Any) -> dict[str, Any]:
    """The `text` or the `json` field that holds it."""
    return {"text": well_formed(output)} if isinstance(output, str) else {"json": provider_json(output)}


def message_list(messages: Messages, role: pb.Role.ValueType) -> list[pb.Message]:
    """Copies of the messages. A string becomes a message with this role."""
    if isinstance(messages, str):
        return [pb.Message(role=role, parts=parts_of(messages))]
    typed: list[Any] = list(messages) if isinstance(messages, Sequence) else [messages]
    if not all(isinstance(message, pb.Message) for message in typed):
        raise TypeError('messages must be turnstore.v1.Message, or come with a format such as "openai-chat"')
    return [copy.copy(message) for message in typed]


def parts_of(content: Content) -> list[pb.Part]:
    parts = [content] if isinstance(content, str) or not isinstance(content, Sequence) else content
    if not all(isinstance(part, str | pb.Part) for part in parts):
        raise TypeError("content must be text, a turnstore.v1.Part, or a list of those")
    return [pb.Part(text=well_formed(part)) if isinstance(part, str) else part for part in parts]
