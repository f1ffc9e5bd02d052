// The sweeper's side of references; references.ts describes the whole.

import type { SweepResponse } from "../../common/api.js";
import { attachmentIdsOf } from "../../domain/attachments.js";
import { type Head, type Reference, TreeState } from "../../domain/records.js";
import {
  attachmentKeys,
  conversationAddress,
  type Due,
  treeKeys,
  uidOfTree,
  under,
} from "../../storage/layout.js";
import { abandon } from "../conversations/reservation.js";
import { chunked } from "../records/chunked.js";
import { firstPage, type Store } from "../records/store.js";
import type { Services } from "../services.js";
import { MessageRecord } from "../tree/message-record.js";
import { treeRecord } from "../tree/tree-record.js";
import { StoredAttachment } from "./record.js";
import { loadReference, markersOf, REVIEW_AFTER_MS, releaseRecord, swapReference } from "./references.js";

const RELEASED_PER_STEP = 64;
const REVIEWED_AT_ONCE = 8;
/** Nothing tells a live tree that its last branch has gone, so a reference of several users is reviewed this often. */
const SHARED_REVIEW_MS = 24 * 3_600_000;

/** `unknown` while a live reply, whose deltas may mention it, is all that could. */
type Usage = "used" | "unused" | "unknown";

const UNUSED = { usage: "unused" as Usage, userIds: [] };

async function usageIn(store: Store, tree: string, id: string): Promise<Usage> {
  let usage: Usage = "unused";
  for await (const { recordKey } of markersOf(store, tree, id)) {
    const [payload] = await store.payloads([recordKey]);
    const record = payload && new MessageRecord(payload);
    if (record?.node.streaming) usage = "unknown";
    else if (record && attachmentIdsOf(record.message).includes(id)) return "used";
  }
  return usage;
}

/** Rewrites the head, so that no write decided before now can commit. Returns it, if the conversation exists. */
function fence({ queue }: Services, tenant: string, tree: string, { conversationId }: Reference) {
  // Not through the queue, where a write may be waiting for this attachment.
  return queue.bypass(conversationAddress(tenant, conversationId), (tx): Head | undefined => {
    if (tx.head?.uid !== uidOfTree(tree)) return undefined;
    tx.head = { ...tx.head };
    return tx.head;
  });
}

/** Whether a tree uses an attachment, and which users should reach it through that tree. */
async function judge(
  services: Services,
  { tenant, id }: StoredAttachment,
  tree: string,
  reference: Reference,
): Promise<{ usage: Usage; userIds: string[] }> {
  const { store } = services;
  const { userIds } = reference;
  const record = treeRecord(store, tree);
  const { state, dueMs = 0 } = (await record.load())?.value ?? {};
  if (state === TreeState.RESERVED) {
    if (dueMs > services.clock.now()) return { usage: "unknown", userIds };
    await abandon(record);
  }
  const seen = await usageIn(store, tree, id);
  if (seen !== "unused" && userIds.length === 1) return { usage: seen, userIds };
  const head = await fence(services, tenant, tree, reference);
  const usage = await usageIn(store, tree, id);
  if (usage === "unused" || head?.tree !== tree) return { usage, userIds };
  // A former owner keeps its access only if the tree has branches, which may still be that user's.
  const pinned = (await firstPage(store.keys(under(treeKeys.pins(tree)), 1))).length > 0;
  return { usage, userIds: pinned ? userIds : [head.userId] };
}

/**
 * `released` means that the tree did refer to the attachment, and not only that a writer meant it to. False if there
 * was nothing to review.
 */
async function review(
  services: Services,
  attachment: StoredAttachment,
  tree: string,
  released: boolean,
  counts: SweepResponse,
): Promise<boolean> {
  const freed = await attachment.update(async (edit) => {
    const record = edit.value;
    if (!record) return undefined;
    const before = await loadReference(attachment, tree);
    const now = services.clock.now();
    if (!released && !(before?.dueMs && before.dueMs <= now)) return undefined;
    const { usage, userIds } = before ? await judge(services, attachment, tree, before) : UNUSED;
    const waitMs = usage === "unknown" ? REVIEW_AFTER_MS : userIds.length > 1 ? SHARED_REVIEW_MS : 0;
    const dueMs = waitMs && now + waitMs;
    const after = before && usage !== "unused" ? { ...before, userIds, dueMs } : undefined;
    swapReference(edit.batch, attachment, tree, before, after);
    // An upload that a message has used lasts no longer than the messages do.
    const used = record.uploadReferenced && (released || usage === "used");
    const deleted = after ? undefined : attachmentKeys.reference(attachment.id, tree);
    return attachment.saveOrFree(edit, { ...record, keepUntilMs: used ? 0 : record.keepUntilMs }, deleted);
  });
  if (freed) counts.freedAttachments++;
  return freed !== undefined;
}

export function sweepReference(services: Services, due: Due, counts: SweepResponse): Promise<boolean> {
  const [id = "", ...tree] = due.name.split(".");
  return review(services, new StoredAttachment(services, due.tenant, id), tree.join("."), false, counts);
}

export async function sweepRelease(
  services: Services,
  { tenant, name }: Due,
  counts: SweepResponse,
): Promise<boolean> {
  return releaseRecord(services.store, tenant, name).update(async (edit) => {
    if (!edit.value) return false;
    const { tree, attachmentIds } = edit.value;
    for (const ids of chunked(attachmentIds.slice(0, RELEASED_PER_STEP), REVIEWED_AT_ONCE)) {
      const attachments = ids.map((id) => new StoredAttachment(services, tenant, id));
      await Promise.all(attachments.map((attachment) => review(services, attachment, tree, true, counts)));
    }
    const rest = attachmentIds.slice(RELEASED_PER_STEP);
    edit.value = rest.length > 0 ? { ...edit.value, attachmentIds: rest } : undefined;
    return true;
  });
}

/** Ends an upload whose time is up. */
export async function sweepUpload(services: Services, due: Due, counts: SweepResponse): Promise<boolean> {
  const attachment = new StoredAttachment(services, due.tenant, due.name);
  const freed = await attachment.update((edit) => {
    const record = edit.value;
    if (!record || record.keepUntilMs > services.clock.now()) return false;
    return attachment.saveOrFree(edit, { ...record, keepUntilMs: 0 });
  });
  if (freed) counts.freedAttachments++;
  return freed;
}
