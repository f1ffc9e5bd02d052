import asyncio
import base64
import itertools
import tracemalloc
from datetime import date

import pytest
from adapter_kit import (
    assert_linear,
    losing_an_answer,
    outcome,
    purge,
    said,
    search,
    snippet,
    stored,
    with_client,
)
from google.adk import Agent
from google.adk.artifacts import InMemoryArtifactService
from google.adk.errors import StaleSessionError
from google.adk.events import Event, EventActions
from google.adk.models import BaseLlm, LlmResponse
from google.adk.sessions import InMemorySessionService
from google.adk.sessions.base_session_service import GetSessionConfig
from google.adk.tools import ToolContext
from google.genai.types import Content, FunctionCall, FunctionResponse, Part

from turnstore import AsyncTurnstore, UnavailableError, assistant_message, tool_call, tool_result, v1
from turnstore._adapters.templates import set_template
from turnstore.adk import TurnstoreArtifactService, TurnstoreSessionService

BYTES = bytes(range(256))


def event(author, *parts, state=None, **fields):
    parts = [Part(text=part) if isinstance(part, str) else part for part in parts]
    content = Content(role="user" if author == "user" else "model", parts=parts) if parts else None
    return Event(author=author, content=content, actions=EventActions(state_delta=state or {}), **fields)


async def session_script(service, app):
    """Yields the result of each call. Times and ids are fixed, but for those of a session with no events."""
    clock = itertools.count(2_000_000_000.1234567)
    ann, bob = {"app_name": app, "user_id": "ann"}, {"app_name": app, "user_id": "bob/1"}
    call, result = (
        FunctionCall(id="c1", name="f", args={"$": 2**70}),
        FunctionResponse(id="c1", name="f", response={}),
    )

    state = {"a": 1, "user:b": [None], "app:c": {"d": None}, "temp:e": 1}
    one = await service.create_session(**ann, session_id=" one ", state=state)
    yield one.id, dict(one.state), one.events[:]
    yield await outcome(service.create_session(**ann, session_id="one", state={"user:b": "refused"}))
    other = await service.create_session(**bob, session_id="one")
    long = await service.create_session(**ann, session_id="x\n" * 200 + "é")
    yield dict(other.state), long.id
    events = [
        event(
            "user", "Hi 😀", "", Part.from_bytes(data=BYTES * 300, mime_type="image/png"), invocation_id="i"
        ),
        event("agent", "Par", partial=True, state={"a": "partial"}),
        event(
            "agent",
            Part(text="Hm", thought=True, thought_signature=BYTES),
            Part(function_call=call),
            branch="a.b",
        ),
        event("agent", Part(function_response=result), long_running_tool_ids={"c1"}),
        event(
            "user",
            Part(function_response=FunctionResponse(id="c1", name="f", response={"late": 1.0})),
            "more",
        ),
        event("agent", Part(function_call=FunctionCall(name="g")), Part(executable_code={"code": "1"})),
        event("agent", Part(function_response=FunctionResponse(name="g", response={"ok": True}))),
        event("user", Part(function_call=call), Part.from_uri(file_uri="gs://b/f", mime_type="text/plain")),
        event("agent", state={"a": None, "user:b": 2, "app:c": 3, "temp:e": 4, "": 5, "x/y": 6}),
        event("agent", "null", error_code="E", custom_metadata={"big": "m" * 100_000}, output=["null", None]),
    ]
    for number, next_event in enumerate(events):
        next_event.id, next_event.timestamp = f"e{number}", next(clock)
        yield await service.append_event(one, next_event)
    yield await service.append_event(one, events[0].model_copy(deep=True))
    yield await service.append_event(one, event("user", "The same id", id="e0", timestamp=next(clock)))
    for session in (long, other):
        batch = [event("user", "Hi", id=id, timestamp=next(clock), state={"user:b": id}) for id in "ab"]
        yield await service.append_events(session, [*batch, batch[0]])
    yield await service.append_event(one, events[8])
    yield one.model_copy(deep=True)
    for count, since in itertools.product([None, 0, 2, 99], [None, events[7].timestamp]):
        config = GetSessionConfig(num_recent_events=count, after_timestamp=since)
        yield await service.get_session(**ann, session_id="one", config=config)
    for where in (ann, bob, {"app_name": app, "user_id": "nobody"}, {**ann, "app_name": app + "/state"}):
        yield await service.list_sessions(**where), await service.get_user_state(**where)
        yield await service.get_session(**where, session_id="one ")
    yield await service.list_sessions(app_name=app)
    for _ in range(2):
        yield await service.delete_session(**ann, session_id="one")
    yield await service.get_session(**ann, session_id="one"), await service.list_sessions(app_name=app)
    yield await outcome(service.append_event(one, event("user", "Too late")))
    yield (await service.create_session(**ann, session_id="one")).state


