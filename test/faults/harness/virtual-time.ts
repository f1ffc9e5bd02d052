import crypto from "node:crypto";
import { syncBuiltinESMExports } from "node:module";
import { performance as eventLoop } from "node:perf_hooks";
import timers from "node:timers/promises";
import { vi } from "vitest";
import { randomText } from "../../../src/engine/records/random.js";
import { countText } from "../../../src/formats/context/tokens.js";
import { Random } from "../../support/random.js";

const realImmediate = setImmediate;
const DAY_MS = 86_400_000;
const ID_POOL_BYTES = 4096;

/** The engine loads these on first use, which would take real time. */
const loadLazyModules = () =>
  Promise.all([
    countText(""),
    import("../../../src/engine/search/search-index.js"),
    import("../../../src/engine/search/database/sqlite.js"),
  ]);

/** Replaces a built-in function, for those who import it by name too. Returns the way back. */
function replace<Owner, Name extends keyof Owner>(owner: Owner, name: Name, substitute: Owner[Name]) {
  const real = owner[name];
  const put = (value: Owner[Name]) => {
    owner[name] = value;
    syncBuiltinESMExports();
  };
  put(substitute);
  return () => put(real);
}

/** Runs `work` with every timer, clock and random byte decided by a seed, so that a run can be repeated. */
export async function inVirtualTime<Result>(seed: number, work: () => Promise<Result>): Promise<Result> {
  await loadLazyModules();
  const random = new Random(~seed);
  const start = Date.UTC(2030, 0);
  // Empties the engine's pool of random bytes, which it then fills from the seed.
  const emptyPool = () => randomText(ID_POOL_BYTES, "hex");

  emptyPool();
  vi.useFakeTimers({
    now: start,
    toFake: ["setTimeout", "clearTimeout", "setInterval", "clearInterval", "Date", "performance"],
  });
  const restorers = [
    replace(timers, "setTimeout", (ms) => new Promise((resolve) => setTimeout(resolve, ms))),
    replace(crypto, "randomFillSync", (bytes) => bytes.fill(bytes.map(() => random.below(256)))),
    replace(crypto, "randomInt", (least, bound) => least + random.below(bound - least)),
    replace(Math, "random", () => random.next()),
    // Background work rests by this figure. The real one would let the machine's load into the history.
    replace(eventLoop, "eventLoopUtilization", (before) => ({
      utilization: random.next(),
      idle: 0,
      active: Date.now() - (before?.active ?? 0),
    })),
  ];
  try {
    let over = false;
    const result = work().finally(() => {
      over = true;
    });
    result.catch(() => {});
    while (!over) {
      if (Date.now() > start + DAY_MS / 24) throw new Error(`Seed ${seed} hangs`);
      vi.advanceTimersToNextTimer();
      await new Promise(realImmediate);
    }
    return await result;
  } finally {
    vi.useRealTimers();
    for (const restore of restorers) restore();
    emptyPool();
  }
}
