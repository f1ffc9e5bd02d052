import { LRUCache } from "lru-cache";
import type { Head } from "../../domain/records.js";
import { treeKeys } from "../../storage/layout.js";
import type { WriteBatch } from "../records/write-batch.js";
import { Generations } from "./generations.js";
import { MessageRecord } from "./message-record.js";

type Cached = MessageRecord | Uint8Array;

/** Room for a record's objects, and for a message once it is decoded as well. */
const sizeOf = (cached: Cached): number =>
  cached instanceof MessageRecord ? 1024 + 2 * cached.payload.length : 400 + cached.length;

const READ_TREES = 4096;
/** About what a short conversation takes in the cache. */
const BYTES_PER_TREE = 2048;

/**
 * Caches records that do not change within a generation, whose prefix is part of each key. Reads fill it. A
 * write fills it only if the conversation was read since its last write, as in a chat, where the next read
 * will want what was written.
 */
export class RecordCache {
  readonly generations: Generations;
  readonly #records: LRUCache<string, Cached>;
  readonly #readTrees = new LRUCache<string, true>({ max: READ_TREES });
  #hits = 0;
  #misses = 0;

  constructor(bytes: number) {
    this.#records = new LRUCache({ maxSize: bytes, sizeCalculation: sizeOf });
    this.generations = new Generations(Math.max(READ_TREES, Math.floor(bytes / BYTES_PER_TREE)));
  }

  stats(): { cacheHits: number; cacheMisses: number; cacheBytes: number } {
    return { cacheHits: this.#hits, cacheMisses: this.#misses, cacheBytes: this.#records.calculatedSize };
  }

  /** The caller knows the value's type from its key. */
  get<Value extends Cached>(key: string): Value | undefined {
    const cached = this.#records.get(key);
    if (cached) this.#hits++;
    else this.#misses++;
    return cached as Value | undefined;
  }

  set(key: string, cached: Cached): void {
    this.#records.set(key, cached);
  }

  noteRead(tree: string): void {
    this.#readTrees.set(tree, true);
  }

  /** Takes the messages of a batch that has been committed. */
  noteWritten(before: Head, after: Head, batch: WriteBatch): void {
    const { tree } = after;
    const prefix = this.generations.afterCommit(before, after);
    if (!this.#readTrees.delete(tree) || !prefix) return;
    for (const [key, payload] of batch.payloadsUnder(treeKeys.messages(tree))) {
      // A copy, because the payload shares a pool's memory.
      const record = new MessageRecord(new Uint8Array(payload));
      if (!record.node.streaming) this.set(prefix + key, record);
    }
  }
}
