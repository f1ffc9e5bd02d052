import { create } from "@bufbuild/protobuf";
import { ErrorReason, type SweepResponse, SweepResponseSchema } from "../../common/api.js";
import { hasReason } from "../../domain/errors.js";
import { DUE, type Due, EVERY_TENANT, instant, parseDue } from "../../storage/layout.js";
import type { EngineStats } from "../feature.js";
import { chunked } from "../records/chunked.js";
import type { Services } from "../services.js";

const IN_PARALLEL = 16;
/** Freeing is a chain: a conversation, its tree, their attachments, those bytes. This is well over its length. */
const MAX_RECHECKS = 8;

/** One run through all that is due. */
interface Sweep {
  readonly tenant: string | undefined;
  readonly counts: SweepResponse;
  /** The entries that have failed. They wait for the next sweep. */
  readonly failures: Map<string, unknown>;
  /** Whether the last round found any entry to work on. */
  foundWork?: boolean;
}

/** Works through the index of what is due, with the features' tasks. Reads decide expiry; this frees space. */
export class Sweeper {
  readonly #running = new Set<SweepResponse>();
  #totals: Totals = { sweeps: 0, expiredConversations: 0, lapsedRuns: 0, freedRecords: 0 };
  /** Entries whose record is damaged. Each is reported once, and stays until someone deletes the record. */
  readonly #damaged = new Set<string>();
  stopped = false;

  constructor(readonly services: Services) {}

  /** Frees what is due in one tenant or in all. If an entry fails, it does the others and then fails too. */
  async sweep(tenant?: string): Promise<SweepResponse> {
    const sweep: Sweep = { tenant, counts: create(SweepResponseSchema), failures: new Map() };
    this.#running.add(sweep.counts);
    try {
      // Another sweeper may do an entry first, and leave its next step due. A tenant's caller is waiting for that too.
      let rechecks = tenant === undefined ? 0 : MAX_RECHECKS;
      while ((await this.#round(sweep)) || (sweep.foundWork && rechecks-- > 0));
    } finally {
      this.#running.delete(sweep.counts);
      this.#totals = { ...addCounts(this.#totals, sweep.counts), sweeps: this.#totals.sweeps + 1 };
    }
    for (const [entry, error] of sweep.failures) {
      if (!hasReason(error, ErrorReason.DATA_LOSS)) throw error;
      if (!this.#damaged.has(entry)) this.services.onError(error);
      this.#damaged.add(entry);
    }
    return sweep.counts;
  }

  /** Sweeps that are still running count too. */
  stats(): Totals {
    return [...this.#running].reduce(addCounts, this.#totals);
  }

  /** True if more may be due now. */
  async #round(sweep: Sweep): Promise<boolean> {
    const { store, clock } = this.services;
    let again = false;
    sweep.foundWork = false;
    for await (const entries of store.entries({ after: DUE, before: DUE + instant(clock.now() + 1) })) {
      for (const some of chunked(entries, IN_PARALLEL)) {
        if (this.stopped) return false;
        const failedBefore = sweep.failures.size;
        const more = await Promise.all(some.map((entry) => this.#work(sweep, parseDue(entry))));
        again ||= more.includes(true);
        // If the whole store is down, there is no point in trying every other entry.
        if (sweep.failures.size > failedBefore) await store.ping();
      }
    }
    return again;
  }

  async #work(sweep: Sweep, due: Due): Promise<boolean> {
    const { tenant, counts, failures } = sweep;
    const concerned = tenant === undefined || due.tenant === tenant || due.tenant === EVERY_TENANT;
    if (!concerned || failures.has(due.entry)) return false;
    // An unknown kind is a later release's, and is left for it.
    const feature = this.services.features.find(({ sweep = {} }) => Object.hasOwn(sweep, due.kind));
    sweep.foundWork ||= feature !== undefined;
    try {
      return (await feature?.sweep?.[due.kind]?.(due, counts)) ?? false;
    } catch (error) {
      failures.set(due.entry, error);
      return false;
    }
  }
}

type Totals = Pick<EngineStats, "sweeps" | "expiredConversations" | "lapsedRuns" | "freedRecords">;

function addCounts(totals: Totals, counts: SweepResponse): Totals {
  return {
    sweeps: totals.sweeps,
    expiredConversations: totals.expiredConversations + counts.expiredConversations,
    lapsedRuns: totals.lapsedRuns + counts.lapsedRuns,
    freedRecords: totals.freedRecords + counts.freedRecords,
  };
}
