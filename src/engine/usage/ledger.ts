// A tenant's ledger: entries in their conversations' shards, and sums in one shard, under one guard.
//
// No commit spans both. So the commit that adds entries to the sums also names them in the guard, and they are
// deleted afterwards. Whoever changes the guard next deletes them first, in case that did not happen.

import { create } from "@bufbuild/protobuf";
import { type Ledger as LedgerRecord, LedgerSchema } from "../../domain/records.js";
import { yieldIfBusy } from "../../formats/pace.js";
import { type LedgerKeys, ledgerEntries, ledgerKeys } from "../../storage/layout.js";
import { chunked } from "../records/chunked.js";
import type { Sealed } from "../records/codec.js";
import { GuardedRecord, storedAs } from "../records/guarded-record.js";
import { ignoringDamage } from "../records/salvage.js";
import { firstPage } from "../records/store.js";
import { WriteBatch } from "../records/write-batch.js";
import type { Services } from "../services.js";
import type { SumsUpdate } from "./sums-update.js";

export const READ_AT_ONCE = 500;

/** One guarded change of the sums. To commit, it adds to `batch` or to `record.folded`. */
export interface LedgerChange {
  readonly record: LedgerRecord;
  readonly batch: WriteBatch;
}

export class Ledger {
  readonly keys: LedgerKeys;
  readonly guard: GuardedRecord<LedgerRecord>;
  /** Makes a damaged guard read as an empty one that says so. */
  readonly salvage = async () => ({
    value: create(LedgerSchema, { damaged: true }),
    entries: [this.keys.listing],
  });

  constructor(
    readonly services: Services,
    readonly tenant: string,
  ) {
    this.keys = ledgerKeys(tenant);
    this.guard = new GuardedRecord(services.store, this.keys.guard, {
      ...storedAs(LedgerSchema),
      entriesOf: () => [this.keys.listing],
    });
  }

  /** The names of the first entries that exist, of one user if given. A few may be other users'. */
  async entryNames(limit: number, { userId, after }: { userId?: string; after?: string }): Promise<string[]> {
    const bounds = ledgerEntries.dueBounds(this.tenant, userId);
    if (after) bounds.after = ledgerEntries.due(this.tenant, after);
    return (await firstPage(this.services.store.entries(bounds, limit))).map(ledgerEntries.nameOfDue);
  }

  /** The payloads of some records. A damaged one counts as missing, and is noted in `outcome`. */
  async read(keys: string[], outcome: { damaged: boolean }): Promise<(Uint8Array | undefined)[]> {
    const payloads: (Uint8Array | undefined)[] = [];
    for (const some of chunked(keys, READ_AT_ONCE)) {
      for (const sealed of await this.services.store.getMany(some)) {
        const payload = sealed && (await ignoringDamage(() => sealed.open()));
        if (sealed && !payload) outcome.damaged = true;
        payloads.push(payload);
      }
    }
    return payloads;
  }

  async apply(update: SumsUpdate, { record, batch }: LedgerChange): Promise<void> {
    const { keys } = update;
    for (const [index, stored] of (await this.read(keys, record)).entries()) {
      await yieldIfBusy();
      update.write(batch, keys[index] as string, stored);
    }
  }

  /** While `decide` runs, every entry that exists is one that the sums lack. It may run several times. */
  change<Result>(decide: (change: LedgerChange) => Promise<Result>): Promise<Result> {
    return this.guard.update(async (edit) => {
      await this.deleteEntries(edit.value?.folded ?? []);
      const record = { ...(edit.value ?? create(LedgerSchema)), folded: [] };
      const result = await decide({ record, batch: edit.batch });
      if (!edit.batch.empty || record.folded.length > 0) edit.value = record;
      return result;
    }, this.salvage);
  }

  async deleteEntries(names: readonly string[]): Promise<void> {
    const { store } = this.services;
    const shardOf = (name: string): string => ledgerEntries.key(name).charAt(0);
    const existing = (await store.getMany(names.map(ledgerEntries.key))).filter(
      (sealed) => sealed !== undefined,
    );
    const guards = new Map(existing.map((sealed) => [sealed.key.charAt(0), sealed]));
    const deleteShard = async ([shard, guard]: [string, Sealed]): Promise<void> => {
      const batch = new WriteBatch().guard(guard.key, guard.revision);
      for (const name of names.filter((each) => shardOf(each) === shard))
        batch.delete(ledgerEntries.key(name)).moveEntries([ledgerEntries.due(this.tenant, name)], []);
      // Entries never change, so a conflict means that another replica has made this same commit.
      await store.commit(batch);
    };
    await Promise.all([...guards].map(deleteShard));
  }
}