async def artifact_script(service, app):
    ann = {"app_name": app, "user_id": "ann"}

    def reference(path):
        return Part(file_data={"file_uri": f"artifact://apps/{app}/users/{path}"})

    saves = [
        ("s", "a", Part(text="first")),
        ("s", "a", {"inlineData": {"mimeType": "image/png", "data": BYTES, "displayName": "A"}}),
        ("s", "a/b%2F", Part(text="")),
        ("t", "a", Part.from_uri(file_uri="gs://b/f", mime_type="text/csv")),
        ("s", "user:a", Part(text="shared")),
        (None, "a", Part(text="shared again")),
        ("s", "link", reference("ann/sessions/s/artifacts/a/versions/0")),
        ("s", "link", reference("ann/artifacts/user:a/versions/1")),
        ("s", "loop", reference("ann/sessions/s/artifacts/loop/versions/0")),
        ("s", "theft", reference("bob/artifacts/user:a/versions/0")),
        ("s", "empty", Part()),
        ("s", "rewound", Part.from_bytes(data=b"", mime_type="application/octet-stream")),
        ("../s", "a", Part(text="refused")),
        *[("s", "many", Part(text=str(number))) for number in range(11)],
    ]
    for session_id, filename, artifact in saves:
        where = {**ann, "session_id": session_id, "filename": filename}
        yield await outcome(
            service.save_artifact(**where, artifact=artifact, custom_metadata={"in": session_id})
        )

    def plain(version):
        if version:
            uri = version.canonical_uri.split("://")[1]
            return version.version, uri, version.mime_type, version.custom_metadata

    for deleted in ("missing", "a", "user:a"):
        yield await service.delete_artifact(**ann, session_id="s", filename=deleted)
        for session_id, filename in dict.fromkeys(save[:2] for save in saves if save[0] != "../s"):
            where = {**ann, "session_id": session_id, "filename": filename}
            yield await service.list_artifact_keys(**ann, session_id=session_id)
            yield await service.list_versions(**where)
            yield [plain(version) for version in await service.list_artifact_versions(**where)]
            for version in (None, 0, 5, -1):
                yield await outcome(service.load_artifact(**where, version=version))
                yield plain(await service.get_artifact_version(**where, version=version))
    yield await service.list_artifact_keys(app_name=app, user_id="bob", session_id="s")


@pytest.mark.parametrize(
    ("script", "ours", "theirs"),
    [
        (session_script, TurnstoreSessionService, InMemorySessionService),
        (artifact_script, TurnstoreArtifactService, InMemoryArtifactService),
    ],
)
@with_client
async def test_a_script_gives_the_results_of_the_in_memory_service(client, cid, script, ours, theirs):
    expected = [result async for result in script(theirs(), cid)]
    assert [result async for result in script(ours(client), cid)] == expected


class Forecaster(BaseLlm):
    """Calls the tool, then answers with the user's words that it was sent."""

    model: str = "offline"

    async def generate_content_async(self, llm_request, stream=False):
        if llm_request.contents[-1].parts[0].function_response:
            asked = [content.parts[0].text for content in llm_request.contents if content.role == "user"]
            part = Part(text=f"Heard {len(list(filter(None, asked)))}, first {asked[0].split()[0]}")
        else:
            part = Part.from_function_call(name="weather", args={"city": "Oslo"})
        usage = {"prompt_token_count": 10, "candidates_token_count": 2}
        yield LlmResponse(content=Content(role="model", parts=[part]), usage_metadata=usage)


async def weather(city: str, tool_context: ToolContext):
    for key in ("calls", "user:calls"):
        tool_context.state[key] = tool_context.state.get(key, 0) + 1
    await tool_context.save_artifact("map", Part(text=city))
    return {"sky": "drizzle"}


