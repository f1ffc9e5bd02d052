"""Where the server is, and how to pace retries."""

from __future__ import annotations

import random
import time
from urllib.parse import urlsplit

import grpc

CHANNEL_OPTIONS = (
    # A page holds one message at least, and a context is not paged.
    ("grpc.max_receive_message_length", -1),
    ("grpc.max_metadata_size", 64 * 1024),
    # gRPC's own pauses grow to two minutes, which would outlast a restart by far.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # Without pings, a subscription on a dead connection would wait for ever.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 10_000),
)


def resolve(
    url: str, credentials: grpc.ChannelCredentials | None
) -> tuple[str, grpc.ChannelCredentials | None]:
    """A URL as gRPC's target and, if it is https, TLS credentials."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.path.strip("/") or parts.username:
        raise ValueError("url must be http://HOST:PORT or https://HOST:PORT")
    secure = parts.scheme == "https"
    if credentials is not None and not secure:
        raise ValueError("credentials need an https:// url")
    target = parts.netloc if parts.port else f"{parts.netloc}:{443 if secure else 80}"
    return f"dns:///{target}", (credentials or grpc.ssl_channel_credentials()) if secure else None


class Backoff:
    """Pauses that double up to two seconds, with jitter."""

    def __init__(self) -> None:
        self._start = time.monotonic()
        self._pause = 0.025

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    def next_pause(self) -> float:
        self._pause = min(self._pause * 2, 2.0)
        return self._pause * random.uniform(0.5, 1.0)
