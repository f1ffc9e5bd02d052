import asyncio
import datetime
import json
import operator
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Annotated, TypedDict

import pytest
from adapter_kit import purge, said, search
from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    ChatMessage,
    HumanMessage,
    RemoveMessage,
    SystemMessage,
    ToolMessage,
)
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, Send, interrupt

from turnstore import AsyncTurnstore, ConflictError, Turnstore, text_of, v1
from turnstore.langgraph import TurnstoreSaver, TurnstoreStore

os.environ.update(LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false")


class Model(GenericFakeChatModel):
    """Calls a tool for "weather…" and "pay…", and repeats anything else."""

    messages: object = None

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *_, **__):
        last = messages[-1]
        name = last.text.split()[0] if last.type == "human" else ""
        calls = [{"id": f"call-{len(messages)}", "name": name, "args": {"what": last.text}}]
        message = AIMessage(
            **({"content": "", "tool_calls": calls} if name in TOOLS else {"content": f"re: {last.text}"}),
            usage_metadata={"input_tokens": 10, "output_tokens": 2, "total_tokens": 12},
            response_metadata={"model_name": "offline"},
        )
        return ChatResult(generations=[ChatGeneration(message=message)])


def weather(what: str) -> str:
    """Looks outside."""
    return "3 °C"


def pay(what: str) -> str:
    """Asks first."""
    return f"paid: {interrupt(what)}"


TOOLS = {"weather": weather, "pay": pay}


def echo(state):
    return {"messages": [AIMessage(f"re: {state['messages'][-1].text}")]}


def graph_of(saver, node=echo, state=MessagesState, **options):
    builder = StateGraph(state).add_node("model", node).add_edge(START, "model")
    return builder.compile(checkpointer=saver, **options)


def agent(saver):
    """LangChain's agent, as a subgraph."""
    return graph_of(saver, create_agent(Model(), list(TOOLS.values())))


def thread(id, **more):
    return {"configurable": {"thread_id": id, **more}}


def say(text):
    return {"messages": [{"role": "user", "content": text}]}


def texts(state):
    return [message.text for message in state["messages"]]


def state_of(store, id):
    return graph_of(TurnstoreSaver(store)).get_state(thread(id)).values


def tree(store, id):
    return [text_of(message) for message in store.list_messages(id)]


def exported(store, id):
    frames = store.conversations.ExportConversation(v1.ExportConversationRequest(conversation_id=id))
    return b"".join(frame.SerializeToString() for frame in frames)


@pytest.mark.parametrize("kind", [Turnstore, AsyncTurnstore])
def test_the_conformance_suite_passes_whole(kind, store, cid):
    class Own(kind):
        """`delete_for_runs` reads every conversation, and other tests have left many."""

        def list_conversations(self, **options):
            return super().list_conversations(**options, user_id=cid)

    @checkpointer_test(name="TurnstoreSaver")
    async def saver():
        client = Own()
        yield TurnstoreSaver(client, user_id=cid)
        await client.close() if kind is AsyncTurnstore else client.close()
        purge(store, cid)

    results = asyncio.run(validate(saver)).results.values()
    assert [failure for result in results for failure in result.failures] == []
    assert all(result.passed for result in results)
    assert sum(result.tests_passed for result in results) >= 81


def play(new_graph, config, between):
    """One long conversation, on a new graph for each step. Returns all that LangGraph shows of it."""

    def fork(graph, _):
        history = graph.get_state_history(config)
        past = next(each for each in history if len(each.values["messages"]) == 6 and not each.next)
        graph.invoke(say("another way"), past.config)

    seen = []
    for step in [
        lambda graph, _: graph.invoke(say("hello"), config),
        lambda graph, _: graph.invoke(say("weather in Oslo"), config),
        lambda graph, _: graph.invoke(say("pay the bill"), config),
        lambda graph, _: graph.invoke(Command(resume="yes"), config),
        lambda graph, old: graph.update_state(config, {"messages": [RemoveMessage(old[1].id)]}),
        lambda graph, old: graph.update_state(config, {"messages": [HumanMessage("hi", id=old[0].id)]}),
        lambda graph, _: graph.invoke(say("thanks"), config),
        fork,
    ]:
        graph = new_graph()
        step(graph, graph.get_state(config).values.get("messages"))
        between(len(seen))
        state = new_graph().get_state(config, subgraphs=True)
        seen.append(
            [state.values, state.next, [(task.interrupts, task.state.values) for task in state.tasks]]
        )
    for state in new_graph().get_state_history(config):
        seen.append([state.values, state.next, state.config, state.metadata, state.parent_config])
        seen.append([(task.name, task.interrupts) for task in state.tasks])
    ids = {}
    text = json.dumps(seen, default=repr, sort_keys=True, indent=0)
    generated = r"[0-9a-f]{8}-[0-9a-f-]{27}|[0-9a-f]{32}"
    return re.sub(generated, lambda id: ids.setdefault(id[0], f"#{len(ids)}"), text).splitlines()


