import { DriverAdapter } from "../../../src/storage/adapter.js";
import type { Commit } from "../../../src/storage/backend.js";
import type { Driver } from "../../../src/storage/driver.js";
import { openStore } from "../../../src/storage/index.js";

export type Operation = "read" | "commit" | "scan" | "keys";

/** Stands between an engine and a store. It may delay a call, fail it, or make it and hide the answer. */
export type Meddle = (
  operation: Operation,
  argument: readonly string[] | Commit | object,
  perform: () => Promise<unknown>,
) => Promise<unknown>;

/** A Keyv for one engine, over a store that others may share. */
export function meddledWith(store: Driver, meddle: Meddle, more: Partial<Driver> = {}) {
  const through = (operation: Operation) => (argument: never) =>
    meddle(operation, argument, () => store[operation](argument));
  const driver = {
    description: store.description,
    ...{ read: through("read"), commit: through("commit"), scan: through("scan"), keys: through("keys") },
    now: store.now?.bind(store),
    ping: () => store.ping(),
    async disconnect() {},
    ...more,
  };
  return openStore(new DriverAdapter(driver as Driver));
}

export const unmeddled: Meddle = (_operation, _argument, perform) => perform();
