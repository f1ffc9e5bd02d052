import type { DescMessage, MessageShape } from "@bufbuild/protobuf";
import { ErrorReason } from "../../common/api.js";
import { hasReason } from "../../domain/errors.js";
import { decodeRecord, encodeRecord } from "./codec.js";
import { retryOnConflict } from "./retry.js";
import type { Loaded, Store } from "./store.js";
import { WriteBatch } from "./write-batch.js";

/** How one record is stored and indexed. */
export interface RecordSpec<Value> {
  encode(value: Value): Uint8Array;
  decode(payload: Uint8Array): Value;
  /** Its index entries, the sweeper's among them. */
  entriesOf(value: Value): readonly string[];
  /** An expired record is deleted by whoever loads it first. */
  isExpired?(value: Value): Promise<boolean>;
  onExpired?(): void;
}

export function storedAs<Desc extends DescMessage>(
  schema: Desc,
): Pick<RecordSpec<MessageShape<Desc>>, "encode" | "decode"> {
  return { encode: (value) => encodeRecord(schema, value), decode: (bytes) => decodeRecord(schema, bytes) };
}

/** Rebuilds what it can of a damaged record from elsewhere, and finds the index entries that it has. */
export type Salvage<Value> = () => Promise<{ value: Value; entries: readonly string[] }>;

export interface Current<Value> extends Loaded<Value> {
  /** Set only if the record is damaged, and `value` was salvaged. */
  readonly entries?: readonly string[];
}

/** To write, a decision replaces `value`; undefined deletes it. What it adds to `batch` commits with that. */
export interface Edit<Value> {
  value: Value | undefined;
  readonly salvaged: boolean;
  readonly batch: WriteBatch;
}

/** One record that is changed by compare-and-set, together with its index entries. */
export class GuardedRecord<Value> {
  constructor(
    readonly store: Store,
    readonly key: string,
    readonly spec: RecordSpec<Value>,
  ) {}

  /** A damaged record is DataLoss, unless there is a way to salvage it. */
  async load(salvage?: Salvage<Value>): Promise<Current<Value> | undefined> {
    for (;;) {
      const current = await this.#read(salvage);
      if (!current || current.entries || !(await this.spec.isExpired?.(current.value))) return current;
      // The expiry is committed before it is shown, so that replicas with different clocks agree.
      try {
        if (!(await this.store.commit(this.swap(current, undefined)))) continue;
        this.spec.onExpired?.();
      } catch (error) {
        if (!hasReason(error, ErrorReason.STORAGE_FULL)) throw error;
      }
      return undefined;
    }
  }

  async #read(salvage: Salvage<Value> | undefined): Promise<Current<Value> | undefined> {
    const sealed = await this.store.get(this.key);
    try {
      return sealed && { value: this.spec.decode(sealed.open()), revision: sealed.revision };
    } catch (error) {
      if (!sealed || !salvage || !hasReason(error, ErrorReason.DATA_LOSS)) throw error;
      return { ...(await salvage()), revision: sealed.revision };
    }
  }

  /** Adds to a batch the writes that replace or delete the record, provided that it is still `before`. */
  swap(before: Current<Value> | undefined, after: Value | undefined, batch = new WriteBatch()): WriteBatch {
    const { key, spec } = this;
    const entries = before ? (before.entries ?? spec.entriesOf(before.value)) : [];
    batch.guard(key, before?.revision).moveEntries(entries, after ? spec.entriesOf(after) : []);
    return after ? batch.put(key, spec.encode(after), true) : batch.delete(key);
  }

  /** Adds to a batch the writes of a record that has no index entries yet. Another record must guard them. */
  add(batch: WriteBatch, value: Value): void {
    batch.put(this.key, this.spec.encode(value), true).moveEntries([], this.spec.entriesOf(value));
  }

  /** Load, decide, commit. If another writer comes first, `decide` runs again on what that one wrote. */
  async update<Result>(
    decide: (edit: Edit<Value>) => Promise<Result> | Result,
    salvage?: Salvage<Value>,
  ): Promise<Result> {
    const { result } = await retryOnConflict(async () => {
      const before = await this.load(salvage);
      const edit = { value: before?.value, salvaged: before?.entries !== undefined, batch: new WriteBatch() };
      const result = await decide(edit);
      const unchanged = edit.value === before?.value && edit.batch.empty;
      const holds = unchanged || (await this.store.commit(this.swap(before, edit.value, edit.batch)));
      return holds ? { result } : undefined;
    });
    return result;
  }

  /** Deletes the record if it exists and passes the test. True if it did. */
  delete(salvage: Salvage<Value>, test = (_value: Value) => true): Promise<boolean> {
    return this.update((edit) => {
      if (!edit.value || !test(edit.value)) return false;
      edit.value = undefined;
      return true;
    }, salvage);
  }
}
