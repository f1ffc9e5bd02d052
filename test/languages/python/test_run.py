import asyncio
import os
import threading

import anyio
import pytest

import turnstore
from turnstore import AsyncTurnstore, assistant_message, text_of, tool_call
from turnstore import v1 as pb


def outputs(results):
    found = [message.parts[0].tool_result for message in results]
    return [(result.is_error, result.parts[0].text or result.parts[0].json) for result in found]


def test_a_whole_answer_with_tools_side_by_side(store, cid):
    both = threading.Barrier(2, timeout=30)

    def weather(city):
        both.wait()
        return {"city": city}

    with store.run(cid) as run:
        with pytest.raises(turnstore.FailedPreconditionError):
            store.append(cid, "from someone else")
        with run.reply(question="Weather?") as reply:
            reply.tool_call("c1", "weather", {"city": "Oslo"})
            reply.tool_call(None, "weather", '{"city":"Bergen"}')
        results = run.call_tools({"weather": weather})
        assert outputs(results) == [(False, '{"city":"Oslo"}'), (False, '{"city":"Bergen"}')]
        assert run.call_tools({"weather": weather}) == []
        assert run.load().open_tool_calls == []
        with run.reply() as reply:
            reply.text("Cold.")
        assert [message.id for message in run.load().messages[2:]] == [
            *(result.id for result in results),
            reply.message_id,
        ]
    assert not store.get(cid).HasField("run")
    assert "turnstore-run" not in [thread.name for thread in threading.enumerate()]


def test_a_tools_failure_is_a_result_for_the_model(store, cid):
    calls = [("divide", '{"by":0}'), ("missing", "{}"), ("divide", "{cut"), ("divide", "[1]"), ("nan", "")]
    with store.run(cid) as run:
        run.append(assistant_message(tool_call("abandoned", "divide", {"by": 1})))
        run.append("Never mind")
        # One message for each call, as OpenAI Responses has them.
        run.append([assistant_message(tool_call(f"c{n}", *call)) for n, call in enumerate(calls)])
        results = outputs(run.call_tools({"divide": lambda by: 1 / by, "nan": lambda: float("nan")}))
    assert [(failed, text.split(":")[0]) for failed, text in results] == [
        (True, "ZeroDivisionError"),
        (True, "There is no tool named missing"),
        (True, "JSONDecodeError"),
        (True, "TypeError"),
        (True, "ValueError"),
    ]


def test_the_lease_outlasts_slow_tools_of_both_kinds(cid, outlast):
    def blocking():
        outlast(cid, seconds=3)
        return "slept"

    async def waiting():
        return await asyncio.sleep(0, "waited")

    async def main():
        async with AsyncTurnstore(os.environ["CLOCKED_URL"]) as client, client.run(cid, lease=2) as run:
            await run.append(assistant_message([tool_call("c1", "blocking"), tool_call("c2", "waiting")]))
            return await run.call_tools({"blocking": blocking, "waiting": waiting})

    assert outputs(asyncio.run(main())) == [(False, "slept"), (False, "waited")]


def test_a_cancel_stops_the_wait_for_a_tool(store, cid):
    released = threading.Event()

    def tool():
        store.cancel(cid)
        released.wait()

    with pytest.raises(turnstore.RunLostError) as caught, store.run(cid) as run:
        run.append(assistant_message(tool_call("c1", "tool")))
        run.call_tools({"tool": tool})
    released.set()
    assert (caught.value.reason, run.signal.is_set()) == (pb.ERROR_REASON_RUN_CANCELLED, True)
    assert len(store.messages(cid)) == 1


def test_no_tool_starts_after_a_cancel_and_the_block_cannot_succeed(store, cid):
    started = []
    with pytest.raises(turnstore.RunLostError), store.run(cid) as run:
        run.append(assistant_message(tool_call("c1", "pay")))
        store.cancel(cid)
        with pytest.raises(turnstore.RunLostError):
            run.call_tools({"pay": lambda: started.append(True)})
    assert started == []


def test_an_exception_or_a_cancelled_scope_frees_the_conversation(store, cid):
    with pytest.raises(OSError), store.run(cid):
        raise OSError

    async def main():
        with anyio.CancelScope() as scope:
            async with AsyncTurnstore() as client, client.run(cid) as run, run.reply() as reply:
                await reply.text("half")
                scope.cancel()
                await anyio.sleep_forever()

    asyncio.run(main())
    frames = store.subscribe(cid, from_beginning=True, stop_when_caught_up=True)
    assert [change.state for frame in frames for change in frame.event.runs] == [
        pb.RUN_STATE_STARTED,
        pb.RUN_STATE_ENDED,
        pb.RUN_STATE_STARTED,
        pb.RUN_STATE_CANCELLED,
    ]
    assert text_of(store.messages(cid)[-1]) == "half"


def test_a_runs_writes_wait_for_the_server_as_long_as_its_lease(store, link, cid):
    with turnstore.Turnstore(link.url, retry_for=0) as impatient, impatient.run(cid) as run:
        link.cut()
        threading.Timer(0.3, link.restore).start()
        assert run.increment_sequence() == 1
