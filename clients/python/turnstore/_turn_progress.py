"""Which turns `watch_turns` has reported, and how that is saved."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, field

from turnstore import v1 as pb
from turnstore._messages import text_of, tool_calls_of

_RECENT_TURNS = 8


@dataclass(frozen=True)
class FinishedTurn:
    conversation_id: str
    message: pb.Message
    """The assistant's complete message that calls no tool."""


@dataclass
class Position:
    """How far one conversation has been read."""

    uid: str = ""
    cursor: str = ""
    head_id: str = ""
    last_seq: int = 0
    """A streamed reply is in two events, and an erase sends every kept message again."""
    last_ms: int = 0
    """When the newest turn was made. If the store goes back, later turns take seqs that have been seen."""
    question: str = ""
    """A digest of the latest user message."""
    recent: list[tuple[str, str]] = field(default_factory=list)
    """The ids and digests of the latest turns, to recognize their copies in a replaced history."""

    def advance(self, event: pb.Event) -> list[pb.Message]:
        """Moves past an event, and returns the turns in it that have not been seen."""
        messages = [each for each in event.messages if not each.sidechain and each.id != event.message_id]
        turns: list[tuple[pb.Message, str]] = []
        for message in messages:
            if message.role == pb.ROLE_USER:
                self.question = _digest(text_of(message))
            elif _ends_turn(message):
                turns.append((message, _digest(self.question + text_of(message))))

        old = 0
        extends_chain = bool(messages) and messages[0].parent_id == self.head_id
        if event.kind == pb.EVENT_KIND_ERASED or (event.kind == pb.EVENT_KIND_REPLACED and not extends_chain):
            old = self._copies_in(turns)
        elif newer := next((each for each, _ in turns if created_ms(each) > self.last_ms), None):
            self.last_seq = min(self.last_seq, newer.seq - 1)
        unseen = [(message, digest) for message, digest in turns[old:] if message.seq > self.last_seq]

        self.recent = (self.recent + [(message.id, digest) for message, digest in unseen])[-_RECENT_TURNS:]
        for message, _ in turns:
            self.last_seq = max(self.last_seq, message.seq)
            self.last_ms = max(self.last_ms, created_ms(message))
        self.cursor, self.head_id = event.cursor, event.head_id
        return [message for message, _ in unseen]

    def _copies_in(self, turns: list[tuple[pb.Message, str]]) -> int:
        """A replacement rewrites all that follows its first change. Up to the last turn seen, that is old."""
        copies, candidates = 0, self.recent
        for count, (message, digest) in enumerate(turns, 1):
            for index, (seen_id, seen_digest) in enumerate(candidates):
                if seen_id == message.id or seen_digest == digest:
                    copies, candidates = count, candidates[index + 1 :]
                    break
        return copies


@dataclass
class Progress:
    cursor: str = ""
    positions: dict[str, Position] = field(default_factory=dict)

    @staticmethod
    def parse(text: str) -> Progress:
        if not text:
            return Progress()
        try:
            saved = json.loads(text)
            return Progress(saved["cursor"], {id: Position(**at) for id, at in saved["positions"].items()})
        except (ValueError, TypeError, KeyError, AttributeError):
            raise ValueError("progress is not a value that save_progress was given") from None

    def text(self) -> str:
        return json.dumps(self, default=vars, separators=(",", ":"))


def created_ms(made: pb.Message | pb.Conversation) -> int:
    return made.create_time.ToMilliseconds()


def _ends_turn(message: pb.Message) -> bool:
    complete = message.role == pb.ROLE_ASSISTANT and message.status == pb.MESSAGE_STATUS_COMPLETE
    return complete and not tool_calls_of(message)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
