import type { Keyv } from "keyv";
import type { Bucket } from "../storage/bucket.js";
import { Heads } from "./conversations/heads.js";
import { type Causes, WriteQueue } from "./conversations/write-queue.js";
import type { EngineHandlers, Feature } from "./feature.js";
import { ChangeClock } from "./records/change-clock.js";
import { Clock } from "./records/clock.js";
import { Pace } from "./records/pace.js";
import { ReadBudget } from "./records/read-budget.js";
import { type CommitObserver, Store } from "./records/store.js";
import { RecordCache } from "./tree/cache.js";
import { Prices } from "./usage/prices.js";

const MiB = 1024 * 1024;

/** Takes a line for the operator. Its fields hold no message content. */
export type Log = (level: "info" | "warn", message: string, fields?: Record<string, unknown>) => void;

export interface EngineOptions {
  /** Unix milliseconds. Default: the store's clock, which all replicas share. */
  readonly clock?: () => number;
  /** For conversations and sessions that set none. Default: for ever. */
  readonly defaultTtlMs?: number;
  /** The longest ttl that anything may have. Default: no limit. */
  readonly maxTtlMs?: number;
  /** The size of the record cache. Default: 32 MiB. */
  readonly cacheBytes?: number;
  /** How many stored bytes all reads together may be fetching or holding. Default: 64 MiB. */
  readonly maxReadBytes?: number;
  /** A large read awaits this, so that responses are made no faster than callers take them. */
  readonly backpressure?: () => Promise<void>;
  /** How often the background sweeper looks for work; 0 turns it off. Default: 1,000. */
  readonly sweepIntervalMs?: number;
  /** How often subscriptions look for changes that no hint announced. Default: 1,000. */
  readonly pollIntervalMs?: number;
  /** How long a subscription stays silent before a heartbeat. Default: 15,000. */
  readonly heartbeatIntervalMs?: number;
  /** Where the search index is, as for `--search`. Default: in memory. */
  readonly search?: string;
  /** A file of prices that go before the bundled ones, as for `--prices`. */
  readonly prices?: string;
  readonly log?: Log;
  /** Where the bytes of new attachments go. Default: the store. */
  readonly bucket?: Bucket;
  /** Called for faults in background work. */
  readonly onError?: (error: unknown) => void;
  readonly onCommit?: CommitObserver;
  /** For tracing: the calls that the present work is for. The write queue carries them to their commit. */
  readonly causes?: Causes;
}

/** The parts of one engine that its features share. */
export class Services {
  readonly store: Store;
  readonly bucket: Bucket | undefined;
  readonly cacheBytes: number;
  readonly cache: RecordCache;
  readonly readBudget: ReadBudget;
  readonly pace = new Pace();
  readonly clock: Clock;
  readonly changeClock: ChangeClock;
  readonly prices: Prices;
  readonly heads: Heads;
  readonly queue: WriteQueue;
  readonly features: Feature[] = [];
  readonly defaultTtlMs: number;
  readonly maxTtlMs: number;
  readonly onError: (error: unknown) => void;

  constructor(
    keyv: Keyv,
    readonly options: EngineOptions,
  ) {
    this.store = new Store(keyv, options.onCommit);
    this.bucket = options.bucket;
    this.cacheBytes = Math.max(1, options.cacheBytes ?? 32 * MiB);
    this.cache = new RecordCache(this.cacheBytes);
    this.readBudget = new ReadBudget(options.maxReadBytes ?? 64 * MiB, options.backpressure);
    this.clock = new Clock(options.clock ?? (() => this.store.backend.now()));
    this.changeClock = new ChangeClock(this.store.backend);
    this.prices = new Prices(options.prices);
    this.heads = new Heads(this);
    this.queue = new WriteQueue(this, options.causes);
    this.defaultTtlMs = Math.ceil(options.defaultTtlMs ?? 0);
    this.maxTtlMs = options.maxTtlMs ?? Number.POSITIVE_INFINITY;
    this.onError = options.onError ?? (() => {});
  }
}

/** The function behind one RPC, typed by the service's descriptor. */
export type Handler<Name extends keyof EngineHandlers> = (
  services: Services,
  ...rpc: Parameters<EngineHandlers[Name]>
) => ReturnType<EngineHandlers[Name]>;

/** Starts a feature for one engine. */
export type StartFeature = (services: Services) => Feature & {
  readonly handlers: { readonly [Name in keyof EngineHandlers]?: Handler<Name> };
};
