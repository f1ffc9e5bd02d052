"""What each method of the checkpointer does."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import grpc
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from turnstore import v1 as pb
from turnstore._adapters.calls import settings
from turnstore._adapters.langgraph.commit import Commit
from turnstore._adapters.langgraph.guard import Seen, guard_write, is_overtaken
from turnstore._adapters.langgraph.known_messages import KnownMessages, KnownThreads
from turnstore._adapters.langgraph.layout import checkpoint_key
from turnstore._errors import ConflictError, TurnstoreError

from ..client import AsyncTurnstore
from ..orphans import append_with_orphans
from .pruning import prune
from .reader import BATCH, AsyncThreadReader, Entry, config_of
from .references import AsyncReferences


def _setting(config: RunnableConfig | None, name: str) -> str:
    value = (config or {}).get("configurable", {}).get(name)
    return "" if value is None else str(value)


def _required(config: RunnableConfig, name: str) -> str:
    if not (value := _setting(config, name)):
        raise ValueError(f"the config has no {name}; give one in its configurable")
    return value


def _ids(ids: Sequence[str]) -> set[str]:
    if isinstance(ids, str):
        raise TypeError("give a list of ids, not one string")
    return set(map(str, ids))


@dataclass(frozen=True)
class AsyncCheckpoints:
    client: AsyncTurnstore
    serde: SerializerProtocol
    threads: KnownThreads
    create: pb.Conversation
    messages_key: str

    async def get(self, config: RunnableConfig) -> CheckpointTuple | None:
        namespace, id = _setting(config, "checkpoint_ns"), _setting(config, "checkpoint_id")
        return await self._read(_required(config, "thread_id"), namespace, id)

    async def history(
        self,
        config: RunnableConfig | None,
        filter: Mapping[str, Any] | None,
        before: RunnableConfig | None,
        limit: int | None,
    ) -> AsyncGenerator[CheckpointTuple, None]:
        namespace = (config or {}).get("configurable", {}).get("checkpoint_ns")
        id = _setting(config, "checkpoint_id")
        wanted = float("inf") if limit is None else limit

        async def batches(reader: AsyncThreadReader) -> AsyncGenerator[list[Entry], None]:
            nonlocal wanted
            batch: list[Entry] = []
            async for entry in reader.entries(namespace, _setting(before, "checkpoint_id")):
                if id in ("", entry.id) and all(
                    entry.metadata.get(k) == v for k, v in (filter or {}).items()
                ):
                    batch.append(entry)
                    if (wanted := wanted - 1) <= 0:
                        break
                if len(batch) == BATCH:
                    yield batch
                    batch = []
            yield batch

        async for reader in self._readers(_setting(config, "thread_id")):
            if wanted <= 0:
                return
            async for batch in batches(reader):
                for entry in await reader.load(batch):
                    yield await reader.tuple_of(entry)

    async def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        thread_id = _required(config, "thread_id")
        namespace, parent = _setting(config, "checkpoint_ns"), _setting(config, "checkpoint_id")
        # A run begins with these reads, so they are needed only if the thread has left the cache since.
        for each in {"", namespace} - self.threads.of(thread_id).namespaces:
            await self._read(thread_id, each, parent if each == namespace else "")
        known = self.threads.of(thread_id)
        id, values = checkpoint["id"], checkpoint["channel_values"]
        metadata = get_checkpoint_metadata(config, metadata)
        entry = Entry(checkpoint_key(namespace, id), namespace, id, checkpoint, metadata, parent)
        references = AsyncReferences(entry, values, new_versions)

        async def store(guard: int, missing: ChannelVersions) -> None:
            commit = Commit(self.serde, known, namespace)
            commit.add_values(values, {**missing, **new_versions}, self.messages_key)
            commit.add_checkpoint(checkpoint, metadata, parent)
            commit.request.documents.append(guard_write(guard))
            version = await self._send(config, known, commit)
            known.documents.wrote(namespace, Seen(version, references.own), guard)

        async with known.lock:
            held = known.documents.guard_for(namespace, references.needed)
            # Each refusal means that another writer has committed, so the thread as a whole goes forward.
            while True:
                try:
                    if held is None:
                        reader = AsyncThreadReader(self.client, self.serde, thread_id)
                        await store(*await references.check(reader))
                    else:
                        await store(held, {})
                    return config_of(thread_id, namespace, id)
                except ConflictError as error:
                    if not is_overtaken(error):
                        raise
                    held = None

    async def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str
    ) -> None:
        known = self.threads.of(_required(config, "thread_id"))
        commit = Commit(self.serde, known, _setting(config, "checkpoint_ns"))
        commit.add_writes(_required(config, "checkpoint_id"), task_id, task_path, writes)
        if writes:
            await self._send(config, known, commit)

    async def delta_history(
        self, config: RunnableConfig, channels: Sequence[str]
    ) -> dict[str, DeltaChannelHistory]:
        histories: dict[str, DeltaChannelHistory] = {channel: {"writes": []} for channel in channels}
        unseeded = set(channels)
        reader = AsyncThreadReader(self.client, self.serde, _required(config, "thread_id"))
        namespace, id = _setting(config, "checkpoint_ns"), _setting(config, "checkpoint_id")
        if channels and (target := await reader.find(namespace, id)):
            async for ancestor in reader.replay(target, channels):
                written = await reader.pending_writes(ancestor)
                for channel in unseeded:
                    histories[channel]["writes"][:0] = (write for write in written if write[1] == channel)
                    if channel in ancestor.values:
                        histories[channel]["seed"] = await reader.decode(ancestor.values[channel])
                unseeded -= ancestor.values.keys()
        elif channels and id:
            # It was pruned after LangGraph had read it.
            raise reader.lost_history(channels)
        return histories

    async def delete_thread(self, thread_id: str) -> None:
        request = pb.DeleteConversationRequest(conversation_id=str(thread_id), allow_missing=True)
        await self.client.conversations.DeleteConversation(request)
        self.threads.forget(str(thread_id))

    async def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        if wanted := _ids(run_ids):
            async for reader in self._readers(""):
                await prune(reader, wanted)

    async def prune(self, thread_ids: Sequence[str], strategy: str) -> None:
        if strategy not in ("keep_latest", "delete"):
            raise ValueError(f'strategy is "keep_latest" or "delete", not {strategy!r}')
        for thread_id in _ids(thread_ids):
            if strategy == "delete":
                await self.delete_thread(thread_id)
            else:
                await prune(AsyncThreadReader(self.client, self.serde, thread_id))

    async def copy_thread(self, source_id: str, target_id: str) -> None:
        """An export and an import, since a branch would take only one chain of the tree."""
        try:
            export = pb.ExportConversationRequest(conversation_id=str(source_id))
            frames = [
                pb.ImportConversationRequest(**{field.name: value for field, value in frame.ListFields()})
                async for frame in self.client.conversations.ExportConversation(export)
            ]
            # It keeps the source's uid, by which the ledger knows that its usage has been counted.
            target = frames[0].conversation
            target.id, target.session_id, target.assistant = str(target_id), "", ""
            await self.client.conversations.ImportConversation(iter(frames))
        except grpc.RpcError as error:
            raise TurnstoreError.from_rpc(error) from None
        self.threads.forget(str(target_id))

    async def _readers(self, thread_id: str) -> AsyncGenerator[AsyncThreadReader, None]:
        """For this thread or, with none, for every thread."""
        if thread_id:
            yield AsyncThreadReader(self.client, self.serde, thread_id)
            return
        async for conversation in self.client.list_conversations(order=pb.CONVERSATION_ORDER_CREATION):
            reader = AsyncThreadReader(self.client, self.serde, conversation.id)
            if await reader.is_thread():
                yield reader

    async def _read(self, thread_id: str, namespace: str, id: str) -> CheckpointTuple | None:
        reader = AsyncThreadReader(self.client, self.serde, thread_id)
        had_messages = bool(self.threads.of(thread_id).places)
        entry = await reader.find(namespace, id)
        # It may be pruned between the two reads.
        while entry and not await reader.load([entry]):
            entry = await reader.find(namespace, id)
        if had_messages and not (entry or namespace or id):
            # Its checkpoints are gone, and perhaps its messages erased, which leaves the uid as it was.
            self.threads.forget(thread_id)
        reader.known = self.threads.of(thread_id, reader.uid)
        found = await reader.tuple_of(entry) if entry else None
        if found:
            reader.known.documents.read(namespace, reader.seen)
        reader.known.namespaces.add(namespace)
        return found

    async def _send(self, config: RunnableConfig, known: KnownMessages, commit: Commit) -> int:
        """Returns the version of the documents that it put."""
        request = commit.request
        request.conversation_id = _required(config, "thread_id")
        request.create.CopyFrom(
            settings(self.create, user_id=self.create.user_id or _setting(config, "user_id"))
        )
        if known.uid:
            # Spans would point at nothing in a conversation that was deleted and made again.
            request.expected_uid = known.uid
        response = await append_with_orphans(self.client, request)
        known.uid = response.uid
        for place in commit.places:
            known.add(place)
        return response.version