def test_a_real_agent_has_the_in_memory_savers_history(store, cid, restart_server, until):
    memory = InMemorySaver()
    expected = play(lambda: agent(memory), thread(cid), lambda _: None)
    # The second restart falls between an interrupt and its resume.
    actual = play(
        lambda: agent(TurnstoreSaver(store, user_id=cid)),
        thread(cid),
        lambda n: n in (0, 2) and restart_server(),
    )
    assert actual == expected

    chat = store.history(cid, format="openai-chat")["messages"]
    assert [(each["role"], each.get("content")) for each in chat] == [
        ("user", "hello"),
        ("assistant", "re: hello"),
        ("user", "weather in Oslo"),
        ("assistant", None),
        ("tool", "3 °C"),
        ("assistant", "re: 3 °C"),
        ("user", "another way"),
        ("assistant", "re: another way"),
    ]
    assert chat[3]["tool_calls"][0]["function"] == {
        "name": "weather",
        "arguments": '{"what":"weather in Oslo"}',
    }
    assert "paid: yes" in str(store.sidechain(cid, "model"))
    assert until(lambda: search(store, cid, "Oslo"))[0].conversation_id == cid
    # Seven answers, each stored by the subgraph and by its parent.
    usage = store.conversations.GetConversation(
        v1.GetConversationRequest(conversation_id=cid)
    ).conversation.usage
    assert usage.input_tokens == 70


def test_an_async_graph_works_with_either_client_and_with_blocking_nodes(store, cid):
    def remember(state, *, store):
        store.put((cid,), "last", {"text": texts(state)[-1]})
        return echo(state)

    async def run():
        async with AsyncTurnstore() as client:
            for number, each in enumerate([store, client]):
                memories = TurnstoreStore(each)
                graph = graph_of(TurnstoreSaver(each), remember, store=memories)
                await graph.ainvoke(say(f"q{number}"), thread(cid))
                assert (await memories.aget((cid,), "last")).value == {"text": f"q{number}"}
            assert len([state async for state in graph.aget_state_history(thread(cid))]) == 6
            assert len(await asyncio.to_thread(lambda: list(graph.get_state_history(thread(cid))))) == 6
            with pytest.raises(RuntimeError, match="use the async method"):
                graph.get_state(thread(cid))

    asyncio.run(run())
    assert tree(store, cid) == ["q0", "re: q0", "q1", "re: q1"]


def test_a_purge_finds_a_users_threads_and_memories_and_stops_a_run(store, cid):
    memories = TurnstoreStore(store, user_prefixes=[(cid,)])
    for user in (cid, f"{cid} other"):
        memories.put((cid, user), "a/b", {})
    assert [each.key for each in store.list_documents(v1.DocumentScope(user_id=cid))] == [
        f"langgraph/s/{cid}/{cid}//a%2Fb"
    ]
    graph_of(TurnstoreSaver(store)).invoke(say("a"), thread(cid, user_id=cid))
    graph_of(TurnstoreSaver(store, user_id=cid)).update_state(thread(f"{cid} 2"), say("b"))

    def purging(state):
        assert store.conversations.Purge(v1.PurgeRequest(user_id=cid)).deleted_conversations == 2
        return echo(state)

    with pytest.raises(ConflictError):
        graph_of(TurnstoreSaver(store), purging).invoke(say("c"), thread(cid), durability="sync")
    assert state_of(store, cid) == state_of(store, f"{cid} 2") == {}
    assert memories.list_namespaces(prefix=(cid,)) == [(cid, f"{cid} other")]


