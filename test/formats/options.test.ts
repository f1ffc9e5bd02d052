import { create } from "@bufbuild/protobuf";
import { describe, expect, test } from "vitest";
import { ErrorReason, Format, ProviderFieldsSchema, Target } from "../../src/common/api.js";
import { countText } from "../../src/formats/context/tokens.js";
import { faultsOf } from "./checkers.js";
import {
  A,
  call,
  contextFrom,
  contextOf,
  json,
  media,
  PNG,
  read,
  result,
  S,
  sourceOf,
  stored,
  T,
  thinking,
  U,
} from "./support.js";

const { OPENAI_CHAT: CHAT, OPENAI_RESPONSES: RESPONSES, ANTHROPIC, GEMINI, BEDROCK, AI_SDK } = Format;
const LONG = "word ".repeat(100);
const CLEARED = "[Old result cleared]";
const contents = ({ body }) => body.messages.map(({ content, tool_calls }) => tool_calls?.[0].id ?? content);
const steps = (count, text = "") =>
  Array.from({ length: count }, (_, step) => [
    A(call(`c${step}`)),
    T(result(`c${step}`, `r${step}${text}`)),
  ]).flat();
const inputOf = (value, format = 0) => ({ input: { format, json: JSON.stringify(value) } });

describe("input", () => {
  test("follows the history, in any format, and counts in the budget", async () => {
    const history = [U("Old"), A("Answer"), U("Q"), A("A")];
    const request = inputOf({ parts: [{ text: "New" }] }, GEMINI);
    const whole = await contextOf(history, CHAT, request);
    expect(whole.json).toBe((await contextOf([...history, U("New")], CHAT)).json);
    expect(contents(await contextOf(history, CHAT, { ...request, maxTokens: whole.tokenCount - 1 }))).toEqual(
      ["Q", "A", "New"],
    );
  });

  test("is never cut", async () => {
    const input = [
      { role: "user", content: LONG },
      { role: "user", content: "Q" },
    ];
    await expect(contextOf([], CHAT, { ...inputOf(input), maxTokens: 50 })).rejects.toMatchObject({
      reason: ErrorReason.CONTEXT_DOES_NOT_FIT,
      message: expect.stringContaining("input"),
    });
  });

  test("keeps its system message when all the history is cut", async () => {
    const input = [
      { role: "system", content: "In French" },
      { role: "user", content: "Q" },
    ];
    expect(contents(await contextOf([U(LONG)], CHAT, { ...inputOf(input), maxTokens: 50 }))).toEqual([
      "In French",
      "Q",
    ]);
  });

  test("answers open calls, by id or by name, and is refused if it answers none", async () => {
    const history = [U("Q"), A(call("c1", "{}", "f"), call("c2", "{}", "g"))];
    const parts = ["g", "f"].map((name) => ({ functionResponse: { name, response: { output: name } } }));
    const context = await contextOf(history, CHAT, inputOf({ parts }, GEMINI));
    expect([contents(context), context.kinds]).toEqual([["Q", "c1", "f", "g"], []]);
    await expect(
      contextOf(history, CHAT, inputOf({ role: "tool", tool_call_id: "x", content: "r" })),
    ).rejects.toMatchObject({
      reason: ErrorReason.ORPHAN_TOOL_RESULT,
    });
  });

  test("may be a request body, whose prompt is not repeated and whose tools are sent", async () => {
    const tools = [{ name: "f", input_schema: { type: "object" } }];
    const body = { model: "m", system: "Rules", tools, messages: [{ role: "user", content: "New" }] };
    const context = await contextOf([S("Rules"), U("Q"), A("A")], ANTHROPIC, inputOf(body));
    expect(context.body).toEqual({
      system: "Rules",
      tools,
      messages: [expect.anything(), expect.anything(), body.messages[0]],
    });
  });
});

