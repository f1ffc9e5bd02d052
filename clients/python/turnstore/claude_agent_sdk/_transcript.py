"""One transcript as one conversation. TypeScript's transcript.ts has the same layout, and describes it."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, cast

from claude_agent_sdk import SessionKey, SessionStoreEntry, SessionSummaryEntry, fold_session_summary

from turnstore import v1 as pb
from turnstore._adapters.calls import put_json
from turnstore._async.client import AsyncTurnstore
from turnstore._async.orphans import append_with_orphans
from turnstore._errors import ConflictError, NotFoundError
from turnstore._json import json_text
from turnstore.claude_agent_sdk._entries import Json, entry_of, message_of, place_of, usage_of

_PREFIX = "claude-agent-sdk/"
_HEADER = _PREFIX + "header"
_ENTRIES = _PREFIX + "entries/"
_COPIES = _PREFIX + "copies/"
_SUMMARY = _COPIES + "summary"
_COPYING_TYPES = ("queue-operation", "last-prompt", "call-started")
_LANGUAGE = "python"

_COMMIT_ENTRIES = 500
_COMMIT_CHARACTERS = 4 << 20


class Transcript:
    def __init__(self, store: AsyncTurnstore, key: SessionKey, conversation_id: str) -> None:
        self._store = store
        self._key = key
        self._id = conversation_id
        self._scope = pb.DocumentScope(conversation_id=conversation_id)

    async def append(self, entries: list[Json], create: pb.Conversation) -> None:
        for batch in _batches(entries):
            while True:
                with suppress(ConflictError):  # Another writer came first.
                    await self._commit(batch, create)
                    break

    async def load(self) -> list[Json] | None:
        if not (header := await self._store.get_document(self._scope, _HEADER)):
            return None
        documents = self._store.list_documents(self._scope, prefix=_PREFIX, page_size=1000)
        rows = [json.loads(found.value) async for found in documents if found.key not in (_HEADER, _SUMMARY)]
        try:
            messages = {
                found.id: found async for found in self._store.list_messages(self._id, page_size=10_000)
            }
        except NotFoundError:
            return None
        # Pages are no snapshot, so there may be gaps among entries that are newer than the header.
        length = json.loads(header.value)["length"]
        rows = sorted((row for row in rows if row["position"] < length), key=lambda row: row["position"])
        return [
            entry_of(row["place"], messages.get(row["place"]["uuid"], pb.Message()))
            if "place" in row
            else row["entry"]
            for row in rows
        ]

    async def summary(self) -> Json:
        return await self._summary_from(await self._store.get_document(self._scope, _SUMMARY))

    async def _summary_from(self, document: pb.Document | None) -> Json:
        stored = json.loads(document.value) if document else {}
        return stored[_LANGUAGE] if _LANGUAGE in stored else self._fold({}, await self.load() or [])

    def _fold(self, data: Json, entries: list[Json]) -> Json:
        before = SessionSummaryEntry(session_id=self._key["session_id"], mtime=0, data=data)
        return fold_session_summary(before, self._key, cast("list[SessionStoreEntry]", entries))["data"]

    async def _commit(self, entries: list[Json], create: pb.Conversation) -> None:
        keys = [_key_by_uuid(entry) for entry in entries]
        stored = await self._store.get_documents(
            self._scope, [_HEADER, _SUMMARY, *dict.fromkeys(filter(None, keys))]
        )
        before = stored.get(_HEADER)
        header: dict[str, Any] = json.loads(before.value) if before else {"length": 0, "counted": ""}
        # With skip_existing, a race for the same entry ends in the header's conflict, like any other race.
        request = pb.AppendRequest(conversation_id=self._id, create=create, skip_existing=True)
        known, added = set(stored), []
        for key, entry in zip(keys, entries, strict=True):
            if key in known:
                continue
            position = header["length"]
            key = key or f"{_COPIES if entry.get('type') in _COPYING_TYPES else _ENTRIES}#{position}"
            if message := message_of(entry):
                if message.group_id not in ("", header["counted"]) and (usage := usage_of(entry)):
                    message.usage.CopyFrom(usage)
                    header["counted"] = message.group_id
                request.messages.append(message)
            content = {"place": place_of(entry)} if message else {"entry": entry}
            request.documents.append(put_json(key, {"position": position, **content}))
            header["length"] += 1
            known.add(key)
            added.append(entry)
        if not added:
            return
        request.documents.append(put_json(_HEADER, header, before.version if before else 0))
        if not self._key.get("subpath"):
            summary = await self._summary_from(stored.get(_SUMMARY)) if before else {}
            request.documents.append(put_json(_SUMMARY, {_LANGUAGE: self._fold(summary, added)}))
        await append_with_orphans(self._store, request)


def _key_by_uuid(entry: Json) -> str:
    return _ENTRIES + uuid if (uuid := entry.get("uuid")) and isinstance(uuid, str) else ""


def _batches(entries: list[Json]) -> Iterator[list[Json]]:
    """A fork hands over a whole transcript, which may not fit one request."""
    batch: list[Json] = []
    total = 0
    for entry in entries:
        size = len(json_text(entry))
        if batch and (len(batch) == _COMMIT_ENTRIES or total + size > _COMMIT_CHARACTERS):
            yield batch
            batch, total = [], 0
        batch.append(entry)
        total += size
    if batch:
        yield batch
