import { LRUCache } from "lru-cache";
import { MessageRecord } from "./message-record.js";

type Cached = MessageRecord | Uint8Array;

/** Room for a record's objects, and for a message once it is decoded as well. */
const sizeOf = (cached: Cached): number =>
  400 + (cached instanceof MessageRecord ? 2 * cached.payload.length : cached.length);

/** Records that never change, so that nothing has to invalidate them. Only reads fill it. */
export class RecordCache {
  readonly #records: LRUCache<string, Cached>;
  hits = 0;
  misses = 0;

  constructor(bytes: number) {
    this.#records = new LRUCache({ maxSize: Math.max(1, bytes), sizeCalculation: sizeOf });
  }

  get bytes(): number {
    return this.#records.calculatedSize;
  }

  /** A key's kind decides what it holds. */
  get<Value extends Cached>(key: string): Value | undefined {
    const cached = this.#records.get(key);
    if (cached) this.hits++;
    else this.misses++;
    return cached as Value | undefined;
  }

  set(key: string, cached: Cached): void {
    this.#records.set(key, cached);
  }
}
