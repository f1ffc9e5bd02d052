import { accessSync, constants, existsSync, mkdirSync, realpathSync } from "node:fs";
import { open as openFile, readdir, rm } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { open, type RootDatabase } from "lmdb";
import { type Commit, type Range, StorageFullError } from "../backend.js";
import { Batcher, type Job } from "../batcher.js";
import { type Driver, reasonOf } from "../driver.js";
import { journalDamaged } from "./batch.js";
import { explainFailure } from "./failure.js";
import { Journal } from "./journal.js";

const KEY = /^[!-~]{1,1800}$/;
const DISK_FULL_MS = 60_000;
const MOVE = Symbol("move the journal into the tables");

/** A second handle in one process could wait on the main thread for a write lock that the first holds. */
const openFolders = new Map<string, FolderDriver>();

export function openFolder(folder: string): Driver {
  try {
    makeFolder(resolve(folder));
    accessSync(folder, constants.R_OK | constants.W_OK);
    const path = realpathSync(folder);
    // LMDB would begin an empty store beside it, which would pass for the restored one.
    if (existsSync(join(path, "data.mdb.partial")) && !existsSync(join(path, "data.mdb")))
      throw new Error("it holds a backup that was cut off; restore another");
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

class FolderDriver implements Driver {
  readonly description: string;
  users = 0;

  readonly #root: RootDatabase;
  readonly #journal: Journal;
  /** One lane, or the second batch in a transaction would read writes that are not yet on disk. */
  readonly #commits = new Batcher<Commit | typeof MOVE, boolean>({
    lanes: 1,
    run: (jobs) => this.#write(jobs),
  });
  /** Set once another process has committed between this one's read and its write. */
  #raced = false;
  /** Until this time, writes bypass the journal, where even a deletion would need more disk space. */
  #diskFullUntil = 0;

  constructor(private readonly path: string) {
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
    // The journal would accept such a key, and could then never be moved into the tables.
    const { puts, deletes, addEntries, removeEntries } = commit;
    if (![...puts.keys(), ...deletes, ...addEntries, ...removeEntries].every((key) => KEY.test(key))) {
      throw new TypeError("A key must be up to 1,800 printable ASCII characters without spaces");
    }
    return this.#commits.add(commit);
  }

  async #write(jobs: Job<Commit | typeof MOVE, boolean>[]): Promise<void> {
    const commits = jobs.map(({ item }) => item).filter((item) => item !== MOVE);
    const move = commits.length < jobs.length || performance.now() < this.#diskFullUntil;
    try {
      const results = (await this.#apply(commits, move)).values();
      for (const { item, resolve } of jobs) resolve(item === MOVE || results.next().value === true);
    } catch (error) {
      const failure = await explainFailure(error, this.path);
      const freed = failure instanceof StorageFullError && (await this.#freeSpace());
      // Nothing was written, so each may try alone, and one that is too large fails only itself.
      if (jobs.length === 1 && !freed) jobs[0]?.reject(failure);
      else for (const job of jobs) await this.#write([job]);
    }
  }

  /**
   * Writes off the main thread until that first loses a race with another process. From then on it takes the
   * write lock first, because lmdb leaks the values that it compressed for a conditional write that failed.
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

  /** On a full disk, moves journal entries into the tables one at a time. Returns whether it moved any. */
  async #freeSpace(): Promise<boolean> {
    this.#diskFullUntil = performance.now() + DISK_FULL_MS;
    let moved = false;
    try {
      while (await this.#root.childTransaction(() => this.#journal.moveOldest())) moved = true;
    } catch (error) {
      // Only to handle the second promise that lmdb rejects.
      await explainFailure(error, this.path);
    }
    this.#journal.forget();
    return moved;
  }

  /** Empties the journal, so that no deleted data stays in it. Returns false, harmlessly, on a full disk. */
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
    else await this.#backupViaCopy(resolve(folder));
    const copy = await openFile(join(folder, "data.mdb"), "r+");
    await copy.sync().finally(() => copy.close());
  }

  /** When the store's disk is full: copies it to the backup's disk, and empties the journal in that copy. */
  async #backupViaCopy(folder: string): Promise<void> {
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
    openFolders.delete(this.path);
    await this.#root.close();
  }
}
