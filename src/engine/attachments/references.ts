// Which trees keep an attachment alive. A commit stays in one shard, so a reference is taken as a branch's pin is:
//
// 1. The writer adds a Reference beside the attachment, with a due entry in case step 2 never happens.
// 2. It commits the message, with a marker in the tree that names the attachment and the message's record.
// 3. A commit that drops such records also writes a Release, which has the sweeper review those references.
//
// A review keeps a reference if a marked record still mentions the attachment, and otherwise deletes it. Before
// deleting, it rewrites the conversation's head, so that a writer between steps 1 and 2 has to start again.

import { create } from "@bufbuild/protobuf";
import { isAttachmentId } from "../../common/attachments.js";
import {
  type AttachmentRecord,
  type Reference,
  ReferenceSchema,
  type Release,
  ReleaseSchema,
} from "../../domain/records.js";
import { attachmentKeys, dueEntry, type Marker, parseMarker, treeKeys, under } from "../../storage/layout.js";
import type { Caller } from "../call.js";
import { encodeRecord } from "../records/codec.js";
import { GuardedRecord, storedAs } from "../records/guarded-record.js";
import { randomText } from "../records/random.js";
import type { Store } from "../records/store.js";
import type { WriteBatch } from "../records/write-batch.js";
import { DUE_NOW } from "../tree/tree-record.js";
import type { Parts } from "./blobs.js";
import { StoredAttachment } from "./record.js";

/** How long a new reference waits for its first review. */
export const REVIEW_AFTER_MS = 10 * 60_000;

/** The tree that takes a reference, and its conversation. */
export interface Referrer {
  readonly tenant: string;
  readonly conversationId: string;
  readonly tree: string;
  readonly userId: string;
}

/** Adds to an attachment's commit the writes that replace or delete one tree's reference. */
export function swapReference(
  batch: WriteBatch,
  { tenant, id }: StoredAttachment,
  tree: string,
  before: Reference | undefined,
  after: Reference | undefined,
): void {
  const key = attachmentKeys.reference(id, tree);
  const entriesOf = (reference: Reference | undefined) =>
    reference?.dueMs ? [dueEntry(reference.dueMs, tenant, "reference", `${id}.${tree}`)] : [];
  for (const user of before?.userIds ?? []) batch.delete(attachmentKeys.reader(id, user, tree));
  for (const user of after?.userIds ?? []) batch.put(attachmentKeys.reader(id, user, tree), new Uint8Array());
  batch.moveEntries(entriesOf(before), entriesOf(after));
  if (after) batch.put(key, encodeRecord(ReferenceSchema, after));
  else batch.delete(key);
}

export async function loadReference(
  { parts, id }: StoredAttachment,
  tree: string,
): Promise<Reference | undefined> {
  return (await parts.store.load(ReferenceSchema, attachmentKeys.reference(id, tree)))?.value;
}

/**
 * Step 1. Undefined if there is no such attachment, or the caller, if one is given, may not use it. `namedBy` is how
 * a request brought it into a message. Without that, a message had it already, and no upload is used up.
 */
export async function addReference(
  parts: Parts,
  { tenant, conversationId, tree, userId }: Referrer,
  id: string,
  namedBy?: Caller | "bytes",
): Promise<AttachmentRecord | undefined> {
  // A key leaves out the id's prefix, so a misspelt id could reach a real record.
  if (!isAttachmentId(id)) return undefined;
  const attachment = new StoredAttachment(parts, tenant, id);
  const caller = namedBy === "bytes" ? undefined : namedBy;
  return attachment.update(async (edit) => {
    const record = edit.value;
    if (!record || (caller && !(await attachment.allows(caller, record)))) return undefined;
    const before = await loadReference(attachment, tree);
    const after = { ...(before ?? create(ReferenceSchema, { conversationId })) };
    if (!after.userIds.includes(userId)) {
      after.userIds = [...after.userIds, userId];
      after.dueMs = parts.clock.now() + REVIEW_AFTER_MS;
    }
    // Written even if nothing has changed, so that a review which is under way starts again.
    swapReference(edit.batch, attachment, tree, before, after);
    edit.value = { ...record, purged: false, uploadReferenced: record.uploadReferenced || Boolean(namedBy) };
    return record;
  });
}

/** Step 2. */
export function markRecord(batch: WriteBatch, key: string, ids: Iterable<string>): void {
  for (const id of ids) batch.put(treeKeys.marker(key, id), new Uint8Array());
}

export async function* markersOf(store: Store, tree: string, id = ""): AsyncGenerator<Marker> {
  for await (const keys of store.keys(under(treeKeys.markers(tree) + id))) yield* keys.map(parseMarker);
}

/** Every attachment that a tree refers to, or once did. */
export async function markedIn(store: Store, tree: string): Promise<string[]> {
  const ids = new Set<string>();
  for await (const { id } of markersOf(store, tree)) ids.add(id);
  return [...ids];
}

export function releaseRecord(store: Store, tenant: string, name: string): GuardedRecord<Release> {
  return new GuardedRecord(store, attachmentKeys.release(name), {
    ...storedAs(ReleaseSchema),
    entriesOf: () => [dueEntry(DUE_NOW, tenant, "release", name)],
  });
}

/** Step 3: add this to a commit that deletes or replaces records of a tree which mention these attachments. */
export function releaseAttachments(
  store: Store,
  batch: WriteBatch,
  { tenant, tree }: Pick<Referrer, "tenant" | "tree">,
  ids: Iterable<string>,
): void {
  const release = create(ReleaseSchema, { tree, attachmentIds: [...new Set(ids)] });
  if (release.attachmentIds.length === 0) return;
  releaseRecord(store, tenant, tree.charAt(0) + randomText(12, "hex")).add(batch, release);
}
