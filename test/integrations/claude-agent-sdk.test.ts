// The SDK itself runs on this store in test/languages/python/test_claude_agent_sdk.py, in turn with Python's.
import { readFileSync } from "node:fs";
import { forkSession, getSessionMessages, listSessions } from "@anthropic-ai/claude-agent-sdk";
import { runSessionStoreConformance } from "@anthropic-ai/claude-agent-sdk/testing";
import fc from "fast-check";
import { describe, expect, test, vi } from "vitest";
import { MessageSchema, Role, toJson } from "../../src/client/index.js";
import { TurnstoreSessionStore } from "../../src/integrations/claude-agent-sdk/index.js";
import { projectRoot } from "../support/process.js";
import { useRestartableServer } from "./server.js";

const server = useRestartableServer();
const storeFor = (userId = crypto.randomUUID()) =>
  new TurnstoreSessionStore({ client: server.client, userId });
const key = { projectKey: "project", sessionId: "session" };
const subkey = { ...key, subpath: "subagents/agent-1" };
const entries = JSON.parse(readFileSync(`${projectRoot}test/languages/python/claude_entries.json`, "utf8"));
const entry = (type, content, fields = {}) => ({
  type,
  uuid: crypto.randomUUID(),
  message: { role: type, content },
  ...fields,
});

/** All that a conversation holds, as text. */
async function stored(conversationId) {
  const { messages } = await server.client.listMessages({ conversationId });
  const texts = messages.map((message) => JSON.stringify(toJson(MessageSchema, message)));
  for await (const { key, value } of server.client.documents({ conversationId }).list())
    texts.push(key + Buffer.from(value));
  return texts.join();
}

describe("the official suite", () => runSessionStoreConformance(() => storeFor(), { test }));

