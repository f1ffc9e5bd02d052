"""A handle on one conversation's messages and working state."""

from __future__ import annotations

import copy
import json
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Concatenate, ParamSpec, TypeVar

from typing_extensions import Unpack

from turnstore import change
from turnstore import v1 as pb
from turnstore._errors import TurnstoreError
from turnstore._format_names import Format
from turnstore._loaded import LoadedConversation
from turnstore._messages import Content
from turnstore._options import AppendOptions, ContextOptions, MessageChanges, Preconditions
from turnstore._providers import Context

from .messages import AsyncMessageMethods
from .paging import CHAIN_GONE, read_chain

P = ParamSpec("P")
T = TypeVar("T")

_GONE = (*CHAIN_GONE, pb.ERROR_REASON_CONVERSATION_NOT_FOUND)


class AsyncHandleMethods(AsyncMessageMethods):
    def conversation(
        self, conversation_id: str, *, create: pb.Conversation | None = None
    ) -> AsyncConversationHandle:
        """A handle on one conversation. Its first write creates it, with the settings in `create`."""
        return AsyncConversationHandle(self, conversation_id, create=create)


def _method(
    build: Callable[P, pb.StateChange], returned: Callable[[pb.StateChangeResult], T]
) -> Callable[Concatenate[AsyncConversationHandle, P], Coroutine[Any, Any, T]]:
    """A method that commits one change, and returns a part of its result."""

    async def method(self: AsyncConversationHandle, /, *args: P.args, **kwargs: P.kwargs) -> T:
        [result] = await self.update([build(*args, **kwargs)])
        return returned(result)

    method.__name__, method.__doc__ = build.__name__, build.__doc__
    return method


def _nothing(_: pb.StateChangeResult) -> None:
    return None


def _removed(result: pb.StateChangeResult) -> int:
    return result.removed


class AsyncConversationHandle:
    """One conversation, with a method for each change in `turnstore.change` that commits it alone."""

    def __init__(self, client: AsyncMessageMethods, conversation_id: str, **write_options: Any) -> None:
        if not conversation_id:
            raise ValueError("conversation_id must not be empty")
        self.id = conversation_id
        self._client = client
        self._write_options = write_options
        self._cache: list[tuple[LoadedConversation, str]] = []

    enqueue_tool_output = _method(change.enqueue_tool_output, lambda result: result.message_id)
    clear_tool_outputs = _method(change.clear_tool_outputs, _removed)
    set_question_definitions = _method(change.set_question_definitions, _nothing)
    store_question_label = _method(change.store_question_label, lambda result: result.label)
    clear_question_labels = _method(change.clear_question_labels, _removed)
    store_form_field = _method(change.store_form_field, _nothing)
    increment_sequence = _method(change.increment_sequence, lambda result: result.sequence_number)
    record_usage = _method(change.record_usage, _nothing)
    put_draft_block = _method(change.put_draft_block, _nothing)
    delete_draft_block = _method(change.delete_draft_block, _removed)
    set_skill = _method(change.set_skill, _nothing)
    clear_skill = _method(change.clear_skill, _nothing)
    cancel_skill = _method(
        change.cancel_skill, lambda result: result.skill if result.HasField("skill") else None
    )
    clear_skill_cancelled = _method(change.clear_skill_cancelled, _nothing)
    set_variable = _method(change.set_variable, _nothing)
    delete_variable = _method(change.delete_variable, _removed)
    replace_state = _method(change.replace_state, _nothing)

    async def load(self) -> LoadedConversation:
        """Cached until this handle writes or is invalidated. What others add does not show before that.

        Each call asks the server whether a cached message has been updated, redacted or erased.
        """
        # invalidate() replaces the list, so a read that a write overtook is not kept.
        cache = self._cache
        if not cache or await self._is_revised(*cache[0]):
            cache[:] = [await self._read()]
        return copy.deepcopy(cache[0][0])

    def invalidate(self) -> None:
        self._cache = []

    async def get_variable(self, name: str, default: Any = None) -> Any:
        """A variable's value: as `load()` has cached it, or else as it is now."""
        cache = self._cache
        variables = (cache[0][0] if cache else await self._state()).state.variables
        return next((json.loads(each.value_json) for each in variables if each.name == name), default)

    async def look_up_form_field(self, name: str) -> str:
        """The id of the call that a form field answers, or "". Unlike the change, this only reads."""
        fields = (await self._state()).state.form_fields
        return next((field.call_id for field in fields if field.name == name), "")

    async def context(self, *, format: Format, **options: Unpack[ContextOptions]) -> Context:
        """As the client's `context()`."""
        return await self._client.context(self.id, format=format, **options)

    async def append(
        self, messages: Any = (), *, format: Format | None = None, **options: Unpack[AppendOptions]
    ) -> pb.AppendResponse:
        """As the client's `append()`."""
        with self._writing():
            return await self._client.append(
                self.id, messages, format=format, **{**self._write_options, **options}
            )

    async def update_message(self, message_id: str, **options: Unpack[MessageChanges]) -> pb.Message:
        """As the client's `update_message()`."""
        with self._writing():
            return await self._client.update_message(self.id, message_id, **options)

    async def redact_message(
        self, message_id: str, replacement: Content = (), **options: Unpack[Preconditions]
    ) -> pb.Message:
        """As the client's `redact_message()`."""
        with self._writing():
            return await self._client.redact_message(self.id, message_id, replacement, **options)

    async def update(self, changes: Iterable[pb.StateChange]) -> list[pb.StateChangeResult]:
        """Applies several changes, all or none."""
        request = pb.UpdateStateRequest(conversation_id=self.id, changes=changes, **self._write_options)
        with self._writing():
            return list((await self._client.state.UpdateState(request)).results)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        finally:
            # After a failure too: its outcome may be unknown, or show that the copy is stale.
            self.invalidate()

    async def _state(self) -> pb.GetStateResponse:
        return await self._client.state.GetState(pb.GetStateRequest(conversation_id=self.id))

    async def _is_revised(self, loaded: LoadedConversation, cursor: str) -> bool:
        if not loaded.messages:
            return False
        request = pb.GetChainRequest(
            conversation_id=self.id, leaf_id=loaded.head_id, cursor=cursor, limit=1, media_by_reference=True
        )
        try:
            return (await self._client.conversations.GetChain(request)).reset
        except TurnstoreError as error:
            if error.reason not in _GONE:
                raise
            return True

    async def _read(self) -> tuple[LoadedConversation, str]:
        """The conversation, and its chain's cursor."""
        while True:
            working = await self._state()
            if not working.head_id:
                return LoadedConversation.of(working, [], []), ""
            # A write may come between the two reads. The state's head says which chain goes with it.
            request = pb.GetChainRequest(conversation_id=self.id, leaf_id=working.head_id)
            try:
                messages, page = await read_chain(self._client.conversations, request)
            except TurnstoreError as error:
                if error.reason not in _GONE:
                    raise
                continue
            if page.uid == working.uid:
                return LoadedConversation.of(working, messages, page.open_tool_calls), page.cursor