describe("keep_tool_results", () => {
  test("clears older results with a note, and keeps their calls", async () => {
    const context = await contextOf([U("Task"), ...steps(3)], CHAT, { keepToolResults: 2 });
    expect([contents(context), context.kinds]).toEqual([
      ["Task", "c0", CLEARED, "c1", "r1", "c2", "r2"],
      ["RESULT_CLEARED"],
    ]);
  });

  test("keeps between that many and 15 more whole, and never brings one back", async () => {
    let cleared = 0;
    const history = [U("Task"), ...steps(150)];
    for (let length = 3; length <= 150; length++) {
      const context = await contextOf(history.slice(0, 1 + 2 * length), CHAT, { keepToolResults: 3 });
      const now = contents(context).filter((text) => text === CLEARED).length;
      expect(now).toBeGreaterThanOrEqual(Math.max(cleared, length - 18));
      expect(now).toBeLessThanOrEqual(length - 3);
      cleared = now;
    }
  });

  test("in a short chain, clears at least half of the results that it may", async () => {
    for (let length = 6; length <= 40; length++) {
      const context = await contextOf([U("Task"), ...steps(length)], CHAT, { keepToolResults: 3 });
      const cleared = contents(context).filter((text) => text === CLEARED).length;
      expect(cleared).toBeGreaterThanOrEqual(Math.floor((length - 3) / 2));
    }
  });

  const outcome = { type: "exit", exit_code: 1 };
  test.each([
    [
      "computer",
      { type: "computer_screenshot", file_id: "whole" },
      { type: "computer_screenshot", image_url: expect.stringContaining("image/png") },
    ],
    ["shell", [{ stdout: "whole", stderr: "whole", outcome }], [{ stdout: CLEARED, stderr: "", outcome }]],
    ["apply_patch", "whole", CLEARED],
  ])("clears the results of OpenAI's %s tool too", async (tool, output, placeholder) => {
    const items = ["a", "b", "c"].flatMap((call_id) => [
      { type: `${tool}_call`, call_id },
      { type: `${tool}_call_output`, call_id, output },
    ]);
    const { body, kinds } = await contextOf([U("Task"), ...read(RESPONSES, items).messages], RESPONSES, {
      keepToolResults: 2,
    });
    expect([body.input.slice(1), kinds]).toEqual([
      items.with(1, { ...items[1], output: placeholder }),
      ["RESULT_CLEARED"],
    ]);
  });

  test("never clears part of the newest step, or a result that came late", async () => {
    const history = [
      U("Task"),
      A(call("slow")),
      ...steps(8),
      A(call("a"), call("b")),
      T(result("a", "ra")),
      T(result("b", "rb"), result("slow", "rs")),
    ];
    expect(contents(await contextOf(history, CHAT, { keepToolResults: 1 }))).toEqual(
      expect.arrayContaining(["rs", "ra", "rb", CLEARED]),
    );
  });

  test("drops signed thinking when the boundary moves, and only then", async () => {
    const history = [U("Task")];
    let thinkingMark = "";
    let previous = [];
    for (let step = 0; step < 20; step++) {
      const context = await contextOf(history, ANTHROPIC, { keepToolResults: 2, thinkingMark });
      const { messages } = context.body;
      const extendsPrevious = JSON.stringify(messages.slice(0, previous.length)) === JSON.stringify(previous);
      if (step > 0) expect(context.json.includes(`signed-${step - 1}`)).toBe(extendsPrevious);
      if (!extendsPrevious) expect(context.json).not.toContain("signed-");
      [previous, thinkingMark] = [messages, context.thinkingMark];
      history.push(
        A(thinking("Hm", `signed-${step}`, ANTHROPIC), call(`c${step}`)),
        T(result(`c${step}`, "r")),
      );
    }
    expect(JSON.stringify(previous)).toContain(CLEARED);
  });
});

describe("max_tool_result_tokens", () => {
  test.each([LONG.repeat(50), "🌧".repeat(5_000), "x".repeat(100_000)])(
    "keeps the start and the end, and says what is missing (%#)",
    async (middle) => {
      const text = `Start ${middle} end.`;
      const history = [U("Q"), A(call("a"), call("b")), T(result("a", text), result("b", "Short"))];
      const context = await contextOf(history, CHAT, { maxToolResultTokens: 100, maxTokens: 200 });
      const [excerpt, short] = contents(context).slice(2);
      const [, start, missing, end] = /^(Start .*)\n\[… (\d+) characters left out …\]\n(.* end\.)$/s.exec(
        excerpt,
      );
      expect([
        start.length + Number(missing) + end.length,
        excerpt.isWellFormed(),
        short,
        context.kinds,
      ]).toEqual([text.length, true, "Short", ["RESULT_SHORTENED"]]);
      expect(await countText(excerpt)).toBeLessThanOrEqual(100);
      expect(await countText(excerpt)).toBeGreaterThan(80);
    },
  );

  test("gives each format its own excerpt, when one takes a file as text and another as media", async () => {
    const table = media("text/csv", "data", Buffer.from("city,rain"));
    const chain = sourceOf(stored([U("Q"), A(call("c")), T(result("c", LONG, table))]));
    for (const format of [BEDROCK, CHAT, BEDROCK]) {
      const { json } = await contextFrom(chain, format, { maxToolResultTokens: 40 });
      expect(json.match(new RegExp(`city,rain|${btoa("city,rain")}`, "g"))).toHaveLength(1);
    }
  });

  test("turns JSON into text, and leaves media", async () => {
    const history = [
      U("Q"),
      A(call("c")),
      T(result("c", json(JSON.stringify({ LONG })), media("image/png", "data", PNG))),
    ];
    const { body } = await contextOf(history, GEMINI, { maxToolResultTokens: 30 });
    expect(body.contents[2].parts[0].functionResponse).toMatchObject({
      response: { output: expect.stringContaining("left out") },
      parts: [{ inlineData: {} }],
    });
  });
});

