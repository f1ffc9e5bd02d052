"""Python values as the text that protobuf carries."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any


def well_formed(text: str) -> str:
    """Joins the halves of surrogate pairs. A lone half, which protobuf refuses, becomes U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def json_text(value: Any, default: Callable[[Any], Any] | None = None) -> str:
    """Refuses what JSON cannot hold, NaN included."""
    text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=default)
    # Protobuf refuses a lone surrogate. As an escape it reaches the server, which replaces it with a note.
    return text.encode(errors="backslashreplace").decode()


def provider_json(value: Any) -> str:
    """Also takes what the providers' SDKs use: pydantic models, and bytes for base64."""
    return json_text(value, _plain)


def structure_json(value: Any) -> str:
    """For messages or arguments. Bytes in their place are unparsed JSON, and would pass as base64 text."""
    items = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(item, bytes | bytearray | memoryview) for item in items):
        raise TypeError("expected a dict or text, not bytes. Parse JSON with json.loads")
    return provider_json(value)


def model_fields(model: Any, exclude: set[str] | None = None) -> Any:
    """A pydantic model as its API spells it."""
    # The SDKs' parsed responses dump correctly, but with pages of warnings. Pydantic 1 has no such option.
    quiet = {"warnings": False} if hasattr(model, "model_json_schema") else {}
    dump = partial(model.model_dump, by_alias=True, exclude=exclude, **quiet)
    return _as_given(dump(mode="json"), dump(exclude_unset=True))


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return model_fields(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return base64.b64encode(value).decode()
    raise TypeError(f"{type(value).__name__} cannot be written as JSON")


def _as_given(whole: Any, given: Any) -> Any:
    """Keeps a class's defaults, such as the role of google-genai's ModelContent, unless they are None."""
    if isinstance(given, bytes):
        return given  # Pydantic's base64 is the URL-safe kind, which is not what the provider sent.
    if isinstance(whole, dict):
        given = given if isinstance(given, dict) else {}
        return {
            key: _as_given(value, given.get(key))
            for key, value in whole.items()
            if value is not None or key in given
        }
    if isinstance(whole, list) and isinstance(given, list):
        return [_as_given(*pair) for pair in zip(whole, given, strict=True)]
    return whole
