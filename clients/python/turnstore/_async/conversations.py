"""Conversations as a whole: settings, branches, deletion and listing."""

from __future__ import annotations

import logging
from collections.abc import AsyncGenerator, Sequence

from google.protobuf.field_mask_pb2 import FieldMask
from typing_extensions import Unpack

from turnstore import v1 as pb
from turnstore._errors import NotFoundError
from turnstore._options import (
    ConversationFilter,
    Preconditions,
    Settings,
    UpdateOptions,
    check_lists,
    split_options,
)

from .connection import AsyncConnection
from .paging import pages_of


class AsyncConversationMethods(AsyncConnection):
    async def get(self, conversation_id: str) -> pb.Conversation:
        """A conversation's settings and totals, without its messages."""
        request = pb.GetConversationRequest(conversation_id=conversation_id)
        return (await self.conversations.GetConversation(request)).conversation

    async def exists(self, conversation_id: str) -> bool:
        try:
            await self.get(conversation_id)
        except NotFoundError:
            return False
        return True

    async def update(self, conversation_id: str, **options: Unpack[UpdateOptions]) -> pb.Conversation:
        """Changes the settings that are given, and no others. An empty value clears one.

        `add_tags` and `remove_tags` leave the other tags alone, whoever is changing those.
        """
        check_lists(options)
        settings, others = split_options(options, Settings)
        request = pb.UpdateConversationRequest(
            conversation_id=conversation_id,
            conversation=pb.Conversation(**settings),
            update_mask=FieldMask(paths=list(settings)),
            **others,
        )
        return (await self.conversations.UpdateConversation(request)).conversation

    async def delete(
        self, conversation_id: str, *, allow_missing: bool = False, **options: Unpack[Preconditions]
    ) -> bool:
        """Returns False if it was gone already, which an attempt that had to be repeated may also find."""
        request = pb.DeleteConversationRequest(
            conversation_id=conversation_id, allow_missing=allow_missing, **options
        )
        return (await self.conversations.DeleteConversation(request)).deleted

    async def branch(
        self,
        conversation_id: str,
        new_conversation_id: str = "",
        *,
        from_message_id: str = "",
        copy_state: bool = False,
        copy_documents: bool = False,
        **options: Unpack[Preconditions],
    ) -> pb.Conversation:
        """A new conversation that begins as a copy of the chain up to the head, or `from_message_id`."""
        request = pb.BranchRequest(
            conversation_id=conversation_id,
            new_conversation_id=new_conversation_id,
            from_message_id=from_message_id,
            copy_state=copy_state,
            copy_documents=copy_documents,
            **options,
        )
        return (await self.conversations.Branch(request)).conversation

    async def list_conversations(
        self, **options: Unpack[ConversationFilter]
    ) -> AsyncGenerator[pb.Conversation, None]:
        """By latest message, unless `order` says otherwise. Pages are read as needed."""
        check_lists(options)
        request = pb.ListConversationsRequest(**options)
        async for page in pages_of(self.conversations.ListConversations, request):
            _report_damaged("conversations", page.damaged_ids)
            for conversation in page.conversations:
                yield conversation

    async def list_sessions(
        self, *, user_id: str = "", page_size: int = 0
    ) -> AsyncGenerator[pb.Session, None]:
        """Oldest first. Pages are read as needed."""
        request = pb.ListSessionsRequest(user_id=user_id, page_size=page_size)
        async for page in pages_of(self.state.ListSessions, request):
            _report_damaged("sessions", page.damaged_ids)
            for session in page.sessions:
                yield session


def _report_damaged(kind: str, ids: Sequence[str]) -> None:
    if ids:
        logging.getLogger("turnstore").warning("Damaged %s are left out of the list: %r", kind, list(ids))
