import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { createInitialState, OpenRouter, tool } from "@openrouter/agent";
import { OpenRouterCore } from "@openrouter/sdk/core.js";
import { callModel } from "@openrouter/sdk/funcs/call-model.js";
import fc from "fast-check";
import { describe, expect, it, onTestFinished } from "vitest";
import { z } from "zod";
import { ask } from "../../examples/frameworks/openrouter.js";
import { assistantMessage, Format, textOf, userMessage } from "../../src/client/index.js";
import { TurnstoreStateAccessor } from "../../src/integrations/openrouter/index.js";
import { swapCase } from "../../src/integrations/openrouter/items.js";
import { useRestartableServer } from "./server.js";

const server = useRestartableServer();
const accessorFor = (conversationId) => new TurnstoreStateAccessor({ client: server.client, conversationId });

function inMemory() {
  let saved = null;
  return {
    load: async () => structuredClone(saved),
    save: async (state) => {
      saved = structuredClone(state);
    },
  };
}

/** A Responses endpoint that gives each list of output items in turn, and an error for each "fail". */
async function mockEndpoint(script) {
  const requests = [];
  const http = createServer(async (request, response) => {
    const output = script[requests.push(await json(request)) - 1];
    if (output === "fail") {
      response.writeHead(400, { "content-type": "application/json" });
      return response.end(JSON.stringify({ error: { code: 400, message: "The model failed" } }));
    }
    const unset = "error incomplete_details instructions metadata temperature top_p completed_at";
    const body = {
      ...Object.fromEntries(
        `${unset} frequency_penalty presence_penalty`.split(" ").map((key) => [key, null]),
      ),
      id: `resp_${requests.length}`,
      object: "response",
      created_at: 1,
      model: "mock",
      status: "completed",
      parallel_tool_calls: true,
      tool_choice: "auto",
      tools: [],
      output,
    };
    response.writeHead(200, { "content-type": "text/event-stream" });
    response.end(
      `data: ${JSON.stringify({ type: "response.completed", sequence_number: 0, response: body })}\n\n`,
    );
  }).listen(0, "127.0.0.1");
  await once(http, "listening");
  onTestFinished(() => void http.close());
  const options = { apiKey: "none", serverURL: `http://127.0.0.1:${http.address().port}` };
  return { requests, options, openrouter: new OpenRouter(options), model: "mock", tools: [weather()] };
}

const weather = (options = {}) =>
  tool({
    name: "weather",
    inputSchema: z.object({ city: z.string() }),
    execute: async ({ city }) => ({ city, degrees_celsius: 3 }),
    ...options,
  });
const call = (id, city = "Oslo") => ({
  type: "function_call",
  id: `fc_${id}`,
  call_id: id,
  name: "weather",
  arguments: JSON.stringify({ city }),
  status: "completed",
});
const citation = {
  type: "url_citation",
  url: "https://example.com",
  title: "Yr",
  start_index: 0,
  end_index: 4,
};
const answer = (text) => ({
  type: "message",
  id: `msg_${text}`,
  role: "assistant",
  status: "completed",
  content: [{ type: "output_text", text, annotations: [citation] }],
});
const reasoning = {
  type: "reasoning",
  id: "rs_1",
  summary: [{ type: "summary_text", text: "Look it up." }],
  encrypted_content: "gAAA",
  format: "openai-responses-v1",
};
const user = (content) => ({ role: "user", content });
const stateOf = (messages, fields = {}) => ({ ...createInitialState(), messages, ...fields });
const treeOf = async (conversationId) => (await server.client.listMessages({ conversationId })).messages;

const questions = ["Weather in Oslo?", "And in Bergen and Bodø?", "Thanks!"];
const threeTurns = [
  [reasoning, call("c1")],
  [answer("Cold.")],
  [call("c2", "Bergen"), call("c3", "Bodø")],
  [answer("Cold too.")],
  [answer("Any time.")],
];

