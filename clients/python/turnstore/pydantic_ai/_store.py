"""Pydantic AI's conversations. Each is the conversation of the same id, with its record as a document."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import aclosing, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from datetime import timezone
from itertools import groupby

from pydantic import ConfigDict, TypeAdapter
from pydantic_ai.conversation_store import (
    ConversationConflict,
    ConversationDetails,
    ConversationEntry,
    ConversationRecord,
    ConversationStore,
)

from turnstore import v1 as pb
from turnstore._adapters.calls import digest, each, settings
from turnstore._async.client import AsyncTurnstore
from turnstore._async.orphans import append_with_orphans
from turnstore._errors import AlreadyExistsError, ConflictError, NotFoundError
from turnstore._json import json_text, well_formed
from turnstore.pydantic_ai._entries import FRAMEWORK, entries_of, messages_of

_RECORD = "pydantic-ai/record"
_TITLE_CHARACTERS = 1000
# A dataclass takes a config only from a type around it.
_RECORDS = TypeAdapter(
    list[ConversationRecord], config=ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
)

_last_read: ContextVar[tuple[ConversationStore, str] | None] = ContextVar("last_read", default=None)
"""Pydantic AI asks for a history by entry id alone, right after it has read the conversation's record."""


@dataclass
class _Stored:
    record: ConversationRecord
    user_id: str
    uid: str
    version: int
    """The conversation's version."""


class TurnstoreConversationStore(ConversationStore):
    """Keeps conversations, with their branches and forks.

    With `user_id`, new conversations are that user's and the store sees no others. Without, a conversation's
    `scope` is its user id. `create` holds further settings (tags, ttl) for new conversations.
    """

    def __init__(
        self, store: AsyncTurnstore, *, user_id: str = "", create: pb.Conversation | None = None
    ) -> None:
        self._store = store
        self._user_id = user_id or (create.user_id if create else "")
        self._create = create

    async def read_record(self, conversation_id: str) -> ConversationRecord | None:
        if not (stored := await self._stored(conversation_id)):
            return None
        _last_read.set((self, conversation_id))
        return stored.record

    async def read_records(
        self, *, scope: str | None = None, limit: int | None = None
    ) -> list[ConversationRecord]:
        records: list[ConversationRecord] = []
        conversations = await self._conversations(self._user_id or scope or "")
        async with aclosing(each(conversations, lambda conversation: self._stored(conversation.id))) as found:
            async for conversation, stored in found:
                # A record is no newer than its conversation's last write, so the rest need not be read.
                written = conversation.update_time.ToDatetime(timezone.utc)
                if len(records) == limit and all(record.updated_at > written for record in records):
                    break
                if stored and scope in (None, stored.record.scope):
                    records.append(stored.record)
                    records.sort(key=lambda record: record.updated_at, reverse=True)
                    records = records[:limit]
        return records

    async def read_history(self, head_id: str | None, *, limit: int | None = None) -> list[ConversationEntry]:
        if head_id is None or limit == 0:
            return []
        reader, last_id = _last_read.get() or (None, "")
        if reader is self and (history := await self._history(last_id, head_id, limit)):
            return history
        for conversation in await self._conversations(self._user_id):
            if history := await self._history(conversation.id, head_id, limit):
                return history
        raise KeyError(f"no conversation has entry {head_id}; if its messages were erased, delete it")

    async def read_entry(self, entry_id: str) -> ConversationEntry:
        """Quick for an entry of the conversation that this task read last. Else it looks in each one."""
        return (await self.read_history(entry_id, limit=1))[0]

    async def write_record(
        self,
        record: ConversationRecord,
        *,
        new_entries: Sequence[ConversationEntry] = (),
        expected_revision: str | None,
    ) -> None:
        messages = [message for entry in new_entries for message in messages_of(entry)]
        try:
            if expected_revision is None:
                return await self._add(record, messages)
            while True:
                stored = await self._expect(record.conversation_id, expected_revision)
                record = replace(record, title=stored.record.title, metadata=stored.record.metadata)
                # The write that came between may have left the revision as it was.
                with suppress(ConflictError):
                    return await self._replace(stored, record, messages, head_id=record.head_id or "")
        except (AlreadyExistsError, ConflictError, NotFoundError) as error:
            raise ConversationConflict(record.conversation_id) from error

    async def write_details(
        self,
        conversation_id: str,
        details: ConversationDetails,
        *,
        expected_revision: str,
        expected: ConversationDetails | None = None,
    ) -> ConversationRecord:
        while True:
            stored = await self._expect(conversation_id, expected_revision)
            if any(getattr(stored.record, key) != value for key, value in (expected or {}).items()):
                raise ConversationConflict(conversation_id)
            record = replace(stored.record, **details)
            with suppress(ConflictError):
                await self._replace(stored, record)
                break
        if "title" in details:
            with suppress(ConflictError, NotFoundError):  # It has been deleted since.
                title = well_formed((record.title or "")[:_TITLE_CHARACTERS])
                await self._store.update(conversation_id, title=title, expected_uid=stored.uid)
        return record

    async def delete_record(self, conversation_id: str, *, expected_revision: str) -> None:
        """Deletes the messages too, but for those that a fork still uses."""
        while True:
            stored = await self._expect(conversation_id, expected_revision)
            with suppress(ConflictError, NotFoundError):
                await self._store.delete(
                    conversation_id, expected_uid=stored.uid, expected_version=stored.version
                )
                return

    async def _add(self, record: ConversationRecord, messages: list[pb.Message]) -> None:
        user_id = self._user_id or record.scope or ""
        uid = (
            await self._fork(record, user_id)
            if record.forked_from and record.head_id and not messages
            else ""
        )
        request = pb.AppendRequest(
            conversation_id=record.conversation_id,
            create=settings(self._create, user_id=user_id, tags=[FRAMEWORK]),
            expected_uid=uid,
            messages=messages,
            documents=[pb.DocumentWrite(put=_put(record, user_id), expected_version=0)],
            head_id=record.head_id or "",
        )
        await append_with_orphans(self._store, request)

    async def _fork(self, record: ConversationRecord, user_id: str) -> str:
        """Returns the fork's uid. The fixed request ids let a retry finish a fork that broke off."""
        request_id = digest(record.conversation_id, record.head_id or "", user_id)
        fork = await self._store.branch(
            record.forked_from or "",
            record.conversation_id,
            from_message_id=record.head_id or "",
            request_id=request_id,
        )
        if fork.user_id != user_id or fork.title:
            await self._store.update(fork.id, user_id=user_id, title="", request_id=f"{request_id}/settings")
        return fork.uid

    async def _replace(
        self,
        stored: _Stored,
        record: ConversationRecord,
        messages: Sequence[pb.Message] = (),
        head_id: str | None = None,
    ) -> None:
        request = pb.AppendRequest(
            conversation_id=record.conversation_id,
            expected_uid=stored.uid,
            expected_version=stored.version,
            messages=messages,
            documents=[pb.DocumentWrite(put=_put(record, stored.user_id))],
            head_id=head_id,
        )
        if messages and stored.record.head_id not in (None, messages[0].parent_id):
            # A history that differs from the stored one is saved anew from its first change.
            chain = await self._store.messages(
                record.conversation_id, leaf_id=stored.record.head_id or "", media_by_reference=True
            )
            _name_originals(request, chain)
            _keep_edits(request.messages, chain)
        await append_with_orphans(self._store, request)

    async def _stored(self, conversation_id: str) -> _Stored | None:
        request = pb.GetDocumentsRequest(
            scope=pb.DocumentScope(conversation_id=conversation_id), keys=[_RECORD]
        )
        response = await self._store.documents.GetDocuments(request)
        if not response.documents:
            return None
        [document] = response.documents
        user_id = json.loads(document.metadata_json)["user_id"]
        if self._user_id and user_id != self._user_id:
            return None
        [record] = _RECORDS.validate_json(b"[%s]" % document.value)
        # A copy of the conversation under another id has the document too.
        return _Stored(
            replace(record, conversation_id=conversation_id), user_id, response.uid, response.version
        )

    async def _expect(self, conversation_id: str, revision: str) -> _Stored:
        stored = await self._stored(conversation_id)
        if not stored or stored.record.revision != revision:
            raise ConversationConflict(conversation_id)
        return stored

    async def _conversations(self, user_id: str) -> list[pb.Conversation]:
        """The last written first. They are listed in order of creation, in which no write can hide one."""
        listed = self._store.list_conversations(
            user_id=user_id, tag=FRAMEWORK, order=pb.CONVERSATION_ORDER_CREATION
        )
        conversations = [conversation async for conversation in listed]
        return sorted(conversations, key=lambda found: found.update_time.ToMicroseconds(), reverse=True)

    async def _history(
        self, conversation_id: str, head_id: str, limit: int | None
    ) -> list[ConversationEntry]:
        try:
            # An entry is one message or two.
            chain = await self._store.messages(conversation_id, leaf_id=head_id, limit=limit and 2 * limit)
        except NotFoundError:
            return []
        entries = list(entries_of(chain))
        return entries[-limit:] if limit else entries


