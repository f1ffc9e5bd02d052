// Usage reaches the ledger (../usage) as an entry in the commit that counts it.
import { create } from "@bufbuild/protobuf";
import { type Head, type LedgerEntry, LedgerEntrySchema, PastMessagesSchema } from "../../domain/records.js";
import { merged } from "../../domain/usage.js";
import { type Address, ledgerEntries } from "../../storage/layout.js";
import { decodeRecord, encodeRecord } from "../records/codec.js";
import { randomText } from "../records/random.js";
import type { WriteBatch } from "../records/write-batch.js";
import { readSize } from "../tree/read-size.js";

/** Returns the entry's key. */
export function writeLedgerEntry(
  batch: WriteBatch,
  { tenant, id }: Address,
  { uid, userId, createUs }: Head,
  stamp: number,
  content: Pick<LedgerEntry, "timeMs" | "usage"> & Partial<Pick<LedgerEntry, "past" | "imported">>,
  exportedUid?: string,
): string {
  const name = ledgerEntries.name(userId, stamp, uid, randomText(9, "base64url"));
  // The file format has no uid, and a caller of ImportConversation may choose another id.
  const identities = [uid, `${createUs}/${id}`, ...(exportedUid ? [exportedUid] : [])];
  const entry = create(LedgerEntrySchema, { userId, identities, ...content });
  const key = ledgerEntries.key(name);
  batch.put(key, encodeRecord(LedgerEntrySchema, entry));
  batch.moveEntries([], [ledgerEntries.due(tenant, name)]);
  return key;
}

/** Adds usage to an entry that is not committed yet. False if the batch has none at `key` for this head's user. */
export function extendLedgerEntry(
  batch: WriteBatch,
  key: string,
  { uid, userId }: Head,
  usage: LedgerEntry["usage"],
): boolean {
  const payload = batch.lookUp(key);
  const entry = payload && decodeRecord(LedgerEntrySchema, payload);
  if (entry?.userId !== userId || entry.identities[0] !== uid) return false;
  entry.usage = merged(entry.usage, usage);
  batch.put(key, encodeRecord(LedgerEntrySchema, entry));
  return true;
}

/** The content of an entry for all of a head's totals. What no message dates counts at the last write. */
export function pastUsageOf(head: Head): Pick<LedgerEntry, "timeMs" | "usage" | "past"> {
  const { tree, base, lastSlot, model, usage, updateUs } = head;
  const past = { tree, after: base?.slot, last: lastSlot, readSize: readSize(head), model };
  return { timeMs: Math.floor(updateUs / 1000), usage, past: create(PastMessagesSchema, past) };
}

/** Whether a head has totals from format 1, which had no ledger. Its next commit enters them. */
export const predatesLedger = (head: Head): boolean => head.usage.length > 0 && !head.inLedger;
