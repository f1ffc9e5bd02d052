"""The operations of LangGraph's store. An item is a document of a user or of the tenant."""

from __future__ import annotations

import json
from collections.abc import AsyncGenerator, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from itertools import takewhile

from langgraph.store.base import (
    GetOp,
    Item,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    validate_op_namespace,
)
from pydantic_core import to_jsonable_python

from turnstore import v1 as pb
from turnstore._adapters.langgraph.filters import passes, satisfies
from turnstore._adapters.langgraph.layout import item_key, segments_of
from turnstore._errors import ConflictError
from turnstore._json import json_text

from ..client import AsyncTurnstore
from ..documents import DOCUMENTS_PER_REQUEST
from ..paging import pages_of


def _scope(user_id: str) -> pb.DocumentScope:
    return pb.DocumentScope(user_id=user_id, tenant=not user_id)


def _item_of(document: pb.Document) -> SearchItem:
    *namespace, _, key = segments_of(document.key)
    updated = document.update_time.ToDatetime(timezone.utc)
    if renewed := json.loads(document.metadata_json or "{}").get("updatedAt"):
        updated = datetime.fromisoformat(renewed)
    created = document.create_time.ToDatetime(timezone.utc)
    return SearchItem(tuple(namespace), key, json.loads(document.value), created, updated)


def _put_of(key: str, value: bytes, minutes: float | None, updated: datetime | None = None) -> pb.DocumentPut:
    """A renewal is another put, so the metadata remembers the lifetime and when the value last changed."""
    put = pb.DocumentPut(key=key, value=value)
    if minutes is not None:
        put.ttl.FromTimedelta(timedelta(minutes=minutes))
        put.metadata_json = json_text({"ttlMinutes": minutes, "updatedAt": updated and updated.isoformat()})
    return put


@dataclass(frozen=True)
class AsyncItems:
    client: AsyncTurnstore
    user_id: str
    user_prefixes: list[tuple[str, ...]]
    """Shortest first, so that all namespaces under a user's belong to that user."""

    async def batch(self, ops: Iterable[Op]) -> list[Result]:
        """As in LangGraph's own stores, the reads of a batch do not see its writes."""
        results: list[Result] = []
        writes: dict[str, list[pb.DocumentWrite]] = {}
        for op in ops:
            validate_op_namespace(op)
            if isinstance(op, PutOp):
                writes.setdefault(self._owner_of(op.namespace), []).append(self._write_of(op))
                results.append(None)
            elif isinstance(op, GetOp):
                results.append(await self._get(op))
            elif isinstance(op, SearchOp):
                results.append(await self._search(op))
            else:
                results.append(await self._list_namespaces(op))
        for owner, its in writes.items():
            for at in range(0, len(its), DOCUMENTS_PER_REQUEST):
                await self.client.write_documents(_scope(owner), its[at : at + DOCUMENTS_PER_REQUEST])
        return results

    @staticmethod
    def _write_of(op: PutOp) -> pb.DocumentWrite:
        key = item_key(*op.namespace, "", op.key)
        if op.value is None:
            return pb.DocumentWrite(delete=key)
        return pb.DocumentWrite(
            put=_put_of(key, json_text(dict(op.value), to_jsonable_python).encode(), op.ttl)
        )

    async def _get(self, op: GetOp) -> Item | None:
        owner = self._owner_of(op.namespace)
        document = await self.client.get_document(_scope(owner), item_key(*op.namespace, "", op.key))
        if document and op.refresh_ttl:
            await self._renew(owner, document)
        return _item_of(document) if document else None

    async def _search(self, op: SearchOp) -> list[SearchItem]:
        found: list[tuple[str, pb.Document]] = []
        async for owner, document in self._under(op.namespace_prefix):
            if not op.filter or passes(json.loads(document.value), op.filter):
                found.append((owner, document))
            if len(found) >= op.offset + op.limit:
                break
        page = found[op.offset : op.offset + op.limit]
        for owner, document in page if op.refresh_ttl else ():
            await self._renew(owner, document)
        return [_item_of(document) for _, document in page]

    async def _list_namespaces(self, op: ListNamespacesOp) -> list[tuple[str, ...]]:
        conditions = op.match_conditions or ()
        path = next((each.path for each in conditions if each.match_type == "prefix"), ())
        found = set()
        async for _, document in self._under(tuple(takewhile(lambda label: label != "*", path)), True):
            namespace = tuple(segments_of(document.key)[:-2])
            if all(satisfies(namespace, condition) for condition in conditions):
                found.add(namespace[: op.max_depth])
        return sorted(found)[op.offset : op.offset + op.limit]

    async def _renew(self, owner: str, document: pb.Document) -> None:
        if minutes := json.loads(document.metadata_json or "{}").get("ttlMinutes"):
            put = _put_of(document.key, document.value, minutes, _item_of(document).updated_at)
            write = pb.DocumentWrite(put=put, expected_version=document.version)
            with suppress(ConflictError):  # Someone has put or deleted it meanwhile.
                await self.client.write_documents(_scope(owner), [write])

    def _owner_of(self, namespace: tuple[str, ...]) -> str:
        """Empty for the tenant."""
        owners = (
            namespace[len(p)] for p in self.user_prefixes if namespace[:-1][: len(p)] == p and namespace
        )
        return self.user_id or next(owners, "")

    async def _under(
        self, namespace: tuple[str, ...], keys_only: bool = False
    ) -> AsyncGenerator[tuple[str, pb.Document], None]:
        """The documents under a namespace, each with its owner."""
        prefix = item_key(*namespace, "")
        async for owner in self._owners_under(namespace):
            async for document in self.client.list_documents(
                _scope(owner), prefix=prefix, keys_only=keys_only
            ):
                yield owner, document

    async def _owners_under(self, namespace: tuple[str, ...]) -> AsyncGenerator[str, None]:
        yield (owner := self._owner_of(namespace))
        if not owner and any(prefix[: len(namespace)] == namespace for prefix in self.user_prefixes):
            async for page in pages_of(
                self.client.documents.ListDocumentUsers, pb.ListDocumentUsersRequest()
            ):
                for user_id in page.user_ids:
                    yield user_id
