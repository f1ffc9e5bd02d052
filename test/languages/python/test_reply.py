import asyncio
import contextlib
import threading
import time

import anyio
import pytest

import turnstore
from turnstore import AsyncTurnstore, text_of
from turnstore import v1 as pb


def last(store, cid):
    return store.messages(cid, limit=1)[0]


def test_every_kind_of_part(store, cid):
    with store.reply(cid) as reply:
        reply.part(pb.Part(reasoning=pb.Reasoning(), signature_format=pb.FORMAT_ANTHROPIC))
        reply.reasoning("hm")
        reply.signature("si")
        reply.signature("g")
        reply.reasoning("again")
        reply.text("a\ud83d")
        reply.flush()
        assert text_of(last(store, cid)) == "a"
        reply.text("\ude00\ud83d")
        first = reply.tool_call("c1", "f", "{")
        reply.tool_call("c2", "g")
        reply.tool_arguments("}", first)
        reply.tool_arguments("[]")
        reply.finish(usage=pb.Usage(output_tokens=7), finish_reason="tool_calls")
        with pytest.raises(RuntimeError, match="ended"):
            reply.text("late")

    message = last(store, cid)
    assert list(message.parts) == [
        pb.Part(reasoning=pb.Reasoning(text="hm"), signature="sig", signature_format=pb.FORMAT_ANTHROPIC),
        pb.Part(reasoning=pb.Reasoning(text="again")),
        pb.Part(text="a😀\ufffd"),
        pb.Part(tool_call=pb.ToolCall(id="c1", name="f", arguments="{}")),
        pb.Part(tool_call=pb.ToolCall(id="c2", name="g", arguments="[]")),
    ]
    assert (message.status, message.usage.output_tokens) == (pb.MESSAGE_STATUS_COMPLETE, 7)
    assert "turnstore-reply" not in [thread.name for thread in threading.enumerate()]


def test_chunks_are_batched_and_sent_unasked(store, cid, until):
    chunks = [f"{number} " for number in range(12_000)]
    with store.reply(cid) as reply:
        for chunk in chunks:
            reply.text(chunk)
        until(lambda: text_of(last(store, cid)) == "".join(chunks))
        assert last(store, cid).next_delta_index < len(chunks) / 10


def test_a_silent_writer_renews_its_lease(store, cid, until):
    def expiry():
        found = store.conversations.GetConversation(pb.GetConversationRequest(conversation_id=cid))
        return found.conversation.run.expire_time.ToMilliseconds()

    with store.reply(cid):
        first = expiry()
        until(lambda: expiry() > first)
    assert last(store, cid).status == pb.MESSAGE_STATUS_COMPLETE


def test_lost_answers_double_nothing(store, remote, link, cid, until):
    with remote.reply(cid) as reply:
        reply.text("one ")
        reply.flush()
        link.lose_the_answer_to(b"two ")
        reply.text("two ")
        until(lambda: text_of(last(store, cid)) == "one two ")
        link.cut()
        reply.text("three")
        link.restore()
        reply.flush()

        def break_again():
            until(lambda: last(store, cid).status == pb.MESSAGE_STATUS_COMPLETE)
            link.cut()
            link.restore()

        link.lose_the_answer_to(b"the end")
        threading.Thread(target=break_again).start()
        reply.finish(finish_reason="the end")
    assert text_of(last(store, cid)) == "one two three"


@pytest.mark.parametrize("format", [None, "openai-chat"])
def test_what_a_failover_lost_is_sent_again(store, proxy, cid, format):
    def acknowledge_and_lose(serialized, _):
        request = pb.AppendDeltaRequest.FromString(serialized)
        count = len(request.deltas) + len(request.provider_events.events)
        return pb.AppendDeltaResponse(next_index=request.index + count, status=pb.MESSAGE_STATUS_STREAMING)

    def write(texts, **more):
        events = [{"choices": [{"delta": {"content": text}, **more}]} for text in texts]
        reply.pipe(events if format else texts, format=format)
        reply.flush()

    # More than one request holds.
    lost = ["x" * 500] * 1200
    with proxy.client.reply(cid) as reply:
        write(["kept "])
        proxy.answers["AppendDelta"] = acknowledge_and_lose
        write(lost)
        assert text_of(last(store, cid)) == "kept "
        proxy.answers.clear()
        write([" end"], finish_reason="stop")
    assert text_of(last(store, cid)) == "".join(["kept ", *lost, " end"])


