"""What the tests of the frameworks' adapters share."""

import asyncio
import functools
import inspect
import re
from pathlib import Path

from turnstore import AsyncTurnstore, v1

ROOT = Path(__file__).parents[3]


def with_client(test):
    """Runs an async test, whose first argument is a client."""

    @functools.wraps(test)
    def run(**fixtures):
        async def connected():
            async with AsyncTurnstore(retry_for=50) as client:
                await test(client, **fixtures)

        asyncio.run(connected())

    run.__signature__ = inspect.Signature(list(inspect.signature(test).parameters.values())[1:])
    return run


async def outcome(call):
    try:
        return await call
    except Exception as error:
        return type(error)


def snippet(heading):
    """The names that the Python snippet of a section of docs/frameworks.md defines."""
    page = (ROOT / "docs/frameworks.md").read_text("utf-8")
    names = {}
    exec(re.search(rf"^## {heading}\n.*?```python\n(.*?)```", page, re.DOTALL | re.MULTILINE)[1], names)
    return names


def said(store, conversation_id):
    """The chain, as a role and a few words for each part."""

    def words(part):
        match kind := part.WhichOneof("kind"):
            case "tool_call":
                return f"{part.tool_call.name}({part.tool_call.arguments})"
            case "tool_result":
                return "= " + " ".join(map(words, part.tool_result.parts))
        return part.text or part.json or kind

    return [
        (v1.Role.Name(message.role).removeprefix("ROLE_").lower(), *map(words, message.parts))
        for message in store.messages(conversation_id)
    ]


def search(store, user_id, query):
    return store.search.SearchMessages(v1.SearchMessagesRequest(user_id=user_id, query=query)).hits


def stored(store, user_id):
    """All that is kept for a user, as bytes: conversations with their documents, sessions and documents."""
    records = [
        *store.list_sessions(user_id=user_id),
        *store.list_documents(v1.DocumentScope(user_id=user_id)),
    ]
    for conversation in store.list_conversations(user_id=user_id):
        records += store.conversations.ExportConversation(
            v1.ExportConversationRequest(conversation_id=conversation.id)
        )
    return b"".join(record.SerializeToString() for record in records)


def purge(store, user_id):
    store.conversations.Purge(v1.PurgeRequest(user_id=user_id))


async def assert_linear(store, user_id, turn):
    """`turn` stores a question and an answer with the given texts."""
    sizes = []
    for number in range(30):
        await turn(f"question {number} ".ljust(4000, "q"), f"answer {number} ".ljust(4000, "a"))
        if number % 10 == 9:
            sizes.append(len(stored(store, user_id)))
    assert sizes[2] - sizes[1] < 1.02 * sizes[0]
    assert 30 * 8000 < sizes[2] < 1.3 * 30 * 8000
    assert stored(store, user_id).count(b"answer 7 ") == 1


async def losing_an_answer(link, content, call):
    """Makes a call through `link`, which drops the answer to the request with this content, and breaks."""
    link.lose_the_answer_to(content)
    pending = asyncio.ensure_future(call)
    while not link.losing:
        assert not pending.done()
        await asyncio.sleep(0.01)
    await asyncio.sleep(0.1)
    link.cut()
    link.restore()
    return await pending