test("entries come back equal after a restart, and are typed messages that search finds", async () => {
  await storeFor("ann").append(key, entries.slice(0, 4));
  await server.restart();
  const store = storeFor("ann");
  await store.append(key, [...entries.slice(1), entries[5]]);
  expect(await store.load(key)).toStrictEqual(entries);

  const conversationId = store.conversationId(key);
  const { messages } = await server.client.getChain({ conversationId });
  expect(messages.map(({ role, parts }) => [role, ...parts.map(({ kind }) => kind.case)])).toEqual([
    [Role.USER, "text", "media", "opaque"],
    [Role.ASSISTANT, "reasoning"],
    [Role.ASSISTANT, "text", "toolCall"],
    [Role.TOOL, "text", "toolResult"],
    [Role.USER, "text"],
  ]);
  expect((await server.client.getConversation({ conversationId })).conversation.usage.inputTokens).toBe(15n);
  expect((await stored(conversationId)).match(/the file's text/g)).toHaveLength(1);
  await vi.waitFor(
    async () =>
      expect((await server.client.searchMessages({ userId: "ann", query: "file" })).hits).toHaveLength(1),
    10_000,
  );
});

test("any JSON in an entry comes back equal", async () => {
  const json = fc.oneof(
    fc.jsonValue({ maxDepth: 2 }),
    fc.constantFrom({ $: ["text", 0] }, { $a: "" }, "1", 1, "{}", {}),
  );
  const blockOf = (value, type) => ({
    type,
    text: value,
    input: value,
    content: value,
    id: "c",
    name: "f",
    tool_use_id: "c",
  });
  const block = fc
    .tuple(json, fc.constantFrom("text", "tool_use", "tool_result", "image"))
    .map((pair) => blockOf(...pair));
  const content = fc.oneof(json, fc.array(fc.oneof(block, json), { maxLength: 3 }));
  const samples = fc.sample(fc.tuple(fc.constantFrom("user", "assistant"), content, json), {
    numRuns: 150,
    seed: 1,
  });
  const given = JSON.parse(
    JSON.stringify(samples.map(([type, said, extra]) => entry(type, said, { extra }))),
  );
  const store = storeFor();
  await store.append(key, given);
  expect(await store.load(key)).toEqual(given);
});

test("a redacted entry keeps its place, and without the SDK's copies its text is gone", async () => {
  const store = storeFor();
  await store.append(key, entries);
  const conversationId = store.conversationId(key);
  const parts = [{ kind: { case: "text", value: "Hello" } }];
  await server.client.redactMessage({ conversationId, messageId: "u1", parts });
  for (const messageId of ["a1", "a2", "u2"])
    await server.client.redactMessage({ conversationId, messageId });
  await server.client.documents({ conversationId }).write([{ deletePrefix: "claude-agent-sdk/copies/" }]);
  await store.append(key, [entries[1], { type: "mode" }]);

  expect(await stored(conversationId)).not.toMatch(/Look at|file's text/);
  const said = (await store.load(key)).filter(({ message }) => message).slice(0, 4);
  expect(said.map(({ parentUuid, message }) => [parentUuid, ...message.content])).toEqual([
    [null, { type: "text", text: "Hello" }],
    ["t1", { type: "text", text: "[removed]" }],
    ["a1", { type: "tool_use", id: "c1", name: "read", input: {} }],
    ["a2", { type: "tool_result", tool_use_id: "c1", content: "[removed]", is_error: true }],
  ]);
  expect(await store.listSessionSummaries("project")).toMatchObject([{ data: { firstPrompt: "Hello" } }]);
});

test("the SDK forks and lists a session longer than one commit, and its usage counts once", async () => {
  const [sessionStore, sessionId] = [storeFor(), crypto.randomUUID()];
  const long = Array.from({ length: 1100 }, (_, at) =>
    entry(at % 2 ? "assistant" : "user", `Text ${at}`, { sessionId }),
  );
  for (const [at, next] of long.entries()) next.parentUuid = long[at - 1]?.uuid ?? null;
  Object.assign(long[1].message, { id: "msg", stop_reason: "end_turn", usage: { input_tokens: 7 } });
  const options = { sessionStore, dir: "/nowhere" };
  await sessionStore.append({ projectKey: "-nowhere", sessionId }, long);
  const fork = await forkSession(sessionId, { ...options, title: "Fork" });
  expect(await getSessionMessages(fork.sessionId, options)).toHaveLength(1100);
  expect((await listSessions(options)).map(({ summary }) => summary)).toEqual(["Fork", "Text 0"]);
  const spent = async (sessionId) => {
    const conversationId = sessionStore.conversationId({ projectKey: "-nowhere", sessionId });
    return (await server.client.getConversation({ conversationId })).conversation.usage?.inputTokens ?? 0n;
  };
  expect([await spent(sessionId), await spent(fork.sessionId)]).toEqual([7n, 0n]);
});

test.for([key, subkey])("writers side by side store each entry once: %j", async (key) => {
  const userId = crypto.randomUUID();
  const [shared, own] = [entry("user", "shared"), ["a", "b", "c", "d"].map((tag) => ({ type: "tag", tag }))];
  await Promise.all(own.map((mine) => storeFor(userId).append(key, [shared, mine])));
  const [first, ...others] = await storeFor(userId).load(key);
  expect([first, others.sort((a, b) => a.tag.localeCompare(b.tag))]).toEqual([shared, own]);
});

test("a purge takes a user's transcripts and no others", async () => {
  const [carol, dave] = [storeFor("carol"), storeFor("dave")];
  for (const store of [carol, dave])
    for (const where of [key, subkey]) await store.append(where, [entry("user", "Hi")]);
  await server.client.purge({ userId: "carol" });
  expect([await carol.load(key), await carol.load(subkey), await carol.listSubkeys(key)]).toEqual([
    null,
    null,
    [],
  ]);
  expect([...(await dave.load(key)), ...(await dave.load(subkey))]).toHaveLength(2);
});

test("storage grows linearly", async () => {
  const store = storeFor();
  const sizes = [];
  for (let turn = 1; turn <= 30; turn++) {
    await store.append(key, [entry("user", "q".repeat(4000)), entry("assistant", "a".repeat(4000))]);
    if (turn % 10 === 0) sizes.push((await stored(store.conversationId(key))).length);
  }
  expect(sizes[2] - sizes[1]).toBeLessThan(1.02 * sizes[0]);
  expect(sizes[2]).toBeLessThan(1.3 * 30 * 8000);
});
