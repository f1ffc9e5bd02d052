"""A channel for the generated stubs that adds the token, request ids, retries and typed errors."""

from __future__ import annotations

import copy
import math
import time
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import grpc

from turnstore import _asyncio as runtime
from turnstore import v1 as pb
from turnstore._connection import Backoff
from turnstore._errors import TurnstoreError

Metadata = Iterable[tuple[str, str | bytes]]

_LONGEST_OUTAGE_SECONDS = 24 * 3600


class AsyncRetries:
    """Paces the attempts of one call."""

    def __init__(self, retry_for: Callable[[], float], timeout: float | None = None) -> None:
        self._retry_for = retry_for
        self._deadline = math.inf if timeout is None else time.monotonic() + timeout
        self._backoff: Backoff | None = None

    def time_left(self) -> float | None:
        return None if self._deadline == math.inf else self._deadline - time.monotonic()

    async def pause_or_raise(self, failure: grpc.RpcError) -> None:
        error = TurnstoreError.from_rpc(failure)
        # Counted from the first failure: noticing a silent connection can take longer than retry_for.
        backoff = self._backoff = self._backoff or Backoff()
        pause = backoff.next_pause()
        time_left = min(self._deadline - time.monotonic(), self._retry_for() - backoff.elapsed)
        if not error.retryable or pause > time_left:
            raise error from None
        await runtime.sleep(pause)


@dataclass(frozen=True)
class AsyncChannel:
    raw: Any
    token: str | Callable[[], str] | None
    timeout: float
    retry_for: Callable[[], float]
    """Asked after each failure, so that a caller can lose patience with a call in progress."""

    def stub(self, generated: Callable[[Any], Any]) -> Any:
        return generated(self)

    def for_lease(self, lease: float, released: Callable[[], bool]) -> AsyncChannel:
        """Retries for as long as a lease lasts, since a server that is back by then still honours it."""
        return replace(self, timeout=max(self.timeout, lease), retry_for=lambda: 0 if released() else lease)

    def patient(self) -> AsyncChannel:
        """Waits out an outage, as a subscription does once it has connected."""
        return replace(self, timeout=_LONGEST_OUTAGE_SECONDS, retry_for=lambda: math.inf)

    def unary_unary(self, *args: Any, **kwargs: Any) -> Any:
        return partial(self._call, self.raw.unary_unary(*args, **kwargs))

    def unary_stream(self, *args: Any, **kwargs: Any) -> Any:
        return partial(self._open, self.raw.unary_stream(*args, **kwargs))

    def stream_unary(self, *args: Any, **kwargs: Any) -> Any:
        return partial(self._open, self.raw.stream_unary(*args, **kwargs))

    def stream_stream(self, *args: Any, **kwargs: Any) -> Any:
        return partial(self._open, self.raw.stream_stream(*args, **kwargs))

    def _open(self, method: Any, *args: Any, metadata: Metadata | None = None, **options: Any) -> Any:
        token = self.token() if callable(self.token) else self.token
        bearer = [("authorization", f"Bearer {token.strip()}")] if token else []
        return method(*args, metadata=(*bearer, *(metadata or ())), **options)

    async def _call(self, method: Any, request: Any, timeout: float | None = None, **options: Any) -> Any:
        if getattr(request, "request_id", None) == "":
            request = copy.copy(request)
            request.request_id = uuid.uuid4().hex
        retries = AsyncRetries(self.retry_for, self.timeout if timeout is None else timeout)
        while True:
            try:
                return await self._open(method, request, timeout=retries.time_left(), **options)
            except grpc.RpcError as failure:
                await retries.pause_or_raise(failure)
            if isinstance(request, pb.DeleteConversationRequest):
                # The attempt that went unanswered may have deleted it, request id and all.
                request = copy.copy(request)
                request.allow_missing = True
