import type { Commit, Guard } from "../../storage/backend.js";
import { Sealed, seal } from "./codec.js";

interface Put {
  readonly payload: Uint8Array;
  /** It gets a revision, so that a later commit can depend on it. */
  readonly guarded: boolean;
}

/** Writes that will be committed together. Lookups fall through to the batch `below`, if there is one. */
export class WriteBatch {
  /** Null stands for a deletion. */
  readonly #records = new Map<string, Put | null>();
  /** True stands for an addition. */
  readonly #entries = new Map<string, boolean>();
  readonly #guards: Guard[] = [];
  #sealed: Commit | undefined;
  bytes = 0;

  constructor(private readonly below?: WriteBatch) {}

  get empty(): boolean {
    return this.#records.size === 0 && this.#entries.size === 0;
  }

  /** The payload that is put, null if the record is deleted, undefined if it is untouched. */
  lookUp(key: string): Uint8Array | null | undefined {
    const put = this.#records.get(key);
    if (put === undefined) return this.below?.lookUp(key);
    return put ? put.payload : null;
  }

  *payloadsUnder(prefix: string): Generator<[key: string, payload: Uint8Array]> {
    for (const [key, put] of this.#records) if (put && key.startsWith(prefix)) yield [key, put.payload];
  }

  /** The keys strictly between the bounds that this batch, or one below it, puts. */
  keysPutWithin(bounds: { readonly after: string; readonly before: string }): string[] {
    const keys = new Set([...(this.below?.keysPutWithin(bounds) ?? []), ...this.#records.keys()]);
    return [...keys].filter((key) => key > bounds.after && key < bounds.before && this.lookUp(key));
  }

  put(key: string, payload: Uint8Array, guarded = false): this {
    this.#records.set(key, { payload, guarded });
    this.bytes += payload.length;
    return this;
  }

  delete(key: string): this {
    this.#records.set(key, null);
    return this;
  }

  /** Makes the commit depend on a record's revision. The record must be put or deleted too. */
  guard(key: string, revision: Uint8Array | undefined): this {
    this.#guards.push({ key, revision });
    return this;
  }

  /** Replaces one set of index entries by another. */
  moveEntries(before: readonly string[], after: readonly string[]): this {
    for (const entry of before) if (!after.includes(entry)) this.#entries.set(entry, false);
    for (const entry of after) if (!before.includes(entry)) this.#entries.set(entry, true);
    return this;
  }

  merge(above: WriteBatch): this {
    for (const [key, put] of above.#records) this.#records.set(key, put);
    for (const [entry, added] of above.#entries) this.#entries.set(entry, added);
    this.#guards.push(...above.#guards);
    this.bytes += above.bytes;
    return this;
  }

  seal(absent: readonly string[]): Commit {
    const [first, ...others] = this.#guards;
    if (!first) throw new Error("a commit needs a guard");
    const puts = new Map<string, Uint8Array>();
    const deletes: string[] = [];
    const addEntries: string[] = [];
    const removeEntries: string[] = [];
    for (const [key, put] of this.#records) {
      if (put) puts.set(key, seal(key, put.payload, put.guarded));
      else deletes.push(key);
    }
    for (const [entry, added] of this.#entries) (added ? addEntries : removeEntries).push(entry);
    this.#sealed = { guards: [first, ...others], absent, puts, deletes, addEntries, removeEntries };
    return this.#sealed;
  }

  /** The revision that a guarded put has, once the batch is committed. */
  revisionOf(key: string): Uint8Array {
    const bytes = this.#sealed?.puts.get(key);
    if (!bytes) throw new Error("the batch has not written this record");
    return new Sealed(key, bytes).revision;
  }
}
