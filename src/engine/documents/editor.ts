import { type DocumentPut, type DocumentWrite, ErrorReason } from "../../common/api.js";
import { limits } from "../../common/limits.js";
import { overLimit, quote, TurnstoreError } from "../../domain/errors.js";
import { type StoredDocument, StoredDocumentSchema } from "../../domain/records.js";
import { microsOf } from "../../domain/time.js";
import { blank } from "../../wire/index.js";
import type { Store } from "../records/store.js";
import type { WriteBatch } from "../records/write-batch.js";
import type { DocumentKeys } from "./keys.js";
import { encodeStored, INLINE_BYTES, isExpired } from "./stored.js";

/** One write to one scope. */
interface EditTarget {
  readonly store: Store;
  readonly keys: DocumentKeys;
  readonly batch: WriteBatch;
  /** What its puts get as their version, and as their time in microseconds. */
  readonly version: number;
  readonly stamp: number;
  /** Whether a document of the scope may have a value record. The editor sets it. */
  readonly scope: { hasLargeDocuments: boolean };
}

export type Content = Pick<DocumentPut, "value" | "metadataJson" | "updateTime">;

/** The key that a put or a delete names. */
export const keyOfWrite = (write: DocumentWrite): string | undefined => write.put?.key ?? write.delete;

export const isConditional = ({ put, expectedVersion }: DocumentWrite): boolean =>
  expectedVersion !== undefined || put?.ifAbsent === true;

/** Turns checked writes into the records of a batch. It reads no document itself. */
export class DocumentEditor {
  /** By record key, as of the writes so far. The caller first adds those that a condition depends on. */
  readonly known = new Map<string, StoredDocument | undefined>();
  #deletedByPrefix = 0;

  constructor(readonly target: EditTarget) {}

  /** Returns the indexes of the puts that were skipped. */
  async apply(list: string, writes: readonly DocumentWrite[], now: number): Promise<number[]> {
    const skipped: number[] = [];
    for (const [index, write] of writes.entries()) {
      const { put, deletePrefix = "", expectedVersion } = write;
      const key = keyOfWrite(write);
      if (key === undefined) {
        await this.deleteAll(await this.#recordsUnder(`${list}[${index}].delete_prefix`, deletePrefix));
        continue;
      }
      const record = this.target.keys.record(key);
      const stored = this.known.get(record);
      const current = stored && !isExpired(stored, now) ? stored : undefined;
      const version = BigInt(current?.version ?? 0);
      if (expectedVersion !== undefined && expectedVersion !== version)
        throw versionConflict(`${list}[${index}].expected_version`, key, version);
      if (!put) this.delete(record);
      else if (put.ifAbsent && current) skipped.push(index);
      else this.put(record, put, this.lifetimeOf(put, current));
    }
    return skipped;
  }

  put(record: string, content: Content, lifetime: Partial<StoredDocument> = {}): void {
    const { keys, batch, version, stamp, scope } = this.target;
    const { value, metadataJson, updateTime } = content;
    const empty = { ...blank(StoredDocumentSchema), version };
    const updateUs = updateTime ? microsOf(updateTime) : stamp;
    const stored = { ...empty, ...lifetime, updateUs, metadataJson, size: value.length };
    if (value.length > INLINE_BYTES) {
      scope.hasLargeDocuments = true;
      batch.put(keys.valueRecord(record), encodeStored({ ...empty, value }));
    } else {
      stored.value = value;
      if (scope.hasLargeDocuments) batch.delete(keys.valueRecord(record));
    }
    batch.put(record, encodeStored(stored));
    this.replaced(record, stored);
  }

  delete(record: string): void {
    const { keys, batch, scope } = this.target;
    batch.delete(record);
    if (scope.hasLargeDocuments) batch.delete(keys.valueRecord(record));
    this.replaced(record, undefined);
  }

  async deleteAll(records: readonly string[]): Promise<void> {
    for (const record of records) this.delete(record);
  }

  /** The times of creation and expiry, in a scope whose documents have them. */
  protected lifetimeOf(_put: DocumentPut, _current: StoredDocument | undefined): Partial<StoredDocument> {
    return {};
  }

  protected replaced(record: string, stored: StoredDocument | undefined): void {
    this.known.set(record, stored);
  }

  async #recordsUnder(field: string, prefix: string): Promise<string[]> {
    const { store, keys, batch } = this.target;
    const bounds = keys.bounds({ prefix });
    const found = batch.keysPutWithin(bounds);
    const most = limits.documentsDeletedByPrefix;
    const checkCount = (): void => {
      if (this.#deletedByPrefix + found.length > most)
        throw overLimit(field, `a request deletes at most ${most} documents by prefix; use longer prefixes`);
    };
    for await (const records of store.keys(bounds, 1000)) {
      found.push(...records.filter((record) => batch.lookUp(record) === undefined));
      checkCount();
    }
    checkCount();
    this.#deletedByPrefix += found.length;
    return found;
  }
}

function versionConflict(field: string, key: string, version: bigint): TurnstoreError {
  const actual = version ? `is now at version ${version}` : "does not exist";
  const message = `${field}: document ${quote(key)} ${actual}; read again and decide again`;
  return new TurnstoreError(ErrorReason.CONFLICT, message, { field, version });
}
