"""ADK's sessions. Each is a conversation, with a message for each event and a document for each state key."""

from __future__ import annotations

import asyncio
import copy
import json
from dataclasses import asdict, dataclass
from typing import Any
from weakref import WeakValueDictionary

from google.adk.errors import StaleSessionError
from google.adk.errors.already_exists_error import AlreadyExistsError
from google.adk.errors.session_not_found_error import SessionNotFoundError
from google.adk.events import Event, EventActions
from google.adk.platform.time import get_time
from google.adk.platform.uuid import new_uuid
from google.adk.sessions import BaseSessionService, Session, State
from google.adk.sessions.base_session_service import GetSessionConfig, ListSessionsResponse

from turnstore import v1 as pb
from turnstore._adapters.calls import (
    as_id,
    digest,
    each,
    find_message,
    key_prefix,
    put_json,
    settings,
)
from turnstore._adapters.templates import fill_template
from turnstore._async.client import AsyncTurnstore
from turnstore._async.orphans import append_with_orphans
from turnstore._errors import ConflictError, NotFoundError
from turnstore._json import json_text
from turnstore.adk._events import FRAMEWORK, events_of, message_of

_HEADER = "adk/session"
_STATE = "adk/state/"
_READABLE_CHARACTERS = 48
_TENANT = pb.DocumentScope(tenant=True)


@dataclass
class _Header:
    """The document that makes a conversation a session."""

    session_id: str
    user_id: str
    update_time: float
    previous_update_time: float | None = None