describe("pinned_message_ids", () => {
  const history = [U("Rule"), A("Noted"), U("Task"), ...steps(3, LONG), U("Next")];

  test("outlive a cut and a summary", async () => {
    const request = { pinnedMessageIds: ["m0"] };
    expect(contents(await contextOf(history, CHAT, { ...request, maxMessages: 3 }))).toEqual([
      "Rule",
      "Next",
    ]);
    const summarized = await contextOf(history, CHAT, request, { summary: "Gist", summaryThroughId: "m8" });
    expect(contents(summarized).slice(1)).toEqual(["Rule", "Next"]);
  });

  test.each(["m3", "m4"])("a call or a result brings its step, whole: %s", async (id) => {
    for (const maxMessages of [3, 0]) {
      const request = { pinnedMessageIds: [id], maxMessages, keepToolResults: 1, maxToolResultTokens: 20 };
      expect(contents(await contextOf(history, CHAT, request))).toEqual(
        expect.arrayContaining(["c0", `r0${LONG}`, "Next"]),
      );
    }
  });

  test("a pinned step's media counts once towards the provider's limits", async () => {
    const images = Array.from({ length: 20 }, () => media("image/png", "data", PNG));
    const step = [U("Q"), A(call("c")), T(result("c", ...images))];
    expect(
      (await contextOf(step, BEDROCK, { pinnedMessageIds: ["m2"] })).json.match(/"image"/g),
    ).toHaveLength(20);
  });

  test("a late result brings its call", async () => {
    const late = [U("Q"), A(call("c")), U("Well?"), T(result("c", "late")), U("Other"), U("Next")];
    expect(contents(await contextOf(late, CHAT, { pinnedMessageIds: ["m3"], maxMessages: 3 }))).toEqual([
      "c",
      "late",
      "Next",
    ]);
  });

  test("must exist and fit", async () => {
    await expect(contextOf(history, CHAT, { pinnedMessageIds: ["m0", "gone"] })).rejects.toMatchObject({
      reason: ErrorReason.MESSAGE_NOT_FOUND,
      facts: { field: "pinned_message_ids[1]" },
    });
    await expect(contextOf(history, CHAT, { pinnedMessageIds: ["m4"], maxTokens: 50 })).rejects.toMatchObject(
      {
        reason: ErrorReason.CONTEXT_DOES_NOT_FIT,
      },
    );
  });
});

