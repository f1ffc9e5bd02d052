"""Opens, takes over and stops live replies."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Any

from typing_extensions import Unpack

from turnstore import _asyncio as runtime
from turnstore import v1 as pb
from turnstore._format_names import Format
from turnstore._options import WriteOptions
from turnstore._providers import content_fields
from turnstore._reply_log import ReplyLog

from .connection import AsyncConnection
from .reply import AsyncReply
from .reply_sender import AsyncReplySender


class AsyncReplyMethods(AsyncConnection):
    @asynccontextmanager
    async def reply(
        self,
        conversation_id: str,
        message: pb.Message | None = None,
        *,
        question: Any = None,
        format: Format | None = None,
        lease: float = 60,
        **options: Unpack[WriteOptions],
    ) -> AsyncIterator[AsyncReply]:
        """Opens a live reply. Leaving the block completes it; an exception marks it interrupted.

        `message` may give its id, model, parent_id and so on. `question` and `format` are as in `append()`,
        and the question goes in before the reply, in the same commit. If this process dies, the reply is
        interrupted `lease` seconds later; with a `run_id`, pass that run's lease.
        """
        content = {} if question is None else content_fields(question, format)
        request = pb.AppendRequest(
            conversation_id=conversation_id, reply=message or pb.Message(), **content, **options
        )
        if not request.run_id:
            request.lease.FromTimedelta(timedelta(seconds=lease))

        async def open_reply() -> AsyncReply:
            opened = await self.conversations.Append(request)
            address = pb.AppendDeltaRequest(
                conversation_id=opened.conversation_id or conversation_id,
                message_id=opened.message_ids[-1],
                expected_uid=opened.uid,
                run_id=opened.run_id,
            )
            return AsyncReply(
                AsyncReplySender(self._channel, address, ReplyLog(request.reply.parts, 0), lease)
            )

        async with runtime.holding(open_reply, AsyncReply._close) as reply:
            yield reply

    @asynccontextmanager
    async def resume_reply(self, conversation_id: str, message_id: str) -> AsyncIterator[AsyncReply]:
        """Takes over a reply that is still streaming, from what is stored of it."""
        found = await self.conversations.GetConversation(
            pb.GetConversationRequest(conversation_id=conversation_id)
        )
        address = pb.AppendDeltaRequest(
            conversation_id=conversation_id, message_id=message_id, expected_uid=found.conversation.uid
        )
        # Only the answer to a write counts a provider's events. This one adds nothing.
        next_index = (await self.conversations.AppendDelta(address)).next_index
        stored = await self.conversations.GetMessage(
            pb.GetMessageRequest(conversation_id=conversation_id, message_id=message_id)
        )
        lease = found.conversation.run.lease.ToTimedelta().total_seconds() or 60

        async def take_over() -> AsyncReply:
            log = ReplyLog(stored.message.parts, next_index)
            return AsyncReply(AsyncReplySender(self._channel, address, log, lease))

        async with runtime.holding(take_over, AsyncReply._close) as reply:
            await reply.flush()  # Raises now if the reply has ended.
            yield reply

    async def cancel(self, conversation_id: str, run_id: str = "") -> bool:
        """Stops the conversation's replies and runs, in whatever process. Returns whether there were any."""
        request = pb.CancelRunRequest(conversation_id=conversation_id, run_id=run_id)
        return (await self.conversations.CancelRun(request)).cancelled
