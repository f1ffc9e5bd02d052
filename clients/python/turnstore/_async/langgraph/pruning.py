"""Deletes some of a thread's checkpoints, with the values and writes that only they have."""

from __future__ import annotations

from collections.abc import Collection

from turnstore import v1 as pb
from turnstore._adapters.langgraph.guard import guard_write, is_overtaken
from turnstore._adapters.langgraph.layout import checkpoint_key, segments_of, value_key, writes_key
from turnstore._errors import ConflictError

from ..documents import DOCUMENTS_PER_REQUEST
from .reader import AsyncThreadReader, Entry

_MOST_ATTEMPTS = 50
_BATCH = DOCUMENTS_PER_REQUEST - 1
"""The guard is the other write of a request."""


async def prune(reader: AsyncThreadReader, run_ids: Collection[str] | None = None) -> None:
    """Deletes the checkpoints of these runs or, with none, all but the latest of each namespace."""
    dropped: set[str] = set()
    for _ in range(_MOST_ATTEMPTS):
        await reader.look([])
        guard = reader.seen.guard
        deletes = [pb.DocumentWrite(delete=key) for key in await _unused_keys(reader, run_ids, dropped)]
        try:
            for at in range(0, len(deletes), _BATCH):
                writes = [guard_write(guard), *deletes[at : at + _BATCH]]
                guard = (await reader.client.write_documents(reader.scope, writes, must_exist=True)).version
            return
        except ConflictError as error:
            if not is_overtaken(error):
                raise
    raise RuntimeError(
        f"thread {reader.scope.conversation_id!r} got a new checkpoint during each of {_MOST_ATTEMPTS} "
        "attempts to delete old ones; try again when its runs have ended"
    )


async def _unused_keys(
    reader: AsyncThreadReader, run_ids: Collection[str] | None, dropped: set[str]
) -> list[str]:
    """The keys to delete, checkpoints first. `dropped` gathers the checkpoints that any attempt chose."""
    values, writes = await _keys_under(reader, value_key("")), await _keys_under(reader, writes_key(""))
    entries = [entry async for entry in reader.entries()]
    kept = await _kept(reader, entries, run_ids)
    kept_keys = {key for entry in kept for key in (entry.key, *entry.value_keys().values())}
    dropped.update(entry.key for entry in entries if entry.key not in kept_keys)
    if run_ids is not None and not dropped:
        return []
    oldest_kept = {entry.namespace: entry.id for entry in entries if entry.key in kept_keys}

    def is_outdated(key: str) -> bool:
        namespace, id, *_ = segments_of(key)
        checkpoint = checkpoint_key(namespace, id)
        # Writes can arrive before their checkpoint, which may be the child of any that is kept.
        return checkpoint not in kept_keys and (checkpoint in dropped or id < oldest_kept.get(namespace, ""))

    unused = [key for key in (*(entry.key for entry in entries), *values) if key not in kept_keys]
    return [*unused, *filter(is_outdated, writes)]


async def _kept(
    reader: AsyncThreadReader, entries: list[Entry], run_ids: Collection[str] | None
) -> list[Entry]:
    if run_ids is None:
        kept = list({entry.namespace: entry for entry in reversed(entries)}.values())
    else:
        kept = [entry for entry in entries if str(entry.metadata.get("run_id")) not in run_ids]
    ids = {(entry.namespace, entry.id) for entry in kept}
    for entry in [entry for entry in kept if (entry.namespace, entry.parent) not in ids]:
        kept += [ancestor async for ancestor in reader.ancestors(entry, entry.replayed())]
    return kept


async def _keys_under(reader: AsyncThreadReader, prefix: str) -> list[str]:
    scan = reader.client.list_documents(reader.scope, prefix=prefix, keys_only=True, page_size=1_000)
    return [document.key async for document in scan]
