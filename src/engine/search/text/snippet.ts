import type { Phrase } from "./query.js";
import { readWords, type Word } from "./words.js";

const SNIPPET_LENGTH = 240;
/** How much of it comes before the first match. */
const LEAD_LENGTH = 60;
/** Bounds the work of choosing a place in a text that repeats itself. */
const MAX_OCCURRENCES = 120;

interface Range {
  start: number;
  end: number;
}

export interface Snippet {
  readonly snippet: string;
  /** In code points. */
  readonly matches: Range[];
}

function occurrences(words: readonly Word[], { terms, prefix }: Phrase): Range[] {
  const found: Range[] = [];
  const last = terms.length - 1;
  for (let at = 0; at + last < words.length && found.length < MAX_OCCURRENCES; at++) {
    const matches = terms.every((term, index) => {
      const word = (words[at + index] as Word).term;
      return prefix && index === last ? word.startsWith(term) : word === term;
    });
    if (matches) found.push({ start: (words[at] as Word).start, end: (words[at + last] as Word).end });
  }
  return found;
}

/** The first occurrence from which a snippet shows the most of the phrases. */
function bestStart(byPhrase: Range[][]): number {
  const starts = byPhrase.flatMap((ranges) => ranges.map(({ start }) => start)).sort((a, b) => a - b);
  const shown = starts.map(() => 0);
  for (const ranges of byPhrase) {
    // Both lists are in order, and of the ranges that begin late enough, the first ends soonest.
    let next = 0;
    for (const [index, from] of starts.entries()) {
      while (next < ranges.length && (ranges[next] as Range).start < from) next++;
      const range = ranges[next];
      if (range && range.end <= from + SNIPPET_LENGTH - LEAD_LENGTH) (shown[index] as number)++;
    }
  }
  return starts[shown.indexOf(Math.max(...shown))] ?? 0;
}

function merged(ranges: Range[]): Range[] {
  const result: Range[] = [];
  for (const range of ranges.toSorted((a, b) => a.start - b.start)) {
    const previous = result.at(-1);
    if (previous && range.start <= previous.end) previous.end = Math.max(previous.end, range.end);
    else result.push({ ...range });
  }
  return result;
}

/** The part of a text that best shows the phrases, cut between words. Undefined unless the text has them all. */
export async function snippetOf(
  text: string,
  phrases: readonly Phrase[],
  pause: () => Promise<void> | undefined,
): Promise<Snippet | undefined> {
  const words = await readWords(text, pause);
  const byPhrase: Range[][] = [];
  for (const phrase of phrases) {
    await pause();
    const ranges = occurrences(words, phrase);
    if (ranges.length === 0) return undefined;
    byPhrase.push(ranges);
  }
  const earliest = Math.min(bestStart(byPhrase) - LEAD_LENGTH, text.length - SNIPPET_LENGTH);
  const from = earliest > 0 ? (words.find(({ start }) => start >= earliest)?.start ?? earliest) : 0;
  const latest = from + SNIPPET_LENGTH;
  const lastWord = words.findLast(({ start, end }) => start >= from && end <= latest);
  const to = latest >= text.length ? text.length : (lastWord?.end ?? latest);

  const opening = from > 0 ? "…" : "";
  const offsetOf = (index: number) => [...(opening + text.slice(from, Math.min(index, to)))].length;
  return {
    snippet: (opening + text.slice(from, to) + (to < text.length ? "…" : "")).toWellFormed(),
    matches: merged(byPhrase.flat().filter(({ start }) => start >= from && start < to)).map(
      ({ start, end }) => ({ start: offsetOf(start), end: offsetOf(end) }),
    ),
  };
}