class TurnstoreSessionService(BaseSessionService):
    """Keeps sessions, with their events and their session, user and app state.

    ADK's user id is Turnstore's. `create` holds further settings (tags, ttl) for each session's conversation.
    """

    def __init__(self, store: AsyncTurnstore, *, create: pb.Conversation | None = None) -> None:
        self._store = store
        self._create = create
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @staticmethod
    def conversation_id(*, app_name: str, user_id: str, session_id: str) -> str:
        """The id of the conversation that holds a session."""
        session_id = session_id.strip()
        return (
            f"{as_id(session_id[:_READABLE_CHARACTERS])}@{digest(FRAMEWORK, app_name, user_id, session_id)}"
        )

    async def create_session(
        self,
        *,
        app_name: str,
        user_id: str,
        state: dict[str, Any] | None = None,
        session_id: str | None = None,
    ) -> Session:
        header = _Header((session_id or "").strip() or new_uuid(), user_id, get_time())
        session = _session(app_name, header, {})
        values = _json_of(Event(actions=EventActions(state_delta=state or {})))["actions"]["state_delta"]
        shared = await self._app_state(app_name) | await self._user_state(app_name, user_id)
        try:
            await self._store.write_documents(
                pb.DocumentScope(conversation_id=self._id_of(session)),
                [put_json(_HEADER, asdict(header)), *_session_writes(values)],
                create=settings(self._create, user_id=user_id, tags=[_app_tag(app_name)]),
                expected_uid="",
            )
        except ConflictError as error:
            raise AlreadyExistsError(f"Session with id {session.id} already exists.") from error
        await self._write_shared_state(session, values, request_id="")
        session.state = shared | values
        return session

    async def get_session(
        self, *, app_name: str, user_id: str, session_id: str, config: GetSessionConfig | None = None
    ) -> Session | None:
        conversation_id = self.conversation_id(app_name=app_name, user_id=user_id, session_id=session_id)
        # The header is read first. If an event arrives meanwhile, the session is stale and cannot be written.
        if not (session := await self._read(app_name, conversation_id)):
            return None
        config = config or GetSessionConfig()
        since, count = config.after_timestamp, config.num_recent_events
        try:
            messages = await self._store.messages(conversation_id, limit=None if since and count else count)
        except NotFoundError:
            return None
        events = [event for event in events_of(messages) if since is None or event.timestamp >= since]
        session.events = events[-count:] if count else events
        session.state |= await self._app_state(app_name) | await self._user_state(app_name, user_id)
        return session

    async def list_sessions(self, *, app_name: str, user_id: str | None = None) -> ListSessionsResponse:
        listed = self._store.list_conversations(
            user_id=user_id or "", tag=_app_tag(app_name), order=pb.CONVERSATION_ORDER_CREATION
        )
        ids = [conversation.id async for conversation in listed]
        found = [session async for _, session in each(ids, lambda id: self._read(app_name, id)) if session]
        sessions = [session for session in found if user_id in (None, session.user_id)]
        users = list({session.user_id for session in sessions})
        app_state = await self._app_state(app_name)
        states = {user: state async for user, state in each(users, lambda id: self._user_state(app_name, id))}
        for session in sessions:
            session.state |= copy.deepcopy(app_state | states[session.user_id])
        sessions.sort(key=lambda session: (session.last_update_time, session.user_id, session.id))
        return ListSessionsResponse(sessions=sessions)

    async def delete_session(self, *, app_name: str, user_id: str, session_id: str) -> None:
        conversation_id = self.conversation_id(app_name=app_name, user_id=user_id, session_id=session_id)
        await self._store.delete(conversation_id, allow_missing=True)

    async def get_user_state(self, *, app_name: str, user_id: str) -> dict[str, Any]:
        return _under(State.USER_PREFIX, await self._user_state(app_name, user_id))

    async def append_event(self, session: Session, event: Event) -> Event:
        return (await self.append_events(session, [event]))[0]

    async def append_events(self, session: Session, events: list[Event]) -> list[Event]:
        """One commit. An event that is stored already is passed over, so a retry is safe."""
        if whole := [event for event in events if not event.partial]:
            async with self._locks.setdefault(self._id_of(session), asyncio.Lock()):
                for event in await self._append(session, whole):
                    await super().append_event(session, event)
                    session.last_update_time = event.timestamp
        return list(events)

    async def _append(self, session: Session, events: list[Event]) -> list[Event]:
        """Stores the events, and returns those that the session object has yet to take in."""
        conversation_id = self._id_of(session)
        values = [_json_of(event) for event in events]
        document, new = await asyncio.gather(
            self._store.get_document(pb.DocumentScope(conversation_id=conversation_id), _HEADER),
            self._new_messages(conversation_id, values),
        )
        if not document:
            raise _not_found(session)
        header = _Header(**json.loads(document.value))
        if new:
            if header.update_time != session.last_update_time:
                raise _stale(session)
            taken = [events[at] for at in new]
            header = _Header(session.id, session.user_id, taken[-1].timestamp, header.update_time)
            state = {key: value for at in new for key, value in values[at]["actions"]["state_delta"].items()}
            request = pb.AppendRequest(
                conversation_id=conversation_id,
                must_exist=True,
                skip_existing=True,  # A race for the same event then ends in the header's conflict.
                messages=new.values(),
                documents=[put_json(_HEADER, asdict(header), document.version), *_session_writes(state)],
            )
            try:
                await append_with_orphans(self._store, request)
            except ConflictError as error:
                raise _stale(session) from error
            except NotFoundError as error:
                raise _not_found(session) from error
        else:
            # An earlier attempt may have committed, and failed before it updated the session object.
            behind = header.previous_update_time == session.last_update_time != header.update_time
            taken = events if behind and header.update_time == events[-1].timestamp else []
        for value in values:
            # A repeat completes this second commit if it is missing, and otherwise changes nothing.
            delta = value["actions"]["state_delta"]
            request_id = digest(conversation_id, value["id"], json_text([value["timestamp"], delta]))
            await self._write_shared_state(session, delta, request_id)
        return taken

    async def _new_messages(
        self, conversation_id: str, events: list[dict[str, Any]]
    ) -> dict[int, pb.Message]:
        """A message for each event that is not stored yet, by the event's index."""
        messages = [message_of(event) for event in events]
        ids = [message.id for message in messages if message.id]
        found = each(ids, lambda id: find_message(self._store, conversation_id, id))
        stored = {id: message async for id, message in found if message}
        new = {}
        for at, message in enumerate(messages):
            if earlier := stored.get(message.id):
                if earlier.redacted or fill_template(earlier, FRAMEWORK) == events[at]:
                    continue
                message.id = ""  # ADK lets different events share an id.
            elif message.id:
                stored[message.id] = message
            new[at] = message
        return new

    async def _write_shared_state(self, session: Session, state: dict[str, Any], request_id: str) -> None:
        prefix = _shared_prefix(session.app_name)
        scopes = {State.APP_PREFIX: _TENANT, State.USER_PREFIX: pb.DocumentScope(user_id=session.user_id)}
        for kind, scope in scopes.items():
            if writes := [put_json(prefix + key, state[key]) for key in state if key.startswith(kind)]:
                await self._store.write_documents(scope, writes, request_id=request_id)

    async def _read(self, app_name: str, conversation_id: str) -> Session | None:
        """A session with its own state, and no events."""
        values = await self._values(pb.DocumentScope(conversation_id=conversation_id), "adk/")
        if _HEADER not in values:
            return None
        session = _session(app_name, _Header(**values[_HEADER]), _under(_STATE, values))
        return session if self._id_of(session) == conversation_id else None  # Else it is a branch of one.

    async def _app_state(self, app_name: str) -> dict[str, Any]:
        return await self._shared_state(_TENANT, app_name)

    async def _user_state(self, app_name: str, user_id: str) -> dict[str, Any]:
        return await self._shared_state(pb.DocumentScope(user_id=user_id), app_name)

    async def _shared_state(self, scope: pb.DocumentScope, app_name: str) -> dict[str, Any]:
        prefix = _shared_prefix(app_name)
        return _under(prefix, await self._values(scope, prefix))

    async def _values(self, scope: pb.DocumentScope, prefix: str) -> dict[str, Any]:
        documents = self._store.list_documents(scope, prefix=prefix, page_size=1000)
        return {document.key: json.loads(document.value) async for document in documents}

    def _id_of(self, session: Session) -> str:
        return self.conversation_id(app_name=session.app_name, user_id=session.user_id, session_id=session.id)


