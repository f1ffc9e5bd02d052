"""The writer of a live reply."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import grpc

from turnstore import _asyncio as runtime
from turnstore import v1 as pb
from turnstore._deltas import DeltaQueue
from turnstore._errors import RunLostError, TurnstoreError
from turnstore.v1.conversation_service_pb2_grpc import ConversationServiceStub

from .channel import AsyncChannel

if TYPE_CHECKING:
    from turnstore.v1 import conversation_service_pb2_grpc as stubs

_BATCH_SECONDS = 0.05
# A renewal is also how a silent writer hears of a cancel.
_RENEW_SECONDS = 1.0


class AsyncReply:
    """A streaming message, for one writer. The client's `reply()` and `resume_reply()` make it.

    Chunks are sent in batches in the background, so a failure is raised by a later call: `RunLostError`
    once someone has cancelled the reply. While the server is away, batches are resent until the lease is
    over.
    """

    def __init__(
        self,
        channel: AsyncChannel,
        conversation_id: str,
        uid: str,
        message: pb.Message,
        lease: float,
        run_id: str,
    ) -> None:
        self.conversation_id = conversation_id
        self.message_id = message.id
        self._uid = uid
        self._run_id = run_id
        self._patience = lease
        self._renew_seconds = min(lease / 3, _RENEW_SECONDS)
        patient = replace(channel, timeout=max(channel.timeout, lease), retry_for=lambda: self._patience)
        self._stub: stubs.ConversationServiceAsyncStub = patient.stub(ConversationServiceStub)
        self._queue = DeltaQueue(message.parts)
        self._index = message.next_delta_index
        self._unanswered: list[pb.Delta] = []
        self._failure: Exception | None = None
        self._finished = False
        self._sending = runtime.Lock()
        self._written = runtime.Event()
        self._stopped = runtime.Event()
        self._worker = runtime.Worker(self._keep_sending)

    async def text(self, chunk: str) -> None:
        """Adds text."""
        self._open_queue().add_prose("text", chunk)
        await self._wake()

    async def reasoning(self, chunk: str) -> None:
        """Adds thinking."""
        self._open_queue().add_prose("reasoning", chunk)
        await self._wake()

    async def tool_call(self, id: str, name: str, arguments: str = "") -> int:
        """Begins a tool call, and returns its position for `tool_arguments()`."""
        position = await self.part(pb.Part(tool_call=pb.ToolCall(id=id, name=name)))
        await self.tool_arguments(arguments, position)
        return position

    async def tool_arguments(self, chunk: str, part: int | None = None) -> None:
        """Adds to the arguments of the call at `part`; by default, of the latest."""
        self._open_queue().add_arguments(chunk, part)
        await self._wake()

    async def signature(self, chunk: str) -> None:
        """Adds to the signature of the last part. Text or thinking after it starts a new part."""
        self._open_queue().add_signature(chunk)
        await self._wake()

    async def part(self, part: pb.Part) -> int:
        """Adds a part of any kind, and returns its position."""
        position = self._open_queue().add_part(part)
        await self._wake()
        return position

    async def flush(self) -> None:
        """Returns once everything written so far is durable."""
        self._open_queue()
        await self._send()

    async def finish(
        self,
        *,
        usage: pb.Usage | None = None,
        finish_reason: str = "",
        model: str = "",
        metadata_json: str = "",
    ) -> None:
        """Completes the message. Leaving the `with` block does so too, with no usage."""
        self._open_queue().end()
        await self._send(
            pb.Finish(usage=usage, finish_reason=finish_reason, model=model, metadata_json=metadata_json)
        )

    async def cancel(self) -> None:
        """Ends the message as cancelled. What was written is kept."""
        self._open_queue().end()
        await self._send(pb.Finish(status=pb.MESSAGE_STATUS_CANCELLED))

    async def _close(self, cause: BaseException | None) -> None:
        try:
            if cause is None and not self._finished:
                await self.finish()
        except BaseException as error:
            cause = error
            raise
        finally:
            self._patience = 0
            self._stopped.set()
            self._written.set()
            await self._worker.join()
            if not self._finished and not isinstance(self._failure, RunLostError):
                # KeyboardInterrupt and a task's cancellation are no Exception: someone asked to stop.
                failed = isinstance(cause, Exception)
                await self._give_up(pb.MESSAGE_STATUS_INTERRUPTED if failed else pb.MESSAGE_STATUS_CANCELLED)

    async def _give_up(self, status: pb.MessageStatus.ValueType) -> None:
        """Frees the conversation now rather than when the lease lapses, keeping what the server will take."""
        self._queue.end()
        for _ in ("with the last deltas", "without them"):
            self._failure = None
            with suppress(TurnstoreError, ValueError):
                return await self._send(pb.Finish(status=status))
            self._unanswered = []
            self._queue.take()

    def _open_queue(self) -> DeltaQueue:
        if self._failure:
            raise self._failure
        if self._finished or self._stopped.is_set():
            raise RuntimeError("the reply has ended")
        return self._queue

    async def _wake(self) -> None:
        self._written.set()
        if self._queue.full:
            await self._send()

    async def _keep_sending(self) -> None:
        with suppress(Exception):  # Kept in _failure, for the writer's next call.
            while True:
                await self._written.wait_at_most(self._renew_seconds)
                self._written.clear()
                if self._stopped.is_set():
                    return
                await self._send()
                await self._stopped.wait_at_most(min(_BATCH_SECONDS, self._renew_seconds))

    async def _send(self, finish: pb.Finish | None = None) -> None:
        """With nothing to send, this renews the lease."""
        async with self._sending:
            if self._failure:
                raise self._failure
            if self._finished:
                return
            # An interrupted send may have been stored, so its deltas go again as they were.
            self._unanswered += self._queue.take()
            request = pb.AppendDeltaRequest(
                conversation_id=self.conversation_id,
                message_id=self.message_id,
                expected_uid=self._uid,
                run_id=self._run_id,
                index=self._index,
                deltas=self._unanswered,
                finish=finish,
            )
            try:
                _check_ownership(request, await self._stub.AppendDelta(request))
            except Exception as error:
                self._failure = error
                raise
            self._index += len(self._unanswered)
            self._unanswered = []
            self._finished = finish is not None


def _check_ownership(request: pb.AppendDeltaRequest, answer: pb.AppendDeltaResponse) -> None:
    """The server accepts what looks like a resend, so only its answer tells of another writer."""
    status = pb.MESSAGE_STATUS_STREAMING
    if request.HasField("finish"):
        status = request.finish.status or pb.MESSAGE_STATUS_COMPLETE
    if (answer.status, answer.next_index) != (status, request.index + len(request.deltas)):
        raise RunLostError(
            grpc.StatusCode.FAILED_PRECONDITION,
            "the reply has been ended or taken over by another writer; stop writing",
            pb.ErrorDetail(reason=pb.ERROR_REASON_RUN_ENDED),
        )
