"""LangChain's messages as typed messages, and back."""

from __future__ import annotations

import base64
import hashlib
import json
import math
import re
from contextlib import suppress
from enum import Enum
from typing import Any

from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from pydantic_core import to_json

from turnstore import v1 as pb
from turnstore._adapters.calls import as_id
from turnstore._adapters.parts import arguments_of, base64_of, bytes_of, text_part
from turnstore._adapters.templates import fill_template, set_template
from turnstore._json import well_formed
from turnstore._messages import tool_call, tool_calls_of

from .known_messages import Identity

_FRAMEWORK = "langchain"
_ROLES: dict[type[BaseMessage], pb.Role.ValueType] = {
    SystemMessage: pb.ROLE_SYSTEM,
    HumanMessage: pb.ROLE_USER,
    AIMessage: pb.ROLE_ASSISTANT,
    ToolMessage: pb.ROLE_TOOL,
}
_CLASSES = {role: kind for kind, role in _ROLES.items()}
# A model's stream adds up to one, which an application's own reducer may leave in the state.
_ROLES[AIMessageChunk] = pb.ROLE_ASSISTANT
_DEEPEST_JSON = 64


def is_storable(value: Any) -> bool:
    """Subclasses and the rarer kinds of message stay in their channel's value."""
    return type(value) in _ROLES


def identity_of(message: BaseMessage, serde: SerializerProtocol) -> Identity:
    return Identity(hashlib.sha256(serde.dumps_typed(message)[1]).digest(), message.id or "")


def to_stored(message: BaseMessage, serde: SerializerProtocol) -> pb.Message:
    # Unlike the template, the group id outlasts an edit or a redaction.
    stored = pb.Message(role=_ROLES[type(message)], group_id=as_id(message.id or ""))
    blocks = [message.content] if isinstance(message.content, str) else message.content
    parts = [part for part in map(_part_of, blocks) if part]
    if isinstance(message, ToolMessage):
        parts = [part for part in parts if not part.HasField("reasoning")]
        if call_id := as_id(message.tool_call_id):
            name, failed = as_id(message.name or ""), message.status == "error"
            parts = [
                pb.Part(tool_result=pb.ToolResult(call_id=call_id, name=name, is_error=failed, parts=parts))
            ]
    if isinstance(message, AIMessage):
        parts += (
            tool_call(as_id(call["id"] or ""), call["name"], _plain(call["args"]))
            for call in message.tool_calls
            if as_id(call["name"])
        )
        _describe(stored, message)
    stored.parts.extend(parts)

    template: dict[str, Any] = {"fields": {}}
    if isinstance(message, AIMessageChunk):
        template["chunk"] = True
    for name, value in message.model_dump(exclude_defaults=True).items():
        if _is_json(value):
            template["fields"][name] = value
        else:
            kind, data = serde.dumps_typed(value)
            template.setdefault("serialized", {})[name] = [kind, base64.b64encode(data).decode()]
    set_template(stored, _FRAMEWORK, template)
    return stored


def from_stored(stored: pb.Message, serde: SerializerProtocol) -> BaseMessage:
    template = fill_template(stored, _FRAMEWORK) or {"fields": _fields_of(stored)}
    for name, (kind, data) in template.get("serialized", {}).items():
        template["fields"][name] = serde.loads_typed((kind, base64.b64decode(data)))
    return (AIMessageChunk if template.get("chunk") else _CLASSES[stored.role])(**template["fields"])


def _is_json(value: Any, depth: int = 0) -> bool:
    """Whether JSON gives the value back as it is."""
    if type(value) is dict:
        return all(type(key) is str for key in value) and _is_json(list(value.values()), depth)
    if type(value) is list:
        return depth < _DEEPEST_JSON and all(_is_json(item, depth + 1) for item in value)
    if isinstance(value, str | int):  # A message's `text` is a subclass of str.
        return not isinstance(value, Enum)
    return value is None or (type(value) is float and math.isfinite(value))


