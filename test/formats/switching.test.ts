import { modelMessageSchema } from "ai";
import { afterAll, beforeAll, expect, test } from "vitest";
import { Format, Target } from "../../src/common/api.js";
import { startTestServer, type TestServer } from "../../src/testing/index.js";
import { faultsOf } from "./checkers.js";
import { kindsOf, PNG } from "./support.js";

// Histories that one provider wrote and another must take, through a server.

const { OPENAI_CHAT: CHAT, OPENAI_RESPONSES: RESPONSES, ANTHROPIC, GEMINI, BEDROCK, AI_SDK } = Format;
const user = (content) => ({ role: "user", content });
const chatCall = { id: "c", type: "function", function: { name: "f", arguments: "{}" } };
const chatResult = { role: "tool", tool_call_id: "c", content: "r" };

let server: TestServer;
let made = 0;
beforeAll(async () => {
  server = await startTestServer();
});
afterAll(() => server.close());

/** Appends each value by itself. */
async function store(format, ...values) {
  const conversationId = `c${made++}`;
  const { client } = server;
  for (const value of values)
    await client.append({ conversationId, provider: { format, json: JSON.stringify(value) } });
  const parsed = (response) => ({
    ...response,
    ...JSON.parse(response.json),
    kinds: kindsOf(response.notes),
  });
  return {
    conversationId,
    chain: async (to = format) => parsed(await client.getChain({ conversationId, format: to })),
    async context(to = format, request: { target?: Target; [field: string]: unknown } = {}) {
      const context = parsed(await client.getContext({ conversationId, format: to, ...request }));
      expect(faultsOf(to, context, request.target)).toEqual([]);
      return context;
    },
  };
}

test.each([
  ["Anthropic", ANTHROPIC, (text) => text, "Q1|Q2|Rule|A"],
  ["Bedrock", BEDROCK, (text) => [{ text }], "Q1+Q2|Rule|A"],
])("for %s, a system message that got no reply moves to the next one", async (_, format, content, sent) => {
  const say = (role, text) => ({ role, content: content(text) });
  const history = [say("user", "Q1"), say("system", "Rule"), say("user", "Q2"), say("assistant", "A")];
  const { context, chain } = await store(format, history);
  const { messages, kinds } = await context();
  const textOf = ({ content }) =>
    Array.isArray(content) ? content.map(({ text }) => text).join("+") : content;
  expect(messages.map(textOf).join("|")).toBe(sent);
  expect(kinds).toContain("CONTENT_MOVED");
  expect((await chain()).messages).toEqual(history);
});

test("a system message that is carried past a cut does not stand between two user messages", async () => {
  const rule = { role: "system", content: "Rule" };
  const long = { role: "assistant", content: "word ".repeat(200) };
  const { conversationId, context } = await store(ANTHROPIC, [user("Q1"), rule, long, user("Q2")]);
  const [first] = (await server.client.getChain({ conversationId })).messages;
  const { messages } = await context(ANTHROPIC, { maxTokens: 100, pinnedMessageIds: [first?.id] });
  expect(messages).toEqual([user("Q1"), user("Q2"), rule]);
});

test.each([
  ["text/csv", ["text", "cachePoint", "document"]],
  ["application/pdf", ["text", "document", "cachePoint"]],
])("Bedrock's cache point beside a file of %s stands where it is taken", async (mediaType, keys) => {
  const file = { type: "file", mediaType, data: btoa("%PDF,a") };
  const { context } = await store(AI_SDK, user([{ type: "text", text: "Q" }, file]));
  const { messages } = await context(BEDROCK, { cacheBreakpoints: true });
  expect(messages[0].content.flatMap(Object.keys)).toEqual(keys);
});

test("a reply that is merged into one that had no content keeps its text", async () => {
  const calling = { role: "assistant", tool_calls: [chatCall] };
  const { context, chain } = await store(
    CHAT,
    "Q",
    calling,
    { role: "assistant", content: "Wait" },
    chatResult,
  );
  for (const { messages } of [await context(), await chain()])
    expect(messages[1]).toEqual({ ...calling, content: "Wait" });
});

test("Gemini's OpenAI endpoint gets a reply's text and calls in one message", async () => {
  const fromResponses = await store(RESPONSES, [
    user("Q"),
    { role: "assistant", content: "Wait" },
    { type: "function_call", call_id: "c", name: "f", arguments: "{}" },
    { type: "function_call_output", call_id: "c", output: "r" },
  ]);
  const fromChat = await store(CHAT, [
    user("Q"),
    { role: "assistant", content: "Wait", tool_calls: null },
    { role: "assistant", tool_calls: [chatCall] },
    chatResult,
  ]);
  for (const { context } of [fromResponses, fromChat]) {
    const { messages } = await context(CHAT, { target: Target.GEMINI_OPENAI });
    expect(messages).toMatchObject([user("Q"), { content: "Wait", tool_calls: [chatCall] }, chatResult]);
  }
});

test("Gemini gets no address that it cannot fetch", async () => {
  const image = { format: "png", source: { s3Location: { uri: "s3://bucket/a.png" } } };
  const fromBedrock = await store(BEDROCK, user([{ text: "Q" }, { image }]));
  const { contents, kinds } = await fromBedrock.context(GEMINI);
  expect([contents[0].parts, kinds]).toEqual([[{ text: "Q" }], ["MEDIA_LEFT_OUT"]]);

  const urls = [
    "https://example.com/a.png",
    "gs://bucket/a.png",
    "ms://a",
    "data:image/png;base64,iVBO\nRw==",
  ];
  const fromChat = await store(CHAT, user(urls.map((url) => ({ type: "image_url", image_url: { url } }))));
  const { parts } = (await fromChat.context(GEMINI)).contents[0];
  expect(parts.map(({ fileData }) => fileData.fileUri)).toEqual(urls.slice(0, 2));
});

