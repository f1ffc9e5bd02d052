"""The client: one group of methods for each feature."""

from __future__ import annotations

from .attachments import AsyncAttachmentMethods
from .documents import AsyncDocumentMethods
from .follow import AsyncFollowMethods
from .handle import AsyncHandleMethods
from .reports import AsyncReportMethods
from .run import AsyncRunMethods
from .turn import AsyncTurnMethods
from .watch_turns import AsyncWatchTurnsMethods


class AsyncTurnstore(
    AsyncAttachmentMethods,
    AsyncDocumentMethods,
    AsyncFollowMethods,
    AsyncHandleMethods,
    AsyncReportMethods,
    AsyncRunMethods,
    AsyncTurnMethods,
    AsyncWatchTurnsMethods,
):
    """A connection to a Turnstore server. Make one and share it.

    `conversations`, `state`, `documents`, `attachments`, `search`, `usage` and `admin` are the generated
    stubs, with every RPC. Through them and through the methods here, a unary call gets a request id if it has
    none, is retried while the server is away or busy, and fails with a `TurnstoreError`.
    """
