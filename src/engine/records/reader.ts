import { yieldIfBusy } from "../../formats/pace.js";
import type { ReadBudget } from "./read-budget.js";
import type { Store } from "./store.js";

export interface ReaderParts {
  readonly store: Store;
  readonly readBudget: ReadBudget;
}

/** Less than this is not worth counting. */
const HELD_AT_ONCE = 256 * 1024;

/**
 * One walk over records. It yields to other calls, stops when its caller has gone, and takes its bytes from
 * the read budget before it fetches them.
 */
export class Reader {
  #uncounted = 0;

  constructor(
    readonly parts: ReaderParts,
    readonly signal?: AbortSignal,
  ) {}

  /** Await this in any loop that can run long. */
  pause(): Promise<void> | undefined {
    this.signal?.throwIfAborted();
    return yieldIfBusy();
  }

  /** `bytes` is the most that these records can be. */
  async fetch(keys: string[], bytes: number): Promise<(Uint8Array | undefined)[]> {
    await this.pause();
    return keys.length === 0 ? [] : this.within(bytes, () => this.parts.store.payloads(keys));
  }

  /** Runs a fetch of at most this many bytes. */
  async within<Result>(bytes: number, fetch: () => Promise<Result>): Promise<Result> {
    const { readBudget } = this.parts;
    await readBudget.take(this, bytes, false, this.signal);
    try {
      return await fetch();
    } finally {
      readBudget.release(this, bytes);
    }
  }

  /** Counts bytes that the walk keeps for its response, until `close`. */
  async hold(bytes: number): Promise<void> {
    this.#uncounted += bytes;
    if (this.#uncounted < HELD_AT_ONCE) return;
    const { readBudget } = this.parts;
    await this.pause();
    await readBudget.take(this, this.#uncounted, true, this.signal);
    this.#uncounted = 0;
    await readBudget.backpressure?.();
  }

  close(): void {
    this.parts.readBudget.release(this);
  }
}
