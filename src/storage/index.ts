import { fileURLToPath } from "node:url";
import { Keyv, type KeyvStoreAdapter } from "keyv";
import { DriverAdapter } from "./adapter.js";
import type { Backend } from "./backend.js";
import type { Driver, StoreOptions } from "./driver.js";

export * from "./backend.js";
export type { StoreOptions } from "./driver.js";

/**
 * Opens a store for the engine: a folder, a URL, or any keyv adapter. The Keyv returned reads records as the
 * bytes that were committed and throws when the store fails. `disconnect()` closes it.
 */
export async function openStore(
  target: string | KeyvStoreAdapter | Keyv,
  options: StoreOptions = {},
): Promise<Keyv> {
  const store = await openBackend(target, { timeoutMs: 5000, allowEviction: false, ...options });
  return new Keyv({
    store,
    namespace: undefined,
    useKeyPrefix: false,
    serialize: undefined,
    deserialize: undefined,
    throwOnErrors: true,
  });
}

/** The adapter behind a Keyv from `openStore`, with its commits, scans and notifications. */
export function backendOf(keyv: Keyv): Backend {
  if (!isBackend(keyv.store)) throw new TypeError("This Keyv cannot commit: pass it through openStore first");
  return keyv.store;
}

function isBackend(store: unknown): store is Backend {
  const { commit, scan } = (store ?? {}) as Partial<Backend>;
  return typeof commit === "function" && typeof scan === "function";
}

async function openBackend(
  target: string | KeyvStoreAdapter | Keyv,
  options: StoreOptions,
): Promise<Backend> {
  if (typeof target === "string") return new DriverAdapter(await openDriver(target, options));
  const store: unknown = "store" in target ? target.store : target;
  if (isBackend(store)) return store;
  throw new Error("This keyv adapter cannot commit");
}

async function openDriver(target: string, _options: StoreOptions): Promise<Driver> {
  const scheme = /^([a-z][a-z0-9+.-]+):/i.exec(target)?.[1]?.toLowerCase();
  switch (scheme) {
    case undefined:
    case "file":
      if (!target) throw new Error("The store is an empty string: name a folder or a URL");
      return (await import("./folder.js")).openFolder(scheme ? fileURLToPath(target) : target);
    case "memory":
      return new (await import("./memory.js")).MemoryDriver();
    default:
      throw new Error(
        `Unknown kind of store "${scheme}:": use a folder, memory:, postgres://, redis:// or module:`,
      );
  }
}
