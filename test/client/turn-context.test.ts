import { generateText as generateText6, jsonSchema, stepCountIs } from "ai";
import { MockLanguageModelV3 } from "ai/test";
import { generateText as generateText7 } from "ai7";
import { expect, test } from "vitest";
import { attachmentPart, Format, Target, userMessage } from "../../src/client/node.js";
import { useServer } from "./support.js";

const shared = useServer();
const format = Format.OPENAI_CHAT;
const LONG = "word ".repeat(100);

/** What the model would be sent. Nothing is stored, since the model's call fails. */
const sent = (id, input, options) =>
  shared.direct
    .turn(id, input, (body) => Promise.reject(body), { format, ...options })
    .catch((body) => body.messages);

test("a turn's input counts in maxTokens, and goes through even if it alone is over", async () => {
  for (const input of ["Old", "Newer"]) await shared.direct.turn("budget", input, () => "A", { format });
  const texts = async (input, maxTokens) =>
    (await sent("budget", input, { maxTokens })).map(({ content }) => content);
  expect(await texts(LONG, 121)).toEqual(["Newer", "A", LONG]);
  expect((await texts(LONG, 50)).at(-1)).toBe(LONG);
  expect((await sent("unborn", LONG, { maxTokens: 50 })).length).toBe(1);
});

test("a turn's input is repaired with the history, by the context's options", async () => {
  const tool_calls = [{ id: "toolu_01", type: "function", function: { name: "f", arguments: "{}" } }];
  await shared.direct.turn("repair", "Q", () => ({ role: "assistant", tool_calls }), { format });
  const input = { role: "tool", tool_call_id: "toolu_01", content: LONG };
  const [, reply, result] = await sent("repair", input, { target: Target.MISTRAL, maxToolResultTokens: 30 });
  expect(reply.tool_calls[0].id).toHaveLength(9);
  expect(result).toMatchObject({
    tool_call_id: reply.tool_calls[0].id,
    content: expect.stringContaining("left out"),
  });
});

test("a turn refuses an uploaded file as its input, and the way that the error names works", async () => {
  const file = await shared.direct.upload(new Blob(["Revenue rose"], { type: "text/plain" }));
  const question = userMessage(["Summarize", attachmentPart(file)]);
  await expect(shared.direct.turn("file", question, () => "A", { format })).rejects.toThrow(
    "Append the message first and give [] as the input",
  );
  await shared.direct.append({ conversationId: "file", messages: [question] });
  expect(JSON.stringify(await sent("file", []))).toContain("Revenue rose");
});

test.each([
  [6, generateText6],
  [7, generateText7],
])("a turn stores every step of AI SDK %i's result", async (version, generateText) => {
  const steps = [
    { type: "tool-call", toolCallId: "c", toolName: "f", input: "{}" },
    { type: "text", text: "Done" },
  ];
  const usage = { inputTokens: { total: 2 }, outputTokens: { total: 1 } };
  const model = new MockLanguageModelV3({
    doGenerate: async () => ({
      content: [steps.shift()],
      finishReason: { unified: "stop" },
      usage,
      warnings: [],
    }),
  });
  const tools = { f: { inputSchema: jsonSchema({}), execute: () => "r" } };
  const input = [
    { role: "system", content: "Rules" },
    { role: "user", content: "Q" },
  ];
  const callModel = (body) => generateText({ model, tools, stopWhen: stepCountIs(2), ...body });
  await shared.direct.turn(`sdk${version}`, input, callModel, { format: Format.AI_SDK });
  expect((await sent(`sdk${version}`, "More")).map(({ role }) => role).join()).toBe(
    "system,user,assistant,tool,assistant,user",
  );
  expect((await shared.head(`sdk${version}`)).usage.inputTokens).toBe(4n);
});
