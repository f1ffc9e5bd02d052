import { describe, expect, test } from "vitest";
import { Format } from "../../../src/common/api.js";
import { applyDelta } from "../../../src/common/deltas.js";
import { TurnstoreError } from "../../../src/domain/errors.js";
import { kindsAfter } from "../../../src/domain/live-reply.js";
import {
  firstCursor,
  isWhole,
  joinPatches,
  parseEvents,
  readStream,
  takeEvents,
} from "../../../src/formats/streams/index.js";
import { hasSharedData } from "../../support/needs.js";
import { Random, seeds } from "../../support/random.js";
import { read } from "../support.js";
import {
  block,
  chatChunk,
  geminiChunk,
  jsonDelta,
  lines,
  messageEnd,
  messageStart,
  sample,
  samples,
  textDelta,
  toolUse,
} from "./samples.js";
import { BROKEN, batchesOf, recorded, sdkResponse, shown, wholeResponse } from "./support.js";

/** Takes batches as a replica would, with nothing but the cursor between them. */
function take(format: Format, batches: string[][]) {
  let cursor = firstCursor(0);
  let kinds = "";
  const live = [];
  const patches = batches.map((batch) => {
    const taken = takeEvents(format, cursor, parseEvents(format, batch).events);
    cursor = taken.cursor;
    for (const delta of taken.deltas) {
      kinds = kindsAfter("delta", kinds, delta);
      applyDelta(live, delta);
    }
    return taken.patch;
  });
  return { cursor, patches, live, whole: isWhole(cursor), messages: readStream(format, patches) };
}

const takeAll = (format: Format, events) => take(format, [lines(events)]);
const partsOf = (messages) => messages.flatMap(({ parts }) => parts);

/** The outcome, which must be the same however the events are batched and the patches joined. */
function outcome({ format, events }) {
  const once = takeAll(format, events);
  for (const seed of seeds(4)) {
    const random = new Random(seed);
    const { patches, live, whole, messages } = take(format, batchesOf(events, random));
    expect({ live, whole, messages }).toEqual({
      live: once.live,
      whole: once.whole,
      messages: once.messages,
    });
    expect(readStream(format, batchesOf(patches, random).map(joinPatches))).toEqual(once.messages);
  }
  return once;
}

describe.each(samples)("$name", (stream) => {
  const { name, format, events, whole, sdk } = stream;

  test("ends as its whole response, and readers see the same grow", () => {
    const taken = outcome(stream);
    expect(taken.whole).toBe(true);
    expect(taken.messages).toEqual(read(format, whole).messages);
    // The reader keeps these blocks whole, and readers are shown their text.
    const kept = name.includes("Mistral")
      ? { reasoning: "Let me see." }
      : name.includes("server tool and a")
        ? { text: "It rains." }
        : {};
    const sentWhole = name.includes("comes whole") ? { calls: ["weather {}"] } : {};
    expect(shown(taken.live)).toEqual({ ...shown(partsOf(taken.messages)), ...kept, ...sentWhole });
  });

  if (sdk)
    test("is what the official SDK makes of it", async () => {
      expect(takeAll(format, events).messages).toEqual(
        read(format, await sdkResponse(format, events)).messages,
      );
    });

  test("can be read wherever it is cut off", () => {
    for (let length = 0; length < events.length; length++) {
      const { live, messages } = takeAll(format, events.slice(0, length));
      if (!name.includes("server tool and a"))
        expect(shown(partsOf(messages)).text).toContain(shown(live).text);
    }
  });

  test("passes over events that it does not know", () => {
    const noisy = events.flatMap((event) => ['{"type":"news","index":"x"}', "{}", "", event]);
    expect(takeAll(format, noisy).messages).toEqual(read(format, whole).messages);
  });
});

