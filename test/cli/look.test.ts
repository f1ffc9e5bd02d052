import stringWidth from "string-width";
import { describe, expect, test, vi } from "vitest";
import {
  assistantMessage,
  MessageStatus,
  Role,
  toolCall,
  toolResult,
  userMessage,
} from "../../src/client/node.js";
import { agentSample, chat, chatSample, jsonLines, linesOf, setUp, start, valuesOf } from "./support.js";

const it = setUp();
const plainTerminal = (columns: number) => ({ columns, env: { NO_COLOR: "1" } });
const until = (check: () => void) => vi.waitFor(check, { timeout: 30_000, interval: 10 });
const idsListed = async (...args: string[]) =>
  valuesOf((await it.cli(["list", "--json", ...args])).stdout).map(({ id }) => id);

describe("list", () => {
  test("is a table, with the latest first", async () => {
    await it.cli(["import", chatSample, agentSample]);
    const rows = linesOf((await it.cli(["list"])).stdout).map((row) => row.split(/ {2,}/));
    expect(rows[0]).toEqual(["ID", "TITLE", "MESSAGES", "ACTIVE", "USER", "TOKENS", "COST"]);
    expect(rows.find(([id]) => id === "slow-checkout")).toEqual([
      "slow-checkout",
      "Why is checkout slow?",
      "11",
      expect.any(String),
      "user-1",
      "14.7K",
      "$0.0231",
    ]);
    expect(await idsListed("--user", "user-1", "-n", "2")).toEqual(["count-words", "weekend"]);
    expect(await idsListed("--tag", "incident", "--status", "active")).toEqual(["slow-checkout"]);
    expect(await idsListed("--status", "archived")).toEqual([]);
  });

  test("on a terminal, the opening words stand in for a missing title", async () => {
    await it.cli(["import", chatSample]);
    expect((await it.cli(["list"], plainTerminal(200))).stdout).toMatch(
      /^order-1042 +“Where is order 1042\?”/m,
    );
  });

  test("stops at 50 on a terminal and says so, and lists all in a pipe", async () => {
    await it.cli(["import"], { input: jsonLines(...Array.from({ length: 51 }, () => chat("a"))) });
    const { stdout, stderr } = await it.cli(["list"], plainTerminal(80));
    expect([linesOf(stdout).length, stderr]).toEqual([51, expect.stringContaining("--all")]);
    expect(await idsListed()).toHaveLength(51);
  });
});

describe("show", () => {
  test("prints the active chain with its tools, sidechain and alternatives", async () => {
    await it.cli(["import", agentSample]);
    const { stdout } = await it.cli(["show", "slow-checkout"]);
    expect(stdout).toContain('  → latency {"route":"/checkout","hours":6}\n');
    expect(stdout).toContain('  ← latency {"p95_ms":172}\n');
    expect(stdout).toContain("  │   Find today's slowest query.\n");
    expect(stdout).toContain("alternative 2 of 2");
    expect(stdout).not.toContain("Roll the deploy back");
    expect((await it.cli(["show", "slow-checkout", "--leaf", "m7"])).stdout).toContain(
      "Roll the deploy back",
    );
    expect((await it.cli(["show", "slow-checkout", "-n", "1"])).stdout).toContain("── 10 earlier messages");
    const [{ conversation, messages }] = valuesOf(
      (await it.cli(["show", "slow-checkout", "-n", "2", "--json"])).stdout,
    );
    expect([conversation.id, ...messages.map(({ id }) => id)]).toEqual(["slow-checkout", "m11", "m12"]);
  });

  test("--tree draws forks and sidechains beside the active chain", async () => {
    await it.cli(["import", agentSample]);
    const rows = linesOf((await it.cli(["show", "slow-checkout", "--tree"])).stdout).slice(2);
    expect(rows.map((row) => row.replace(/(?<=[●○◇]).* /, " "))).toEqual([
      ...["● m1", "● m2", "● m3", "├─◇ s1", "│ ◇ s2", "│ ◇ s3", "│ ◇ s4", "● m4", "● m5", "● m6", "├─○ m7"],
      ...["● m8", "● m9", "● m10", "● m11", "● m12"],
    ]);
    expect(rows.at(-1)).toContain("[head]");
  });

  test("clips long tool output on a terminal only", async () => {
    const messages = [
      assistantMessage([toolCall("c", "f", {})]),
      toolResult("c", `${"word ".repeat(400)}end`),
    ];
    await it.server.client.append({ conversationId: "c", messages });
    expect((await it.cli(["show", "c"], plainTerminal(200))).stdout).toMatch(/1,503\s+more\s+characters/);
    expect((await it.cli(["show", "c", "--full"], plainTerminal(200))).stdout).toMatch(/word\s+end/);
    expect((await it.cli(["show", "c"])).stdout).toContain("word end");
  });
});

