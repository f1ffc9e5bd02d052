import { describe, expect, test } from "vitest";
import { Format } from "../../../src/client/node.js";
import { pngUrl, setUpSources } from "./support.js";

const it = setUpSources();

describe("LangChain", () => {
  const messages = [
    ["SystemMessage", "system", { content: "Be brief." }],
    [
      "HumanMessage",
      "human",
      {
        content: [
          { type: "text", text: "Look" },
          { type: "image_url", image_url: { url: pngUrl } },
        ],
        id: "same",
      },
    ],
    [
      "AIMessageChunk",
      "AIMessageChunk",
      {
        id: "same",
        content: [
          { type: "text", text: "Looking.", index: 0 },
          { type: "tool_use", id: "t", name: "find", input: {}, partial_json: "" },
        ],
        tool_calls: [{ id: "t", name: "find", args: { n: 1 } }],
        invalid_tool_calls: [{ id: "bad", name: "find", args: "{n", error: null }],
        response_metadata: { model_name: "m", finish_reason: "tool_calls" },
        usage_metadata: { input_tokens: 20, output_tokens: 7, input_token_details: { cache_read: 5 } },
      },
    ],
    ["ToolMessage", "tool", { content: [{ row: 1 }], tool_call_id: "t", artifact: "private" }],
    ["ToolMessage", "tool", { content: "Bad JSON", tool_call_id: "bad", status: "error" }],
    [
      "AIMessage",
      "ai",
      { content: "", additional_kwargs: { function_call: { name: "old", arguments: "{}" } } },
    ],
    ["FunctionMessage", "function", { content: "Old", name: "old" }],
    ["ChatMessage", "chat", { content: "Seen", role: "assistant" }],
  ];
  const dumps = messages.map(([name, , kwargs]) => ({
    lc: 1,
    type: "constructor",
    id: ["langchain_core", "messages", name],
    kwargs,
  }));
  const dicts = messages.map(([, type, data]) => ({ type, data }));

  test.each(
    Object.entries({
      dumps: [dumps],
      messages_to_dict: [dicts],
      "one message a line": dicts,
      "a LangGraph state": [{ values: { messages: messages.map(([, type, data]) => ({ type, ...data })) } }],
    }),
  )("%s is read", async (_, lines) => {
    const { chat, messages, sent } = await it.imported("langchain", ...lines);
    expect(chat).toEqual([
      "system: Be brief.",
      "user: Look | <image_url>",
      'assistant: Looking. | find({"n":1}) | find({"arguments":"{n"})',
      'tool: [{"row":1}]',
      "tool: Bad JSON",
      "assistant: old({})",
      "tool: Old",
      "assistant: Seen",
    ]);
    expect(messages[2]).toMatchObject({
      model: "m",
      finishReason: "tool_calls",
      usage: { inputTokens: "20", cacheReadTokens: "5" },
    });
    expect(messages[4].parts[0].toolResult.isError).toBe(true);
    expect(sent).not.toMatch(/private|partial_json|kwargs/);
  });

  test("a state keeps its other channels, a refusal, and one copy of its reasoning", async () => {
    const thinking = [{ type: "reasoning", reasoning: "Hm." }];
    const messages = [
      { type: "human", content: "Go" },
      { type: "ai", content: thinking, additional_kwargs: { reasoning_content: "Hm." } },
      { type: "ai", content: "", additional_kwargs: { refusal: "No." } },
    ];
    const stored = await it.imported("langchain", { values: { messages, plan: "Ask" } });
    expect(stored.conversation.metadataJson).toBe('{"values":{"plan":"Ask"}}');
    expect(stored.messages.slice(1).map(({ parts }) => parts)).toEqual([
      [{ reasoning: { text: "Hm." } }],
      [{ text: "No." }],
    ]);
  });

  test("arguments keep their digits", async () => {
    const input =
      '[{"type":"ai","data":{"content":"","tool_calls":[{"id":"t","name":"f","args":{"n":9007199254740993}}]}}]';
    const { stdout } = await it.cli(["import"], { input });
    expect((await it.stored(stdout.trim())).chat[0]).toBe('assistant: f({"n":9007199254740993})');
  });
});