describe("callModel", () => {
  it("of @openrouter/agent sends what it does from memory, with a restart between turns", async () => {
    const [expected, stored] = [await mockEndpoint(threeTurns), await mockEndpoint(threeTurns)];
    const state = inMemory();
    for (const input of questions) {
      const text = await expected.openrouter
        .callModel({ model: "mock", tools: [weather()], input, state })
        .getText();
      expect(await ask(server.client, stored, "trip", input)).toBe(text);
      await server.restart();
    }
    expect(stored.requests).toHaveLength(5);
    expect(stored.requests).toEqual(expected.requests);
    expect(await accessorFor("trip").load()).toEqual({
      ...(await state.load()),
      id: "trip",
      createdAt: expect.any(Number),
      updatedAt: expect.any(Number),
    });

    const tree = await treeOf("trip");
    expect(tree.map(({ parts }) => parts[0].kind.case).join(" ")).toBe(
      "text reasoning toolCall toolResult text text toolCall toolCall toolResult toolResult text text text",
    );
    const wire = await server.client.getChain({ conversationId: "trip", format: Format.OPENAI_RESPONSES });
    expect(JSON.parse(wire.json).input.slice(0, -1)).toEqual(stored.requests[4].input);
  });

  it("of @openrouter/sdk sends what it does from memory, with a restart between turns", async () => {
    const converse = async (accessor, pause) => {
      const { options, requests, tools } = await mockEndpoint(threeTurns);
      for (const question of questions) {
        const request = { model: "mock", tools, input: [user(question)], state: accessor() };
        await callModel(new OpenRouterCore(options), request).getText();
        await pause();
      }
      return requests;
    };
    const memory = inMemory();
    const requests = await converse(() => accessorFor("sdk"), server.restart);
    expect(requests).toHaveLength(5);
    expect(requests).toEqual(
      await converse(
        () => memory,
        () => {},
      ),
    );
  });

  it("goes on after an approval that came in another process", async () => {
    const { openrouter, requests } = await mockEndpoint([[call("c1")], [answer("Cold.")]]);
    const request = () => ({
      model: "mock",
      tools: [weather({ requireApproval: true })],
      state: accessorFor("ok"),
    });
    await openrouter.callModel({ ...request(), input: "Weather?" }).getResponse();
    expect(await accessorFor("ok").load()).toMatchObject({
      status: "awaiting_approval",
      pendingToolCalls: [{ id: "c1", arguments: { city: "Oslo" } }],
    });
    expect(await openrouter.callModel({ ...request(), input: [], approveToolCalls: ["c1"] }).getText()).toBe(
      "Cold.",
    );
    expect(requests[1].input.at(-1)).toMatchObject({ type: "function_call_output", call_id: "c1" });
    expect(await accessorFor("ok").load()).not.toHaveProperty("pendingToolCalls");
  });

  it.each([
    ["at once", ["fail", [answer("Cold.")]]],
    ["after a tool", [[call("c1")], "fail", [call("c2")], [answer("Cold.")]]],
  ])("stores a prompt once when the model fails %s and the turn is retried", async (id, script) => {
    const assistant = await mockEndpoint([...script, [answer("Still cold.")]]);
    await expect(ask(server.client, assistant, id, "Weather?")).rejects.toThrow("The model failed");
    await ask(server.client, assistant, id, "Weather?");
    expect((await treeOf(id)).map(textOf).filter(Boolean)).toEqual(["Weather?", "Cold."]);
    await ask(server.client, assistant, id, "Weather?");
    expect((await treeOf(id)).map(textOf).filter(Boolean)).toEqual([
      "Weather?",
      "Cold.",
      "Weather?",
      "Still cold.",
    ]);
  });

  it.each([
    ["redacted", "My card is [removed]", ["My card is [removed]", "Cold."]],
    ["deleted", undefined, ["Cold."]],
  ])("does not store again a prompt that was %s during its turn", async (how, replacement, texts) => {
    const id = `${how}-in-turn`;
    const assistant = await mockEndpoint([[call("c1")], [call("c2", "Bodø")], [answer("Cold.")]]);
    const execute = async ({ city }) => {
      const [prompt] = await treeOf(id);
      if (city === "Oslo") await server.client.conversation(id).redactMessage(prompt.id, replacement);
      return {};
    };
    await ask(server.client, { ...assistant, tools: [weather({ execute })] }, id, "My card is 4111");
    expect((await treeOf(id)).map(textOf).filter(Boolean)).toEqual(texts);
  });

  it("is interrupted from another process", async () => {
    const assistant = await mockEndpoint([[call("c1")], [call("c2")], [answer("Never asked for.")]]);
    const execute = async () => {
      const other = accessorFor("stopped");
      await other.save({ ...(await other.load()), interruptedBy: "ada" });
      return {};
    };
    await ask(server.client, { ...assistant, tools: [weather({ execute })] }, "stopped", "Weather?");
    expect(assistant.requests).toHaveLength(2);
    expect(await accessorFor("stopped").load()).toHaveProperty("partialResponse");
  });
});

