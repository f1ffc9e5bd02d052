import { Keyv, type KeyvStoreAdapter } from "keyv";
import { DriverAdapter } from "./adapter.js";
import { asBackend, isKeyv } from "./backend-of.js";
import type { StoreOptions } from "./driver.js";
import { openDriver } from "./open.js";

export {
  type Backend,
  type Capability,
  type Commit,
  type Guard,
  type Range,
  REVISION_BYTES,
  StorageFullError,
} from "./backend.js";
export type { StoreOptions } from "./driver.js";

/** Stores that `openStore` returned. Wrapping one in another Keyv would leak an error listener. */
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
  const store =
    asBackend(source) ?? new DriverAdapter(await openDriver(source, { timeoutMs, allowEviction }));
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
