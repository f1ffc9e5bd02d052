import { ErrorReason } from "../../common/api.js";
import { hasReason } from "../../domain/errors.js";
import { nextDeadline } from "../../domain/expiry.js";
import type { Head } from "../../domain/records.js";
import { sameRevision } from "../../storage/envelope.js";
import type { Address } from "../../storage/layout.js";
import { withDeadlinesApplied } from "../conversations/read.js";
import { chunked } from "../records/chunked.js";
import { isAt } from "../records/codec.js";
import type { Loaded } from "../records/store.js";
import type { WriteBatch } from "../records/write-batch.js";
import type { Services } from "../services.js";
import type { Waiter } from "./waiter.js";
import { WaiterGroups } from "./waiter-groups.js";

const POLLED_AT_ONCE = 500;

const isLater = (a: Loaded<Head> | undefined, b: Loaded<Head> | undefined): boolean =>
  a !== undefined && a.value.uid === b?.value.uid && a.value.commits > b.value.commits;

const isSameVersion = (a: Head | undefined, b: Head | undefined): boolean =>
  a?.version === b?.version && a?.nonces[0] === b?.nonces[0];

/** The latest known head of one conversation, shared by all its subscribers in this process. */
export class Feed {
  loaded: Loaded<Head> | undefined;
  /** The commit of deltas that made `loaded`, kept until the next poll, so that they are not read back. */
  written: WriteBatch | undefined;
  /** Set while the head is damaged. */
  damage: unknown;
  #reading: Promise<void> = Promise.resolve();
  #nextReading: Promise<void> | undefined;

  constructor(
    readonly services: Services,
    readonly address: Address,
    private readonly wake: (onlyDeltas: boolean) => void,
  ) {}

  /** Resolves after a read that began after this call. Reads run one at a time, so that they cannot arrive out of order. */
  refresh(): Promise<void> {
    this.#nextReading ??= this.#reading.then(() => {
      this.#nextReading = undefined;
      const reading = this.#read();
      this.#reading = reading.catch(() => {});
      return reading;
    });
    return this.#nextReading;
  }

  /** If the store is down, the next poll tries again. */
  refreshSoon(): void {
    this.refresh().catch(() => {});
  }

  /** Takes a head that this process committed. Unless it is plainly newer, only a read can tell which is current. */
  offer(loaded: Loaded<Head> | undefined, written: WriteBatch | undefined): void {
    if (isLater(loaded, this.loaded)) this.#take(loaded, written);
    else this.refreshSoon();
  }

  async #read(): Promise<void> {
    const { services, address } = this;
    const known = this.loaded;
    try {
      let loaded = await services.heads.load(address);
      if ((await withDeadlinesApplied(services, address, loaded?.value)) !== loaded?.value)
        loaded = await services.heads.load(address);
      this.damage = undefined;
      // A commit may have overtaken the read. Otherwise the read is current, even if the store has gone back.
      if (this.loaded === known || !isLater(this.loaded, loaded)) this.#take(loaded);
    } catch (error) {
      if (hasReason(error, ErrorReason.DATA_LOSS)) {
        this.damage = error;
        this.wake(false);
      }
      throw error;
    }
  }

  #take(loaded: Loaded<Head> | undefined, written?: WriteBatch): void {
    if (sameRevision(loaded?.revision, this.loaded?.revision)) return;
    const onlyDeltas = written !== undefined && isSameVersion(loaded?.value, this.loaded?.value);
    this.loaded = loaded;
    this.written = written;
    this.wake(onlyDeltas);
  }
}

/** The feeds of all conversations that have subscribers here. */
export class Feeds {
  readonly #feeds = new Map<string, Feed>();
  readonly subscribers = new WaiterGroups();

  constructor(readonly services: Services) {}

  get(key: string): Feed | undefined {
    return this.#feeds.get(key);
  }

  join(address: Address, signal: AbortSignal): { feed: Feed; waiter: Waiter } {
    const { key } = address;
    const waiter = this.subscribers.join(key, signal, () => this.#feeds.delete(key));
    const wake = (onlyDeltas: boolean) => this.subscribers.wake(key, onlyDeltas);
    const feed = this.#feeds.get(key) ?? new Feed(this.services, address, wake);
    this.#feeds.set(key, feed);
    return { feed, waiter };
  }

  /** Finds the changes whose hints were lost, and the deadlines that have passed. */
  async poll(): Promise<void> {
    const { store, clock } = this.services;
    for (const feeds of chunked([...this.#feeds.values()], POLLED_AT_ONCE)) {
      const sealed = await store.getMany(feeds.map(({ address }) => address.key));
      const now = clock.now();
      for (const [index, feed] of feeds.entries()) {
        const { loaded } = feed;
        feed.written = undefined;
        if (!isAt(sealed[index], loaded?.revision) || (loaded && nextDeadline(loaded.value) <= now))
          feed.refreshSoon();
      }
    }
  }
}
