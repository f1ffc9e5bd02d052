import { create } from "@bufbuild/protobuf";
import {
  type Attachment,
  DownloadAttachmentResponseSchema,
  ErrorReason,
  GetAttachmentResponseSchema,
  type UploadAttachmentRequest,
  UploadAttachmentRequestSchema,
  UploadAttachmentResponseSchema,
} from "../../common/api.js";
import { isAttachmentId, parseSignedUrl } from "../../common/attachments.js";
import { checkOptionalId } from "../../domain/checks.js";
import { fieldError, invalid } from "../../domain/errors.js";
import type { AttachmentRecord } from "../../domain/records.js";
import { checkDuration, msOf, timestampOfMs } from "../../domain/time.js";
import { type Caller, userFor } from "../call.js";
import { ignoringDamage } from "../records/salvage.js";
import type { Handler } from "../services.js";
import type { Parts } from "./blobs.js";
import { describe, notFound, StoredAttachment } from "./record.js";
import { isGenuine, signedPath, type UrlSignature } from "./signed-urls.js";
import { checkFacts, UNUSED_UPLOAD_MS, upload } from "./upload.js";

const FRAME_BYTES = 1024 * 1024;
const UNSIGNED: UrlSignature = { expires: "", signature: "" };
const DEFAULT_URL_MS = 15 * 60_000;
const LONGEST_URL_MS = 24 * 3_600_000;

/** An attachment that its reader may have. */
export interface OpenAttachment {
  readonly attachment: Attachment;
  /** The bytes from one offset to before another, in pieces of at most 1 MiB. */
  read(from: number, to: number): AsyncGenerator<Uint8Array, void>;
}

export function opened(
  stored: StoredAttachment,
  record: AttachmentRecord,
  gone: () => Error,
): OpenAttachment {
  return {
    attachment: describe(stored.id, record),
    async *read(from, to) {
      for await (const chunk of stored.read(record, from, to, gone))
        for (let at = 0; at < chunk.length; at += FRAME_BYTES) yield chunk.subarray(at, at + FRAME_BYTES);
    },
  };
}

async function find(parts: Parts, caller: Caller, id: string): Promise<[StoredAttachment, AttachmentRecord]> {
  if (!id) throw invalid("attachment_id", "is empty; give the id that an upload returned");
  const stored = new StoredAttachment(parts, caller.tenant, id);
  const record = isAttachmentId(id) ? await stored.loadFor(caller) : undefined;
  if (!record) throw notFound("attachment_id", id);
  return [stored, record];
}

/** Opens an attachment for a caller, or for the holder of a signed URL. */
export async function openAttachment(
  parts: Parts,
  id: string,
  reader: Caller | UrlSignature,
): Promise<OpenAttachment> {
  const gone = () => notFound("attachment_id", id);
  if ("tenant" in reader) return opened(...(await find(parts, reader, id)), gone);
  const record = isAttachmentId(id)
    ? await ignoringDamage(() => new StoredAttachment(parts, "", id).load())
    : undefined;
  // Anyone can work out an id, so a forged signature must not tell whether the attachment exists.
  if (!record || !isGenuine(reader, record)) throw gone();
  if (parts.clock.now() < Number(reader.expires) * 1000)
    return openAttachment(parts, id, { tenant: record.tenant });
  throw fieldError(ErrorReason.PERMISSION_DENIED, "expires", "has passed; get a new URL");
}

export const uploadAttachment: Handler<"uploadAttachment"> = async (services, frames, { caller }) => {
  const iterator = frames[Symbol.asyncIterator]();
  const first: UploadAttachmentRequest =
    (await iterator.next()).value ?? create(UploadAttachmentRequestSchema);
  checkOptionalId("user_id", first.userId);
  const owner = { tenant: caller.tenant, userId: userFor(caller, "user_id", first.userId) };
  const facts = { ...first, sizeBytes: first.sizeBytes === undefined ? undefined : Number(first.sizeBytes) };
  checkFacts("", facts);
  async function* data(): AsyncGenerator<Uint8Array> {
    for (let frame = first; frame; frame = (await iterator.next()).value) yield frame.data;
  }
  const attachment = await upload(services, owner, facts, data(), UNUSED_UPLOAD_MS);
  return create(UploadAttachmentResponseSchema, { attachmentId: attachment.id, attachment });
};

export const downloadAttachment: Handler<"downloadAttachment"> = async function* (
  services,
  { attachmentId, offset, length },
  { caller },
) {
  const { attachment, read } = await openAttachment(services, attachmentId, caller);
  const { sizeBytes } = attachment;
  if (offset > sizeBytes) throw invalid("offset", `is past the end; the attachment has ${sizeBytes} bytes`);
  const pieces = read(offset, Math.min(sizeBytes, offset + (length || sizeBytes)));
  yield create(DownloadAttachmentResponseSchema, {
    attachment,
    data: (await pieces.next()).value ?? undefined,
  });
  for await (const data of pieces) yield create(DownloadAttachmentResponseSchema, { data });
};

/** The URL is only a path. The server, which knows its own address, completes it. */
export const getAttachment: Handler<"getAttachment"> = async (
  services,
  { attachmentId, urlTtl, signedUrl },
  { caller },
) => {
  checkDuration("url_ttl", urlTtl);
  const ttlMs = urlTtl ? msOf(urlTtl) : DEFAULT_URL_MS;
  if (ttlMs < 1000 || ttlMs > LONGEST_URL_MS)
    throw invalid("url_ttl", "give a duration from 1 second to 24 hours");
  const [, record] = await find(services, caller, attachmentId);
  if (signedUrl) await openAttachment(services, attachmentId, parseSignedUrl(signedUrl) ?? UNSIGNED);
  const expireSeconds = Math.ceil((services.clock.now() + ttlMs) / 1000);
  return create(GetAttachmentResponseSchema, {
    attachment: describe(attachmentId, record),
    url: signedPath(attachmentId, record, expireSeconds),
    urlExpireTime: timestampOfMs(expireSeconds * 1000),
  });
};