describe("the accessor", () => {
  it("keeps the state under the caller's id, and a bare string as a user message", async () => {
    const accessor = accessorFor("mine");
    expect(await accessor.load()).toBeNull();
    const state = stateOf("Hello");
    await accessor.save(state);
    await accessor.save({ ...state, messages: ["Hello", "Hello", "Again"] });
    expect(await accessorFor("mine").load()).toEqual({
      ...state,
      id: "mine",
      messages: ["Hello", "Again"].map(user),
    });
    expect(await accessorFor(state.id).load()).toBeNull();
  });

  it("writes only what changed, in one commit", async () => {
    const state = stateOf([user("Hi")], { previousResponseId: "r1" });
    await accessorFor("diff").save(state);
    const { cursor } = await server.client.getChain({ conversationId: "diff" });
    await accessorFor("diff").save(state);
    const messages = [user("Hi"), answer("Hello.")];
    await accessorFor("diff").save({ ...state, messages, previousResponseId: undefined, updatedAt: 7 });
    const events = [];
    for await (const { frame } of server.client.subscribe({
      conversationId: "diff",
      cursor,
      stopWhenCaughtUp: true,
    })) {
      if (frame.case === "event") events.push(frame.value);
    }
    expect(events.map((event) => event.messages.map(textOf))).toEqual([["Hello."]]);
    expect(events[0].stateChanges.map(({ change }) => `${change.case} ${change.value.name}`)).toEqual([
      "deleteVariable openrouter.previousResponseId",
      "setVariable openrouter.updatedAt",
    ]);
  });

  it("keeps a repeated prompt whose turn had ended on a tool's output", async () => {
    const turn = [
      user("Go on"),
      swapCase(call("c1")),
      { type: "function_call_output", callId: "c1", output: "3" },
    ];
    await accessorFor("again").save(stateOf(turn, { status: "complete" }));
    await accessorFor("again").save(stateOf([...turn, user("Go on")]));
    expect((await accessorFor("again").load()).messages).toEqual([...turn, user("Go on")]);
  });

  it("forks when the history was edited, or another writer came between", async () => {
    const [mine, theirs] = [accessorFor("fork"), accessorFor("fork")];
    const start = [{ role: "system", content: "Be brief." }, user("Hi")];
    await mine.save(stateOf(start));
    await theirs.save(stateOf([...start, answer("Theirs.")]));
    await mine.save(stateOf([...start, answer("Mine.")]));
    expect((await theirs.load()).messages).toEqual([...start, answer("Mine.")]);
    await theirs.save(stateOf([start[0], user("Edited")]));
    expect((await mine.load()).messages).toEqual([start[0], user("Edited")]);
    expect((await treeOf("fork")).map(textOf)).toEqual(["Be brief.", "Hi", "Theirs.", "Mine.", "Edited"]);
  });

  it("writes the whole state again if its conversation went", async () => {
    const accessor = accessorFor("gone");
    const state = stateOf([user("Hi")]);
    await accessor.save(state);
    await server.client.deleteConversation({ conversationId: "gone" });
    const messages = [user("Hi"), answer("Hello.")];
    await accessor.save({ ...state, messages });
    expect(await accessorFor("gone").load()).toEqual({ ...state, id: "gone", messages });
  });

  it("carries on a long conversation that something else began", async () => {
    const texts = Array.from({ length: 2_100 }, (_, index) => `Message ${index}`);
    const messages = texts.map((text, index) => (index % 2 ? assistantMessage : userMessage)(text));
    await server.client.append({ conversationId: "long", messages });
    const accessor = accessorFor("long");
    const state = await accessor.load();
    expect(state.messages.map((item) => /Message \d+/.exec(JSON.stringify(item))[0])).toEqual(texts);
    await accessor.save({ ...state, messages: [...state.messages, "More"] });
    const { messages: newest, chainLength } = await server.client.getChain({
      conversationId: "long",
      limit: 1,
    });
    expect([textOf(newest[0]), chainLength]).toEqual(["More", 2_101]);
  });

  it("gives back every key as it was, whatever its case", () => {
    const key = fc.oneof(fc.stringMatching(/^[a-cA-C_1]{0,6}$/), fc.constantFrom("content", "__proto__"));
    const item = fc.object({ key, maxDepth: 3 });
    fc.assert(
      fc.property(item, (value) => JSON.stringify(swapCase(swapCase(value))) === JSON.stringify(value)),
      { seed: 8, numRuns: 500 },
    );
  });
});

it("does not load what another client has redacted since its last load or save", async () => {
  const accessor = accessorFor("redacted");
  await accessor.save({ ...createInitialState(), messages: ["My card is 4111."] });
  const [{ id }] = (await server.client.getChain({ conversationId: "redacted" })).messages;
  for (const content of ["My card is [removed].", "Gone."]) {
    await server.client.conversation("redacted").redactMessage(id, content);
    expect((await accessor.load()).messages).toMatchObject([{ role: "user", content }]);
  }
});
