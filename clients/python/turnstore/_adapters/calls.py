"""Names and calls that every adapter needs."""

from __future__ import annotations

import asyncio
import hashlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from turnstore import v1 as pb
from turnstore._async.client import AsyncTurnstore
from turnstore._errors import NotFoundError
from turnstore._json import json_text

Item = TypeVar("Item")
Result = TypeVar("Result")

_CALLS_AT_ONCE = 16
_ID_BYTES = 256


def digest(*names: str) -> str:
    """Stands for names of any length and any characters where an id is needed."""
    return hashlib.sha256(json_text(names).encode()).hexdigest()[:32]


def as_id(name: object) -> str:
    """The name if the server takes it as an id, else "", which leaves the field unset."""
    return name if isinstance(name, str) and name.isprintable() and len(name.encode()) <= _ID_BYTES else ""


def key_prefix(*names: str) -> str:
    """A prefix for documents' keys, which no other list of names begins with."""
    return "".join(name.replace("%", "%25").replace("/", "%2F") + "/" for name in names)


def settings(create: pb.Conversation | None, **fields: Any) -> pb.Conversation:
    """The caller's settings for a new conversation, with the adapter's own. Tags add up."""
    conversation = pb.Conversation()
    conversation.MergeFrom(create or pb.Conversation())
    conversation.MergeFrom(pb.Conversation(**fields))
    return conversation


def put_json(key: str, value: Any, expected_version: int | None = None) -> pb.DocumentWrite:
    put = pb.DocumentPut(key=key, value=json_text(value).encode())
    return pb.DocumentWrite(put=put, expected_version=expected_version)


async def each(
    items: Sequence[Item], call: Callable[[Item], Awaitable[Result]]
) -> AsyncGenerator[tuple[Item, Result], None]:
    """Each item with its result, in order. A few calls are made at once."""
    for at in range(0, len(items), _CALLS_AT_ONCE):
        some = items[at : at + _CALLS_AT_ONCE]
        for pair in zip(some, await asyncio.gather(*map(call, some)), strict=True):
            yield pair


async def find_message(store: AsyncTurnstore, conversation_id: str, message_id: str) -> pb.Message | None:
    request = pb.GetMessageRequest(conversation_id=conversation_id, message_id=message_id)
    with suppress(NotFoundError):
        return (await store.conversations.GetMessage(request)).message
    return None
