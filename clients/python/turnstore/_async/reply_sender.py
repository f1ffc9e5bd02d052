"""Delivers a live reply to the server in batches, holds its lease, and ends it."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import grpc

from turnstore import _asyncio as runtime
from turnstore import v1 as pb
from turnstore._errors import RunLostError, TurnstoreError
from turnstore._reply_log import ReplyLog
from turnstore._signals import AsyncSignal
from turnstore.v1.conversation_service_pb2_grpc import ConversationServiceStub

from .channel import AsyncChannel

if TYPE_CHECKING:
    from turnstore.v1 import conversation_service_pb2_grpc as stubs

_BATCH_SECONDS = 0.05
# A renewal is also how a silent writer hears of a cancel.
_RENEW_SECONDS = 1.0
_STOPPED = (pb.ERROR_REASON_RUN_CANCELLED, pb.ERROR_REASON_RUN_LAPSED)


class AsyncReplySender:
    def __init__(
        self, channel: AsyncChannel, address: pb.AppendDeltaRequest, log: ReplyLog, lease: float
    ) -> None:
        """`address` has the fields that every request repeats."""
        self.address = address
        self.signal = AsyncSignal()
        self.finished = False
        self._log = log
        self._has_owned = False
        self._spent = pb.Finish()
        self._renew_seconds = min(lease / 3, _RENEW_SECONDS)
        self._stopped = runtime.Event()
        patient = channel.for_lease(lease, self._stopped.is_set)
        self.stub: stubs.ConversationServiceAsyncStub = patient.stub(ConversationServiceStub)
        self._sending = runtime.Lock()
        self._written = runtime.Event()
        self._worker = runtime.Worker(self._keep_sending, "turnstore-reply")

    def open_log(self) -> ReplyLog:
        """The log, if the reply still takes writes. Call `wake()` after adding to it."""
        self.signal.check()
        if self.finished or self._stopped.is_set():
            raise RuntimeError("the reply has ended")
        return self._log

    async def wake(self) -> None:
        self._written.set()
        if self._log.full:
            await self.flush()

    async def flush(self, finish: pb.Finish | None = None) -> pb.AppendDeltaResponse | None:
        """With nothing to send, this renews the lease. Returns None if the reply was finished meanwhile."""
        async with self._sending:
            self.signal.check()
            try:
                return None if self.finished else await self._send(finish)
            except Exception as error:
                self.signal._set(error)
                raise

    async def finish(self, finish: pb.Finish) -> pb.AppendDeltaResponse | None:
        if finish.HasField("usage"):
            # If this call fails or is cancelled, close() reports it: the provider bills all the same.
            self._spent = pb.Finish(usage=finish.usage, model=finish.model)
        try:
            self.open_log().end()
            return await self.flush(finish)
        except RunLostError:
            await self._report_late_usage(finish)
            raise

    async def close(self, cause: BaseException | None) -> None:
        """Stops sending. A reply that is still open is ended, so that the conversation is free at once."""
        self._stopped.set()
        self._written.set()
        await self._worker.join()
        if self.finished:
            return
        # KeyboardInterrupt and a task's cancellation are no Exception: someone asked to stop.
        failed = isinstance(cause, Exception)
        finish = pb.Finish(status=pb.MESSAGE_STATUS_INTERRUPTED if failed else pb.MESSAGE_STATUS_CANCELLED)
        finish.MergeFrom(self._spent)
        with suppress(Exception):  # The caller is being given the error that led here.
            if isinstance(self.signal.reason, RunLostError):
                await self._report_late_usage(finish)
            else:
                await self._give_up(finish)

    async def _give_up(self, finish: pb.Finish) -> None:
        """Keeps as much as the server will take."""
        self._log.end()
        while not self.finished:
            try:
                await self._send(finish)
            except TurnstoreError as error:
                if error.detail.field.startswith("finish") and finish.HasField("usage"):
                    finish = pb.Finish(status=finish.status)
                    continue
                unsent = self._log.end_index - self._log.acknowledged
                if not unsent or not error.reason or error.retryable:
                    raise
                refused = re.match(r"(?:deltas|provider_events\.events)\[(\d+)", error.detail.field)
                self._log.drop_unacknowledged(but=min(int(refused[1]), unsent - 1) if refused else 0)

    async def _report_late_usage(self, finish: pb.Finish) -> None:
        """A stopped reply's tokens were spent. The server refuses this request, but counts its usage once."""
        reason = self.signal.reason
        events = self._log.take_last_events()
        stopped = isinstance(reason, RunLostError) and reason.reason in _STOPPED
        if stopped and (events or finish.HasField("usage")):
            with suppress(RunLostError):
                await self.stub.AppendDelta(self._request(events, finish))

    async def _keep_sending(self) -> None:
        with suppress(Exception):  # The signal has it, for the writer's next call.
            while True:
                await self._written.wait_at_most(self._renew_seconds)
                self._written.clear()
                if self._stopped.is_set():
                    return
                await self.flush()
                await self._stopped.wait_at_most(min(_BATCH_SECONDS, self._renew_seconds))

    async def _send(self, finish: pb.Finish | None) -> pb.AppendDeltaResponse:
        """Sends all that has been written. `finish` goes with the last batch."""
        log = self._log
        end = log.seal()
        while True:
            batch = log.batch(end)
            next_index = log.acknowledged + len(batch)
            request = self._request(batch, finish if next_index == end else None)
            try:
                answer = await self.stub.AppendDelta(request)
            except TurnstoreError as error:
                # After a failover, the store may have lost what it had acknowledged.
                if error.reason == pb.ERROR_REASON_DELTA_GAP and log.rewind(error.detail.next_index):
                    continue
                # A writer that finds other content at its first request is a retry, and may end the reply.
                taken_over = error.reason == pb.ERROR_REASON_CONFLICT and error.detail.field == "index"
                if error.reason == pb.ERROR_REASON_MESSAGE_FINISHED or (taken_over and self._has_owned):
                    raise _superseded() from error
                raise
            _check_ownership(request, answer, next_index)
            self._has_owned = True
            log.acknowledged = next_index
            if next_index == end:
                self.finished = finish is not None
                return answer

    def _request(self, batch: list[Any], finish: pb.Finish | None) -> pb.AppendDeltaRequest:
        request = pb.AppendDeltaRequest(finish=finish, **self._log.fields(batch))
        request.MergeFrom(self.address)
        return request


def _check_ownership(request: pb.AppendDeltaRequest, answer: pb.AppendDeltaResponse, next_index: int) -> None:
    """The server accepts what looks like a resend, so only its answer tells of another writer."""
    statuses = [pb.MESSAGE_STATUS_STREAMING]
    if request.HasField("finish"):
        statuses = [request.finish.status or pb.MESSAGE_STATUS_COMPLETE]
        if request.HasField("provider_events"):
            # The server knows whether a provider's stream reached its end.
            statuses.append(pb.MESSAGE_STATUS_INTERRUPTED)
    if answer.status not in statuses or answer.next_index != next_index:
        raise _superseded()


def _superseded() -> RunLostError:
    return RunLostError(
        grpc.StatusCode.FAILED_PRECONDITION,
        "the reply has been ended or taken over by another writer; stop writing",
        pb.ErrorDetail(reason=pb.ERROR_REASON_RUN_ENDED),
    )
