import { Agent, MemorySession, RunState, run, setTracingDisabled, tool } from "@openai/agents";
import { assistantMessage as answer, functionCall, ScriptedModel } from "@openai/agents-core/testing";
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { z } from "zod";
import { ask } from "../../examples/frameworks/openai-agents.js";
import {
  assistantMessage,
  ErrorReason,
  Format,
  Role,
  textOf,
  toolCall,
  toolResult,
  userMessage,
} from "../../src/client/index.js";
import { TurnstoreSession } from "../../src/integrations/openai-agents/index.js";
import { useRestartableServer } from "./server.js";

setTracingDisabled(true);
const server = useRestartableServer();
const sessionFor = (sessionId, create?) => new TurnstoreSession({ client: server.client, sessionId, create });

const weather = (options = {}) =>
  tool({
    name: "weather",
    description: "The weather in a city",
    parameters: z.object({ city: z.string() }),
    execute: ({ city }) => `3 °C in ${city}`,
    ...options,
  });
const agentOn = (model, tools = [weather()]) => new Agent({ name: "guide", model, tools });
const inputsOf = (model) => model.calls.map(({ request }) => JSON.stringify(request.input));

const user = (content) => ({ type: "message", role: "user", content });
const call = (callId, city = "Oslo") => functionCall("weather", { city }, { callId });
const result = (callId, output: unknown = "3 °C") => ({
  type: "function_call_result",
  name: "weather",
  callId,
  status: "completed",
  output,
});
const reasoning = {
  type: "reasoning",
  id: "rs_1",
  content: [{ type: "input_text", text: "Look it up." }],
  providerData: { encryptedContent: "x".repeat(100_000) },
};

describe("an agent", () => {
  const questions = ["Weather in Oslo?", "And in Bergen and Bodø?", "Thanks!"];
  const script = () =>
    new ScriptedModel([
      [reasoning, functionCall("weather", { city: "Oslo" }, { callId: "c1", id: "fc_1" })],
      [answer("Cold.", { id: "msg_1", phase: "final_answer", providerData: { annotations: [] } })],
      [answer("One moment."), call("c2", "Bergen"), call("c3", "Bodø")],
      [answer("Cold too.")],
      [answer("Any time.")],
    ]);

  it("gives the model what MemorySession does, with a restart between turns", async () => {
    const [inMemory, stored] = [script(), script()];
    const session = new MemorySession();
    for (const question of questions) {
      const expected = await run(agentOn(inMemory), question, { session });
      expect(await ask(server.client, agentOn(stored), "trip", question)).toBe(expected.finalOutput);
      await server.restart();
    }
    expect(inputsOf(stored)).toHaveLength(5);
    expect(inputsOf(stored)).toEqual(inputsOf(inMemory));

    const conversationId = "trip";
    const { exchanges } = await server.client.listExchanges({ conversationId });
    expect(exchanges.map((exchange) => textOf(exchange.userMessage))).toEqual(questions);
    const chat = await server.client.getContext({ conversationId, format: Format.OPENAI_CHAT });
    expect(JSON.parse(chat.json).messages.slice(0, 4)).toMatchObject([
      { role: "user", content: "Weather in Oslo?" },
      { role: "assistant", tool_calls: [{ id: "c1", function: { arguments: '{"city":"Oslo"}' } }] },
      { role: "tool", tool_call_id: "c1", content: "3 °C in Oslo" },
      { role: "assistant", content: "Cold." },
    ]);
    const responses = await server.client.getContext({ conversationId, format: Format.OPENAI_RESPONSES });
    expect(responses.json).not.toMatch(/providerData|callId|openaiAgents/);
  });

  it("goes on after an approval that came in another process", async () => {
    const converse = async (session, pause) => {
      const model = new ScriptedModel([[call("c1")], [answer("Cold.")], [answer("Any time.")]]);
      const agent = agentOn(model, [weather({ needsApproval: true })]);
      const paused = await run(agent, "Weather?", { session: session() });
      await pause();
      const state = await RunState.fromString(agent, paused.state.toString());
      state.approve(state.getInterruptions()[0]);
      await run(agent, state, { session: session() });
      await run(agent, "Thanks!", { session: session() });
      return inputsOf(model);
    };
    const memory = new MemorySession({ sessionId: "approval" });
    const expected = await converse(
      () => memory,
      () => {},
    );
    expect(await converse(() => sessionFor("approval"), server.restart)).toEqual(expected);
    expect(await sessionFor("approval").getItems()).toEqual(await memory.getItems());
  });

  it("goes on from a compaction, and what was compacted stays in the tree", async () => {
    const compaction = { type: "compaction", id: "cmp_1", encrypted_content: "gAAA" };
    const converse = async (session) => {
      const model = new ScriptedModel([[answer("One.")], [compaction, answer("Two.")], [answer("Three.")]]);
      for (const question of questions) await run(agentOn(model), question, { session });
      return { inputs: inputsOf(model), items: await session.getItems() };
    };
    const stored = await converse(sessionFor("compacted"));
    expect(stored).toEqual(await converse(new MemorySession()));
    expect(stored.items[0]).toEqual(compaction);
    const { messages } = await server.client.listMessages({ conversationId: "compacted" });
    expect(messages.map(textOf)).toContain("One.");
  });
});