describe("ShareGPT", () => {
  const turns = (...pairs) => pairs.map(([from, value]) => ({ from, value }));
  const calls = [1, 2].map((n) => ({ name: "f", arguments: { n } }));
  const tagged = (tag, values) =>
    values.map((value) => `<${tag}>\n${JSON.stringify(value)}\n</${tag}>`).join("\n");

  test.each(
    Object.entries({
      "LLaMA-Factory's roles": [
        ["function_call", `<think>Hm.</think>${JSON.stringify(calls)}`],
        ["observation", "[1, 2]"],
      ],
      "Hermes's tags": [
        ["gpt", `<think>\nHm.\n</think>\n${tagged("tool_call", calls)}`],
        ["tool", tagged("tool_response", [1, 2])],
      ],
    }),
  )("parallel calls are read from %s", async (_, step) => {
    const { chat, context, conversation, messages } = await it.imported("sharegpt", {
      id: 7,
      type: "a column of the data set",
      system: "Be brief.",
      tools: JSON.stringify([{ name: "f", parameters: { type: "object" } }]),
      conversations: turns(["Human", "Go"], ...step, ["gpt", "Use <tool_call></tool_call>."]),
    });
    expect(chat).toEqual([
      "system: Be brief.",
      "user: Go",
      'assistant: f({"n":1}) | f({"n":2})',
      "tool: 1",
      "tool: 2",
      "assistant: Use <tool_call></tool_call>.",
    ]);
    expect(messages[2].parts[0]).toEqual({ reasoning: { text: "Hm." } });
    expect((await context(Format.OPENAI_CHAT)).tools).toEqual([
      { type: "function", function: { name: "f", parameters: { type: "object" } } },
    ]);
    expect(conversation).toMatchObject({ id: "7", metadataJson: '{"type":"a column of the data set"}' });
  });

  test("a turn keeps its reasoning, and its other fields as metadata", async () => {
    const reply = { from: "gpt", value: "3", reasoning_content: "Hm.", weight: 0 };
    const { messages } = await it.imported("sharegpt", {
      conversations: [...turns(["human", "Add"]), reply],
    });
    expect(messages[1]).toMatchObject({
      parts: [{ reasoning: { text: "Hm." } }, { text: "3" }],
      metadataJson: '{"weight":0}',
    });
  });

  test("an array's rows are apart though they have a type, and an unknown speaker is named", async () => {
    const rows = ["human", "narrator", "user"].map((from, id) => ({
      id,
      type: "x",
      conversations: turns([from, "Hi"]),
    }));
    const { code, stdout, stderr } = await it.cli(["import"], { input: JSON.stringify(rows) });
    expect([code, stdout]).toEqual([1, "0\n2\n"]);
    expect(stderr).toContain("stdin:1 (item 2): conversations[0].from: must be one of");
  });
});

describe("Alpaca", () => {
  test("the instruction and its input are one message, after the history", async () => {
    const row = {
      system: "Be brief.",
      history: [["Hi", "Hello"]],
      instruction: "Add",
      input: "1 2",
      output: "3",
    };
    const { chat } = await it.imported("alpaca", row);
    expect(chat).toEqual([
      "system: Be brief.",
      "user: Hi",
      "assistant: Hello",
      "user: Add\n1 2",
      "assistant: 3",
    ]);
  });

  test("a blank column hides no other, and one that is not read is metadata", async () => {
    const unread = {
      response: "three",
      tools: "a calculator",
      chosen: [{ role: "assistant", content: "3" }],
    };
    const { chat, conversation, notes } = await it.imported("alpaca", {
      system: "",
      system_prompt: "Be brief.",
      history: '[["Hi","Hello"]]',
      instruction: "Add",
      input: "",
      context: "1 2",
      output: "3",
      ...unread,
    });
    expect(chat).toEqual([
      "system: Be brief.",
      "user: Hi",
      "assistant: Hello",
      "user: Add\n1 2",
      "assistant: 3",
    ]);
    expect(JSON.parse(conversation.metadataJson)).toEqual(unread);
    expect(notes).toContain('the column "tools" is not read, and is kept as metadata');
  });

  test("a preference pair is a fork, with the chosen answer active", async () => {
    const { chat, chatOf } = await it.imported("alpaca", { instruction: "Add", chosen: "3", rejected: "4" });
    expect(chat).toEqual(["user: Add", "assistant: 3"]);
    expect(await chatOf({ leafId: "rejected" })).toEqual(["user: Add", "assistant: 4"]);
  });
});