def test_a_cancel_from_elsewhere_stops_the_writer(store, cid):
    with pytest.raises(turnstore.RunLostError) as caught, store.reply(cid) as reply:
        reply.text("kept")
        reply.flush()
        store.conversations.CancelRun(pb.CancelRunRequest(conversation_id=cid))
        for _ in range(3000):
            reply.text(" lost")
            time.sleep(0.01)
        pytest.fail("the writer never heard of it")
    assert caught.value.reason == pb.ERROR_REASON_RUN_CANCELLED
    assert (last(store, cid).status, text_of(last(store, cid))) == (pb.MESSAGE_STATUS_CANCELLED, "kept")


@pytest.mark.parametrize(
    ("error", "status"),
    [(OSError, pb.MESSAGE_STATUS_INTERRUPTED), (KeyboardInterrupt, pb.MESSAGE_STATUS_CANCELLED)],
)
def test_an_exception_ends_the_reply_and_frees_the_conversation(store, cid, error, status):
    with pytest.raises(error), store.reply(cid) as reply:
        reply.text("half")
        raise error
    assert (last(store, cid).status, text_of(last(store, cid))) == (status, "half")
    store.append(cid, "next", format="openai-chat")


def test_a_refused_delta_is_raised_and_frees_the_conversation(store, cid):
    with pytest.raises(turnstore.InvalidArgumentError), store.reply(cid) as reply:
        reply.text("good")
        reply.part(pb.Part(json="{broken"))
    assert (last(store, cid).status, text_of(last(store, cid))) == (pb.MESSAGE_STATUS_INTERRUPTED, "good")


def test_an_exception_does_not_wait_for_an_absent_server(remote, link, cid):
    with pytest.raises(OSError), remote.reply(cid, lease=3600) as reply:
        link.cut()
        reply.text("unsent")
        raise OSError


def test_a_cancelled_task_cancels_its_reply(store, cid):
    async def main():
        written = asyncio.Event()

        async def write():
            async with AsyncTurnstore() as client, client.reply(cid) as reply:
                await reply.text("half")
                written.set()
                await reply.flush()
                await asyncio.Event().wait()

        task = asyncio.create_task(write())
        await written.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert len(asyncio.all_tasks()) == 1

    asyncio.run(main())
    assert (last(store, cid).status, text_of(last(store, cid))) == (pb.MESSAGE_STATUS_CANCELLED, "half")


def test_another_writer_takes_a_reply_over_and_the_first_is_told(store, cid):
    with pytest.raises(turnstore.RunLostError), store.reply(cid) as first:
        first.text("one ")
        first.flush()
        with store.resume_reply(cid, first.message_id) as second:
            second.text("two")
            second.flush()
            with pytest.raises(turnstore.RunLostError):
                first.flush()
            second.cancel()
    message = last(store, cid)
    assert (message.status, list(message.parts)) == (pb.MESSAGE_STATUS_CANCELLED, [pb.Part(text="one two")])
    with pytest.raises(turnstore.RunLostError), store.resume_reply(cid, message.id):
        pytest.fail("it has ended")


def test_a_writer_that_goes_on_after_a_takeover_leaves_the_new_one_alone(store, cid):
    with contextlib.ExitStack() as stack:
        with pytest.raises(turnstore.RunLostError), store.reply(cid) as first:
            first.text("one ")
            first.flush()
            second = stack.enter_context(store.resume_reply(cid, first.message_id))
            second.text("two")
            second.flush()
            first.text("stale")
            first.flush()
        second.text(" three")
    assert (last(store, cid).status, text_of(last(store, cid))) == (
        pb.MESSAGE_STATUS_COMPLETE,
        "one two three",
    )


