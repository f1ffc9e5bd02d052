import type { Commit, Range } from "./backend.js";
import { type Driver, guardsHold } from "./driver.js";
import { OrderedSet } from "./ordered-set.js";

export class MemoryDriver implements Driver {
  readonly description = "memory: nothing outlives this process";
  readonly #records = new Map<string, Uint8Array>();
  readonly #keys = new OrderedSet();
  readonly #entries = new OrderedSet();

  async read(keys: readonly string[]): Promise<(Uint8Array | undefined)[]> {
    return keys.map((key) => this.#records.get(key));
  }

  async commit(commit: Commit): Promise<boolean> {
    if (!guardsHold(commit, (key) => this.#records.get(key))) return false;
    for (const [key, value] of commit.puts) {
      this.#records.set(key, new Uint8Array(value));
      this.#keys.add(key);
    }
    for (const key of commit.deletes) {
      this.#records.delete(key);
      this.#keys.delete(key);
    }
    for (const entry of commit.addEntries) this.#entries.add(entry);
    for (const entry of commit.removeEntries) this.#entries.delete(entry);
    return true;
  }

  async scan(range: Range): Promise<string[]> {
    return this.#entries.page(range);
  }

  async keys(range: Range): Promise<string[]> {
    return this.#keys.page(range);
  }

  async ping(): Promise<void> {}

  async disconnect(): Promise<void> {}
}
