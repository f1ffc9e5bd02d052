import { createHash } from "node:crypto";
import { afterAll, beforeAll, expect, test } from "vitest";
import { ErrorReason, Format } from "../../src/common/api.js";
import { startTestServer, type TestServer } from "../../src/testing/index.js";
import { faultsOf } from "./checkers.js";

// An agent loop against a model that signs what came before its thinking, and checks that as Claude does.

const format = Format.ANTHROPIC;
let server: TestServer;

beforeAll(async () => {
  server = await startTestServer();
});
afterAll(() => server.close());

const blocksOf = ({ content }) => (typeof content === "string" ? [{ type: "text", text: content }] : content);
const thoughtsOf = (messages) => messages.flatMap(blocksOf).filter(({ type }) => type === "thinking");

function prefixOf({ system, tools }, messages) {
  const said = messages.flatMap(blocksOf).filter(({ type }) => type !== "thinking");
  return createHash("sha256")
    .update(JSON.stringify([system, tools, said]))
    .digest("hex")
    .slice(0, 8);
}

/** A signature holds the prefix and the thinking before it, of which only the oldest may be left out. */
function refusals(body) {
  return body.messages.flatMap((message, at) => {
    const before = body.messages.slice(0, at);
    const previous = thoughtsOf(before).at(-1)?.thinking;
    return thoughtsOf([message]).filter(({ signature }) => {
      const [prefix, follows] = signature.split(":");
      return prefix !== prefixOf(body, before) || (previous !== undefined && previous !== follows);
    });
  });
}

function reply(body, step) {
  const signature = `${prefixOf(body, body.messages)}:${thoughtsOf(body.messages).at(-1)?.thinking}`;
  const said =
    step % 5 === 4
      ? { type: "text", text: "Done" }
      : { type: "tool_use", id: `c${step}`, name: "f", input: { step } };
  return { role: "assistant", content: [{ type: "thinking", thinking: `t${step}`, signature }, said] };
}

/** Runs 40 steps, and returns those on which the model did not get its last thinking back. */
async function run(conversationId, requestAt, beforeStep = async (_step, _headId) => ({})) {
  const { client } = server;
  const append = (value) =>
    client.append({ conversationId, provider: { format, json: JSON.stringify(value) } });
  const forgetful = [];
  const moved = [];
  let carried = { cutId: "", thinkingMark: "" };
  let content = "Task";
  let headId = "";
  for (let step = 0; step < 40; step++) {
    await append({
      system: "Rules",
      messages: [{ role: "user", content }],
      ...(await beforeStep(step, headId)),
    });
    const request = { conversationId, format, ...carried, ...requestAt(step) };
    const context = await client.getContext(request);
    const body = JSON.parse(context.json);
    expect([step, faultsOf(format, body), refusals(body)]).toEqual([step, [], []]);
    expect(context.tokenCount).toBeLessThanOrEqual(request.maxTokens ?? Number.POSITIVE_INFINITY);
    if (step > 0 && thoughtsOf(body.messages).at(-1)?.thinking !== `t${step - 1}`) forgetful.push(step);
    if (step > 0 && context.cutId !== carried.cutId) moved.push(step);
    carried = { cutId: context.cutId, thinkingMark: context.thinkingMark };
    expect((await client.getContext({ ...request, ...carried })).json).toBe(context.json);
    ({ headId } = await append(reply(body, step)));
    content = step % 5 === 4 ? "Next" : [{ type: "tool_result", tool_use_id: `c${step}`, content: "r" }];
  }
  return { forgetful, moved };
}

test.each([150, 500])(
  "with a mark, thinking is lost only when the cut moves (%i tokens)",
  async (maxTokens) => {
    const { forgetful, moved } = await run(`budget-${maxTokens}`, () => ({ maxTokens }));
    expect(forgetful).toEqual(moved);
    expect(moved.length).toBeGreaterThan(1);
    expect(moved.length).toBeLessThan(20);
  },
);

test("a summary, its removal and new tools each cost the thinking so far, once", async () => {
  const id = "changes";
  const summarize = (summary, summaryThroughId) =>
    server.client.updateConversation({
      conversation: { id, summary, summaryThroughId },
      updateMask: { paths: ["summary", "summary_through_id"] },
    });
  const { forgetful } = await run(
    id,
    () => ({ cutId: "" }),
    async (step, headId) => {
      if (step === 10) await summarize("Gist", headId);
      if (step === 22) await summarize("", "");
      return { tools: [{ name: step < 31 ? "f" : "g", input_schema: { type: "object" } }] };
    },
  );
  expect(forgetful).toEqual([10, 22, 31]);
});

test("without a mark, no thinking is sent behind a cut", async () => {
  const { forgetful, moved } = await run("unmarked", () => ({ maxTokens: 500, thinkingMark: "" }));
  expect(forgetful).toEqual(Array.from({ length: 40 - moved[0] }, (_, index) => moved[0] + index));
});

test("a mark that was not given out is refused", async () => {
  await server.client.append({ conversationId: "odd", provider: { format, json: '"Q"' } });
  await expect(
    server.client.getContext({ conversationId: "odd", format, thinkingMark: "m1" }),
  ).rejects.toMatchObject({
    reason: ErrorReason.INVALID_ARGUMENT,
    message: expect.stringContaining("thinking_mark"),
  });
});
