import { expect, test } from "vitest";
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
