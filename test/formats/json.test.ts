import fc from "fast-check";
import { expect, test } from "vitest";
import { ErrorReason } from "../../src/common/api.js";
import { parseJson, stringifyJson } from "../../src/formats/index.js";

const again = (text) => stringifyJson(parseJson(text, "field"));
const overLimit = expect.objectContaining({ reason: ErrorReason.LIMIT_EXCEEDED, facts: { field: "field" } });

test("numbers keep their spelling, and keys their order", () => {
  const text = '{"b":9007199254740993,"10":1.0,"2":-0,"__proto__":{"a":1E+400},"":["\\\\","\\""]}';
  expect(again(` ${text.replaceAll(",", " ,\r\n\t")} `)).toBe(text);
});

test("takes exactly what JSON.parse takes, and means the same by it", () => {
  const scraps = fc.constantFrom("", ...'{}[]",:\\ \n\u0000-+.e01tn'.split(""));
  const outcome = (parse) => {
    try {
      return JSON.stringify(parse());
    } catch {
      return "refused";
    }
  };
  fc.assert(
    fc.property(fc.json({ maxDepth: 3 }), fc.nat(), fc.nat(1), scraps, (valid, place, removed, scrap) => {
      const at = place % valid.length;
      const text = valid.slice(0, at) + scrap + valid.slice(at + removed);
      expect(outcome(() => JSON.parse(again(text)))).toBe(outcome(() => JSON.parse(text)));
    }),
    { seed: 5, numRuns: 3_000 },
  );
});

test("nesting stops at 128", () => {
  const nested = (depth) => "[".repeat(depth) + "]".repeat(depth);
  expect(again(nested(128))).toBe(nested(128));
  expect(() => again(nested(129))).toThrow(overLimit);
  expect(() => again('{"a":'.repeat(100_000))).toThrow(overLimit);
});

test("a flood of empty lists is refused", () => {
  expect(() => again(`[${"[],".repeat(1_000_000)}0]`)).toThrow(overLimit);
});
