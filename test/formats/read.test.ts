import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { ErrorReason, Format, Role } from "../../src/common/api.js";
import { TurnstoreError } from "../../src/domain/errors.js";
import { readProvider, writeProvider } from "../../src/formats/index.js";
import { bodies } from "./bodies.js";
import { faultsOf } from "./checkers.js";
import { contextOf, detectFormat, formats, kindsOf, read, roundTrip, stored, U, written } from "./support.js";

const { OPENAI_CHAT: CHAT, OPENAI_RESPONSES: RESPONSES, ANTHROPIC, GEMINI, AI_SDK, AI_SDK_UI } = Format;

const chatMessage = { role: "assistant", content: "Hello", refusal: null, annotations: [] };
const items = [
  { type: "reasoning", id: "rs_1", summary: [], encrypted_content: "secret" },
  {
    type: "message",
    id: "msg_1",
    role: "assistant",
    status: "completed",
    content: [{ type: "output_text", text: "Hello", annotations: [] }],
  },
];
const blocks = [{ type: "text", text: "Hello", citations: null }];
const content = { role: "model", parts: [{ text: "Hello", thoughtSignature: "CiQB" }] };
const sdkMessages = [{ role: "assistant", content: [{ type: "text", text: "Hello" }] }];

/** Each spent 100 tokens of input, 60 of them read from the cache, and 20 of output, 5 of them on reasoning. */
const responses = [
  {
    format: CHAT,
    resent: [chatMessage],
    finishReason: "stop",
    usage: {
      prompt_tokens: 100,
      prompt_tokens_details: { cached_tokens: 60 },
      completion_tokens: 20,
      completion_tokens_details: { reasoning_tokens: 5 },
    },
    response: (usage) => ({
      id: "r1",
      object: "chat.completion",
      model: "m",
      usage,
      choices: [{ index: 0, message: chatMessage, finish_reason: "stop" }],
    }),
  },
  {
    format: RESPONSES,
    resent: items,
    finishReason: "max_output_tokens",
    usage: {
      input_tokens: 100,
      input_tokens_details: { cached_tokens: 60 },
      output_tokens: 20,
      output_tokens_details: { reasoning_tokens: 5 },
    },
    response: (usage) => ({
      id: "r1",
      object: "response",
      model: "m",
      instructions: "Echoed",
      status: "incomplete",
      incomplete_details: { reason: "max_output_tokens" },
      usage,
      output: items,
    }),
  },
  {
    format: ANTHROPIC,
    resent: [{ content: blocks, role: "assistant" }],
    finishReason: "end_turn",
    usage: {
      input_tokens: 30,
      cache_read_input_tokens: 60,
      cache_creation_input_tokens: 10,
      output_tokens: 20,
      output_tokens_details: { thinking_tokens: 5 },
    },
    response: (usage) => ({
      id: "r1",
      type: "message",
      role: "assistant",
      model: "m",
      content: blocks,
      stop_reason: "end_turn",
      stop_sequence: null,
      usage,
    }),
  },
  {
    format: GEMINI,
    resent: [content],
    finishReason: "STOP",
    usage: {
      promptTokenCount: 100,
      cachedContentTokenCount: 60,
      candidatesTokenCount: 15,
      thoughtsTokenCount: 5,
    },
    response: (usageMetadata) => ({
      responseId: "r1",
      modelVersion: "m",
      usageMetadata,
      candidates: [{ content, finishReason: "STOP" }],
    }),
  },
  {
    format: AI_SDK,
    resent: sdkMessages,
    finishReason: "stop",
    usage: {
      inputTokens: 100,
      inputTokenDetails: { cacheReadTokens: 60 },
      outputTokens: 20,
      outputTokenDetails: { reasoningTokens: 5 },
    },
    response: (totalUsage) => ({
      totalUsage,
      finishReason: "stop",
      response: { id: "r1", modelId: "m", messages: sdkMessages },
    }),
  },
];

describe.each(responses)(
  "a response object of format $format",
  ({ format, resent, finishReason, usage, response }) => {
    const { messages, fields } = read(format, response(usage));

    test("brings its usage once, in our convention and raw", () => {
      expect(messages.filter((message) => message.usage)).toMatchObject([
        {
          model: "m",
          finishReason,
          usage: { inputTokens: 100n, cacheReadTokens: 60n, outputTokens: 20n, reasoningTokens: 5n },
        },
      ]);
      expect(JSON.parse(messages.at(-1).metadataJson)).toEqual({ response_id: "r1", usage });
      expect(fields).toBeUndefined();
    });

    test("comes back as request messages, which equal it when they are sent again", async () => {
      expect(Object.values(written(format, messages))).toEqual([resent]);
      const bare = messages.map((message) => ({
        ...message,
        model: "",
        finishReason: "",
        metadataJson: "",
        usage: undefined,
      }));
      expect(read(format, resent).messages).toEqual(bare);
      expect(faultsOf(format, (await contextOf([U("Hi"), ...messages], format)).body)).toEqual([]);
    });

    test("may follow its prompt in a list", () => {
      const prompt =
        format === GEMINI ? { role: "user", parts: [{ text: "Hi" }] } : { role: "user", content: "Hi" };
      expect(read(format, [prompt, response(usage)]).messages).toEqual([U("Hi"), ...messages]);
    });

    test("is detected", () => expect(detectFormat(JSON.stringify(response(usage)))).toBe(format));
  },
);

