import asyncio

import agents
from agents import Agent, Runner, SessionSettings, SQLiteSession, function_tool
from agents.testing import ScriptedModel, assistant_message, function_call
from openai.types.responses import ResponseReasoningItem

from turnstore import AsyncTurnstore
from turnstore import v1 as pb
from turnstore.openai_agents import TurnstoreSession

agents.set_tracing_disabled(True)


@function_tool
def weather(city: str, station: int) -> str:
    return f"{city}\0{station}: 3 °C 😀"


def script():
    for turn, city in enumerate(["Oslo", "Bergen", "Tromsø"]):
        arguments = {"city": city, "station": 9007199254740993}
        yield [
            ResponseReasoningItem(
                id=f"rs_{turn}", type="reasoning", summary=[], encrypted_content="c2VjcmV0"
            ),
            function_call("weather", arguments, call_id=f"call_{turn}a", item_id=f"fc_{turn}a"),
            function_call("weather", arguments, call_id=f"call_{turn}b", item_id=f"fc_{turn}b"),
        ]
        yield [assistant_message(f"Cold in {city}.", item_id=f"msg_{turn}")]


async def converse(session_for_turn):
    model = ScriptedModel(script())
    agent = Agent(name="Guide", instructions="Be brief.", model=model, tools=[weather])
    for turn in range(3):
        await Runner.run(agent, f"Question {turn}", session=await session_for_turn(turn))
    return [call.input for call in model.calls]


def test_the_model_receives_what_it_would_from_memory_across_restarts(store, cid, restart_server):
    async def main():
        memory = SQLiteSession(cid)

        async def in_memory(_):
            return memory

        async with AsyncTurnstore(retry_for=50) as client:

            async def after_a_restart(turn):
                if turn > 0:
                    await asyncio.to_thread(restart_server)
                return TurnstoreSession(cid, client, create=pb.Conversation(user_id="ada"))

            expected = await converse(in_memory)
            assert [len(items) for items in expected] == [1, 6, 8, 13, 15, 20]
            assert await converse(after_a_restart) == expected
            assert await TurnstoreSession(cid, client).get_items() == await memory.get_items()

    asyncio.run(main())
    kinds = [message.parts[0].WhichOneof("kind") for message in store.messages(cid)]
    assert kinds == ["text", "reasoning", "tool_call", "tool_call", "tool_result", "tool_result", "text"] * 3
    found = store.conversations.GetConversation(pb.GetConversationRequest(conversation_id=cid))
    assert found.conversation.user_id == "ada"


def test_each_operation_answers_as_the_sdks_own_session_does(cid):
    items = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "x" * 3_500_000},
        {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": "done"},
        {"type": "web_search_call", "id": "ws", "status": "completed"},
    ]
    steps = [("get_items",), ("pop_item",), ("clear_session",), ("add_items", []), ("add_items", items)]
    steps += [("get_items", limit) for limit in (None, 0, 1, 4, 99)]
    steps += [("pop_item",), ("pop_item",), ("add_items", items[3:4]), ("get_items",)]
    steps += [("pop_item",)] * 5 + [
        ("add_items", items[:1]),
        ("get_items",),
        ("clear_session",),
        ("get_items",),
    ]

    async def main():
        settings = SessionSettings(limit=3)
        async with AsyncTurnstore() as client:
            ours = TurnstoreSession(cid, client, session_settings=settings)
            theirs = SQLiteSession(cid, session_settings=settings)
            assert isinstance(ours, agents.Session)
            for name, *arguments in steps:
                assert await getattr(ours, name)(*arguments) == await getattr(theirs, name)(*arguments), name

    asyncio.run(main())


def test_pops_at_once_take_an_item_each_and_clearing_erases_them(store, cid):
    async def main():
        async with AsyncTurnstore() as client:
            session = TurnstoreSession(cid, client)
            await session.add_items([{"role": "user", "content": letter} for letter in "abcde"])
            popped = await asyncio.gather(*(session.pop_item() for _ in range(4)))
            assert sorted(item["content"] for item in popped) == list("bcde")
            await session.clear_session()

    asyncio.run(main())
    assert not store.conversations.ListMessages(pb.ListMessagesRequest(conversation_id=cid)).messages


def test_a_pop_takes_one_item_of_a_message_from_another_format(store, cid):
    blocks = [{"type": "text", "text": "Looking."}, {"type": "tool_use", "id": "c", "name": "f", "input": {}}]
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": blocks}]
    store.append(cid, {"system": "Be brief.", "messages": turns}, format="anthropic")

    async def main():
        async with AsyncTurnstore() as client:
            session = TurnstoreSession(cid, client)
            before = await session.get_items()
            assert [item.get("role") for item in before] == ["system", "user", "assistant", None]
            assert await session.pop_item() == before[-1]
            assert await session.get_items() == before[:-1]

    asyncio.run(main())


def test_a_bare_string_is_read_as_an_item(store, cid):
    store.append(cid, {"input": "Hi"}, format="openai-responses")

    async def main():
        async with AsyncTurnstore() as client:
            return await TurnstoreSession(cid, client).get_items()

    assert asyncio.run(main()) == [{"role": "user", "content": "Hi"}]
