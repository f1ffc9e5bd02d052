import type { Keyv } from "keyv";

/** By shape, since the caller's Keyv may come from another copy of the package. */
export const isKeyv = (target: unknown): target is Keyv =>
  typeof (target as Partial<Keyv> | null)?.generateIterator === "function";
