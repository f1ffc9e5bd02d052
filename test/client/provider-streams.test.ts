import { Readable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { ConverseStreamCommand } from "@aws-sdk/client-bedrock-runtime";
import { createConnectTransport } from "@connectrpc/connect-web";
import { describe, expect, test } from "vitest";
import {
  ErrorReason,
  Format,
  IfBusy,
  MessageStatus,
  Role,
  textOf,
  userMessage,
} from "../../src/client/node.js";
import {
  block,
  chatChunk,
  lines,
  messageEnd,
  messageStart,
  sample,
  textDelta,
} from "../formats/streams/samples.js";
import { contentOf, sseOf } from "../formats/streams/support.js";
import { bedrockFrame, mockProvider } from "../support/providers.js";
import { collect, failure, freshId, until, useServer, ways } from "./support.js";

const shared = useServer();
const chainOf = async (conversationId) => (await shared.direct.getChain({ conversationId })).messages;

/** Plays events in pieces that split lines and characters. With `hang`, it then stays silent. */
const playing = ({ format, events }, hang = false) =>
  mockProvider(async (response) => {
    const binary = format === Format.BEDROCK;
    response.setHeader("content-type", binary ? "application/vnd.amazon.eventstream" : "text/event-stream");
    const bytes = binary ? Buffer.concat(events.map(bedrockFrame)) : Buffer.from(sseOf(events));
    for (let at = 0; at < bytes.length; at += 301) {
      response.write(bytes.subarray(at, at + 301));
      await sleep(1);
    }
    if (!hang) response.end();
  });

async function appendedWhole({ format, whole }) {
  const conversationId = freshId();
  await shared.direct.append({
    conversationId,
    provider: { format, json: JSON.stringify(["Hi", whole].map(asEntry(format))) },
  });
  return contentOf(await chainOf(conversationId));
}

const asEntry = (format) => (entry) => {
  if (typeof entry !== "string") return entry;
  if (format === Format.GEMINI) return { role: "user", parts: [{ text: entry }] };
  return { role: "user", content: format === Format.BEDROCK ? [{ text: entry }] : entry };
};

const model = { model: "test" };
const [CHAT, RESPONSES, ANTHROPIC] = ["chat: interleaved", "responses: reasoning", "anthropic: thinking"];
const post = ({ url }) => fetch(url, { method: "POST" });

describe.each([
  [
    "openai's chat stream",
    CHAT,
    ({ openai }, body) => openai.chat.completions.create({ ...body, ...model, stream: true }),
  ],
  ["openai's chat helper", CHAT, ({ openai }, body) => openai.chat.completions.stream({ ...body, ...model })],
  [
    "openai's responses stream",
    RESPONSES,
    ({ openai }, body) => openai.responses.create({ ...body, ...model, stream: true }),
  ],
  [
    "openai's responses helper",
    RESPONSES,
    ({ openai }, body) => openai.responses.stream({ ...body, ...model }),
  ],
  [
    "Anthropic's stream",
    ANTHROPIC,
    ({ anthropic }, body) => anthropic.messages.create({ ...body, ...model, stream: true }),
  ],
  [
    "Anthropic's helper",
    ANTHROPIC,
    ({ anthropic }, body) => anthropic.messages.stream({ ...body, ...model }),
  ],
  [
    "Google's stream",
    "gemini: thoughts",
    ({ google }, body) => google.models.generateContentStream({ ...body, ...model }),
  ],
  [
    "Bedrock's stream",
    "bedrock: reasoning",
    ({ bedrock }, body) => bedrock.send(new ConverseStreamCommand({ ...body, modelId: "test" })),
  ],
  ["a fetch response", "chat: text", post],
  ["a Node stream", ANTHROPIC, async (provider) => Readable.fromWeb((await post(provider)).body)],
])("%s", (_, name, call) => {
  const stream = sample(name);
  const { format } = stream;

  test("is recorded by a turn as its whole response", async () => {
    const provider = await playing(stream);
    const id = freshId();
    const seen = [];
    const options = { format, stream: true, onEvent: (event) => seen.push(event) };
    const stored = await shared.direct.turn(id, "Hi", (body) => call(provider, body), options);
    const chain = await chainOf(id);
    expect(contentOf(chain)).toEqual(await appendedWhole(stream));
    expect(stored).toEqual(chain.slice(1));
    // The SDKs keep pings and [DONE] to themselves.
    expect(stream.events.length - seen.length).toBeLessThan(2);
  });

  test("is ended by a cancel while it is silent", async () => {
    const provider = await playing({ format, events: stream.events.slice(0, -2) }, true);
    const conversationId = freshId();
    const turn = failure(
      shared.direct.turn(conversationId, "Hi", (body) => call(provider, body), { format, stream: true }),
    );
    await until(async () => (await shared.head(conversationId).catch(() => {}))?.nextDeltaIndex > 0);
    await shared.direct.cancelRun({ conversationId });
    expect((await turn).reason).toBe(ErrorReason.RUN_CANCELLED);
    // Google's and AWS's SDKs offer no way to close a stream that is waiting.
    if (!/^(gemini|bedrock)/.test(name)) await until(() => provider.requests[0].closed);
    expect((await shared.head(conversationId)).status).toBe(MessageStatus.CANCELLED);
  });
});

test.each(ways)("over %s, a run calls the tools of a piped reply", async (_, create, port) => {
  const client = shared.connect({ url: shared.server[port] }, create);
  const { format, events } = sample(RESPONSES);
  const conversationId = freshId();
  await client.append({ conversationId, messages: [userMessage("Weather?")] });
  const results = await client.run({ conversationId }, async (run) => {
    const step = await run.reply((reply) => reply.pipe(events, { format }));
    return run.callTools(step, { weather: ({ city }) => `3 °C in ${city}` });
  });
  expect(results).toHaveLength(1);
  expect((await chainOf(conversationId)).map(({ role }) => Role[role]).join()).toBe(
    "USER,ASSISTANT,ASSISTANT,ASSISTANT,TOOL",
  );
});

test.each([
  [0, MessageStatus.COMPLETE],
  [3, MessageStatus.INTERRUPTED],
])(
  "a raw stream with no blank line at its end, less %i characters, ends with status %i",
  async (lost, status) => {
    const { format, events } = sample(ANTHROPIC);
    const text = sseOf(events).trimEnd();
    const reply = await shared.direct.startReply({ conversationId: freshId() });
    await reply.pipe(new Response(text.slice(0, text.length - lost)), { format });
    expect((await reply.finish()).status).toBe(status);
  },
);

test("a follower sees the reply grow, and then the messages that it became", async () => {
  const { format, events } = sample(RESPONSES);
  const conversationId = freshId();
  const reply = await shared.direct.startReply({ conversationId, messages: [userMessage("Hi")] });
  const view = shared.connect().follow(conversationId);
  collect(view);
  for (const [from, to, text] of [
    [0, 10, "Let me "],
    [10, -1, "Let me look."],
  ]) {
    await reply.pipe(events.slice(from, to), { format });
    await until(() => view.current.messages[1] && textOf(view.current.messages[1]) === text);
  }
  await reply.pipe(events.slice(-1), { format });
  await reply.finish();
  await until(() => view.current.messages.length === 4);
  expect(view.current.messages).toEqual(await chainOf(conversationId));
});

test("a turn whose call is refused stores nothing", async () => {
  const provider = await mockProvider((response) => response.writeHead(429).end('{"error":"slow down"}'));
  const conversationId = freshId();
  const options = { format: Format.ANTHROPIC, stream: true };
  for (const call of [
    () => post(provider),
    (body) => provider.anthropic.messages.stream({ ...body, ...model }),
  ]) {
    expect((await failure(shared.direct.turn(conversationId, "Hi", call, options))).message).toMatch(
      /429.*slow down/,
    );
  }
  expect((await failure(chainOf(conversationId))).reason).toBe(ErrorReason.CONVERSATION_NOT_FOUND);
});

test("a turn that finds the conversation busy ends the provider's call, or cancels the other", async () => {
  const stream = sample(CHAT);
  const provider = await playing({ ...stream, events: stream.events.slice(0, 2) }, true);
  const conversationId = freshId();
  const other = await shared.direct.startReply({ conversationId });
  const options = { format: stream.format, stream: true };
  const error = await failure(shared.direct.turn(conversationId, "Hi", () => post(provider), options));
  expect(error.reason).toBe(ErrorReason.RUN_IN_PROGRESS);
  await until(() => provider.requests[0].closed);
  await shared.direct.turn(conversationId, "Hi", () => stream.events, { ...options, ifBusy: IfBusy.CANCEL });
  await until(() => other.signal.aborted);
});

test("a turn's own signal cancels the reply, and a turn with no id only hands the events on", async () => {
  const { format, events } = sample(CHAT);
  const conversationId = freshId();
  const stop = new AbortController();
  const onEvent = (event) => event.includes("Looking") && stop.abort();
  await failure(
    shared.direct.turn(conversationId, "Hi", () => events, {
      format,
      stream: true,
      onEvent,
      signal: stop.signal,
    }),
  );
  const reply = await shared.head(conversationId);
  expect([reply.status, textOf(reply)]).toEqual([MessageStatus.CANCELLED, "Looking."]);

  const seen = [];
  const offline = shared.connect();
  await offline.close();
  expect(
    await offline.turn(null, "Hi", () => events, { format, stream: true, onEvent: (e) => seen.push(e) }),
  ).toEqual([]);
  expect(seen).toEqual(events);
});

describe("a stream that breaks", () => {
  const format = Format.OPENAI_CHAT;
  const begun = lines([chatChunk({ content: "Half" })]);

  test.each([
    ["is cut off", begun, "ended early"],
    [
      "has an error event",
      [...begun, '{"error":{"message":"overloaded"}}'],
      'failed: {"message":"overloaded"}',
    ],
    ["has a line that is not JSON", [...begun, "<html>"], "is not JSON"],
  ])("and %s throws, and is kept as interrupted", async (_, events, problem) => {
    const conversationId = freshId();
    const error = await failure(
      shared.direct.reply({ conversationId }, (reply) => reply.pipe(events, { format })),
    );
    expect(error.message).toContain(problem);
    const reply = await shared.head(conversationId);
    expect([reply.status, textOf(reply)]).toEqual([MessageStatus.INTERRUPTED, "Half"]);
  });

  test("gives its status to a writer that finishes it itself", async () => {
    const reply = await shared.direct.startReply({ conversationId: freshId() });
    await reply.pipe(begun, { format });
    expect((await reply.finish()).status).toBe(MessageStatus.INTERRUPTED);
  });
});

test.each([
  ["events with no format", (reply) => reply.pipe([chatChunk({})]), "format"],
  [
    "a whole response",
    (reply) => reply.pipe({ choices: [] }, { format: Format.OPENAI_CHAT }),
    "Ask the provider for a stream",
  ],
  [
    "text after events",
    (reply) => reply.pipe(["{}"], { format: Format.GEMINI }).then(() => reply.text("a")),
    "one or the other",
  ],
  [
    "events after text",
    async (reply) => reply.text("a") ?? reply.pipe(["{}"], { format: Format.GEMINI }),
    "one or the other",
  ],
])("piping %s is refused", async (_, produce, problem) => {
  expect((await failure(shared.direct.reply({ conversationId: freshId() }, produce))).message).toContain(
    problem,
  );
});

test("Anthropic's helper is recorded as it came, although it builds its message inside the first event", async () => {
  const blocks = block(0, { type: "text", text: "" }, textDelta("Once."));
  const events = [messageStart(), ...blocks, ...messageEnd("end_turn")];
  const { anthropic } = await mockProvider((response) =>
    response.setHeader("content-type", "text/event-stream").end(sseOf(lines(events))),
  );
  let helper: ReturnType<typeof anthropic.messages.stream>;
  const sent = [];
  // The helper reads all of the stream while the reply is being opened.
  const slowToOpen = (next) => async (call) => {
    if (call.method.name === "Append") await helper.done();
    sent.push(...(call.message.providerEvents?.events ?? []));
    return next(call);
  };
  const transport = createConnectTransport({ baseUrl: shared.server.url, interceptors: [slowToOpen] });
  const seen = [];
  const callModel = (body) => (helper = anthropic.messages.stream({ ...body, ...model }));
  const options = { format: Format.ANTHROPIC, stream: true, onEvent: (event) => seen.push(event) };
  await shared.connect({ transport }).turn(freshId(), "Hi", callModel, options);
  expect(sent).toEqual(lines(events));
  expect(seen).toEqual(events);
});

describe("the usage of a stopped stream", () => {
  const usageOf = async (conversationId) => (await shared.direct.getState({ conversationId })).usage;

  test.each([
    ["many events", Array(2_500).fill("a")],
    ["large events", Array(3).fill("a".repeat(300_000))],
  ])("counts when it comes after %s that were never stored", async (_, texts) => {
    const conversationId = freshId();
    // With no answer to its subscription, the writer learns of the cancel only when it writes.
    const blind = (next) => (call) => (call.stream ? new Promise(() => {}) : next(call));
    const transport = createConnectTransport({ baseUrl: shared.server.url, interceptors: [blind] });
    const reply = await shared.connect({ transport }).startReply({ conversationId });
    await shared.direct.cancelRun({ conversationId });
    const blocks = block(0, { type: "text", text: "" }, ...texts.map(textDelta));
    await reply.pipe([messageStart(), ...blocks, ...messageEnd("end_turn")], { format: Format.ANTHROPIC });
    expect((await failure(reply.finish())).reason).toBe(ErrorReason.RUN_CANCELLED);
    expect(await usageOf(conversationId)).toMatchObject({ cacheReadTokens: 5n, outputTokens: 30n });
  });

  test("counts when a second finish gives it", async () => {
    const conversationId = freshId();
    const reply = await shared.direct.startReply({ conversationId }, { batchMs: 3_600_000 });
    const write = (content) => reply.pipe([chatChunk({ content })], { format: Format.OPENAI_CHAT });
    await write("Stored");
    await reply.flush();
    await write("Not stored");
    await shared.direct.cancelRun({ conversationId });
    await failure(reply.finish());
    for (const _attempt of [1, 2]) await failure(reply.finish({ usage: { outputTokens: 7n } }));
    expect((await usageOf(conversationId)).outputTokens).toBe(7n);
  });

  test.each([
    ["had none", Format.OPENAI_CHAT, chatChunk({ content: "So far" })],
    ["had a part of it", Format.ANTHROPIC, messageStart()],
  ])("counts once after the writer's own signal, if the stream %s", async (_, format, event) => {
    const [conversationId, stop] = [freshId(), new AbortController()];
    const reply = await shared.direct.startReply({ conversationId }, { signal: stop.signal });
    await reply.pipe([event], { format });
    stop.abort();
    const usage = { inputTokens: 25n, outputTokens: 7n };
    for (const _attempt of [1, 2]) await failure(reply.finish({ usage }));
    expect(await usageOf(conversationId)).toMatchObject({
      ...usage,
      responses: 1,
      byModel: [{ model: expect.stringMatching(/-test$/) }],
    });
  });
});

const orphan = { type: "function_call_output", call_id: "none", output: "3 °C" };
test.each([
  [
    "two faults in one batch",
    Format.OPENAI_CHAT,
    [chatChunk({ content: "Half" }), chatChunk({ content: 1 }), "<html>"],
  ],
  [
    "a result that answers no call",
    Format.OPENAI_RESPONSES,
    [
      { type: "response.output_text.delta", output_index: 0, content_index: 0, delta: "Half" },
      { type: "response.completed", response: { status: "completed", output: [orphan] } },
    ],
  ],
])("a stream with %s is ended, and keeps its usage and what came before", async (_, format, events) => {
  const conversationId = freshId();
  const reply = await shared.direct.startReply({ conversationId }, { batchMs: 3_600_000 });
  // The next batch then waits for the finish, and so holds every event.
  await reply.pipe([""], { format });
  await reply.flush();
  await reply.pipe(events, { format });
  await failure(reply.finish({ usage: { outputTokens: 7n } }));
  const stored = await shared.head(conversationId);
  expect([stored.status, textOf(stored)]).toEqual([MessageStatus.INTERRUPTED, "Half"]);
  expect((await shared.direct.getState({ conversationId })).usage.outputTokens).toBe(7n);
});

test("openai's chat helper is recorded as it came, although it builds a legacy call inside a chunk", async () => {
  const stream = sample("chat: a legacy function call");
  const { openai } = await mockProvider((response) =>
    response.setHeader("content-type", "text/event-stream").end(sseOf(stream.events)),
  );
  const reply = await shared.direct.reply({ conversationId: freshId() }, (writer) => {
    const helper = openai.chat.completions.stream({ ...model, messages: [] });
    // The helper reads all of the stream while the first event is handled.
    return writer.pipe(helper, { format: stream.format, onEvent: () => helper.done() });
  });
  expect(reply.parts.map(({ kind }) => kind.value.arguments)).toEqual(["{}"]);
});