@pytest.mark.parametrize("when", ["opening", "writing"])
def test_a_cancelled_anyio_scope_cancels_its_reply_at_once(store, cid, when):
    async def main():
        with anyio.CancelScope() as scope:
            async with AsyncTurnstore() as client:
                if when == "opening":
                    scope.cancel()
                async with client.reply(cid) as reply:
                    await reply.text("half")
                    scope.cancel()
                    await anyio.sleep_forever()
        assert scope.cancelled_caught

    asyncio.run(main())
    assert last(store, cid).status == pb.MESSAGE_STATUS_CANCELLED
    assert text_of(last(store, cid)) == ("half" if when == "writing" else "")
    store.append(cid, "next")


def test_a_cancelled_task_does_not_wait_for_a_silent_server(link, cid):
    async def main():
        async with AsyncTurnstore(link.url, timeout=3600) as client:
            with anyio.CancelScope() as scope:
                async with client.reply(cid):
                    link.lose_answers()
                    scope.cancel()
                    await anyio.sleep_forever()
            # The cleanup was left to go on by itself.
            assert len(asyncio.all_tasks()) > 1

    asyncio.run(main())


def test_the_question_and_the_reply_are_one_commit(store, cid):
    with store.reply(cid, question="Why?") as reply:
        assert store.get(cid).version == 1
        with pytest.raises(turnstore.FailedPreconditionError), store.reply(cid, question="Refused"):
            pytest.fail("the conversation is busy")
        reply.text("Because.")
    assert [(message.role, text_of(message)) for message in store.list_messages(cid)] == [
        (pb.ROLE_USER, "Why?"),
        (pb.ROLE_ASSISTANT, "Because."),
    ]


def test_a_cancel_is_heard_while_the_model_is_silent(store, cid):
    released = threading.Event()

    def model():
        yield "kept"
        reply.flush()
        assert store.cancel(cid)
        released.wait()
        yield "lost"

    with pytest.raises(turnstore.RunLostError), store.reply(cid) as reply:
        assert not reply.signal.wait(0)
        for chunk in reply.signal.guard(model()):
            reply.text(chunk)
    released.set()
    assert reply.signal.wait()
    assert reply.signal.reason.reason == pb.ERROR_REASON_RUN_CANCELLED
    assert (last(store, cid).status, text_of(last(store, cid))) == (pb.MESSAGE_STATUS_CANCELLED, "kept")


def test_a_cancel_interrupts_a_silent_async_model_and_leaves_the_task_usable(cid, quick_renewals):
    closed = []

    async def main():
        async def model():
            try:
                yield "kept"
                await client.cancel(cid)
                await asyncio.Event().wait()
            finally:
                closed.append(True)

        async with AsyncTurnstore() as client:
            with pytest.raises(turnstore.RunLostError):
                async with client.reply(cid) as reply:
                    async for chunk in reply.signal.guard(model()):
                        await reply.text(chunk)
            assert closed
            if hasattr(asyncio.Task, "cancelling"):
                assert asyncio.current_task().cancelling() == 0
            await client.append(cid, "next")

    asyncio.run(main())


def test_a_guard_passes_on_the_streams_items_and_its_error(store, cid):
    def model():
        yield from ["a", None]
        raise OSError("the model failed")

    seen = []
    with pytest.raises(OSError, match="model failed"), store.reply(cid) as reply:
        assert list(reply.signal.guard("xy")) == ["x", "y"]
        for item in reply.signal.guard(model()):
            seen.append(item)
    assert (seen, last(store, cid).status) == (["a", None], pb.MESSAGE_STATUS_INTERRUPTED)


@pytest.mark.parametrize("heard", [False, True])
def test_the_usage_of_a_stopped_reply_counts_once(store, cid, heard, quick_renewals):
    with store.reply(cid) as reply:
        reply.cancel(usage=pb.Usage(output_tokens=2))
    with pytest.raises(turnstore.RunLostError), store.reply(cid) as reply:
        store.cancel(cid)
        if heard:
            reply.signal.wait()
        reply.finish(usage=pb.Usage(output_tokens=5))
    assert store.get(cid).usage.output_tokens == 7


