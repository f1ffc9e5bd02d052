"""Keyword arguments that go into a request as they are. docs/reference.md describes each."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any, TypedDict

from turnstore import v1 as pb


class Preconditions(TypedDict, total=False):
    request_id: str
    expected_head_id: str
    expected_version: int
    expected_uid: str


class HeadOptions(Preconditions, total=False):
    run_id: str
    if_busy: pb.IfBusy.ValueType


class RunOptions(Preconditions, total=False):
    if_busy: pb.IfBusy.ValueType
    create: pb.Conversation | None
    must_exist: bool


class WriteOptions(RunOptions, total=False):
    run_id: str
    state_changes: Iterable[pb.StateChange]


class Placement(TypedDict, total=False):
    """Where appended messages go. The first two apply to the first message, the others to all."""

    parent_id: str
    new_root: bool
    sidechain: bool
    agent_id: str


class AppendOptions(WriteOptions, Placement, total=False):
    documents: Iterable[pb.DocumentWrite]
    head_id: str
    skip_existing: bool
    original_message_ids: Iterable[str]


class Budget(TypedDict, total=False):
    max_tokens: int
    max_messages: int
    keep_thinking: bool
    keep_tool_results: int
    max_tool_result_tokens: int
    pinned_message_ids: Iterable[str]
    cache_breakpoints: bool
    target: pb.Target.ValueType
    convert_tools: bool
    open_calls: pb.OpenCalls.ValueType
    cut_id: str
    thinking_mark: str


class TurnOptions(Budget, total=False):
    create: pb.Conversation | None
    exclusive: bool


class StreamOptions(TypedDict, total=False):
    on_event: Callable[[Any], object] | None
    message: pb.Message | None
    lease: float
    if_busy: pb.IfBusy.ValueType


class StreamedTurnOptions(TurnOptions, StreamOptions, total=False):
    pass


class ContextOptions(Budget, total=False):
    leaf_id: str
    agent_id: str
    input: Any


class SubscribeOptions(TypedDict, total=False):
    cursor: str
    from_beginning: bool
    wait: bool
    stop_when_caught_up: bool
    skip_deltas: bool
    media_by_reference: bool


class WatchOptions(TypedDict, total=False):
    user_id: str
    cursor: str
    from_beginning: bool


class ConversationFilter(TypedDict, total=False):
    user_id: str
    session_id: str
    status: pb.ConversationStatus.ValueType
    tag: str
    tags: Iterable[str]
    branched_from: str
    light: bool
    order: pb.ConversationOrder.ValueType
    page_size: int


class MessageFilter(TypedDict, total=False):
    sidechain: bool
    agent_id: str
    group_id: str
    parent_id: str
    page_size: int
    media_by_reference: bool


class MessageChanges(Preconditions, total=False):
    parts: str | pb.Part | Sequence[str | pb.Part]
    metadata_json: str
    labels: Mapping[str, str]


class SearchFilter(TypedDict, total=False):
    user_id: str
    conversation_id: str
    role: pb.Role.ValueType
    labels: Mapping[str, str]
    tag: str
    order: pb.SearchOrder.ValueType
    one_per_conversation: bool
    page_size: int
    page_token: str


class Settings(TypedDict, total=False):
    user_id: str
    title: str
    tags: Iterable[str]
    model: str
    metadata_json: str
    status: pb.ConversationStatus.ValueType
    summary: str
    summary_through_id: str
    ttl: timedelta
    provider_fields: Iterable[pb.ProviderFields]


class UpdateOptions(Settings, Preconditions, total=False):
    add_tags: Iterable[str]
    remove_tags: Iterable[str]


class MessageFields(TypedDict, total=False):
    id: str
    parent_id: str
    new_root: bool
    sidechain: bool
    agent_id: str
    group_id: str
    model: str
    usage: pb.Usage
    finish_reason: str
    metadata_json: str
    labels: Mapping[str, str]


_LISTS = ("tags", "add_tags", "remove_tags", "pinned_message_ids", "original_message_ids")


def check_lists(options: Mapping[str, Any]) -> None:
    """Protobuf would take a string for a list of its characters."""
    for name in _LISTS:
        if isinstance(options.get(name), str):
            raise TypeError(f"{name} must be a list of strings")


def split_options(options: Mapping[str, Any], group: type) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options that belong to one of the groups above, and the rest."""
    inside = {name: value for name, value in options.items() if name in group.__annotations__}
    return inside, {name: value for name, value in options.items() if name not in inside}
