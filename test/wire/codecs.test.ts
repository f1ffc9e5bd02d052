import { isDeepStrictEqual } from "node:util";
import { create, type DescMessage, fromBinary, toBinary } from "@bufbuild/protobuf";
import fc from "fast-check";
import { expect, test } from "vitest";
import { codecs } from "../../gen/ts/codecs.js";
import * as api from "../../src/common/api.js";
import * as records from "../../src/domain/records.js";
import { decode, encode, KEEP_UNKNOWN } from "../../src/wire/index.js";
import { ByteReader } from "../../src/wire/reader.js";
import { messagesOf } from "../support/arbitrary.js";

const schemas = [...Object.values(api), ...Object.values(records)].filter(
  (value): value is DescMessage => (value as DescMessage).kind === "message",
);

function forEverySchema(numRuns: number, property: (schema: DescMessage) => fc.IProperty<unknown[]>) {
  expect(schemas.length).toBeGreaterThan(100);
  for (const schema of schemas) {
    expect(() => fc.assert(property(schema), { seed: 1, numRuns }), schema.typeName).not.toThrow();
  }
}

function outcomeOf(read: () => unknown) {
  try {
    return read();
  } catch (error) {
    return String(error);
  }
}

test("each codec writes the bytes and reads the objects that protobuf-es does, with no help from it", () => {
  forEverySchema(15, (schema) =>
    fc.property(messagesOf(schema), (message) => {
      const bytes = toBinary(schema, message);
      const read = codecs.get(schema.typeName).read(new ByteReader(bytes), bytes.length);
      return (
        Buffer.compare(encode(schema, message), bytes) === 0 &&
        isDeepStrictEqual(read, fromBinary(schema, bytes))
      );
    }),
  );
});

test("bytes that are changed, cut or repeated are read or refused as protobuf-es does", () => {
  const edit = fc.tuple(fc.nat(), fc.nat(2), fc.uint8Array({ maxLength: 2 }));
  forEverySchema(40, (schema) =>
    fc.property(
      messagesOf(schema, 2),
      fc.nat(1),
      fc.array(edit, { maxLength: 2 }),
      (message, repeats, edits) => {
        let bytes = Buffer.concat(Array(repeats + 1).fill(toBinary(schema, message)));
        for (const [place, removed, added] of edits) {
          const at = place % (Math.min(bytes.length, 200) + 1);
          bytes = Buffer.concat([bytes.subarray(0, at), added, bytes.subarray(at + removed)]);
        }
        return isDeepStrictEqual(
          outcomeOf(() => decode(schema, bytes, KEEP_UNKNOWN)),
          outcomeOf(() => fromBinary(schema, bytes)),
        );
      },
    ),
  );
});

test.each([
  ["text that is not UTF-8", api.PartSchema, [0x0a, 2, 0xc3, 0x28]],
  ["half a surrogate pair", api.PartSchema, [0x0a, 3, 0xed, 0xa0, 0xbd]],
  ["a length past the end", api.PartSchema, [0x0a, 0xff, 0xff, 0xff, 0xff, 0x0f]],
])("%s is refused", (_name, schema, bytes) => {
  expect(() => decode(schema, Uint8Array.from(bytes))).toThrow();
});

test("nesting past protobuf-es's limit is refused, and does not overflow the stack", () => {
  let part = create(api.PartSchema);
  for (let depth = 0; depth < 200; depth++) {
    part = create(api.PartSchema, { kind: { case: "toolResult", value: { parts: [part] } } });
  }
  expect(() => decode(api.PartSchema, encode(api.PartSchema, part))).toThrow(/recursion depth/);
});

test("a field of a later release is dropped, unless it is to be kept", () => {
  const known = toBinary(api.MessageSchema, create(api.MessageSchema, { id: "a" }));
  const later = Buffer.concat([known, Buffer.from([0xf8, 0x07, 5])]);
  const kept = decode(api.MessageSchema, later, KEEP_UNKNOWN);
  expect(encode(api.MessageSchema, kept, KEEP_UNKNOWN)).toEqual(later);
  expect(encode(api.MessageSchema, kept)).toEqual(Buffer.from(known));
  expect(decode(api.MessageSchema, later)).toStrictEqual(create(api.MessageSchema, { id: "a" }));
});

test("a map has the same bytes in any order, and keeps a key named __proto__", () => {
  const entries = [
    ["b", "2"],
    ["__proto__", "x"],
    ["a", "1"],
  ];
  const [bytes, reversed] = [entries, entries.toReversed()].map((each) =>
    encode(api.MessageSchema, { ...create(api.MessageSchema), labels: Object.fromEntries(each) }),
  );
  expect(bytes).toEqual(reversed);
  expect(Object.entries(decode(api.MessageSchema, bytes).labels)).toEqual(entries.toSorted());
});
