import asyncio
from dataclasses import replace
from datetime import datetime, timezone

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
from pydantic import TypeAdapter
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, Tool
from pydantic_ai import messages as ai
from pydantic_ai.conversation import Conversation
from pydantic_ai.conversation_store import (
    ConversationConflict,
    ConversationEntry,
    ConversationRecord,
    InMemoryConversationStore,
)
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RunUsage

from turnstore import AsyncTurnstore, UnavailableError
from turnstore.pydantic_ai import TurnstoreConversationStore

PICTURE = ai.BinaryImage(bytes(range(256)) * 300, media_type="image/png")
HISTORY = [
    ai.ModelRequest(
        [
            ai.SystemPromptPart("Be brief", dynamic_ref="ref"),
            ai.UserPromptPart(
                ["Look 😀", PICTURE, ai.ImageUrl("https://example.com/a.png"), ai.CachePoint()]
            ),
            ai.SystemPromptPart("A late rule"),
        ],
        instructions="Be kind",
        metadata={"$": ["text", 0], "$$x": "Be brief"},
    ),
    ai.ModelResponse(
        [
            ai.ThinkingPart("Hm", signature="sig", provider_name="anthropic"),
            ai.ToolCallPart("f", {"n": 2**70}, "c1"),
            ai.ToolCallPart("f", '{"broken": ', "c2"),
            ai.ToolCallPart("f", None, "c3"),
            ai.NativeToolCallPart("search", {"q": "x"}, "c4"),
        ],
        model_name="m",
    ),
    ai.ModelRequest(
        [
            ai.ToolReturnPart("f", {"a": [1.0, None]}, "c1"),
            ai.ToolReturnPart("f", "no", "c2", outcome="failed"),
            ai.ToolReturnPart("f", "answers no call", "c9"),
            ai.ToolReturnPart("f", ["see", PICTURE], "c3"),
        ]
    ),
    ai.ModelResponse(
        [ai.TextPart("true"), ai.FilePart(PICTURE)], timestamp=datetime(2020, 1, 1, tzinfo=timezone.utc)
    ),
    ai.ModelRequest([ai.SystemPromptPart("Only a rule")]),
    ai.ModelResponse([]),
]


def exchange(question, answer):
    return [ai.ModelRequest([ai.UserPromptPart(question)]), ai.ModelResponse([ai.TextPart(answer)])]


LATER, EDITED = exchange("[" * 100_000, "Yes"), exchange("Other", "No")


