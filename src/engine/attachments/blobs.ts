// The bytes of attachments, in chunks, in the store or in a bucket. A blob that no attachment points to, because
// it is still being written or is being freed, has a record whose due entry brings the sweeper to it.

import { create } from "@bufbuild/protobuf";
import { ErrorReason } from "../../common/api.js";
import { TurnstoreError } from "../../domain/errors.js";
import { type Blob, BlobSchema, type LooseBlob, LooseBlobSchema } from "../../domain/records.js";
import type { Bucket } from "../../storage/bucket.js";
import { attachmentKeys, dueEntry } from "../../storage/layout.js";
import { chunked } from "../records/chunked.js";
import { isAt, Sealed, seal } from "../records/codec.js";
import { GuardedRecord, storedAs } from "../records/guarded-record.js";
import { randomText } from "../records/random.js";
import type { Loaded, Store } from "../records/store.js";
import type { WriteBatch } from "../records/write-batch.js";
import { DUE_NOW } from "../tree/tree-record.js";
import type { Records } from "../tree/view.js";

export type Parts = Pick<Records, "store" | "clock" | "bucket">;

const MiB = 1024 * 1024;
/** How long an upload may go without writing a chunk before the sweeper frees it. */
const STALLED_MS = 10 * 60_000;
/** How long the sweeper leaves a blob alone if the bucket fails to delete it. */
const RETRY_MS = 60_000;
const DELETED_AT_ONCE = 8;

/** Part of the stored format. */
export const chunkBytes = ({ inBucket }: Blob): number => (inBucket ? 4 * MiB : MiB);

const chunkKeys = ({ name, chunks }: Blob): string[] =>
  Array.from({ length: chunks }, (_, index) => attachmentKeys.chunk(name, index));

/** An object's key is its record's, less the shard. */
const objectKey = (key: string): string => key.slice(2);

async function inBucket<Result>(
  { bucket }: Parts,
  use: (bucket: Bucket) => Promise<Result>,
): Promise<Result> {
  if (!bucket) {
    const problem = "this attachment's bytes are in a bucket; start the server with --attachments";
    throw new TurnstoreError(ErrorReason.STORAGE_UNAVAILABLE, problem);
  }
  return use(bucket).catch((cause: unknown) => {
    const problem = "the attachments' bucket does not answer; retry with the same request id";
    throw new TurnstoreError(ErrorReason.STORAGE_UNAVAILABLE, problem, {}, { cause });
  });
}

export async function readChunk(parts: Parts, blob: Blob, index: number): Promise<Uint8Array | undefined> {
  const key = attachmentKeys.chunk(blob.name, index);
  if (!blob.inBucket) return (await parts.store.get(key))?.open();
  const bytes = await inBucket(parts, (bucket) => bucket.get(objectKey(key)));
  return bytes && new Sealed(key, bytes).open();
}

async function deleteObjects(parts: Parts, blob: Blob): Promise<void> {
  for (const keys of chunked(chunkKeys(blob), DELETED_AT_ONCE))
    await inBucket(parts, (bucket) => Promise.all(keys.map((key) => bucket.delete(objectKey(key)))));
}

function looseRecord(store: Store, name: string): GuardedRecord<LooseBlob> {
  return new GuardedRecord(store, attachmentKeys.looseBlob(name), {
    ...storedAs(LooseBlobSchema),
    entriesOf: ({ dueMs, tenant }) => [dueEntry(dueMs, tenant, "blob", name)],
  });
}

/** Hands a blob to the sweeper, in the commit that stops pointing to it. */
export function dropBlob(store: Store, batch: WriteBatch, tenant: string, blob: Blob): void {
  looseRecord(store, blob.name).add(batch, create(LooseBlobSchema, { tenant, blob, dueMs: DUE_NOW }));
}

/** Deletes a blob that no attachment points to, if its record is due by `dueBy`. Returns how many records went. */
export async function freeBlob(parts: Parts, name: string, dueBy: number): Promise<number> {
  const { store, clock } = parts;
  const record = looseRecord(store, name);
  const blob = await record.update((edit) => {
    const { value } = edit;
    if (!value?.blob || value.dueMs > dueBy) return undefined;
    // Either way the record changes, so a writer that is still at work fails at its next commit.
    if (value.blob.inBucket) edit.value = { ...value, dueMs: clock.now() + RETRY_MS };
    else {
      for (const key of chunkKeys(value.blob)) edit.batch.delete(key);
      edit.value = undefined;
    }
    return value.blob;
  });
  if (!blob?.inBucket) return blob ? blob.chunks + 1 : 0;
  await deleteObjects(parts, blob);
  await record.update((edit) => {
    edit.value = undefined;
  });
  return 1;
}

const stalled = (): TurnstoreError =>
  new TurnstoreError(ErrorReason.CONFLICT, "this upload stalled and was given up; send it again");

/** Writes one new blob, with one chunk in memory. End with `keep` or `discard`. */
export class BlobWriter {
  blob: Blob;
  readonly #record: GuardedRecord<LooseBlob>;
  #held: Loaded<LooseBlob> | undefined;
  #pieces: Uint8Array[] = [];
  #buffered = 0;

  constructor(
    readonly parts: Parts,
    readonly tenant: string,
    shard: string,
  ) {
    this.blob = create(BlobSchema, { name: shard + randomText(12, "hex"), inBucket: Boolean(parts.bucket) });
    this.#record = looseRecord(parts.store, this.blob.name);
  }

  async write(bytes: Uint8Array): Promise<void> {
    const size = chunkBytes(this.blob);
    for (let rest = bytes; rest.length > 0; ) {
      const piece = rest.subarray(0, size - this.#buffered);
      rest = rest.subarray(piece.length);
      this.#pieces.push(piece);
      this.#buffered += piece.length;
      if (this.#buffered === size) await this.flush();
    }
  }

  /** Writes what is buffered. Only the last chunk may be short. */
  async flush(): Promise<void> {
    if (this.#buffered === 0) return;
    const { parts, tenant } = this;
    const chunk = Buffer.concat(this.#pieces.splice(0));
    const key = attachmentKeys.chunk(this.blob.name, this.blob.chunks);
    const blob = { ...this.blob, chunks: this.blob.chunks + 1 };
    this.#buffered = 0;
    this.blob = blob;
    // The record counts an object before it is sent, so that a crash leaves none that the sweeper cannot find.
    const value = create(LooseBlobSchema, { tenant, blob, dueMs: parts.clock.now() + STALLED_MS });
    const batch = this.#record.swap(this.#held, value);
    if (!blob.inBucket) batch.put(key, chunk);
    if (!(await parts.store.commit(batch))) throw stalled();
    this.#held = { value, revision: batch.revisionOf(this.#record.key) };
    if (blob.inBucket) await inBucket(parts, (bucket) => bucket.put(objectKey(key), seal(key, chunk)));
  }

  /** Takes the blob from the sweeper, in the commit that points an attachment to it. */
  async keep(batch: WriteBatch): Promise<void> {
    if (!this.#held) return;
    if (!isAt(await this.parts.store.get(this.#record.key), this.#held.revision)) throw stalled();
    this.#record.swap(this.#held, undefined, batch);
  }

  /** Frees the blob unless it was kept. If that fails, the sweeper does it later. */
  async discard(): Promise<void> {
    await freeBlob(this.parts, this.blob.name, Number.POSITIVE_INFINITY).catch(() => {});
  }
}
