"""A checkpointer and a store for LangGraph. They need the `langgraph` extra.

Each takes a `Turnstore` or an `AsyncTurnstore`, and has both the blocking and the async methods.
"""

from __future__ import annotations

import asyncio
import secrets
import threading
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.store.base import BaseStore, Op, Result, TTLConfig

from turnstore import v1 as pb
from turnstore._adapters.calls import settings
from turnstore._adapters.langgraph.bridge import Bridge
from turnstore._adapters.langgraph.known_messages import KnownThreads
from turnstore._async.client import AsyncTurnstore
from turnstore._async.langgraph.checkpoints import AsyncCheckpoints
from turnstore._async.langgraph.items import AsyncItems
from turnstore._sync.client import Turnstore
from turnstore._sync.langgraph.checkpoints import Checkpoints
from turnstore._sync.langgraph.items import Items

__all__ = ["TurnstoreSaver", "TurnstoreStore"]


class TurnstoreSaver(BaseCheckpointSaver[str]):
    """A checkpointer. A thread is the conversation with its id."""

    def __init__(
        self,
        client: Turnstore | AsyncTurnstore,
        *,
        user_id: str = "",
        create: pb.Conversation | None = None,
        messages_key: str = "messages",
        serde: SerializerProtocol | None = None,
    ) -> None:
        """
        Args:
            user_id: The owner of the threads that this saver creates. Default: the run's
                `config["configurable"]["user_id"]`.
            create: The other settings of those threads, such as `ttl` and `tags`.
            messages_key: The channel whose messages are the conversation's main chain.
            serde: Serializes everything but the messages, which are stored as typed ones.
        """
        if isinstance(serde, EncryptedSerializer):
            raise ValueError(
                "messages are stored as readable text, which an EncryptedSerializer would not cover"
            )
        super().__init__(serde=serde)
        is_async = isinstance(client, AsyncTurnstore)
        self._client = client
        self._bridge = Bridge(is_async)
        self._threads = KnownThreads(asyncio.Lock if is_async else threading.Lock)
        self._create = settings(create, user_id=user_id)
        self._messages_key = messages_key

    @property
    def _checkpoints(self) -> Checkpoints | AsyncCheckpoints:
        # Made for each call, because LangGraph copies a saver to give it another `serde`.
        shared = self.serde, self._threads, self._create, self._messages_key
        if isinstance(self._client, AsyncTurnstore):
            return AsyncCheckpoints(self._client, *shared)
        return Checkpoints(self._client, *shared)

    def get_next_version(self, current: str | int | None, channel: None) -> str:
        """Values are stored by version, so two forks of a thread must not make the same one."""
        return f"{int(str(current or 0).partition('.')[0]) + 1:032}.{secrets.token_hex(6)}"

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self._bridge.run(self._checkpoints.get, config)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await self._bridge.arun(self._checkpoints.get, config)

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        return self._bridge.iterate(self._checkpoints.history(config, filter, before, limit))

    def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        return self._bridge.aiterate(self._checkpoints.history(config, filter, before, limit))

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return self._bridge.run(self._checkpoints.put, config, checkpoint, metadata, new_versions)

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return await self._bridge.arun(self._checkpoints.put, config, checkpoint, metadata, new_versions)

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        self._bridge.run(self._checkpoints.put_writes, config, writes, task_id, task_path)

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        await self._bridge.arun(self._checkpoints.put_writes, config, writes, task_id, task_path)

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return self._bridge.run(self._checkpoints.delta_history, config, channels)

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return await self._bridge.arun(self._checkpoints.delta_history, config, channels)

    def delete_thread(self, thread_id: str) -> None:
        self._bridge.run(self._checkpoints.delete_thread, thread_id)

    async def adelete_thread(self, thread_id: str) -> None:
        await self._bridge.arun(self._checkpoints.delete_thread, thread_id)

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        self._bridge.run(self._checkpoints.delete_for_runs, run_ids)

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        await self._bridge.arun(self._checkpoints.delete_for_runs, run_ids)

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        self._bridge.run(self._checkpoints.copy_thread, source_thread_id, target_thread_id)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await self._bridge.arun(self._checkpoints.copy_thread, source_thread_id, target_thread_id)

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        self._bridge.run(self._checkpoints.prune, thread_ids, strategy)

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await self._bridge.arun(self._checkpoints.prune, thread_ids, strategy)


class TurnstoreStore(BaseStore):
    """Long-term memory. An item is a document of a user or of the tenant."""

    supports_ttl = True

    def __init__(
        self,
        client: Turnstore | AsyncTurnstore,
        *,
        user_id: str | None = None,
        user_prefixes: Iterable[tuple[str, ...]] = (),
        ttl: TTLConfig | None = None,
    ) -> None:
        """
        Args:
            user_id: Keeps every item as a document of this user. Default: as `user_prefixes` says, or else
                as the tenant's.
            user_prefixes: The namespaces whose next label is a user's id. With `[("memories",)]`, the items
                under `("memories", "ann")` are Ann's documents, which a purge of her deletes. `[()]` means
                the first label.
            ttl: LangGraph's `default_ttl` and `refresh_on_read`.
        """
        prefixes = sorted(user_prefixes, key=len)
        if user_id == "":
            raise ValueError("user_id must not be empty")
        if not all(isinstance(prefix, tuple) for prefix in prefixes):
            raise TypeError('user_prefixes must be a list of tuples, such as [("memories",)]')
        self.ttl_config = ttl
        self._bridge = Bridge(isinstance(client, AsyncTurnstore))
        self._items: Items | AsyncItems = (
            AsyncItems(client, user_id or "", prefixes)
            if isinstance(client, AsyncTurnstore)
            else Items(client, user_id or "", prefixes)
        )

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        return self._bridge.run(self._items.batch, ops)

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await self._bridge.arun(self._items.batch, ops)
