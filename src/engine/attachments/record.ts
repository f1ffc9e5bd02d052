// An attachment's record. It guards the attachment's references too, which are records beside it.

import { hash } from "node:crypto";
import { create } from "@bufbuild/protobuf";
import { type Attachment, AttachmentSchema, ErrorReason } from "../../common/api.js";
import { limits } from "../../common/limits.js";
import { dataLoss, fieldError, quote, type TurnstoreError } from "../../domain/errors.js";
import { type AttachmentRecord, AttachmentRecordSchema, BlobSchema } from "../../domain/records.js";
import { timestampOfMs } from "../../domain/time.js";
import {
  attachmentAddress,
  attachmentKeys,
  dueEntry,
  Index,
  indexEntry,
  parseEntry,
} from "../../storage/layout.js";
import type { Caller } from "../call.js";
import { type Edit, GuardedRecord, type Salvage, storedAs } from "../records/guarded-record.js";
import { KeyQueue } from "../records/key-queue.js";
import { findEntries } from "../records/salvage.js";
import { firstPage, type Store } from "../records/store.js";
import { chunkBytes, dropBlob, type Parts, readChunk } from "./blobs.js";

export interface Owner {
  readonly tenant: string;
  /** Empty for no user. */
  readonly userId: string;
}

/** One owner's attachments share a shard, so that an upload can begin there before its hash is known. */
export const shardOf = ({ tenant, userId }: Owner): string =>
  hash("sha256", `${tenant}\n${userId}`).charAt(0);

export const idOf = (owner: Owner, sha256: string): string =>
  `att_${shardOf(owner)}${hash("sha256", `${owner.tenant}\n${owner.userId}\n${sha256}`).slice(0, 31)}`;

export function notFound(field: string, id: string): TurnstoreError {
  const problem = `there is no attachment ${quote(id)}; check the id, or upload the file again`;
  return fieldError(ErrorReason.ATTACHMENT_NOT_FOUND, field, problem);
}

export const damaged = (id: string): TurnstoreError => dataLoss(`attachment ${id} is missing or damaged`);

export function describe(
  id: string,
  { sizeBytes, mediaType, filename, createMs, sha256 }: AttachmentRecord,
): Attachment {
  return create(AttachmentSchema, {
    id,
    sizeBytes,
    mediaType,
    filename,
    sha256,
    createTime: timestampOfMs(createMs),
  });
}

/** Many conversations may use one attachment at once, so its changes in this process take turns. */
const queues = new WeakMap<Store, KeyQueue>();

/** One attachment of one tenant, which may not exist. */
export class StoredAttachment {
  readonly #record: GuardedRecord<AttachmentRecord>;

  constructor(
    readonly parts: Parts,
    readonly tenant: string,
    readonly id: string,
  ) {
    const address = attachmentAddress(tenant, id);
    this.#record = new GuardedRecord(parts.store, address.key, {
      ...storedAs(AttachmentRecordSchema),
      entriesOf({ userId, createMs, keepUntilMs, blob }) {
        const tail = `/${blob?.name}/${blob?.inBucket ? "bucket" : "store"}`;
        const scopes = userId ? [{}, { userId }] : [{}];
        const listed = scopes.map((scope) => indexEntry(Index.attachments, address, scope, createMs, tail));
        return keepUntilMs ? [...listed, dueEntry(keepUntilMs, tenant, "attachment", id)] : listed;
      },
    });
  }

  async load(): Promise<AttachmentRecord | undefined> {
    const record = (await this.#record.load())?.value;
    if (record?.damaged) throw damaged(this.id);
    return record;
  }

  /** Undefined unless the caller may reach it. Only such a caller learns that it is damaged. */
  async loadFor(caller: Caller): Promise<AttachmentRecord | undefined> {
    const record = (await this.#record.load(this.#salvage))?.value;
    if (!record || !(await this.allows(caller, record))) return undefined;
    if (record.damaged) throw damaged(this.id);
    return record;
  }

  /** As `GuardedRecord.update`. A damaged record is salvaged, so that it can still be freed or uploaded again. */
  update<Result>(decide: (edit: Edit<AttachmentRecord>) => Promise<Result> | Result): Promise<Result> {
    const { key, store } = this.#record;
    const queue = queues.get(store) ?? new KeyQueue();
    queues.set(store, queue);
    return queue.run(key, () => this.#record.update(decide, this.#salvage));
  }

  readonly #salvage: Salvage<AttachmentRecord> = async () => {
    const { parts, tenant, id } = this;
    const entries = await findEntries(
      parts.store,
      attachmentAddress(tenant, id),
      [Index.attachments],
      "attachment",
    );
    const listed = entries.map(parseEntry).filter(({ index }) => index === Index.attachments);
    const [name, place] = listed[0]?.tail ?? [];
    const blob = create(BlobSchema, { name, inBucket: place === "bucket" });
    blob.chunks = limits.attachmentBytes / chunkBytes(blob);
    const userId = listed.find((entry) => entry.userId)?.userId;
    // Another tenant's index does not list it.
    const facts = listed[0] && { tenant, createMs: listed[0].time };
    return { value: create(AttachmentRecordSchema, { ...facts, userId, blob, damaged: true }), entries };
  };

  /** Whether it has a reference, apart from one that is being deleted. */
  async isReferenced(except?: string): Promise<boolean> {
    const keys = await firstPage(this.parts.store.keys(attachmentKeys.references(this.id), 2));
    return keys.some((key) => key !== except);
  }

  /** Writes the record, or deletes it if neither an upload nor a reference keeps it. True if it is deleted. */
  async saveOrFree(
    edit: Edit<AttachmentRecord>,
    record: AttachmentRecord,
    deleted?: string,
  ): Promise<boolean> {
    const kept = record.keepUntilMs > 0 || (await this.isReferenced(deleted));
    edit.value = kept ? record : undefined;
    if (!kept && record.blob) dropBlob(this.parts.store, edit.batch, this.tenant, record.blob);
    return !kept;
  }

  /** A user reaches its own uploads while they last, and what its conversations refer to. */
  async allows({ tenant, userId }: Caller, record: AttachmentRecord): Promise<boolean> {
    if (record.tenant !== tenant || record.purged) return false;
    const uploaded = record.keepUntilMs > this.parts.clock.now();
    if (userId === undefined) return uploaded || this.isReferenced();
    if (uploaded && userId === record.userId) return true;
    return (await firstPage(this.parts.store.keys(attachmentKeys.readers(this.id, userId), 1))).length > 0;
  }

  /** The bytes from one offset to before another, a chunk at a time. Throws `gone()` if they are freed meanwhile. */
  async *read(
    record: AttachmentRecord,
    from: number,
    to: number,
    gone: () => Error,
  ): AsyncGenerator<Uint8Array, void> {
    for (let at = from, { blob } = record; at < to; ) {
      if (!blob) throw gone();
      const size = chunkBytes(blob);
      const chunk = await readChunk(this.parts, blob, Math.floor(at / size));
      const piece = chunk?.subarray(at % size, (at % size) + to - at);
      if (piece?.length) {
        at += piece.length;
        yield piece;
        continue;
      }
      // Another upload of the same bytes replaces the blob.
      const { name } = blob;
      blob = (await this.load())?.blob;
      if (blob?.name === name) throw damaged(this.id);
    }
  }
}
