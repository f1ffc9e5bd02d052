// A node's trail finds any ancestor in a few reads, however often the chain forks.
//
// Write the number of ancestors in base 16. The trail names the last ancestor of each block that those digits
// stand for: of each whole 4,096, then of each 256, of each 16, and each single one. It holds their skews
// (slot minus depth) as pairs of skew and repeat count, so a chain without forks needs one pair. Skews never
// fall along a chain: between two ancestors of equal skew, every slot is known.
import type { Node } from "./records.js";

const RADIX = 16;

function skewsOf({ trail }: Node): number[] {
  const skews: number[] = [];
  for (let at = 0; at < trail.length; at += 2) {
    for (let count = trail[at + 1] ?? 0; count > 0; count--) skews.push(trail[at] ?? 0);
  }
  return skews;
}

export function trailUnder(parent: Node): number[] {
  const skews = skewsOf(parent);
  skews.push(parent.slot - parent.depth);
  for (let blocks = parent.depth; blocks % RADIX === 0; blocks /= RADIX) skews.splice(-RADIX, RADIX - 1);
  const trail: number[] = [];
  for (const skew of skews) {
    if (trail.at(-2) === skew) trail.push((trail.pop() ?? 0) + 1);
    else trail.push(skew, 1);
  }
  return trail;
}

/** The depths `from` to `to` of a chain. */
export interface Span {
  readonly from: number;
  readonly to: number;
}

/** Either each slot of the span is its depth plus `skew`, or the node in slot `ask` knows more. */
export type Lead = Span & ({ readonly skew: number } | { readonly ask: number });

/** What a node knows of a span of its own chain, itself included. */
export function leads(node: Node, wanted: Span): Lead[] {
  if (node.slot === node.depth) return [{ from: wanted.from, to: wanted.to, skew: 0 }];
  const found: Lead[] = [];
  let depth = 0;
  let skewBefore = 0;
  for (const skew of [...skewsOf(node), node.slot - node.depth]) {
    let block = 1;
    while (depth + block * RADIX < node.depth) block *= RADIX;
    const from = Math.max(wanted.from, depth + 1);
    depth += block;
    const to = Math.min(wanted.to, depth);
    if (from <= to)
      found.push(
        skew === skewBefore || from === depth ? { from, to, skew } : { from, to, ask: depth + skew },
      );
    skewBefore = skew;
  }
  return found;
}
