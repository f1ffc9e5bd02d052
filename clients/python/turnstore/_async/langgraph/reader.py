"""Reads the checkpoints of one thread, for one call of the checkpointer."""

from __future__ import annotations

import json
from collections.abc import AsyncGenerator, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple, PendingWrite, writes_sort_key
from langgraph.checkpoint.serde.base import SerializerProtocol

from turnstore import v1 as pb
from turnstore._adapters.langgraph.guard import Seen
from turnstore._adapters.langgraph.known_messages import KnownMessages, Place
from turnstore._adapters.langgraph.layout import (
    GUARD_KEY,
    LANGUAGE,
    checkpoint_key,
    segments_of,
    value_key,
    writes_key,
)
from turnstore._adapters.langgraph.messages import from_stored, identity_of
from turnstore._adapters.langgraph.spans import fill_span

from ..client import AsyncTurnstore
from .chains import AsyncChains

BATCH = 50
"""How many checkpoints are loaded together."""


@dataclass
class Entry:
    """A checkpoint. `load` gives it the documents of its values and writes."""

    key: str
    namespace: str
    id: str
    checkpoint: Any
    metadata: Any
    parent: str
    """The id of the checkpoint before. Empty if there is none."""
    values: dict[str, pb.Document] = field(default_factory=dict)
    writes: list[pb.Document] = field(default_factory=list)

    def value_keys(self, channels: Collection[str] | None = None) -> dict[str, str]:
        """By channel. An empty channel has no document."""
        return {
            channel: value_key(self.namespace, channel, version)
            for channel, version in self.checkpoint["channel_versions"].items()
            if channels is None or channel in channels
        }

    def replayed(self) -> set[str]:
        """The delta channels that it rebuilds from its ancestors' writes."""
        return set(self.value_keys(self.metadata.get("counters_since_delta_snapshot") or ()))


def config_of(thread_id: str, namespace: str, id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread_id, "checkpoint_ns": namespace, "checkpoint_id": id}}


def _is_own(checkpoint: pb.Document) -> bool:
    return bool(json.loads(checkpoint.metadata_json or "{}").get("language") == LANGUAGE)


