import { setImmediate as nextTurn } from "node:timers/promises";
import type { DescMessage, MessageShape } from "@bufbuild/protobuf";
import type { Keyv } from "keyv";
import { ErrorReason } from "../../common/api.js";
import { TurnstoreError } from "../../domain/errors.js";
import { type Backend, type Range, StorageFullError } from "../../storage/backend.js";
import { backendOf } from "../../storage/backend-of.js";
import { decodeRecord, Sealed } from "./codec.js";
import { WriteBatch } from "./write-batch.js";

/** A record with the revision that a commit can depend on. */
export interface Loaded<Value> {
  readonly value: Value;
  readonly revision: Uint8Array;
}

export type Bounds = Omit<Range, "limit">;

export type CommitObserver = (outcome: "committed" | "conflict" | "failed", seconds: number) => void;

function unavailable(cause: unknown): never {
  const [reason, advice] =
    cause instanceof StorageFullError
      ? [ErrorReason.STORAGE_FULL, "the store has no room; free some, then retry"]
      : [
          ErrorReason.STORAGE_UNAVAILABLE,
          "the store does not answer, so the outcome is unknown; retry with the same request id",
        ];
  throw new TurnstoreError(reason, advice, {}, { cause });
}

async function* pages(
  read: (range: Range) => Promise<string[]>,
  bounds: Bounds,
  limit: number,
): AsyncGenerator<string[]> {
  for (let range = { ...bounds, limit }; ; ) {
    const page = await read(range).catch(unavailable);
    const last = page.at(-1);
    if (last === undefined) return;
    yield page;
    if (page.length < limit) return;
    range = bounds.reverse ? { ...range, before: last } : { ...range, after: last };
    // A store in this process answers without a turn of the event loop, so other calls would never run.
    await nextTurn();
  }
}

/** The engine's only way to storage. It turns the backend's failures into the API's errors. */
export class Store {
  readonly backend: Backend;

  constructor(
    private readonly keyv: Keyv,
    private readonly onCommit?: CommitObserver,
  ) {
    this.backend = backendOf(keyv);
  }

  async get(key: string): Promise<Sealed | undefined> {
    const bytes = await this.keyv.get<Uint8Array>(key).catch(unavailable);
    return bytes && new Sealed(key, bytes);
  }

  async getMany(keys: string[]): Promise<(Sealed | undefined)[]> {
    const values = keys.length === 0 ? [] : await this.keyv.getMany<Uint8Array>(keys).catch(unavailable);
    return keys.map((key, index) => values[index] && new Sealed(key, values[index]));
  }

  async payloads(keys: string[]): Promise<(Uint8Array | undefined)[]> {
    return (await this.getMany(keys)).map((sealed) => sealed?.open());
  }

  async load<Desc extends DescMessage>(
    schema: Desc,
    key: string,
  ): Promise<Loaded<MessageShape<Desc>> | undefined> {
    const sealed = await this.get(key);
    return sealed && { value: decodeRecord(schema, sealed.open()), revision: sealed.revision };
  }

  /** False, with nothing written, if a guard fails or one of the `absent` keys exists. */
  async commit(batch: WriteBatch, absent: readonly string[] = []): Promise<boolean> {
    const commit = batch.seal(absent);
    const start = performance.now();
    let outcome: Parameters<CommitObserver>[0] = "failed";
    try {
      outcome = (await this.backend.commit(commit)) ? "committed" : "conflict";
      return outcome === "committed";
    } catch (error) {
      return unavailable(error);
    } finally {
      this.onCommit?.(outcome, (performance.now() - start) / 1000);
    }
  }

  /** Writes a value with no envelope, if the key is at that revision or, with none, absent. */
  putRaw(key: string, value: Uint8Array, revision?: Uint8Array): Promise<boolean> {
    const commit = { ...new WriteBatch().guard(key, revision).seal([]), puts: new Map([[key, value]]) };
    return this.backend.commit(commit).catch(unavailable);
  }

  ping(): Promise<void> {
    return this.backend.ping().catch(unavailable);
  }

  /** Pages of the index. */
  entries(bounds: Bounds, pageSize = 500): AsyncGenerator<string[]> {
    return pages((range) => this.backend.scan(range), bounds, pageSize);
  }

  /** Pages of record keys. */
  keys(bounds: Bounds, pageSize = 500): AsyncGenerator<string[]> {
    return pages((range) => this.backend.keys(range), bounds, pageSize);
  }
}

export async function firstPage(paged: AsyncIterable<string[]>): Promise<string[]> {
  for await (const page of paged) return page;
  return [];
}