@with_client
async def test_an_agent_goes_on_after_a_restart_and_a_redaction(client, store, cid, restart_server, until):
    where = {"user_id": cid, "session_id": "trip"}
    conversation_id = TurnstoreSessionService.conversation_id(app_name="support", **where)

    async def ask(text):
        runner = snippet("Google ADK")["make_runner"](
            client, Agent(name="bot", model=Forecaster(), tools=[weather])
        )
        events = runner.run_async(**where, new_message=Content(role="user", parts=[Part(text=text)]))
        return [event async for event in events][-1].content.parts[0].text

    assert await ask("My card is 4111") == "Heard 1, first My"
    restart_server()
    assert await ask("And tomorrow?") == "Heard 2, first My"
    assert said(store, conversation_id)[:4] == [
        ("user", "My card is 4111"),
        ("assistant", 'weather({"city":"Oslo"})'),
        ("tool", '= {"sky":"drizzle"}'),
        ("assistant", "Heard 1, first My"),
    ]
    assert store.get(conversation_id).usage.input_tokens == 40
    until(lambda: len(search(store, cid, "drizzle")) == 2 and search(store, cid, "card"))

    first, *others = store.messages(conversation_id)
    store.redact_message(conversation_id, first.id, "Nothing here")
    for message in others[:3]:
        store.redact_message(conversation_id, message.id)
    assert b"card is" not in stored(store, cid)
    assert await ask("Still there?") == "Heard 3, first Nothing"
    session = await TurnstoreSessionService(client).get_session(app_name="support", **where)
    assert session.state == {"calls": 3, "user:calls": 3}
    assert [event.author for event in session.events[:4]] == ["user", "bot", "bot", "bot"]
    artifacts = TurnstoreArtifactService(client)
    assert await artifacts.list_versions(app_name="support", **where, filename="map") == [0, 1, 2]

    runner = snippet("Google ADK")["make_runner"](client, Agent(name="bot"))
    await runner.rewind_async(**where, rewind_before_invocation_id=session.events[-1].invocation_id)
    assert await ask("Once more") == "Heard 3, first Nothing"

    purge(store, cid)
    assert not store.exists(conversation_id)
    assert await TurnstoreSessionService(client).get_user_state(app_name="support", user_id=cid) == {}
    assert await artifacts.list_artifact_keys(app_name="support", **where) == []


@with_client
async def test_what_was_spoken_in_a_live_session_is_the_messages_text(client, store, cid):
    service, where = TurnstoreSessionService(client), {"app_name": "app", "user_id": cid, "session_id": "s"}
    events = [
        event("user", input_transcription={"text": "Rain?", "finished": True}),
        event("bot", output_transcription={"text": "Drizzle", "finished": True}),
    ]
    await service.append_events(await service.create_session(**where), events)
    assert (await service.get_session(**where)).events == events
    assert said(store, service.conversation_id(**where)) == [("user", "Rain?"), ("assistant", "Drizzle")]


@pytest.mark.parametrize(("candidates", "total"), [(3, 20), (3, None), (10, 20)])
@with_client
async def test_thoughts_count_once_whether_or_not_the_candidates_include_them(
    client, store, cid, candidates, total
):
    service, where = TurnstoreSessionService(client), {"app_name": "app", "user_id": cid, "session_id": "s"}
    counts = {"prompt": 10, "candidates": candidates, "thoughts": 7, "total": total}
    usage = {f"{name}_token_count": count for name, count in counts.items()}
    await service.append_event(
        await service.create_session(**where), event("bot", "Hi", usage_metadata=usage)
    )
    usage = store.get(service.conversation_id(**where)).usage
    assert [usage.output_tokens, usage.reasoning_tokens] == [10, 7]


@with_client
async def test_a_file_that_a_tool_returns_is_media(client, store, cid):
    service, where = TurnstoreSessionService(client), {"app_name": "app", "user_id": cid, "session_id": "s"}
    files = [{"inline_data": {"data": BYTES * 300, "mime_type": "image/png"}}]
    events = [
        event("user", "Draw"),
        event("bot", Part(function_call=FunctionCall(id="c", name="f", args={}))),
        event("bot", Part(function_response=FunctionResponse(id="c", name="f", response={}, parts=files))),
    ]
    await service.append_events(await service.create_session(**where), events)
    assert (await service.get_session(**where)).events == events
    conversation_id = service.conversation_id(**where)
    [result] = store.context(conversation_id, format="anthropic").body["messages"][-1]["content"]
    assert [block["type"] for block in result["content"]] == ["text", "image"]

    last = store.messages(conversation_id)[-1]
    last.parts[0].tool_result.parts[0].json = '{"n":2}'
    store.update_message(conversation_id, last.id, parts=list(last.parts))
    [edited] = (await service.get_session(**where)).events[-1].get_function_responses()
    assert edited == FunctionResponse(id="c", name="f", response={"n": 2}, parts=files)