class AsyncThreadReader:
    def __init__(self, client: AsyncTurnstore, serde: SerializerProtocol, thread_id: str) -> None:
        self.client = client
        self.scope = pb.DocumentScope(conversation_id=thread_id)
        self.uid = ""
        """The conversation's uid as `find` last saw it."""
        self.known: KnownMessages | None = None
        """Is told of the messages that are read."""
        self.seen = Seen(0, frozenset())
        """What `look` or `load` last found."""
        self._serde = serde
        self._thread_id = thread_id
        self._chains = AsyncChains(client, thread_id)

    async def is_thread(self) -> bool:
        """Whether it has checkpoints, in this language."""
        request = pb.ListDocumentsRequest(scope=self.scope, prefix=checkpoint_key(""), page_size=1)
        return any(map(_is_own, (await self.client.documents.ListDocuments(request)).documents))

    async def find(self, namespace: str, id: str) -> Entry | None:
        """The checkpoint with this id or, with none, the latest."""
        prefix = checkpoint_key(namespace, id)
        request = pb.ListDocumentsRequest(scope=self.scope, prefix=prefix, reverse=not id, page_size=1)
        page = await self.client.documents.ListDocuments(request)
        self.uid = page.uid
        if page.documents and (not id or page.documents[0].key == prefix):
            return await self._entry_of(page.documents[0])
        return None

    async def entries(self, namespace: str | None = None, before: str = "") -> AsyncGenerator[Entry, None]:
        """The checkpoints of one namespace or of all, newest first."""
        if namespace is not None:
            end_key = before and checkpoint_key(namespace, before)
            async for entry in self._scan(checkpoint_key(namespace, ""), end_key):
                yield entry
            return
        found = [entry async for entry in self._scan(checkpoint_key("")) if not before or entry.id < before]
        for entry in sorted(found, key=lambda entry: entry.id, reverse=True):
            yield entry

    async def ancestors(self, of: Entry, channels: Collection[str]) -> AsyncGenerator[Entry, None]:
        """The checkpoints that one descends from, nearest first, up to a value of each of these channels."""
        batch: dict[str, Entry] = {}
        unseeded = set(channels)
        while of.parent and unseeded:
            if of.parent not in batch:
                up_to_it: list[Entry] = []
                end_key = checkpoint_key(of.namespace, of.parent, "")
                async for entry in self._scan(checkpoint_key(of.namespace, ""), end_key):
                    up_to_it.append(entry)
                    if len(up_to_it) == BATCH:
                        break
                batch = {entry.id: entry for entry in await self.load(up_to_it, channels)}
            if of.parent not in batch:
                return
            yield (of := batch[of.parent])
            unseeded -= of.values.keys()

    async def replay(self, of: Entry, channels: Collection[str]) -> AsyncGenerator[Entry, None]:
        """As `ancestors`, but it fails if some of that history is gone."""
        last, unseeded = of, set(channels)
        async for last in self.ancestors(of, channels):
            yield last
            unseeded -= last.values.keys()
        if last.parent and (lost := unseeded & last.replayed()):
            raise self.lost_history(lost)

    def lost_history(self, channels: Collection[str]) -> LookupError:
        return LookupError(
            f"DeltaChannel {', '.join(map(repr, sorted(channels)))} of thread {self._thread_id!r} replays "
            "checkpoints that a prune or a deletion has removed; go on from the thread's latest checkpoint"
        )

    async def look(self, keys: Sequence[str]) -> dict[str, pb.Document]:
        """Fetches documents after the guard, so that its version vouches for them even over several pages."""
        found = await self.client.get_documents(self.scope, [GUARD_KEY, *keys])
        self.seen = Seen(found[GUARD_KEY].version if GUARD_KEY in found else 0, frozenset(found))
        return found

    async def load(self, entries: Sequence[Entry], channels: Collection[str] | None = None) -> list[Entry]:
        """Fetches the documents of checkpoints. One that has been deleted meanwhile is left out."""
        if not entries:
            return []
        writes = await self._writes_of(entries)
        keys = {key for entry in entries for key in entry.value_keys(channels).values()}
        # Checkpoints are deleted before their values and writes, so one that is still there was read whole.
        found = await self.look([*keys, *(entry.key for entry in entries)])
        for entry in entries:
            entry.values = {
                name: found[key] for name, key in entry.value_keys(channels).items() if key in found
            }
            prefix = writes_key(entry.namespace, entry.id, "")
            entry.writes = [document for document in writes if document.key.startswith(prefix)]
        return [entry for entry in entries if entry.key in found]

    async def tuple_of(self, loaded: Entry) -> CheckpointTuple:
        values = {channel: await self.decode(document) for channel, document in loaded.values.items()}
        checkpoint: Any = {**loaded.checkpoint, "channel_values": values}
        return CheckpointTuple(
            config_of(self._thread_id, loaded.namespace, loaded.id),
            checkpoint,
            loaded.metadata,
            config_of(self._thread_id, loaded.namespace, loaded.parent) if loaded.parent else None,
            await self.pending_writes(loaded),
        )

    async def decode(self, document: pb.Document) -> Any:
        """A document's value, with its messages."""
        encoding = json.loads(document.metadata_json)
        value = self._serde.loads_typed((encoding["type"], document.value))
        if not encoding.get("spans"):
            return value
        rest, spans = value
        for span in reversed(spans):
            fill_span(rest, span, await self._messages(*span[2:]))
        return rest

    async def pending_writes(self, loaded: Entry) -> list[PendingWrite]:
        """In the order in which LangGraph applies them. Of two writes with one index, the first counts."""
        first: dict[tuple[str, int], tuple[tuple[str, str, int], PendingWrite]] = {}
        for document in sorted(loaded.writes, key=lambda document: document.version):
            task_id = segments_of(document.key)[2]
            record = await self.decode(document)
            for index, channel, value in record["writes"]:
                order = writes_sort_key(record["path"], task_id, index)
                first.setdefault((task_id, index), (order, (task_id, channel, value)))
        return [write for _, write in sorted(first.values(), key=lambda pair: pair[0])]

    async def _scan(self, prefix: str, end_key: str = "") -> AsyncGenerator[Entry, None]:
        async for document in self.client.list_documents(
            self.scope, prefix=prefix, end_key=end_key, reverse=True, page_size=BATCH
        ):
            yield await self._entry_of(document)

    async def _entry_of(self, document: pb.Document) -> Entry:
        if not _is_own(document):
            raise ValueError(
                f"thread {self._thread_id!r} has the checkpoints of another language's LangGraph; "
                "use another thread id, or read its messages with the client's messages()"
            )
        namespace, id = segments_of(document.key)
        record = await self.decode(document)
        return Entry(document.key, namespace, id, record["checkpoint"], record["metadata"], record["parent"])

    async def _writes_of(self, entries: Sequence[Entry]) -> list[pb.Document]:
        """One scan for each namespace, from the first checkpoint's writes to the last one's."""
        found: list[pb.Document] = []
        for namespace in {entry.namespace for entry in entries}:
            prefixes = [
                writes_key(namespace, entry.id, "") for entry in entries if entry.namespace == namespace
            ]
            # "0" is the character after the "/" that ends a prefix.
            scan = self.client.list_documents(
                self.scope, start_key=min(prefixes), end_key=max(prefixes)[:-1] + "0"
            )
            found += [document async for document in scan]
        return found

    async def _messages(self, leaf_id: str, count: int) -> list[Any]:
        messages = []
        for stored in await self._chains.read(leaf_id, count):
            if stored.redacted and not stored.parts:
                continue
            messages.append(message := from_stored(stored, self._serde))
            if self.known:
                identity = identity_of(message, self._serde)
                self.known.add(
                    Place(identity, stored.id, stored.parent_id, stored.sidechain, stored.redacted)
                )
        return messages
