"""A provider's format: its name, messages on their way in, and a context on its way out."""

from __future__ import annotations

import base64
import uuid
from dataclasses import dataclass
from typing import Any, Literal, get_args

from turnstore import v1 as pb
from turnstore._format_names import Format
from turnstore._json import structure_json
from turnstore._messages import message_list


@dataclass(frozen=True)
class Context:
    """What to send to the model next."""

    body: dict[str, Any]
    """The request-body fields of that provider's HTTP API."""
    response: pb.GetContextResponse
    """The rest of the answer: `token_count`, `notes`, `cut_id`, `head_id` and what to summarize."""
    format: Format | None = None

    @property
    def kwargs(self) -> dict[str, Any]:
        """The same fields as the provider's official SDK takes them, ready for `**`."""
        fields = dict(self.body)
        if self.format == "gemini":
            # google-genai takes everything but the contents in `config`.
            return {"contents": fields.pop("contents"), "config": fields}
        if self.format == "bedrock":
            return {key: _with_bytes(value) for key, value in fields.items()}
        return fields


def _with_bytes(value: Any, key: str = "") -> Any:
    """boto3 takes raw bytes, and would encode base64 a second time."""
    if isinstance(value, str) and key in ("bytes", "redactedContent"):
        return base64.b64decode(value)
    if isinstance(value, list):
        return [_with_bytes(item) for item in value]
    # Under these two keys is a tool's own JSON.
    if isinstance(value, dict) and key not in ("input", "json"):
        return {name: _with_bytes(item, name) for name, item in value.items()}
    return value


def format_number(name: Format) -> pb.Format.ValueType:
    if name not in get_args(Format):
        raise ValueError(f"format must be one of {', '.join(get_args(Format))}, not {name!r}")
    return pb.Format.Value("FORMAT_" + name.upper().replace("-", "_"))


def content_fields(
    messages: Any,
    format: Format | None,
    *,
    parent_id: str = "",
    new_root: bool = False,
    sidechain: bool = False,
    agent_id: str = "",
) -> dict[str, Any]:
    """The `messages` or the `provider` of a write."""
    if format is not None:
        provider = pb.ProviderInput(
            format=format_number(format),
            json=structure_json(messages),
            parent_id=parent_id,
            new_root=new_root,
            sidechain=sidechain,
            agent_id=agent_id,
        )
        return {"provider": provider}
    typed = message_list(messages, pb.ROLE_USER)
    for message in typed:
        message.MergeFrom(pb.Message(sidechain=sidechain, agent_id=agent_id))
    if typed:
        typed[0].MergeFrom(pb.Message(parent_id=parent_id, new_root=new_root))
    return {"messages": typed}


def text_entry(format: Format, role: Literal["user", "assistant"], text: str) -> dict[str, Any]:
    """A message of plain text in that format."""
    if format == "gemini":
        return {"role": "model" if role == "assistant" else role, "parts": [{"text": text}]}
    if format == "bedrock":
        return {"role": role, "content": [{"text": text}]}
    if format == "ai-sdk-ui":
        return {"id": uuid.uuid4().hex, "role": role, "parts": [{"type": "text", "text": text}]}
    return {"role": role, "content": text}