describe("cache_breakpoints", () => {
  const history = [S("Rules"), U("Old"), A("A"), U("Task"), A(call("c")), T(result("c", "Last"))];
  const MARK = /cache_?control|cachePoint/i;

  test.each([
    ["Anthropic", ANTHROPIC, 0],
    ["Bedrock", BEDROCK, 0],
    ["the AI SDK", AI_SDK, 0],
    ["OpenRouter", CHAT, Target.OPENROUTER],
  ])(
    "for %s, marks the prompt, the previous request's end and the last message",
    async (_, format, target) => {
      const { body } = await contextOf(history, format, { cacheBreakpoints: true, target });
      const marked = [body.system ?? [], ...body.messages]
        .map((entry) => JSON.stringify(entry))
        .filter((entry) => MARK.test(entry));
      expect(marked).toEqual(["Rules", "Task", "Last"].map((text) => expect.stringContaining(text)));
      expect(faultsOf(format, body, target)).toEqual([]);
    },
  );

  test.each([CHAT, RESPONSES, GEMINI])(
    "changes nothing for a provider that needs no marks (%i)",
    async (format) => {
      expect(await contextOf(history, format, { cacheBreakpoints: true })).toEqual(
        await contextOf(history, format),
      );
    },
  );

  test("stored marks are made valid in number and order, and stay stored as they were", async () => {
    const cache_control = { type: "ephemeral" };
    const tools = ["a", "b", "c", "d", "e"].map((name) => ({ name, input_schema: {}, cache_control }));
    const content = [{ type: "text", text: "Q", cache_control: { ...cache_control, ttl: "1h" } }];
    const { messages, fields } = read(ANTHROPIC, { tools, messages: [{ role: "user", content }] });
    const contexts = [];
    for (const _ of [1, 2])
      contexts.push(await contextOf(messages, ANTHROPIC, {}, { providerFields: [fields] }));
    const [{ body }] = contexts;
    expect(body.tools.map((tool) => "cache_control" in tool)).toEqual([false, false, true, true, true]);
    expect([body.messages[0].content[0].cache_control, faultsOf(ANTHROPIC, body)]).toEqual([
      cache_control,
      [],
    ]);
    expect(contexts[1]).toEqual(contexts[0]);
  });

  test("a mark inside a tool result moves onto it", async () => {
    const cache_control = { type: "ephemeral" };
    const inner = { type: "text", text: "r" };
    const block = { type: "tool_result", tool_use_id: "c" };
    const { messages } = read(ANTHROPIC, {
      role: "user",
      content: [{ ...block, content: [{ ...inner, cache_control }] }],
    });
    const { body } = await contextOf([U("Q"), A(call("c")), ...messages], ANTHROPIC);
    expect(body.messages[2].content).toEqual([{ ...block, content: [inner], cache_control }]);
  });

  test("of Bedrock's stored cache points, the newest four stay", async () => {
    const entries = [1, 2, 3, 4, 5].map((n) => ({
      role: "user",
      content: [{ text: `${n}` }, { cachePoint: { type: "default" } }],
    }));
    const { body } = await contextOf(read(BEDROCK, entries).messages, BEDROCK, { cacheBreakpoints: true });
    expect(body.messages[0].content.map(({ text }) => text ?? "|").join("")).toBe("12|3|4|5|");
  });
});

describe("convert_tools", () => {
  const [name, description] = ["lookup", "Finds a city"];
  const schema = { type: "object", properties: { city_name: { type: "string" } }, required: ["city_name"] };
  const spellings = [
    [CHAT, { tools: [{ type: "function", function: { name, description, parameters: schema } }] }],
    [RESPONSES, { tools: [{ type: "function", name, description, parameters: schema, strict: false }] }],
    [ANTHROPIC, { tools: [{ name, description, input_schema: schema }] }],
    [GEMINI, { tools: [{ functionDeclarations: [{ name, description, parametersJsonSchema: schema }] }] }],
    [
      BEDROCK,
      { toolConfig: { tools: [{ toolSpec: { name, description, inputSchema: { json: schema } } }] } },
    ],
  ];
  const converted = (from, fields, to, convertTools = true) =>
    contextOf(
      [U("Q")],
      to,
      { convertTools },
      { providerFields: [create(ProviderFieldsSchema, { format: from, json: JSON.stringify(fields) })] },
    );

  test.each(spellings)("turns format %i's into every other's, and counts them", async (from, fields) => {
    for (const [to, expected] of spellings) {
      const {
        body: { messages, input, contents, ...tools },
        kinds,
        tokenCount,
      } = await converted(from, fields, to);
      expect([tools, kinds, tokenCount > 30]).toEqual([expected, [], true]);
    }
  });

  test("without it, a note says that they were left out", async () => {
    const { body, kinds } = await converted(...spellings[0], GEMINI, false);
    expect([body.tools, kinds]).toEqual([undefined, ["TOOLS_LEFT_OUT"]]);
  });

  test("reads Gemini's own kind of schema, and leaves out its built-in tools", async () => {
    const parameters = {
      type: "OBJECT",
      properties: { type: { type: "ARRAY", nullable: true, max_items: "3", items: { type: "STRING" } } },
    };
    const tools = [{ function_declarations: [{ name, parameters }, { name: "now" }] }, { googleSearch: {} }];
    const { body, kinds } = await converted(GEMINI, { tools }, ANTHROPIC);
    expect([body.tools.map((tool) => tool.input_schema), kinds]).toEqual([
      [
        {
          type: "object",
          properties: { type: { type: ["array", "null"], maxItems: 3, items: { type: "string" } } },
        },
        { type: "object", properties: {} },
      ],
      ["TOOLS_LEFT_OUT"],
    ]);
  });
});
