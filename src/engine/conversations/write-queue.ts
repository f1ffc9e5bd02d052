import type { AsyncLocalStorage } from "node:async_hooks";
import type { Address } from "../../storage/layout.js";
import { retryOnConflict } from "../records/retry.js";
import { type CommitParts, type Decide, type Job, tryGroupCommit } from "./group-commit.js";
import { PriorityRequest } from "./priority.js";

export type Causes = AsyncLocalStorage<readonly object[]>;

interface QueuedJob extends Job {
  readonly causes?: readonly object[] | undefined;
  resolve(result: unknown): void;
  reject(error: unknown): void;
}

/** A checked request, ready for its conversation's queue. */
export interface PreparedWrite<Response> {
  readonly address: Address;
  readonly decide: Decide<Response>;
}

const MAX_JOBS = 256;

/** Writes to one conversation wait here and are decided in order. Those that wait together share a commit. */
export class WriteQueue {
  readonly #queues = new Map<string, QueuedJob[]>();
  readonly #awaitingIdle: (() => void)[] = [];

  constructor(
    readonly parts: CommitParts,
    private readonly causes: Causes | undefined,
  ) {}

  /** A write of a stream passes `streamed`, where the writes that follow it can see whether it failed. */
  submit<Result>(address: Address, decide: Decide<Result>, streamed?: Job["status"]): Promise<Result> {
    return new Promise((resolve, reject) => {
      const job = {
        decide,
        status: streamed ?? { failed: false },
        causes: this.causes?.getStore(),
        resolve,
        reject,
      };
      const waiting = this.#queues.get(address.key);
      if (waiting) waiting.push(job);
      else void this.#drain(address, [job], streamed !== undefined);
    });
  }

  /** Decides a write at once, as another replica would, for a caller that a queued write may be waiting for. */
  bypass<Result>(address: Address, decide: Decide<Result>): Promise<Result> {
    return new Promise((resolve, reject) => {
      void this.#run(address, [{ decide, status: { failed: false }, resolve, reject }], false);
    });
  }

  async idle(): Promise<void> {
    while (this.#queues.size > 0) await new Promise<void>((resolve) => this.#awaitingIdle.push(resolve));
  }

  async #drain(address: Address, queue: QueuedJob[], streamed: boolean): Promise<void> {
    this.#queues.set(address.key, queue);
    // Lets the rest of a frame of writes join the first.
    await undefined;
    await this.parts.pace.turn(streamed ? queue.length : undefined);
    while (queue.length > 0) {
      const jobs = queue.slice(0, MAX_JOBS);
      const run = () => this.#run(address, jobs, true);
      const causesOfAll = () => [...new Set(jobs.flatMap(({ causes }) => causes ?? []))];
      queue.splice(0, await (this.causes?.run(causesOfAll(), run) ?? run()));
    }
    this.#queues.delete(address.key);
    if (this.#queues.size === 0) for (const resolve of this.#awaitingIdle.splice(0)) resolve();
  }

  /** Answers as many of the first jobs as fit in one commit, at least one, and returns how many. */
  async #run(address: Address, jobs: QueuedJob[], optimistic: boolean): Promise<number> {
    const { changeClock, heads } = this.parts;
    let priority: PriorityRequest | undefined;
    try {
      const done = await retryOnConflict(async (conflicts) => {
        if (conflicts > 0) {
          priority ??= new PriorityRequest(this.parts, address);
          await priority.afterConflict(conflicts);
        }
        return changeClock.during((changedMs) =>
          tryGroupCommit(this.parts, address, jobs, { optimistic: optimistic && conflicts === 0, changedMs }),
        );
      });
      for (const job of jobs.slice(0, done)) (job.status.failed ? job.reject : job.resolve)(job.outcome);
      return done;
    } catch (error) {
      heads.forget(address);
      for (const job of jobs) {
        job.status.failed = true;
        job.reject(error);
      }
      return jobs.length;
    } finally {
      if (priority) await priority.release();
    }
  }
}