test("Anthropic's cache writes and compaction passes are part of the input", () => {
  const iterations = [
    { type: "compaction", input_tokens: 5_000, output_tokens: 100 },
    { type: "message", input_tokens: 30, output_tokens: 20 },
  ];
  const [message] = read(ANTHROPIC, responses[2].response({ ...responses[2].usage, iterations })).messages;
  expect(message.usage).toMatchObject({ inputTokens: 5_100n, cacheWriteTokens: 10n, outputTokens: 120n });
});

test("a blocked prompt keeps its reason and usage, and reaches no model", async () => {
  const { messages } = read(GEMINI, {
    promptFeedback: { blockReason: "SAFETY" },
    usageMetadata: { promptTokenCount: 9 },
  });
  expect(messages).toMatchObject([
    { role: Role.ASSISTANT, parts: [], finishReason: "SAFETY", usage: { inputTokens: 9n } },
  ]);
  expect((await contextOf([U("Hi"), ...messages], GEMINI)).body.contents).toHaveLength(1);
});

test("of several choices the first is taken, with a note", () => {
  const { messages, notes } = read(CHAT, {
    choices: [{ message: chatMessage }, { message: { role: "assistant", content: "Hi" } }],
  });
  expect([messages.length, kindsOf(notes)]).toEqual([1, ["CHOICES_IGNORED"]]);
});

test("a prompt or tools in the config of Google's SDKs are kept, with a note that no context has them", () => {
  const body = (config: object) => ({ contents: [{ role: "user", parts: [{ text: "Hi" }] }], config });
  const notesOn = (config: object) => read(GEMINI, body(config)).notes.map(({ text }) => text);
  const config = { system_instruction: "Be brief", tools: [{ googleSearch: {} }] };
  expect(notesOn(config)).toEqual([
    "No context will have config.system_instruction. Put it beside contents.",
    "No context will have config.tools. Put it beside contents.",
  ]);
  expect(JSON.parse(roundTrip(GEMINI, JSON.stringify(body(config))).json)).toEqual(body(config));
  expect(notesOn({ temperature: 0, tools: null })).toEqual([]);
});

test.each(formats)("in %s a string, one message, a list and a body read alike", (_, format) => {
  const body = written(format, [U("Hi")]);
  const [list] = Object.values(body);
  for (const value of ["Hi", list[0], list, body]) {
    expect(read(format, value).messages.map((message) => ({ ...message, groupId: "" }))).toEqual([U("Hi")]);
  }
});

test("a lone surrogate becomes U+FFFD, with a note", () => {
  const { messages, notes } = readProvider(
    CHAT,
    '{"role":"user","content":"a\\ud83d \\ud83d\\ude00","\\udc00":1}',
  );
  expect(messages[0]).toMatchObject({
    parts: [{ kind: { value: "a\ufffd 😀" } }],
    providerFields: { json: '{"\ufffd":1}' },
  });
  expect(kindsOf(notes)).toEqual(["TEXT_REPLACED"]);
});

test("one format's JSON read as another is kept, with a doubt", () => {
  expect(read(CHAT, JSON.parse(bodies[2].json)).notes).toMatchObject([
    { text: expect.stringContaining("looks like anthropic") },
  ]);
});

test("a UI message is stored as its steps, which stay equal as it grows", () => {
  const asked = { type: "tool-lookup", toolCallId: "c", input: {}, state: "input-available" };
  const message = (...parts) => ({ id: "a1", role: "assistant", parts: [{ type: "step-start" }, ...parts] });
  const grown = read(
    AI_SDK_UI,
    message(
      { ...asked, state: "output-available", output: 3 },
      { type: "step-start" },
      { type: "text", text: "3" },
    ),
  ).messages;
  expect(grown.map(({ role, groupId, id }) => [role, groupId, id])).toEqual([
    [Role.ASSISTANT, "a1", ""],
    [Role.TOOL, "a1", ""],
    [Role.ASSISTANT, "a1", ""],
  ]);
  expect(read(AI_SDK_UI, message(asked)).messages).toEqual([grown[0]]);
});

