"""Any kind of stream that a provider's SDK returns, as one iterator."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterable, Mapping
from contextlib import AsyncExitStack, suppress
from typing import Any

from typing_extensions import Self

from turnstore import _asyncio as runtime


class AsyncProviderStream:
    """`source` is a stream, a context manager that gives one, or a Bedrock response."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self._items = self._read()
        self._first: list[Any] = []

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        return self._first.pop() if self._first else await anext(self._items)

    async def wait_for_first(self) -> None:
        """A call that the provider refuses fails here: some SDKs send it only when the stream is read."""
        with suppress(StopAsyncIteration):
            self._first.append(await anext(self._items))

    async def aclose(self) -> None:
        await self._items.aclose()
        await runtime.close(self._source)

    async def _read(self) -> AsyncGenerator[Any, None]:
        source = await runtime.resolved(self._source)
        stream = self._source = source.get("stream", source) if isinstance(source, Mapping) else source
        async with AsyncExitStack() as stack:
            if hasattr(stream, "__aenter__"):
                stream = await stack.enter_async_context(stream)
            # A whole response can be iterated too, by its fields.
            whole = isinstance(stream, str | bytes | Mapping) or hasattr(stream, "model_dump")
            if whole or not isinstance(stream, AsyncIterable):
                raise TypeError(
                    f"expected a stream (an instance of AsyncIterable), not {type(stream).__name__}"
                )
            async for item in stream:
                yield item
