"""How a writer hears that its reply or run was stopped, while it waits for a model or a tool.

The two classes are written apart: a task can be interrupted, but a blocked thread can only be left behind.
"""

from __future__ import annotations

import asyncio
import sys
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Generator, Iterable
from concurrent import futures
from functools import partial
from queue import SimpleQueue
from typing import Any, ParamSpec, TypeVar

from turnstore import _asyncio, _threads

P = ParamSpec("P")
T = TypeVar("T")

_END: Any = object()


class _Signal:
    reason: Exception | None = None
    """Why the work must stop: a `RunLostError` after a cancel. None until then."""

    def is_set(self) -> bool:
        return self.reason is not None

    def check(self) -> None:
        """Raises the reason, if there is one."""
        if self.reason is not None:
            raise self.reason


class Signal(_Signal):
    """Set when a reply or a run is cancelled from anywhere, is lost, or cannot be written."""

    def __init__(self) -> None:
        self._stopped: futures.Future[Any] = futures.Future()
        self._setting = _threads.Lock()

    def wait(self, timeout: float | None = None) -> bool:
        """Waits until it is set, and returns whether it is."""
        futures.wait([self._stopped], timeout)
        return self.is_set()

    def call(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Calls the function in a thread. Once the signal is set, raises its reason without waiting."""
        self.check()
        return self._result(_threads.in_thread(partial(function, *args, **kwargs)))

    def guard(self, stream: Iterable[T], *, close: bool = False) -> Generator[T, None, None]:
        """The stream's items, read in a thread. Once the signal is set, raises its reason without waiting.

        With `close`, that thread closes the stream when the loop has ended and its last read has returned.
        """
        iterator = iter(stream)
        wanted: SimpleQueue[futures.Future[T] | None] = SimpleQueue()

        def read() -> None:
            while future := wanted.get():
                _threads.settle(future, lambda: next(iterator, _END))
            if close:
                _threads.close(stream)

        _threads.Worker(read, "turnstore-guard")
        try:
            while True:
                self.check()
                future: futures.Future[T] = futures.Future()
                wanted.put(future)
                if (item := self._result(future)) is _END:
                    return
                yield item
        finally:
            wanted.put(None)

    def _result(self, future: futures.Future[T]) -> T:
        futures.wait([future, self._stopped], return_when=futures.FIRST_COMPLETED)
        self.check()
        return future.result()

    def _set(self, reason: Exception) -> None:
        with self._setting:
            if not self.is_set():
                self.reason = reason
                self._stopped.set_result(None)


class AsyncSignal(_Signal):
    """Set when a reply or a run is cancelled from anywhere, is lost, or cannot be written."""

    def __init__(self) -> None:
        self._stopped = _asyncio.Event()
        self._callers: list[asyncio.Task[Any]] = []
        self._cancelled: set[asyncio.Task[Any]] = set()

    async def wait(self, timeout: float | None = None) -> bool:
        """Waits until it is set, and returns whether it is."""
        await self._stopped.wait_at_most(timeout)
        return self.is_set()

    async def call(self, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Awaits the function. Once the signal is set, cancels it and raises the reason."""
        self.check()
        # As in asyncio.timeout(), it runs in the caller's task, to which a stream's context may be bound.
        task = asyncio.current_task()
        assert task is not None
        earlier_cancels = task.cancelling() if sys.version_info >= (3, 11) else 0
        self._callers.append(task)
        try:
            return await function(*args, **kwargs)
        finally:
            self._callers.remove(task)
            if task in self._cancelled:
                self._cancelled.remove(task)
                # Someone else's cancellation of the task, at the same moment, comes first.
                if sys.version_info >= (3, 11) and task.uncancel() > earlier_cancels:
                    raise asyncio.CancelledError
            self.check()

    async def guard(self, stream: AsyncIterable[T], *, close: bool = False) -> AsyncGenerator[T, None]:
        """The stream's items. Once the signal is set, cancels the read and raises the reason.

        With `close`, the stream is closed when the loop ends.
        """
        iterator = aiter(stream)
        try:
            while (item := await self.call(lambda: anext(iterator, _END))) is not _END:
                yield item
        finally:
            if close:
                await _asyncio.close(stream)

    def _set(self, reason: Exception) -> None:
        if not self.is_set():
            self.reason = reason
            self._stopped.set()
            # The task that found the failure is raising it already.
            self._cancelled = set(self._callers) - {asyncio.current_task()}
            for task in self._cancelled:
                task.cancel()
