import { setTimeout as sleep } from "node:timers/promises";
import type { Transport } from "@connectrpc/connect";
import { createEngine } from "../../../src/engine/index.js";
import type { Engine } from "../../../src/engine/types.js";
import type { Driver } from "../../../src/storage/driver.js";
import { MemoryDriver } from "../../../src/storage/memory.js";
import { Random } from "../../support/random.js";
import { engineTransport } from "./api.js";
import { type Meddle, meddledWith, unmeddled } from "./faulty-store.js";
import type { History } from "./history.js";
import { Scenario } from "./scenario.js";
import { inVirtualTime } from "./virtual-time.js";

export const REPLICAS = 3;
/** The longest that a call is held up. Several in a row stay inside the 15 s that watchers rely on. */
const STALL_MS = 2500;
const MINUTE_MS = 60_000;

export type CommitFault = "before" | "after" | "late";

interface Replica {
  engine: Engine;
  skewMs: number;
  dead: boolean;
  hear?: (key: string) => void;
}

/** Several engines on one store, with a network between them that is slow and loses things. */
export class World {
  readonly random: Random;
  readonly scenario: Scenario;
  /** The kinds of fault that have struck. */
  readonly struck = new Set<string>();
  /** The share of calls to the store that fail, and half the share that stall. */
  faultRate = 0;
  /** Chooses the fault of each commit, if it has one. */
  commitFault = (): CommitFault | undefined =>
    this.random.chance(3 * this.faultRate) ? this.random.pick(["before", "after", "late"]) : undefined;
  readonly #replicas: Replica[] = [];
  readonly #closing: Promise<void>[] = [];
  #storeSkewMs = 0;

  constructor(
    seed: number,
    readonly store: Driver,
    readonly sweepIntervalMs: number,
  ) {
    this.random = new Random(seed);
    this.scenario = new Scenario({
      random: this.random,
      tenants: ["one", "two"],
      pauseMs: 150,
      transport: (tenant) => this.transportTo(this.random.below(this.#replicas.length), tenant),
    });
  }

  transportTo(index: number, tenant: string): Transport {
    return engineTransport((this.#replicas[index] as Replica).engine, tenant);
  }

  #fail(fault: string): never {
    this.struck.add(fault);
    throw new Error(`Injected: ${fault}`);
  }

  /** Calls overtake each other, because each takes its own time there and back. */
  #travel(): Promise<void> | undefined {
    const { random } = this;
    if (!random.chance(this.faultRate / 2))
      return random.chance(0.5) ? undefined : sleep(1 + random.below(8));
    this.struck.add("stall");
    return sleep(random.below(STALL_MS));
  }

  #network(replica: Replica): Meddle {
    return async (operation, _argument, perform) => {
      // It is still starting.
      if (!replica.engine) return perform();
      if (replica.dead) throw new Error("This replica is dead");
      await this.#travel();
      const fault = operation === "commit" ? this.commitFault() : undefined;
      if (operation !== "commit" && this.random.chance(this.faultRate)) this.#fail("failed read");
      if (fault === "late") void sleep(this.random.below(STALL_MS)).then(perform);
      else if (fault === "after") await perform();
      if (fault) this.#fail(`commit ${fault}`);
      const result = await perform();
      await this.#travel();
      if (replica.dead) throw new Error("This replica is dead");
      return result;
    };
  }

  /** Starts a replica, in place of one that dies with all that it had in hand. */
  async restart(index: number): Promise<void> {
    const replica = { skewMs: 0, dead: false } as Replica;
    const keyv = await meddledWith(this.store, this.#network(replica), {
      now: () => Date.now() + this.#storeSkewMs,
      notify: (key) => {
        for (const other of this.#replicas) {
          if (other === replica) continue;
          if (this.random.chance(0.3)) this.struck.add("lost hint");
          else setTimeout(() => other.hear?.(key), this.random.below(20));
        }
      },
      listen(hear) {
        replica.hear = hear;
        return () => void Object.assign(replica, { hear: undefined });
      },
    });
    replica.engine = await createEngine(keyv, {
      clock: () => Date.now() + replica.skewMs,
      sweepIntervalMs: this.sweepIntervalMs,
      // One replica's cache holds next to nothing, so that it misses whatever is freed too early.
      cacheBytes: index === 0 ? 1024 : undefined,
    });
    const old = this.#replicas[index];
    this.#replicas[index] = replica;
    if (!old) return;
    this.struck.add("crash");
    old.dead = true;
    this.#closing.push(old.engine.close());
  }

  /** Kills replicas and sets clocks wrong for a while. */
  async mayhem(ms: number): Promise<void> {
    const { random } = this;
    const either = (most: number) => random.below(2 * most) - most;
    for (const end = Date.now() + ms; Date.now() < end; await sleep(random.below(2000))) {
      for (const replica of this.#replicas) replica.skewMs = either(300);
      this.#storeSkewMs = either(1000);
      if (random.chance(0.25)) await this.restart(random.below(REPLICAS));
      if (!random.chance(0.3)) continue;
      this.struck.add("clock jump");
      random.pick(this.#replicas).skewMs = either(random.pick([5000, 20 * MINUTE_MS]));
    }
  }

  /** Ends the faults, and waits for the commits that are still on their way. */
  async calm(): Promise<void> {
    this.faultRate = 0;
    this.commitFault = () => undefined;
    for (const replica of this.#replicas) replica.skewMs = 0;
    await sleep(4 * STALL_MS);
  }

  async close(): Promise<void> {
    await Promise.all([...this.#closing, ...this.#replicas.map(({ engine }) => engine.close())]);
  }
}

export interface Plot {
  readonly store?: Driver;
  readonly sweepIntervalMs?: number;
  /** What happens before the audit. */
  readonly play?: (world: World) => Promise<void>;
}

export async function underFire(world: World, ms = 30_000): Promise<void> {
  await world.scenario.follow();
  world.faultRate = world.random.pick([0.005, 0.02, 0.04]);
  await world.scenario.load(8, () => world.mayhem(ms));
}

/** Runs a whole history in virtual time. The same seed gives the same one. */
export function simulate(
  seed: number,
  { store = new MemoryDriver(), sweepIntervalMs = 1000, play = underFire }: Plot = {},
): Promise<{ history: History; struck: World["struck"] }> {
  return inVirtualTime(seed, async () => {
    const world = new World(seed, store, sweepIntervalMs);
    for (let index = 0; index < REPLICAS; index++) await world.restart(index);
    await play(world);
    await world.calm();
    await world.scenario.audit();
    await world.close();
    await world.scenario.tearDown(await meddledWith(store, unmeddled));
    return { history: world.scenario.history, struck: world.struck };
  });
}