async def script(store, cid):
    """Yields the result of each call, with the ids that the store makes numbered in order of appearance."""
    ann, bob, fork, empty = (f"{cid}-{name}" for name in ("ann", "bob", "fork", "empty"))
    numbers = {None: None}

    def plain(value):
        def number(id):
            return numbers.setdefault(id, len(numbers))

        match value:
            case list():
                return [plain(item) for item in value]
            case ConversationEntry():
                return number(value.id), number(value.parent_id), value.message
            case Conversation():
                return value.messages[:], value.usage, value.deferred_tool_requests, number(value.revision)
            case ConversationRecord():
                ids = {field: number(getattr(value, field)) for field in ("head_id", "forked_at", "revision")}
                return replace(value, **ids, branches=list(map(number, value.branches)), updated_at=None)
        return value

    async def run(call):
        return plain(await outcome(call))

    waiting = DeferredToolRequests(approvals=[HISTORY[1].parts[1]], metadata={"c1": {"why": "risky"}})
    first = Conversation(
        messages=HISTORY[:], conversation_id=cid, usage=RunUsage(requests=2), deferred_tool_requests=waiting
    )
    entries = await store.save(first, scope=ann)
    yield plain(entries)
    yield await run(store.save(Conversation(messages=LATER[:], conversation_id=cid)))
    for limit in (None, 0, 1, 2, 5, 6, 99):
        yield await run(store.load_entries(cid, limit=limit))
    yield await run(store.load(cid, scope=bob)), await run(store.load("missing"))

    stale, window = await store.load(cid), await store.load(cid, limit=2)
    yield await run(store.update(cid, title="Trip", metadata={"a": None}, expected_title=None))
    yield await run(store.update(cid, title="Other", expected_title=None))
    window.messages += LATER
    yield await run(store.save(window)), await run(store.save(window)), await run(store.save(stale))
    yield await run(store.update(cid, metadata=None)), await run(store.update("missing", title="x"))

    yield await run(
        store.save(Conversation(messages=HISTORY[:2] + EDITED, conversation_id=cid, revision=window.revision))
    )
    for place in ({"at": 0}, {"from_entry": entries[3].id}, {"from_entry": "missing"}):
        revision = (await store.read_record(cid)).revision
        yield await run(store.branch(cid, **place, expected_revision=revision)), await run(store.load(cid))
    yield await run(store.branch(cid, at=1, expected_revision=stale.revision))

    forked = await store.fork(
        cid, from_entry=entries[4].id, new_conversation_id=fork, scope=bob, source_scope=ann
    )
    forked.messages += LATER
    yield await run(store.save(forked))
    yield await run(
        store.fork(cid, from_entry=entries[4].id, new_conversation_id=fork, scope=bob, source_scope=ann)
    )
    yield await run(store.fork(cid, new_conversation_id=fork))
    yield await run(store.fork(cid, at=0, new_conversation_id=empty)), await run(store.load(empty))
    for _ in range(2):
        yield await run(store.fork(cid, at=1, new_conversation_id=bob)), await run(store.delete(bob))
    yield await run(store.read_entry(entries[0].id)), await run(store.read_entry("missing"))
    for scope, limit in ((ann, None), (ann, 1), (ann, 0), (bob, 5), (None, 2)):
        yield await run(store.list_conversations(scope=scope, limit=limit))
    yield await run(
        store.write_record(ConversationRecord(conversation_id=ann, head_id="gone"), expected_revision=None)
    )

    yield await run(store.delete(cid, scope=bob)), await run(store.load(cid))
    yield await run(store.delete(cid)), await run(store.load(cid)), await run(store.save(window))
    yield await run(store.load_entries(fork)), await run(store.list_conversations(scope=ann))
    yield (
        await run(store.save(Conversation(messages=LATER[:], conversation_id=cid))),
        await run(store.load(cid)),
    )


@with_client
async def test_a_script_gives_the_results_of_the_in_memory_store(client, store, cid):
    expected = [result async for result in script(InMemoryConversationStore(), cid)]
    assert [result async for result in script(TurnstoreConversationStore(client), cid)] == expected
    assert store.get(f"{cid}-fork").user_id == f"{cid}-bob"


def forecast(messages, info):
    """Calls the tool, then answers with the first word of each prompt that it was sent."""
    if not isinstance(messages[-1].parts[-1], ai.ToolReturnPart):
        return ai.ModelResponse([ai.ToolCallPart("weather", {"city": "Oslo"})])
    prompts = [part for message in messages for part in message.parts if part.part_kind.endswith("-prompt")]
    return ai.ModelResponse([ai.TextPart(" ".join(prompt.content.split()[0] for prompt in prompts))])


def weather(city: str):
    return "drizzle"


@with_client
async def test_an_agent_goes_on_after_a_restart_and_a_redaction(client, store, cid, restart_server, until):
    agent = Agent(FunctionModel(forecast), tools=[weather], system_prompt="Rules apply")

    def ask(prompt):
        return snippet("Pydantic AI")["ask"](client, agent, cid, cid, prompt)

    assert await ask("My card is 4111") == "Rules My"
    restart_server()
    assert await ask("And tomorrow?") == "Rules My And"
    assert said(store, cid)[:5] == [
        ("system", "Rules apply"),
        ("user", "My card is 4111"),
        ("assistant", 'weather({"city":"Oslo"})'),
        ("tool", "= drizzle"),
        ("assistant", "Rules My"),
    ]
    conversations = TurnstoreConversationStore(client)
    assert store.get(cid).usage.input_tokens == (await conversations.load(cid)).usage.input_tokens > 0
    until(lambda: len(search(store, cid, "drizzle")) == 2 and search(store, cid, "card"))

    fork = await conversations.fork(cid)
    await conversations.update(cid, title="Weather")
    assert store.get(cid).title == "Weather"
    _, first, *others = store.messages(cid)
    store.redact_message(cid, first.id, "Nothing here")
    for message in others[:4]:
        store.redact_message(cid, message.id)
    assert b"card is" not in stored(store, cid)
    assert await ask("Still there?") == "Rules Nothing [removed] Still"

    purge(store, cid)
    assert not store.exists(cid) and not store.exists(fork.conversation_id)


