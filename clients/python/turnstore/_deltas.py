"""Turns a model's chunks into the deltas of a live reply."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from itertools import groupby
from typing import Any, Literal

from turnstore import v1 as pb
from turnstore._json import well_formed

Change = Literal["text", "reasoning", "arguments", "signature"]

# Roughly what a delta takes in memory beyond its content.
_DELTA_OVERHEAD = 128


class DeltaQueue:
    """One thread may add while another takes."""

    def __init__(self, parts: Iterable[pb.Part]) -> None:
        self._kinds: list[str | None] = []
        self._last_is_signed = False
        self._last_deltas: list[pb.Delta] = []
        self._halves: dict[tuple[int, Change], str] = {}
        self._empty_calls: set[int] = set()
        self._queue: deque[pb.Delta] = deque()
        self._added_bytes = self._taken_bytes = 0
        for part in parts:
            self._note(part)

    @property
    def used(self) -> bool:
        return self._added_bytes > 0

    @property
    def size(self) -> int:
        """The bytes that wait to be taken."""
        return self._added_bytes - self._taken_bytes

    def add_part(self, part: pb.Part) -> int:
        self._push(pb.Delta(part=len(self._kinds), whole_part=part))
        self._note(part)
        return len(self._kinds) - 1

    def add_prose(self, kind: Literal["text", "reasoning"], chunk: str) -> None:
        """Continues the last part if it is of this kind and unsigned, else starts one."""
        if not isinstance(chunk, str | None):
            raise TypeError(f"{kind} must be a string, not {type(chunk).__name__}. For events, give a format")
        if not chunk:
            return
        if self._kinds[-1:] != [kind] or self._last_is_signed:
            self.add_part(pb.Part(text="") if kind == "text" else pb.Part(reasoning=pb.Reasoning()))
        self._extend(len(self._kinds) - 1, kind, chunk)

    def add_arguments(self, chunk: str, part: int | None) -> None:
        calls = [position for position, kind in enumerate(self._kinds) if kind == "tool_call"]
        if not calls or (part is not None and part not in calls):
            raise ValueError("arguments belong to a part that tool_call() has begun")
        position = calls[-1] if part is None else part
        self._extend(position, "arguments", chunk)
        if chunk:
            self._empty_calls.discard(position)

    def default_to_empty(self, part: int) -> None:
        """The call's arguments will be `{}`, unless it gets some before the end."""
        self._empty_calls.add(part)

    def add_signature(self, chunk: str, format: pb.Format.ValueType | None) -> None:
        if not self._kinds:
            raise ValueError("a signature belongs to a part, and the reply has none yet")
        position = len(self._kinds) - 1
        if format is not None and self._last_deltas[0].whole_part.signature_format != format:
            # No delta sets the format alone, so the whole part goes again.
            part = pb.Part()
            for delta in _joined(self._last_deltas):
                apply_delta(part, delta)
            part.signature_format = format
            self._last_deltas = []
            self._push(pb.Delta(part=position, whole_part=part))
        self._extend(position, "signature", chunk)
        self._last_is_signed |= bool(chunk)

    def end(self) -> None:
        """Halves that were never completed become U+FFFD, and arguments that never came `{}`."""
        while self._empty_calls:
            self._push(_delta(self._empty_calls.pop(), "arguments", "{}"))
        while self._halves:
            (part, change), _ = self._halves.popitem()
            self._push(_delta(part, change, "\ufffd"))

    def take(self) -> list[pb.Delta]:
        """What has been added since the last take, with neighbouring chunks joined."""
        taken = [self._queue.popleft() for _ in range(len(self._queue))]
        self._taken_bytes += sum(map(_weight, taken))
        return _joined(taken)

    def _note(self, part: pb.Part) -> None:
        self._last_deltas = [pb.Delta(part=len(self._kinds), whole_part=part)]
        self._kinds.append(part.WhichOneof("kind"))
        self._last_is_signed = bool(part.signature)

    def _extend(self, part: int, change: Change, chunk: str) -> None:
        # A stream of JSON chunks can cut an emoji between its two escapes: the first half waits here.
        text = self._halves.pop((part, change), "") + chunk
        if "\ud800" <= text[-1:] <= "\udbff":
            text, self._halves[part, change] = text[:-1], text[-1]
        if text:
            self._push(_delta(part, change, well_formed(text)))

    def _push(self, delta: pb.Delta) -> None:
        self._added_bytes += _weight(delta)
        self._queue.append(delta)
        if delta.part == len(self._kinds) - 1:
            self._last_deltas.append(delta)


def apply_delta(part: pb.Part, delta: pb.Delta) -> None:
    """Changes the part that the delta addresses."""
    match delta.WhichOneof("change"):
        case "whole_part":
            part.CopyFrom(delta.whole_part)
        case "text":
            part.text += delta.text
        case "reasoning":
            part.reasoning.text += delta.reasoning
        case "arguments":
            part.tool_call.arguments += delta.arguments
        case "signature":
            part.signature += delta.signature


def _joined(deltas: Iterable[pb.Delta]) -> list[pb.Delta]:
    joined: list[pb.Delta] = []
    for (part, change), run in groupby(deltas, lambda delta: (delta.part, delta.WhichOneof("change"))):
        if change is None or change == "whole_part":
            joined += run
        else:
            joined.append(_delta(part, change, "".join(getattr(delta, change) for delta in run)))
    return joined


def _delta(part: int, change: str, text: str) -> pb.Delta:
    fields: dict[str, Any] = {change: text}
    return pb.Delta(part=part, **fields)


def _weight(delta: pb.Delta) -> int:
    return delta.ByteSize() + _DELTA_OVERHEAD
