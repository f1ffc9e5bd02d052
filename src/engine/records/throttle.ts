import { performance as eventLoop } from "node:perf_hooks";
import { setTimeout as sleep } from "node:timers/promises";

/** The event loop is this busy from the rest's own timers and from collecting a step's garbage. */
const IDLE_UTILIZATION = 0.15;
/** A server that is this busy leaves background steps their smallest share of the time. */
const BUSY_UTILIZATION = 0.35;
/** That share is a fifteenth. */
const MAX_REST_PER_WORK = 14;
const MAX_REST_MS = 3000;
const SAMPLE_MS = 4;
/** A busy server has idle moments too, while it waits for the store. It counts as idle only after this long. */
const CALM_MS = 50;

/** Runs steps of background work one at a time, and rests between them for longer the busier the server is. */
export class Throttle {
  #tail: Promise<unknown> = Promise.resolve();
  /** Time spent on steps since the last rest. */
  #workedMs = 0;
  /** How busy the server was in the last rest, from 0 to 1. */
  #load = 0;

  constructor(readonly signal: AbortSignal) {}

  run<Result>(step: () => Promise<Result>): Promise<Result> {
    const result = this.#tail.then(async () => {
      if (this.#workedMs > SAMPLE_MS) await this.#rest();
      this.signal.throwIfAborted();
      const began = performance.now();
      return step().finally(() => {
        this.#workedMs += performance.now() - began;
      });
    });
    this.#tail = result.catch(() => {});
    return result;
  }

  /** Resolves when the steps that have been asked for are over. */
  async idle(): Promise<void> {
    await this.#tail;
  }

  /** No step runs during a rest, so whatever keeps the event loop busy then is other work. */
  async #rest(): Promise<void> {
    const before = eventLoop.eventLoopUtilization();
    const leastMs = this.#load > 0 ? CALM_MS : SAMPLE_MS;
    for (let restedMs = 0, dueMs = leastMs; restedMs < dueMs && !this.signal.aborted; ) {
      await sleep(SAMPLE_MS);
      const { utilization, idle, active } = eventLoop.eventLoopUtilization(before);
      const load = (utilization - IDLE_UTILIZATION) / (BUSY_UTILIZATION - IDLE_UTILIZATION);
      this.#load = Math.max(0, Math.min(load, 1));
      restedMs = Math.max(restedMs + SAMPLE_MS, idle + active);
      dueMs = Math.max(leastMs, Math.min(this.#workedMs * MAX_REST_PER_WORK * this.#load, MAX_REST_MS));
    }
    this.#workedMs = 0;
  }
}
