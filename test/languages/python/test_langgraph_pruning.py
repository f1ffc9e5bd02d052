"""What a run stores when its thread loses documents under it."""

import uuid
from typing import Annotated, TypedDict

import pytest
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import MessagesState
from test_langgraph import graph_of, say, texts, thread, tree

from turnstore import Turnstore, v1
from turnstore.langgraph import TurnstoreSaver


class State(MessagesState):
    topic: str
    done: bool


def graph(saver, during=lambda: None):
    def node(_):
        during()
        return {"done": True}

    return graph_of(saver, node, State)


def run(graph, input, config):
    return graph.invoke(input, config, durability="sync")


def turn(store, id, topic):
    run(graph(TurnstoreSaver(store)), {**say(topic), "topic": topic}, thread(id))


def state_of(store, id):
    values = graph(TurnstoreSaver(store)).get_state(thread(id)).values
    return [values.get("topic"), *texts(values)]


def before_each(proxy, rpc, *actions):
    """Takes the next action before each call. One that returns something answers the call."""
    rest = list(actions)
    proxy.answers[rpc] = lambda *_: rest.pop(0)() if rest else None


@pytest.fixture
def past(store, cid):
    """Two turns. It is the config of the first one's end."""
    turn(store, cid, "old")
    config = TurnstoreSaver(store).get_tuple(thread(cid)).config
    turn(store, cid, "new")
    return config


@pytest.mark.parametrize("travels", [True, False])
def test_a_run_that_was_overtaken_keeps_its_channels_through_a_prune(store, cid, past, travels):
    saver = TurnstoreSaver(store)

    def during():
        turn(store, cid, "theirs")
        saver.prune([cid])
        # A read of the pruned thread must not vouch for the run's older values.
        saver.get_tuple(thread(cid))

    result = run(graph(saver, during), say("ours"), past if travels else thread(cid))
    assert state_of(store, cid) == [result["topic"], *texts(result)]
    assert tree(store, cid) == ["old", "new", "ours", "theirs"]


def test_a_prune_just_before_the_commit_of_a_repair_loses_nothing(store, cid, past, proxy):
    saver = TurnstoreSaver(proxy.client)
    found = saver.get_tuple(past)
    before_each(
        proxy, "Append", lambda: turn(store, cid, "theirs"), lambda: TurnstoreSaver(store).prune([cid])
    )
    saver.put(past, {**found.checkpoint, "id": "f" * 32}, found.metadata, {})
    assert state_of(store, cid) == ["old", "old"]


def test_a_prune_spares_what_a_run_has_referred_to_since_it_chose(store, cid, past, proxy):
    def travel():
        run(graph(TurnstoreSaver(store)), say("ours"), past)

    before_each(proxy, "WriteDocuments", travel)
    TurnstoreSaver(proxy.client).prune([cid])
    assert state_of(store, cid) == ["old", "old", "ours"]
    assert len(list(TurnstoreSaver(store).list(thread(cid)))) == 1


def test_a_prune_that_never_finds_the_thread_still_says_so(store, cid, past, proxy):
    def write(*_):
        graph(TurnstoreSaver(store)).update_state(thread(cid), {"done": True})

    proxy.answers["WriteDocuments"] = write
    with pytest.raises(RuntimeError, match="try again"):
        TurnstoreSaver(proxy.client).prune([cid])
    assert state_of(store, cid) == ["new", "old", "new"]


@pytest.mark.parametrize("what", ["thread", "documents"])
def test_a_run_that_goes_on_after_a_deletion_stores_all_its_channels(store, cid, what):
    turn(store, cid, "old")
    saver = TurnstoreSaver(store)

    def during():
        if what == "thread":
            TurnstoreSaver(store).delete_thread(cid)
            saver.get_tuple(thread(cid))
        else:
            store.write_documents(v1.DocumentScope(conversation_id=cid), [v1.DocumentWrite(delete_prefix="")])

    run(graph(saver, during), say("ours"), thread(cid))
    assert state_of(store, cid) == ["old", "old", "ours"]


