"""A turn: call the model first, then store its input and output together."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar, overload

from google.protobuf.duration_pb2 import Duration
from typing_extensions import Unpack

from turnstore import _asyncio as runtime
from turnstore import v1 as pb
from turnstore._errors import NotFoundError
from turnstore._format_names import Format
from turnstore._messages import Messages, message_list
from turnstore._options import (
    Budget,
    StreamedTurnOptions,
    StreamOptions,
    TurnOptions,
    WriteOptions,
    split_options,
)
from turnstore._providers import Context
from turnstore._turn_input import Entries

from .messages import AsyncMessageMethods
from .paging import read_chain
from .provider_stream import AsyncProviderStream
from .replies import AsyncReplyMethods
from .reply import AsyncReply

Prompt = TypeVar("Prompt")
Output = TypeVar("Output")
TypedOutput = TypeVar("TypedOutput", bound=Messages)


class AsyncTurnMethods(AsyncMessageMethods, AsyncReplyMethods):
    @overload
    async def turn(
        self,
        conversation_id: str | None,
        input: Messages,
        call_model: Callable[[list[pb.Message]], Awaitable[TypedOutput]],
        *,
        format: None = None,
        create: pb.Conversation | None = None,
        exclusive: bool = False,
    ) -> TypedOutput: ...

    @overload
    async def turn(
        self,
        conversation_id: str | None,
        input: Any,
        call_model: Callable[[dict[str, Any]], Awaitable[Output]],
        *,
        format: Format,
        **options: Unpack[TurnOptions],
    ) -> Output: ...

    @overload
    async def turn(
        self,
        conversation_id: str | None,
        input: Any,
        call_model: Callable[[dict[str, Any]], object],
        *,
        format: Format,
        stream: Literal[True],
        **options: Unpack[StreamedTurnOptions],
    ) -> list[pb.Message]: ...

    async def turn(
        self, conversation_id: str | None, input: Any, call_model: Callable[[Any], Any], **options: Any
    ) -> Any:
        """Calls the model with the history and the input, and stores input and output only if that succeeds.

        Without a `format`, `call_model` gets typed messages. With one, it gets the keyword arguments of that
        provider's SDK, and may return the SDK's response. A string is a user message going in, and an
        assistant message coming out. Returns what `call_model` returned. With None for the id, the store is
        never called. With `exclusive`, it raises `ConflictError` if the chain changed meanwhile.

        With `stream=True`, `call_model` returns the SDK's stream. It is recorded as a live reply from its
        first event on, so a call that the provider refuses stores nothing. Returns the reply's messages.
        """
        if options.pop("stream", False):
            if not options.get("format"):
                raise TypeError("a turn with stream=True needs the provider's format")
            streaming, options = split_options(options, StreamOptions)
            turn = await self._start_turn(conversation_id, input, **options)
            return await turn._stream(call_model, **streaming)
        turn = await self._start_turn(conversation_id, input, **options)
        output = await call_model(turn.prompt)
        if conversation_id is not None:
            await turn.commit(output)
        return output

    @overload
    async def start_turn(
        self,
        conversation_id: str,
        input: Messages,
        *,
        format: None = None,
        create: pb.Conversation | None = None,
        exclusive: bool = False,
    ) -> AsyncTurn[list[pb.Message]]: ...

    @overload
    async def start_turn(
        self, conversation_id: str, input: Any, *, format: Format, **options: Unpack[TurnOptions]
    ) -> AsyncTurn[dict[str, Any]]: ...

    async def start_turn(self, conversation_id: str, input: Any, **options: Any) -> AsyncTurn[Any]:
        """The first half of `turn()`, for a model that streams. It reads, and writes nothing."""
        if not conversation_id:
            raise ValueError("conversation_id must not be empty")
        return await self._start_turn(conversation_id, input, **options)

    async def _start_turn(
        self,
        conversation_id: str | None,
        input: Any,
        format: Format | None = None,
        create: pb.Conversation | None = None,
        exclusive: bool = False,
        **budget: Unpack[Budget],
    ) -> AsyncTurn[Any]:
        allowed = () if format is None else Budget.__annotations__
        for name in budget:
            if name not in allowed:
                raise TypeError(f"a turn{'' if format else ' without a format'} has no option {name!r}")
        read: pb.GetChainResponse | pb.GetContextResponse
        prompt: Any
        added: Entries | list[pb.Message]
        if format is None:
            context, added = None, message_list(input, pb.ROLE_USER)
            history, read = await self._history_or_empty(conversation_id)
            prompt = history + message_list(added, pb.ROLE_USER)
        else:
            added = Entries.of(format, "input", input)
            context = await self._context_with_input(conversation_id, format, added, budget)
            prompt, read = context.kwargs, context.response
        options = WriteOptions(create=create)
        if exclusive:
            options.update({"expected_head_id": read.head_id, "expected_uid": read.uid})
        return AsyncTurn(self, conversation_id or "", prompt, context, format, added, options)

    async def _history_or_empty(
        self, conversation_id: str | None
    ) -> tuple[list[pb.Message], pb.GetChainResponse]:
        if conversation_id is not None:
            with suppress(NotFoundError):
                return await read_chain(
                    self.conversations, pb.GetChainRequest(conversation_id=conversation_id)
                )
        return [], pb.GetChainResponse()

    async def _context_with_input(
        self, conversation_id: str | None, format: Format, added: Entries, budget: Budget
    ) -> Context:
        if conversation_id is None:
            return Context(added.as_body(format), pb.GetContextResponse(), format)
        with added.sending() as input:
            return await self.context(conversation_id, format=format, input=input, **budget)


@dataclass(frozen=True)
class AsyncTurn(Generic[Prompt]):
    """A turn of which nothing is stored yet. End it with `commit()` or `reply()`, or drop it."""

    _client: AsyncTurnMethods
    conversation_id: str
    prompt: Prompt
    """The history and the input: typed messages or, with a format, its SDK's keyword arguments."""
    context: Context | None
    """With a format: the same as an HTTP body, with its token count and notes."""
    _format: Format | None
    _input: Any
    """`Entries` with a format, else typed messages."""
    _options: WriteOptions

    async def commit(self, output: Any, **options: Unpack[WriteOptions]) -> pb.AppendResponse:
        """Stores the input and the model's output in one commit."""
        format = self._format
        added = Entries.of(format, "output", output) if format else message_list(output, pb.ROLE_ASSISTANT)
        with _to_send(self._input + added) as messages:
            return await self._client.append(
                self.conversation_id, messages, format=format, **(self._options | options)
            )

    @asynccontextmanager
    async def reply(
        self, message: pb.Message | None = None, *, lease: float = 60, **options: Unpack[WriteOptions]
    ) -> AsyncIterator[AsyncReply]:
        """Stores the input and opens a live reply to it, in one commit."""
        async with AsyncExitStack() as stack:
            with _to_send(self._input) as question:
                opening = self._client.reply(
                    self.conversation_id,
                    message,
                    question=question,
                    format=self._format,
                    lease=lease,
                    **(self._options | options),
                )
                reply = await stack.enter_async_context(opening)
            yield reply

    async def _stream(
        self,
        call_model: Callable[[Prompt], object],
        on_event: Callable[[Any], object] | None = None,
        **options: Any,
    ) -> list[pb.Message]:
        called_at = time.monotonic_ns()

        def elapsed() -> Duration:
            duration = Duration()
            duration.FromNanoseconds(time.monotonic_ns() - called_at)
            return duration

        async with AsyncExitStack() as stack:
            stream = AsyncProviderStream(call_model(self.prompt))
            stack.push_async_callback(stream.aclose)
            await stream.wait_for_first()
            time_to_first_token = elapsed()
            if not self.conversation_id:
                async for event in stream:
                    await runtime.resolved(on_event and on_event(event))
                return []
            async with self.reply(**options) as reply:
                stack.pop_all()  # From here on, pipe() closes the stream.
                await reply.pipe(stream, format=self._format, on_event=on_event)
                await reply.finish(
                    usage=pb.Usage(time_to_first_token=time_to_first_token, time_to_last_token=elapsed())
                )
            return reply.messages


def _to_send(added: Entries | list[pb.Message]) -> AbstractContextManager[list[Any]]:
    return added.sending() if isinstance(added, Entries) else nullcontext(added)
