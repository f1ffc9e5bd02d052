import type { Message } from "../../common/api.js";
import { attachmentIdsOf, described, mediaOf, usesOf } from "../../domain/attachments.js";
import { ignoringDamage } from "../records/salvage.js";
import type { MessageRecord } from "../tree/message-record.js";
import type { View } from "../tree/view.js";
import { extractFiles } from "./extract.js";
import { StoredAttachment } from "./record.js";

/**
 * A caller's version of a stored message, written as that one is wherever the two have the same files, so that
 * they can be compared. It reads no attachment's bytes.
 */
export async function likeStored(
  { records, address }: View,
  stored: MessageRecord,
  given: Message,
): Promise<Message> {
  if (!stored.node.hasAttachments) return given;
  const idsByHash = new Map<string | undefined, string>();
  for (const id of attachmentIdsOf(stored.message)) {
    // A damaged file must not keep its message from being redacted or replaced.
    const record = await ignoringDamage(() => new StoredAttachment(records, address.tenant, id).load());
    idsByHash.set(record?.sha256, id);
  }
  const uses = new Map(usesOf(stored.message).map((use) => [use.attachmentId, use]));
  return described(
    extractFiles(given, ({ sha256 }) => idsByHash.get(sha256)),
    (id) => {
      const use = uses.get(id);
      return use && { mediaType: "", filename: "", ...mediaOf(use.holder), sizeBytes: use.sizeBytes };
    },
  );
}
