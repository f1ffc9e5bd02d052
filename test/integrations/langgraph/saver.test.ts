import { readFileSync } from "node:fs";
import { Document } from "@langchain/core/documents";
import {
  AIMessage,
  AIMessageChunk,
  ChatMessage,
  HumanMessage,
  RemoveMessage,
  SystemMessage,
  ToolMessage,
} from "@langchain/core/messages";
import { fakeModel } from "@langchain/core/testing";
import {
  Annotation,
  Command,
  DeltaChannel,
  MemorySaver,
  MessagesAnnotation,
  Send,
  START,
  StateGraph,
} from "@langchain/langgraph";
import { describe, expect, it, vi } from "vitest";
import { ErrorReason, Format, Role, textOf, userMessage } from "../../../src/client/index.js";
import * as turnstore from "../../../src/client/node.js";
import { TurnstoreSaver, TurnstoreStore } from "../../../src/integrations/langgraph/index.js";
import { projectRoot } from "../../support/process.js";
import { useRestartableServer } from "../server.js";
import { agent, all, graphOf, say, texts, thread, USAGE } from "./graphs.js";

const server = useRestartableServer();
/** Each knows nothing of the others, as in separate processes. */
const saver = (options = {}) => new TurnstoreSaver({ client: server.client, ...options });

const chain = async (conversationId: string) => (await server.client.getChain({ conversationId })).messages;
const tree = async (conversationId: string) =>
  (await server.client.listMessages({ conversationId })).messages;
const stateOf = async (id: string) => (await graphOf(saver()).getState(thread(id))).values;

/** The keys, values and messages of a conversation. */
async function stored(conversationId: string): Promise<string> {
  const documents = await all(server.client.documents({ conversationId }).list());
  const messages = JSON.stringify(await tree(conversationId), (_, v) => (typeof v === "bigint" ? 0 : v));
  return documents.map(({ key, value }) => key + Buffer.from(value).toString()).join() + messages;
}

/** As JSON, with each generated id replaced by its order of appearance. */
function comparable(value: unknown) {
  const ids = new Map<string, string>();
  const json = JSON.stringify(value, (key, member) => {
    if (key === "createdAt") return undefined;
    const sorted =
      member?.constructor === Object && Object.entries(member).sort(([a], [b]) => (a < b ? -1 : 1));
    return sorted ? Object.fromEntries(sorted) : member;
  });
  const numbered = (id: string) => ids.get(id) ?? ids.set(id, `#${ids.size}`).get(id);
  return JSON.parse(json.replace(/[0-9a-f]{8}-[0-9a-f-]{27}|[0-9a-f]{32}/g, numbered));
}

/** Plays one long conversation, on a new graph for each step. Returns all that LangGraph shows of it. */
async function play(next: () => Promise<ReturnType<typeof agent>>, config) {
  const seen = [];
  const step = async (work) => {
    const graph = await next();
    await work(graph, (await graph.getState(config)).values.messages);
    const { values, next: nodes, tasks } = await graph.getState(config, { subgraphs: true });
    seen.push({ values, nodes, tasks: tasks.map((task) => [task.interrupts, task.state?.values]) });
  };
  await step((graph) => graph.invoke(say("hello"), config));
  await step((graph) => graph.invoke(say("weather in Oslo"), config));
  await step((graph) => graph.invoke(say("pay the bill"), config));
  await step((graph) => graph.invoke(new Command({ resume: "yes" }), config));
  await step((graph) => graph.invoke(say("research tides"), config));
  await step((graph) => graph.invoke(new Command({ resume: "sure" }), config));
  await step((graph, [, second]) =>
    graph.updateState(config, { messages: [new RemoveMessage({ id: second.id })] }),
  );
  await step((graph, [{ id }]) =>
    graph.updateState(config, { messages: [new HumanMessage({ id, content: "hi" })] }),
  );
  await step((graph) => graph.invoke(say("thanks"), config));
  await step(async (graph) => {
    const history = await all(graph.getStateHistory(config));
    const past = history.find(({ values, next }) => values.messages?.length === 6 && next.length === 0);
    await graph.invoke(say("another way"), past.config);
  });
  // The reducer gives a message its id while the write is being saved, so a write may or may not have it.
  const outcome = ({ name, result }) => [name, result?.messages?.map(({ content }) => content)];
  const history = await all((await next()).getStateHistory(config));
  return comparable({
    seen,
    history: history.map(({ tasks, ...rest }) => [rest, tasks.map(outcome)]),
  });
}

