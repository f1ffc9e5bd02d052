"""Keyword arguments that go into a request as they are. docs/reference.md describes each."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypedDict

from turnstore import v1 as pb


class WriteOptions(TypedDict, total=False):
    request_id: str
    expected_head_id: str
    expected_version: int
    expected_uid: str
    run_id: str
    if_busy: pb.IfBusy.ValueType
    create: pb.Conversation | None
    must_exist: bool
    state_changes: Iterable[pb.StateChange]


class ContextOptions(TypedDict, total=False):
    max_tokens: int
    max_messages: int
    leaf_id: str
    agent_id: str
    open_calls: pb.OpenCalls.ValueType
    cut_id: str
    thinking_mark: str
    keep_thinking: bool


class SubscribeOptions(TypedDict, total=False):
    cursor: str
    from_beginning: bool
    wait: bool
    stop_when_caught_up: bool
    skip_deltas: bool
