"""A checkpoint refers to documents that others wrote, and a prune deletes those that none refers to.

Each of their commits rewrites the thread's guard, and fails if that has changed since it looked, so neither
acts on a stale view.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable
from typing import NamedTuple

from turnstore import v1 as pb
from turnstore._errors import ConflictError

from .layout import GUARD_KEY


class Seen(NamedTuple):
    """Documents that exist for as long as the guard has this version."""

    guard: int
    keys: frozenset[str]


def guard_write(expected_version: int) -> pb.DocumentWrite:
    return pb.DocumentWrite(put=pb.DocumentPut(key=GUARD_KEY), expected_version=expected_version)


def is_overtaken(error: ConflictError) -> bool:
    """Whether the guard refused a commit. No other write expects a version."""
    return error.detail.field.endswith("].expected_version")


class KnownDocuments:
    """The documents of the checkpoint last read or written in each namespace. They spare a put its read."""

    def __init__(self) -> None:
        self._guard = 0
        self._keys: dict[str, frozenset[str]] = {}
        self._lock = threading.RLock()

    @property
    def size(self) -> int:
        return len(self._keys)

    def guard_for(self, namespace: str, keys: Iterable[str]) -> int | None:
        """The guard's version, if all these documents were there at it."""
        with self._lock:
            return self._guard if self._keys.get(namespace, frozenset()).issuperset(keys) else None

    def read(self, namespace: str, seen: Seen) -> None:
        with self._lock:
            # A read may be answered after a later write.
            if seen.guard >= self._guard:
                self.wrote(namespace, seen, seen.guard)

    def wrote(self, namespace: str, seen: Seen, expected: int) -> None:
        """A checkpoint deletes nothing, so what was known at the version that it `expected` still holds."""
        with self._lock:
            if self._guard not in (expected, seen.guard):
                self._keys.clear()
            self._guard, self._keys[namespace] = seen
