"""The SDK's sessions. Sub-agents' transcripts are gathered in a Turnstore session with the main one's id."""

from __future__ import annotations

from contextlib import suppress
from typing import cast

from claude_agent_sdk import (
    SessionKey,
    SessionListSubkeysKey,
    SessionStore,
    SessionStoreEntry,
    SessionStoreListEntry,
    SessionSummaryEntry,
)

from turnstore import v1 as pb
from turnstore._adapters.calls import digest, each, settings
from turnstore._async.client import AsyncTurnstore
from turnstore._errors import NotFoundError
from turnstore.claude_agent_sdk._entries import FRAMEWORK, Json
from turnstore.claude_agent_sdk._transcript import Transcript


class TurnstoreSessionStore(SessionStore):
    """Keeps transcripts in the same layout as the TypeScript store, so either can resume the other's.

    Sessions belong to `user_id`, and a store sees only those of its own. `create` holds further settings
    (tags, ttl) for new conversations.
    """

    def __init__(
        self, store: AsyncTurnstore, *, user_id: str = "", create: pb.Conversation | None = None
    ) -> None:
        self._store = store
        self._user_id = user_id or (create.user_id if create else "")
        self._create = create

    def conversation_id(self, key: SessionKey) -> str:
        """The id of the conversation that holds a transcript."""
        if key.get("subpath") == "":
            raise ValueError("subpath must not be empty; leave it out for the main transcript")
        scope = digest(self._user_id, key["project_key"], key.get("subpath") or "")
        return f"{key['session_id']}@{scope}"

    async def append(self, key: SessionKey, entries: list[SessionStoreEntry]) -> None:
        create = settings(self._create, user_id=self._user_id)
        if subpath := key.get("subpath"):
            create.session_id, create.assistant = self._main_id(key), subpath
        else:
            create.tags.append(self._tag(key["project_key"]))
        await self._transcript(key).append(cast("list[Json]", entries), create)

    async def load(self, key: SessionKey) -> list[SessionStoreEntry] | None:
        return cast("list[SessionStoreEntry] | None", await self._transcript(key).load())

    async def list_sessions(self, project_key: str) -> list[SessionStoreListEntry]:
        sessions: list[SessionStoreListEntry] = []
        async for conversation in self._store.list_conversations(
            user_id=self._user_id, tag=self._tag(project_key), order=pb.CONVERSATION_ORDER_CREATION
        ):
            session_id = conversation.id.rpartition("@")[0]
            # A branch has the tag too.
            if conversation.id == self._main_id({"project_key": project_key, "session_id": session_id}):
                sessions.append(
                    {"session_id": session_id, "mtime": conversation.update_time.ToMilliseconds()}
                )
        return sessions

    async def list_session_summaries(self, project_key: str) -> list[SessionSummaryEntry]:
        async def read(session: SessionStoreListEntry) -> Json:
            return await self._transcript(
                {"project_key": project_key, "session_id": session["session_id"]}
            ).summary()

        return [
            {**session, "data": data}
            async for session, data in each(await self.list_sessions(project_key), read)
        ]

    async def delete(self, key: SessionKey) -> None:
        conversation_id = self.conversation_id(key)
        if not key.get("subpath"):
            await self._store.state.DeleteSession(pb.DeleteSessionRequest(session_id=conversation_id))
        await self._store.delete(conversation_id, allow_missing=True)

    async def list_subkeys(self, key: SessionListSubkeysKey) -> list[str]:
        with suppress(NotFoundError):
            response = await self._store.state.GetSession(pb.GetSessionRequest(session_id=self._main_id(key)))
            return [member.assistant for member in response.session.assistants]
        return []

    def _transcript(self, key: SessionKey) -> Transcript:
        return Transcript(self._store, key, self.conversation_id(key))

    def _main_id(self, key: SessionListSubkeysKey) -> str:
        return self.conversation_id({"project_key": key["project_key"], "session_id": key["session_id"]})

    def _tag(self, project_key: str) -> str:
        return f"{FRAMEWORK}@{digest(self._user_id, project_key)}"
