import { randomUUID } from "node:crypto";
import type { Keyv, KeyvStoreAdapter } from "keyv";
import { type Commit, type Range, StorageFullError } from "../backend.js";
import { Batcher, type Job } from "../batcher.js";
import { type Driver, guardsHold, reasonOf, type StoreOptions, withDeadline } from "../driver.js";
import { OrderedSet } from "../ordered-set.js";
import { StringStore } from "./string-store.js";

const RECORD = "r";
const ENTRY = "e";
const JOURNAL = "journal";
const OWNER = "owner";
const CALLS_AT_ONCE = 32;
/** Keeps a journal of many commits under the 1 MB that the strictest stores take as a value. */
const BATCH_BYTES = 256 * 1024;
const DISK_FULL = /ENOSPC|EDQUOT|SQLITE_FULL|OOM command|no space left/i;

/** By name in the string store: a record as base64, "" for an index entry, or null to remove either. */
type Changes = Map<string, string | null>;

export async function wrapAdapter(
  target: KeyvStoreAdapter | Keyv,
  { timeoutMs }: Required<StoreOptions>,
): Promise<Driver> {
  let strings: StringStore | undefined;
  try {
    strings = new StringStore(target);
    return await new JournalDriver(strings, timeoutMs).start();
  } catch (error) {
    if (strings) await withDeadline(strings.close(), timeoutMs).catch(() => {});
    throw new Error(`This keyv adapter cannot serve: ${reasonOf(error)}`, { cause: error });
  }
}

/**
 * Gives any keyv adapter atomic commits, for one process. Commits are written as one journal value, applied
 * key by key, and the journal removed; one found at start is applied again.
 */
