import { describe, expect, test } from "vitest";
import {
  assistantMessage,
  change,
  durationFromMs,
  ErrorReason,
  Format,
  textOf,
  toolCall,
  userMessage,
} from "../../src/client/node.js";
import { failure, freshId, useServer } from "./support.js";

const shared = useServer();

describe("a handle", () => {
  test("has a method for each change", async () => {
    const chat = shared.connect().conversation(freshId(), { create: { title: "Brief" } });
    const state = async () => (await chat.load()).state;
    expect(await chat.load()).toMatchObject({ version: 0n, messages: [], state: { sequenceNumber: 0n } });

    await chat.append([userMessage("Hi"), assistantMessage([toolCall("c1", "ask"), toolCall("c2", "ask")])]);
    await chat.enqueueToolOutput("c1", "text");
    const messageId = await chat.enqueueToolOutput("c2", { a: 1 });
    expect(await chat.clearToolOutputs(1)).toBe(1);
    expect((await state()).pendingToolOutputs).toMatchObject([{ callId: "c2", messageId }]);

    await chat.setQuestionDefinitions([{ id: "q1", label: "Why?" }]);
    expect(await chat.storeQuestionLabel({ name: "why", predefinedId: "q1" })).toBe("Why?");
    expect(await chat.storeQuestionLabel({ name: "how", generatedText: "How?" })).toBe("How?");
    expect(await chat.clearQuestionLabels()).toBe(2);

    await chat.storeFormField("why", "c1");
    expect([await chat.lookUpFormField("why"), await chat.lookUpFormField("who")]).toEqual(["c1", ""]);

    await chat.recordUsage({ inputTokens: 5n }, "m");
    expect((await chat.load()).usage.byModel).toMatchObject([{ model: "m", inputTokens: 5n }]);

    await chat.putDraftBlock({ id: "a" });
    await chat.putDraftBlock({ id: "b" });
    await chat.putDraftBlock({ id: "c" }, 0);
    expect(await chat.deleteDraftBlock("a")).toBe(1);
    expect((await state()).draftBlocks.map(({ id }) => id)).toEqual(["c", "b"]);

    await chat.setSkill("plan", "step-2");
    expect(await chat.cancelSkill()).toMatchObject({ skillKey: "plan", resumeAt: "step-2" });
    expect((await state()).skillCancelled).toBe(true);
    await chat.clearSkillCancelled();
    await chat.setSkill("plan");
    await chat.clearSkill();
    expect(await chat.cancelSkill()).toBeUndefined();
    expect((await state()).skillCancelled).toBe(false);

    await chat.setVariable("__proto__", { list: [1, null] });
    expect(await chat.getVariable("__proto__")).toEqual({ list: [1, null] });
    await chat.deleteVariable("__proto__");
    expect(await chat.getVariable("__proto__")).toBeUndefined();

    await chat.replaceState({ sequenceNumber: 41n });
    expect(await chat.incrementSequence()).toBe(42n);
    expect((await shared.direct.getConversation({ conversationId: chat.id })).conversation.title).toBe(
      "Brief",
    );
  });

  test("100 concurrent increments return 1 to 100", async () => {
    const chat = shared.connect().conversation(freshId());
    const values = await Promise.all(Array.from({ length: 100 }, () => chat.incrementSequence()));
    expect(values.map(Number).sort((a, b) => a - b)).toEqual(Array.from({ length: 100 }, (_, n) => n + 1));
  });

  test("load is cached until the handle writes or is invalidated", async () => {
    const chat = shared.connect().conversation(freshId());
    const texts = async () => (await chat.load()).messages.map(textOf);
    await chat.append("a");
    (await chat.load()).messages.pop();
    await shared.direct.conversation(chat.id).append("b");
    expect(await texts()).toEqual(["a"]);
    chat.invalidate();
    expect(await texts()).toEqual(["a", "b"]);
    await Promise.all([chat.append("c"), chat.load()]);
    expect(await texts()).toEqual(["a", "b", "c"]);
  });

  test("load gives messages and state of one version, while others write", async () => {
    const chat = shared.connect().conversation(freshId());
    const other = shared.direct.conversation(chat.id);
    let writing = true;
    const writes = (async () => {
      for (let n = 0; n < 60; n++) await other.append("a", { stateChanges: [change.incrementSequence()] });
      writing = false;
    })();
    while (writing) {
      chat.invalidate();
      const { messages, state } = await chat.load();
      expect(messages).toHaveLength(Number(state.sequenceNumber));
    }
    await writes;
  });

  test("looking up a form field neither creates the conversation nor takes a version", async () => {
    const chat = shared.connect().conversation(freshId());
    expect([await chat.lookUpFormField("why"), (await chat.load()).uid]).toEqual(["", ""]);
    await chat.storeFormField("why", "c1");
    expect([await chat.lookUpFormField("why"), (await chat.load()).version]).toEqual(["c1", 1n]);
  });

  test("bad input names its field, and nothing of the request is applied", async () => {
    const client = shared.connect();
    const chat = client.conversation(freshId());
    expect(() => client.conversation("")).toThrow("conversationId: is required");
    await expect(chat.append({ role: "user", content: "Hi" })).rejects.toThrow("messages.role");
    await expect(chat.setVariable("v", { at: new Date() })).rejects.toThrow("value.at");
    await expect(chat.storeQuestionLabel({ name: "a" })).rejects.toThrow("predefinedId or generatedText");
    await expect(chat.lookUpFormField("")).rejects.toThrow("name: is required");
    for (const [bad, field] of [
      [change.storeFormField("", "c1"), "name"],
      [change.storeQuestionLabel({ name: "a", predefinedId: "q9" }), "predefined_id"],
      [change.enqueueToolOutput("c9", "x"), "call_id"],
      [change.recordUsage({ inputTokens: -1n }), "input_tokens"],
    ]) {
      expect((await failure(chat.update([change.incrementSequence(), bad]))).detail.field).toContain(field);
    }
    expect((await chat.load()).version).toBe(0n);
  });
});

