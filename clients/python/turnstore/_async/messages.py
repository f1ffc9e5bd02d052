"""Writes and reads a conversation's messages."""

from __future__ import annotations

import json
from collections.abc import AsyncGenerator
from typing import Any

from google.protobuf.field_mask_pb2 import FieldMask
from typing_extensions import Unpack

from turnstore import v1 as pb
from turnstore._format_names import Format
from turnstore._json import structure_json
from turnstore._messages import Content, parts_of
from turnstore._options import (
    AppendOptions,
    ContextOptions,
    HeadOptions,
    MessageChanges,
    MessageFilter,
    Placement,
    Preconditions,
    WriteOptions,
    check_lists,
    split_options,
)
from turnstore._pages import join_pages
from turnstore._providers import Context, content_fields, format_number

from .connection import AsyncConnection
from .paging import chain_pages, pages_of, read_chain


class AsyncMessageMethods(AsyncConnection):
    async def append(
        self,
        conversation_id: str,
        messages: Any = (),
        *,
        format: Format | None = None,
        **options: Unpack[AppendOptions],
    ) -> pb.AppendResponse:
        """Commits messages at once, creating the conversation if it is missing.

        With a `format`, `messages` is that provider's request body, list of messages, message or response,
        as dicts or as its SDK's objects. Without, it is `v1.Message`s. A string is one user message.
        """
        check_lists(options)
        placement, write = split_options(options, Placement)
        content = content_fields(messages, format, **placement)
        return await self.conversations.Append(
            pb.AppendRequest(conversation_id=conversation_id, **content, **write)
        )

    async def replace(
        self,
        conversation_id: str,
        messages: Any,
        *,
        format: Format | None = None,
        erase: bool = False,
        **options: Unpack[WriteOptions],
    ) -> pb.ReplaceMessagesResponse:
        """Makes the active chain equal to `messages`, which are as in `append()`."""
        content = content_fields(messages, format)
        return await self.conversations.ReplaceMessages(
            pb.ReplaceMessagesRequest(conversation_id=conversation_id, erase=erase, **content, **options)
        )

    async def set_head(
        self,
        conversation_id: str,
        message_id: str,
        *,
        latest_descendant: bool = False,
        **options: Unpack[HeadOptions],
    ) -> pb.SetHeadResponse:
        """Moves the head, to undo or to switch to an alternative. With "", the next message is a root."""
        return await self.conversations.SetHead(
            pb.SetHeadRequest(
                conversation_id=conversation_id,
                message_id=message_id,
                latest_descendant=latest_descendant,
                **options,
            )
        )

    async def update_message(
        self, conversation_id: str, message_id: str, **options: Unpack[MessageChanges]
    ) -> pb.Message:
        """Replaces the fields that are given, empty ones too, in this conversation alone."""
        preconditions, changes = split_options(options, Preconditions)
        if "parts" in changes:
            changes["parts"] = parts_of(changes["parts"])
        request = pb.UpdateMessageRequest(
            conversation_id=conversation_id,
            message=pb.Message(id=message_id, **changes),
            update_mask=FieldMask(paths=list(changes)),
            **preconditions,
        )
        return (await self.conversations.UpdateMessage(request)).message

    async def redact_message(
        self,
        conversation_id: str,
        message_id: str,
        replacement: Content = (),
        **options: Unpack[Preconditions],
    ) -> pb.Message:
        """Replaces a message's content for good, in every branch too. With no replacement, deletes it."""
        request = pb.RedactMessageRequest(
            conversation_id=conversation_id, message_id=message_id, parts=parts_of(replacement), **options
        )
        return (await self.conversations.RedactMessage(request)).message

    async def get_message(
        self, conversation_id: str, message_id: str, *, media_by_reference: bool = False
    ) -> pb.Message:
        request = pb.GetMessageRequest(
            conversation_id=conversation_id, message_id=message_id, media_by_reference=media_by_reference
        )
        return (await self.conversations.GetMessage(request)).message

    async def messages(
        self,
        conversation_id: str,
        *,
        limit: int | None = None,
        leaf_id: str = "",
        media_by_reference: bool = False,
    ) -> list[pb.Message]:
        """The active chain or that of `leaf_id`, oldest first: all of it, or the newest `limit`."""
        if limit is not None and limit <= 0:
            return []
        request = pb.GetChainRequest(
            conversation_id=conversation_id, leaf_id=leaf_id, media_by_reference=media_by_reference
        )
        messages, _ = await read_chain(self.conversations, request, limit)
        return messages

    async def history(self, conversation_id: str, *, format: Format, leaf_id: str = "") -> dict[str, Any]:
        """The whole chain as a provider's request body, as it was stored. For a model, use `context()`."""
        request = pb.GetChainRequest(
            conversation_id=conversation_id, leaf_id=leaf_id, format=format_number(format)
        )
        pages = await chain_pages(self.conversations, request, None)
        return join_pages([page.json for page in reversed(pages)])

    async def context(
        self, conversation_id: str, *, format: Format, **options: Unpack[ContextOptions]
    ) -> Context:
        """What to send to the model next: repaired, trimmed to the budget, and valid for that provider.

        `input` is as `messages` in `append()`. It comes after the history and counts in the budget, but is
        not stored. With it, a missing conversation is an empty one.
        """
        check_lists(options)
        if options.get("input") is not None and not isinstance(options["input"], pb.ProviderInput):
            options["input"] = pb.ProviderInput(json=structure_json(options["input"]))
        response = await self.conversations.GetContext(
            pb.GetContextRequest(conversation_id=conversation_id, format=format_number(format), **options)
        )
        return Context(json.loads(response.json), response, format)

    async def sidechain(
        self, conversation_id: str, agent_id: str = "", *, media_by_reference: bool = False
    ) -> list[pb.Message]:
        """A sub-agent's messages, or those of all sub-agents, in order of arrival."""
        found = self.list_messages(
            conversation_id, sidechain=True, agent_id=agent_id, media_by_reference=media_by_reference
        )
        return [message async for message in found]

    async def list_messages(
        self, conversation_id: str, **options: Unpack[MessageFilter]
    ) -> AsyncGenerator[pb.Message, None]:
        """The whole tree in order of arrival, with forks and sidechains. Pages are read as needed."""
        request = pb.ListMessagesRequest(conversation_id=conversation_id, **options)
        async for page in pages_of(self.conversations.ListMessages, request):
            for message in page.messages:
                yield message

    async def list_exchanges(
        self, conversation_id: str, *, page_size: int = 0, media_by_reference: bool = False
    ) -> AsyncGenerator[pb.Exchange, None]:
        """The active chain's questions with their answers, oldest first. Pages are read as needed."""
        request = pb.ListExchangesRequest(
            conversation_id=conversation_id, page_size=page_size, media_by_reference=media_by_reference
        )
        async for page in pages_of(self.conversations.ListExchanges, request):
            for exchange in page.exchanges:
                yield exchange