describe.skipIf(!hasSharedData())("recorded streams", () => {
  const named = (name) => outcome(recorded.find((stream) => stream.name === name));

  test("22 equal the SDK's response, and only the broken ones are not whole", async () => {
    let compared = 0;
    for (const stream of recorded) {
      const { whole, messages } = outcome(stream);
      expect(whole, stream.name).toBe(!BROKEN.includes(stream.name));
      const response = await wholeResponse(stream);
      if (!response) continue;
      expect(messages, stream.name).toEqual(read(stream.format, response).messages);
      compared++;
    }
    expect(compared).toBe(22);
  });

  test("readers see the text and the calls that are stored", () => {
    for (const { name, format, events } of recorded.filter((stream) => !BROKEN.includes(stream.name))) {
      const { live, messages } = takeAll(format, events);
      const { reasoning, ...stored } = shown(partsOf(messages));
      expect(shown(live), name).toMatchObject(reasoning ? { ...stored, reasoning } : stored);
    }
  });

  test("Gemini's keep all their text, every signature and the last usage", () => {
    for (const stream of recorded.filter(({ format }) => format === Format.GEMINI)) {
      const chunks = stream.events.map((event) => JSON.parse(event));
      const pieces = chunks.flatMap(({ candidates }) => candidates[0].content.parts);
      const [message] = outcome(stream).messages;
      const { text, reasoning } = shown(message.parts);
      expect(reasoning + text).toBe(pieces.map((piece) => piece.text ?? "").join(""));
      const signatures = message.parts.flatMap(({ kind, signature }) =>
        kind.case === "opaque" ? (JSON.parse(kind.value.json).thoughtSignature ?? []) : signature || [],
      );
      expect(signatures).toEqual(pieces.flatMap((piece) => piece.thoughtSignature ?? []));
      const [last] = read(Format.GEMINI, { ...chunks.at(-1), candidates: [] }).messages;
      expect(message).toMatchObject({ usage: last.usage, model: last.model, finishReason: "STOP" });
    }
    expect(shown(named("gemini-calls-no-args").messages[0].parts).calls).toEqual([
      "read_theme {}",
      ...["A", "B", "C"].map((id) => `read_screen {"id":"${id}"}`),
    ]);
  });

  test("those that no SDK accumulates", () => {
    const [mistral] = named("chat-mistral-thinking").messages;
    expect(mistral.parts.map(({ kind }) => kind.case)).toHaveLength(2);
    expect(mistral.usage.outputTokens).toBe(232n);
    const snowflake = named("chat-snowflake-thinking");
    expect(shown(snowflake.live).reasoning).toBe("15 * 27 = 405");
    expect(snowflake.messages[0].providerFields.json).toContain('"text":"15 * 27 = 405"');
    expect(shown(named("chat-groq-error").messages[0].parts).text).toBe("maybe");
    expect(shown(named("anthropic-spliced-start").messages[0].parts)).toEqual({
      text: "",
      reasoning: "I will call the tool.",
      calls: ['test-tool {"value":"Spark'],
    });
  });
});

describe("a stream that stops early", () => {
  test.each([
    ["chat: interleaved", 3, 'time {"z"'],
    ["anthropic: thinking", -4, 'weather {"city": '],
    ["anthropic: thinking", -6, "weather "],
    ["responses: reasoning", -3, 'weather {"city":'],
    ["gemini: nested", 2, 'plan {"trip":{"stops":[{"city":"O\\"s'],
    ["bedrock: reasoning", -7, 'weather {"city":'],
  ])("%s keeps a call's arguments as they came", (name, length, call) => {
    const { format, events } = sample(name);
    const { whole, messages } = takeAll(format, events.slice(0, length));
    const { name: tool, arguments: text } = partsOf(messages).at(-1).kind.value;
    expect([whole, `${tool} ${text}`]).toEqual([false, call]);
  });

  test("arguments that the token limit cut off are not made to look whole", () => {
    const events = [
      messageStart(),
      ...block(0, toolUse, jsonDelta('{"path":"/tm')),
      ...messageEnd("max_tokens"),
    ];
    expect(shown(takeAll(Format.ANTHROPIC, events).messages[0].parts).calls).toEqual([
      'weather {"path":"/tm',
    ]);
  });

  test.each([
    ["chat: a refusal", { error: { message: "overloaded" } }],
    ["chat: a refusal", chatChunk({}, "error")],
    ["anthropic: thinking", { type: "error", error: { type: "overloaded_error" } }],
    ["responses: reasoning", { type: "error", code: "server_error" }],
    ["gemini: two", { error: { code: 503 } }],
    ["bedrock: reasoning", { throttlingException: { message: "slow down" } }],
  ])("%s is not whole after an error, whatever follows", (name, error) => {
    const { format, events } = sample(name);
    const { whole, messages } = takeAll(format, events.toSpliced(2, 0, JSON.stringify(error)));
    expect(whole).toBe(false);
    expect(JSON.stringify(error)).toContain(JSON.parse(messages.at(-1).metadataJson).error);
  });
});

describe("two responses", () => {
  const pairs = [
    "chat: a refusal",
    "anthropic: thinking",
    "responses: reasoning",
    "gemini: two",
    "bedrock: reasoning",
  ]
    .map(sample)
    .map((stream) => ({
      ...stream,
      second: stream.events.map((event) => event.replace(/"(chatcmpl-1|msg_1|resp_1|r1)"/, '"other"')),
    }));

  test.each(pairs)("$name refuses a second after its end", ({ format, events, second }) => {
    expect(() => take(format, [events, second])).toThrow(
      "provider_events.events[0]: begins a second response",
    );
  });

  test.each(pairs)("$name is never joined to one that breaks in", ({ format, events, second }) => {
    const { whole, messages } = take(format, [events.slice(0, 3), second]);
    expect({ whole, messages }).toEqual({
      whole: false,
      messages: takeAll(format, events.slice(0, 3)).messages,
    });
  });

  test("a chat stream whose id changes with every chunk is one response", () => {
    for (const role of [{}, { role: "assistant" }]) {
      const events = ["a", "b", "c"].map((id) =>
        chatChunk({ ...role, content: id }, id === "c" ? "stop" : null, { id }),
      );
      const { whole, live } = takeAll(Format.OPENAI_CHAT, [...events, chatChunk(role, null, { id: "d" })]);
      expect([whole, shown(live).text]).toEqual([true, "abc"]);
    }
  });

  test("a repeated start is passed over, and another response's ends the stream", () => {
    const text = block(0, { type: "text", text: "" }, textDelta("first"));
    const rest = [...block(1, { type: "text", text: "" }, textDelta(" second")), ...messageEnd("end_turn")];
    const after = (id) => takeAll(Format.ANTHROPIC, [messageStart(), ...text, messageStart(id), ...rest]);
    expect([after("msg_1").whole, shown(after("msg_1").live).text]).toEqual([true, "first second"]);
    expect([after("msg_2").whole, shown(after("msg_2").live).text]).toEqual([false, "first"]);
  });
});

