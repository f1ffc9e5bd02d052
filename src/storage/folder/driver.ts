import { accessSync, constants, existsSync, mkdirSync, realpathSync } from "node:fs";
import { open as openFile, readdir, rm } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { open, type RootDatabase } from "lmdb";
import { type Commit, type Range, StorageFullError } from "../backend.js";
import { Batcher, type Job } from "../batcher.js";
import { type Driver, LocalDriver, reasonOf } from "../driver.js";
import { journalDamaged } from "./batch.js";
import { explainFailure } from "./failure.js";
import { Journal } from "./journal.js";

const KEY = /^[!-~]{1,1800}$/;
const TIGHT_MS = 60_000;
const MOVE = Symbol("move the journal into the tables");

/** A second handle in one process could wait on the main thread for a write lock that the first holds. */
const openFolders = new Map<string, FolderDriver>();

export function openFolder(folder: string): Driver {
  try {
    makeFolder(resolve(folder));
    accessSync(folder, constants.R_OK | constants.W_OK);
    const path = realpathSync(folder);
    const driver = openFolders.get(path) ?? new FolderDriver(path);
    openFolders.set(path, driver);
    driver.users++;
    return driver;
  } catch (error) {
    throw new Error(`Cannot open the folder ${resolve(folder)}: ${reasonOf(error)}`, { cause: error });
  }
}

/** Node's own recursive mkdir never returns where a folder refuses children as /proc does. */
function makeFolder(path: string): void {
  if (existsSync(path)) return;
  if (dirname(path) !== path) makeFolder(dirname(path));
  try {
    mkdirSync(path, { mode: 0o700 });
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== "EEXIST") throw error;
  }
}

class FolderDriver extends LocalDriver implements Driver {
  readonly description: string;
  users = 0;
  readonly #path: string;
  readonly #root: RootDatabase;
  readonly #journal: Journal;
  /** One lane: a transaction that held two batches would show the second what is not yet on disk. */
  readonly #commits = new Batcher<Commit | typeof MOVE, boolean>({
    lanes: 1,
    run: (jobs) => this.#write(jobs),
  });
  /** Another process has written between this one's look and its write. */
  #raced = false;
  /** Until then, writes go straight into the tables, where a deletion makes room and does not take it. */
  #tightUntil = 0;

  constructor(path: string) {
    super();
    this.#path = path;
    this.description = `folder ${path}: each write is on disk before it is acknowledged`;
    this.#root = open({
      path,
      noSubdir: false,
      pageSize: 4096,
      // With it, readers see a write before it is on disk.
      overlappingSync: false,
      // With it, a failed commit rejects a promise that nobody can handle.
      eventTurnBatching: false,
    });
    this.#journal = new Journal(this.#root);
    try {
      this.#latest();
    } catch (error) {
      void this.#root.close();
      throw error;
    }
  }

  /** lmdb keeps a snapshot until its next timer, and another process may have committed since. */
  #latest(): Journal {
    this.#root.resetReadTxn();
    this.#journal.catchUp();
    return this.#journal;
  }

  async read(keys: readonly string[]): Promise<(Uint8Array | undefined)[]> {
    const { records } = this.#latest();
    return keys.map((key) => records.peek(key)?.slice());
  }

  async commit(commit: Commit): Promise<boolean> {
    // The journal would take a key that the tables then refuse, for ever.
    const { puts, deletes, addEntries, removeEntries } = commit;
    if (![...puts.keys(), ...deletes, ...addEntries, ...removeEntries].every((key) => KEY.test(key))) {
      throw new TypeError("A key must be up to 1,800 printable ASCII characters without spaces");
    }
    return this.#commits.add(commit);
  }

  async #write(jobs: Job<Commit | typeof MOVE, boolean>[]): Promise<void> {
    const commits = jobs.map(({ item }) => item).filter((item) => item !== MOVE);
    const move = commits.length < jobs.length || performance.now() < this.#tightUntil;
    try {
      const results = (await this.#apply(commits, move)).values();
      for (const { item, resolve } of jobs) resolve(item === MOVE || results.next().value === true);
    } catch (error) {
      const failure = await explainFailure(error, this.#path);
      const lighter = failure instanceof StorageFullError && (await this.#makeDo());
      // Nothing was written, so each may try alone, and one that is too large fails only itself.
      if (jobs.length === 1 && !lighter) jobs[0]?.reject(failure);
      else for (const job of jobs) await this.#write([job]);
    }
  }

  /**
   * Leaves the main thread free until it has lost a race. From then on it holds the write lock, because
   * lmdb never frees the values that it compressed for a write that was not made.
   */
  async #apply(commits: readonly Commit[], move: boolean): Promise<boolean[]> {
    if (!this.#raced) {
      const { results, done } = this.#latest().write(commits, move);
      if (await done) return results;
      this.#raced = true;
    }
    const { results, done } = await this.#root.childTransaction(() => {
      this.#journal.catchUp();
      return this.#journal.write(commits, move);
    });
    if (!(await done)) throw journalDamaged();
    return results;
  }

  /** On a full disk, empties the journal an entry at a time, as far as it can. True if it moved any. */
  async #makeDo(): Promise<boolean> {
    this.#tightUntil = performance.now() + TIGHT_MS;
    let moved = false;
    try {
      while (await this.#root.childTransaction(() => this.#journal.moveOldest())) moved = true;
    } catch (error) {
      // Only to handle the second promise that lmdb rejects.
      await explainFailure(error, this.#path);
    }
    this.#journal.forget();
    return moved;
  }

  /** Leaves nothing that was deleted in the journal. False on a full disk; the store is whole either way. */
  #emptyJournal(): Promise<boolean> {
    return this.#commits.add(MOVE).catch(() => false);
  }

  async scan(range: Range): Promise<string[]> {
    return this.#latest().entries.page(range);
  }

  async keys(range: Range): Promise<string[]> {
    return this.#latest().records.page(range);
  }

  async ping(): Promise<void> {
    await this.read(["0:"]);
  }

  async backup(folder: string): Promise<void> {
    makeFolder(resolve(folder));
    if ((await readdir(folder)).length > 0) throw new Error(`The folder ${resolve(folder)} is not empty`);
    if (await this.#emptyJournal()) await this.#root.backup(resolve(folder), true);
    else await this.#backupByDraft(resolve(folder));
    const copy = await openFile(join(folder, "data.mdb"), "r+");
    await copy.sync().finally(() => copy.close());
  }

  /** Empties the journal in a first copy, on the disk that has room. */
  async #backupByDraft(folder: string): Promise<void> {
    const path = join(folder, "draft");
    makeFolder(path);
    try {
      await this.#root.backup(path, true);
      const draft = new FolderDriver(path);
      await draft.#commits
        .add(MOVE)
        .then(() => draft.#root.backup(folder, true))
        .finally(() => draft.#root.close());
    } finally {
      await rm(path, { recursive: true });
    }
  }

  async disconnect(): Promise<void> {
    await this.#emptyJournal();
    await this.#commits.drain();
    if (--this.users > 0) return;
    openFolders.delete(this.#path);
    await this.#root.close();
  }
}
