"""A value is stored without the messages that the tree holds. Spans say where they go back in."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from langgraph.checkpoint.serde.types import SendProtocol

from .known_messages import Place

Span: TypeAlias = list[Any]
"""[path, index, leaf id, count]: in the list at the path, before that index, a chain's last messages."""
Locate: TypeAlias = Callable[[list[Any]], Sequence[Place | None]]
"""Where each item of a list is stored as a message, if it is."""

_DEEPEST = 8
"""Deep enough for a state inside a Send inside a task's writes. It also ends the walk of a cycle."""


def take_spans(whole: Any, locate: Locate) -> tuple[Any, list[Span]]:
    """A value less its stored messages, and their spans. The value itself is not changed."""
    spans: list[Span] = []

    def visit(value: Any, path: list[str | int]) -> Any:
        if type(value) is list and any(places := locate(value)):
            return _without_stored(value, places, path, spans)
        changed = value
        for key, member in _members(value) if len(path) < _DEEPEST else ():
            if (rest := visit(member, [*path, key])) is not member:
                changed = copy.copy(value) if changed is value else changed
                if isinstance(changed, dict | list):
                    changed[key] = rest
                else:
                    setattr(changed, key, rest)
        return changed

    return visit(whole, []), spans


def fill_span(rest: Any, span: Span, messages: list[Any]) -> None:
    """Puts a span's messages back, in place. Fill the last span first."""
    path, index, _, _ = span
    for key in path:
        rest = rest[key] if isinstance(rest, dict | list) else getattr(rest, key)
    rest[index:index] = messages


def _members(value: Any) -> Iterable[tuple[Any, Any]]:
    """Other objects are left whole, since their classes may check or change what they are rebuilt from."""
    if type(value) is list:
        return enumerate(value)
    if type(value) is dict:
        return ((key, member) for key, member in value.items() if type(key) is str)
    # By name first, because checking a protocol is slow.
    if type(value).__name__ == "Send" and isinstance(value, SendProtocol):
        return [("arg", value.arg)]
    return ()


def _without_stored(
    items: list[Any], places: Sequence[Place | None], path: list[str | int], spans: list[Span]
) -> list[Any]:
    rest: list[Any] = []
    current: Span | None = None
    for item, place in zip(items, places, strict=True):
        if not place:
            rest.append(item)
            current = None
        elif current and current[2] == place.parent_id:
            current[2:] = place.id, current[3] + 1
        else:
            current = [path, len(rest), place.id, 1]
            spans.append(current)
    return rest