class JournalDriver implements Driver {
  readonly description: string;
  readonly #owner = randomUUID();
  readonly #keys = new OrderedSet();
  readonly #entries = new OrderedSet();
  readonly #commits = new Batcher<Commit, boolean>({
    lanes: 1,
    admit: admitSome,
    run: (jobs) => this.#serially(() => this.#write(jobs)),
  });
  /** Committed, but perhaps only in the journal. Reads look here first. */
  #unapplied: Changes | undefined;
  /** Set at start and after a failed write, when the adapter may hold a journal that has not been applied. */
  #needsRecovery = true;
  #lastWork: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly strings: StringStore,
    private readonly timeoutMs: number,
  ) {
    this.description = `keyv adapter ${strings.adapterName}: for one process, and as durable as the adapter's own writes`;
  }

  async start(): Promise<this> {
    await withDeadline(this.strings.set(OWNER, this.#owner), this.timeoutMs);
    const owner = await withDeadline(this.strings.get(OWNER), this.timeoutMs);
    if (owner !== this.#owner) throw new Error("it does not return what was written");
    const names = await this.strings.names();
    if (!names.includes(OWNER)) throw new Error("its iterator leaves out what was written");
    for (const name of names) if (name !== OWNER && name !== JOURNAL) this.#index(name, true);
    await this.#applyJournal();
    return this;
  }

  async read(keys: readonly string[]): Promise<(Uint8Array | undefined)[]> {
    await this.#recoverIfNeeded();
    return withDeadline(
      inGroups(keys, (key) => this.#fetch(key)),
      this.timeoutMs,
    );
  }

  async #fetch(key: string): Promise<Uint8Array | undefined> {
    // Try twice, since a commit may delete and recreate the record during the read.
    for (let attempt = 0; attempt < 2; attempt++) {
      if (!this.#keys.has(key)) return undefined;
      const text = this.#unapplied?.get(RECORD + key) ?? (await this.strings.get(RECORD + key));
      if (text !== undefined) return decode(text);
    }
    if (this.#keys.has(key)) throw new Error("The keyv adapter did not return a record that it was given");
    return undefined;
  }

  commit(commit: Commit): Promise<boolean> {
    return this.#commits.add(commit);
  }

  async #write(jobs: Job<Commit, boolean>[]): Promise<void> {
    await this.#checkOwner();
    await this.#applyJournal();
    const guarded = jobs.flatMap(({ item }) => [...item.guards.map(({ key }) => key), ...item.absent]);
    const stored = await inGroups(guarded, (key) => this.#fetch(key));
    const records = new Map(guarded.map((key, index) => [key, stored[index]]));
    const changes: Changes = new Map();
    const results = jobs.map(({ item }) => {
      if (!guardsHold(item, (key) => records.get(key))) return false;
      for (const [key, value] of [...item.puts, ...item.deletes.map((gone) => [gone, undefined] as const)]) {
        records.set(key, value);
        changes.set(RECORD + key, value ? Buffer.from(value).toString("base64") : null);
      }
      for (const entry of item.addEntries) changes.set(ENTRY + entry, "");
      for (const entry of item.removeEntries) changes.set(ENTRY + entry, null);
      return true;
    });
    if (changes.size > 0) await this.#journal(changes);
    for (const [index, job] of jobs.entries()) job.resolve(results[index] === true);
    await this.#applyJournal();
  }

  async #journal(changes: Changes): Promise<void> {
    try {
      await this.strings.set(JOURNAL, JSON.stringify([...changes]));
    } catch (error) {
      this.#needsRecovery = true;
      const full = DISK_FULL.test(reasonOf(error)) && (await this.strings.get(JOURNAL)) === undefined;
      throw full ? new StorageFullError("The keyv adapter has no room", { cause: error }) : error;
    }
    this.#publish(changes);
  }

  #publish(changes: Changes): void {
    this.#unapplied = changes;
    for (const [name, text] of changes) this.#index(name, text !== null);
  }

  #index(name: string, present: boolean): void {
    const set = name.startsWith(RECORD) ? this.#keys : this.#entries;
    if (present) set.add(name.slice(1));
    else set.delete(name.slice(1));
  }

  /** Applies and removes the journal, if there is one. */
  async #applyJournal(): Promise<void> {
    if (this.#needsRecovery) {
      const journal = await this.strings.get(JOURNAL);
      if (journal !== undefined) this.#publish(new Map(JSON.parse(journal)));
      this.#needsRecovery = false;
    }
    if (!this.#unapplied) return;
    await inGroups([...this.#unapplied], ([name, text]) =>
      text === null ? this.strings.delete(name) : this.strings.set(name, text),
    );
    await this.strings.delete(JOURNAL);
    this.#unapplied = undefined;
  }

  async #recoverIfNeeded(): Promise<void> {
    if (this.#needsRecovery) await this.#serially(() => this.#applyJournal());
  }

  /** Runs writes one at a time. A caller may time out, but the next write still waits for this one to end. */
  #serially(work: () => Promise<void>): Promise<void> {
    let awaited = true;
    const turn = this.#lastWork.then(() => (awaited ? work() : undefined));
    this.#lastWork = turn.catch(() => {});
    return withDeadline(turn, this.timeoutMs).finally(() => {
      awaited = false;
    });
  }

  async #checkOwner(): Promise<void> {
    const owner = await this.strings.get(OWNER);
    if (owner === undefined) throw new Error("The keyv adapter is down, or has lost its data");
    if (owner !== this.#owner)
      throw new Error("Another process has opened this keyv adapter, which serves only one");
  }

  async scan(range: Range): Promise<string[]> {
    await this.#recoverIfNeeded();
    return this.#entries.page(range);
  }

  async keys(range: Range): Promise<string[]> {
    await this.#recoverIfNeeded();
    return this.#keys.page(range);
  }

  ping(): Promise<void> {
    return withDeadline(this.#checkOwner(), this.timeoutMs);
  }

  async disconnect(): Promise<void> {
    await this.#commits.drain();
    await this.strings.close();
  }
}

const decode = (text: string): Uint8Array => new Uint8Array(Buffer.from(text, "base64"));

/** Maps with a bounded number of calls in flight, and leaves none in flight when it fails. */
async function inGroups<Item, Result>(
  items: readonly Item[],
  call: (item: Item) => Promise<Result>,
): Promise<Result[]> {
  const results: Result[] = [];
  for (let at = 0; at < items.length; at += CALLS_AT_ONCE) {
    for (const outcome of await Promise.allSettled(items.slice(at, at + CALLS_AT_ONCE).map(call))) {
      if (outcome.status === "rejected") throw outcome.reason;
      results.push(outcome.value);
    }
  }
  return results;
}

function admitSome(): (commit: Commit) => boolean {
  let total = 0;
  return (commit) => {
    let bytes = 0;
    for (const [key, value] of commit.puts) bytes += key.length + value.length;
    if (total > 0 && total + bytes > BATCH_BYTES) return false;
    total += bytes;
    return true;
  };
}
