"""Builds what a checkpointer writes. The documents' values are in the checkpointer's serializer's bytes."""

from __future__ import annotations

import secrets
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.base import WRITES_IDX_MAP, ChannelVersions, Checkpoint, CheckpointMetadata
from langgraph.checkpoint.serde.base import SerializerProtocol

from turnstore import v1 as pb
from turnstore._adapters.calls import as_id
from turnstore._json import json_text

from .known_messages import Identity, KnownMessages, Place
from .layout import LANGUAGE, checkpoint_key, value_key, writes_key
from .messages import identity_of, is_storable, to_stored
from .spans import Locate, take_spans

_START = "__start__"
"""The input of a run. Its messages have no ids yet, and are stored when they reach their own channel."""


class Commit:
    """One commit to a namespace of a thread."""

    def __init__(self, serde: SerializerProtocol, known: KnownMessages, namespace: str) -> None:
        self.request = pb.AppendRequest()
        self.places: list[Place] = []
        """Where the request's messages will be."""
        self._serde = serde
        self._known = known
        self._namespace = namespace
        self._added: set[str | bytes] = set()
        """The ids of the request's messages, or their fingerprints."""

    def add_checkpoint(self, whole: Checkpoint, metadata: CheckpointMetadata, parent: str) -> None:
        checkpoint = {name: value for name, value in whole.items() if name != "channel_values"}
        record = {"checkpoint": checkpoint, "metadata": metadata, "parent": parent}
        self._put(checkpoint_key(self._namespace, whole["id"]), record, lambda _: (), language=LANGUAGE)

    def add_values(self, values: Mapping[str, Any], versions: ChannelVersions, main_channel: str) -> None:
        """Adds the values that have changed. The root graph's `main_channel` makes the main chain."""
        for channel, version in versions.items():
            if channel in values:
                locate: Locate = self._locate
                value = values[channel]
                if channel != _START and type(value) is list and (not value or any(map(is_storable, value))):
                    locate = partial(self._store, is_main=not self._namespace and channel == main_channel)
                self._put(value_key(self._namespace, channel, version), value, locate)

    def add_writes(
        self, checkpoint_id: str, task_id: str, path: str, writes: Sequence[tuple[str, Any]]
    ) -> None:
        """A task's ordinary writes are one document, so that it is stored whole however many they are.

        They are kept from its first attempt. Errors, interrupts and resumes are replaced.
        """

        def put(suffix: int, some: list[list[Any]]) -> None:
            key = writes_key(self._namespace, checkpoint_id, task_id, suffix)
            self._put(key, {"path": path, "writes": some}, self._locate, if_absent=suffix > 0)

        ordinary = []
        for position, (channel, value) in enumerate(writes):
            if special := WRITES_IDX_MAP.get(channel):
                put(special, [[special, channel, value]])
            else:
                ordinary.append([position, channel, value])
        if ordinary:
            put(len(ordinary), ordinary)

    def _put(self, key: str, whole: Any, locate: Locate, if_absent: bool = False, **more: str) -> None:
        rest, spans = take_spans(whole, locate)
        kind, value = self._serde.dumps_typed([rest, spans] if spans else whole)
        encoding = json_text({"type": kind, **more, **({"spans": True} if spans else {})})
        put = pb.DocumentPut(key=key, value=bytes(value), metadata_json=encoding, if_absent=if_absent)
        self.request.documents.add(put=put)

    def _identify(self, items: list[Any]) -> list[Identity | None]:
        return [identity_of(item, self._serde) if is_storable(item) else None for item in items]

    def _locate(self, items: list[Any]) -> Sequence[Place | None]:
        return self._known.locate(self._identify(items)) if any(map(is_storable, items)) else ()

    def _store(self, items: list[Any], is_main: bool) -> Sequence[Place | None]:
        """Stores a list's new messages.

        In the main channel, what follows the last message of the main chain continues that chain. The others
        (edits, summaries, a subgraph's messages) are sidechains.
        """
        identities = self._identify(items)
        places = self._known.locate(identities)
        on_main = (index for index, place in enumerate(places) if place and not place.sidechain)
        tail = max(on_main, default=-1) + 1 if is_main else len(items)
        previous_id = head_id = ""
        for index, identity in enumerate(identities):
            if not identity:
                continue
            sidechain = index < tail
            place = places[index] if sidechain else None
            if not place:
                parent_id = previous_id if sidechain else head_id
                place = places[index] = Place(identity, secrets.token_hex(8), parent_id, sidechain)
                self._add_message(items[index], place)
            previous_id = place.id
            if not place.sidechain:
                head_id = place.id
        if is_main:
            self.request.head_id = head_id
        return places

    def _add_message(self, message: BaseMessage, place: Place) -> None:
        stored = to_stored(message, self._serde)
        stored.id, stored.parent_id, stored.sidechain = place.id, place.parent_id, place.sidechain
        stored.new_root = not place.parent_id and not place.sidechain
        stored.agent_id = _agent_of(self._namespace)
        name = place.identity.message_id or place.identity.fingerprint
        if self._known.has_version_of(place.identity) or name in self._added:
            stored.ClearField("usage")
        self._added.add(name)
        self.places.append(place)
        self.request.messages.append(stored)


def _agent_of(namespace: str) -> str:
    """The node that a subgraph runs as. A namespace is `node:task` for each level, joined by "|"."""
    node = next((level for level in reversed(namespace.split("|")) if not level.isdigit()), "")
    return as_id(node.partition(":")[0])
