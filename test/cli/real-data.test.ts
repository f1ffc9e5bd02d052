import { describe, expect, test } from "vitest";
import { hasSharedData, sharedData } from "../support/needs.js";
import { linesOf, setUp, valuesIn, valuesOf } from "./support.js";

describe.skipIf(!hasSharedData())("public conversations", () => {
  const it = setUp();

  async function counts() {
    const lines = valuesOf((await it.cli(["export"])).stdout);
    const messages = lines.flatMap((line) => line.messages);
    const parts = messages.flatMap((message) => message.parts ?? []);
    return {
      conversations: lines.length,
      messages: messages.length,
      calls: parts.filter((part) => part.toolCall).length,
      results: parts.filter((part) => part.toolResult).length,
      exchanges: lines.reduce((sum, line) => sum + (line.conversation.totalExchanges ?? 0), 0),
    };
  }

  test.each([
    [
      "tau-airline.openai-chat",
      "openai-chat",
      { conversations: 20, messages: 610, calls: 123, results: 123, exchanges: 164 },
    ],
    [
      "drone_training",
      "openai-chat",
      { conversations: 103, messages: 309, calls: 103, results: 0, exchanges: 103 },
    ],
    [
      "toy_chat_fine_tuning",
      "openai-chat",
      { conversations: 5, messages: 19, calls: 0, results: 0, exchanges: 7 },
    ],
    ["recorded.openai-chat", "openai-chat", { conversations: 30 }],
    ["recorded.openai-responses", "openai-responses", { conversations: 30 }],
    ["recorded.anthropic", "anthropic", { conversations: 30 }],
    ["recorded.gemini", "gemini", { conversations: 30 }],
  ])("%s is detected as %s, and comes back equal as JSON", async (name, format, expected) => {
    const file = `${sharedData}${name}.jsonl`;
    const { code, stderr } = await it.cli(["import", file]);
    expect([code, stderr]).toEqual([0, `Imported ${expected.conversations} conversations (${format}).\n`]);
    expect(await counts()).toMatchObject(expected);

    // By way of the turnstore format, which must lose nothing either.
    const { stdout: complete } = await it.cli(["export"]);
    await it.server.reset();
    await it.cli(["import"], { input: complete });
    expect((await it.cli(["export"])).stdout).toBe(complete);
    expect(valuesOf((await it.cli(["export", "--format", format])).stdout)).toEqual(valuesIn(file));
  });

  test("a ChatGPT tree keeps its forks and its active leaf", async () => {
    const [id] = linesOf((await it.cli(["import", `${sharedData}chatgpt-tree.json`])).stdout);
    expect(await counts()).toEqual({ conversations: 1, messages: 12, calls: 0, results: 0, exchanges: 3 });
    const [{ conversation, messages }] = valuesOf((await it.cli(["export", id])).stdout);
    expect(conversation).toMatchObject({
      title: "Assist user with summary",
      chainLength: 7,
      headId: "f63b8e17-aa5c-4ca6-a1bf-d4d285e269b8",
      createTime: "2024-05-01T17:37:11.148505Z",
    });
    const parents = new Set(messages.map((message) => message.parentId));
    expect(messages.filter((message) => !parents.has(message.id))).toHaveLength(3);
  });
});
