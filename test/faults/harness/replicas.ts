import type { Keyv } from "keyv";
import { onTestFinished } from "vitest";
import { Role } from "../../../src/common/api.js";
import { createService } from "../../../src/server/index.js";
import type { Commit } from "../../../src/storage/backend.js";
import { MemoryDriver } from "../../../src/storage/memory.js";
import { allEntries, allKeys } from "../../support/records.js";
import { type Api, apiOf, reasonOf } from "./api.js";
import { type Meddle, meddledWith, unmeddled } from "./faulty-store.js";
import { MUCH_LATER_MS } from "./scenario.js";

export const START = Date.UTC(2030, 0);

export const said = (text: string, fields = {}) => ({
  role: Role.USER,
  parts: [{ kind: { case: "text" as const, value: text } }],
  ...fields,
});

/** The reason why a call fails, or "ok". */
export const outcome = (call: Promise<unknown>) => call.then(() => "ok", reasonOf);

/** The keys that a call to the store reads or writes. */
const keysOf = (argument: object): string[] =>
  Array.isArray(argument)
    ? argument
    : "puts" in argument
      ? [...(argument as Commit).puts.keys()]
      : [(argument as { after: string }).after];

/** What is left of the store once all is deleted and swept. */
export async function leftovers(api: Api, keyv: Keyv, clock: { now: number }) {
  await api.purge({ all: true });
  clock.now += MUCH_LATER_MS;
  await api.sweep({});
  return [...(await allKeys(keyv)), ...(await allEntries(keyv))];
}

/** A server in this process, for one test, whose clock and whose way to the store are the test's to play with. */
export async function replicaOn(store = new MemoryDriver(), storeClock = { now: START }) {
  const control = { now: START, meddle: unmeddled };
  const meddle: Meddle = (...call) => control.meddle(...call);
  const keyv = await meddledWith(store, meddle, { now: () => storeClock.now });
  const options = { store: keyv, clock: () => control.now, sweepIntervalMs: 0, pollIntervalMs: 10 };
  const service = await createService({ ...options, cacheBytes: 1024, logLevel: "silent" });
  onTestFinished(() => service.close());
  const api = apiOf(service.transport);

  return Object.assign(control, {
    api,
    keyv,

    /** Holds up the next such call on a key that matches. Resolves, once it has come, with what lets it go. */
    holdUp: (operation: string, pattern: RegExp) =>
      new Promise<() => void>((reached) => {
        control.meddle = async (actual, argument, perform) => {
          if (actual === operation && keysOf(argument).some((key) => pattern.test(key))) {
            control.meddle = unmeddled;
            await new Promise<void>(reached);
          }
          return perform();
        };
      }),

    leftovers: () => leftovers(api, keyv, control),
  });
}

export async function twoReplicas() {
  const [store, storeClock] = [new MemoryDriver(), { now: START }];
  return { slow: await replicaOn(store, storeClock), fast: await replicaOn(store, storeClock), storeClock };
}
