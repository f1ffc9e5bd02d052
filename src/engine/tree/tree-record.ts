// A tree's record holds its reservation, its pin on its source, and the sweeper's progress in freeing it.
import { create } from "@bufbuild/protobuf";
import { type Head, type TreeRecord, TreeRecordSchema, TreeState } from "../../domain/records.js";
import { type Address, dueEntry, treeKeys } from "../../storage/layout.js";
import { GuardedRecord, storedAs } from "../records/guarded-record.js";
import { ignoringDamage } from "../records/salvage.js";
import type { Store } from "../records/store.js";
import type { WriteBatch } from "../records/write-batch.js";
import { readSize } from "./read-size.js";

/** A time that has passed by every replica's clock. */
export const DUE_NOW = 1;

export function treeRecord(store: Store, tree: string): GuardedRecord<TreeRecord> {
  return new GuardedRecord(store, treeKeys.record(tree), {
    ...storedAs(TreeRecordSchema),
    entriesOf: ({ dueMs, tenant }) => (dueMs ? [dueEntry(dueMs, tenant, "tree", tree)] : []),
  });
}

/** Replaces a live tree's record in a commit that its head guards. A live tree has no due entry to remove. */
export async function putTreeRecord(
  store: Store,
  batch: WriteBatch,
  tree: string,
  value: TreeRecord,
): Promise<void> {
  const record = treeRecord(store, tree);
  const $unknown = (await ignoringDamage(() => record.load()))?.value.$unknown;
  record.add(batch, { ...value, $unknown });
}

export function liveTree({ tenant, id }: Address, { base }: Head): TreeRecord {
  return create(TreeRecordSchema, { state: TreeState.LIVE, tenant, conversationId: id, base });
}

/** The record of a tree that the sweeper may free from now on. */
export function deadTree({ tenant, id }: Address, head: Head, conversationDeleted = false): TreeRecord {
  const dead = { state: TreeState.DEAD, dueMs: DUE_NOW, readSize: readSize(head) };
  const conversation = conversationDeleted ? { endsLife: true } : { conversationId: id };
  return create(TreeRecordSchema, { ...dead, ...conversation, tenant, base: head.base });
}
