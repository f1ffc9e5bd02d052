import { create } from "@bufbuild/protobuf";
import fc from "fast-check";
import { Format, MessageSchema, MessageStatus, Role } from "../../src/common/api.js";
import { call, json, media, PNG, result, stored, text, thinking } from "./support.js";

// Any history that can be stored: open calls, late results, repeated ids, stopped replies, and the rest.

const words = fc.constantFrom(
  "",
  " ",
  "Yes. ",
  "Weather in Oslo?",
  "æøå 🌧 \u0000",
  "<|endoftext|>",
  "word ".repeat(40),
);
const plain = fc.oneof(
  { weight: 4, arbitrary: words.map(text) },
  fc.constantFrom(json('{"a":1}'), json("[1]"), json("null")),
);
const files = fc.constantFrom(
  media("image/png", "data", PNG),
  media("", "data", PNG),
  media("image/svg+xml", "data", new Uint8Array([60])),
  media("image/jpeg", "url", "https://example.com/a"),
  media("", "url", "data:image/png;base64,iVBORw=="),
  media("", "url", "gs://bucket/a.mp4"),
  media("application/pdf", "data", new TextEncoder().encode("%PDF-1.4")),
  media("application/pdf", "url", "https://example.com/a.pdf"),
  media("text/csv", "data", new TextEncoder().encode("a,b")),
  media("audio/wav", "data", new Uint8Array([1])),
  media("application/pdf", "fileId", "file-1"),
);
const opaque = fc.constant({
  kind: { case: "opaque", value: { format: Format.UNSPECIFIED, json: '{"type":"own"}' } },
});
const content = fc.oneof({ weight: 8, arbitrary: plain }, { weight: 2, arbitrary: files }, opaque);
const signer = fc.constantFrom(Format.UNSPECIFIED, Format.ANTHROPIC, Format.GEMINI, Format.OPENAI_RESPONSES);
const reasoning = fc.tuple(words, fc.constantFrom("", "c2ln"), signer).map((values) => thinking(...values));
const calls = fc
  .tuple(
    fc.constantFrom("call_0", "call_1", "functions.lookup:0", "é", "x".repeat(70)),
    fc.constantFrom("{}", '{"id":9007199254740993}', '{"city": "Os', "", "[1]"),
    fc.constantFrom("lookup", "mcp.find"),
  )
  .map((values) => call(...values));
const partial = fc.constant({
  kind: { case: "partialToolCall", value: { id: "half", name: "lookup", arguments: "{" } },
});
const answers = fc.array(
  fc.record({ pick: fc.nat(), isError: fc.boolean(), parts: fc.array(content, { maxLength: 2 }) }),
  {
    minLength: 1,
    maxLength: 3,
  },
);

const moves = fc.oneof(
  fc.record({ role: fc.constant(Role.SYSTEM), parts: fc.array(plain, { maxLength: 2 }) }),
  {
    weight: 3,
    arbitrary: fc.record({ role: fc.constant(Role.USER), parts: fc.array(content, { maxLength: 3 }) }),
  },
  {
    weight: 5,
    arbitrary: fc.record({
      role: fc.constant(Role.ASSISTANT),
      parts: fc.array(fc.oneof(content, reasoning, calls, calls, partial), { maxLength: 4 }),
      status: fc.constantFrom(MessageStatus.COMPLETE, MessageStatus.COMPLETE, MessageStatus.CANCELLED),
    }),
  },
  {
    weight: 4,
    arbitrary: fc.record({
      role: fc.constantFrom(Role.TOOL, Role.TOOL, Role.USER),
      answers,
      parts: fc.array(content, { maxLength: 1 }),
    }),
  },
);

export const histories = fc.array(moves, { maxLength: 14, size: "max" }).map((list) => {
  const open = [];
  const messages = list.flatMap(({ answers = [], ...message }) => {
    if (answers.length > 0 && open.length === 0) return [];
    const results = answers.slice(0, open.length).map(({ pick, isError, parts }) => {
      const part = result(open.splice(pick % open.length, 1)[0], ...parts);
      part.kind.value.isError = isError;
      return part;
    });
    for (const { kind } of message.parts) if (kind.case === "toolCall") open.push(kind.value.id);
    return create(MessageSchema, { ...message, parts: [...message.parts, ...results] });
  });
  return stored(messages);
});
