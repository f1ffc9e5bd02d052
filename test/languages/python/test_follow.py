import asyncio
import random

import pytest

import turnstore
from turnstore import AsyncTurnstore, text_of, user_message
from turnstore import v1 as pb


def texts(chain):
    return [text_of(message) for message in chain.messages]


def reach(chains, expected):
    return next(chain for chain in chains if texts(chain) == expected)


@pytest.mark.parametrize("limit", [None, 3])
def test_it_equals_a_read_after_any_change_or_outage(store, remote, link, cid, limit):
    dice = random.Random(1)
    store.append(cid, "first")
    chains = iter(remote.follow(cid, limit=limit))
    next(chains)
    for step in range(40):
        some = dice.choice([message.id for message in store.list_messages(cid, sidechain=False)])
        away = step % 20 == 19
        if away:
            link.cut()
        match dice.randrange(8):
            case 0:
                store.set_head(cid, some)
            case 1:
                store.append(cid, f"edit {step}", parent_id=some)
            case 2:
                store.append(cid, f"aside {step}", sidechain=True, agent_id="a")
                store.replace(cid, [*store.messages(cid)[:2], user_message("erased")], erase=True)
            case 3:
                with store.reply(cid, question=f"question {step}") as reply:
                    reply.text("answer")
            case _:
                store.append(cid, [user_message(f"{step}a"), user_message(f"{step}b")])
        if away:
            link.restore()
        version, stored = store.get(cid).version, store.messages(cid)
        chain = next(chain for chain in chains if chain.version == version)
        assert list(chain.messages) == stored[-(limit or len(stored)) :]
        assert chain.older == len(stored) - len(chain.messages)


def test_a_live_reply_grows_and_earlier_snapshots_stay(store, cid):
    with store.reply(cid, question="Q") as reply:
        reply.text("one")
        chains = iter(store.follow(cid))
        before = reach(chains, ["Q", "one"])
        reply.text(" two")
        reply.tool_call("c1", "f", '{"a"')
        reply.flush()
        reply.tool_arguments(":1}")
        after = next(chain for chain in chains if "1}" in chain.messages[-1].parts[-1].tool_call.arguments)
        assert list(after.messages[-1].parts) == list(store.messages(cid)[-1].parts)
    assert (texts(before), before.messages[0] is after.messages[0]) == (["Q", "one"], True)


def test_older_messages_are_loaded_and_kept(store, cid):
    store.append(cid, [user_message(text) for text in "abcd"])
    view = store.follow(cid, limit=1)
    chains = iter(view)
    assert (texts(next(chains)), texts(view.load_older(2)), view.current.older) == (["d"], list("bcd"), 1)
    store.append(cid, "e")
    assert reach(chains, list("cde")).older == 2


@pytest.mark.parametrize("away", [False, True])
def test_it_ends_with_an_empty_chain_at_deletion(store, remote, link, cid, away):
    store.append(cid, "Hi")
    chains = iter(remote.follow(cid))
    assert [texts(next(chains)), texts(next(chains))] == [["Hi"], ["Hi"]]
    if away:
        link.cut()
    store.delete(cid)
    link.restore()
    assert [(chain.messages, chain.uid) for chain in chains] == [((), "")]
    with pytest.raises(turnstore.NotFoundError):
        next(iter(store.follow(cid)))


def test_it_takes_updates_and_redactions(store, cid):
    first, _, last = store.append(cid, [user_message(text) for text in "abc"]).message_ids
    chains = iter(store.follow(cid))
    next(chains)
    store.update_message(cid, last, parts="C")
    store.redact_message(cid, first)
    assert texts(next(chain for chain in chains if chain.version == 3)) == ["", "b", "C"]


def test_a_branchs_window_takes_a_redaction_in_its_source(store, cid):
    ids = store.append(cid, [user_message(text) for text in "abc"]).message_ids
    view = store.follow(store.branch(cid).id, limit=2)
    chains = iter(view)
    next(chains)
    for id in ids[:2]:
        store.redact_message(cid, id, "x")
    assert reach(chains, ["x", "c"]).older == 1
    assert texts(view.load_older()) == ["x", "x", "c"]


def test_with_wait_it_follows_each_conversation_of_that_id(cid):
    async def main():
        async with AsyncTurnstore() as client:
            texts_to_come = ["first", "second"]
            async for chain in client.follow(cid, wait=True):
                if chain.frame is None and not chain.uid:
                    if not texts_to_come:
                        return
                    await client.append(cid, texts_to_come[0])
                elif chain.frame and chain.frame.event.kind == pb.EVENT_KIND_APPENDED:
                    assert texts(chain) == [texts_to_come.pop(0)]
                    await client.delete(cid)
            pytest.fail("it stopped waiting")

    asyncio.run(main())
