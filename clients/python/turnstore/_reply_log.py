"""What a live reply has been given, by index. It is kept whole, in case the store loses part of it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from turnstore import v1 as pb
from turnstore._deltas import DeltaQueue

_BATCH_ENTRIES = 1_000
_BATCH_BYTES = 512 * 1024
_BACKLOG_BYTES = 1024 * 1024
_ONE_KIND = "a reply takes either a provider's stream or your own parts, not both"


class ReplyLog:
    """Deltas or a provider's events. One thread may add while another sends."""

    def __init__(self, parts: Iterable[pb.Part], first_index: int) -> None:
        self.format: pb.Format.ValueType | None = None
        """Set once a provider's stream is piped."""
        self.acknowledged = self._first_index = first_index
        self._queue = DeltaQueue(parts)
        self._entries: list[Any] = []
        self._event_bytes = self._sent_event_bytes = 0

    @property
    def end_index(self) -> int:
        return self._first_index + len(self._entries)

    @property
    def full(self) -> bool:
        """The writer is this far ahead of the server, and must wait."""
        return self._queue.size + self._event_bytes - self._sent_event_bytes >= _BACKLOG_BYTES

    def deltas(self) -> DeltaQueue:
        if self.format is not None:
            raise ValueError(_ONE_KIND)
        return self._queue

    def take_events(self, format: pb.Format.ValueType) -> None:
        if self._queue.used:
            raise ValueError(_ONE_KIND)
        if self.format not in (None, format):
            raise ValueError("a reply's events must all be of one format")
        self.format = format

    def add_event(self, event: str) -> None:
        self._entries.append(event)
        self._event_bytes += len(event)

    def end(self) -> None:
        self._queue.end()

    def seal(self) -> int:
        """Gives the queued deltas their indexes, so that they never change again. Returns the next index."""
        self._sent_event_bytes = self._event_bytes
        self._entries += self._queue.take()
        return self.end_index

    def batch(self, end: int) -> list[Any]:
        """The unacknowledged entries before `end` that suit one request."""
        start = self.acknowledged - self._first_index
        entries = self._entries[start : min(end - self._first_index, start + _BATCH_ENTRIES)]
        size = 0
        for count, entry in enumerate(entries):
            size += len(entry) if isinstance(entry, str) else entry.ByteSize()
            if count and size > _BATCH_BYTES:
                return entries[:count]
        return entries

    def fields(self, entries: list[Any]) -> dict[str, Any]:
        """A batch as the fields of an `AppendDeltaRequest`."""
        if self.format is None:
            return {"index": self.acknowledged, "deltas": entries}
        events = pb.ProviderEvents(format=self.format, events=entries)
        return {"index": self.acknowledged, "provider_events": events}

    def rewind(self, index: int) -> bool:
        """Makes the entries from `index` on due again. False if they are not held."""
        held = self._first_index <= index < self.acknowledged
        if held:
            self.acknowledged = index
        return held

    def drop_unacknowledged(self, but: int = 0) -> None:
        del self._entries[self.acknowledged - self._first_index + but :]

    def take_last_events(self) -> list[str]:
        """Removes the events that were never stored, and returns the last few, which may hold the usage."""
        unsent = [] if self.format is None else self._entries[self.acknowledged - self._first_index :]
        self.drop_unacknowledged()
        return unsent[-_BATCH_ENTRIES:]
