"""An ADK event as a typed message, and back."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from typing import Any

from google.adk.events import Event
from google.genai import types

from turnstore import v1 as pb
from turnstore._adapters.calls import as_id
from turnstore._adapters.parts import arguments_of, bytes_of, output_of, request_role, text_part, value_part
from turnstore._adapters.templates import fill_template, set_template
from turnstore._json import json_text, well_formed

FRAMEWORK = "adk"
_BRANCH_LABEL = "adk.branch"


def message_of(event: dict[str, Any]) -> pb.Message:
    """Takes an event as JSON. What says who wrote it and when is in fields that a redaction keeps."""
    content = event.get("content", {})
    given = content.get("parts", [])
    by_model = content.get("role", event["author"]) != "user" and not any(
        "function_response" in part for part in given
    )
    parts = [typed for part in given if (typed := _typed(part, by_model))]
    if not content:
        # In a live session, what was spoken is an event of its own.
        spoken = (event.get(f"{side}_transcription", {}).get("text") for side in ("input", "output"))
        parts = [text_part(text) for text in spoken if text]
    # A compaction or a rewind is the user's, and says nothing. A context would make up words for a user.
    role = request_role(parts) if given or parts else pb.ROLE_SYSTEM
    message = pb.Message(
        id=as_id(event["id"]),
        role=pb.ROLE_ASSISTANT if by_model else role,
        parts=parts,
        agent_id=as_id(event["author"]),
        group_id=as_id(event["invocation_id"]),
        model=as_id(event.get("model_version", "")),
        finish_reason=event.get("finish_reason", ""),
        usage=_usage(event["usage_metadata"]) if "usage_metadata" in event else None,
        labels={_BRANCH_LABEL: branch} if (branch := as_id(event.get("branch", ""))) else None,
    )
    message.create_time.FromMicroseconds(round(event["timestamp"] * 1e6))
    set_template(message, FRAMEWORK, event)
    return message


def events_of(chain: Iterable[pb.Message]) -> Iterator[Event]:
    """Another writer's tool result may name neither its tool nor its agent, so it takes its call's."""
    calls: dict[str, tuple[str, str]] = {}
    for message in chain:
        for part in message.parts:
            if part.HasField("tool_call"):
                calls[part.tool_call.id] = part.tool_call.name, message.agent_id or "model"
            elif part.HasField("tool_result") and (call := calls.get(part.tool_result.call_id)):
                part.tool_result.name = part.tool_result.name or call[0]
                if message.role == pb.ROLE_TOOL:
                    message.agent_id = message.agent_id or call[1]
        yield _event_of(message)


def _event_of(message: pb.Message) -> Event:
    if (event := fill_template(message, FRAMEWORK)) is not None:
        return Event.model_validate_json(json.dumps(event))
    role = "model" if message.role == pb.ROLE_ASSISTANT else "user"
    parts = [untyped for part in message.parts if (untyped := _untyped(part))]
    return Event(
        id=message.id,
        author=message.agent_id or role,
        invocation_id=message.group_id,
        branch=message.labels.get(_BRANCH_LABEL),
        timestamp=message.create_time.ToMicroseconds() / 1e6,
        content=types.Content(role=role, parts=parts) if parts else None,
    )


def _usage(usage: dict[str, Any]) -> pb.Usage:
    prompt = usage.get("prompt_token_count", 0) + usage.get("tool_use_prompt_token_count", 0)
    candidates, thoughts = usage.get("candidates_token_count", 0), usage.get("thoughts_token_count", 0)
    # Gemini counts thoughts apart. ADK's models for OpenAI and LiteLLM have them among the candidates too.
    included = usage.get("total_token_count") == prompt + candidates
    return pb.Usage(
        input_tokens=prompt,
        cache_read_tokens=usage.get("cached_content_token_count", 0),
        output_tokens=candidates if included else candidates + thoughts,
        reasoning_tokens=thoughts,
    )


def _typed(part: dict[str, Any], by_model: bool) -> pb.Part | None:
    """None for a part that only the template holds."""
    match part:
        case {"text": text, "thought": True}:
            return pb.Part(reasoning=pb.Reasoning(text=well_formed(text)))
        case {"text": text}:
            return text_part(text)
        case {"function_call": {"name": name} as call} if name and by_model:
            id, arguments = call.get("id", ""), json_text(call.get("args", {}))
            return pb.Part(tool_call=pb.ToolCall(id=id, id_generated=not id, name=name, arguments=arguments))
        case {"function_response": {"name": name} as response} if name:
            id, output = response.get("id", ""), [value_part(response.get("response", {}))]
            output += [typed for file in response.get("parts", []) if (typed := _typed(file, by_model))]
            return pb.Part(
                tool_result=pb.ToolResult(call_id=id, id_generated=not id, name=name, parts=output)
            )
        case {"inline_data": {"data": data} as blob}:
            return pb.Part(media=pb.Media(media_type=blob.get("mime_type"), data=bytes_of(data)))
        case {"file_data": {"file_uri": url} as file}:
            return pb.Part(media=pb.Media(media_type=file.get("mime_type"), url=url))
    return None


def _untyped(part: pb.Part) -> types.Part | None:
    match part.WhichOneof("kind"):
        case "text" | "json":
            return types.Part(text=part.text or part.json)
        case "reasoning":
            return types.Part(text=part.reasoning.text, thought=True)
        case "tool_call":
            call = part.tool_call
            id = None if call.id_generated else call.id
            return types.Part(
                function_call=types.FunctionCall(id=id, name=call.name, args=arguments_of(call))
            )
        case "tool_result":
            result, output = part.tool_result, output_of(part.tool_result)
            files = [file for inner in result.parts if inner.HasField("media") and (file := _untyped(inner))]
            response = types.FunctionResponse(
                id=None if result.id_generated else result.call_id,
                name=result.name,
                response=output if isinstance(output, dict) else {"result": output},
                parts=[types.FunctionResponsePart(**file.model_dump(exclude_none=True)) for file in files]
                or None,
            )
            return types.Part(function_response=response)
        case "media" if part.media.url:
            return types.Part(
                file_data=types.FileData(file_uri=part.media.url, mime_type=part.media.media_type)
            )
        case "media" if part.media.data:
            return types.Part.from_bytes(data=part.media.data, mime_type=part.media.media_type)
    return None
