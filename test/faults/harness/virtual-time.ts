import crypto from "node:crypto";
import { syncBuiltinESMExports } from "node:module";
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

/** Runs `work` with every timer, clock and random byte decided by a seed, so that a run can be repeated. */
export async function inVirtualTime<Result>(seed: number, work: () => Promise<Result>): Promise<Result> {
  await loadLazyModules();
  const random = new Random(~seed);
  const start = Date.UTC(2030, 0);
  const real = { sleep: timers.setTimeout, fill: crypto.randomFillSync, random: Math.random };
  const use = (source: typeof real) => {
    timers.setTimeout = source.sleep;
    crypto.randomFillSync = source.fill;
    Math.random = source.random;
    syncBuiltinESMExports();
  };
  // Empties the engine's pool of random bytes, which it then fills from the seed.
  const emptyPool = () => randomText(ID_POOL_BYTES, "hex");

  emptyPool();
  vi.useFakeTimers({
    now: start,
    toFake: ["setTimeout", "clearTimeout", "setInterval", "clearInterval", "Date", "performance"],
  });
  use({
    sleep: (ms) => new Promise((resolve) => setTimeout(resolve, ms)),
    fill: (bytes) => bytes.fill(bytes.map(() => random.below(256))),
    random: () => random.next(),
  } as typeof real);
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
    use(real);
    emptyPool();
  }
}