describe("on a terminal", () => {
  const views = [["list"], ["show", "c"], ["show", "c", "--tree"]];

  test.each(views)("%s %s %s fits the width, and has colour unless NO_COLOR is set", async (...args) => {
    const text = `${"漢字 😀 words ".repeat(40)}${"x".repeat(300)}`;
    await it.server.client.append({
      conversationId: "c",
      create: { title: text, userId: "u".repeat(50) },
      messages: [userMessage(text)],
    });
    const { stdout } = await it.cli(args, plainTerminal(60));
    expect(stdout).toContain("漢字");
    expect(stdout).not.toContain("\x1b");
    expect(Math.max(...linesOf(stdout).map((line) => stringWidth(line)))).toBeLessThanOrEqual(60);
    expect((await it.cli(args, { columns: 60 })).stdout).toContain("\x1b[");
  });

  const all = [
    ...views,
    ["list", "--json"],
    ["show", "c", "--json"],
    ["export"],
    ["export", "--format", "gemini"],
  ];
  test.each(all)("%s %s %s escapes control characters", async (...args) => {
    const text = "a\x1b[2J\x07\r\x7f\x9b\u202e\u2066b";
    const messages = [
      userMessage(text),
      { ...assistantMessage([toolCall("c", "f\u202e", text)]), model: text },
    ];
    await it.server.client.append({
      conversationId: "c",
      create: { title: text, userId: "u\u202e" },
      messages,
    });
    const { stdout, stderr } = await it.cli(args);
    expect(stdout).toContain("a\\u001b[2J\\u0007");
    expect((stdout + stderr).replaceAll("\n", "")).not.toMatch(/[\p{Cc}\p{Bidi_Control}]/u);
  });
});

describe("tail", () => {
  test("waits, shows a reply's tokens as they come and once, and ends at deletion", async () => {
    const { client, url } = it.server;
    const { output, done } = start(url, ["tail", "live"]);
    await until(() => expect(output.stderr).toContain("Waiting for live"));
    const reply = { id: "r", role: Role.ASSISTANT, status: MessageStatus.STREAMING };
    await client.append({ conversationId: "live", messages: [userMessage("Hello?"), reply] });
    const say = (index, value, finish?) =>
      client.appendDelta({
        conversationId: "live",
        messageId: "r",
        index,
        deltas: [{ change: { case: "text", value } }],
        finish,
      });
    await say(0, "One");
    await until(() => expect(output.stdout).toMatch(/ {2}One$/));
    await say(1, ", two");
    await until(() => expect(output.stdout).toMatch(/ {2}One, two$/));

    const late = start(url, ["tail", "live", "-n", "1"]);
    await until(() => expect(late.output.stdout).toMatch(/ {2}One, two$/));
    await say(2, ".", { usage: { outputTokens: 3n } });
    for (const { stdout } of [output, late.output]) expect(stdout).not.toContain("deleted");
    await until(() =>
      expect([output.stdout, late.output.stdout]).toEqual(Array(2).fill(expect.stringContaining("3 out"))),
    );
    await client.deleteConversation({ conversationId: "live" });
    for (const { code, stdout } of [await done, await late.done]) {
      expect([code, stdout.match(/One.*/g)]).toEqual([0, ["One, two."]]);
      expect(stdout).toMatch(/the conversation was deleted\n$/);
    }
    expect([output.stdout.includes("Hello?"), late.output.stdout.includes("Hello?")]).toEqual([true, false]);
  });

  test("--json prints the earlier messages, then the frames", async () => {
    const { client, url } = it.server;
    await client.append({ conversationId: "c", messages: [userMessage("a"), userMessage("b")] });
    const { output, done } = start(url, ["tail", "c", "--json", "-n", "1"]);
    await until(() => expect(output.stdout).toContain("caughtUp"));
    await client.append({ conversationId: "c", messages: [userMessage("c")] });
    await until(() => expect(output.stdout).toContain("APPENDED"));
    await client.deleteConversation({ conversationId: "c" });
    expect(valuesOf((await done).stdout)).toMatchObject([
      { message: { parts: [{ text: "b" }] } },
      { caughtUp: {} },
      { event: { messages: [{ parts: [{ text: "c" }] }] } },
      { event: { kind: "EVENT_KIND_DELETED" } },
    ]);
  });
});

test("delete takes ids, a session or a user, and names what is missing", async () => {
  await it.cli(["import", chatSample, agentSample]);
  await it.server.client.createConversation({ conversation: { id: "c", sessionId: "s", assistant: "a" } });
  expect((await it.cli(["delete"])).code).toBe(1);
  expect((await it.cli(["delete", "weekend", "--user", "user-1"])).code).toBe(1);
  expect(await it.cli(["delete", "none", "weekend", "--json"])).toEqual({
    code: 1,
    stdout: jsonLines({ id: "none", deleted: false }, { id: "weekend", deleted: true }),
    stderr: 'turnstore: there is no conversation "none"\n',
  });
  expect((await it.cli(["delete", "--session", "s"])).stdout).toBe(
    "Deleted session s and its 1 conversation\n",
  );
  expect((await it.cli(["delete", "--user", "user-1"])).stdout).toBe(
    "Deleted 2 conversations and 0 sessions of user user-1\n",
  );
  expect(await idsListed()).toEqual(["order-1042"]);
});
