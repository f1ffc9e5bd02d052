import { createHash } from "node:crypto";
import { create } from "@bufbuild/protobuf";
import type { Attachment } from "../../common/api.js";
import { limits } from "../../common/limits.js";
import { checkSize, sizeText } from "../../domain/checks.js";
import { invalid, overLimit, quote } from "../../domain/errors.js";
import { AttachmentRecordSchema } from "../../domain/records.js";
import { ANY_FILE, typeOfBytes } from "../../formats/media.js";
import { randomText } from "../records/random.js";
import { BlobWriter, dropBlob, freeBlob, type Parts } from "./blobs.js";
import { describe, idOf, type Owner, StoredAttachment, shardOf } from "./record.js";

/** How long an upload lasts that no message has referred to. */
export const UNUSED_UPLOAD_MS = 24 * 3_600_000;

const FILENAME_BYTES = 1024;
/** Enough to tell a file's type. */
const FIRST_BYTES = 12;
/** It is sent as a header. */
const MEDIA_TYPE = /^(?=.{3,256}$)[\w.+-]+\/[\w.+-]+(?: ?;[ -~]*)?$/;

export const isMediaType = (text: string): boolean => MEDIA_TYPE.test(text);

export interface FileFacts {
  readonly mediaType: string;
  readonly filename: string;
  readonly sizeBytes?: number | undefined;
}

const tooLarge = (field: string): Error =>
  overLimit(field, `an attachment is at most ${sizeText(limits.attachmentBytes)}`);

/** `prefix` is the path to the facts in the request. */
export function checkFacts(prefix: string, { mediaType, filename, sizeBytes = 0 }: FileFacts): void {
  if (mediaType && !isMediaType(mediaType))
    throw invalid(`${prefix}media_type`, `${quote(mediaType)} is not a type such as image/png`);
  checkSize(`${prefix}filename`, filename, FILENAME_BYTES);
  if (sizeBytes > limits.attachmentBytes) throw tooLarge(`${prefix}size_bytes`);
}

/** Stores a stream of bytes as an attachment, which lasts `keepMs` unless a message refers to it. */
export async function upload(
  parts: Parts,
  owner: Owner,
  facts: FileFacts,
  source: AsyncIterable<Uint8Array> | Iterable<Uint8Array>,
  keepMs: number,
  checkHash?: (sha256: string) => void,
): Promise<Attachment> {
  const { store, clock } = parts;
  const { tenant, userId } = owner;
  const writer = new BlobWriter(parts, tenant, shardOf(owner));
  const digest = createHash("sha256");
  let sizeBytes = 0;
  let start = Buffer.alloc(0);
  try {
    for await (const bytes of source) {
      sizeBytes += bytes.length;
      if (sizeBytes > limits.attachmentBytes) throw tooLarge("data");
      if (start.length < FIRST_BYTES) start = Buffer.concat([start, bytes.subarray(0, FIRST_BYTES)]);
      digest.update(bytes);
      await writer.write(bytes);
    }
    if (sizeBytes !== (facts.sizeBytes ?? sizeBytes))
      throw invalid(
        "size_bytes",
        `is ${facts.sizeBytes}, but ${sizeBytes} bytes arrived; send the file again`,
      );
    await writer.flush();

    const sha256 = digest.digest("hex");
    checkHash?.(sha256);
    const id = idOf(owner, sha256);
    const mediaType = facts.mediaType || typeOfBytes({ case: "data", value: start }) || ANY_FILE;
    // The new blob replaces any earlier one, so uploading a file again repairs it, or moves it to the bucket.
    const { record, replaced } = await new StoredAttachment(parts, tenant, id).update(async (edit) => {
      const now = clock.now();
      const before = edit.value ?? create(AttachmentRecordSchema, { createMs: now });
      await writer.keep(edit.batch);
      if (before.blob) dropBlob(store, edit.batch, tenant, before.blob);
      edit.value = {
        ...before,
        ...{ tenant, userId, sha256, sizeBytes, mediaType, blob: writer.blob, purged: false, damaged: false },
        filename: facts.filename,
        urlKey: before.urlKey || randomText(24, "base64url"),
        keepUntilMs: Math.max(before.keepUntilMs, now + keepMs),
        uploadReferenced: false,
      };
      return { record: edit.value, replaced: before.blob };
    });
    // If this fails, the sweeper does it.
    if (replaced) await freeBlob(parts, replaced.name, clock.now()).catch(() => {});
    return describe(id, record);
  } catch (error) {
    await writer.discard();
    throw error;
  }
}
