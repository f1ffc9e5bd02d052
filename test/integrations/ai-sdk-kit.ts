import { vi } from "vitest";
import { z } from "zod";
import * as errors from "../../src/client/errors.js";
import * as client from "../../src/client/index.js";
import { needs } from "../support/needs.js";

/** The packages to test against. The current major needs Node 22. */
export const sdkPackages = needs("Node 22, for AI SDK 7", Number.parseInt(process.versions.node, 10) >= 22)
  ? ["ai", "ai7"]
  : ["ai"];

const usage = {
  inputTokens: { total: 10, noCache: 6, cacheRead: 4, cacheWrite: 0 },
  outputTokens: { total: 5, text: 3, reasoning: 2 },
};

/** A model's stream for a text that comes in these pieces. A function among them is awaited. */
export const says = (...pieces) => [
  { type: "text-start", id: "t" },
  ...pieces.map((delta) => (typeof delta === "string" ? { type: "text-delta", id: "t", delta } : delta)),
  { type: "text-end", id: "t" },
];

export const thinks = (delta, providerMetadata) => [
  { type: "reasoning-start", id: "r" },
  { type: "reasoning-delta", id: "r", delta },
  { type: "reasoning-end", id: "r", providerMetadata },
];

export function calls(id, toolName, city = "Oslo", fields = {}) {
  const input = JSON.stringify({ city });
  return [
    { type: "tool-input-start", id, toolName, ...fields },
    ...[input.slice(0, 5), input.slice(5)].map((delta) => ({ type: "tool-input-delta", id, delta })),
    { type: "tool-input-end", id },
    { type: "tool-call", toolCallId: id, toolName, input, ...fields },
  ];
}

/** The end of a step, with the provider's own usage object and metadata. */
export const reports = (raw, providerMetadata?) => ({
  type: "finish",
  usage: { ...usage, raw },
  finishReason: { unified: "stop" },
  providerMetadata,
});

/** Holds a model's stream until it is opened. */
export function gate() {
  let open: (value?: unknown) => void = () => {};
  const opened = new Promise((resolve) => {
    open = resolve;
  });
  return Object.assign(() => opened, { open });
}

export const plain = (value) => JSON.parse(JSON.stringify(value));

/** One major of the SDK, with the integration and its example loaded on top of it. */
export async function loadKit(name: string) {
  vi.resetModules();
  // The client is not loaded again: its errors are known by their class.
  vi.doMock("../../src/client/index.js", () => client);
  vi.doMock("../../src/client/errors.js", () => errors);
  if (name === "ai7") vi.doMock("ai", () => import("ai7"));
  const ai = await import("ai");
  const Model =
    name === "ai7"
      ? (await import("ai7/test")).MockLanguageModelV4
      : (await import("ai/test")).MockLanguageModelV3;
  const { TurnstoreChats } = await import("../../src/integrations/ai-sdk/index.js");
  const { chatRoutes } = await import("../../examples/frameworks/ai-sdk.js");

  const inputSchema = z.object({ city: z.string() });
  const execute = async ({ city }) => ({ city, celsius: 3 });
  const tools = {
    weather: ai.tool({ inputSchema, execute }),
    book: ai.tool({ inputSchema, execute, needsApproval: true }),
    locate: ai.tool({ inputSchema }),
    lookup: ai.dynamicTool({ inputSchema, execute: async () => "Found" }),
    broken: ai.tool({ inputSchema, execute: () => Promise.reject(new Error("No signal")) }),
  };

  /** A model that streams each of these steps in turn. */
  function modelOf(...steps) {
    const model = new Model({
      modelId: "mock",
      async doStream({ abortSignal }) {
        const parts = steps[model.doStreamCalls.length - 1].flat();
        const unified = parts.some(({ type }) => type === "tool-call") ? "tool-calls" : "stop";
        const stream = new ReadableStream({
          async start(controller) {
            abortSignal?.addEventListener("abort", () => controller.error(abortSignal.reason));
            for (const part of parts) await (typeof part === "function" ? part() : controller.enqueue(part));
            if (parts.at(-1)?.type !== "finish")
              controller.enqueue({ type: "finish", usage, finishReason: { unified } });
            controller.close();
          },
        });
        return { stream };
      },
    });
    return model;
  }

  /** The SDK's own chat client, which `useChat` wraps. `routes` gives the handlers for each request. */
  function browser(id, routes, messages = []) {
    const state = {
      status: "ready",
      error: undefined,
      messages,
      pushMessage: (message) => state.replaceMessage(state.messages.length, message),
      popMessage: () => state.messages.pop(),
      replaceMessage(index, message) {
        state.messages = state.messages.toSpliced(index, 1, structuredClone(message));
      },
      snapshot: (value) => structuredClone(value),
    };
    const fetch = (url, init) =>
      init.method === "POST" ? routes().send(new Request(url, init)) : routes().resume(id);
    const transport = new ai.DefaultChatTransport({ api: "http://127.0.0.1/api/chat", fetch });
    return new (class extends ai.AbstractChat {})({ id, state, transport });
  }

  /** The routes of an app that stores nothing: the browser's memory is all there is. */
  const inMemoryRoutes = (model) => ({
    async send(request) {
      const { messages } = await request.json();
      const history = await ai.convertToModelMessages(messages, { ignoreIncompleteToolCalls: true });
      const result = ai.streamText({ model, tools, messages: history, stopWhen: ai.stepCountIs(8) });
      return ai.createUIMessageStreamResponse({ stream: result.toUIMessageStream() });
    },
  });

  return { ai, TurnstoreChats, chatRoutes, tools, modelOf, browser, inMemoryRoutes };
}
