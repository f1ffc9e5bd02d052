import { LRUCache } from "lru-cache";
import { copyHead } from "../../domain/copies.js";
import { nextSweepTime } from "../../domain/expiry.js";
import { type Head, HeadSchema } from "../../domain/records.js";
import type { Address } from "../../storage/layout.js";
import type { Feature } from "../feature.js";
import { decodeRecord, encodeRecord, isAt } from "../records/codec.js";
import type { Loaded } from "../records/store.js";
import type { WriteBatch } from "../records/write-batch.js";
import type { Records } from "../tree/view.js";
import type { CommitAttempt } from "./draft.js";
import { entriesOf } from "./index-entries.js";
import { pastUsageOf, predatesLedger, writeLedgerEntry } from "./ledger-entry.js";

const CACHED_HEADS = 4096;

/** Loads and commits heads, and remembers the ones that this process wrote last. */
export class Heads {
  readonly #written = new LRUCache<string, Loaded<Head>>({ max: CACHED_HEADS });

  constructor(readonly parts: Records & { readonly features: readonly Feature[] }) {}

  /** The head as this process last wrote it. Another replica may have written since. */
  lastWritten({ key }: Address): Loaded<Head> | undefined {
    return this.#written.get(key);
  }

  forget({ key }: Address): void {
    this.#written.delete(key);
  }

  /** Always reads the store, but skips decoding a head that is still as this process wrote it. */
  async load({ key }: Address): Promise<Loaded<Head> | undefined> {
    const sealed = await this.parts.store.get(key);
    if (!sealed) return undefined;
    const payload = sealed.open();
    const known = this.#written.peek(key);
    if (known && isAt(sealed, known.revision)) return known;
    return { value: decodeRecord(HeadSchema, payload), revision: sealed.revision };
  }

  /** Commits a batch with the head that it leads to; undefined deletes the head. False on a conflict. */
  async commit(
    { address, now, stamp, assumedAbsent }: CommitAttempt,
    batch: WriteBatch,
    before: Head | undefined,
    decided: Head | undefined,
  ): Promise<boolean> {
    const { store, cache, features } = this.parts;
    const head = decided && copyHead(decided);
    if (before && predatesLedger(before))
      writeLedgerEntry(batch, address, before, stamp, pastUsageOf(before));
    if (head) {
      head.inLedger = head.usage.length > 0;
      head.commits = (before?.commits ?? 0) + 1;
      head.dueMs = nextSweepTime(head, now);
      batch.put(address.key, encodeRecord(HeadSchema, head), true);
    } else batch.delete(address.key);
    batch.moveEntries(entriesOf(address, before, head), entriesOf(address, head, before));

    const committed = await store.commit(batch, assumedAbsent);
    const after = committed && head ? { value: head, revision: batch.revisionOf(address.key) } : undefined;
    if (after) {
      this.#written.set(address.key, after);
      if (before) cache.noteWritten(before, after.value, batch);
    } else this.forget(address);
    if (committed) for (const feature of features) feature.onCommit?.(address, before, after, batch);
    return committed;
  }
}