test.each([
  [Format.AI_SDK, [], "provider_events.format: must be a provider's"],
  [Format.OPENAI_CHAT, ["{}", 'data: {"a":1}'], "provider_events.events[1]: is not JSON"],
  [Format.OPENAI_CHAT, ['"text"'], "provider_events.events[0]: must be an object"],
  [
    Format.OPENAI_CHAT,
    [chatChunk({ content: 5 })],
    "events[0].choices[0].delta.content: must be a string or",
  ],
  [
    Format.ANTHROPIC,
    [messageStart(), block(0, {}, textDelta("x"))[1]],
    "events[1].index: must be that of a block",
  ],
  [
    Format.GEMINI,
    [geminiChunk([{ functionCall: { name: "f", partialArgs: [{ jsonPath: "a", boolValue: true }] } }])],
    "jsonPath",
  ],
  [
    Format.BEDROCK,
    [{ contentBlockDelta: { delta: { reasoningContent: { redactedContent: { 0: 1 } } } } }],
    "base64",
  ],
])("a malformed event is refused by its path (%#)", (format, events, problem) => {
  expect(() => takeAll(format, events)).toThrow(problem);
});

test("numbers keep their digits", () => {
  const input = '{"id":12345678901234567890,"x":1.0}';
  const events = [messageStart(), ...block(0, toolUse, jsonDelta(input)), ...messageEnd("tool_use")];
  expect(takeAll(Format.ANTHROPIC, events).messages[0].parts[0].kind.value.arguments).toBe(input);
});

test("pieces of audio that end in padding are joined as bytes", () => {
  const pieces = ["a", "bc", "def", "g"].map((bytes) =>
    chatChunk({ audio: { id: "au", data: btoa(bytes) } }),
  );
  const { messages } = outcome({ format: Format.OPENAI_CHAT, events: lines(pieces) });
  expect(JSON.parse(messages[0].parts[0].kind.value.json).data).toBe(btoa("abcdefg"));
});

test("the cursor does not grow with the reply, and joined patches cost what the text costs", () => {
  const blocks = (count) =>
    Array.from({ length: count }, (_, index) =>
      lines(block(index, { type: "text", text: "" }, ...Array(50).fill(textDelta("word ")))),
    );
  const [short, long] = [2, 100].map((count) =>
    take(Format.ANTHROPIC, [lines([messageStart()]), ...blocks(count)]),
  );
  expect(long.cursor.length).toBeLessThan(short.cursor.length + 10);
  const { patches } = take(Format.GEMINI, Array(2_000).fill(lines([geminiChunk([{ text: "word " }])])));
  expect(joinPatches(patches).length).toBeLessThan(2_000 * "word ".length + 500);
});

test("a stream in another format is never whole", () => {
  for (const { name, format, events } of samples) {
    for (const other of new Set(samples.map((stream) => stream.format))) {
      if (other !== format) expect(takeAll(other, events).whole, `${name} as ${Format[other]}`).toBe(false);
    }
  }
});

test("a batch has the limit on objects that one JSON text has", () => {
  const event = `{"a":[${"[],".repeat(400_000)}0]}`;
  expect(() => parseEvents(Format.GEMINI, [event, event, event])).toThrow(
    "events[2]: holds over 1000000 objects",
  );
});

test.each(seeds(3))("damaged events are taken, or refused with a TurnstoreError (seed %i)", (seed) => {
  const random = new Random(seed);
  const junk = [null, "", "x", -1, 1e9, 0.5, true, [], [null], {}, { type: "text" }, undefined];
  const damage = (_, value) => (random.chance(0.02) ? structuredClone(random.pick(junk)) : value);
  const outcomes = new Set();
  for (let round = 0; round < 400; round++) {
    const { format, events } = random.pick(samples);
    const damaged = events
      .filter((event) => event !== "[DONE]" && !random.chance(0.1))
      .map((event) => JSON.stringify(JSON.parse(event), damage) ?? "");
    try {
      take(format, batchesOf(damaged, random));
      outcomes.add("taken");
    } catch (error) {
      // `take` names a delta only if one does not fit the parts before it.
      if (!(error instanceof TurnstoreError) || error.message.startsWith("delta")) throw error;
      outcomes.add("refused");
    }
  }
  expect(outcomes.size).toBe(2);
});
