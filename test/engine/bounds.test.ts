import { afterAll, beforeAll, expect, test } from "vitest";
import {
  assistantMessage,
  change,
  ErrorReason,
  Format,
  toolCall,
  toolResult,
} from "../../src/client/node.js";
import { startTestServer, type TestServer } from "../../src/testing/index.js";

let server: TestServer;
beforeAll(async () => {
  server = await startTestServer();
});
afterAll(() => server.close());

const range = (length: number) => Array.from({ length }, (_, index) => index);
const overLimit = { reason: ErrorReason.LIMIT_EXCEEDED };

test("forks that each read a long tool log are refused, and fewer are taken", async () => {
  const { client } = server;
  const conversationId = "forks";
  const calls = range(400).map((index) => assistantMessage([toolCall(`c${index}`, "f")]));
  const { headId: parentId } = await client.append({ conversationId, messages: calls });
  const forks = (count: number) => range(count).map(() => ({ ...toolResult("c0", "ok"), parentId }));
  await expect(client.append({ conversationId, messages: forks(251) })).rejects.toMatchObject(overLimit);
  expect((await client.append({ conversationId, messages: forks(3) })).version).toBe(2n);
});

test("a list of the working state has at most 10,000 entries", async () => {
  const { client } = server;
  const conversationId = "state";
  const variables = range(10_000).map((index) => ({ name: `v${index}`, valueJson: "1" }));
  await client.updateState({
    conversationId,
    changes: [{ change: { case: "replaceState", value: { variables } } }],
  });
  await expect(
    client.updateState({ conversationId, changes: [change.setVariable("more", 1)] }),
  ).rejects.toMatchObject({
    ...overLimit,
    detail: { field: "state.variables" },
  });
});

test("a reply that is resent with fewer fields than its response had is the same message", async () => {
  const { client } = server;
  const conversationId = "resent";
  const provider = (json: unknown) => ({ format: Format.OPENAI_CHAT, json: JSON.stringify(json) });
  const question = { role: "user", content: "Hi" };
  const reply = { role: "assistant", content: "Hello" };
  const response = {
    object: "chat.completion",
    model: "m",
    choices: [{ message: { ...reply, refusal: null, annotations: [] } }],
  };
  for (const json of [question, response]) await client.append({ conversationId, provider: provider(json) });
  const kept = async (last: object) =>
    (await client.replaceMessages({ conversationId, provider: provider([question, last]) })).kept;
  expect(await kept(reply)).toBe(2);
  expect(await kept({ ...reply, name: "other" })).toBe(1);
});
