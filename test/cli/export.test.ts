import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { assistantMessage, durationFromMs, userMessage } from "../../src/client/node.js";
import { startTestServer } from "../../src/testing/index.js";
import { storeKind } from "../support/stores.js";
import { agentSample, chat, chatSample, cli, jsonLines, linesOf, setUp, valuesOf } from "./support.js";

const it = setUp();
const hour = 3_600_000;

/** A tenant with one of everything that a file must carry. */
async function fill({ client, url }) {
  await cli(url, ["import", chatSample, agentSample]);
  await client.branch({
    conversationId: "slow-checkout",
    newConversationId: "branch",
    fromMessageId: "m7",
    copyState: true,
  });
  await client.putSession({
    session: { id: "interview", userId: "user-3", templateId: "t", fieldsJson: '{"n":9007199254740993}' },
  });
  await client.putSession({ session: { id: "unused", ttl: durationFromMs(hour) } });
  for (const assistant of ["writer", "asker"]) {
    const create = { userId: "user-3", sessionId: "interview", assistant, ttl: durationFromMs(hour) };
    await client.append({ conversationId: assistant, create, messages: [userMessage("a\u0000\u202eb")] });
  }
  await client.append({
    conversationId: "no session user",
    create: { userId: "user-4", sessionId: "unused", assistant: "a" },
    messages: [userMessage("a")],
  });
  await client.append({
    conversationId: "rewound",
    messages: [userMessage("a"), assistantMessage("b"), { ...userMessage("c"), newRoot: true }],
    stateChanges: [{ change: { case: "recordUsage", value: { usage: { inputTokens: 5n }, model: "m" } } }],
  });
  await client.setHead({ conversationId: "rewound", messageId: "" });
  await client.createConversation({ conversation: { id: "empty" } });
}

async function serverOn(store: { url: string; destroy(): Promise<void> }) {
  const server = await startTestServer({ store: store.url });
  onTestFinished(() => server.close().then(store.destroy));
  return server;
}

describe("the turnstore format", () => {
  test("export, import into an empty store and export give the same bytes", async () => {
    await fill(it.server);
    const { stdout: file } = await it.cli(["export"]);
    const lines = valuesOf(file);
    expect(lines.map((line) => line.conversation?.id ?? `session ${line.session.id}`)).toEqual([
      ...["session interview", "session unused", "slow-checkout", "weekend", "order-1042", "count-words"],
      ...["branch", "writer", "asker", "no session user", "rewound", "empty"],
    ]);
    for (const line of lines) {
      for (const key of ["uid", "version", "run", "expireTime", "assistants"]) {
        expect(line.conversation ?? line.session).not.toHaveProperty(key);
      }
    }

    expect(await it.cli(["import"], { input: file })).toMatchObject({
      code: 0,
      stderr: "Imported 0 conversations; 10 there already.\n",
    });
    await it.server.reset();
    expect((await it.cli(["import"], { input: file })).stderr).toBe(
      "Imported 10 conversations and 2 sessions (turnstore).\n",
    );
    expect((await it.cli(["export"])).stdout).toBe(file);

    const { client } = it.server;
    expect((await client.getSession({ sessionId: "interview" })).session?.assistants).toMatchObject([
      { assistant: "asker", conversationId: "asker" },
      { assistant: "writer", conversationId: "writer" },
    ]);
    expect((await client.getState({ conversationId: "branch" })).state?.skill?.skillKey).toBe(
      "incident-report",
    );
    expect(await client.getState({ conversationId: "rewound" })).toMatchObject({
      headId: "",
      usage: { inputTokens: 5n },
    });
  });

  test("a session that lives on only by its conversation is restored", async () => {
    const { client, clock } = it.server;
    await client.putSession({ session: { id: "s", fieldsJson: '{"a":1}', ttl: durationFromMs(hour) } });
    await client.createConversation({ conversation: { id: "c", sessionId: "s", assistant: "a" } });
    clock.advance(2 * hour);
    const { stdout: file } = await it.cli(["export"]);
    await client.purge({ all: true });
    await it.cli(["import"], { input: file });
    expect(file).toContain('{\\"a\\":1}');
    expect((await it.cli(["export"])).stdout).toBe(file);
  });

  test("a conversation whose ttl has run out meanwhile gets a note", async () => {
    const conversation = { id: "old", ttl: "60s", updateTime: "2020-01-01T00:00:00Z" };
    const { stderr } = await it.cli(["import"], { input: jsonLines({ turnstore: 1, conversation }) });
    expect(stderr).toContain("stdin:1: note: its ttl has run out");
  });

  test("an import never overwrites a session", async () => {
    const { client } = it.server;
    await client.putSession({ session: { id: "s", fieldsJson: '{"a":1}' } });
    const { stdout: file } = await it.cli(["export"]);
    await client.putSession({ session: { id: "s", fieldsJson: '{"a":2}' } });
    expect((await it.cli(["import"], { input: file })).code).toBe(0);
    const other = await it.cli(["import"], {
      input: jsonLines({ turnstore: 1, session: { id: "s", fieldsJson: '{"a":3}' } }),
    });
    expect(other).toMatchObject({ code: 1, stderr: expect.stringContaining("in use with other content") });
    expect((await client.getSession({ sessionId: "s" })).session?.fieldsJson).toBe('{"a":2}');
  });

  test("an import does not take another user's session, or count it as a repeat", async () => {
    const { client } = it.server;
    await client.putSession({ session: { id: "s", userId: "ada" } });
    const { stdout: file } = await it.cli(["export"]);
    for (const input of [file, jsonLines({ turnstore: 1, session: { id: "s", fieldsJson: '{"a":1}' } })]) {
      expect(await it.cli(["import", "--user", "bob"], { input })).toMatchObject({
        code: 1,
        stderr: expect.stringContaining('the session id "s" is in use with another owner'),
      });
    }
    expect((await it.cli(["export"])).stdout).toBe(file);
  });

  test("the attachments of a broken line do not go to the next conversation's owner", async () => {
    const linesFor = (userId: string) => {
      const attachment = { id: `of-${userId}`, mediaType: "text/plain", sizeBytes: 3 };
      const media = { attachmentId: attachment.id, mediaType: "text/plain" };
      return jsonLines(
        { turnstore: 1, attachmentChunk: { attachment, data: btoa(userId) } },
        {
          turnstore: 1,
          conversation: { id: userId, userId },
          messages: [{ role: "ROLE_USER", parts: [{ media }] }],
        },
      );
    };
    const input = `${linesFor("ada").slice(0, -10)}\n${linesFor("bob")}`;
    const { code, stdout, stderr } = await it.cli(["import"], { input });
    expect([code, stdout]).toEqual([1, "bob\n"]);
    const lines = valuesOf((await it.cli(["export", "--user", "bob"])).stdout);
    expect(lines.flatMap((line) => (line.attachmentChunk ?? line.uploadChunk)?.data ?? [])).toEqual([
      btoa("bob"),
    ]);
    expect(stderr).toContain("stdin:4: note: attachments before it that it does not name are left out");
  });

  const moves = ["folder", "postgres", "redis"].map(storeKind);
  test.skipIf(!moves.every((kind) => kind.available))(
    "a tenant moves from a folder to PostgreSQL to Redis, and is the same",
    async () => {
      const [first, ...others] = await Promise.all(moves.map(async (kind) => serverOn(await kind.create())));
      await fill(first);
      const { stdout: original } = await cli(first.url, ["export"]);
      expect(linesOf(original)).toHaveLength(12);
      let file = original;
      for (const { url } of others) {
        expect((await cli(url, ["import"], { input: file })).code).toBe(0);
        file = (await cli(url, ["export"])).stdout;
        expect(file).toBe(original);
      }
    },
  );
});

