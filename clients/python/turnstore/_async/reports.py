"""Reads across conversations: search and spend."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from google.protobuf.timestamp_pb2 import Timestamp
from typing_extensions import Unpack

from turnstore import v1 as pb
from turnstore._options import SearchFilter

from .connection import AsyncConnection
from .paging import pages_of

_GROUPS = {"day": pb.USAGE_GROUP_DAY, "model": pb.USAGE_GROUP_MODEL, "user": pb.USAGE_GROUP_USER}


class AsyncReportMethods(AsyncConnection):
    async def search_messages(
        self,
        query: str = "",
        *,
        start_time: datetime | None = None,
        end_time: datetime | None = None,
        **options: Unpack[SearchFilter],
    ) -> pb.SearchMessagesResponse:
        """One page of `hits`. For more, pass its `next_page_token` as `page_token`."""
        request = pb.SearchMessagesRequest(
            query=query, start_time=_timestamp(start_time), end_time=_timestamp(end_time), **options
        )
        # The server may end a page before it has found anything.
        while not (page := await self.search.SearchMessages(request)).hits and page.next_page_token:
            request.page_token = page.next_page_token
        return page

    async def get_usage(
        self,
        *,
        user_id: str = "",
        start_time: datetime | None = None,
        end_time: datetime | None = None,
        group_by: Iterable[Literal["day", "model", "user"]] = (),
        time_zone: str = "",
    ) -> pb.GetUsageResponse:
        """What the tenant or a user has spent: the `total`, and all the `rows` of `group_by`."""
        groups = list(group_by)
        if not all(group in _GROUPS for group in groups):
            raise ValueError(f"group_by must be a list of {', '.join(map(repr, _GROUPS))}, not {group_by!r}")
        request = pb.GetUsageRequest(
            user_id=user_id,
            start_time=_timestamp(start_time),
            end_time=_timestamp(end_time),
            group_by=[_GROUPS[group] for group in groups],
            time_zone=time_zone,
        )
        report, *rest = [page async for page in pages_of(self.usage.GetUsage, request)]
        for page in rest:
            report.rows.extend(page.rows)
        report.next_page_token = ""
        return report


def _timestamp(time: datetime | None) -> Timestamp | None:
    if time is None:
        return None
    stamp = Timestamp()
    # A time with no zone is local, as elsewhere in Python. Protobuf would take it for UTC.
    stamp.FromDatetime(time.astimezone())
    return stamp
