"""Documents: ordered key-value records of a conversation, a user or the tenant."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Iterable, Sequence
from datetime import timedelta
from typing import TypedDict

from typing_extensions import Unpack

from turnstore import v1 as pb
from turnstore._options import Preconditions

from .connection import AsyncConnection
from .paging import pages_of

DOCUMENTS_PER_REQUEST = 1_000


class DocumentRange(TypedDict, total=False):
    prefix: str
    start_key: str
    end_key: str
    reverse: bool
    keys_only: bool
    page_size: int


class DocumentWriteOptions(Preconditions, total=False):
    run_id: str
    create: pb.Conversation | None
    must_exist: bool


class AsyncDocumentMethods(AsyncConnection):
    """A `scope` is a `v1.DocumentScope` with one of `conversation_id`, `user_id` and `tenant=True`."""

    async def write_documents(
        self,
        scope: pb.DocumentScope,
        writes: Iterable[pb.DocumentWrite],
        **options: Unpack[DocumentWriteOptions],
    ) -> pb.WriteDocumentsResponse:
        """Applies the writes in order and atomically."""
        request = pb.WriteDocumentsRequest(scope=scope, writes=writes, **options)
        return await self.documents.WriteDocuments(request)

    async def put_document(
        self,
        scope: pb.DocumentScope,
        key: str,
        value: bytes | str,
        *,
        metadata_json: str = "",
        ttl: timedelta | None = None,
        expected_version: int | None = None,
        if_absent: bool = False,
    ) -> int | None:
        """Returns the document's version, or None if `if_absent` skipped the put. Text is stored as UTF-8."""
        content = value.encode() if isinstance(value, str) else value
        put = pb.DocumentPut(key=key, value=content, metadata_json=metadata_json, if_absent=if_absent)
        if ttl is not None:
            put.ttl.FromTimedelta(ttl)
        response = await self.write_documents(
            scope, [pb.DocumentWrite(put=put, expected_version=expected_version)]
        )
        return None if response.skipped_writes else response.version

    async def delete_document(self, scope: pb.DocumentScope, key: str) -> None:
        await self.write_documents(scope, [pb.DocumentWrite(delete=key)])

    async def get_document(self, scope: pb.DocumentScope, key: str) -> pb.Document | None:
        return (await self.get_documents(scope, [key])).get(key)

    async def get_documents(self, scope: pb.DocumentScope, keys: Sequence[str]) -> dict[str, pb.Document]:
        """Those that exist, by key. It takes any number of keys."""
        if isinstance(keys, str):
            raise TypeError("keys must be a list of strings")
        found: dict[str, pb.Document] = {}
        for at in range(0, len(keys), DOCUMENTS_PER_REQUEST):
            request = pb.GetDocumentsRequest(scope=scope, keys=keys[at : at + DOCUMENTS_PER_REQUEST])
            async for page in pages_of(self.documents.GetDocuments, request):
                found.update((document.key, document) for document in page.documents)
        return found

    async def list_documents(
        self, scope: pb.DocumentScope, **options: Unpack[DocumentRange]
    ) -> AsyncGenerator[pb.Document, None]:
        """In order of key. Pages are read as needed."""
        request = pb.ListDocumentsRequest(scope=scope, **options)
        async for page in pages_of(self.documents.ListDocuments, request):
            for document in page.documents:
                yield document