describe("choosing what to export", () => {
  const idsOf = async (...args: string[]) =>
    valuesOf((await it.cli(["export", ...args])).stdout).map(
      (line) => (line.conversation ?? line.session).id,
    );

  test("by id in the order given, by user, and by session", async () => {
    await fill(it.server);
    expect(await idsOf("empty", "weekend", "asker")).toEqual(["empty", "weekend", "asker"]);
    expect(await idsOf("--user", "user-2")).toEqual(["order-1042"]);
    expect(await idsOf("--user", "user-3")).toEqual(["interview", "writer", "asker"]);
    expect(await idsOf("--session", "interview")).toEqual(["interview", "writer", "asker"]);
    expect(await it.cli(["export", "--user", ""])).toMatchObject({ code: 1, stdout: "" });
    expect(await it.cli(["export", "--session", "none"])).toMatchObject({ code: 1, stdout: "" });
  });

  test("a provider's format holds the active chain, and what it cannot hold is noted", async () => {
    await it.cli(["import", agentSample]);
    const { stdout, stderr } = await it.cli(["export", "--format", "openai-chat"]);
    expect(stdout).toContain("CONCURRENTLY");
    expect(stdout).not.toMatch(/Roll the deploy back|search_logs/);
    expect(stderr).toMatch(/^slow-checkout: note: .*reasoning/im);
  });

  test("a missing conversation is named, and the rest go out", async () => {
    await it.cli(["import", chatSample]);
    const { code, stdout, stderr } = await it.cli(["export", "none", "weekend"]);
    expect([code, linesOf(stdout).length]).toEqual([1, 1]);
    expect(stderr).toBe("none: there is no such conversation\nturnstore: exported 1; 1 failed\n");
  });

  test("a damaged conversation is named, and the rest go out", async () => {
    const store = await storeKind("folder").create();
    const before = await startTestServer({ store: store.url });
    const lines = [
      chat("a", { id: "first" }),
      chat("marker-7420", { id: "hurt" }),
      chat("c", { id: "last" }),
    ];
    await cli(before.url, ["import"], { input: jsonLines(...lines) });
    await before.close();
    for (const name of readdirSync(store.url).filter((name) => !name.includes("lock"))) {
      const file = join(store.url, name);
      writeFileSync(file, readFileSync(file, "latin1").replaceAll("marker-7420", "marker-7421"), "latin1");
    }

    const { code, stdout, stderr } = await cli((await serverOn(store)).url, [
      "export",
      "--format",
      "openai-chat",
    ]);
    expect([code, valuesOf(stdout)]).toEqual([1, [lines[0], lines[2]]]);
    expect(stderr).toMatch(/^hurt: .*checksum/);
  });
});
