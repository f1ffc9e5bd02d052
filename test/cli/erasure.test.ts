// One command exports all that is held about a user, and one erases it. A new feature fails here until it has a row.
import { expect, onTestFinished, test } from "vitest";
import { attachmentPart, userMessage } from "../../src/client/node.js";
import { features } from "../../src/engine/features.js";
import { openStore } from "../../src/storage/index.js";
import { startTestServer } from "../../src/testing/index.js";
import { assistant, change, live, part, user, words } from "../behaviour/messages.js";
import { allEntries, allKeys, allText } from "../support/records.js";
import { cli } from "./support.js";

const userId = "the-user-to-forget";
const create = { userId };
const bytesOf = (text: string) => new TextEncoder().encode(text);

/** Has the feature store `secret` for the user. It may return the texts that an export must have. */
type Plant = (client, secret: string) => Promise<unknown>;

/** For each feature: how it comes to hold something of a user's, or why it never does. */
const holdings: Record<string, Plant | string> = {
  conversations: (client, title) =>
    client.createConversation({ conversation: { id: "titled", userId, title } }),
  messages: (client, secret) =>
    client.append({
      conversationId: "forked",
      create,
      messages: [user(secret), user("edit", { newRoot: true })],
    }),
  async replies(client, secret) {
    await client.append({ conversationId: "streaming", create, messages: [live("a")] });
    await client.appendDelta({ conversationId: "streaming", messageId: "a", deltas: words(secret) });
  },
  state: (client, name) =>
    client.updateState({
      conversationId: "stateful",
      create,
      changes: [change("setVariable", { name, valueJson: "1" })],
    }),
  async documents(client, key) {
    await client.writeDocuments({ scope: { userId }, writes: [{ put: { key, value: bytesOf(key) } }] });
  },
  async attachments(client, filename) {
    const file = await client.upload(bytesOf(filename), { mediaType: "text/plain", filename, userId });
    await client.append({
      conversationId: "attached",
      create,
      messages: [userMessage([attachmentPart(file)])],
    });
    const unused = Buffer.from(`${filename}, never used`);
    await client.upload(unused, { mediaType: "text/plain", userId });
    return [filename, unused.toString("base64")];
  },
  history: (client, secret) =>
    client.replaceMessages({
      conversationId: "replaced",
      create,
      messages: [user(secret)],
      requestId: secret,
    }),
  async branches(client, secret) {
    await client.append({ conversationId: "source", create, messages: [user(secret)] });
    await client.branch({ conversationId: "source" });
    await client.deleteConversation({ conversationId: "source" });
  },
  async revisions(client, secret) {
    await client.append({ conversationId: "edited", create, messages: [user("first", { id: "m" })] });
    await client.branch({ conversationId: "edited" });
    await client.updateMessage({
      conversationId: "edited",
      message: { id: "m", parts: [part("text", secret)] },
    });
  },
  context: "It only reads.",
  transfer: (client, secret) =>
    client.importConversation([{ conversation: { userId }, messages: [user(secret)] }]),
  events: "It reads the log that the other features' writes leave.",
  retention: "It only deletes.",
  sessions: (client, secret) =>
    client.putSession({ session: { id: "visit", userId, fieldsJson: JSON.stringify({ secret }) } }),
  async search(client, secret) {
    await client.append({ conversationId: "found", create, messages: [user(secret)] });
    await client.sweep({});
    await expect
      .poll(async () => (await client.searchMessages({ query: secret })).hits, { timeout: 20_000 })
      .toHaveLength(1);
  },
  async usage(client) {
    const spent = (inputTokens: bigint) => [assistant("a", { usage: { inputTokens } })];
    await client.append({ conversationId: "spent", create, messages: spent(7_000_000n) });
    await client.sweep({});
    await client.append({ conversationId: "spent", messages: spent(7n) });
    await client.deleteConversation({ conversationId: "spent" });
    return ['"inputTokens":"7000007"'];
  },
};

test("every feature says what it holds about a user", () => {
  expect(Object.keys(holdings).sort()).toEqual(features.map(({ name }) => name).sort());
});

test("export --user gives what every feature holds, and delete --user leaves only nameless sums", async () => {
  const keyv = await openStore("memory:");
  const server = await startTestServer({ store: keyv, sweepIntervalMs: 0 });
  onTestFinished(server.close);
  server.clock.advance(0);
  const { client, url } = server;
  const expected: string[] = [];
  for (const [name, plant] of Object.entries(holdings)) {
    if (typeof plant === "string") continue;
    const exported = await plant(client, `secretof${name}`);
    expected.push(...(Array.isArray(exported) ? exported : [`secretof${name}`]));
  }

  const { code, stdout } = await cli(url, ["export", "--user", userId]);
  expect([code, expected.filter((text) => !stdout.includes(text))]).toEqual([0, []]);
  expect(await allText(keyv)).toContain("secretof");
  const elsewhere = await startTestServer();
  onTestFinished(elsewhere.close);
  expect(await cli(elsewhere.url, ["import"], { input: stdout })).toMatchObject({ code: 0 });

  expect(await cli(url, ["delete", "--user", userId])).toMatchObject({ code: 0 });
  expect((await cli(url, ["export", "--user", userId])).stdout).toBe("");
  expect((await client.searchMessages({ query: "secretofsearch" })).hits).toEqual([]);
  // Past the tombstones.
  server.clock.advance(25 * 3_600_000);
  await client.sweep({});
  const names = [...(await allKeys(keyv)), ...(await allEntries(keyv))];
  expect(names.filter((name) => !/^(.:)?u\/default\//.test(name))).toEqual([]);
  expect(names.join() + (await allText(keyv))).not.toMatch(new RegExp(`secretof|${userId}`));
  expect((await client.getUsage({})).total.inputTokens).toBe(7_000_007n);
});