describe("a turn", () => {
  const echo = (messages) => messages.map(textOf).join("+");

  test("commits input and output together, and only on success", async () => {
    const client = shared.connect();
    const id = freshId();
    expect(await client.turn(id, "a", echo)).toBe("a");
    await expect(client.turn(id, "b", () => Promise.reject(new Error("overloaded")))).rejects.toThrow(
      "overloaded",
    );
    await expect(client.turn(id, "b", () => ({ role: "assistant", content: "raw" }))).rejects.toThrow(
      "output.role",
    );
    await client.turn(id, [userMessage("b")], (messages) => {
      const answer = assistantMessage(echo(messages));
      messages.at(-1).parts.pop();
      return answer;
    });
    expect(await shared.texts(id)).toEqual(["a", "a", "b", "a+a+b"]);
    expect((await client.getState({ conversationId: id })).version).toBe(2n);
  });

  test("starts afresh once the conversation has expired", async () => {
    const client = shared.connect();
    const id = freshId();
    await client.turn(id, "old", echo, { create: { ttl: durationFromMs(60_000) } });
    shared.server.clock.advance(60_000);
    expect(await client.turn(id, "new", echo)).toBe("new");
    expect(await shared.texts(id)).toEqual(["new", "new"]);
  });

  test("with no id never calls the store, and with bad input never the model", async () => {
    const { proxy, client } = await shared.behindProxy();
    expect(await client.turn(undefined, "a", echo)).toBe("a");
    expect(await client.turn(null, "a", (body) => body, { format: Format.GEMINI })).toEqual({
      contents: [{ role: "user", parts: [{ text: "a" }] }],
    });
    const never = () => expect.unreachable();
    await expect(client.turn("", "a", never)).rejects.toThrow("id: is required");
    await expect(client.turn("c", [{ role: "user", content: "a" }], never)).rejects.toThrow("input[0].role");
    await expect(client.turn("c", userMessage("a"), never, { format: Format.GEMINI })).rejects.toThrow(
      "typed message",
    );
    await expect(client.turn("c", "a", never, { maxTokens: 5 })).rejects.toThrow("maxTokens");
    expect(proxy.connections).toBe(0);
  });

  test.each([
    ["an SDK's stream", (async function* () {})()],
    ["a fetch response", new Response("data: {}\n\n")],
    ["Bedrock's response", { stream: (async function* () {})() }],
  ])("says what to do with %s that comes without `stream: true`", async (_kind, output) => {
    const turn = shared.connect().turn(freshId(), "a", () => output, { format: Format.OPENAI_CHAT });
    await expect(turn).rejects.toThrow("`stream: true`");
  });

  test("leaves out signed thinking behind a cut, unless told to keep it", async () => {
    const id = freshId();
    const client = shared.connect();
    const format = Format.ANTHROPIC;
    const content = [
      { type: "thinking", thinking: "hm", signature: "s" },
      { type: "text", text: "b" },
    ];
    for (const input of ["one", "two"])
      await client.turn(id, input, () => ({ role: "assistant", content }), { format });
    const sent = (keepThinking) =>
      client
        .turn(id, "three", (body) => Promise.reject(JSON.stringify(body)), {
          format,
          maxMessages: 2,
          keepThinking,
        })
        .catch(String);
    expect(await sent(false)).not.toContain("signature");
    expect(await sent(true)).toContain("signature");
  });

  test("that is exclusive yields to a write during the model's call", async () => {
    const id = freshId();
    const slow = async () => {
      await shared.direct.conversation(id).append("first");
      return "late";
    };
    expect((await failure(shared.connect().turn(id, "a", slow, { exclusive: true }))).reason).toBe(
      ErrorReason.CONFLICT,
    );
    expect(await shared.texts(id)).toEqual(["first"]);
  });

  const call = { id: "c1", type: "function", function: { name: "f", arguments: "{}" } };
  test.each([
    {
      format: Format.OPENAI_CHAT,
      list: "messages",
      response: {
        object: "chat.completion",
        choices: [
          { message: { role: "assistant", content: null, tool_calls: [call] }, finish_reason: "tool_calls" },
        ],
        usage: { prompt_tokens: 3, completion_tokens: 2 },
      },
      result: { role: "tool", tool_call_id: "c1", content: "3" },
    },
    {
      format: Format.OPENAI_RESPONSES,
      list: "input",
      response: {
        object: "response",
        output: [{ type: "function_call", call_id: "c1", name: "f", arguments: "{}" }],
        usage: { input_tokens: 3, output_tokens: 2 },
      },
      result: { type: "function_call_output", call_id: "c1", output: "3" },
    },
    {
      format: Format.ANTHROPIC,
      list: "messages",
      response: {
        type: "message",
        role: "assistant",
        content: [{ type: "tool_use", id: "c1", name: "f", input: {} }],
        stop_reason: "tool_use",
        usage: { input_tokens: 3, output_tokens: 2 },
      },
      result: { role: "user", content: [{ type: "tool_result", tool_use_id: "c1", content: "3" }] },
    },
    {
      format: Format.GEMINI,
      list: "contents",
      response: {
        candidates: [{ content: { role: "model", parts: [{ functionCall: { name: "f", args: {} } }] } }],
        usageMetadata: { promptTokenCount: 3, candidatesTokenCount: 2 },
      },
      result: { role: "user", parts: [{ functionResponse: { name: "f", response: { output: "3" } } }] },
    },
  ])(
    "in format $format takes the response object, then a tool's result",
    async ({ format, list, response, result }) => {
      const client = shared.connect();
      const id = freshId();
      expect(await client.turn(id, "Weather?", () => response, { format })).toBe(response);
      let sent = [];
      const model = (body) => {
        sent = body[list];
        return "Cold";
      };
      await client.turn(id, result, model, { format });
      expect([sent.length, sent[2]]).toEqual([3, result]);
      const { messages, usage, version, openToolCalls } = await client.conversation(id).load();
      expect(messages.map(textOf)).toEqual(["Weather?", "", "", "Cold"]);
      expect([usage.outputTokens, version, openToolCalls]).toEqual([2n, 2n, []]);
    },
  );

  test.each([Format.AI_SDK, Format.AI_SDK_UI])("in format %i takes strings", async (format) => {
    const id = freshId();
    for (const input of ["a", "b"])
      await shared.direct.turn(id, input, ({ messages }) => `${messages.length}`, { format });
    expect(await shared.texts(id)).toEqual(["a", "1", "b", "3"]);
  });
});