def test_an_ordinary_turn_makes_no_call_to_check_its_values(store, cid, proxy):
    calls = []
    for rpc in ("GetDocuments", "Append"):
        proxy.answers[rpc] = lambda *_, rpc=rpc: calls.append(rpc)
    own = graph(TurnstoreSaver(proxy.client))
    for before in (lambda: turn(store, cid, "old"), lambda: TurnstoreSaver(store).prune([cid]), lambda: None):
        before()
        calls.clear()
        run(own, say("ours"), thread(cid))
        # One checkpoint is read. Three are written, and the writes of two tasks.
        assert calls == ["GetDocuments", *["Append"] * 5]


def delta(frequency):
    def extend(state, writes):
        return [*state, *(item for write in writes for item in write)]

    return Annotated[list, DeltaChannel(extend, snapshot_frequency=frequency)]


class Log(TypedDict):
    log: delta(99)


def logging(store, during=lambda: None):
    def node(_):
        during()
        return {"log": ["node"]}

    return graph_of(TurnstoreSaver(store), node, Log)


def log_of(store, id):
    return logging(store).get_state(thread(id)).values["log"]


def test_a_run_whose_delta_channel_lost_its_ancestors_fails_and_leaves_the_thread_whole(store, cid):
    run(logging(store), {"log": ["first"]}, thread(cid))
    config = logging(store).get_state(thread(cid)).config

    def during():
        run(logging(store), {"log": ["theirs"]}, config)
        TurnstoreSaver(store).prune([cid])

    with pytest.raises(LookupError, match=r"DeltaChannel 'log'.*prune"):
        run(logging(store, during), {"log": ["ours"]}, thread(cid))
    assert log_of(store, cid) == ["first", "node", "theirs", "node"]


def test_a_delta_channel_goes_on_through_a_prune_of_a_run_from_the_latest_checkpoint(store, cid):
    pruning = logging(store, lambda: TurnstoreSaver(store).prune([cid]))
    for item in "ab":
        run(pruning, {"log": [item]}, thread(cid))
    assert log_of(store, cid) == ["a", "node", "b", "node"]


def test_a_prune_keeps_the_delta_writes_of_an_overtaken_checkpoint_that_has_yet_to_arrive(store, cid):
    saver = TurnstoreSaver(store)
    run(logging(store), {"log": ["first"]}, thread(cid))
    parent = saver.get_tuple(thread(cid))
    id = parent.checkpoint["id"] + "+"
    saver.put_writes(thread(cid, checkpoint_id=id), [("log", ["ours"])], "task")
    run(logging(store), {"log": ["theirs"]}, thread(cid))
    saver.prune([cid])
    late = saver.put(parent.config, {**parent.checkpoint, "id": id}, parent.metadata, {})
    assert saver.get_tuple(late).pending_writes == [("task", "log", ["ours"])]


def test_a_delta_channel_is_not_read_in_part_after_a_prune(store, cid):
    class Two(TypedDict):
        a: delta(4)
        b: delta(7)

    saver = TurnstoreSaver(store)
    two = graph_of(saver, lambda _: {"a": [1], "b": [1]}, Two)
    for _ in range(5):
        run(two, {"a": [0], "b": [0]}, thread(cid))
    before = list(two.get_state_history(thread(cid)))
    saver.prune([cid])
    assert two.get_state(thread(cid)).values == before[0].values
    *_, oldest = saver.list(thread(cid))
    with pytest.raises(LookupError, match=r"DeltaChannel 'a'.*prune"):
        two.get_state(oldest.config)
    with pytest.raises(LookupError, match=r"DeltaChannel 'b'.*prune"):
        saver.get_delta_channel_history(config=before[-2].config, channels=["b"])


def test_deleting_a_run_spares_what_a_later_delta_channel_replays(store, cid):
    class Own(Turnstore):
        def list_conversations(self, **_):
            return [store.get(cid)]

    runs = [str(uuid.uuid4()) for _ in range(3)]
    for number, run_id in enumerate(runs):
        run(logging(store), {"log": [number]}, {**thread(cid), "metadata": {"run_id": run_id}})
    with Own() as client:
        TurnstoreSaver(client).delete_for_runs([runs[0], runs[2]])
    assert log_of(store, cid) == [0, "node", 1, "node"]
