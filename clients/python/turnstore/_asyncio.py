"""All that the asyncio client needs of its runtime. `_threads` has the same names for the blocking one."""

from __future__ import annotations

import asyncio
import contextlib
from asyncio import Lock, sleep
from collections.abc import Callable, Coroutine

from grpc.aio import insecure_channel, secure_channel

__all__ = ["Event", "Lock", "Worker", "insecure_channel", "secure_channel", "sleep"]


class Event(asyncio.Event):
    async def wait_at_most(self, seconds: float) -> None:
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self.wait(), seconds)


class Worker:
    def __init__(self, work: Callable[[], Coroutine[None, None, None]]) -> None:
        self._task = asyncio.create_task(work())

    async def join(self) -> None:
        await self._task
