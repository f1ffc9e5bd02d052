"""What a new checkpoint needs that earlier ones stored."""

from __future__ import annotations

from collections.abc import Collection

from langgraph.checkpoint.base import ChannelVersions

from turnstore._adapters.langgraph.layout import checkpoint_key

from .reader import AsyncThreadReader, Entry


class AsyncReferences:
    def __init__(self, entry: Entry, values: Collection[str], changed: Collection[str]) -> None:
        # A first checkpoint stores only what it says has changed, unless it is the copy of one.
        inherits = entry.parent or entry.metadata.get("source") == "fork"
        stored = entry.value_keys({channel for channel in values if inherits or channel in changed})
        self._entry = entry
        self._unchanged = {channel: key for channel, key in stored.items() if channel not in changed}
        self._replayed = entry.replayed().difference(values) if entry.parent else set()
        self.own = frozenset((entry.key, *stored.values()))
        """The keys of the checkpoint and all its values."""
        self.needed = list(self._unchanged.values())
        """The keys of its unchanged values and, if it replays its ancestors, of its parent."""
        if self._replayed:
            self.needed.append(checkpoint_key(entry.namespace, entry.parent))

    async def check(self, reader: AsyncThreadReader) -> tuple[int, ChannelVersions]:
        """The guard's version, and the values that have to be stored again.

        It fails if ancestors are gone, since a put is not given those.
        """
        await reader.look(self.needed)
        guard, keys = reader.seen
        async for _ in reader.replay(self._entry, self._replayed):
            pass
        versions = self._entry.checkpoint["channel_versions"]
        return guard, {name: versions[name] for name, key in self._unchanged.items() if key not in keys}
