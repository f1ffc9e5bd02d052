"""All that the blocking client needs of its runtime. `_asyncio` has the same names for the other."""

from __future__ import annotations

import threading
from collections.abc import Callable
from threading import Lock
from time import sleep

from grpc import insecure_channel, secure_channel

__all__ = ["Event", "Lock", "Worker", "insecure_channel", "secure_channel", "sleep"]


class Event(threading.Event):
    def wait_at_most(self, seconds: float) -> None:
        self.wait(seconds)


class Worker(threading.Thread):
    def __init__(self, work: Callable[[], None]) -> None:
        super().__init__(target=work, name="turnstore-reply", daemon=True)
        self.start()
