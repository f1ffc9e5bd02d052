// Keeps derived data, such as the search index, in step with the conversations, off the write path.

import type { Head } from "../../domain/records.js";
import {
  type Address,
  Index,
  type IndexScope,
  indexEntry,
  instant,
  parseEntry,
  scopePrefix,
  under,
} from "../../storage/layout.js";
import { repeat } from "../records/repeat.js";
import { type Bounds, firstPage } from "../records/store.js";
import type { Throttle } from "../records/throttle.js";
import { endsWithin } from "../records/within.js";
import type { Services } from "../services.js";
import { OVERLAP_MS } from "./watch.js";

/** How often it takes in the writes of its own process, and how often it looks for those of other replicas. */
const OWN_WRITES_MS = 500;
const POLL_MS = 5000;
const AUDIT_MS = 10 * 60_000;
/** A poll waits this long for one tenant, so that a backlog holds up no other. */
const POLL_WAIT_MS = 200;
const PAGE_SIZE = 500;
/** `isCurrent` looks at this many of the latest changes. */
const LATEST_CHANGES = 16;
/** A round that has run for this long is working through a backlog. */
const BACKLOG_MS = 2000;

/** A conversation as a sink holds it. */
export interface Held {
  readonly id: string;
  /** From `stampOf`. While the sink is part of the way through, it adds a suffix. */
  readonly stamp: string;
}

/** Where the derived data is. It keeps the consumer's position too, so that neither outlives the other. */
export interface ChangeSink {
  /** By the store's clock, the time up to which a tenant's changes are applied. At first 0. */
  position(tenant: string): Promise<number>;
  /** Does nothing unless the position is still `from`. */
  advance(tenant: string, from: number, to: number): Promise<void>;
  /** Those of some conversations that it holds. */
  lookUp(tenant: string, ids: string[]): Promise<Held[]>;
  /** In the byte order of their stamps. */
  list(tenant: string, afterStamp: string, limit: number): Promise<Held[]>;
  tenants(): Promise<string[]>;
  /** Does a bounded step towards what the store now has under these ids. Returns those that need more. */
  apply(tenant: string, ids: string[]): Promise<string[]>;
}

const prefixOf = (tenant: string, scope: IndexScope = {}): string =>
  scopePrefix(Index.changes, tenant, scope);

/** Names one state of a conversation: its entry in the change index, less the scope. */
export function stampOf(address: Address, { changedMs, uid, version }: Head): string {
  const entry = indexEntry(Index.changes, address, {}, changedMs, `/${uid}/${version}`);
  return entry.slice(prefixOf(address.tenant).length);
}

const isTombstone = (entry: string): boolean => entry.endsWith("/gone");

/** One reading of a tenant's changes, from the sink's position to the present. */
interface Round {
  readonly began: number;
  readonly done: Promise<void>;
  next?: Promise<void>;
}

export interface ConsumerParts {
  readonly services: Services;
  readonly sink: ChangeSink;
  readonly throttle: Throttle;
  storedTenants(): Promise<string[]>;
  onError(error: unknown): void;
}

/**
 * Follows the change index from a stored position. An audit, at the start and every ten minutes, compares all of
 * it with the sink. That finds commits which landed later than the overlap, deletions whose tombstones have
 * gone, and a store that went back in time. Several consumers may feed one sink.
 */
export class ChangeConsumer {
  readonly #rounds = new Map<string, Round>();
  /** By tenant, when this process made the first write that no round has begun on. */
  readonly #written = new Map<string, number>();
  /** By tenant, the time of the change that a round is applying, or failed on. */
  readonly #applying = new Map<string, number>();
  readonly #stops: (() => Promise<void>)[];

