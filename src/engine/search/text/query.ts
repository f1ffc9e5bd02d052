import { checkSize } from "../../../domain/checks.js";
import { overLimit } from "../../../domain/errors.js";
import { wordsOf } from "./words.js";

const MAX_QUERY_BYTES = 1024;
const MAX_QUERY_TERMS = 64;

/** Terms that must be side by side. */
export interface Phrase {
  readonly terms: readonly string[];
  /** The last term need only be the start of a word. */
  readonly prefix: boolean;
}

const segmenter = new Intl.Segmenter("en", { granularity: "word" });

/** A word such as `user_42` or `北京` is several terms, and so a phrase of its own. */
function splitIntoWords(text: string): string[] {
  const terms = [...wordsOf(text)];
  // The segmenter also cuts `2024년` and `H₂O`, which the index has as one term.
  const cuts = [...segmenter.segment(text)]
    .map(({ index }) => index)
    .filter((cut) => !terms.some(({ start, end }) => start < cut && cut < end));
  return cuts.map((cut, index) => text.slice(cut, cuts[index + 1]));
}

/** The phrases that a hit must all have. A quote that is never closed runs to the end. */
export function parseQuery(query: string): Phrase[] {
  checkSize("query", query, MAX_QUERY_BYTES);
  const phrases = query
    .split(/["“”„]/)
    .flatMap((text, index) => (index % 2 === 1 ? [text] : splitIntoWords(text)))
    .map((text) => [...wordsOf(text)].map(({ term }) => term))
    .filter((terms) => terms.length > 0);
  const count = phrases.flat().length;
  if (count > MAX_QUERY_TERMS)
    throw overLimit("query", `has ${count} words, over the limit of ${MAX_QUERY_TERMS}; shorten it`);
  const unfinished = !/[\s"“”]$/.test(query);
  const all = phrases.map((terms, index) => ({ terms, prefix: unfinished && index === phrases.length - 1 }));
  // A repeat finds nothing more, and SQLite's work to rank a text grows with the square of the repeats.
  return [...new Map(all.map((phrase) => [JSON.stringify(phrase), phrase])).values()];
}