describe("a real graph", () => {
  it("has the in-memory saver's history through tools, interrupts, a subgraph, a removal, an edit and a fork", async () => {
    const memory = new MemorySaver();
    const expected = await play(async () => agent(memory), thread("long"));
    const actual = await play(() => server.restart().then(() => agent(saver())), thread("long"));
    expect(expected.history.length).toBeGreaterThan(20);
    expect(actual).toEqual(expected);

    const said = ["hello", "re: hello", "weather in Oslo", "", "", "re: 3 °C"];
    expect((await chain("long")).map(textOf)).toEqual([...said, "another way", "re: another way"]);
    const messages = await tree("long");
    expect(messages.filter(({ sidechain }) => sidechain).map((each) => [each.agentId, textOf(each)])).toEqual(
      [
        ["research", "re: research tides"],
        ["research", "confirmed: sure"],
        ["", "hi"],
      ],
    );
    expect(messages).toHaveLength(20);
    // Eight answers of the model. The subgraph's is stored twice, and counted once.
    const { conversation } = await server.client.getConversation({ conversationId: "long" });
    expect(conversation.usage.inputTokens).toBe(80n);
  });

  it("stores typed messages, for other providers and for search", async () => {
    await agent(saver()).invoke(say("weather in Bergen"), thread("typed"));
    const { json } = await server.client.getChain({ conversationId: "typed", format: Format.OPENAI_CHAT });
    const call = { name: "weather", arguments: '{"what":"weather in Bergen"}' };
    expect(JSON.parse(json).messages).toMatchObject([
      { role: "user", content: "weather in Bergen" },
      { role: "assistant", tool_calls: [{ id: "call-1", function: call }] },
      { role: "tool", tool_call_id: "call-1", content: "3 °C" },
      { role: "assistant", content: "re: 3 °C" },
    ]);
    expect((await chain("typed")).at(-1)).toMatchObject({ model: "offline", usage: { outputTokens: 2n } });
    await vi.waitFor(async () => {
      const { hits } = await server.client.searchMessages({ query: "Bergen", role: Role.USER });
      expect(hits.map(({ conversationId }) => conversationId)).toEqual(["typed"]);
    }, 20_000);
  });

  it("gives a thread to its user, whose purge deletes it and stops a run", async () => {
    await graphOf(saver()).invoke(say("a"), thread("by run", { user_id: "ann" }));
    await graphOf(saver({ userId: "ann" })).updateState(thread("by saver"), say("b"));
    await graphOf(saver({ create: { title: "Bob's" } })).invoke(
      say("c"),
      thread("bob's", { user_id: "bob" }),
    );
    const purging = graphOf(saver(), async () => {
      expect((await server.client.purge({ userId: "ann" })).deletedConversations).toBe(2);
      return say("late");
    });
    await expect(purging.invoke(say("d"), { ...thread("by run"), durability: "sync" })).rejects.toMatchObject(
      {
        reason: ErrorReason.CONFLICT,
      },
    );
    for (const id of ["by run", "by saver"]) expect(await saver().getTuple(thread(id))).toBeUndefined();
    const { conversations } = await server.client.listConversations({ userId: "bob" });
    expect(conversations.map(({ title }) => title)).toEqual(["Bob's"]);
  });

  it("runs, prunes and deletes a thread whose id is a number", async () => {
    await graphOf(saver()).invoke(say("a"), thread(7));
    await saver().prune([7]);
    expect(await all(saver().list(thread(7)))).toHaveLength(1);
    await saver().deleteThread(7);
    expect(await saver().getTuple(thread(7))).toBeUndefined();
  });

  it("replays a delta channel, also after a prune", async () => {
    const log = new DeltaChannel((state = [], writes) => state.concat(...writes), { snapshotFrequency: 45 });
    const graph = () => graphOf(saver(), () => ({ log: ["node"] }), Annotation.Root({ log: () => log }));
    const expected = [];
    for (let turn = 0; turn < 25; turn++) {
      expected.push(turn, "node");
      expect((await graph().invoke({ log: [turn] }, thread("delta"))).log).toEqual(expected);
    }
    await saver().prune(["delta"]);
    expect((await graph().getState(thread("delta"))).values.log).toEqual(expected);
    expect((await all(saver().list(thread("delta")))).length).toBeLessThan(12);
  });
});

