"""What a user's type checker sees. mypy checks this file, and reports an ignore that is not needed."""

from typing import Any

from typing_extensions import assert_type

from turnstore import AsyncTurnstore, ChainSnapshot, Turnstore
from turnstore import v1 as pb


def blocking(store: Turnstore) -> None:
    handle = store.conversation("c")
    assert_type(handle.increment_sequence(), int)
    assert_type(handle.cancel_skill(), pb.Skill | None)
    handle.set_skill(1)  # type: ignore[arg-type]
    assert_type(store.turn("c", "Hi", lambda messages: messages[0]), pb.Message)
    assert_type(store.turn("c", "Hi", lambda request: len(request), format="gemini", max_tokens=9), int)
    store.turn("c", "Hi", str, max_tokens=9)  # type: ignore[call-overload]
    assert_type(store.turn("c", "Hi", iter, format="gemini", stream=True, on_event=print), list[pb.Message])
    store.turn("c", "Hi", str, format="gemini", on_event=print)  # type: ignore[call-overload]
    store.upload("name.txt")  # type: ignore[arg-type]
    store.get_usage(group_by=["week"])  # type: ignore[list-item]
    store.context("c", format="openai")  # type: ignore[arg-type]
    assert_type(next(iter(store.follow("c"))), ChainSnapshot)
    with store.run("c") as run, run.reply() as reply:
        assert_type(next(reply.signal.guard([b""])), bytes)


async def with_asyncio(store: AsyncTurnstore) -> None:
    assert_type(await store.conversation("c").store_question_label("q", generated_text="Why?"), str)
    assert_type((await store.start_turn("c", "Hi")).prompt, list[pb.Message])
    assert_type((await store.start_turn("c", "Hi", format="anthropic")).prompt, dict[str, Any])
    async for conversation in store.list_conversations(user_id="u"):
        assert_type(conversation, pb.Conversation)
    await store.update("c", titel="Typo")  # type: ignore[call-arg]
