"""LangGraph hands over its whole list of messages at every step. These find which are stored already."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .guard import KnownDocuments

_MOST_MESSAGES = 100_000
_LEAST_PER_THREAD = 100
"""What a thread counts as at least, which bounds their number."""


class Identity(NamedTuple):
    """What a message of the graph is recognized by."""

    fingerprint: bytes
    """A digest of all its fields."""
    message_id: str
    """LangChain's id, which an edit keeps. Empty if it has none."""


class Place(NamedTuple):
    """A stored message's place in the tree."""

    identity: Identity
    id: str
    parent_id: str
    sidechain: bool
    redacted: bool = False


class KnownMessages:
    """The messages of one thread that this process has read or written. It holds no text."""

    def __init__(self, lock: Any) -> None:
        self.uid = ""
        """The conversation that they are in. Empty until it exists."""
        self.namespaces: set[str] = set()
        """The namespaces in which a checkpoint has been read."""
        self.lock = lock
        """Held while a checkpoint is written, so that two graphs of a thread do not both store a message."""
        self.documents = KnownDocuments()
        self.places: dict[str, Place] = {}
        self._by_fingerprint: dict[bytes, list[str]] = {}
        self._message_ids: set[str] = set()

    def add(self, place: Place) -> None:
        self.places[place.id] = place
        copies = self._by_fingerprint.setdefault(place.identity.fingerprint, [])
        if place.id not in copies:
            copies.append(place.id)
        if place.identity.message_id:
            self._message_ids.add(place.identity.message_id)

    def has_version_of(self, identity: Identity) -> bool:
        """Whether this message, or another version of it, is stored."""
        return identity.message_id in self._message_ids or identity.fingerprint in self._by_fingerprint

    def locate(self, identities: Sequence[Identity | None]) -> list[Place | None]:
        """Where each message of a list is stored, if it is."""
        places: list[Place | None] = []
        previous_id: str | None = None
        first = True
        for identity in identities:
            place = None
            if identity:
                # Without ids, a second "yes" is another message, unless it follows the same one.
                place = self._best_copy(identity, previous_id, anywhere=first or bool(identity.message_id))
                previous_id, first = place.id if place else None, False
            places.append(place)
        return places

    def _best_copy(self, identity: Identity, previous_id: str | None, anywhere: bool) -> Place | None:
        copies = (self.places[id] for id in self._by_fingerprint.get(identity.fingerprint, ()))
        # A redacted message still stands for its old content, so that a run does not store that again.
        candidates = (
            place
            for place in copies
            if (place.identity == identity or place.redacted) and (anywhere or place.parent_id == previous_id)
        )
        return min(
            candidates, key=lambda place: (place.sidechain, place.parent_id != previous_id), default=None
        )


class KnownThreads:
    """The threads that were used last. One that has been dropped is read again before it is written."""

    def __init__(self, new_lock: Callable[[], Any]) -> None:
        self._new_lock = new_lock
        self._threads: OrderedDict[str, tuple[KnownMessages, int]] = OrderedDict()
        self._size = 0
        self._guard = threading.Lock()

    def of(self, thread_id: str, uid: str | None = None) -> KnownMessages:
        """With the `uid` that a read has found, forgets a conversation that was deleted since."""
        with self._guard:
            known = self._remove(thread_id)
            if known is None or (uid is not None and known.uid not in ("", uid)):
                known = KnownMessages(self._new_lock())
            known.uid = known.uid or uid or ""
            size = min(len(known.places) + known.documents.size + _LEAST_PER_THREAD, _MOST_MESSAGES // 2)
            self._threads[thread_id] = known, size
            self._size += size
            while self._size > _MOST_MESSAGES:
                self._remove(next(iter(self._threads)))
            return known

    def forget(self, thread_id: str) -> None:
        with self._guard:
            self._remove(thread_id)

    def _remove(self, thread_id: str) -> KnownMessages | None:
        known, size = self._threads.pop(thread_id, (None, 0))
        self._size -= size
        return known
