"""Every finished turn of every conversation, for a background worker."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from turnstore import _asyncio as runtime
from turnstore import v1 as pb
from turnstore._errors import DataLossError, TurnstoreError
from turnstore._turn_progress import FinishedTurn, Position, Progress, created_ms

from .conversations import AsyncConversationMethods
from .subscription import LAST_EVENTS, AsyncSubscriptionMethods


class AsyncWatchTurnsMethods(AsyncConversationMethods, AsyncSubscriptionMethods):
    async def watch_turns(
        self,
        *,
        user_id: str = "",
        progress: str = "",
        save_progress: Callable[[str], object] | None = None,
        on_data_loss: Callable[[DataLossError], object] | None = None,
    ) -> AsyncGenerator[FinishedTurn, None]:
        """Each complete assistant message that calls no tool, once, beginning with those that are stored.

        `save_progress` is called when the loop has handled all turns so far. Pass its last value as
        `progress` to go on after a restart. With `on_data_loss`, a damaged conversation is skipped.
        """
        at = Progress.parse(progress)
        patient = self._over(self._channel.patient())
        async with aclosing(self._watch_from(at, user_id)) as frames:
            async for frame in frames:
                for notice in frame.notices:
                    try:
                        async with aclosing(patient._turns_after(at, notice)) as turns:
                            async for turn in turns:
                                yield turn
                    except DataLossError as error:
                        if on_data_loss is None:
                            raise
                        await runtime.resolved(on_data_loss(error))
                at.cursor = frame.cursor
                if save_progress:
                    await runtime.resolved(save_progress(at.text()))

    async def _watch_from(
        self, at: Progress, user_id: str
    ) -> AsyncGenerator[pb.WatchConversationsResponse, None]:
        while True:
            try:
                watch = self.watch(user_id=user_id, cursor=at.cursor, from_beginning=not at.cursor)
                async with aclosing(watch) as frames:
                    async for frame in frames:
                        yield frame
            except TurnstoreError as error:
                if error.reason != pb.ERROR_REASON_CURSOR_EXPIRED:
                    raise
                # Away for over a day, or the store went back: look at every conversation again.
                at.cursor = ""

    async def _turns_after(
        self, at: Progress, notice: pb.ConversationNotice
    ) -> AsyncGenerator[FinishedTurn, None]:
        id = notice.conversation_id
        position = at.positions.get(id, Position())
        if notice.gone:
            if position.uid == notice.uid:
                del at.positions[id]
            return
        if position.uid != notice.uid:
            position.cursor = ""  # The id is in use again.
        while True:
            frames = self.subscribe(
                id,
                cursor=position.cursor,
                from_beginning=not position.cursor,
                stop_when_caught_up=True,
                skip_deltas=True,
            )
            try:
                async with aclosing(frames):
                    async for frame in frames:
                        event, inherited = frame.event, 0
                        if not frame.HasField("event") or event.kind in LAST_EVENTS:
                            continue
                        if event.uid != position.uid:
                            inherited = await self._inherited_through(id, event)
                            position = at.positions[id] = Position(event.uid)
                        for message in position.advance(event):
                            if message.seq > inherited:
                                yield FinishedTurn(id, message)
                return
            except TurnstoreError as error:
                if error.reason == pb.ERROR_REASON_CONVERSATION_NOT_FOUND:
                    return
                if error.reason != pb.ERROR_REASON_CURSOR_EXPIRED:
                    raise
                position.cursor = ""

    async def _inherited_through(self, conversation_id: str, first: pb.Event) -> int:
        """The seq up to which the first event of a branch holds messages of its source."""
        if first.kind not in (pb.EVENT_KIND_CREATED, pb.EVENT_KIND_ERASED) or not first.messages:
            return 0
        branch = await self.get(conversation_id)
        if branch.uid != first.uid or not branch.HasField("branched_from"):
            return 0
        for message in first.messages:
            if message.id == branch.branched_from.message_id:
                return message.seq
        # An erase has removed the message where the branch began.
        return max((each.seq for each in first.messages if created_ms(each) < created_ms(branch)), default=0)