@pytest.mark.parametrize("chunks", [["No, "], ["No, ", "do not pay"]])
def test_a_reply_opened_again_by_its_request_id_is_never_spliced(store, cid, chunks):
    opening = pb.AppendRequest(conversation_id=cid, request_id="r", reply=pb.Message(), lease={"seconds": 60})
    [message_id] = store.conversations.Append(opening).message_ids
    deltas = [pb.Delta(whole_part=pb.Part(text="")), pb.Delta(text="Yes, ")]
    store.conversations.AppendDelta(
        pb.AppendDeltaRequest(conversation_id=cid, message_id=message_id, deltas=deltas)
    )
    with pytest.raises(turnstore.TurnstoreError), store.reply(cid, request_id="r") as reply:
        assert reply.message_id == message_id
        for chunk in chunks:
            reply.text(chunk)
            reply.flush()
    assert (last(store, cid).status, text_of(last(store, cid))) == (pb.MESSAGE_STATUS_INTERRUPTED, "Yes, ")


def test_a_reply_is_cancelled_when_every_task_is(store, cid):
    """As at the end of `asyncio.run`, which is also how Python 3.10 handles Ctrl-C."""

    async def main():
        written = asyncio.Event()

        async def write():
            async with client.reply(cid) as reply:
                await reply.text("half")
                await reply.flush()
                written.set()
                await asyncio.Event().wait()

        async with AsyncTurnstore() as client:
            writer = asyncio.create_task(write())
            await written.wait()
            for task in asyncio.all_tasks() - {asyncio.current_task()}:
                task.cancel()
            # The writer waits only a moment for its cleanup.
            while others := asyncio.all_tasks() - {asyncio.current_task()}:
                await asyncio.wait(others)
            assert writer.cancelled()

    asyncio.run(main())
    assert (last(store, cid).status, text_of(last(store, cid))) == (pb.MESSAGE_STATUS_CANCELLED, "half")


@pytest.mark.parametrize("empty", [None, {}])
def test_empty_arguments_give_way_to_chunks(store, cid, empty):
    with store.reply(cid) as reply:
        first = reply.tool_call("c1", "f", empty)
        reply.tool_call("c2", "g", empty)
        reply.signature("sig", "gemini")
        reply.flush()
        reply.tool_arguments("")
        reply.tool_arguments('{"a":1}', first)
    assert [call.arguments for call in turnstore.tool_calls_of(last(store, cid))] == ['{"a":1}', "{}"]


@pytest.mark.parametrize("heard", [False, True])
def test_the_usage_of_a_reply_with_a_refused_part_counts(store, cid, heard):
    with pytest.raises(turnstore.InvalidArgumentError), store.reply(cid) as reply:
        reply.text("good")
        reply.part(pb.Part(json="{broken"))
        if heard:
            reply.signal.wait()
        reply.finish(usage=pb.Usage(output_tokens=5), model="m")
    message = last(store, cid)
    assert (message.status, text_of(message), message.model) == (pb.MESSAGE_STATUS_INTERRUPTED, "good", "m")
    assert store.get(cid).usage.output_tokens == 5


def test_refused_usage_costs_neither_the_text_nor_the_conversation(store, cid):
    with pytest.raises(turnstore.InvalidArgumentError), store.reply(cid) as reply:
        reply.text("good")
        reply.finish(usage=pb.Usage(output_tokens=-5))
    assert (last(store, cid).status, text_of(last(store, cid))) == (pb.MESSAGE_STATUS_INTERRUPTED, "good")


def test_a_task_that_is_cancelled_as_it_finishes_still_reports_its_usage(store, cid, until):
    async def main():
        async with AsyncTurnstore() as client:
            with anyio.CancelScope() as scope:
                async with client.reply(cid) as reply:
                    await reply.text("all")
                    scope.cancel()
                    await reply.finish(usage=pb.Usage(output_tokens=5))
            await asyncio.to_thread(until, lambda: not store.get(cid).HasField("run"))

    asyncio.run(main())
    assert (text_of(last(store, cid)), store.get(cid).usage.output_tokens) == ("all", 5)
