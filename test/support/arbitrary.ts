// Random protobuf messages of any schema, for property tests.
import { create, type DescField, type DescMessage, ScalarType } from "@bufbuild/protobuf";
import fc from "fast-check";

/** Lengths on both sides of each point where a length takes another byte, or the scratch buffer ends. */
const longText = fc
  .tuple(
    fc.constantFrom("a", "é", "😀", "\ud83d", "\ufeff", "\ufffd"),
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
  [ScalarType.DOUBLE]: fc.oneof(fc.double(), fc.constantFrom(Number.NaN, -0, 0)),
};

function valuesOf(field: DescField, depth: number): fc.Arbitrary<unknown> {
  const one = field.message
    ? messagesOf(field.message, depth + 1)
    : SCALARS[field.scalar ?? ScalarType.INT32];
  if (field.fieldKind === "map") {
    const keys = fc.subarray(["", "a", "constructor", "é"]);
    return fc.tuple(keys, one).map(([some, value]) => Object.fromEntries(some.map((key) => [key, value])));
  }
  return field.fieldKind === "list" ? fc.array(one, { maxLength: 3 }) : one;
}

export function messagesOf(schema: DescMessage, depth = 0): fc.Arbitrary<object> {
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