test.each([
  [
    CHAT,
    '{"messages":[',
    "provider.json: is not JSON: expected a value at character 14, but it is cut off there",
  ],
  [
    CHAT,
    "42",
    "provider.json: must be a request body, a response, a message, a list of them or a string, but is 42",
  ],
  [
    CHAT,
    '{"contents":[]}',
    "provider.json.messages: must be a list, in a request body of openai-chat, but is missing",
  ],
  [
    CHAT,
    '[{"role":"constructor"}]',
    'provider.json[0].role: must be one of system, developer, user, assistant, tool, function, but is "constructor"',
  ],
  [
    CHAT,
    '{"role":"tool","content":"3"}',
    "provider.json.tool_call_id: must be a string that is not empty, but is missing",
  ],
  [CHAT, '{"choices":[{"delta":{}}]}', "provider.json.choices[0].message: must be an object, but is missing"],
  [
    CHAT,
    '{"choices":[{"message":{"role":"assistant"}}],"usage":{"prompt_tokens":-1}}',
    "provider.json.usage.prompt_tokens: must be a count, but is -1",
  ],
  [
    RESPONSES,
    '{"input":[{"type":"function_call","call_id":"c","name":"f"}]}',
    "provider.json.input[0].arguments: must be a string, but is missing",
  ],
  [
    ANTHROPIC,
    '{"messages":[{"role":"user","content":7}]}',
    "provider.json.messages[0].content: must be a string or a list of blocks, but is 7",
  ],
  [
    ANTHROPIC,
    '{"role":"user","content":[{"type":"tool_use","id":"c","name":"f"}]}',
    "provider.json.content[0]: is a tool call, which only an assistant message may hold",
  ],
  [
    GEMINI,
    '{"contents":[{"parts":["Hi"]}]}',
    'provider.json.contents[0].parts[0]: must be an object, but is "Hi"',
  ],
  [
    AI_SDK_UI,
    '{"id":"u","role":"user","content":"Hi"}',
    "provider.json.parts: must be a list, but is missing",
  ],
  [Format.UNSPECIFIED, '"Hi"', "provider.format: must name a format, such as FORMAT_OPENAI_CHAT"],
])("format %i refuses %s", (format, json, message) => {
  expect(() => readProvider(format, json)).toThrow(
    expect.objectContaining({ reason: ErrorReason.INVALID_ARGUMENT, message }),
  );
});

test.each(["", "{", '"Hi"', "{}", "[]", '{"title":"x","mapping":{}}'])("%j has no format", (json) => {
  expect(detectFormat(json)).toBeUndefined();
});

/** Replaces, removes or wraps the value at one of a document's places. */
function mutate(root, place, replacement) {
  const places = [];
  const visit = (holder) => {
    for (const [key, value] of Object.entries(holder)) {
      places.push([holder, key]);
      if (typeof value === "object" && value !== null) visit(value);
    }
  };
  visit(root);
  const [holder, key] = places[place % places.length] ?? [{}, ""];
  holder[key] =
    replacement === "borrow"
      ? structuredClone(places[(place * 31) % places.length]?.reduce((from, name) => from[name]))
      : replacement;
}

test.each(formats)(
  "damaged %s is refused with a TurnstoreError, or comes back equal and can be written in every format",
  async (_, format) => {
    const seeds = [
      ...bodies.map(({ json }) => json),
      ...responses.map(({ response, usage }) => JSON.stringify(response(usage))),
    ];
    const own = bodies.find((body) => body.format === format).json;
    const change = fc.tuple(
      fc.nat(10_000),
      fc.oneof(
        fc.constantFrom(undefined, null, "", "borrow", [], {}, -1, true),
        fc.jsonValue({ maxDepth: 2 }),
      ),
    );
    let accepted = 0;
    await fc.assert(
      fc.asyncProperty(
        fc.constantFrom(...seeds, ...seeds.map(() => own)),
        fc.array(change, { minLength: 1, maxLength: 3 }),
        async (seed, changes) => {
          const value = JSON.parse(seed);
          for (const [place, replacement] of changes) mutate(value, place, structuredClone(replacement));
          let messages: ReturnType<typeof stored>;
          try {
            messages = stored(read(format, value).messages);
          } catch (error) {
            expect(error).toBeInstanceOf(TurnstoreError);
            return;
          }
          accepted++;
          for (const [, other] of formats) JSON.parse(writeProvider(other, messages, []).json);
          await contextOf(messages, format);
          // A lone message or part in place of a list is the one spelling that is not kept.
          const json = JSON.stringify(value);
          if (
            seed !== own ||
            !Array.isArray(value.messages ?? value.input ?? value.contents) ||
            json.includes('"parts":{')
          )
            return;
          expect(JSON.parse(roundTrip(format, json).json)).toEqual(JSON.parse(json));
        },
      ),
      { seed: 5, numRuns: 250 },
    );
    expect(accepted).toBeGreaterThan(30);
  },
);

test("a list that is too long is refused before its entries are read", () => {
  expect(() => readProvider(Format.OPENAI_CHAT, '{"messages":[1,2,3]}', 2)).toThrow("over the limit of 2");
});