def _session(app_name: str, header: _Header, state: dict[str, Any]) -> Session:
    return Session(
        app_name=app_name,
        user_id=header.user_id,
        id=header.session_id,
        state=state,
        last_update_time=header.update_time,
    )


def _json_of(event: Event) -> dict[str, Any]:
    """The event as ADK serializes it, less its temporary state."""
    delta = {
        key: value
        for key, value in event.actions.state_delta.items()
        if not key.startswith(State.TEMP_PREFIX)
    }
    lasting = event.model_copy(update={"actions": event.actions.model_copy(update={"state_delta": delta})})
    value: dict[str, Any] = json.loads(lasting.model_dump_json(exclude_none=True))
    return value


def _under(prefix: str, values: dict[str, Any]) -> dict[str, Any]:
    return {key.removeprefix(prefix): value for key, value in values.items() if key.startswith(prefix)}


def _is_session_key(key: str) -> bool:
    return not key.startswith((State.APP_PREFIX, State.USER_PREFIX))


def _session_writes(state: dict[str, Any]) -> list[pb.DocumentWrite]:
    return [put_json(_STATE + key, value) for key, value in state.items() if _is_session_key(key)]


def _shared_prefix(app_name: str) -> str:
    return key_prefix(FRAMEWORK, app_name, "state")


def _app_tag(app_name: str) -> str:
    return f"{FRAMEWORK}@{digest(app_name)}"


def _not_found(session: Session) -> SessionNotFoundError:
    return SessionNotFoundError(f"Session {session.id} not found.")


def _stale(session: Session) -> StaleSessionError:
    return StaleSessionError(f"Session {session.id} has changed since it was read. Get it again.")
