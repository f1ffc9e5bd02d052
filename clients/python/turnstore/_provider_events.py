"""The items of a provider's stream, as the JSON text that `AppendDelta` takes."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from turnstore._format_names import Format
from turnstore._json import model_fields, provider_json

# What the SDKs add to an event. A snapshot holds all that came before, so sending it would be quadratic.
_SDK_FIELDS = {"snapshot", "parsed", "sdk_http_response", "automatic_function_calling_history"}


class EventDecoder:
    """Takes an SDK's events, their JSON text, or the bytes of a response of server-sent events."""

    def __init__(self, format: Format) -> None:
        self._format = format
        self._unended = bytearray()
        self._data: list[str] = []

    def decode(self, item: Any) -> Iterator[str]:
        if isinstance(item, bytes):
            yield from self._decode_bytes(item)
        elif isinstance(item, str):
            yield item.encode(errors="backslashreplace").decode()
        elif not hasattr(item, "model_dump"):
            yield provider_json(item)
        elif self._format == "openai-chat" and not hasattr(item, "choices"):
            # `chat.completions.stream()` wraps each chunk, and adds events that repeat it.
            if hasattr(item, "chunk"):
                yield provider_json(item.chunk)
        else:
            yield provider_json(model_fields(item, exclude=_SDK_FIELDS))

    def end(self) -> Iterator[str]:
        """Some servers leave out the blank line after their last event. One that was cut off is dropped."""
        for event in self._decode_bytes(b"\n\n"):
            with suppress(ValueError):
                if event == "[DONE]" or isinstance(json.loads(event), dict):
                    yield event

    def _decode_bytes(self, chunk: bytes) -> Iterator[str]:
        self._unended += chunk
        if b"\n" not in chunk:
            return
        *lines, self._unended = self._unended.split(b"\n")
        for ended in lines:
            line = ended.decode("utf-8-sig", "replace").removesuffix("\r")
            if line.startswith("data:"):
                self._data.append(line.removeprefix("data:").removeprefix(" "))
            elif not line and self._data:
                yield "\n".join(self._data)
                self._data = []
