import { expect, test } from "vitest";
import { parseQuery } from "../../../src/engine/search/text/query.js";
import { snippetOf } from "../../../src/engine/search/text/snippet.js";
import { readTerms, wordsOf } from "../../../src/engine/search/text/words.js";
import { Random, seeds } from "../../support/random.js";

test.each(seeds(1))("ASCII text is split as any other is, at seed %i", async (seed) => {
  const random = new Random(seed);
  const termsOf = (text: string) => [...wordsOf(text)].map(({ term }) => term).join(" ");
  const piece = () =>
    random.pick([" ", " ", "Word", "_", "x".repeat(60), String.fromCharCode(random.below(128))]);
  for (let round = 0; round < 500; round++) {
    const text = Array.from({ length: random.below(12) }, piece).join("");
    // A dash is no word, and takes the text off the path for ASCII.
    const expected = termsOf(`${text}—`);
    expect([termsOf(text), await readTerms(text, () => undefined)], text).toEqual([expected, expected]);
  }
});

test("a query's repeated words are looked up once", () => {
  expect(parseQuery(`${"a A ".repeat(30)} "a a" a`)).toEqual([
    { terms: ["a"], prefix: false },
    { terms: ["a", "a"], prefix: false },
    { terms: ["a"], prefix: true },
  ]);
});

test("a snippet shows where most phrases stand together, and lets other work run between phrases", async () => {
  const words = Array.from({ length: 20 }, (_, index) => `w${index}`);
  const text = `${words.map((word) => `${word} `.repeat(10)).join("")}${"x ".repeat(200)}${words.join(" ")}`;
  let pauses = 0;
  const found = await snippetOf(text, parseQuery(`${words.join(" ")} `), () => void pauses++);
  expect(found.snippet.endsWith(`x ${words.join(" ")}`)).toBe(true);
  expect(found.matches).toHaveLength(words.length);
  expect(pauses).toBeGreaterThanOrEqual(words.length);
});
