"""Pydantic AI's entries as typed messages, and back.

An entry is the message with its id. The system prompts that open a request are a system message before that
one, so that they reach other providers as such and outlast a redaction of the user's words.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from datetime import timezone
from itertools import takewhile
from typing import Any

from pydantic_ai import messages as ai
from pydantic_ai.conversation_store import ConversationEntry

from turnstore import v1 as pb
from turnstore._adapters.calls import as_id
from turnstore._adapters.parts import bytes_of, output_of, request_role, text_part, value_part
from turnstore._adapters.templates import REMOVED, fill_template, set_template
from turnstore._json import json_text, well_formed

FRAMEWORK = "pydantic-ai"
_SYSTEM = "/system"
_URLS = {"image": ai.ImageUrl, "audio": ai.AudioUrl, "video": ai.VideoUrl}


def messages_of(entry: ConversationEntry) -> list[pb.Message]:
    [value] = json.loads(ai.ModelMessagesTypeAdapter.dump_json([entry.message]))
    prompts = list(takewhile(lambda part: part["part_kind"] == "system-prompt", value["parts"]))
    value["parts"] = value["parts"][len(prompts) :]
    originals = zip(value["parts"], entry.message.parts[len(prompts) :], strict=True)
    message = pb.Message(
        id=entry.id,
        parts=[typed for pair in originals for typed in _typed(*pair)],
        group_id=as_id(entry.message.run_id or ""),
    )
    if isinstance(entry.message, ai.ModelResponse):
        _describe(message, entry.message)
    else:
        message.role = request_role(message.parts)
    set_template(message, FRAMEWORK, value)
    messages = [message]
    if prompts:
        parts = [text_part(prompt["content"]) for prompt in prompts]
        messages.insert(0, pb.Message(id=entry.id + _SYSTEM, role=pb.ROLE_SYSTEM, parts=parts))
        set_template(messages[0], FRAMEWORK, {"kind": "request", "parts": prompts})
    # A request that was built by hand has a time only in its parts.
    times = (getattr(timed, "timestamp", None) for timed in (entry.message, *entry.message.parts))
    if timestamp := next(filter(None, times), None):
        for each in messages:
            each.create_time.FromDatetime(timestamp)
    messages[0].parent_id, messages[0].new_root = entry.parent_id or "", entry.parent_id is None
    return messages


def entries_of(chain: Sequence[pb.Message]) -> Iterator[ConversationEntry]:
    system: pb.Message | None = None
    for message in chain:
        if message.role == pb.ROLE_SYSTEM and message.id.endswith(_SYSTEM):
            system = message
            continue
        read = _read(message)
        if system and isinstance(read, ai.ModelRequest):
            read.parts = [*_read(system).parts, *read.parts]
        yield ConversationEntry(id=message.id, parent_id=(system or message).parent_id or None, message=read)
        system = None


def _describe(message: pb.Message, response: ai.ModelResponse) -> None:
    message.role = pb.ROLE_ASSISTANT
    message.model = as_id(response.model_name or "")
    message.finish_reason = response.finish_reason or ""
    message.usage.input_tokens = response.usage.input_tokens
    message.usage.cache_read_tokens = response.usage.cache_read_tokens
    message.usage.cache_write_tokens = response.usage.cache_write_tokens
    message.usage.output_tokens = response.usage.output_tokens
    message.usage.reasoning_tokens = response.usage.output_reasoning_tokens


def _typed(part: dict[str, Any], original: object) -> list[pb.Part]:
    """Nothing for a part that only the template holds."""
    match part:
        case {"part_kind": "text" | "user-prompt" | "file", "content": content}:
            items = content if isinstance(content, list) else [content]
            return [typed for item in items if (typed := _typed_content(item))]
        case {"part_kind": "speech", "transcript": str(text)}:
            return [text_part(text)]
        case {"part_kind": "thinking", "content": text}:
            return [pb.Part(reasoning=pb.Reasoning(text=well_formed(text)))]
        case {"part_kind": "tool-call", "tool_name": name, "tool_call_id": id, "args": args} if name and id:
            arguments = well_formed(args) if isinstance(args, str) else json_text(args or {})
            return [pb.Part(tool_call=pb.ToolCall(id=id, name=name, arguments=arguments))]
        case {"part_kind": "tool-return" | "retry-prompt", "tool_name": name, "tool_call_id": id} if (
            name and id
        ):
            failed = part.get("outcome") != "success"
            output = _typed_output(part["content"], original)
            return [pb.Part(tool_result=pb.ToolResult(call_id=id, name=name, is_error=failed, parts=output))]
        case {"part_kind": "retry-prompt" | "retry-feedback", "content": content}:
            return [value_part(content)]
    return []


def _typed_output(content: Any, original: object) -> list[pb.Part]:
    """As JSON, a file would reach other providers as base64 text. Only `original` tells one from a dict."""
    if not isinstance(original, ai.ToolReturnPart) or not original.files:
        return [value_part(content)]
    items = zip(content if isinstance(content, list) else [content], original.content_items(), strict=True)
    return [
        (ai.is_multi_modal_content(given) and _typed_content(item)) or value_part(item)
        for item, given in items
    ]


def _typed_content(item: Any) -> pb.Part | None:
    match item:
        case str(text) | {"content": str(text)}:
            return text_part(text)
        case {"kind": "binary", "data": data}:
            return pb.Part(media=pb.Media(media_type=item["media_type"], data=bytes_of(data)))
        case {"url": url}:
            return pb.Part(media=pb.Media(media_type=item.get("media_type"), url=url))
    return None


def _read(message: pb.Message) -> ai.ModelMessage:
    if (value := fill_template(message, FRAMEWORK)) is not None:
        return ai.ModelMessagesTypeAdapter.validate_json(json.dumps([value]))[0]
    # Saving compares messages, so each read must give the same times.
    timestamp, run_id = message.create_time.ToDatetime(timezone.utc), message.group_id or None
    if message.role == pb.ROLE_ASSISTANT:
        said = [untyped for part in message.parts if (untyped := _response_part(part))]
        return ai.ModelResponse(
            said or [ai.TextPart(REMOVED)],
            timestamp=timestamp,
            run_id=run_id,
            model_name=message.model or None,
        )
    parts: list[ai.ModelRequestPart] = []
    for part in message.parts:
        if part.HasField("tool_result"):
            result, output = part.tool_result, output_of(part.tool_result)
            if files := [file for inner in result.parts if (file := _file(inner.media))]:
                output = [output, *files] if output else files
            parts.append(
                ai.ToolReturnPart(
                    result.name,
                    output,
                    result.call_id,
                    outcome="failed" if result.is_error else "success",
                    timestamp=timestamp,
                )
            )
        elif text := part.text or part.json:
            prompt = ai.SystemPromptPart if message.role == pb.ROLE_SYSTEM else ai.UserPromptPart
            parts.append(prompt(text, timestamp=timestamp))
        elif file := _file(part.media):
            parts.append(ai.UserPromptPart([file], timestamp=timestamp))
    if not parts and message.role != pb.ROLE_SYSTEM:
        parts.append(ai.UserPromptPart(REMOVED, timestamp=timestamp))
    return ai.ModelRequest(parts, timestamp=timestamp, run_id=run_id)


def _response_part(part: pb.Part) -> ai.ModelResponsePart | None:
    if part.HasField("tool_call"):
        return ai.ToolCallPart(part.tool_call.name, part.tool_call.arguments, part.tool_call.id)
    if part.HasField("reasoning"):
        return ai.ThinkingPart(part.reasoning.text)
    if isinstance(file := _file(part.media), ai.BinaryContent):
        return ai.FilePart(file)
    return ai.TextPart(text) if (text := part.text or part.json) else None


def _file(media: pb.Media) -> ai.UserContent | None:
    if media.data:
        return ai.BinaryContent(media.data, media_type=media.media_type)
    kind = _URLS.get(media.media_type.split("/")[0], ai.DocumentUrl)
    return kind(media.url, media_type=media.media_type or None) if media.url else None
