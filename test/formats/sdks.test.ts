import { spawnSync } from "node:child_process";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { convertToModelMessages, generateText, validateUIMessages } from "ai";
import { MockLanguageModelV3 } from "ai/test";
import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { Format } from "../../src/common/api.js";
import { readProvider } from "../../src/formats/index.js";
import { hasSharedData } from "../support/needs.js";
import { bodies } from "./bodies.js";
import { histories } from "./histories.js";
import { contextOf, dataFiles, formats, linesOf, written } from "./support.js";

const recorded = hasSharedData()
  ? dataFiles.flatMap(([file, format]) =>
      linesOf(file)
        .slice(0, file.startsWith("recorded") ? 30 : 2)
        .map((json) => ({ format, json })),
    )
  : [];
const samples = [
  ...fc.sample(histories, { seed: 5, numRuns: 40 }).map((messages) => ({ messages })),
  ...[...bodies, ...recorded].map(({ format, json }) => ({
    origin: format,
    messages: readProvider(format, json).messages,
  })),
];

const REQUEST_TYPES = {
  [Format.OPENAI_CHAT]:
    'Pick<import("openai/resources/chat/completions").ChatCompletionCreateParams, "messages">',
  [Format.OPENAI_RESPONSES]:
    'Pick<import("openai/resources/responses/responses").ResponseCreateParams, "instructions" | "input">',
  [Format.ANTHROPIC]:
    'Pick<import("@anthropic-ai/sdk/resources/messages").MessageCreateParams, "system" | "messages">',
  [Format.GEMINI]:
    '{ systemInstruction?: import("@google/genai").Content; contents: import("@google/genai").Content[] }',
  [Format.AI_SDK]: '{ system?: string; messages: import("ai").ModelMessage[] }',
  [Format.AI_SDK_UI]: '{ messages: import("ai").UIMessage[] }',
};

test("what the writers make has the official SDKs' request types", async () => {
  const root = fileURLToPath(new URL("../../node_modules/", import.meta.url));
  mkdirSync(join(root, ".cache"), { recursive: true });
  const folder = mkdtempSync(join(root, ".cache", "request-types-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const lines = [];
  for (const [, format] of formats) {
    lines.push(
      `type Request${format} = ${REQUEST_TYPES[format]};`,
      "// @ts-expect-error",
      `({ wrong: 1 }) satisfies Request${format};`,
    );
    // What came in a format goes back with its caller's own fields, which its SDK need not know.
    for (const { messages } of samples.filter(({ origin }) => origin !== format)) {
      const page = JSON.stringify(written(format, messages));
      for (const json of new Set([page, (await contextOf(messages, format)).json]))
        lines.push(`(${json}) satisfies Request${format};`);
    }
  }
  writeFileSync(join(folder, "requests.ts"), lines.join("\n"));
  const compilerOptions = { strict: true, noEmit: true, skipLibCheck: true, module: "preserve", types: [] };
  writeFileSync(join(folder, "tsconfig.json"), JSON.stringify({ compilerOptions, files: ["requests.ts"] }));
  const { stdout, stderr, status } = spawnSync(
    process.execPath,
    [join(root, "typescript/bin/tsc"), "-p", folder],
    { encoding: "utf8" },
  );
  expect({ output: (stdout + stderr).slice(0, 4_000), status }).toEqual({ output: "", status: 0 });
});

function generate(prompt) {
  const model = new MockLanguageModelV3({
    // Every address counts as one that the model reads itself, so that the SDK downloads nothing.
    supportedUrls: { "*/*": [/./] },
    doGenerate: {
      content: [],
      finishReason: { unified: "stop" },
      usage: { inputTokens: {}, outputTokens: {} },
      warnings: [],
    },
  });
  return generateText({
    model,
    allowSystemInMessages: true,
    experimental_download: async (files) => files.map(() => null),
    ...prompt,
  });
}

test("the AI SDK takes our model messages", async () => {
  for (const { messages } of samples) {
    const { body } = await contextOf(messages, Format.AI_SDK);
    if (body.messages.length > 0) expect((await generate(body)).finishReason).toBe("stop");
  }
  const open = [
    { role: "assistant", content: [{ type: "tool-call", toolCallId: "c", toolName: "f", input: {} }] },
  ];
  await expect(generate({ messages: open })).rejects.toThrow(/missing/i);
});

test("the AI SDK validates our UI messages, and takes them once converted", async () => {
  for (const { messages } of samples) {
    const { body } = await contextOf(messages, Format.AI_SDK_UI);
    if (body.messages.length === 0) continue;
    const page = written(Format.AI_SDK_UI, messages);
    if (page.messages.length > 0) await validateUIMessages(page);
    const converted = await convertToModelMessages(await validateUIMessages(body));
    expect((await generate({ messages: converted })).finishReason).toBe("stop");
  }
});