describe("storage", () => {
  const text = (turn: number) => `${turn} ${"word ".repeat(200)}`;
  const shapes = {
    "a plain chat": graphOf,
    "a window": (checkpointer) =>
      graphOf(checkpointer, ({ messages }) => ({
        messages: [
          ...messages.slice(0, -5).map(({ id }) => new RemoveMessage({ id })),
          new AIMessage(text(0)),
        ],
      })),
    "a subgraph that is sent the whole state": (checkpointer) =>
      new StateGraph(MessagesAnnotation)
        .addNode("inner", graphOf(undefined))
        .addConditionalEdges(START, (state) => new Send("inner", state))
        .compile({ checkpointer }),
  };

  it.for(Object.keys(shapes))("grows by the same bytes in each turn of %s", async (id) => {
    const graph = shapes[id](saver());
    const sizes = [0];
    for (let turn = 1; turn <= 12; turn++) {
      await graph.invoke(say(text(turn)), { ...thread(id), durability: "sync" });
      if (turn % 4 === 0) sizes.push((await stored(id)).length);
    }
    expect(sizes[3] - sizes[2]).toBeLessThan(1.1 * sizes[1]);
  });

  it("reads a list with a gap in every turn in a bounded number of calls", async () => {
    const graph = graphOf(saver());
    for (let turn = 0; turn < 12; turn++) {
      const { messages } = await graph.invoke(say(`q${turn}`), thread("gaps"));
      await graph.updateState(thread("gaps"), { messages: [new RemoveMessage({ id: messages.at(-2).id })] });
    }
    const getChain = vi.fn(server.client.getChain);
    const { checkpoint } = await saver({ client: { ...server.client, getChain } }).getTuple(thread("gaps"));
    expect(texts(checkpoint.channel_values)).toEqual(Array.from({ length: 12 }, (_, turn) => `re: q${turn}`));
    expect(getChain.mock.calls.length).toBeLessThan(8);
  });

  it("stores a task of more writes than a request takes documents", async () => {
    await graphOf(saver()).invoke(say("a"), thread("wide"));
    const { config } = await saver().getTuple(thread("wide"));
    const writes = Array.from({ length: 1500 }, (_, index) => ["n", index]);
    await saver().putWrites(config, writes, "a/task%2F");
    await saver().putWrites(config, [["n", "a second attempt"]], "a/task%2F");
    expect((await saver().getTuple(config)).pendingWrites).toEqual(
      writes.map((each) => ["a/task%2F", ...each]),
    );
  });
});