@pytest.mark.parametrize("change", ["serialized", "trimmed"])
@with_client
async def test_saving_a_history_that_was_loaded_before_a_redaction_keeps_it(client, store, cid, change):
    agent = Agent(FunctionModel(forecast), tools=[weather], system_prompt="Rules apply")
    for prompt in ("First", "My card is 4111"):
        await snippet("Pydantic AI")["ask"](client, agent, cid, cid, prompt)
    conversations = TurnstoreConversationStore(client)
    conversation = await conversations.load(cid)
    system, *_, question, _, result, answer = store.messages(cid)
    store.redact_message(cid, system.id, "No rules")
    store.redact_message(cid, question.id, "Nothing here")
    store.redact_message(cid, result.id)
    store.update_message(cid, answer.id, parts=["Edited"])
    expected = said(store, cid)[5 if change == "trimmed" else 0 :]

    for prompt in ("Next", "Last"):
        if change == "serialized":
            adapter = TypeAdapter(Conversation)
            conversation = adapter.validate_json(adapter.dump_json(conversation))
        conversation = (await agent.run(prompt, conversation=conversation)).conversation
        if change == "trimmed" and prompt == "Next":
            conversation.messages = conversation.messages[4:]
        await conversations.save(conversation)
        assert said(store, cid)[: len(expected)] == expected
        assert said(store, cid)[-4] == ("user", prompt)
    assert b"card is" not in stored(store, cid)
    assert store.get(cid).usage.input_tokens == conversation.usage.input_tokens


@with_client
async def test_a_redaction_outlasts_the_merging_of_a_prompt_with_a_tool_result(client, store, cid):
    call = FunctionModel(lambda *_: ai.ModelResponse([ai.ToolCallPart("final_result", {"response": 1})]))
    agent, conversations = Agent(call, output_type=int), TurnstoreConversationStore(client)
    for prompt in ("First", "My card is 4111"):
        await snippet("Pydantic AI")["ask"](client, agent, cid, cid, prompt)
    conversation = (await agent.run("Next", conversation=await conversations.load(cid))).conversation
    store.redact_message(cid, store.messages(cid)[3].id, "Nothing here")
    conversation.messages = conversation.messages[1:]
    await conversations.save(conversation)
    assert ("user", "= Final result processed.", "Nothing here") in said(store, cid)
    assert b"card is" not in stored(store, cid)


@with_client
async def test_a_file_that_a_tool_returns_is_media(client, store, cid):
    conversations = TurnstoreConversationStore(client)
    calls = [ai.ToolCallPart("f", {}, id) for id in "ab"]
    returns = [ai.ToolReturnPart("f", PICTURE, "a"), ai.ToolReturnPart("f", [{"n": 1}, PICTURE], "b")]
    history = [LATER[0], ai.ModelResponse(calls), ai.ModelRequest(returns)]
    await conversations.save(Conversation(messages=history[:], conversation_id=cid))
    assert (await conversations.load(cid)).messages == history
    results = store.context(cid, format="anthropic").body["messages"][-1]["content"]
    assert [[block["type"] for block in result["content"]] for result in results] == [
        ["image"],
        ["text", "image"],
    ]

    last = store.messages(cid)[-1]
    last.parts[1].tool_result.parts[0].json = '{"n":2}'
    store.update_message(cid, last.id, parts=list(last.parts))
    edited = (await conversations.load(cid)).messages[-1].parts
    assert [[file.data for file in part.files] for part in edited] == [[PICTURE.data]] * 2
    assert edited[1].content[0] == {"n": 2}


@with_client
async def test_another_process_approves_a_waiting_call(client, cid):
    tools = [Tool(weather, requires_approval=True)]
    agent = Agent(FunctionModel(forecast), tools=tools, output_type=[str, DeferredToolRequests])
    paused = await agent.run("Rain?", conversation=Conversation(conversation_id=cid))
    await TurnstoreConversationStore(client).save(paused)
    conversation = await TurnstoreConversationStore(client).load(cid)
    assert conversation.deferred_tool_requests == paused.output
    approved = DeferredToolResults(approvals={paused.output.approvals[0].tool_call_id: True})
    assert (await agent.run(conversation=conversation, deferred_tool_results=approved)).output == "Rain?"


