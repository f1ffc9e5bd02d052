"""Typed parts from a framework's values, and back."""

from __future__ import annotations

import base64
import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from turnstore import v1 as pb
from turnstore._json import json_text, well_formed


def text_part(text: str) -> pb.Part:
    return pb.Part(text=well_formed(text))


def value_part(value: Any) -> pb.Part:
    return text_part(value) if isinstance(value, str) else pb.Part(json=json_text(value))


def request_role(parts: Sequence[pb.Part]) -> pb.Role.ValueType:
    """The role of a message that goes to the model."""
    return pb.ROLE_TOOL if parts and all(part.HasField("tool_result") for part in parts) else pb.ROLE_USER


def bytes_of(text: str) -> bytes:
    """Reads base64 in either alphabet."""
    return base64.urlsafe_b64decode(text)


def base64_of(media: pb.Media) -> str:
    return base64.b64encode(media.data).decode()


def arguments_of(call: pb.ToolCall) -> dict[str, Any]:
    """A call's arguments, for a framework that needs an object."""
    with suppress(ValueError):
        if isinstance(arguments := json.loads(call.arguments or "{}"), dict):
            return arguments
    return {"arguments": call.arguments}


def output_of(result: pb.ToolResult) -> Any:
    """A result's one JSON value, or else its text. Its files are left to the caller."""
    parts = [part for part in result.parts if not part.HasField("media")]
    if len(parts) == 1 and parts[0].json:
        return json.loads(parts[0].json)
    return "".join(part.text or part.json for part in parts)
