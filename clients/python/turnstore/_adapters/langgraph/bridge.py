"""LangGraph calls the blocking methods or the async ones, whichever kind of client it was given."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any, ParamSpec, TypeVar, cast

P = ParamSpec("P")
T = TypeVar("T")


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


class Bridge:
    """Calls a blocking client from a coroutine in a thread, and an async client from a thread on its loop."""

    def __init__(self, is_async: bool) -> None:
        self._is_async = is_async
        self._loop = _running_loop()

    def run(self, call: Callable[P, T | Coroutine[Any, Any, T]], *args: P.args, **kwargs: P.kwargs) -> T:
        if not self._is_async:
            return cast(T, call(*args, **kwargs))
        if not self._loop or not self._loop.is_running() or self._loop is _running_loop():
            raise RuntimeError(
                "a blocking call on AsyncTurnstore must come from another thread while its event loop runs; "
                "use the async method (ainvoke, aget_state, aget), or pass a Turnstore"
            )
        return asyncio.run_coroutine_threadsafe(self.arun(call, *args, **kwargs), self._loop).result()

    async def arun(
        self, call: Callable[P, T | Coroutine[Any, Any, T]], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        if not self._is_async:
            return cast(T, await asyncio.to_thread(call, *args, **kwargs))
        self._loop = asyncio.get_running_loop()
        return await cast("Coroutine[Any, Any, T]", call(*args, **kwargs))

    def iterate(self, items: Iterator[T] | AsyncIterator[T]) -> Iterator[T]:
        while (item := self.run(self._next, items)) is not None:
            yield item

    async def aiterate(self, items: Iterator[T] | AsyncIterator[T]) -> AsyncIterator[T]:
        while (item := await self.arun(self._next, items)) is not None:
            yield item

    @staticmethod
    def _next(items: Iterator[Any] | AsyncIterator[Any]) -> Any:
        return next(items, None) if isinstance(items, Iterator) else anext(items, None)
