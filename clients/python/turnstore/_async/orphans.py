"""For the frameworks' adapters: an append that the pairing of tool calls cannot refuse."""

from __future__ import annotations

import re

from turnstore import v1 as pb
from turnstore._errors import FailedPreconditionError

from .client import AsyncTurnstore


async def append_with_orphans(store: AsyncTurnstore, request: pb.AppendRequest) -> pb.AppendResponse:
    """Frameworks allow a tool result that answers no open call. Its output is stored as plain parts."""
    while True:
        try:
            return await store.conversations.Append(request)
        except FailedPreconditionError as error:
            place = re.match(r"messages\[(\d+)\]\.parts\[(\d+)\]", error.detail.field)
            if error.reason != pb.ERROR_REASON_ORPHAN_TOOL_RESULT or not place:
                raise
            message, at = request.messages[int(place[1])], int(place[2])
            parts = list(message.parts)
            parts[at : at + 1] = parts[at].tool_result.parts
            message.ClearField("parts")
            message.parts.extend(parts)