def window(state):
    return {"messages": [*(RemoveMessage(each.id) for each in state["messages"][:-5]), AIMessage("a" * 1000)]}


def sending(saver):
    builder = StateGraph(MessagesState).add_node("inner", graph_of(None))
    return builder.add_conditional_edges(START, lambda state: Send("inner", state)).compile(saver)


@pytest.mark.parametrize("new_graph", [graph_of, lambda saver: graph_of(saver, window), sending])
def test_storage_grows_by_the_same_bytes_in_each_turn(store, cid, new_graph):
    graph, sizes = new_graph(TurnstoreSaver(store)), []
    for turn in range(1, 13):
        graph.invoke(say(f"{turn} " + "word " * 200), thread(cid), durability="sync")
        if turn % 4 == 0:
            sizes.append(len(exported(store, cid)))
    assert sizes[2] - sizes[1] < 1.1 * sizes[0]


def test_messages_come_back_as_they_were(store, cid):
    class Own(HumanMessage):
        pass

    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "BwcH" * 30_000}}
    blocks = [
        {"type": "text", "text": "look", "x": {"$": 1}},
        image,
        "bare",
        {"type": "file", "url": "s3://a"},
    ]
    calls = [{"id": "c", "name": "find", "args": {"n": 2**60}}, {"id": None, "name": "no_id", "args": {}}]
    messages = [
        SystemMessage("rules", id="\n", name="$rules"),
        HumanMessage([*blocks, {"type": "image", "base64": "?"}], id="h"),
        AIMessage([{"type": "thinking", "thinking": "hm", "signature": "s"}], tool_calls=calls, id="a"),
        ToolMessage("{}", tool_call_id="c", artifact={1: {b"x"}, "on": datetime.date(2030, 1, 1)}, id="t"),
        ToolMessage("orphan", tool_call_id="no such call", status="error", artifact=[], id="o"),
        ChatMessage("stays in the value", role="critic", id="g"),
        HumanMessage("", id="e", extra=1.0),
    ]
    graph_of(TurnstoreSaver(store)).update_state(thread(cid), {"messages": messages})
    assert state_of(store, cid)["messages"] == messages
    graph_of(TurnstoreSaver(store)).update_state(thread(cid), {"messages": [Own("a subclass")]})
    assert [[part.WhichOneof("kind") for part in each.parts] for each in store.list_messages(cid)] == [
        ["text"],
        ["text", "media", "text", "media", "media"],
        ["reasoning", "tool_call", "tool_call"],
        ["tool_result"],
        ["text"],
        [],
    ]


def test_messages_without_ids_are_each_on_the_chain(store, cid):
    class State(TypedDict):
        messages: Annotated[list, operator.add]

    for _ in range(3):
        graph = graph_of(TurnstoreSaver(store), echo, State)
        graph.invoke({"messages": [HumanMessage("yes")]}, thread(cid))
    assert tree(store, cid) == [text_of(each) for each in store.messages(cid)] == ["yes", "re: yes"] * 3


def test_an_answer_that_was_added_up_from_chunks_is_a_typed_message(store, cid):
    class State(TypedDict):
        messages: Annotated[list, operator.add]

    call = {"id": "c", "name": "find", "args": '{"n": 1}', "index": 0}
    answer = AIMessageChunk("Let me ", id="a") + AIMessageChunk("look", tool_call_chunks=[call])
    graph = graph_of(TurnstoreSaver(store), lambda _: {"messages": [answer]}, State)
    graph.invoke({"messages": [HumanMessage("find it")]}, thread(cid))
    assert said(store, cid) == [("user", "find it"), ("assistant", "Let me look", 'find({"n":1})')]
    assert graph.get_state(thread(cid)).values["messages"][1] == answer


def test_a_thread_whose_messages_and_documents_were_erased_starts_afresh(store, cid):
    graph, first = graph_of(TurnstoreSaver(store)), {"messages": [HumanMessage("a", id="same")]}
    graph.invoke(first, thread(cid))
    store.replace(cid, [], erase=True)
    store.write_documents(v1.DocumentScope(conversation_id=cid), [v1.DocumentWrite(delete_prefix="")])
    graph.invoke(first, thread(cid))
    assert texts(state_of(store, cid)) == ["a", "re: a"]


