// A redaction begins as a write to one conversation. If others may share the message, the same commit stores a
// Redaction record, and whoever finds that record finishes the work: the request, its retry, or the sweeper.
//
// Each conversation that shares the message gets an overlay, in a version of its own. Only then is the shared
// record emptied. Every step is safe to repeat, so after a crash the walk simply starts again.

import { create } from "@bufbuild/protobuf";
import { ErrorReason, EventKind, type Message, MessageSchema, type Part } from "../../common/api.js";
import { attachmentIdsOf, mapHolders } from "../../domain/attachments.js";
import { copyHead } from "../../domain/copies.js";
import { dataLoss, hasReason, quote, TurnstoreError } from "../../domain/errors.js";
import { type Redaction, RedactionSchema } from "../../domain/records.js";
import { redacted } from "../../domain/revisions.js";
import { microsOf } from "../../domain/time.js";
import { type Address, dueEntry, redactionKey, uidOfTree } from "../../storage/layout.js";
import { attachMessages } from "../attachments/attach.js";
import { likeStored } from "../attachments/compare.js";
import { extractFiles } from "../attachments/extract.js";
import { StoredAttachment } from "../attachments/record.js";
import { type Caller, canAccess } from "../call.js";
import { Draft } from "../conversations/draft.js";
import { putOverlay, rewriteMessage } from "../messages/rewrite.js";
import { GuardedRecord, storedAs } from "../records/guarded-record.js";
import { ignoringDamage } from "../records/salvage.js";
import type { Store } from "../records/store.js";
import type { Services } from "../services.js";
import { ancestorsOf, holderOf } from "../tree/lineage.js";
import type { MessageRecord } from "../tree/message-record.js";
import { overlaidSlots } from "../tree/overlays.js";
import { DUE_NOW } from "../tree/tree-record.js";
import { Family } from "./family.js";
import { findOriginal, supersede } from "./originals.js";
import { forgetSummaries } from "./summaries.js";

export const redactionName = ({ uid, version }: { uid: string; version: number | bigint }): string =>
  `${uid}.${version}`;

function redactionRecord(store: Store, tenant: string, name: string): GuardedRecord<Redaction> {
  return new GuardedRecord(store, redactionKey(name), {
    ...storedAs(RedactionSchema),
    entriesOf: () => [dueEntry(DUE_NOW, tenant, "redaction", name)],
  });
}

const lastRedactedUs = ({ redactTime }: Message): number => (redactTime ? microsOf(redactTime) : 0);

/** The uid of the conversation that wrote the message in a slot. */
async function authorOf(draft: Draft, slot: number): Promise<string> {
  return uidOfTree(holderOf(await ancestorsOf(draft), slot) ?? draft.head.tree);
}

/** True if the old record is shared, and so is still stored. */
async function redactHere(
  draft: Draft,
  before: MessageRecord,
  { parts, timeUs }: Redaction,
): Promise<boolean> {
  const given = await likeStored(draft, before, { ...before.message, parts });
  const shared = await rewriteMessage(draft, "parts", before, redacted(before.message, given.parts, timeUs));
  await forgetSummaries(draft, before.node);
  return shared;
}

export async function beginRedaction(
  draft: Draft,
  { tenant, userId }: Caller,
  before: MessageRecord,
  parts: Part[],
): Promise<void> {
  const { head, records, address, attempt } = draft;
  const { id: messageId, seq } = before.message;
  const authorUid = await authorOf(draft, before.node.slot);
  const authorId = authorUid === head.uid ? address.id : "";
  const timeUs = Math.max(attempt.stamp, lastRedactedUs(before.message) + 1);
  const redaction = create(RedactionSchema, { userId, authorUid, authorId, messageId, seq, parts, timeUs });
  const shared = await redactHere(draft, before, redaction);
  // An erase copies the messages that it keeps, and branches may still read the tree that it left.
  if (!shared && head.firstVersion === 1) return;
  redactionRecord(records.store, tenant, redactionName(head)).add(draft.batch, redaction);
}

