"""A subscription that outlives its connection."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING

import grpc

from turnstore import _asyncio as runtime
from turnstore import v1 as pb
from turnstore._connection import Backoff
from turnstore._errors import TurnstoreError

if TYPE_CHECKING:
    from turnstore.v1.conversation_service_pb2_grpc import ConversationServiceAsyncStub

_LAST_EVENTS = (pb.EVENT_KIND_DELETED, pb.EVENT_KIND_EXPIRED)


async def follow(
    stub: ConversationServiceAsyncStub, request: pb.SubscribeRequest, connect_for: float
) -> AsyncGenerator[pb.SubscribeResponse, None]:
    backoff = Backoff()
    ever_connected = False
    while True:
        call = stub.Subscribe(request)
        # An event that spans frames is held until it is whole, because resuming repeats all of it.
        held: list[pb.Message] = []
        try:
            async for frame in call:
                ever_connected, backoff = True, Backoff()
                if frame.event.more:
                    held += frame.event.messages
                    continue
                if held and frame.HasField("event"):
                    event = pb.Event(messages=held)
                    event.MergeFrom(frame.event)
                    frame, held = pb.SubscribeResponse(event=event), []
                _advance(request, frame)
                yield frame
                if frame.event.kind in _LAST_EVENTS:
                    return
                if request.stop_when_caught_up and frame.HasField("caught_up"):
                    return
        except grpc.RpcError as failure:
            error = TurnstoreError.from_rpc(failure)
            if not error.retryable or (not ever_connected and backoff.elapsed >= connect_for):
                raise error from None
        finally:
            call.cancel()
        await runtime.sleep(backoff.next_pause())


def _advance(request: pb.SubscribeRequest, frame: pb.SubscribeResponse) -> None:
    """Makes the request go on after this frame."""
    if cursor := frame.event.cursor or frame.caught_up.cursor or frame.heartbeat.cursor:
        request.cursor, request.from_beginning, request.wait = cursor, False, False
    elif not request.cursor and frame.WhichOneof("frame") in ("caught_up", "heartbeat"):
        # It does not exist yet. If it is made while the connection is down, all its events are due.
        request.from_beginning = True