def _identity(message: pb.Message) -> tuple[int, int, str, str]:
    """What a copy shares with its original, even after a redaction."""
    return message.role, message.create_time.ToMicroseconds(), message.group_id, message.model


def _name_originals(request: pb.AppendRequest, chain: Sequence[pb.Message]) -> None:
    """The usage of a response that is saved again has been counted."""
    originals = {_identity(old): old.id for old in chain}
    for message in request.messages:
        if message.role == pb.ROLE_ASSISTANT:
            request.original_message_ids.append(original := originals.pop(_identity(message), ""))
            if original:
                message.ClearField("usage")


def _keep_edits(messages: Sequence[pb.Message], chain: Sequence[pb.Message]) -> None:
    """The caller may have loaded a message before it was edited or redacted, which dropped its template."""
    originals = [*chain, *_merged_requests(chain)]
    edited = {_identity(old): old for old in originals if not old.provider_fields.json}
    stored, saved = Counter(map(_identity, originals)), Counter(map(_identity, messages))
    for message in messages:
        identity = _identity(message)
        # With a clock that stands still, different messages share an identity.
        if identity in edited and stored[identity] == saved[identity] == 1:
            message.ClearField("provider_fields")
            message.ClearField("parts")
            message.parts.extend(edited[identity].parts)


def _merged_requests(chain: Sequence[pb.Message]) -> Iterator[pb.Message]:
    """Edited requests as a run leaves them: merged with their neighbours, with the last one's time."""
    for are_requests, group in groupby(chain, lambda old: old.role in (pb.ROLE_USER, pb.ROLE_TOOL)):
        requests = list(group)
        if are_requests and len(requests) > 1 and not all(old.provider_fields.json for old in requests):
            parts = [part for old in requests for part in old.parts]
            role = pb.ROLE_TOOL if all(old.role == pb.ROLE_TOOL for old in requests) else pb.ROLE_USER
            yield pb.Message(role=role, parts=parts, create_time=requests[-1].create_time)


def _put(record: ConversationRecord, user_id: str) -> pb.DocumentPut:
    value = _RECORDS.dump_json([record])[1:-1]
    return pb.DocumentPut(key=_RECORD, value=value, metadata_json=json_text({"user_id": user_id}))
