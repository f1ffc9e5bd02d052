import { spawnSync } from "node:child_process";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { convertToModelMessages, generateText, jsonSchema, validateUIMessages } from "ai";
import { MockLanguageModelV3 } from "ai/test";
import { generateText as generateText7 } from "ai7";
import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { Format, OpenCalls } from "../../src/common/api.js";
import { readProvider } from "../../src/formats/index.js";
import { hasSharedData } from "../support/needs.js";
import { bodies } from "./bodies.js";
import { histories } from "./histories.js";
import { contextOf, dataFiles, formats, linesOf, read, U, written } from "./support.js";

const recorded = hasSharedData()
  ? dataFiles.flatMap(([file, format]) =>
      linesOf(file)
        .slice(0, file.startsWith("recorded") ? 30 : 2)
        .map((json) => ({ format, json })),
    )
  : [];
const generated = fc.sample(histories, { seed: 5, numRuns: 40 });
/** Ordinary bodies of each format, which need no public data. */
const ordinary = formats.flatMap(([, format]) =>
  generated
    .slice(0, 5)
    .map((messages) => ({ format, json: JSON.stringify(written(format, [U("Hi"), ...messages])) })),
);
const samples = [
  ...generated.map((messages) => ({ messages })),
  ...[...bodies, ...ordinary, ...recorded].map(({ format, json }) => ({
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
  [Format.AI_SDK]: '{ system?: import("ai").Prompt["system"]; messages: import("ai").ModelMessage[] }',
  [Format.AI_SDK_UI]: '{ messages: import("ai").UIMessage[] }',
  [Format.BEDROCK]:
    'Pick<import("@aws-sdk/client-bedrock-runtime").ConverseRequest, "system" | "messages" | "toolConfig">',
};

/** AWS's SDK takes bytes where its JSON has base64. */
const asCode = (format, json) =>
  format === Format.BEDROCK
    ? json.replace(/"(bytes|redactedContent)":"[^"]*"/g, '"$1":new Uint8Array()')
    : json;

test("what the writers make has the official SDKs' request types", async () => {
  const root = fileURLToPath(new URL("../../node_modules/", import.meta.url));
  mkdirSync(join(root, ".cache"), { recursive: true });
  const folder = mkdtempSync(join(root, ".cache", "request-types-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const lines = [];
  // What came in a format goes back with its caller's own fields, which its SDK need not know. So such a
  // line may fail, if the line with its original does.
  const originals = new Map();
  const checked = [];
  for (const [, format] of formats) {
    lines.push(
      `type Request${format} = ${REQUEST_TYPES[format]};`,
      "// @ts-expect-error",
      `({ wrong: 1 }) satisfies Request${format};`,
    );
    for (const { origin, messages } of samples) {
      const page = JSON.stringify(written(format, messages));
      const bodies = new Set([page, (await contextOf(messages, format)).json]);
      if (origin === format) {
        const later = [...messages, U("More")];
        for (const maxMessages of [0, 6]) bodies.add((await contextOf(later, format, { maxMessages })).json);
      }
      const original = lines.length + 1;
      if (origin === format) checked.push({ format, original });
      for (const json of bodies) {
        lines.push(`(${asCode(format, json)}) satisfies Request${format};`);
        if (origin === format) originals.set(lines.length, original);
      }
    }
  }
  writeFileSync(join(folder, "requests.ts"), lines.join("\n"));
  const compilerOptions = { strict: true, noEmit: true, skipLibCheck: true, module: "preserve", types: [] };
  writeFileSync(join(folder, "tsconfig.json"), JSON.stringify({ compilerOptions, files: ["requests.ts"] }));
  const { stdout, stderr } = spawnSync(process.execPath, [join(root, "typescript/bin/tsc"), "-p", folder], {
    encoding: "utf8",
  });
  const errors = (stdout + stderr).split(/\n(?=\S)/).filter(Boolean);
  const lineOf = (error) => Number(/requests\.ts\((\d+),/.exec(error)?.[1]);
  const failed = new Set(errors.map(lineOf));
  const ours = errors.filter((error) => !failed.has(originals.get(lineOf(error))));
  expect(ours.join("\n").slice(0, 4_000)).toBe("");
  // Some originals hold fields that their SDK lacks, such as `reasoning_content`, and so excuse nothing
  // that was made from them. Each format therefore also has samples whose original does compile.
  expect(failed.size).toBeGreaterThan(0);
  expect(checked.filter(({ original }) => !failed.has(original)).map(({ format }) => format)).toEqual(
    expect.arrayContaining(formats.map(([, format]) => format)),
  );
  expect(failed.size).toBeLessThan(originals.size / 2);
});

function generate(prompt, call = generateText) {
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
  return call({
    model,
    experimental_download: async (files) => files.map(() => null),
    ...prompt,
  });
}

test.each([
  [6, generateText],
  [7, generateText7],
])("AI SDK %i takes our model messages", async (_, call) => {
  for (const { messages } of samples) {
    const { body } = await contextOf(messages, Format.AI_SDK);
    if (body.messages.length > 0) expect((await generate(body, call)).finishReason).toBe("stop");
  }
  const open = [
    { role: "assistant", content: [{ type: "tool-call", toolCallId: "c", toolName: "f", input: {} }] },
  ];
  await expect(generate({ messages: open }, call)).rejects.toThrow(/missing/i);
});

test("the AI SDK runs an approved call once, even if its id repeats", async () => {
  const asked = (approvalId) => [
    { role: "user", content: "Pay" },
    {
      role: "assistant",
      content: [
        { type: "tool-call", toolCallId: "c", toolName: "pay", input: { approvalId } },
        { type: "tool-approval-request", approvalId, toolCallId: "c" },
      ],
    },
    { role: "tool", content: [{ type: "tool-approval-response", approvalId, approved: true }] },
  ];
  const output = { type: "text", value: "Paid" };
  const paid = { role: "tool", content: [{ type: "tool-result", toolCallId: "c", toolName: "pay", output }] };
  const runs = async (history) => {
    const ran = [];
    const execute = ({ approvalId }) => ran.push(approvalId);
    const tools = { pay: { inputSchema: jsonSchema({}), needsApproval: true, execute } };
    const { messages } = read(Format.AI_SDK, history);
    await generate({
      tools,
      ...(await contextOf(messages, Format.AI_SDK, { openCalls: OpenCalls.KEEP })).body,
    });
    return ran;
  };
  expect(await runs(asked("first"))).toEqual(["first"]);
  expect(await runs([...asked("first"), paid])).toEqual([]);
  expect(await runs([...asked("first"), paid, ...asked("second")])).toEqual(["second"]);
});

test("the AI SDK validates our UI messages, and takes them once converted", async () => {
  for (const { messages } of samples) {
    const { body } = await contextOf(messages, Format.AI_SDK_UI);
    if (body.messages.length === 0) continue;
    const page = written(Format.AI_SDK_UI, messages);
    if (page.messages.length > 0) await validateUIMessages(page);
    const converted = await convertToModelMessages(await validateUIMessages(body));
    expect((await generate({ messages: converted, allowSystemInMessages: true })).finishReason).toBe("stop");
  }
});