@with_client
async def test_a_store_keeps_to_its_user_and_to_its_own_conversations(client, store, cid):
    ann, bob = (TurnstoreConversationStore(client, user_id=cid + name) for name in ("ann", "bob"))
    [entry, _] = await ann.save(Conversation(messages=LATER[:], conversation_id=cid), scope="channel")
    assert store.get(cid).user_id == cid + "ann"
    assert [record.conversation_id for record in await ann.list_conversations(scope="channel")] == [cid]
    assert [await bob.load(cid), await bob.list_conversations()] == [None, []]
    assert await outcome(bob.read_entry(entry.id)) is KeyError
    foreign = store.append("", "Not Pydantic AI's").conversation_id
    for id in (cid, foreign):
        assert (
            await outcome(bob.save(Conversation(messages=LATER[:], conversation_id=id)))
            is ConversationConflict
        )


@with_client
async def test_a_conversation_whose_messages_were_erased_says_so_and_can_be_deleted(client, store, cid):
    conversations = TurnstoreConversationStore(client, user_id=cid)
    await conversations.save(Conversation(messages=EDITED[:], conversation_id=cid))
    store.replace(cid, [], erase=True)
    with pytest.raises(KeyError, match="were erased, delete it"):
        await conversations.load(cid)
    await conversations.delete(cid)
    assert await conversations.load(cid) is None


@with_client
async def test_storage_grows_linearly(client, store, cid):
    conversations, conversation = TurnstoreConversationStore(client, user_id=cid), Conversation()

    async def turn(question, answer):
        conversation.messages += exchange(question, answer)
        await conversations.save(conversation)

    await assert_linear(store, cid, turn)


@with_client
async def test_a_history_that_is_trimmed_before_each_save_counts_each_response_once(client, store, cid):
    conversations, conversation = TurnstoreConversationStore(client), Conversation(conversation_id=cid)
    for number in range(6):
        turn = exchange("Which?", str(number))
        turn[1].usage.input_tokens = 10
        conversation.messages = conversation.messages[-4:] + turn
        await conversations.save(conversation)
        saved, conversation = conversation, await conversations.load(cid)
        assert conversation.messages == saved.messages
    assert store.get(cid).usage.input_tokens == 60


@with_client
async def test_of_two_saves_one_conflicts_and_neither_undoes_an_update(client, store, cid):
    conversations = TurnstoreConversationStore(client)
    await conversations.save(Conversation(messages=LATER[:], conversation_id=cid))
    copies = [await conversations.load(cid) for _ in range(2)]
    for number, conversation in enumerate(copies):
        conversation.messages += exchange("Who?", str(number))
    updates = [conversations.update(cid, title="T"), conversations.update(cid, metadata={"m": 1})]
    results = await asyncio.gather(*updates, *(outcome(conversations.save(copy)) for copy in copies))
    winner = copies[1 - results[2:].index(ConversationConflict)]
    assert (await conversations.load(cid)).messages == winner.messages
    assert len(list(store.list_messages(cid))) == 4
    record = await conversations.read_record(cid)
    assert [record.title, record.metadata] == ["T", {"m": 1}]


@with_client
async def test_a_lost_answer_doubles_no_save_and_blocks_no_fork(client, cid, link):
    async with AsyncTurnstore(link.url) as remote:
        saving = TurnstoreConversationStore(remote).save(
            Conversation(messages=EDITED[:], conversation_id=cid)
        )
        await losing_an_answer(link, b"Other", saving)
    async with AsyncTurnstore(link.url, retry_for=0) as remote:
        forking = TurnstoreConversationStore(remote).fork(cid, new_conversation_id=f"fork-{cid}")
        with pytest.raises(UnavailableError):
            await losing_an_answer(link, b"fork-", forking)
    assert await client.exists(f"fork-{cid}")
    conversations = TurnstoreConversationStore(client)
    await conversations.fork(cid, new_conversation_id=f"fork-{cid}")
    assert (await conversations.load(f"fork-{cid}")).messages == EDITED
