import asyncio
import time
import uuid

import grpc
import pytest

from turnstore import AsyncTurnstore, assistant_message, text_of, tool_call, tool_result, user_message
from turnstore import v1 as pb


def turn(answer):
    return [user_message(f"{answer}?"), assistant_message(answer)]


class Stop(Exception):
    pass


@pytest.fixture
def new_turns(store, cid):
    """A worker for the user `cid`, which is started anew from its saved progress for each look."""
    store.conversation(cid, create=pb.Conversation(user_id=cid)).increment_sequence()
    saved = [""]

    def look(client=store, **options):
        texts, last = [], uuid.uuid4().hex
        time.sleep(0.005)  # Changes are ordered by the millisecond.
        store.append(last, turn(last), create=pb.Conversation(user_id=cid))

        def save(progress):
            saved.append(progress)
            if last in texts:
                raise Stop

        with pytest.raises(Stop):
            for each in client.watch_turns(user_id=cid, progress=saved[-1], save_progress=save, **options):
                texts.append(text_of(each.message))
        return [text for text in texts if text != last]

    return look


def erase(store, cid, *texts):
    store.replace(cid, [each for each in store.messages(cid) if text_of(each) not in texts], erase=True)


def test_only_complete_answers_come_and_each_once(store, cid, new_turns):
    store.append(cid, [user_message("Go"), assistant_message(["Calling", tool_call("c", "f")])])
    store.append(cid, tool_result("c", "done"))
    store.append(cid, assistant_message("aside"), sidechain=True, agent_id="a")
    with store.reply(cid) as reply:
        reply.text("stopped")
        reply.cancel()
    with store.reply(cid) as reply:
        reply.text("streamed")
        assert new_turns() == []
    assert new_turns() == ["streamed"]
    store.update_message(cid, reply.message_id, labels={"rating": "up"})
    assert new_turns() == []
    store.delete(cid)
    store.append(cid, turn("again"), create=pb.Conversation(user_id=cid))
    assert new_turns() == ["again"]


@pytest.mark.parametrize("erased", [[], ["one?"], ["two"]])
def test_a_branch_reports_only_its_own_turns(store, cid, new_turns, erased):
    store.append(cid, turn("one") + turn("two"))
    assert new_turns() == ["one", "two"]
    branch = store.branch(cid).id
    store.append(branch, turn("own"))
    if erased:
        erase(store, branch, *erased)
    assert new_turns() == ["own"]


def test_an_erase_repeats_no_turn_and_hides_none(store, cid, new_turns):
    answers = [f"a{number}" for number in range(12)]
    store.append(cid, [message for answer in answers for message in turn(answer)])
    assert new_turns() == answers
    store.append(cid, turn("unseen"))
    erase(store, cid, "a0?", "a11")
    assert new_turns() == ["unseen"]


@pytest.mark.parametrize("erases", [False, True])
def test_a_history_that_is_replaced_each_turn_reports_each_new_one(store, cid, new_turns, erases):
    history = []
    for question, answer in map(str.split, ["1 OK", "1 OK", "2 OK", "3 No"]):
        history += [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
        store.replace(cid, history[-4:], format="openai-chat", erase=erases)
        assert new_turns() == [answer]


def test_a_damaged_conversation_is_raised_or_skipped(proxy, cid, new_turns):
    def damaged(request, context):
        if pb.SubscribeRequest.FromString(request).conversation_id == cid:
            context.abort(grpc.StatusCode.DATA_LOSS, "damaged")

    proxy.answers["Subscribe"] = damaged
    with pytest.raises(grpc.RpcError, match="damaged"):
        new_turns(proxy.client)
    errors = []
    new_turns(proxy.client, on_data_loss=errors.append)
    assert list(map(str, errors)) == ["damaged"]


def test_the_asyncio_worker_gets_live_turns_and_awaits_its_saves(cid):
    async def main():
        async def save(_):
            if not await client.exists(cid):
                await client.append(cid, turn("live"), create=pb.Conversation(user_id=cid))

        async with AsyncTurnstore() as client:
            async for each in client.watch_turns(user_id=cid, save_progress=save):
                return each.conversation_id, text_of(each.message)

    assert asyncio.run(main()) == (cid, "live")


@pytest.mark.parametrize("progress", ["nonsense", "{}", "[]"])
def test_progress_that_it_did_not_write_is_refused(store, progress):
    with pytest.raises(ValueError, match="progress"):
        next(store.watch_turns(progress=progress))
