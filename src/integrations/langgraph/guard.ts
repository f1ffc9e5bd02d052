// A checkpoint refers to documents that others wrote, and a prune deletes those that none refers to. Each of their
// commits rewrites the thread's guard, and fails if that has changed since it looked, so neither acts on a stale view.
import { type DocumentWriteInit, ErrorReason, hasReason } from "../../client/index.js";
import { GUARD_KEY } from "./layout.js";

/** Documents that exist for as long as the guard has this version. */
export interface Seen {
  guard: bigint;
  keys: ReadonlySet<string>;
}

export const guardWrite = (expectedVersion: bigint): DocumentWriteInit => ({
  put: { key: GUARD_KEY },
  expectedVersion,
});

/** Whether the guard refused a commit. No other write expects a version. */
export const isOvertaken = (error: unknown): boolean =>
  hasReason(error, ErrorReason.CONFLICT) && error.detail.field.endsWith("].expected_version");

/** The documents of the checkpoint that was last read or written in each namespace. They spare a put its read. */
export class KnownDocuments {
  #guard = 0n;
  readonly #keys = new Map<string, ReadonlySet<string>>();

  get size(): number {
    return this.#keys.size;
  }

  /** The guard's version, if all these documents were there at it. */
  guardFor(namespace: string, keys: readonly string[]): bigint | undefined {
    return keys.every((key) => this.#keys.get(namespace)?.has(key)) ? this.#guard : undefined;
  }

  read(namespace: string, seen: Seen): void {
    // A read may be answered after a later write.
    if (seen.guard >= this.#guard) this.wrote(namespace, seen, seen.guard);
  }

  /** A checkpoint deletes nothing, so what was known at the version that it `expected` still holds. */
  wrote(namespace: string, { guard, keys }: Seen, expected: bigint): void {
    if (this.#guard !== expected && this.#guard !== guard) this.#keys.clear();
    this.#guard = guard;
    this.#keys.set(namespace, keys);
  }
}