test("a tool whose name Gemini refuses has one new name in its definition, call and result", async () => {
  const { context } = await store(CHAT, {
    tools: ["3d_view", "files.read"].map((name) => ({ type: "function", function: { name } })),
    messages: [
      user("Q"),
      { role: "assistant", tool_calls: [{ ...chatCall, function: { name: "3d_view", arguments: "{}" } }] },
      chatResult,
    ],
  });
  const { tools, contents } = await context(GEMINI, { convertTools: true });
  const name = "_3d_view";
  expect(tools[0].functionDeclarations).toMatchObject([{ name }, { name: "files.read" }]);
  expect(contents.slice(1)).toMatchObject([
    { parts: [{ functionCall: { name } }] },
    { parts: [{ functionResponse: { name } }] },
  ]);
});

test("the AI SDK learns that a call failed even if its result has an image", async () => {
  const source = { type: "base64", media_type: "image/png", data: "iVBORw==" };
  const content = [
    { type: "text", text: "No such button" },
    { type: "image", source },
  ];
  const { context, chain } = await store(ANTHROPIC, [
    user("Q"),
    { role: "assistant", content: [{ type: "tool_use", id: "c", name: "f", input: {} }] },
    user([{ type: "tool_result", tool_use_id: "c", is_error: true, content }]),
  ]);
  expect((await context(AI_SDK)).messages.slice(2)).toMatchObject([
    { role: "tool", content: [{ output: { type: "error-text", value: "No such button" } }] },
    user([{ type: "file", data: source.data }]),
  ]);
  expect((await chain(AI_SDK)).kinds).toEqual(["FIELD_LEFT_OUT"]);
});

test.each([
  ["Buffer", Buffer.from(PNG)],
  ["Uint8Array", PNG],
])("an AI SDK file that was a %s before JSON.stringify reaches the model", async (_, bytes) => {
  const mediaType = "image/png";
  const parts = [
    { type: "image", image: bytes },
    { type: "file", mediaType, data: bytes },
    { type: "file", mediaType, data: { type: "data", data: bytes } },
  ];
  const { context } = await store(AI_SDK, user(parts));
  expect(modelMessageSchema.safeParse((await context()).messages[0]).success).toBe(true);
  const source = { media_type: mediaType, data: Buffer.from(PNG).toString("base64") };
  expect((await context(ANTHROPIC)).messages[0].content).toMatchObject(parts.map(() => ({ source })));
});

test("the full text of a Responses reasoning item counts in the budget", async () => {
  const content = [{ type: "reasoning_text", text: "word ".repeat(500) }];
  const { context } = await store(RESPONSES, [
    user("Q1"),
    { type: "reasoning", id: "rs_1", summary: [], content },
    { role: "assistant", content: "A" },
    user("Q2"),
  ]);
  expect((await context()).tokenCount).toBeGreaterThan(500);
  expect((await context(RESPONSES, { maxTokens: 100 })).input).toEqual([user("Q2")]);
});

test("a context's input cannot refer to attachments, and says so", async () => {
  const { conversationId } = await store(CHAT, "Q");
  const url = `data:image/png;base64,turnstore-attachment:att_${"0".repeat(32)}`;
  const json = JSON.stringify({
    id: "u",
    role: "user",
    parts: [{ type: "file", mediaType: "image/png", url }],
  });
  const input = { format: Format.AI_SDK_UI, json, mediaByReference: true };
  await expect(server.client.getContext({ conversationId, format: GEMINI, input })).rejects.toMatchObject({
    message: expect.stringContaining("takes only format and json"),
  });
});

test("an attachment counts once towards a context's limit, however many pins are near it", async () => {
  const data = Buffer.concat([PNG, Buffer.alloc(3 * 2 ** 20)]).toString("base64");
  const image = { type: "image", source: { type: "base64", media_type: "image/png", data } };
  const earlier = Array.from({ length: 50 }, (_, index) => user(`Q${index}`));
  const { conversationId, context } = await store(ANTHROPIC, earlier, user([image]));
  const { messages } = await server.client.getChain({ conversationId, mediaByReference: true });
  const pinnedMessageIds = messages.slice(0, -1).map(({ id }) => id);
  expect((await context(ANTHROPIC, { pinnedMessageIds })).kinds).toEqual([]);
});

test("a Responses call whose arguments came as an object shows them as edited", async () => {
  const call = { type: "function_call", call_id: "c", name: "f", arguments: { city: "Olso" } };
  const { conversationId, chain } = await store(RESPONSES, [user("Q"), call]);
  expect((await chain()).input.at(-1)).toEqual(call);
  const message = (await server.client.getChain({ conversationId })).messages.at(-1);
  message.parts[0].kind.value.arguments = '{"city":"Oslo"}';
  await server.client.updateMessage({ conversationId, message: { id: message.id, parts: message.parts } });
  expect((await chain()).input.at(-1)).toEqual({ ...call, arguments: { city: "Oslo" } });
});
