"""The writer of a live reply."""

from __future__ import annotations

import base64
import json
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing, suppress
from typing import Any

import grpc

from turnstore import _asyncio as runtime
from turnstore import v1 as pb
from turnstore._errors import ProviderStreamError
from turnstore._format_names import Format
from turnstore._messages import Arguments, arguments_text, tool_call
from turnstore._provider_events import EventDecoder
from turnstore._providers import format_number

from .paging import read_chain
from .provider_stream import AsyncProviderStream
from .reply_sender import AsyncReplySender


class AsyncReply:
    """A streaming message, for one writer. The client's `reply()` and `resume_reply()` make it.

    Chunks are sent in batches in the background, so a failure is raised by a later call: `RunLostError`
    once someone has cancelled the reply. While the server is away, batches are resent until the lease is
    over. `signal` tells of a failure while the model is silent.
    """

    def __init__(self, sender: AsyncReplySender) -> None:
        self.conversation_id = sender.address.conversation_id
        self.message_id = sender.address.message_id
        self.run_id = sender.address.run_id
        self.signal = sender.signal
        self.messages: list[pb.Message] = []
        """What a provider's stream was stored as, once the reply is finished."""
        self._sender = sender

    async def pipe(
        self, stream: Any, *, format: Format | None = None, on_event: Callable[[Any], object] | None = None
    ) -> None:
        """Records a stream to its end, and closes it. Raises as soon as the signal is set.

        With a `format`, `stream` is what that provider's SDK returns for a streamed call, or the bytes of its
        HTTP response. Without, it is chunks of text. `on_event` is given each item once that is written.
        """
        async with aclosing(self.relay(stream, format=format)) as items:
            async for item in items:
                if on_event:
                    await runtime.resolved(on_event(item))

    async def relay(self, stream: Any, *, format: Format | None = None) -> AsyncGenerator[Any, None]:
        """As `pipe()`, but yields each item, to send on to a browser for instance."""
        source = AsyncProviderStream(stream)
        try:
            decoder = format and EventDecoder(format)
            if format:
                self._sender.open_log().take_events(format_number(format))
        except BaseException:
            await source.aclose()
            raise
        async with aclosing(self.signal.guard(source, close=True)) as items:
            async for item in items:
                await (self._add_events(decoder.decode(item)) if decoder else self.text(item))
                yield item
        if decoder:
            await self._add_events(decoder.end())

    async def _add_events(self, events: Iterable[str]) -> None:
        for event in events:
            self._sender.open_log().add_event(event)
            await self._sender.wake()

    async def text(self, chunk: str) -> None:
        """Adds text."""
        self._sender.open_log().deltas().add_prose("text", chunk)
        await self._sender.wake()

    async def reasoning(self, chunk: str) -> None:
        """Adds thinking."""
        self._sender.open_log().deltas().add_prose("reasoning", chunk)
        await self._sender.wake()

    async def tool_call(self, id: str | None, name: str, arguments: Arguments = "") -> int:
        """Begins a tool call, and returns its position for `tool_arguments()`.

        With no `id`, as from Gemini, the server makes one. `arguments` is a dict, or its first chunk of JSON.
        None or an empty dict, as Anthropic begins each call, is stored as `{}` only if no chunk follows.
        """
        text = arguments_text(arguments)
        position = await self.part(tool_call(id, name, ""))
        if text == "{}" and not isinstance(arguments, str):
            self._sender.open_log().deltas().default_to_empty(position)
        else:
            await self.tool_arguments(text, position)
        return position

    async def tool_arguments(self, chunk: str, part: int | None = None) -> None:
        """Adds to the arguments of the call at `part`; by default, of the latest."""
        self._sender.open_log().deltas().add_arguments(chunk, part)
        await self._sender.wake()

    async def signature(self, chunk: str | bytes, format: Format | None = None) -> None:
        """Adds to the signature of the last part. Text or thinking after it starts a new part.

        Bytes, as google-genai gives them, are a whole signature. `format` names the provider that signed.
        """
        text = base64.b64encode(chunk).decode() if isinstance(chunk, bytes) else chunk
        self._sender.open_log().deltas().add_signature(
            text, None if format is None else format_number(format)
        )
        await self._sender.wake()

    async def part(self, part: pb.Part) -> int:
        """Adds a part of any kind, and returns its position."""
        position = self._sender.open_log().deltas().add_part(part)
        await self._sender.wake()
        return position

    async def flush(self) -> None:
        """Returns once everything written so far is durable."""
        self._sender.open_log()
        await self._sender.flush()

    async def finish(
        self,
        *,
        usage: pb.Usage | None = None,
        finish_reason: str = "",
        model: str = "",
        metadata_json: str = "",
    ) -> None:
        """Completes the message. Leaving the `with` block does so too, with no usage.

        If the reply was cancelled or has lapsed, this raises `RunLostError`, but still reports the usage.
        If a provider's stream failed or was not at its end, it raises `ProviderStreamError`.
        """
        answer = await self._end(
            pb.Finish(usage=usage, finish_reason=finish_reason, model=model, metadata_json=metadata_json)
        )
        if answer and answer.status == pb.MESSAGE_STATUS_INTERRUPTED:
            raise _stream_error(self.messages)

    async def cancel(self, *, usage: pb.Usage | None = None) -> None:
        """Ends the message as cancelled. What was written is kept."""
        await self._end(pb.Finish(status=pb.MESSAGE_STATUS_CANCELLED, usage=usage))

    async def _end(self, finish: pb.Finish) -> pb.AppendDeltaResponse | None:
        answer = await self._sender.finish(finish)
        if answer and answer.message_ids:
            request = pb.GetChainRequest(conversation_id=self.conversation_id, leaf_id=answer.message_ids[-1])
            self.messages, _ = await read_chain(self._sender.stub, request, len(answer.message_ids))
        return answer

    async def _close(self, cause: BaseException | None) -> None:
        try:
            if cause is None and not self._sender.finished:
                await self.finish()
        except BaseException as error:
            cause = error
            raise
        finally:
            await self._sender.close(cause)


def _stream_error(stored: list[pb.Message]) -> ProviderStreamError:
    problem = "ended early, or is in another format"
    for message in stored:
        with suppress(ValueError, TypeError, KeyError):  # The metadata may be the caller's own.
            problem = f"failed: {json.loads(message.metadata_json)['error']}"
    text = f"the provider's stream {problem}. The reply is stored as interrupted"
    return ProviderStreamError(grpc.StatusCode.ABORTED, text, pb.ErrorDetail())
