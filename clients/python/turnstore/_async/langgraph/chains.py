"""Reads the messages of spans, each message once."""

from __future__ import annotations

from turnstore import v1 as pb
from turnstore._errors import NotFoundError

from ..client import AsyncTurnstore

_MOST_CHAIN_READS = 8
"""A list with many gaps has a span for each. After this many, one read of the whole tree is cheaper."""


class AsyncChains:
    def __init__(self, client: AsyncTurnstore, conversation_id: str) -> None:
        self._client = client
        self._conversation_id = conversation_id
        self._messages: dict[str, pb.Message] = {}
        self._reads = 0

    async def read(self, leaf_id: str, count: int) -> list[pb.Message]:
        """The last `count` messages of the chain of `leaf_id`, oldest first."""
        if not self._held(leaf_id, count):
            self._reads += 1
            if self._reads == _MOST_CHAIN_READS:
                async for message in self._client.list_messages(self._conversation_id):
                    self._messages[message.id] = message
        if not self._held(leaf_id, count):
            await self._read_chain(leaf_id, count)
        if messages := self._held(leaf_id, count):
            return messages
        raise LookupError(
            f"the messages of thread {self._conversation_id!r} were erased, and its checkpoints were not; "
            "delete the thread"
        )

    def _held(self, leaf_id: str, count: int) -> list[pb.Message] | None:
        chain: list[pb.Message] = []
        for _ in range(count):
            if not (message := self._messages.get(chain[-1].parent_id if chain else leaf_id)):
                return None
            chain.append(message)
        return chain[::-1]

    async def _read_chain(self, leaf_id: str, count: int) -> None:
        try:
            chain = await self._client.messages(self._conversation_id, leaf_id=leaf_id, limit=count)
            self._messages.update((message.id, message) for message in chain)
        except NotFoundError as error:
            if error.reason != pb.ERROR_REASON_MESSAGE_NOT_FOUND:
                raise
