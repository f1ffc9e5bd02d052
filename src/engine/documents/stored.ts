// A document's records. A large value has one of its own, so that a scan knows every size before it fetches one.
import type { Document } from "../../common/api.js";
import { limits } from "../../common/limits.js";
import { type StoredDocument, StoredDocumentSchema } from "../../domain/records.js";
import { timestampOfMicros, timestampOfMs } from "../../domain/time.js";
import { decodeRecord, encodeRecord } from "../records/codec.js";

export const INLINE_BYTES = 16 * 1024;
/** The most that a document's own record can be. */
export const RECORD_BYTES = INLINE_BYTES + limits.documentMetadataBytes + 64;
/** So many of those make about a page. */
export const FETCHED_AT_ONCE = 128;

export const encodeStored = (stored: StoredDocument): Uint8Array =>
  encodeRecord(StoredDocumentSchema, stored);
export const decodeStored = (payload: Uint8Array): StoredDocument =>
  decodeRecord(StoredDocumentSchema, payload);

export const hasValueRecord = ({ size, value }: StoredDocument): boolean => size > value.length;

export const isExpired = ({ expireMs }: { expireMs: number }, now: number): boolean =>
  expireMs !== 0 && expireMs <= now;

export function documentOf(key: string, stored: StoredDocument, value: Uint8Array): Document {
  const { createUs, expireMs } = stored;
  return {
    $typeName: "turnstore.v1.Document",
    key,
    value,
    version: BigInt(stored.version),
    createTime: createUs ? timestampOfMicros(createUs) : undefined,
    updateTime: timestampOfMicros(stored.updateUs),
    expireTime: expireMs ? timestampOfMs(expireMs) : undefined,
    metadataJson: stored.metadataJson,
    sizeBytes: stored.size,
  };
}
