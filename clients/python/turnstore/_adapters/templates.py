"""Keeps a framework's JSON exactly, without a second copy of what was said.

What was said goes into a message's typed parts. The JSON goes into its provider fields as a template, with a
placeholder wherever it repeats a part's content. An edit or a redaction drops the template, and the adapter
then builds the framework's value from the parts alone.

src/integrations/templates.ts reads and writes the same format.
"""

from __future__ import annotations

import base64
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from turnstore import v1 as pb
from turnstore._json import json_text

REMOVED = "[removed]"
"""Stands for the content of a deleted message, where a model would refuse an empty one."""

_SPELLINGS: dict[str, Callable[[Any], Any]] = {
    "text": str,
    "json": json.loads,
    "base64": lambda data: base64.b64encode(data).decode(),
    "base64url": lambda data: base64.urlsafe_b64encode(data).decode(),
}


def set_template(message: pb.Message, framework: str, value: Any) -> None:
    """Call it once the message has its parts."""
    contents = list(_contents(message.parts))
    # Strings are kept apart, so that a file's base64 is not written as JSON at each level above it.
    strings: dict[str, Any] = {}
    structures: dict[str, Any] = {}
    for index, content in enumerate(contents):
        for spelling in ("text", "json") if isinstance(content, str) else ("base64", "base64url"):
            with suppress(ValueError, RecursionError):  # Most text is not JSON.
                spelt = _SPELLINGS[spelling](content)
                if isinstance(spelt, str):
                    strings.setdefault(spelt, {"$": [spelling, index]})
                else:
                    structures.setdefault(json_text(spelt), {"$": [spelling, index]})

    def hollow(node: Any) -> Any:
        if not node or not isinstance(node, str | list | dict):
            return node
        if isinstance(node, str):
            return strings.get(node, node)
        if structures and (placeholder := structures.get(json_text(node))):
            return placeholder
        if isinstance(node, list):
            return [hollow(item) for item in node]
        return {_escaped(key): hollow(member) for key, member in node.items()}

    message.provider_fields.json = json_text({framework: hollow(value), "contents": len(contents)})


def fill_template(message: pb.Message, framework: str) -> Any:
    """The value given to `set_template`, or None if the message was changed since or is another writer's."""
    if message.provider_fields.format:
        return None
    fields = json.loads(message.provider_fields.json or "{}")
    contents = list(_contents(message.parts))
    if framework not in fields or fields.get("contents") != len(contents):
        return None

    def fill(node: Any) -> Any:
        if isinstance(node, list):
            return [fill(item) for item in node]
        if not isinstance(node, dict):
            return node
        if "$" in node:
            spelling, index = node["$"]
            return _SPELLINGS[spelling](contents[index])
        return {key.removeprefix("$"): fill(member) for key, member in node.items()}

    return fill(fields[framework])


def _escaped(key: str) -> str:
    return f"${key}" if key.startswith("$") else key


def _contents(parts: Iterable[pb.Part]) -> Iterator[str | bytes]:
    """What placeholders can stand for. They name it by its position here, so the order is a stored format."""
    for part in parts:
        match part.WhichOneof("kind"):
            case "text":
                yield part.text
            case "json":
                yield part.json
            case "reasoning":
                yield part.reasoning.text
            case "opaque":
                yield part.opaque.json
            case "tool_call":
                yield part.tool_call.arguments
            case "tool_result":
                yield from _contents(part.tool_result.parts)
            case "media" if part.media.HasField("data"):
                yield part.media.data
        if part.signature:
            yield part.signature
