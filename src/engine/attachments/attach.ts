// The last step of a write: its messages get their stored form, and its tree takes references.

import { create } from "@bufbuild/protobuf";
import { type Delta, ErrorReason, type Message, MessageSchema, type Part } from "../../common/api.js";
import { limits } from "../../common/limits.js";
import { attachmentIdsOf, described, partHasAttachments, usesOf } from "../../domain/attachments.js";
import { checkBytes } from "../../domain/checks.js";
import { invalid, TurnstoreError } from "../../domain/errors.js";
import type { AttachmentRecord } from "../../domain/records.js";
import { treeKeys } from "../../storage/layout.js";
import type { Caller } from "../call.js";
import type { Draft } from "../conversations/draft.js";
import { DecideAgain } from "../conversations/group-commit.js";
import type { Reservation } from "../conversations/reservation.js";
import { chunked } from "../records/chunked.js";
import type { WriteBatch } from "../records/write-batch.js";
import { MessageRecord } from "../tree/message-record.js";
import type { View } from "../tree/view.js";
import type { Parts } from "./blobs.js";
import { extractFiles, type InlineFile } from "./extract.js";
import { sizeIn } from "./inline.js";
import { damaged, idOf, notFound } from "./record.js";
import {
  addReference,
  markRecord,
  REVIEW_AFTER_MS,
  type Referrer,
  releaseAttachments,
} from "./references.js";
import { isMediaType, upload } from "./upload.js";

const AT_ONCE = 8;
/** Watchers on other replicas miss a commit whose stamp is 15 seconds old. */
const STALE_STAMP_MS = 5_000;

export const referrerOf = ({ address, head }: Pick<View, "address" | "head">): Referrer => ({
  tenant: address.tenant,
  conversationId: address.id,
  tree: head.tree,
  userId: head.userId,
});

/** Takes the references of one write, each once. */
class Attacher {
  /** Whether it has written any bytes. */
  stored = false;
  readonly #taken = new Map<string, AttachmentRecord>();

  constructor(
    readonly parts: Parts,
    readonly referrer: Referrer,
    readonly caller: Caller | undefined,
    /** Makes sure that a review can tell that the tree is about to exist. */
    readonly reserve?: () => Promise<void>,
  ) {}