def test_javascripts_thread_is_refused_and_left_out_of_a_list_of_all(store, cid):
    class Own(Turnstore):
        def list_conversations(self, **_):
            return [store.get(cid)]

    encoding = '{"type":"json","language":"javascript"}'
    store.put_document(v1.DocumentScope(conversation_id=cid), "langgraph/c//1", "{}", metadata_json=encoding)
    with Own() as client:
        saver = TurnstoreSaver(client)
        with pytest.raises(ValueError, match="another language"):
            graph_of(saver).invoke(say("a"), thread(cid))
        with pytest.raises(ValueError, match="another language"):
            saver.prune([cid])
        saver.delete_for_runs(["run"])
        assert list(saver.list(None)) == []
    assert store.get(cid).version == 1


def test_a_list_with_a_gap_in_every_turn_is_read_and_copied_whole(store, cid):
    saver = TurnstoreSaver(store)
    graph = graph_of(saver)
    for turn in range(10):
        question = graph.invoke(say(f"q{turn}"), thread(cid))["messages"][-2]
        graph.update_state(thread(cid), {"messages": [RemoveMessage(question.id)]})
    saver.copy_thread(cid, f"{cid} copy")
    saver.delete_thread(cid)
    assert texts(state_of(store, f"{cid} copy")) == [f"re: q{turn}" for turn in range(10)]


def test_a_delta_channel_is_replayed_also_after_a_prune(store, cid):
    def extend(state, writes):
        return [*state, *(item for write in writes for item in write)]

    class State(TypedDict):
        log: Annotated[list, DeltaChannel(extend, snapshot_frequency=45)]

    saver, expected = TurnstoreSaver(store), []
    graph = graph_of(saver, lambda _: {"log": ["node"]}, State)
    for turn in range(25):
        expected += [turn, "node"]
        assert graph.invoke({"log": [turn]}, thread(cid))["log"] == expected
    saver.prune([cid])
    assert graph.get_state(thread(cid)).values["log"] == expected
    assert len(list(saver.list(thread(cid)))) < 12


def test_another_process_can_run_on_the_thread_at_the_same_time(store, cid):
    program = f"""
from langgraph.graph import START, MessagesState, StateGraph
from turnstore import Turnstore
from turnstore.langgraph import TurnstoreSaver
builder = StateGraph(MessagesState).add_node("model", lambda _: {{"messages": [("ai", "from afar")]}})
builder.add_edge(START, "model").compile(TurnstoreSaver(Turnstore())).invoke({say("theirs")}, {thread(cid)})
"""

    def overtaken(state):
        subprocess.run([sys.executable, "-c", program], check=True)
        return echo(state)

    saver = TurnstoreSaver(store)
    graph_of(saver, overtaken).invoke(say("ours"), thread(cid), durability="sync")
    assert tree(store, cid) == ["ours", "theirs", "from afar", "re: ours"]
    assert ["ours", "theirs", "from afar"] in [
        texts(state.values) for state in graph_of(saver).get_state_history(thread(cid))
    ]
    latest = texts(graph_of(saver).invoke(say("on"), thread(cid)))
    assert latest == [text_of(each) for each in store.messages(cid)] == ["ours", "re: ours", "on", "re: on"]


def test_a_graph_sees_a_redaction_and_a_prune_removes_the_copies(store, cid):
    saver = TurnstoreSaver(store)
    graph = create_agent(Model(), [weather], checkpointer=saver)
    before = graph.invoke(say("weather 4111-1111"), thread(cid))["messages"]
    question, *rest = store.messages(cid)
    store.redact_message(cid, question.id, "weather [removed]")
    for message in rest:
        store.redact_message(cid, message.id)

    after = graph.invoke(say("next"), thread(cid))
    assert texts(after) == ["weather [removed]", "", "", "next", "re: next"]
    assert [each.id for each in after["messages"][:3]] == [each.id for each in before[:3]]
    assert after["messages"][1].tool_calls[0]["id"] == after["messages"][2].tool_call_id == "call-1"
    assert b"4111-1111" in exported(store, cid)
    saver.prune([cid])
    assert b"4111-1111" not in exported(store, cid)
    assert state_of(store, cid) == after

    store.replace(cid, [], erase=True)
    with pytest.raises(LookupError, match="were erased"):
        state_of(store, cid)


