"""A transcript's user and assistant entries as typed messages, and back. entries.ts does the same."""

from __future__ import annotations

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from turnstore import v1 as pb
from turnstore._adapters.calls import as_id
from turnstore._adapters.parts import arguments_of, base64_of, bytes_of, request_role, text_part
from turnstore._adapters.templates import REMOVED, fill_template, set_template
from turnstore._json import json_text, well_formed

FRAMEWORK = "claude-agent-sdk"
Json = dict[str, Any]

_PLACE_FIELDS = (
    "type",
    "uuid",
    "parentUuid",
    "sessionId",
    "timestamp",
    "isSidechain",
    "agentId",
    "isMeta",
    "isCompactSummary",
    "cwd",
)


def place_of(entry: Json) -> Json:
    """The fields that link an entry into its transcript, which must outlast a redaction."""
    return {field: entry[field] for field in _PLACE_FIELDS if field in entry}


def message_of(entry: Json) -> pb.Message | None:
    """None for an entry that is the SDK's own bookkeeping."""
    match entry:
        case {
            "type": "user" | "assistant" as speaker,
            "uuid": str(id),
            "message": {"content": str() | list() as content} as said,
        } if as_id(id):
            message = pb.Message(id=id, parts=[_typed(block, speaker) for block in _blocks(content)])
        case _:
            return None
    if speaker == "assistant":
        message.role = pb.ROLE_ASSISTANT
        message.group_id, message.model, message.finish_reason = (
            as_id(said.get(field)) for field in ("id", "model", "stop_reason")
        )
    else:
        message.role = request_role(message.parts)
    with suppress(ValueError):
        message.create_time.FromJsonString(str(entry.get("timestamp")))
    set_template(message, FRAMEWORK, entry)
    return message


def usage_of(entry: Json) -> pb.Usage | None:
    """What a finished response spent. Each of its entries repeats that, and so does a fork's copy."""
    copied = "forkedFrom" in entry or entry.get("requestSessionId") not in (None, entry.get("sessionId"))
    match entry:
        case {"message": {"stop_reason": str(), "usage": dict(usage)}} if not copied:
            read = usage.get("cache_read_input_tokens") or 0
            written = usage.get("cache_creation_input_tokens") or 0
            return pb.Usage(
                input_tokens=(usage.get("input_tokens") or 0) + read + written,
                cache_read_tokens=read,
                cache_write_tokens=written,
                output_tokens=usage.get("output_tokens") or 0,
            )
    return None


def entry_of(place: Json, message: pb.Message) -> Json:
    entry: Json | None = fill_template(message, FRAMEWORK)
    if entry is not None:
        return entry
    content = _untyped(message.parts) or [{"type": "text", "text": REMOVED}]
    said: Json = {"role": place["type"], "content": content}
    if place["type"] == "assistant":
        usage = {"input_tokens": 0, "output_tokens": 0}
        said |= {
            "type": "message",
            "id": message.group_id or place["uuid"],
            "model": message.model,
            "usage": usage,
        }
        said["stop_reason"] = message.finish_reason or None
    return {**place, "message": said}


def _blocks(content: Any) -> list[Any]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return content if isinstance(content, list) else []


def _typed(block: Any, speaker: str) -> pb.Part:
    match speaker, block:
        case _, {"type": "text", "text": str(text)}:
            return text_part(text)
        case "assistant", {"type": "thinking", "thinking": str(text), "signature": str(signature)}:
            reasoning = pb.Reasoning(text=well_formed(text))
            return pb.Part(reasoning=reasoning, signature=signature, signature_format=pb.FORMAT_ANTHROPIC)
        case "assistant", {"type": "tool_use", "id": str(id), "name": str(name), "input": input} if (
            id and name
        ):
            return pb.Part(tool_call=pb.ToolCall(id=id, name=name, arguments=json_text(input)))
        case "user", {"type": "tool_result", "tool_use_id": str(id)} if id:
            output = [_typed(inner, "tool") for inner in _blocks(block.get("content"))]
            failed = block.get("is_error") is True
            return pb.Part(tool_result=pb.ToolResult(call_id=id, parts=output, is_error=failed))
        case _, {
            "type": "image" | "document",
            "source": {"type": "base64", "media_type": str(kind), "data": str(data)},
        }:
            with suppress(ValueError):
                return pb.Part(media=pb.Media(media_type=kind, data=bytes_of(data)))
    return pb.Part(opaque=pb.Opaque(format=pb.FORMAT_ANTHROPIC, json=json_text(block)))


def _untyped(parts: Iterable[pb.Part]) -> list[Json]:
    return [block for part in parts if (block := _block(part))]


def _block(part: pb.Part) -> Json | None:
    """None for a part that Anthropic would refuse."""
    match part.WhichOneof("kind"):
        case "text" | "json" if text := part.text or part.json:
            return {"type": "text", "text": text}
        case "reasoning" if part.signature:
            return {"type": "thinking", "thinking": part.reasoning.text, "signature": part.signature}
        case "tool_call":
            call = part.tool_call
            return {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments_of(call)}
        case "tool_result":
            result = part.tool_result
            content = _untyped(result.parts) or REMOVED
            return {
                "type": "tool_result",
                "tool_use_id": result.call_id,
                "content": content,
                "is_error": result.is_error,
            }
        case "media" if part.media.data:
            source = {"type": "base64", "media_type": part.media.media_type, "data": base64_of(part.media)}
            return {
                "type": "image" if part.media.media_type.startswith("image/") else "document",
                "source": source,
            }
        case "opaque" if part.opaque.format == pb.FORMAT_ANTHROPIC:
            block: Json = json.loads(part.opaque.json)
            return block
    return None
