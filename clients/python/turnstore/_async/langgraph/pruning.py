"""Deletes some of a thread's checkpoints, with the values and writes that only they have."""

from __future__ import annotations

from collections.abc import Collection

from turnstore import v1 as pb
from turnstore._adapters.langgraph.layout import segments_of, value_key, writes_key

from ..documents import DOCUMENTS_PER_REQUEST
from .reader import AsyncThreadReader, Entry


async def prune(reader: AsyncThreadReader, run_ids: Collection[str] | None = None) -> None:
    """Deletes the checkpoints of these runs or, with none, all but the latest of each namespace."""
    # These are listed before the checkpoints, so that a run from the latest one loses nothing.
    values, writes = await _keys_under(reader, value_key("")), await _keys_under(reader, writes_key(""))
    entries = [entry async for entry in reader.entries()]
    latest = {entry.namespace: entry for entry in reversed(entries)}

    kept: list[Entry] = []
    if run_ids is None:
        for entry in latest.values():
            kept += await _needed_for(reader, entry)
    else:
        kept = [entry for entry in entries if str(entry.metadata.get("run_id")) not in run_ids]
        if len(kept) == len(entries):
            return
    kept_ids = {(entry.namespace, entry.id) for entry in kept}
    kept_keys = {key for entry in kept for key in (entry.key, *entry.value_keys().values())}

    def is_outdated(key: str) -> bool:
        namespace, id, *_ = segments_of(key)
        # Writes can arrive before their checkpoint.
        return (namespace, id) not in kept_ids and namespace in latest and id <= latest[namespace].id

    unused = [key for key in (*(entry.key for entry in entries), *values) if key not in kept_keys]
    deletes = [pb.DocumentWrite(delete=key) for key in (*unused, *filter(is_outdated, writes))]
    for at in range(0, len(deletes), DOCUMENTS_PER_REQUEST):
        await reader.client.write_documents(
            reader.scope, deletes[at : at + DOCUMENTS_PER_REQUEST], must_exist=True
        )


async def _keys_under(reader: AsyncThreadReader, prefix: str) -> list[str]:
    scan = reader.client.list_documents(reader.scope, prefix=prefix, keys_only=True, page_size=1_000)
    return [document.key async for document in scan]


async def _needed_for(reader: AsyncThreadReader, latest: Entry) -> list[Entry]:
    """A checkpoint and the ancestors whose writes its delta channels replay."""
    needed = [latest]
    channels = set(latest.value_keys(latest.metadata.get("counters_since_delta_snapshot") or ()))
    if channels:
        async for ancestor in reader.ancestors(latest, channels):
            needed.append(ancestor)
            if not (channels := channels - ancestor.values.keys()):
                break
    return needed
