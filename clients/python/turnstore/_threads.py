"""All that the blocking client needs of its runtime. `_asyncio` has the same names for the other."""

from __future__ import annotations

import contextlib
import contextvars
import inspect
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from threading import Lock
from time import sleep
from typing import Any, TypeVar

from grpc import insecure_channel, secure_channel

__all__ = [
    "Event",
    "Lock",
    "Worker",
    "close",
    "gather",
    "holding",
    "insecure_channel",
    "invoke",
    "resolved",
    "secure_channel",
    "sleep",
]

T = TypeVar("T")


class Event(threading.Event):
    def wait_at_most(self, seconds: float | None) -> None:
        self.wait(seconds)


class Worker(threading.Thread):
    """A daemon, unlike an executor's threads: a call that was abandoned must not keep the process alive."""

    def __init__(self, work: Callable[[], None], name: str) -> None:
        super().__init__(target=contextvars.copy_context().run, args=(work,), name=name, daemon=True)
        self.start()


def settle(future: Future[T], call: Callable[[], T]) -> None:
    try:
        future.set_result(call())
    except BaseException as error:
        future.set_exception(error)


def in_thread(call: Callable[[], T]) -> Future[T]:
    future: Future[T] = Future()
    Worker(lambda: settle(future, call), "turnstore-call")
    return future


def gather(calls: Iterable[Callable[[], T]]) -> list[T]:
    futures = [in_thread(call) for call in calls]
    return [future.result() for future in futures]


def invoke(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    return resolved(function(**arguments))


def resolved(value: Any) -> Any:
    if inspect.iscoroutine(value):
        value.close()
        raise TypeError("an async function needs AsyncTurnstore")
    return value


def close(stream: object) -> None:
    if method := getattr(stream, "close", None):
        method()


@contextlib.contextmanager
def holding(acquire: Callable[[], T], release: Callable[[T, BaseException | None], None]) -> Iterator[T]:
    held = acquire()
    try:
        yield held
    except BaseException as error:
        release(held, error)
        raise
    release(held, None)
