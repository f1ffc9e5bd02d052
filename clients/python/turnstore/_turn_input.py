"""A turn's input and output in a provider's format."""

from __future__ import annotations

import copy
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

from turnstore._errors import TurnstoreError
from turnstore._format_names import Format
from turnstore._json import structure_json
from turnstore._providers import format_number, text_entry

_LIST_KEYS = {"gemini": "contents", "openai-responses": "input"}


@dataclass(frozen=True)
class Entries:
    """A turn's input or output, as a list of plain dicts."""

    items: list[Any]
    paths: list[str]
    """What the caller knows each item as: `input`, or `input[0]` if it gave a list."""

    @staticmethod
    def of(format: Format, name: Literal["input", "output"], value: Any) -> Entries:
        """`value` is a string, a message, a response or a list of those."""
        format_number(format)
        plain = json.loads(structure_json(value))
        items = plain if isinstance(plain, list) else [plain]
        if not all(isinstance(item, str | dict) for item in items):
            kind = type(value).__name__
            raise TypeError(f"a turn's {name} must be a string or {format} messages, not {kind}")
        role: Literal["user", "assistant"] = "user" if name == "input" else "assistant"
        return Entries(
            [text_entry(format, role, item) if isinstance(item, str) else item for item in items],
            [f"{name}[{index}]" for index in range(len(items))] if items is plain else [name],
        )

    def __add__(self, other: Entries) -> Entries:
        return Entries(self.items + other.items, self.paths + other.paths)

    def as_body(self, format: Format) -> dict[str, Any]:
        """The request of a turn that has no history."""
        return {_LIST_KEYS.get(format, "messages"): copy.deepcopy(self.items)}

    @contextmanager
    def sending(self) -> Iterator[list[Any]]:
        """Gives the items. The caller has never seen that list, so an error's path in it is restated."""
        try:
            yield self.items
        except TurnstoreError as error:
            if place := re.match(r"(?:provider|input)\.json\[(\d+)\]", error.detail.field):
                path = self.paths[int(place[1])]
                error.detail.field = error.detail.field.replace(place[0], path, 1)
                error.args = (str(error).replace(place[0], path, 1),)
            raise