describe("messages", () => {
  const fields = (message) => Object.entries(message).filter(([name]) => !name.startsWith("lc_"));

  it("come back as they were, whatever they hold", async () => {
    const png = Buffer.alloc(70_000, 7).toString("base64");
    const messages = [
      new SystemMessage({ id: "\n", content: "a lone \ud800 half", name: "$rules" }),
      new HumanMessage({
        id: "h",
        content: [
          { type: "text", text: "look", cache_control: { $: ["text", 0] } },
          { type: "image_url", image_url: { url: `data:image/png;base64,${png}` } },
          { type: "audio", data: Uint8Array.of(1, 2), mimeType: "audio/wav" },
          { type: "file", url: "https://example.com/a.pdf" },
          { type: "new_kind", value: 1 },
        ],
      }),
      new AIMessage({
        id: "a",
        content: [{ type: "thinking", thinking: "hm", signature: "sig" }],
        tool_calls: [
          { id: "c", name: "find", args: { n: 1.5 } },
          { name: "without_id", args: {} },
        ],
        invalid_tool_calls: [{ name: "find", args: "{", error: "bad" }],
      }),
      new ToolMessage({
        id: "t",
        tool_call_id: "c",
        content: "{}",
        artifact: new Map([["k", new Set([1])]]),
      }),
      new ToolMessage({ id: "o", tool_call_id: "no such call", content: "orphan", status: "error" }),
      new ChatMessage({ id: "g", role: "critic", content: "stays in the value" }),
      new HumanMessage({
        id: "e",
        content: "",
        additional_kwargs: { source: { ...new Document({ pageContent: "p" }) } },
      }),
    ];
    await graphOf(saver()).updateState(thread("shapes"), { messages });
    expect((await stateOf("shapes")).messages.map(fields)).toEqual(messages.map(fields));

    await graphOf(saver()).invoke(say("more"), thread("shapes"));
    expect((await tree("shapes")).map(({ parts }) => parts.map(({ kind }) => kind.case).join())).toEqual([
      ...["text", "text,media,media,media", "reasoning,toolCall,toolCall", "toolResult", "text", ""],
      ...["text", "text"],
    ]);
  });

  /** Unlike LangGraph's own reducer, it gives no ids and leaves chunks as they are. */
  const state = Annotation.Root({
    messages: Annotation({ reducer: (a, b) => a.concat(b), default: () => [] }),
  });

  it("that a node adds up from chunks are typed like any other", async () => {
    const tool_call_chunks = [{ id: "c", name: "find", args: '{"n": 1}' }];
    const last = new AIMessageChunk({ content: "look", tool_call_chunks, usage_metadata: USAGE });
    const answer = new AIMessageChunk({ id: "a", content: "Let me " }).concat(last);
    const graph = (messages) => graphOf(saver(), () => ({ messages }), state);
    await graph([answer]).invoke({ messages: [new HumanMessage("a")] }, thread("chunks"));
    const { messages } = await graph([]).invoke({ messages: [new HumanMessage("b")] }, thread("chunks"));
    expect(fields(messages[1])).toEqual(fields(answer));
    const typed = await tree("chunks");
    expect(typed.map(textOf)).toEqual(["a", "Let me look", "b"]);
    expect([typed[1].parts[1].kind.value.arguments, typed[1].usage.inputTokens]).toEqual(['{"n":1}', 10n]);
  });

  it("without ids are each on the chain, even when they repeat", async () => {
    const turn = () =>
      graphOf(saver(), () => ({ messages: [new AIMessage("ok")] }), state).invoke(
        { messages: [new HumanMessage("yes")] },
        thread("no ids"),
      );
    for (let count = 0; count < 3; count++) await turn();
    expect((await tree("no ids")).map(textOf)).toEqual(["yes", "ok", "yes", "ok", "yes", "ok"]);
    expect(await chain("no ids")).toHaveLength(6);
  });

  it("that a node changes in place are stored again", async () => {
    await graphOf(saver()).invoke(say("draft"), thread("in place"));
    await graphOf(saver(), ({ messages }) => {
      messages[0].content = "final";
      return { messages: [messages[0]] };
    }).invoke(say("fix it"), thread("in place"));
    expect(texts(await stateOf("in place"))).toEqual(["final", "re: draft", "fix it"]);
  });
});

