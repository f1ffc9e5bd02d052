"""The active chain, kept current."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from turnstore import _asyncio as runtime
from turnstore import v1 as pb
from turnstore._errors import TurnstoreError
from turnstore._snapshots import ChainSnapshot, fold

from .paging import read_chain
from .subscription import LAST_EVENTS, AsyncSubscriptionMethods


class AsyncFollowMethods(AsyncSubscriptionMethods):
    def follow(
        self,
        conversation_id: str,
        *,
        limit: int | None = None,
        wait: bool = False,
        media_by_reference: bool = False,
    ) -> AsyncChainView:
        """The active chain, again after each change: deltas, edits and rewinds included.

        `limit` holds only the newest so many messages. The loop ends with an empty chain when the
        conversation goes. With `wait`, a missing conversation shows as empty and is waited for.
        """
        if limit is not None and limit < 1:
            raise ValueError("limit must be 1 or more")
        return AsyncChainView(self, conversation_id, limit, wait, media_by_reference)


class AsyncChainView:
    """A conversation's active chain, kept current for as long as a loop reads it."""

    def __init__(
        self,
        client: AsyncSubscriptionMethods,
        conversation_id: str,
        limit: int | None,
        wait: bool,
        media_by_reference: bool,
    ) -> None:
        self.current = ChainSnapshot()
        self._client = client
        self._each_request: dict[str, Any] = {
            "conversation_id": conversation_id,
            "media_by_reference": media_by_reference,
        }
        self._limit = limit
        self._wait = wait
        # load_older() may be called from another task or thread than the loop's.
        self._changing = runtime.Lock()

    async def load_older(self, count: int = 100) -> ChainSnapshot:
        """Adds up to `count` older messages. Later snapshots have them too."""
        if count < 1:
            raise ValueError("count must be 1 or more")
        async with self._changing:
            chain = self.current
            if self._limit is not None and chain.older:
                before = f"before:{chain.messages[0].id}"
                request = pb.GetChainRequest(page_token=before, **self._each_request)
                older, page = await read_chain(self._client.conversations, request, count)
                if page.uid == chain.uid:
                    self._limit += len(older)
                    messages = (*older, *chain.messages)
                    self.current = ChainSnapshot(messages, chain.older - len(older), chain.uid, chain.version)
            return self.current

    async def __aiter__(self) -> AsyncGenerator[ChainSnapshot, None]:
        client = self._client
        patient = client._over(client._channel.patient())
        while True:
            try:
                async with self._changing:
                    cursor = await self._read(client)
                # From here on an outage is waited out, as a subscription's is.
                client = patient
                yield self.current
                async with aclosing(self._changes(client, cursor)) as changes:
                    async for chain in changes:
                        yield chain
            except TurnstoreError as error:
                if error.reason == pb.ERROR_REASON_CONVERSATION_NOT_FOUND and self.current.uid:
                    self.current = ChainSnapshot()
                    yield self.current
                elif error.reason != pb.ERROR_REASON_CURSOR_EXPIRED:
                    raise
            if not self.current.uid and not self._wait:
                return

    async def _changes(
        self, client: AsyncSubscriptionMethods, cursor: str
    ) -> AsyncGenerator[ChainSnapshot, None]:
        """Ends when the conversation goes, or when its id is found to belong to a new one."""
        request = pb.SubscribeRequest(
            cursor=cursor, from_beginning=not cursor, wait=self._wait, **self._each_request
        )
        async with aclosing(client._subscribe(request)) as frames:
            async for frame in frames:
                if frame.HasField("heartbeat"):
                    continue
                async with self._changing:
                    if not await self._apply(client, frame):
                        return
                    self.current = replace(self.current, frame=frame)
                yield self.current

    async def _apply(self, client: AsyncSubscriptionMethods, frame: pb.SubscribeResponse) -> bool:
        """Returns whether the chain is still that of the frame's conversation."""
        if frame.event.kind in LAST_EVENTS:
            self.current = ChainSnapshot()
        elif folded := fold(self.current, frame, self._limit):
            self.current = folded
        else:
            uid = frame.event.uid or self.current.uid
            await self._read(client)
            return self.current.uid == uid
        return True

    async def _read(self, client: AsyncSubscriptionMethods) -> str:
        """Returns the cursor, which is empty while the conversation is waited for."""
        request = pb.GetChainRequest(**self._each_request)
        try:
            messages, page = await read_chain(client.conversations, request, self._limit)
        except TurnstoreError as error:
            if not self._wait or error.reason != pb.ERROR_REASON_CONVERSATION_NOT_FOUND:
                raise
            messages, page = [], pb.GetChainResponse()
        self.current = ChainSnapshot(
            tuple(messages), page.chain_length - len(messages), page.uid, page.version
        )
        return page.cursor