  /** A writer that has the bytes needs no access to the attachment. */
  async #takeFile(id: string, { bytes, mediaType, filename }: InlineFile): Promise<AttachmentRecord> {
    const { parts, referrer } = this;
    const existing = await addReference(parts, referrer, id, "bytes");
    if (existing && !existing.damaged) return existing;
    this.stored = true;
    const facts = { mediaType: isMediaType(mediaType) ? mediaType : "", filename: filename.slice(0, 256) };
    await upload(parts, referrer, facts, [bytes], REVIEW_AFTER_MS);
    const stored = await addReference(parts, referrer, id, "bytes");
    if (stored) return stored;
    throw new TurnstoreError(ErrorReason.CONFLICT, "a file was freed while it was being stored; retry");
  }

  /** The stored form of a message, once all that it refers to is referenced. `known` ids need no access. */
  async attach(
    given: Message,
    fieldOf: (path: string) => string,
    known: readonly string[] = [],
  ): Promise<Message> {
    const files = new Map<string, InlineFile>();
    const message = extractFiles(given, (file) => {
      const id = idOf(this.referrer, file.sha256);
      files.set(id, file);
      return id;
    });
    const paths = new Map(usesOf(message).map(({ attachmentId, path }) => [attachmentId, path]));
    const take = async ([id, path]: [string, string]): Promise<void> => {
      const file = files.get(id);
      const caller = known.includes(id) ? undefined : this.caller;
      const record = await (file
        ? this.#takeFile(id, file)
        : addReference(this.parts, this.referrer, id, caller));
      if (!record) throw notFound(fieldOf(path), id);
      // Its size is not known, and the message would keep a wrong one.
      if (record.damaged && this.caller) throw damaged(id);
      this.#taken.set(id, record);
    };
    const fresh = [...paths].filter(([id]) => !this.#taken.has(id));
    if (fresh.length > 0) await this.reserve?.();
    for (const some of chunked(fresh, AT_ONCE)) await Promise.all(some.map(take));
    return described(message, (id) => this.#taken.get(id));
  }
}

/**
 * Finishes the messages that a draft has put. With a `caller`, that caller must have access to the attachments
 * that they name. A tree that has no head yet comes with its `reservation`.
 */
export async function attachMessages(
  draft: Draft,
  caller?: Caller,
  reservation?: Reservation,
): Promise<void> {
  const { records, batch, attempt } = draft;
  const referrer = referrerOf(draft);
  const attacher = new Attacher(records, referrer, caller, async () => {
    if (reservation && !reservation.held) await reservation.hold(referrer.tenant, draft.head, draft.now);
  });
  for (const [key, { field, record: given, replaced }] of draft.takeUnattached()) {
    await draft.reader.pause();
    const before = replaced ? attachmentIdsOf(replaced.message) : [];
    // A redaction gives its parts outside a message.
    const fieldOf = (path: string) => (field === "parts" ? path.slice(1) : field + path);
    const record = MessageRecord.of(given.node, await attacher.attach(given.message, fieldOf, before));
    if (given.node.hasAttachments)
      checkBytes(`${field} (with its bytes inline)`, sizeIn("written", record), limits.messageBytes);
    const ids = attachmentIdsOf(record.message);
    draft.put(key, record.payload);
    markRecord(batch, key, ids);
    releaseAttachments(
      records.store,
      batch,
      referrer,
      before.filter((id) => !ids.includes(id)),
    );
  }
  // After a slow store, decide again for a fresh stamp. That attempt is quick: the bytes are already there.
  const stale = attempt.changedMs > 0 && records.store.backend.now() - attempt.changedMs > STALE_STAMP_MS;
  if (attacher.stored && stale) throw new DecideAgain();
}

/** Takes the references of a live reply's deltas that name attachments. Inline bytes stay until the reply ends. */
export async function attachDeltas(
  draft: Draft,
  caller: Caller,
  slot: number,
  given: readonly Delta[],
): Promise<Delta[]> {
  const attacher = new Attacher(draft.records, referrerOf(draft), caller);
  const deltas = [...given];
  for (const [index, delta] of given.entries()) {
    if (!namesAttachments(delta)) continue;
    const fieldOf = (path: string) => path.replace(".parts[0]", `deltas[${index}].whole_part`);
    const message = await attacher.attach(create(MessageSchema, { parts: [delta.change.value] }), fieldOf);
    // The reply's size counts its deltas as they are stored, so they must not grow when they are read.
    const inline = usesOf(message).find(({ written }) => written !== "id");
    if (inline)
      throw invalid(
        fieldOf(inline.path),
        "a part in a delta may name attachments or hold large inline bytes, but not both",
      );
    markRecord(draft.batch, treeKeys.message(draft.head.tree, slot), attachmentIdsOf(message));
    deltas[index] = { ...delta, change: { case: "wholePart", value: message.parts[0] as Part } };
  }
  return deltas;
}

export const namesAttachments = (
  delta: Delta,
): delta is Delta & { change: { case: "wholePart"; value: Part } } =>
  delta.change.case === "wholePart" && partHasAttachments(delta.change.value);

/** For a record that is copied to a new branch's reserved tree, in `batch`. */
export async function attachCopy(
  parts: Parts,
  referrer: Referrer,
  batch: WriteBatch,
  key: string,
  { node, message }: MessageRecord,
): Promise<void> {
  const ids = node.hasAttachments ? attachmentIdsOf(message) : [];
  for (const id of ids) if (!(await addReference(parts, referrer, id))) throw damaged(id);
  markRecord(batch, key, ids);
}
