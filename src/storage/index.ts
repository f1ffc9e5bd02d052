import { Keyv, type KeyvStoreAdapter } from "keyv";
import { DriverAdapter } from "./adapter.js";
import type { Backend } from "./backend.js";
import type { StoreOptions } from "./driver.js";
import { openDriver } from "./open.js";
import { isKeyv } from "./wrapper/keyv.js";

export {
  type Backend,
  type Commit,
  type Guard,
  type Range,
  REVISION_BYTES,
  StorageFullError,
} from "./backend.js";
export type { StoreOptions } from "./driver.js";

/** Each new Keyv around an adapter would leave a listener on it. */
const opened = new WeakSet<Keyv>();

/**
 * Opens a store for the engine: a folder, a URL, or any keyv adapter. The Keyv returned reads records as the
 * bytes that were committed and throws when the store fails. `disconnect()` closes it.
 */
export async function openStore(
  target: string | KeyvStoreAdapter | Keyv,
  options: StoreOptions = {},
): Promise<Keyv> {
  const { timeoutMs = 5000, allowEviction = false } = options;
  if (!(timeoutMs > 0 && timeoutMs < 2 ** 31)) throw new RangeError("timeoutMs must be a positive number");
  if (isKeyv(target) && opened.has(target)) return target;
  const isModule = typeof target === "string" && target.startsWith("module:");
  const source = isModule ? await (await import("./wrapper/module.js")).loadAdapter(target) : target;
  const store = capable(source) ?? new DriverAdapter(await openDriver(source, { timeoutMs, allowEviction }));
  const keyv = new Keyv({
    store,
    namespace: undefined,
    useKeyPrefix: false,
    serialize: undefined,
    deserialize: undefined,
    throwOnErrors: true,
  });
  opened.add(keyv);
  return keyv;
}

/** The adapter behind a Keyv from `openStore`, with its commits, scans and notifications. */
export function backendOf(keyv: Keyv): Backend {
  const backend = capable(keyv);
  if (!backend) throw new TypeError("This Keyv cannot commit: pass it through openStore first");
  return backend;
}

/** The target's own adapter, if it has the capability already. */
function capable(target: string | KeyvStoreAdapter | Keyv): Backend | undefined {
  const store: unknown = isKeyv(target) ? target.store : target;
  const { commit, scan } = (store ?? {}) as Partial<Backend>;
  return typeof commit === "function" && typeof scan === "function" ? (store as Backend) : undefined;
}
