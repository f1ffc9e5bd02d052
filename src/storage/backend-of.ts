import type { Keyv, KeyvStoreAdapter } from "keyv";
import type { Backend } from "./backend.js";

/** By shape, since the caller's Keyv may come from another copy of the package. */
export const isKeyv = (target: unknown): target is Keyv =>
  typeof (target as Partial<Keyv> | null)?.generateIterator === "function";

/** The adapter behind a Keyv from `openStore`, with its commits, scans and notifications. */
export function backendOf(keyv: Keyv): Backend {
  const backend = asBackend(keyv);
  if (!backend) throw new TypeError("This Keyv cannot commit: pass it through openStore first");
  return backend;
}

/** The target's own adapter, if that already implements `Capability`. */
export function asBackend(target: string | KeyvStoreAdapter | Keyv): Backend | undefined {
  const store: unknown = isKeyv(target) ? target.store : target;
  const { commit, scan } = (store ?? {}) as Partial<Backend>;
  return typeof commit === "function" && typeof scan === "function" ? (store as Backend) : undefined;
}
