import { createHash } from "node:crypto";
import { Keyv, type KeyvStoreAdapter } from "keyv";
import { isKeyv } from "../backend-of.js";

const MARK = "turnstore";

/**
 * Stores named strings in a third-party keyv adapter. The key is a hash of the name, because adapters limit
 * the length, case and characters of keys. The full name is stored in the value.
 */
export class StringStore {
  readonly #keyv: Keyv;
  /** Many adapters report a failure only as an event, and answer as if the key were missing or written. */
  #lastError: { readonly error: unknown } | undefined;

  constructor(target: KeyvStoreAdapter | Keyv) {
    const store = (isKeyv(target) ? target.store : target) as Partial<KeyvStoreAdapter> | null | undefined;
    const missing = (["get", "set", "delete", "clear"] as const).find(
      (name) => typeof store?.[name] !== "function",
    );
    if (missing) throw new Error(`it has no ${missing} method`);
    if (!store?.iterator && !(store instanceof Map)) {
      throw new Error("it has no iterator, from which the indexes are rebuilt at start");
    }
    this.#keyv = isKeyv(target)
      ? target
      : new Keyv(withUrlOption(target), { namespace: target.namespace ?? MARK });
    if (this.#keyv.ttl) throw new Error("its Keyv has a ttl, which would expire parts of conversations");
    this.#keyv.throwOnErrors = true;
    store?.on?.("error", (error: unknown) => {
      this.#lastError = { error };
    });
  }

  get adapterName(): string {
    return this.#keyv.store.constructor?.name ?? "Object";
  }

  async get(name: string): Promise<string | undefined> {
    return unpack(await this.#checked(() => this.#keyv.get(hash(name))))?.[1];
  }

  async set(name: string, text: string): Promise<void> {
    const written = await this.#checked(() => this.#keyv.set(hash(name), [MARK, name, text]));
    if (!written) throw new Error("The keyv adapter refused a write");
  }

  async delete(name: string): Promise<void> {
    await this.#checked(() => this.#keyv.delete(hash(name)));
  }

  /** Every name, in no order. */
  names(): Promise<string[]> {
    const keyv = this.#keyv;
    // Keyv offers an iterator only for the databases it knows by name.
    const iterate = keyv.iterator ?? keyv.generateIterator(keyv.store.iterator.bind(keyv.store));
    return this.#checked(async () => {
      const names: string[] = [];
      for await (const [, value] of iterate(undefined)) {
        const name = unpack(value)?.[0];
        if (name !== undefined) names.push(name);
      }
      return names;
    });
  }

  close(): Promise<void> {
    return this.#keyv.disconnect();
  }

  async #checked<Result>(call: () => Promise<Result>): Promise<Result> {
    const before = this.#lastError;
    const result = await call();
    if (this.#lastError !== before) throw this.#lastError?.error;
    return result;
  }
}

const hash = (name: string): string => createHash("sha256").update(name).digest("hex").slice(0, 40);

function unpack(value: unknown): [name: string, text: string] | undefined {
  return Array.isArray(value) && value[0] === MARK ? [value[1], value[2]] : undefined;
}

/** Keyv throws on an adapter that has an iterator and options, unless the options have a `url`. */
function withUrlOption(adapter: KeyvStoreAdapter): KeyvStoreAdapter {
  if (adapter.opts) adapter.opts.url ??= "";
  return adapter;
}
