"""The channel and the generated stubs, on which every group of the client's methods builds."""

from __future__ import annotations

import copy
import inspect
import os
from collections.abc import Callable
from dataclasses import replace

import grpc
from typing_extensions import Self

from turnstore import _asyncio as runtime
from turnstore._connection import channel_options, resolve
from turnstore.v1 import admin_service_pb2_grpc as admin
from turnstore.v1 import attachment_service_pb2_grpc as attachments
from turnstore.v1 import conversation_service_pb2_grpc as conversations
from turnstore.v1 import document_service_pb2_grpc as documents
from turnstore.v1 import search_service_pb2_grpc as search
from turnstore.v1 import state_service_pb2_grpc as state
from turnstore.v1 import usage_service_pb2_grpc as usage

from .channel import AsyncChannel


class AsyncConnection:
    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | Callable[[], str] | None = None,
        credentials: grpc.ChannelCredentials | None = None,
        timeout: float = 60,
        retry_for: float = 10,
        keepalive: float = 30,
    ) -> None:
        """
        Args:
            url: Either port, as http:// or https://. Default: $TURNSTORE_URL, else http://127.0.0.1:7421.
            token: An API key or a JWT, or a function that is asked for one before each call.
                Default: $TURNSTORE_TOKEN.
            credentials: For https with a private authority or a client certificate.
            timeout: Seconds for a unary call, its retries included.
            retry_for: Seconds for which a call is retried after its first failure.
            keepalive: Seconds after which a silent connection is given up.
        """
        if inspect.iscoroutinefunction(token):
            raise TypeError("token cannot be a coroutine function. Give a plain one that returns the latest")
        target, tls = resolve(url or os.environ.get("TURNSTORE_URL") or "http://127.0.0.1:7421", credentials)
        options = channel_options(keepalive)
        channel = AsyncChannel(
            runtime.secure_channel(target, tls, options)
            if tls
            else runtime.insecure_channel(target, options),
            os.environ.get("TURNSTORE_TOKEN") if token is None else token,
            timeout,
            lambda: retry_for,
        )
        self._use(channel)

    def _use(self, channel: AsyncChannel) -> None:
        self._channel = channel
        self.conversations: conversations.ConversationServiceAsyncStub
        self.conversations = channel.stub(conversations.ConversationServiceStub)
        self.state: state.StateServiceAsyncStub = channel.stub(state.StateServiceStub)
        self.documents: documents.DocumentServiceAsyncStub = channel.stub(documents.DocumentServiceStub)
        self.attachments: attachments.AttachmentServiceAsyncStub
        self.attachments = channel.stub(attachments.AttachmentServiceStub)
        self.search: search.SearchServiceAsyncStub = channel.stub(search.SearchServiceStub)
        self.usage: usage.UsageServiceAsyncStub = channel.stub(usage.UsageServiceStub)
        # Its writes take no request id, so a retry could make a second key.
        once = replace(channel, retry_for=lambda: 0)
        self.admin: admin.AdminServiceAsyncStub = once.stub(admin.AdminServiceStub)

    def _over(self, channel: AsyncChannel) -> Self:
        """The same client on the same connection, with that channel's rules for retries."""
        other = copy.copy(self)
        other._use(channel)
        return other

    async def close(self) -> None:
        await self._channel.raw.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
