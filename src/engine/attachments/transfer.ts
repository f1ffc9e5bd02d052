// An export carries the bytes of the attachments that its messages name by id, and an import stores them again.

import { create } from "@bufbuild/protobuf";
import {
  type AttachmentChunk,
  AttachmentChunkSchema,
  type ImportConversationRequest as Frame,
  type Message,
} from "../../common/api.js";
import { attachmentIdsOf, hasAttachments, withIdsChanged } from "../../domain/attachments.js";
import { invalid, quote } from "../../domain/errors.js";
import type { View } from "../tree/view.js";
import type { Parts } from "./blobs.js";
import { opened } from "./handlers.js";
import { damaged, type Owner, StoredAttachment } from "./record.js";
import { REVIEW_AFTER_MS } from "./references.js";
import { checkFacts, upload } from "./upload.js";

/** The chunks of the attachments that a message names, but for those in `sent`, to which it adds. */
export async function* chunksFor(
  { records, address }: View,
  message: Message,
  sent: Set<string>,
): AsyncGenerator<AttachmentChunk> {
  for (const id of attachmentIdsOf(message)) {
    if (sent.has(id)) continue;
    sent.add(id);
    const stored = new StoredAttachment(records, address.tenant, id);
    const record = await stored.load();
    if (!record) throw damaged(id);
    const { attachment, read } = opened(stored, record, () => damaged(id));
    const pieces = read(0, attachment.sizeBytes);
    yield create(AttachmentChunkSchema, { attachment, data: (await pieces.next()).value ?? undefined });
    for await (const data of pieces) yield create(AttachmentChunkSchema, { data });
  }
}

/** Stores the attachments of one import. Their ids depend on their owner, so they may differ from the export's. */
export class ImportedAttachments {
  readonly #ids = new Map<string, string>();

  constructor(
    readonly parts: Parts,
    readonly owner: Owner,
  ) {}

  /** Stores the attachment that a frame begins, and reads on to its last piece. */
  async store(first: Frame, nextFrame: () => Promise<Frame | undefined>): Promise<void> {
    const attachment = first.attachmentChunk?.attachment;
    if (!attachment)
      throw invalid("attachment_chunk.attachment", "is missing from an attachment's first piece");
    checkFacts("attachment_chunk.attachment.", attachment);
    async function* data(size: number): AsyncGenerator<Uint8Array> {
      for (let frame: Frame | undefined = first, left = size; ; frame = await nextFrame()) {
        const chunk = frame?.attachmentChunk;
        if (
          !chunk ||
          frame?.messages.length ||
          frame?.documents.length ||
          (chunk.attachment && frame !== first)
        ) {
          const problem = `${left} bytes of an attachment are to come; send its pieces together, in frames of their own`;
          throw invalid("attachment_chunk", problem);
        }
        yield chunk.data;
        left -= chunk.data.length;
        if (left <= 0) return;
      }
    }
    const { id } = await upload(
      this.parts,
      this.owner,
      attachment,
      data(attachment.sizeBytes),
      REVIEW_AFTER_MS,
      (sha256) => {
        if (!attachment.sha256 || attachment.sha256 === sha256) return;
        const problem = `does not match the bytes of ${quote(attachment.id)}; export it again, or leave the hash out`;
        throw invalid("attachment_chunk.attachment.sha256", problem);
      },
    );
    this.#ids.set(attachment.id, id);
  }

  withNewIds(message: Message): Message {
    return hasAttachments(message) ? withIdsChanged(message, (id) => this.#ids.get(id) ?? id) : message;
  }
}