describe("another writer", () => {
  it("can take turns on a thread, or run at once, which forks it", async () => {
    const graphs = [graphOf(saver()), graphOf(saver())];
    for (const turn of [0, 1, 2, 3]) await graphs[turn % 2].invoke(say(`${turn}`), thread("shared"));
    const before = texts(await stateOf("shared"));
    expect((await tree("shared")).map(textOf)).toEqual(before);

    const { config } = await graphs[0].getState(thread("shared"));
    await Promise.all(graphs.map((graph, index) => graph.invoke(say(`tab ${index}`), config)));
    const ends = (await all(graphs[0].getStateHistory(thread("shared"))))
      .map(({ values }) => texts({ messages: [], ...values }))
      .filter(({ length }) => length === 10);
    expect(ends.sort()).toEqual([0, 1].map((index) => [...before, `tab ${index}`, `re: tab ${index}`]));
    const { messages } = await graphs[1].invoke(say("on"), thread("shared"));
    expect((await chain("shared")).map(textOf)).toEqual(texts({ messages }));
    expect(await tree("shared")).toHaveLength(14);
  });

  const removals = {
    "delete a thread": (id) => saver().deleteThread(id),
    "erase a thread and its documents": async (conversationId) => {
      await server.client.replaceMessages({ conversationId, erase: true });
      await server.client.documents({ conversationId }).write([{ deletePrefix: "" }]);
    },
  };

  it.for(Object.keys(removals))("can %s, which then starts afresh", async (id) => {
    const graph = graphOf(saver());
    const first = { messages: [{ role: "user", content: "a", id: "same" }] };
    await graph.invoke(first, thread(id));
    await removals[id](id);
    await graph.invoke(first, thread(id));
    expect(texts(await stateOf(id))).toEqual(["a", "re: a"]);
  });

  it("in Python has threads that are refused, and left out of a list of all", async () => {
    await server.client
      .documents({ conversationId: "python's" })
      .put("langgraph/c//1", "", { metadataJson: '{"type":"msgpack","language":"python"}' });
    await expect(graphOf(saver()).invoke(say("a"), thread("python's"))).rejects.toThrow("another language");
    await expect(saver().prune(["python's"])).rejects.toThrow("another language");
    expect(await tree("python's")).toEqual([]);
    expect(await all(saver().list({}, { filter: { step: "none" } }))).toEqual([]);
  });

  it("can redact a message: the graph sees that, and a prune removes the copies", async () => {
    const graph = graphOf(saver(), () => ({ messages: [new AIMessage("noted")] }));
    const { messages } = await graph.invoke(say("card 4111"), thread("redact"));
    const [question, answer] = await chain("redact");
    expect(question.groupId).toBe(messages[0].id);
    await server.client.conversation("redact").redactMessage(question.id, "card [removed]");
    await server.client.conversation("redact").redactMessage(answer.id);

    const after = await graph.invoke(say("next"), thread("redact"));
    expect(texts(after)).toEqual(["card [removed]", "next", "noted"]);
    expect(after.messages[0].id).toBe(messages[0].id);
    expect(await stored("redact")).toContain("4111");
    await saver().prune(["redact"]);
    expect(await stored("redact")).not.toContain("card 4111");
    expect(await all(saver().list(thread("redact")))).toHaveLength(1);
    expect(texts(await stateOf("redact"))).toEqual(texts(after));
  });

  it("can redact during a run, which does not store the old text again", async () => {
    const graph = graphOf(saver(), async () => {
      await server.client.conversation("during").redactMessage((await chain("during"))[0].id, "[removed]");
      await graph.getState(thread("during"));
      return { messages: [new AIMessage("noted")] };
    });
    await graph.invoke(say("card 4111"), { ...thread("during"), durability: "sync" });
    expect((await tree("during")).map(textOf)).toEqual(["[removed]", "noted"]);
  });

  it("can edit a message, which the graph can change back", async () => {
    const graph = agent(saver());
    const { messages } = await graph.invoke(say("weather now"), thread("edit"));
    const [question, call, result] = await chain("edit");
    await server.client
      .conversation("edit")
      .updateMessage(question.id, { parts: userMessage("weather then").parts });
    for (const { id } of [call, result]) await server.client.conversation("edit").redactMessage(id);
    expect((await graph.getState(thread("edit"))).values.messages).toMatchObject([
      { id: messages[0].id, content: "weather then" },
      { tool_calls: [{ id: "call-1", name: "weather", args: {} }] },
      { tool_call_id: "call-1", content: "" },
      { content: "re: 3 °C" },
    ]);
    await graph.updateState(thread("edit"), { messages: [messages[0]] });
    expect(texts(await stateOf("edit"))[0]).toBe("weather now");
  });

  it("that erases the messages alone makes the thread fail, and say why", async () => {
    await graphOf(saver()).invoke(say("a"), thread("erased"));
    await server.client.replaceMessages({ conversationId: "erased", erase: true });
    await expect(stateOf("erased")).rejects.toThrow(/were erased.*Delete the thread/);
  });
});

it("runs the snippet of docs/langgraph.md, which prints what its comment says", async () => {
  const [, source] = /```ts\n(.*?)```/s.exec(readFileSync(`${projectRoot}docs/langgraph.md`, "utf8"));
  const modules = {
    "@langchain/langgraph": { MessagesAnnotation, START, StateGraph },
    "turnstore/langgraph": { TurnstoreSaver, TurnstoreStore },
    "turnstore/node": turnstore,
  };
  const program = source
    .replace(/import (.*) from (".*")/g, "const $1 = modules[$2]")
    .replace("http://127.0.0.1:7420", server.url);
  const log = vi.fn();
  const run = (async () => {}).constructor("modules", "model", "console", `${program}await client.close();`);
  await run(modules, fakeModel().respond(new AIMessage("Hi")), { log });
  expect(log.mock.calls).toEqual([[/\/\/ (.*)\n$/.exec(source)[1]]]);
});