def script(memories, root):
    places = [
        ("memories",),
        ("memories", root),
        ("memories", root, "a/b"),
        ("memories", root + "2"),
        ("rules",),
    ]
    for n, labels in enumerate(places):
        for key in ("k", "a/%2F"):
            memories.put((root, *labels), key, {"n": n, "key": key, "in": {"odd": n % 2, "list": [n]}})
    memories.put((root, "rules"), "k", {"n": 9, "key": "k"})
    memories.delete((root, "memories", root + "2"), "k")

    def found(*labels, **options):
        return sorted(
            (each.namespace, each.key, each.value) for each in memories.search((root, *labels), **options)
        )

    return [
        sorted(item for offset in (0, 3, 6) for item in found(offset=offset, limit=3)),
        memories.get((root, "memories", root, "a/b"), "a/%2F").value,
        memories.get((root, "memories", root + "2"), "k"),
        found("memories"),
        found("memories", root),
        found(filter={"key": "k", "n": {"$gte": 1, "$ne": 2}}),
        found(filter={"in": {"odd": 1, "list": (3,)}}),
        memories.list_namespaces(prefix=(root,), max_depth=3, offset=1, limit=2),
        memories.list_namespaces(prefix=(root, "*", root)),
        memories.list_namespaces(prefix=(root,), suffix=("a/b",)),
    ]


@pytest.mark.parametrize("owner", ["tenant", "user", "label"])
def test_the_store_answers_as_the_in_memory_one_does(store, cid, owner):
    options = {"tenant": {}, "user": {"user_id": cid}, "label": {"user_prefixes": [(cid, "memories")]}}[owner]
    assert script(TurnstoreStore(store, **options), cid) == script(InMemoryStore(), cid)


def test_a_filter_compares_dates_and_other_text_as_text_and_numbers_as_numbers(store, cid):
    memories = TurnstoreStore(store, user_id=cid)
    for at in ("2030-01-09", "2030-01-10", "9", 10, None):
        memories.put(("a",), str(at), {"at": at})

    def keys(at):
        return [item.key for item in memories.search((), filter={"at": at})]

    assert keys({"$gt": "2030-01-09", "$lte": "2031-01"}) == ["2030-01-10"]
    assert keys({"$gte": "9", "$lt": 11}) == ["10", "9"]


def test_a_read_renews_an_items_lifetime_and_not_its_update_time(store, cid):
    memories = TurnstoreStore(store, user_id=cid, ttl={"default_ttl": 60})
    memories.put(("a",), "k", {"on": datetime.date(2030, 1, 1)})

    def document():
        return next(store.list_documents(v1.DocumentScope(user_id=cid)))

    first, item = document(), memories.get(("a",), "k", refresh_ttl=False)
    assert first.expire_time.seconds - first.update_time.seconds == 3600
    assert document() == first
    assert memories.search(("a",)) == [item] == [memories.get(("a",), "k")]
    assert document().expire_time.ToNanoseconds() > first.expire_time.ToNanoseconds()


def test_what_would_be_misread_is_refused(store):
    with pytest.raises(ValueError, match="readable"):
        TurnstoreSaver(store, serde=EncryptedSerializer(cipher=None))
    with pytest.raises(TypeError, match="not one string"):
        TurnstoreSaver(store).prune("thread")
    with pytest.raises(ValueError, match="strategy"):
        TurnstoreSaver(store).prune(["thread"], strategy="keep_last")
    with pytest.raises(TypeError, match="tuples"):
        TurnstoreStore(store, user_prefixes=("memories",))


def test_the_snippets_of_the_docs_print_what_their_comments_say(capsys):
    page = (Path(__file__).parents[3] / "docs/langgraph.md").read_text("utf-8")
    code = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    exec(code, {"model": Model()})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*\)  # (.*)", code)