/** Brings one conversation up to a redaction, if it has the message. Returns its tree if it does. */
function visit(services: Services, address: Address, redaction: Redaction): Promise<string | undefined> {
  const { userId, authorUid, messageId, seq, timeUs } = redaction;
  return services.queue.submit(address, async (tx) => {
    if (!tx.head) return undefined;
    const draft = new Draft(tx.attempt, copyHead(tx.head), tx.batch);
    const record = await draft.tree.find(messageId);
    if (record?.message.seq !== seq || (await authorOf(draft, record.node.slot)) !== authorUid)
      return undefined;
    if (
      canAccess({ tenant: address.tenant, userId }, draft.head) &&
      timeUs > lastRedactedUs(record.message)
    ) {
      draft.beginVersion(EventKind.MESSAGE_REDACTED);
      await redactHere(draft, record, redaction);
      await attachMessages(draft);
      draft.endVersion();
    }
    // Another user's conversation keeps the message as it is, in a record of its own.
    if (!(await overlaidSlots(draft)).has(record.node.slot)) {
      await putOverlay(draft, { field: "message", record: await draft.tree.at(record.node.slot) });
      await attachMessages(draft);
    }
    if (!tx.batch.empty) tx.head = draft.head;
    return draft.head.tree;
  });
}

async function spread(services: Services, tenant: string, redaction: Redaction): Promise<void> {
  const family = new Family(services.store, tenant);
  const damaged: string[] = [];
  const tryVisit = (address: Address) =>
    visit(services, address, redaction).catch((error) => {
      if (!hasReason(error, ErrorReason.DATA_LOSS)) throw error;
      damaged.push(address.id);
      return undefined;
    });

  const author = await family.authorAddress(redaction);
  const trees = await family.treesOf(redaction.authorUid, author && (await tryVisit(author)));
  for (const tree of trees) {
    const original = await findOriginal(services.store, tree, redaction);
    if (!original) continue;
    // Again, because an erase may have begun this tree since the first visit.
    if (author && trees.length > 1) await tryVisit(author);
    await family.eachBranch(tree, original.node.slot, tryVisit);
    if (damaged.length === 0) await supersede(services, tenant, author, tree, original);
  }
  if (damaged[0] === undefined) return;
  const which = redaction.userId === undefined ? `conversation ${quote(damaged[0])}` : "a conversation";
  throw dataLoss(`${which} shares this message and is damaged, so the redaction is not finished`);
}

/** Provider fields do not count: a part keeps those only where it is unchanged, and so has its files already. */
function filesNeededBy(part: Part): string[] {
  const message = create(MessageSchema, { parts: [part] });
  const content = mapHolders(message, (holder) => ({ ...holder, providerFields: undefined }));
  return attachmentIdsOf(extractFiles(content, () => undefined));
}

/**
 * Only the first conversation keeps the replacement's attachments alive, and it may have dropped them since. The
 * others must lose the old content all the same, so they get the parts that are left.
 */
async function withoutFreedFiles(
  services: Services,
  tenant: string,
  redaction: Redaction,
): Promise<Redaction> {
  const isFreed = (id: string) =>
    ignoringDamage(async () => !(await new StoredAttachment(services, tenant, id).load()));
  const parts: Part[] = [];
  for (const part of redaction.parts) {
    const freed = await Promise.all(filesNeededBy(part).map(isFreed));
    if (!freed.includes(true)) parts.push(part);
  }
  return { ...redaction, parts };
}

/** Does all that is left of a redaction, if anything is. */
export async function finishRedaction(services: Services, tenant: string, name: string): Promise<void> {
  const record = redactionRecord(services.store, tenant, name);
  const blank = create(RedactionSchema);
  const unreadable = async () => ({ value: blank, entries: record.spec.entriesOf(blank) });
  const pending = await record.load(unreadable);
  if (!pending) return;
  if (!pending.entries)
    await spread(services, tenant, await withoutFreedFiles(services, tenant, pending.value));
  await record.delete(unreadable);
  if (pending.entries)
    throw new TurnstoreError(
      ErrorReason.DATA_LOSS,
      "an unfinished redaction's record was damaged; redact again",
    );
}
