import sortedBtree from "sorted-btree";
import type { Range } from "./backend.js";

// A CommonJS package: Node wraps its default export once more, and bundlers do not.
const BTree = sortedBtree.default ?? sortedBtree;

/** Strings in order, for the stores that keep their indexes in memory. */
export class OrderedSet {
  readonly #tree = new BTree<string, undefined>(undefined, (a, b) => (a < b ? -1 : a > b ? 1 : 0));

  has(member: string): boolean {
    return this.#tree.has(member);
  }

  add(member: string): void {
    this.#tree.set(member, undefined);
  }

  delete(member: string): void {
    this.#tree.delete(member);
  }

  page({ after, before, limit, reverse }: Range): string[] {
    const page: string[] = [];
    const members = reverse ? this.#tree.entriesReversed(before, undefined, true) : this.#tree.entries(after);
    for (const [member] of members) {
      if (member === after && !reverse) continue;
      if (member <= after || member >= before || page.length >= limit) break;
      page.push(member);
    }
    return page;
  }
}
