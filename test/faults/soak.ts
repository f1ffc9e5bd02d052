// Too long for the suite: many kills, then a long load on one process, whose memory must stay flat.
// npm run soak -- [--kills 200] [--minutes 10] [--seed N]
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import { Random } from "../support/random.js";
import { createFolder } from "../support/stores.js";
import { violations } from "./checkers/index.js";
import { Fleet } from "./harness/fleet.js";
import type { History } from "./harness/history.js";
import { MUST_HAPPEN, outcomesOf } from "./harness/outcomes.js";

/** Each history is checked and forgotten in turn, so that this process's own memory is bounded. */
const KILLS_PER_HISTORY = 10;
const HISTORY_SECONDS = 10;
/** Small enough to be full well before the first measure. */
const CACHE_SIZE = "4MiB";
/** How long V8 and the allocator take to grow to what this load needs. */
const WARM_UP_MINUTES = 1.5;
/** Fewer may miss a rare outcome by chance. */
const HISTORIES_FOR_EVERY_OUTCOME = 4;
const MiB = 2 ** 20;
const MOST_GROWTH = { share: 0.1, bytes: 8 * MiB };

const { values } = parseArgs({
  options: {
    kills: { type: "string", default: "200" },
    minutes: { type: "string", default: "10" },
    seed: { type: "string", default: String(Date.now() % 1e9) },
  },
});

function numberOf(flag: "kills" | "minutes" | "seed"): number {
  if (!/^\d+(\.\d+)?$/.test(values[flag])) throw new Error(`--${flag} must be a number from 0`);
  return Number(values[flag]);
}

/** How often each outcome that the load must have has happened. */
const happened = new Map([...MUST_HAPPEN, "search hits"].map((outcome) => [outcome, 0]));
let checkedHistories = 0;

function checkHappened(): void {
  console.log([...happened].map(([outcome, count]) => `${outcome}: ${count}`).join(", "));
  const missing = [...happened.keys()].filter((outcome) => happened.get(outcome) === 0);
  if (missing.length > 0 && checkedHistories >= HISTORIES_FOR_EVERY_OUTCOME)
    throw new Error(`The load never had: ${missing.join(", ")}`);
}

function check(history: History, label: string): void {
  const found = violations(history);
  if (Object.keys(found).length > 0) throw new Error(`${label}: ${JSON.stringify(found, undefined, 2)}`);
  checkedHistories++;
  for (const outcome of outcomesOf(history)) {
    const count = happened.get(outcome);
    if (count !== undefined) happened.set(outcome, count + 1);
  }
  const writes = history.calls.filter(({ request, replies }) => request.requestId && replies[0]).length;
  console.log(`${label}: ${history.calls.length} calls, ${writes} acknowledged writes, no violation`);
}

type Memory = Record<"heap" | "resident", number>;

async function memoryOf(url: string): Promise<Memory> {
  const text = await (await fetch(`${url}/metrics`)).text();
  const gauge = (name: string) => Number(new RegExp(`^${name} (\\S+)`, "m").exec(text)?.[1]);
  return {
    heap: gauge("nodejs_heap_size_used_bytes") + gauge("nodejs_external_memory_bytes"),
    resident: gauge("process_resident_memory_bytes"),
  };
}

/** The least heap is what collections could not free. Resident memory swings both ways, so its median counts. */
const QUANTILES = { heap: 0, resident: 0.5 };

/** Compares the last quarter of the load with the second. The first is the warm-up. */
function checkFlat(samples: Memory[], minutes: number): void {
  const size = Math.floor(samples.length / 4);
  const isLongEnough = minutes >= 4 * WARM_UP_MINUTES;
  for (const measure of ["heap", "resident"] as const) {
    const levels = [0, 1, 2, 3].map((quarter) => {
      const some = samples.slice(quarter * size, (quarter + 1) * size).map((sample) => sample[measure]);
      return some.sort((a, b) => a - b)[Math.floor(size * QUANTILES[measure])] ?? Number.NaN;
    });
    console.log(`${measure} by quarter: ${levels.map((bytes) => (bytes / MiB).toFixed(1)).join(", ")} MiB`);
    const [, early = 0, , late = 0] = levels;
    if (isLongEnough && !(late <= early * (1 + MOST_GROWTH.share) + MOST_GROWTH.bytes))
      throw new Error(`The server's ${measure} memory is not flat`);
  }
  console.log(
    isLongEnough ? "Memory is flat" : `Memory is not judged in under ${4 * WARM_UP_MINUTES} minutes`,
  );
}

async function endure(fleet: Fleet, minutes: number): Promise<void> {
  const samples: Memory[] = [];
  const histories = Math.ceil((minutes * 60) / HISTORY_SECONDS);
  for (let done = 1; done <= histories; done++) {
    const history = await fleet.record(16, async () => {
      for (const end = Date.now() + HISTORY_SECONDS * 1000; Date.now() < end; await sleep(250))
        samples.push(await memoryOf(fleet.servers[0]?.url ?? ""));
    });
    check(history, `Load ${done * HISTORY_SECONDS} of ${histories * HISTORY_SECONDS} s`);
  }
  if (histories > 0) checkFlat(samples, minutes);
}

const [kills, minutes, seed] = [Math.ceil(numberOf("kills")), numberOf("minutes"), numberOf("seed")];
const folder = await createFolder();
const options = { store: folder.url, args: ["--cache-bytes", CACHE_SIZE] };
const fleet = new Fleet(options, new Random(seed));
console.log(`Seed ${seed}. The store is ${folder.url}, and stays there if this fails.`);
try {
  await fleet.add();
  for (let done = 0; done < kills; ) {
    const some = Math.min(KILLS_PER_HISTORY, kills - done);
    done += some;
    check(await fleet.recordKills(some), `Kill ${done} of ${kills}`);
  }
  await endure(fleet, minutes);
  checkHappened();
} finally {
  await fleet.close();
}
await folder.destroy();