def _plain(arguments: dict[str, Any]) -> Any:
    """The nearest JSON. If that differs, the template has the exact arguments."""
    if _is_json(arguments):
        return arguments
    return json.loads(to_json(arguments, fallback=str, inf_nan_mode="null", bytes_mode="base64"))


def _part_of(block: str | dict[str, Any]) -> pb.Part | None:
    """Blocks of other kinds are only in the template."""
    match block:
        case str(text) | {"type": "text", "text": str(text)}:
            return text_part(text) if text else None
        case {"type": "reasoning", "reasoning": str(text)} | {"type": "thinking", "thinking": str(text)}:
            return pb.Part(reasoning=pb.Reasoning(text=well_formed(text)))
        case {"type": "image_url", "image_url": str(url) | {"url": str(url)}}:
            return _media_at(url, "image/*")
        case {"type": "image" | "audio" | "video" | "file" as kind}:
            media_type = str(block.get("mime_type") or ("" if kind == "file" else f"{kind}/*"))
            if isinstance(data := block.get("base64") or block.get("data"), str):
                return _media_at(f"data:{media_type};base64,{data}", media_type)
            if isinstance(block.get("url"), str):
                return _media_at(block["url"], media_type)
    return None


def _media_at(url: str, media_type: str) -> pb.Part | None:
    with suppress(ValueError):
        if prefix := re.match(r"data:([^;,]*)[^,]*;base64,", url):
            return pb.Part(media=pb.Media(media_type=prefix[1], data=bytes_of(url[prefix.end() :])))
        return pb.Part(media=pb.Media(media_type=media_type, url=url))
    return None


def _describe(stored: pb.Message, message: AIMessage) -> None:
    def first_of(*names: str) -> str:
        return as_id(str(next(filter(None, map(message.response_metadata.get, names)), "")))

    stored.model = first_of("model_name", "model")
    stored.finish_reason = first_of("finish_reason", "stop_reason")
    if usage := message.usage_metadata:
        read, written = usage.get("input_token_details", {}), usage.get("output_token_details", {})
        counts = {
            "input_tokens": usage.get("input_tokens"),
            "cache_read_tokens": read.get("cache_read"),
            "cache_write_tokens": read.get("cache_creation"),
            "output_tokens": usage.get("output_tokens"),
            "reasoning_tokens": written.get("reasoning"),
        }
        for name, count in counts.items():
            setattr(stored.usage, name, max(count or 0, 0))


def _fields_of(stored: pb.Message) -> dict[str, Any]:
    """A message that was edited or redacted, from its parts alone."""
    result = next((part.tool_result for part in stored.parts if part.HasField("tool_result")), None)
    blocks = [block for block in map(_block_of, result.parts if result else stored.parts) if block]
    all_text = all(block["type"] == "text" for block in blocks)
    content = "".join(block["text"] for block in blocks) if all_text else blocks
    fields: dict[str, Any] = {"id": stored.group_id or None, "content": content}
    if calls := tool_calls_of(stored):
        fields["tool_calls"] = [
            {"id": call.id, "name": call.name, "args": arguments_of(call)} for call in calls
        ]
    if stored.role == pb.ROLE_TOOL:
        result = result or pb.ToolResult()
        status = "error" if result.is_error else "success"
        fields.update(tool_call_id=result.call_id, name=result.name or None, status=status)
    return fields


def _block_of(part: pb.Part) -> dict[str, Any] | None:
    if text := part.text or part.json:
        return {"type": "text", "text": text}
    if part.media.url or part.media.data:
        family = part.media.media_type.partition("/")[0]
        kind = family if family in ("image", "audio", "video") else "file"
        if part.media.url:
            return {"type": kind, "url": part.media.url}
        return {"type": kind, "base64": base64_of(part.media), "mime_type": part.media.media_type}
    return None
