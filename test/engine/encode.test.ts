import { create, type DescField, type DescMessage, ScalarType, toBinary } from "@bufbuild/protobuf";
import fc from "fast-check";
import { expect, test } from "vitest";
import * as api from "../../src/common/api.js";
import * as records from "../../src/domain/records.js";
import { encode } from "../../src/engine/encode.js";

const schemas = [...Object.values(api), ...Object.values(records)].filter(
  (value): value is DescMessage => (value as DescMessage).kind === "message",
);

/** Lengths on both sides of each point where a length takes another byte, or the scratch buffer ends. */
const longText = fc
  .tuple(
    fc.constantFrom("a", "é", "😀", "\ud83d"),
    fc.constantFrom(47, 49, 127, 128, 16_383, 16_384, 262_144),
  )
  .map(([character, length]) => character.repeat(length));
const text = fc.oneof(
  { arbitrary: fc.string({ unit: "binary" }), weight: 20 },
  { arbitrary: longText, weight: 1 },
);

const SCALARS = {
  [ScalarType.STRING]: text,
  [ScalarType.BYTES]: text.map((value) => new TextEncoder().encode(value)),
  [ScalarType.BOOL]: fc.boolean(),
  [ScalarType.UINT32]: fc.integer({ min: 0, max: 2 ** 32 - 1 }),
  [ScalarType.INT32]: fc.integer(),
  [ScalarType.UINT64]: fc.bigInt(0n, 2n ** 64n - 1n),
  [ScalarType.INT64]: fc.bigInt(-(2n ** 63n), 2n ** 63n - 1n),
  [ScalarType.DOUBLE]: fc.double({ min: 0, noNaN: true }),
};

function valuesOf(field: DescField, depth: number): fc.Arbitrary<unknown> {
  const one = field.message
    ? messagesOf(field.message, depth + 1)
    : SCALARS[field.scalar ?? ScalarType.INT32];
  return field.fieldKind === "list" ? fc.array(one, { maxLength: 3 }) : one;
}

function messagesOf(schema: DescMessage, depth = 0): fc.Arbitrary<object> {
  const members = (depth > 3 ? [] : schema.members).map((member) => [
    member.localName,
    member.kind === "field"
      ? valuesOf(member, depth)
      : fc.oneof(
          ...member.fields.map((field) =>
            valuesOf(field, depth).map((value) => ({ case: field.localName, value })),
          ),
        ),
  ]);
  return fc.record(Object.fromEntries(members), { requiredKeys: [] }).map((init) => create(schema, init));
}

test("the engine's encoder writes the bytes that protobuf-es does, for every message of our schemas", () => {
  expect(schemas.length).toBeGreaterThan(100);
  for (const schema of schemas) {
    const agrees = (message) => Buffer.compare(encode(schema, message), toBinary(schema, message)) === 0;
    expect(
      () => fc.assert(fc.property(messagesOf(schema), agrees), { seed: 1, numRuns: 15 }),
      schema.typeName,
    ).not.toThrow();
  }
});
