import { hash } from "node:crypto";
import { create } from "@bufbuild/protobuf";
import type { SweepResponse } from "../../common/api.js";
import { DocumentGuardSchema, DocumentOutcomeSchema } from "../../domain/records.js";
import { type Due, spaceKeys } from "../../storage/layout.js";
import { GuardedRecord, storedAs } from "../records/guarded-record.js";
import type { KeyQueue } from "../records/key-queue.js";
import type { Store } from "../records/store.js";
import type { Services } from "../services.js";
import { decodeKey } from "./keys.js";
import { outcomeRecord } from "./outcomes.js";
import { Space } from "./space.js";
import { documentDue, SpaceEditor } from "./space-editor.js";
import { isExpired } from "./stored.js";

/** Deletes those of the documents that expire by `time`, and returns the due entries that went with them. */
export function expireDocuments(
  services: Services,
  space: Space,
  keys: readonly string[],
  time: number,
): Promise<string[]> {
  return space.write(keys, async (write) => {
    const editor = new SpaceEditor(services, space, write);
    await editor.load(keys.map((key) => space.keys.record(key)));
    return keys.flatMap((key) => {
      const record = space.keys.record(key);
      const stored = editor.known.get(record);
      if (!stored || !isExpired(stored, time)) return [];
      editor.delete(record);
      return documentDue(space, key, stored.expireMs);
    });
  });
}

/**
 * Removes a due entry that no record accounts for, as when its record was damaged. A commit needs a guard, so
 * a record is made for the entry and deleted with it. `shard` is any text that begins with the entry's shard.
 */
async function dropEntry(store: Store, shard: string, entry: string): Promise<void> {
  const key = spaceKeys.root(shard.charAt(0) + hash("sha256", entry, "base64url"));
  const record = new GuardedRecord(store, key, {
    ...storedAs(DocumentGuardSchema),
    entriesOf: () => [entry],
  });
  for (const value of [create(DocumentGuardSchema), undefined]) {
    await record.update((edit) => {
      edit.value = value;
    });
  }
}

/** It judges by the entry's time. By a clock that has stepped back since the scan, a live entry would look stray. */
export async function sweepDocument(
  services: Services,
  queue: KeyQueue,
  { tenant, name, entry, time }: Due,
  counts: SweepResponse,
): Promise<boolean> {
  const { store } = services;
  const [spaceName = "", key = ""] = name.split(".");
  const root = await store.load(DocumentGuardSchema, spaceKeys.root(spaceName));
  const space = root && new Space(store, queue, tenant, root.value.userId);
  const removed = space ? await expireDocuments(services, space, [decodeKey(key)], time) : [];
  counts.expiredDocuments += removed.length;
  counts.freedRecords += removed.length;
  if (!removed.includes(entry)) await dropEntry(store, name, entry);
  return false;
}

export async function sweepOutcome({ store }: Services, due: Due, counts: SweepResponse): Promise<boolean> {
  const salvage = async () => ({ value: create(DocumentOutcomeSchema), entries: [due.entry] });
  const record = outcomeRecord(store, due.tenant, due.name);
  if (await record.delete(salvage, ({ expireMs }) => expireMs <= due.time)) counts.freedRecords++;
  else await dropEntry(store, due.name, due.entry);
  return false;
}
