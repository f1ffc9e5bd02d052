import { readFile } from "node:fs/promises";
import { createRequire } from "node:module";

// Counts o200k_base tokens, with gpt-tokenizer's vocabulary and splitting pattern. That library's own
// encoder keeps 200,000 strings on the heap, which is a third of the server's memory target, and loading it
// blocks for some tenths of a second. Counting needs only the ranks, and they fit in three typed arrays.

/** Merging takes quadratic time, so a longer word is counted in pieces, which may add a token to each. */
const MAX_WORD_BYTES = 128;
const SLOTS = 1 << 19;
const NO_RANK = 0x7fffffff;
const LINES_A_BREATH = 10_000;

export class Tokenizer {
  private readonly bytes: Buffer;
  /** Where each rank's bytes begin. */
  private readonly starts = new Uint32Array(SLOTS / 2);
  /** An open-addressed hash table of rank + 1. */
  private readonly slots = new Uint32Array(SLOTS);
  private word = Buffer.alloc(0);
  private readonly edges = new Int32Array(MAX_WORD_BYTES + 1);
  private readonly pairRanks = new Int32Array(MAX_WORD_BYTES + 1);

  private constructor(
    private readonly words: RegExp,
    capacity: number,
  ) {
    this.bytes = Buffer.alloc(capacity);
  }

  static async load(breathe: () => Promise<void>): Promise<Tokenizer> {
    const { O200K_TOKEN_SPLIT_REGEX } = await import("gpt-tokenizer/encodingParams/constants");
    const file = await readFile(
      createRequire(import.meta.url).resolve("gpt-tokenizer/data/o200k_base.tiktoken"),
    );
    const tokenizer = new Tokenizer(O200K_TOKEN_SPLIT_REGEX, file.length);
    // Each line is a token in base64, a space, and its rank, in order of rank.
    for (let at = 0, rank = 0; at < file.length; rank++) {
      const space = file.indexOf(0x20, at);
      tokenizer.add(file.toString("latin1", at, space), rank);
      at = file.indexOf(0x0a, space) + 1 || file.length;
      if (rank % LINES_A_BREATH === 0) await breathe();
    }
    return tokenizer;
  }

  /** Takes time in proportion to the text, without a pause: give it pieces. */
  count(text: string): number {
    if (this.word.length < text.length * 3) this.word = Buffer.alloc(text.length * 3);
    let tokens = 0;
    for (const word of text.match(this.words) ?? []) {
      const length = this.word.write(word);
      for (let from = 0; from < length; from += MAX_WORD_BYTES) {
        tokens += this.countWord(from, Math.min(length, from + MAX_WORD_BYTES));
      }
    }
    return tokens;
  }

  private add(base64: string, rank: number): void {
    const start = this.starts[rank] ?? 0;
    const end = start + this.bytes.write(base64, start, "base64");
    this.starts[rank + 1] = end;
    let slot = firstSlot(this.bytes, start, end);
    while (this.slots[slot]) slot = (slot + 1) % SLOTS;
    this.slots[slot] = rank + 1;
  }

  private rankOf(from: number, to: number): number {
    const { word, bytes, starts, slots } = this;
    for (let slot = firstSlot(word, from, to); slots[slot]; slot = (slot + 1) % SLOTS) {
      const rank = (slots[slot] ?? 0) - 1;
      const start = starts[rank] ?? 0;
      if (starts[rank + 1] !== start + to - from) continue;
      let at = from;
      while (at < to && word[at] === bytes[start + at - from]) at++;
      if (at === to) return rank;
    }
    return NO_RANK;
  }

  /** Byte-pair encoding: merges the neighbours of the lowest rank until no two make a token. */
  private countWord(from: number, to: number): number {
    if (this.rankOf(from, to) !== NO_RANK) return 1;
    const { edges, pairRanks } = this;
    let pieces = to - from;
    const rankPair = (index: number) => {
      pairRanks[index] =
        index + 2 <= pieces ? this.rankOf(edges[index] ?? 0, edges[index + 2] ?? 0) : NO_RANK;
    };
    for (let index = 0; index <= pieces; index++) edges[index] = from + index;
    for (let index = 0; index < pieces; index++) rankPair(index);
    for (;;) {
      let best = 0;
      for (let index = 1; index < pieces; index++)
        if ((pairRanks[index] ?? 0) < (pairRanks[best] ?? 0)) best = index;
      if (pairRanks[best] === NO_RANK) return pieces;
      edges.copyWithin(best + 1, best + 2, pieces + 1);
      pairRanks.copyWithin(best + 1, best + 2, pieces);
      pieces--;
      rankPair(best);
      if (best > 0) rankPair(best - 1);
    }
  }
}

/** FNV-1a. */
function firstSlot(bytes: Uint8Array, from: number, to: number): number {
  let hash = 0x811c9dc5;
  for (let at = from; at < to; at++) hash = Math.imul(hash ^ (bytes[at] ?? 0), 0x01000193);
  return (hash ^ (hash >>> 15)) & (SLOTS - 1);
}
