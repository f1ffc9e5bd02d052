import { accessSync, constants, existsSync, mkdirSync, realpathSync } from "node:fs";
import { open as openFile, readdir } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { type Database, open, type RootDatabase } from "lmdb";
import type { Commit, Range } from "./backend.js";
import { Batcher, type Job } from "./batcher.js";
import { type Driver, holds, LocalDriver, reasonOf } from "./driver.js";
import { explainFailure } from "./folder-failure.js";

const NOTHING = new Uint8Array(0);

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
  readonly #records: Database<Uint8Array, string>;
  readonly #entries: Database<Uint8Array, string>;
  readonly #commits = new Batcher<Commit, boolean>({ lanes: 1, run: (jobs) => this.#write(jobs) });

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
    // Only values that would take pages of their own: on smaller ones, compressing doubles a write's cost.
    this.#records = this.#root.openDB("records", { encoding: "binary", compression: { threshold: 2000 } });
    this.#entries = this.#root.openDB("entries", { encoding: "binary" });
  }

  async read(keys: readonly string[]): Promise<(Uint8Array | undefined)[]> {
    // lmdb keeps a snapshot until its next timer, and another process may have committed since.
    this.#root.resetReadTxn();
    return keys.map((key) => this.#peek(key)?.slice());
  }

  /** A view of lmdb's own buffer, good until the next read. */
  #peek(key: string): Uint8Array | undefined {
    const shared = this.#records.getBinaryFast(key);
    return shared && new Uint8Array(shared.buffer, shared.byteOffset, shared.length);
  }

  commit(commit: Commit): Promise<boolean> {
    return this.#commits.add(commit);
  }

  async #write(jobs: Job<Commit, boolean>[]): Promise<void> {
    try {
      const results = await this.#root.childTransaction(() => jobs.map(({ item }) => this.#apply(item)));
      for (const [index, job] of jobs.entries()) job.resolve(results[index] === true);
    } catch (error) {
      const failure = await explainFailure(error, this.#path);
      // Nothing was written, so each may try alone, and one that is too large fails only itself.
      if (jobs.length === 1) jobs[0]?.reject(failure);
      else for (const job of jobs) await this.#write([job]);
    }
  }

  #apply(commit: Commit): boolean {
    if (!holds(commit, (key) => this.#peek(key))) return false;
    for (const key of commit.deletes) this.#records.removeSync(key);
    for (const [key, value] of commit.puts) this.#records.putSync(key, value);
    for (const entry of commit.removeEntries) this.#entries.removeSync(entry);
    for (const entry of commit.addEntries) this.#entries.putSync(entry, NOTHING);
    return true;
  }

  async scan(range: Range): Promise<string[]> {
    return this.#page(this.#entries, range);
  }

  async keys(range: Range): Promise<string[]> {
    return this.#page(this.#records, range);
  }

  #page(database: Database<Uint8Array, string>, { after, before, limit, reverse }: Range): string[] {
    this.#root.resetReadTxn();
    const [start, end] = reverse ? [before, after || undefined] : [after || undefined, before];
    const page: string[] = [];
    for (const key of database.getKeys({ start, end, reverse })) {
      if (key !== start && page.push(key) >= limit) break;
    }
    return page;
  }

  async ping(): Promise<void> {
    await this.read(["0:"]);
  }

  async backup(folder: string): Promise<void> {
    makeFolder(resolve(folder));
    if ((await readdir(folder)).length > 0) throw new Error(`The folder ${resolve(folder)} is not empty`);
    await this.#root.backup(resolve(folder), true);
    const copy = await openFile(join(folder, "data.mdb"), "r+");
    await copy.sync().finally(() => copy.close());
  }

  async disconnect(): Promise<void> {
    await this.#commits.drain();
    if (--this.users > 0) return;
    openFolders.delete(this.#path);
    await this.#root.close();
  }
}
