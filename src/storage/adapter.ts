import { EventEmitter } from "node:events";
import type { StoredData } from "keyv";
import type { Backend, Commit, Range } from "./backend.js";
import type { Driver } from "./driver.js";
import { revisionOf } from "./envelope.js";

const RECORD_KEY = /^[0-9a-f]:/;

/** An ordinary Keyv's entries lie in a shard of their own, which the engine never reads. */
export const PLAIN_SHARD = "k";

const storedKey = (key: string): string =>
  RECORD_KEY.test(key) ? key : `${PLAIN_SHARD}:${encodeURIComponent(key)}`;

/** Keyv passes an object through untouched, and deserialises a string. */
function present<Value>(key: string, bytes: Uint8Array | undefined): StoredData<Value> | undefined {
  if (!bytes) return undefined;
  return (RECORD_KEY.test(key) ? { value: bytes } : Buffer.from(bytes).toString()) as StoredData<Value>;
}

/**
 * A driver as a keyv adapter. A key that begins with a shard names a record, which is bytes. Any other key
 * names an ordinary keyv entry, which is the string that Keyv serialised.
 */
export class DriverAdapter extends EventEmitter implements Backend {
  readonly opts = {};
  namespace: string | undefined;
  readonly description: string;
  readonly backup?: (folder: string) => Promise<void>;
  #closed: Promise<void> | undefined;

  constructor(private readonly driver: Driver) {
    super();
    this.description = driver.description;
    this.backup = driver.backup?.bind(driver);
  }

  get #open(): Driver {
    if (this.#closed) throw new Error("The store is closed");
    return this.driver;
  }

  async get<Value>(key: string): Promise<StoredData<Value> | undefined> {
    const [bytes] = await this.#open.read([storedKey(key)]);
    return present<Value>(key, bytes);
  }

  async getMany<Value>(keys: string[]): Promise<StoredData<Value | undefined>[]> {
    if (keys.length === 0) return [];
    const values = await this.#open.read(keys.map(storedKey));
    return keys.map((key, index) => present<Value>(key, values[index]));
  }

  async set(key: string, data: string | { value: unknown }): Promise<void> {
    const isRecord = RECORD_KEY.test(key);
    const value = typeof data === "string" ? !isRecord && Buffer.from(data) : isRecord && data.value;
    if (!(value instanceof Uint8Array) || value.length === 0) {
      throw new TypeError(
        "A key that begins with a hex digit and a colon takes bytes, and any other a string",
      );
    }
    await this.#replace(storedKey(key), value);
  }

  delete(key: string): Promise<boolean> {
    return this.#replace(storedKey(key), undefined);
  }

  /** Removes this namespace's ordinary entries. Records are left: only the engine knows what reaches them. */
  async clear(): Promise<void> {
    const prefix = `${PLAIN_SHARD}:${this.namespace ? encodeURIComponent(`${this.namespace}:`) : ""}`;
    for (;;) {
      const keys = await this.keys({ after: prefix, before: `${prefix}\x7f`, limit: 256 });
      if (keys.length === 0) return;
      await Promise.all(keys.map((key) => this.#replace(key, undefined)));
    }
  }

  /** An unconditional write: retries a guarded commit until it succeeds. Returns whether the key existed. */
  async #replace(key: string, value: Uint8Array | undefined): Promise<boolean> {
    for (;;) {
      const [old] = await this.#open.read([key]);
      if (!old && !value) return false;
      const committed = await this.commit({
        guards: [{ key, revision: old && revisionOf(old) }],
        absent: [],
        puts: new Map(value ? [[key, value]] : []),
        deletes: value ? [] : [key],
        addEntries: [],
        removeEntries: [],
      });
      if (committed) return old !== undefined;
    }
  }

  async commit(commit: Commit): Promise<boolean> {
    return this.#open.commit(commit);
  }

  async scan(range: Range): Promise<string[]> {
    return isEmpty(range) ? [] : this.#open.scan(range);
  }

  async keys(range: Range): Promise<string[]> {
    return isEmpty(range) ? [] : this.#open.keys(range);
  }

  notify(key: string): void {
    if (!this.#closed) this.driver.notify?.(key);
  }

  listen(onHint: (key: string) => void): () => void {
    return this.#closed || !this.driver.listen ? () => {} : this.driver.listen(onHint);
  }

  now(): number {
    return this.driver.now?.() ?? Date.now();
  }

  async ping(): Promise<void> {
    return this.#open.ping();
  }

  disconnect(): Promise<void> {
    this.#closed ??= this.driver.disconnect();
    return this.#closed;
  }
}

const isEmpty = ({ after, before, limit }: Range): boolean => limit <= 0 || after >= before;