@with_client
async def test_another_writers_tool_result_has_its_calls_name_and_author(client, store, cid):
    service, where = TurnstoreSessionService(client), {"app_name": "app", "user_id": cid, "session_id": "s"}
    await service.create_session(**where)
    call = assistant_message([tool_call("c", "weather", {})], agent_id="bot")
    store.append(service.conversation_id(**where), [call, tool_result("c", "drizzle")])
    answer = (await service.get_session(**where)).events[-1]
    assert [answer.author, answer.get_function_responses()[0].name] == ["bot", "weather"]


@with_client
async def test_an_event_without_content_adds_nothing_to_a_context(client, store, cid):
    service, where = TurnstoreSessionService(client), {"app_name": "app", "user_id": cid, "session_id": "s"}
    silent = [event(author, state={"n": 1}) for author in ("bot", "user")]
    events = [event("user", "Hi"), event("bot", "Hello"), *silent, event("user", "Bye")]
    await service.append_events(await service.create_session(**where), events)
    assert (await service.get_session(**where)).events == events
    for format in ("openai-chat", "anthropic"):
        body = store.context(service.conversation_id(**where), format=format).body
        assert [message["content"] for message in body["messages"]] == ["Hi", "Hello", "Bye"]
        assert "system" not in body


def test_a_file_is_copied_only_a_few_times_for_its_template():
    data = BYTES * 20_000
    message = v1.Message(parts=[v1.Part(media=v1.Media(data=data))])
    value = {"content": {"parts": [{"data": base64.urlsafe_b64encode(data).decode()}]}}
    tracemalloc.start()
    try:
        set_template(message, "adk", value)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(message.provider_fields.json) < 100
    assert peak < 6.5 * len(data)


@with_client
async def test_storage_grows_linearly(client, store, cid):
    service = TurnstoreSessionService(client)
    session = await service.create_session(app_name="app", user_id=cid)

    async def turn(question, answer):
        await service.append_events(session, [event("user", question), event("bot", answer, state={"n": 1})])

    await assert_linear(store, cid, turn)


@with_client
async def test_of_two_writers_one_is_stale_and_changes_nothing(client, cid):
    services = [TurnstoreSessionService(client) for _ in range(2)]
    where = {"app_name": "app", "user_id": cid, "session_id": "s"}
    copies = [await services[0].create_session(**where), await services[1].get_session(**where)]
    events = [event("user", name, state={"user:by": name, f"user:{name}": 1}) for name in "ab"]
    results = await asyncio.gather(
        *(outcome(services[at].append_event(copies[at], events[at])) for at in range(2))
    )
    loser = results.index(StaleSessionError)
    assert await services[0].get_session(**where) == copies[1 - loser]
    assert await outcome(services[loser].append_event(copies[loser], events[loser])) is StaleSessionError

    # Tasks that share one session object take turns.
    await asyncio.gather(
        *(services[0].append_event(copies[1 - loser], event("user", name)) for name in "cde")
    )
    assert len((await services[1].get_session(**where)).events) == 4

    saves = [
        TurnstoreArtifactService(client).save_artifact(**where, filename="f", artifact=Part(text=n))
        for n in "abcd"
    ]
    assert sorted(await asyncio.gather(*saves)) == [0, 1, 2, 3]


@with_client
async def test_appending_again_completes_an_event_whose_answer_was_lost(client, cid, link):
    where = {"app_name": "app", "user_id": cid, "session_id": "s"}
    async with AsyncTurnstore(link.url, retry_for=0) as remote:
        session = await TurnstoreSessionService(remote).create_session(**where)
        lost = event("user", "lost on the way", state={"user:n": 1, "day": date(2030, 1, 2)})
        with pytest.raises(UnavailableError):
            await losing_an_answer(
                link, b"lost on", TurnstoreSessionService(remote).append_event(session, lost)
            )
    service = TurnstoreSessionService(client)
    assert (await service.get_session(**where)).state == {"day": "2030-01-02"}
    await service.append_event(session, lost)
    await service.append_event(session, event("user", "next"))
    read = await service.get_session(**where)
    assert [len(read.events), len(session.events), read.state] == [2, 2, {"day": "2030-01-02", "user:n": 1}]