describe("items", () => {
  it("come back exactly, and their content is typed", async () => {
    const png = "data:image/png;base64,iVBORw==";
    const items = [
      { role: "system", content: "Be brief." },
      user([
        { type: "input_text", text: "a\u0000b", providerData: JSON.parse('{"__proto__":{"x":1}}') },
        { type: "input_image", image: png, detail: "low" },
        { type: "input_image", image: "https://example.com/a.png" },
        { type: "input_image", image: "data:image/png;base64,iVBORw" },
        { type: "input_file", file: { id: "file-1" }, filename: "a.pdf" },
        { type: "audio", audio: "AAEC", format: "wav", transcript: null },
        { type: "a_block_of_tomorrow", size: 1 },
      ]),
      { ...reasoning, rawContent: [{ type: "reasoning_text", text: "Hm." }] },
      { type: "reasoning", content: [] },
      { ...call("c1"), arguments: '{"id":9007199254740993', namespace: "geo" },
      result("c1", { type: "image", image: { data: new Uint8Array([0, 255]), mediaType: "image/gif" } }),
      call("c1"),
      result("c1", [{ type: "input_text", text: "" }]),
      { type: "hosted_tool_call", name: "web_search", providerData: { bytes: new Uint8Array([7]) } },
      { role: "assistant", status: "incomplete", content: [{ type: "refusal", refusal: "No." }] },
    ];
    const before = structuredClone(items);
    await sessionFor("exact").addItems(items);
    expect(items).toEqual(before);
    const read = await sessionFor("exact").getItems();
    expect(read).toEqual(items);
    expect(JSON.stringify(read)).toBe(JSON.stringify(items));

    const { messages } = await server.client.getChain({ conversationId: "exact" });
    expect(messages.map(({ parts }) => parts.map(({ kind }) => kind.case).join())).toEqual([
      "text",
      "text,media,media,media,media,media",
      "reasoning,reasoning",
      "",
      "toolCall",
      "toolResult",
      "toolCall",
      "toolResult",
      "opaque",
      "text",
    ]);
    expect(messages[1].parts[1].kind.value).toMatchObject({
      mediaType: "image/png",
      source: { case: "data" },
    });
    expect(messages[9].providerFields.json).not.toContain("No.");
  });

  it("are read across pages", async () => {
    const items = Array.from({ length: 8 }, (_, index) => user(String(index).repeat(1 << 20)));
    const session = sessionFor("long");
    await session.addItems(items);
    expect(await session.getItems()).toEqual(items);
    expect(await session.getItems(5)).toEqual(items.slice(3));
  });

  it("are made of what another writer stored, and popped one at a time", async () => {
    const reply = assistantMessage(["Looking.", toolCall("c1", "weather"), toolCall("c2", "clock")]);
    const messages = [userMessage("Hi"), reply, toolResult("c1", { celsius: 3 })];
    await server.client.append({ conversationId: "foreign", messages });
    const session = sessionFor("foreign");
    const items = await session.getItems();
    expect(items).toMatchObject([
      { role: "user", content: [{ type: "input_text", text: "Hi" }] },
      { role: "assistant", content: [{ type: "output_text", text: "Looking." }] },
      { type: "function_call", callId: "c1", name: "weather", arguments: "{}" },
      { type: "function_call", callId: "c2", name: "clock" },
      result("c1", '{"celsius":3}'),
    ]);
    expect([await session.popItem(), await session.popItem()]).toEqual([items[4], items[3]]);
    expect(await session.getItems()).toEqual(items.slice(0, 3));
  });

  it("are refused together when one is a result without a call", async () => {
    const session = sessionFor("orphan");
    await expect(session.addItems([user("Hi"), result("c9")])).rejects.toMatchObject({
      reason: ErrorReason.ORPHAN_TOOL_RESULT,
    });
    expect(await session.getItems()).toEqual([]);
  });
});

