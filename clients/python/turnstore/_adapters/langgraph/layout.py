"""The keys of LangGraph's documents, which are the same in TypeScript. docs/langgraph.md describes them.

A key whose last segment is "" is the prefix of those under it.
"""

from __future__ import annotations

from functools import partial
from urllib.parse import unquote

from turnstore._adapters.calls import key_prefix

LANGUAGE = "python"
"""In a checkpoint's metadata. The languages' LangGraphs cannot continue each other's."""


def _key(*segments: object) -> str:
    return key_prefix("langgraph", *map(str, segments)).removesuffix("/")


checkpoint_key = partial(_key, "c")
"""Namespace, checkpoint id."""
value_key = partial(_key, "v")
"""Namespace, channel, version."""
writes_key = partial(_key, "w")
"""Namespace, checkpoint id, task id, and the number of writes or a special write's negative index."""
item_key = partial(_key, "s")
"""The namespace's labels, an empty segment, the item's key."""
GUARD_KEY = _key("g")
"""An empty document whose version orders checkpoints and prunes."""


def segments_of(key: str) -> list[str]:
    """What the key was made from."""
    return [unquote(segment) for segment in key.split("/")[2:]]