  constructor(readonly parts: ConsumerParts) {
    const { onError } = parts;
    const takeOwnWrites = () => {
      for (const tenant of this.#written.keys())
        if (!this.#rounds.has(tenant)) this.catchUp(tenant).catch(onError);
    };
    this.#stops = [
      repeat(OWN_WRITES_MS, takeOwnWrites, onError),
      repeat(POLL_MS, () => this.poll(), onError),
      repeat(AUDIT_MS, () => this.audit(), onError),
    ];
  }

  noteWrite(tenant: string): void {
    if (!this.#written.has(tenant)) this.#written.set(tenant, this.parts.services.store.backend.now());
  }

  /** The age of the oldest change that is known and not yet applied. */
  lagMs(): number {
    const now = this.parts.services.store.backend.now();
    const times = [...this.#written.values(), ...this.#applying.values()];
    return now - times.reduce((oldest, time) => Math.min(oldest, time), now);
  }

  /** Resolves once the sink has the changes that were committed before this call. */
  catchUp(tenant: string): Promise<void> {
    const running = this.#rounds.get(tenant);
    if (running) {
      running.next ??= running.done.catch(() => {}).then(() => this.catchUp(tenant));
      return running.next;
    }
    const done = this.#follow(tenant).finally(() => this.#rounds.delete(tenant));
    this.#rounds.set(tenant, { began: performance.now(), done });
    return done;
  }

  /** Whether the sink has a scope's latest changes. Unless there is a backlog, it waits up to `waitMs` for them. */
  async isCurrent(tenant: string, scope: IndexScope, waitMs: number): Promise<boolean> {
    const prefix = prefixOf(tenant, scope);
    const newestFirst = this.parts.services.store.entries(
      { ...under(prefix), reverse: true },
      LATEST_CHANGES,
    );
    const latest = await firstPage(newestFirst);
    const standing = latest.filter((entry) => !isTombstone(entry));
    const allApplied = (await this.#unapplied(tenant, prefix, standing)).length === 0;
    if (allApplied && (await this.#hasEarlier(tenant, latest))) return true;
    const round = this.#rounds.get(tenant);
    if (round && performance.now() - round.began > BACKLOG_MS) return false;
    // They are applied by name too, because a store that went back has changes before the position.
    const applied = this.catchUp(tenant).then(() => this.#applyPage(tenant, prefix, standing));
    return endsWithin(waitMs, applied).catch((error) => {
      this.parts.onError(error);
      return false;
    });
  }

  async poll(): Promise<void> {
    for (const tenant of await this.#tenants()) {
      if (!this.#rounds.has(tenant))
        await endsWithin(POLL_WAIT_MS, this.catchUp(tenant).catch(this.parts.onError));
    }
  }

  /** Makes the sink equal to the store, for one tenant or for all. */
  async audit(only?: string): Promise<void> {
    for (const tenant of only === undefined ? await this.#tenants() : [only]) {
      const prefix = prefixOf(tenant);
      await this.catchUp(tenant);
      for await (const entries of this.#pages(under(prefix))) await this.#applyPage(tenant, prefix, entries);
      await this.#dropStrays(tenant, prefix);
    }
  }

  /** Abort the throttle first. */
  async close(): Promise<void> {
    await Promise.all(this.#stops.map((stop) => stop()));
  }

  async #tenants(): Promise<Set<string>> {
    const { throttle, sink, storedTenants } = this.parts;
    return throttle.run(async () => new Set([...(await sink.tenants()), ...(await storedTenants())]));
  }

  /** Whether the changes before the latest are applied. A sink that was emptied during a round has only the latest. */
  async #hasEarlier(tenant: string, latest: string[]): Promise<boolean> {
    if (latest.length < LATEST_CHANGES) return true;
    return (await this.parts.sink.position(tenant)) >= parseEntry(latest.at(-1) as string).time;
  }

  async *#pages(bounds: Bounds): AsyncGenerator<string[]> {
    const pages = this.parts.services.store.entries(bounds, PAGE_SIZE);
    for (;;) {
      const page = await this.parts.throttle.run(() => pages.next());
      if (page.done) return;
      yield page.value;
    }
  }

  async #follow(tenant: string): Promise<void> {
    const { services, sink, throttle } = this.parts;
    const prefix = prefixOf(tenant);
    const horizon = services.changeClock.horizon();
    const writtenAt = this.#written.get(tenant);
    if (writtenAt && !this.#applying.has(tenant)) this.#applying.set(tenant, writtenAt);
    this.#written.delete(tenant);

    let position = await throttle.run(() => sink.position(tenant));
    const advance = async (to: number) => {
      await throttle.run(() => sink.advance(tenant, position, to));
      position = to;
    };
    const after = prefix + instant(Math.max(0, Math.min(position, horizon) - OVERLAP_MS));
    let sawChanges = false;
    for await (const entries of this.#pages({ after, before: prefix + instant(horizon + OVERLAP_MS) })) {
      const { time } = parseEntry(entries[0] ?? "");
      if (time > position) {
        this.#applying.set(tenant, time);
        await advance(Math.min(time, horizon));
      }
      await this.#applyPage(tenant, prefix, entries);
      sawChanges = true;
    }
    if (sawChanges) await advance(horizon);
    this.#applying.delete(tenant);
  }

  /** The ids of the entries that the sink does not reflect. */
  async #unapplied(tenant: string, prefix: string, entries: string[]): Promise<string[]> {
    const changes = entries.map((entry) => ({ entry, id: parseEntry(entry).id }));
    const ids = changes.map(({ id }) => id);
    const stamps = new Map((await this.parts.sink.lookUp(tenant, ids)).map(({ id, stamp }) => [id, stamp]));
    const unapplied = changes.filter(({ entry, id }) =>
      isTombstone(entry) ? stamps.has(id) : prefix + stamps.get(id) !== entry,
    );
    return [...new Set(unapplied.map(({ id }) => id))];
  }

  async #applyPage(tenant: string, prefix: string, entries: string[]): Promise<void> {
    await this.#apply(tenant, await this.parts.throttle.run(() => this.#unapplied(tenant, prefix, entries)));
  }

  async #apply(tenant: string, ids: string[]): Promise<void> {
    const { throttle, sink } = this.parts;
    for (let left = ids; left.length > 0; ) left = await throttle.run(() => sink.apply(tenant, left));
  }

  /** Applies whatever the sink holds in a state that the change index does not list. */
  async #dropStrays(tenant: string, prefix: string): Promise<void> {
    const { throttle, sink } = this.parts;
    for (let after = ""; ; ) {
      const held = await throttle.run(() => sink.list(tenant, after, PAGE_SIZE));
      const last = held.at(-1)?.stamp;
      if (last === undefined) return;
      const strays = new Map(held.map(({ id, stamp }) => [prefix + stamp, id]));
      for await (const entries of this.#pages({ after: prefix + after, before: `${prefix}${last}!` }))
        for (const entry of entries) strays.delete(entry);
      await this.#apply(tenant, [...strays.values()]);
      after = last;
    }
  }
}
