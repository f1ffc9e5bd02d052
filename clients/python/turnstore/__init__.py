"""A client for Turnstore. `turnstore.v1` has the generated messages."""

from turnstore import change
from turnstore._async.client import AsyncTurnstore
from turnstore._async.follow import AsyncChainView
from turnstore._async.handle import AsyncConversationHandle
from turnstore._async.reply import AsyncReply
from turnstore._async.run import AsyncRun
from turnstore._async.turn import AsyncTurn
from turnstore._errors import (
    AlreadyExistsError,
    ConflictError,
    DataLossError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    ProviderStreamError,
    ResourceExhaustedError,
    RunLostError,
    TurnstoreError,
    UnauthenticatedError,
    UnavailableError,
)
from turnstore._format_names import Format
from turnstore._loaded import LoadedConversation
from turnstore._messages import (
    assistant_message,
    attachment_part,
    system_message,
    text_of,
    tool_call,
    tool_calls_of,
    tool_result,
    user_message,
)
from turnstore._providers import Context
from turnstore._search import snippet_parts
from turnstore._signals import AsyncSignal, Signal
from turnstore._snapshots import ChainSnapshot
from turnstore._sync.client import Turnstore
from turnstore._sync.follow import ChainView
from turnstore._sync.handle import ConversationHandle
from turnstore._sync.reply import Reply
from turnstore._sync.run import Run
from turnstore._sync.turn import Turn
from turnstore._turn_progress import FinishedTurn

__all__ = [
    "AlreadyExistsError",
    "AsyncChainView",
    "AsyncConversationHandle",
    "AsyncReply",
    "AsyncRun",
    "AsyncSignal",
    "AsyncTurn",
    "AsyncTurnstore",
    "ChainSnapshot",
    "ChainView",
    "ConflictError",
    "Context",
    "ConversationHandle",
    "DataLossError",
    "FailedPreconditionError",
    "FinishedTurn",
    "Format",
    "InvalidArgumentError",
    "LoadedConversation",
    "NotFoundError",
    "PermissionDeniedError",
    "ProviderStreamError",
    "Reply",
    "ResourceExhaustedError",
    "Run",
    "RunLostError",
    "Signal",
    "Turn",
    "Turnstore",
    "TurnstoreError",
    "UnauthenticatedError",
    "UnavailableError",
    "assistant_message",
    "attachment_part",
    "change",
    "snippet_parts",
    "system_message",
    "text_of",
    "tool_call",
    "tool_calls_of",
    "tool_result",
    "user_message",
]