describe("a session", () => {
  it("behaves as MemorySession does, whatever is done to it", async () => {
    const items = fc.array(fc.constantFrom([user("a")], [user("b")], [call("c1"), result("c1")]), {
      maxLength: 2,
    });
    const some = items.map((groups) => groups.flat());
    const transaction = fc.oneof(
      fc.record({ type: fc.constant("append_items"), items: some }),
      fc.record({ type: fc.constant("replace_suffix"), expectedSuffix: some, replacement: some }),
    );
    const operation = fc.record({ operationId: fc.constantFrom("1", "2", "3"), transaction });
    const mutations = [{ type: "replace_function_call", callId: "c1", replacement: call("c1", "Bodø") }];
    const steps = fc.oneof(
      some.map((added) => [["addItems", added]]),
      fc.integer({ min: -1, max: 3 }).map((limit) => [["getItems", limit]]),
      fc.constantFrom([["popItem"]], [["clearSession"]], [["applyHistoryMutations", { mutations }]]),
      operation.map((args) => Array(2).fill(["applyHistoryTransaction", args])),
      operation.map((args) => [["applyHistoryTransaction", args]]),
    );
    const outcome = async (session, [method, argument]) => ({
      returned: await session[method](structuredClone(argument)).catch(() => "refused"),
      items: await session.getItems(),
    });
    const property = fc.asyncProperty(fc.array(steps, { minLength: 6, maxLength: 10 }), async (plan) => {
      const [memory, stored] = [new MemorySession(), sessionFor(undefined)];
      for (const step of plan.flat())
        expect(await outcome(stored, step)).toEqual(await outcome(memory, step));
    });
    await fc.assert(property, { seed: 8, numRuns: 20 });
  });

  it("applies a transaction once, across a restart, and again after it is cleared", async () => {
    const transaction = { type: "replace_suffix", expectedSuffix: [user("a")], replacement: [user("b")] };
    const apply = (changed = {}) =>
      sessionFor("once").applyHistoryTransaction({
        operationId: "op",
        transaction: { ...transaction, ...changed },
      });
    await sessionFor("once").addItems([user("a")]);
    await Promise.all([apply(), apply()]);
    await sessionFor("once").addItems([user("a")]);
    await server.restart();
    await apply();
    await expect(apply({ replacement: [] })).rejects.toMatchObject({ reason: ErrorReason.REQUEST_ID_REUSED });
    expect(await sessionFor("once").getItems()).toEqual([user("b"), user("a")]);

    await sessionFor("once").clearSession();
    await expect(apply()).rejects.toThrow("expectedSuffix");
    await sessionFor("once").addItems([user("a")]);
    await apply();
    expect(await sessionFor("once").getItems()).toEqual([user("b")]);
  });

  it("gives each of many who pop at once an item of their own", async () => {
    await sessionFor("pops").addItems(["a", "b", "c"].map(user));
    const popped = await Promise.all([1, 2, 3, 4].map(() => sessionFor("pops").popItem()));
    expect(popped.map((item) => item?.content).sort()).toEqual(["a", "b", "c", undefined]);
  });

  it("erases popped items too when it is cleared, and keeps its settings", async () => {
    const session = sessionFor("erased", { userId: "ada" });
    await session.addItems([user("secret"), user("popped secret")]);
    await session.popItem();
    await session.clearSession();
    await session.addItems([user("new")]);
    const { messages } = await server.client.listMessages({ conversationId: "erased" });
    expect(messages.map((message) => [message.role, textOf(message)])).toEqual([[Role.USER, "new"]]);
    const { conversation } = await server.client.getConversation({ conversationId: "erased" });
    expect(conversation.userId).toBe("ada");
  });
});
