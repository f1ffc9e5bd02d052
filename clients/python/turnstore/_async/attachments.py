"""Files that are stored once, and that messages refer to by id."""

from __future__ import annotations

import os
from collections.abc import AsyncGenerator, AsyncIterable
from contextlib import aclosing
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import grpc

from turnstore import _asyncio as runtime
from turnstore import v1 as pb
from turnstore._errors import UnavailableError

from .channel import AsyncRetries
from .connection import AsyncConnection

_FRAME_BYTES = 1024 * 1024
# What grpc.aio reports in place of the server's status, when a write races with the end of the call.
_STATUS_HIDDEN = "Internal error from Core"
_REFUSAL_SECONDS = 2.0


class _Readable(Protocol):
    def read(self, size: int, /) -> Any: ...


FileContent: TypeAlias = "bytes | bytearray | os.PathLike[str] | _Readable | AsyncIterable[bytes]"


class AsyncAttachmentMethods(AsyncConnection):
    async def upload(
        self,
        content: FileContent,
        *,
        media_type: str = "",
        filename: str = "",
        user_id: str = "",
        timeout: float | None = None,
    ) -> pb.Attachment:
        """Stores a file, for `attachment_part()`. It is sent in pieces, and never held whole.

        An upload of bytes or of a path is retried while the server is away. An open file or a stream can be
        read only once, so its upload is not. By default there is no time limit.
        """
        first = pb.UploadAttachmentRequest(media_type=media_type, filename=filename, user_id=user_id)
        if isinstance(content, os.PathLike):
            first.filename = filename or Path(content).name
            first.size_bytes = await runtime.invoke(partial(os.path.getsize, content), {})
        elif isinstance(content, bytes | bytearray):
            first.size_bytes = len(content)
        elif isinstance(content, str):
            raise TypeError("content must be bytes, not str. For a file's name, give a pathlib.Path")
        repeatable = first.HasField("size_bytes")
        retries = AsyncRetries(self._channel.retry_for if repeatable else lambda: 0, timeout)
        while True:
            try:
                return await self._upload_once(first, content, retries.time_left())
            except grpc.RpcError as failure:
                hidden = failure.details() == _STATUS_HIDDEN
                await retries.pause_or_raise(await self._refusal_of(first) if hidden else failure)

    async def _refusal_of(self, first: pb.UploadAttachmentRequest) -> grpc.RpcError:
        """Sends the first frame alone and never ends the upload, so that no write races with the answer."""
        answered = runtime.Event()

        async def frames() -> AsyncGenerator[pb.UploadAttachmentRequest, None]:
            yield first
            await answered.wait_at_most(None)

        try:
            await self.attachments.UploadAttachment(frames(), timeout=_REFUSAL_SECONDS)
        except grpc.RpcError as failure:
            if (
                failure.code() is not grpc.StatusCode.DEADLINE_EXCEEDED
                and failure.details() != _STATUS_HIDDEN
            ):
                return failure
        finally:
            answered.set()
        return UnavailableError(grpc.StatusCode.UNAVAILABLE, "the upload was cut off", pb.ErrorDetail())

    async def _upload_once(
        self, first: pb.UploadAttachmentRequest, content: FileContent, timeout: float | None
    ) -> pb.Attachment:
        unreadable: list[Exception] = []

        async def frames() -> AsyncGenerator[pb.UploadAttachmentRequest, None]:
            yield first
            try:
                async with aclosing(_pieces(content)) as pieces:
                    async for piece in pieces:
                        for at in range(0, len(piece), _FRAME_BYTES):
                            yield pb.UploadAttachmentRequest(data=bytes(piece[at : at + _FRAME_BYTES]))
            except Exception as error:
                unreadable.append(error)
                raise

        try:
            return (await self.attachments.UploadAttachment(frames(), timeout=timeout)).attachment
        except BaseException:
            # grpcio cancels a call whose frames fail, and keeps the cause to itself.
            if unreadable:
                raise unreadable[0] from None
            raise

    async def download(self, attachment_id: str) -> bytes:
        """A whole file, in memory."""
        return b"".join([piece async for piece in self.download_stream(attachment_id)])

    async def download_stream(
        self, attachment_id: str, *, offset: int = 0, length: int | None = None
    ) -> AsyncGenerator[bytes, None]:
        """A file or a range of it, in pieces of up to 1 MiB. After a lost connection it goes on."""
        end = None if length is None else offset + length
        retries = AsyncRetries(self._channel.retry_for)
        while offset != end:
            request = pb.DownloadAttachmentRequest(
                attachment_id=attachment_id, offset=offset, length=0 if end is None else end - offset
            )
            call = self.attachments.DownloadAttachment(request)
            try:
                async for frame in call:
                    if frame.data:
                        offset += len(frame.data)
                        retries = AsyncRetries(self._channel.retry_for)
                        yield frame.data
                return
            except grpc.RpcError as failure:
                await retries.pause_or_raise(failure)
            finally:
                call.cancel()

    async def get_attachment(self, attachment_id: str) -> pb.Attachment:
        """A file's size, type and name."""
        request = pb.GetAttachmentRequest(attachment_id=attachment_id)
        return (await self.attachments.GetAttachment(request)).attachment

    async def attachment_url(self, attachment_id: str, *, ttl: timedelta | None = None) -> str:
        """A URL that serves the file without a credential, for 15 minutes by default."""
        request = pb.GetAttachmentRequest(attachment_id=attachment_id)
        if ttl is not None:
            request.url_ttl.FromTimedelta(ttl)
        return (await self.attachments.GetAttachment(request)).url


async def _pieces(content: Any) -> AsyncGenerator[bytes | bytearray, None]:
    if isinstance(content, bytes | bytearray):
        yield content
    elif isinstance(content, os.PathLike):
        with await runtime.invoke(partial(open, content, "rb"), {}) as file:
            async for piece in _pieces(file):
                yield piece
    elif hasattr(content, "read"):
        while piece := _checked(await runtime.invoke(partial(content.read, _FRAME_BYTES), {})):
            yield piece
    else:
        async for piece in content:
            yield _checked(piece)


def _checked(piece: object) -> bytes | bytearray:
    if not isinstance(piece, bytes | bytearray):
        raise TypeError(f"content must give bytes, not {type(piece).__name__}. Open a file with mode 'rb'")
    return piece
