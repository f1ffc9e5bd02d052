"""All that the asyncio client needs of its runtime. `_threads` has the same names for the blocking one."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import time
from asyncio import Lock, sleep
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from typing import Any, TypeVar

from grpc.aio import insecure_channel, secure_channel

__all__ = [
    "Event",
    "Lock",
    "Worker",
    "close",
    "gather",
    "holding",
    "insecure_channel",
    "invoke",
    "resolved",
    "secure_channel",
    "sleep",
]

T = TypeVar("T")

_CLEANUP_SECONDS = 2.0
# The event loop keeps only weak references to its tasks.
_cleanups: set[asyncio.Task[None]] = set()


class Event(asyncio.Event):
    async def wait_at_most(self, seconds: float | None) -> None:
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self.wait(), seconds)


class Worker:
    def __init__(self, work: Callable[[], Coroutine[None, None, None]], name: str) -> None:
        self._task = asyncio.create_task(work(), name=name)

    async def join(self) -> None:
        # A loop that shuts down cancels this task too. Awaiting it would then abort the caller's cleanup.
        await asyncio.wait([self._task])


async def gather(calls: Iterable[Callable[[], Coroutine[Any, Any, T]]]) -> list[T]:
    return await asyncio.gather(*(call() for call in calls))


async def invoke(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """Calls a user's function. A blocking one gets a thread, or it would hold up the lease's renewal."""
    if inspect.iscoroutinefunction(function):
        return await function(**arguments)
    return await resolved(await asyncio.to_thread(function, **arguments))


async def resolved(value: Any) -> Any:
    """What a user's function returned, whether or not that was a coroutine function."""
    return await value if inspect.isawaitable(value) else value


async def close(stream: object) -> None:
    if method := getattr(stream, "aclose", None) or getattr(stream, "close", None):
        await resolved(method())


@contextlib.asynccontextmanager
async def holding(
    acquire: Callable[[], Coroutine[Any, Any, T]],
    release: Callable[[T, BaseException | None], Coroutine[Any, Any, None]],
) -> AsyncIterator[T]:
    """Releases what was acquired, even if the caller is cancelled before, between or during the two.

    Both run in tasks of their own, because a cancelled anyio scope cancels every later `await` inside it.
    """
    acquiring = asyncio.create_task(acquire())

    async def clean_up(cause: BaseException | None) -> None:
        await asyncio.wait([acquiring])
        if not acquiring.cancelled() and acquiring.exception() is None:
            await release(acquiring.result(), cause)

    try:
        yield await asyncio.shield(acquiring)
    except BaseException as error:
        await _see_through(clean_up(error), cancelled=isinstance(error, asyncio.CancelledError))
        raise
    await _see_through(clean_up(None), cancelled=False)


async def _see_through(cleanup: Coroutine[Any, Any, None], cancelled: bool) -> None:
    """A cancelled caller waits only a moment for the cleanup, which then goes on by itself."""
    task = asyncio.create_task(cleanup)
    _cleanups.add(task)
    task.add_done_callback(_cleanups.discard)
    deadline = time.monotonic() + _CLEANUP_SECONDS
    cancellation = None
    while not task.done() and not (cancelled and time.monotonic() >= deadline):
        try:
            await asyncio.wait([task], timeout=deadline - time.monotonic() if cancelled else None)
        except asyncio.CancelledError as error:
            cancelled, cancellation = True, error
    if cancellation:
        raise cancellation
    if task.done():
        task.result()
