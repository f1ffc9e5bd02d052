import type { Database, RootDatabase } from "lmdb";
import { JournalEntrySchema } from "../../domain/records.js";
import { decode, encode } from "../../wire/index.js";
import type { Commit } from "../backend.js";
import { holds } from "../driver.js";
import { type Edits, Table } from "./table.js";

/** Moving this much into the tables holds the main thread for a few milliseconds. */
const JOURNAL_BYTES = 512 * 1024;
/** A larger batch fills pages of its own, and would only be written twice. */
const ENTRY_BYTES = 64 * 1024;
const NOTHING = new Uint8Array(0);
/** The key whose version is the number of the last write, and whose value is that of the last move. */
const STATE = 0;

interface Written {
  /** Which commits held. */
  readonly results: boolean[];
  /** False, with nothing written, if another process has written since. */
  readonly done: Promise<boolean>;
}

/**
 * A batch of small commits would rewrite a hundred scattered pages of the tables. Here it is one value in a
 * third database, under the number of its write, and many batches move into the tables together. Each
 * process of the folder keeps the journal in memory, and takes it only from what LMDB has committed.
 */
export class Journal {
  readonly records: Table;
  readonly entries: Table;
  readonly #database: Database<Uint8Array, number>;
  #lastWrite = 0;
  #lastMove = 0;
  #bytes = 0;

  constructor(root: RootDatabase) {
    // Only values that would take pages of their own: on smaller ones, compressing doubles a write's cost.
    this.records = new Table(
      root.openDB("records", { encoding: "binary", compression: { threshold: 2000 } }),
    );
    this.entries = new Table(root.openDB("entries", { encoding: "binary" }));
    this.#database = root.openDB("journal", { encoding: "binary", useVersions: true });
  }

  /** Brings the tables up to the present snapshot or transaction. */
  catchUp(): void {
    const state = this.#database.getEntry(STATE);
    if (!state?.version || state.version === this.#lastWrite) return;
    const lastMove = Number(String(state.value));
    if (lastMove !== this.#lastMove) {
      this.records.journaled.clear();
      this.entries.journaled.clear();
      this.#bytes = 0;
      this.#lastWrite = this.#lastMove = lastMove;
    }
    for (; this.#lastWrite < state.version; this.#lastWrite++) {
      const bytes = this.#database.getBinary(this.#lastWrite + 1);
      if (!bytes) throw new Error("The folder's journal has lost an entry");
      this.#take(bytes);
    }
  }

  #take(bytes: Uint8Array): void {
    const { recordKeys, recordValues, addedEntries, removedEntries } = decode(
      JournalEntrySchema,
      new Uint8Array(bytes.buffer, bytes.byteOffset, bytes.length),
    );
    for (const [at, key] of recordKeys.entries()) {
      this.records.journaled.set(key, recordValues[at]?.length ? recordValues[at] : null);
    }
    for (const entry of addedEntries) this.entries.journaled.set(entry, NOTHING);
    for (const entry of removedEntries) this.entries.journaled.set(entry, null);
    this.#bytes += bytes.length;
  }

  /** Writes each commit that holds as of the last `catchUp`. With `move`, it also empties the journal. */
  write(commits: readonly Commit[], move: boolean): Written {
    const records: Edits = new Map();
    const entries: Edits = new Map();
    const peek = (key: string) =>
      records.has(key) ? (records.get(key) ?? undefined) : this.records.peek(key);
    let bytes = 0;
    const edit = (edits: Edits, key: string, value: Uint8Array | null) => {
      edits.set(key, value);
      bytes += key.length + (value?.length ?? 0);
    };
    const results = commits.map((commit) => {
      if (!holds(commit, peek)) return false;
      for (const key of commit.deletes) edit(records, key, null);
      for (const [key, value] of commit.puts) edit(records, key, value);
      for (const entry of commit.removeEntries) edit(entries, entry, null);
      for (const entry of commit.addEntries) edit(entries, entry, NOTHING);
      return true;
    });
    const moves = move || bytes > ENTRY_BYTES || this.#bytes + bytes > JOURNAL_BYTES;
    if (bytes === 0 && !(moves && this.#bytes > 0)) return { results, done: Promise.resolve(true) };
    const number = this.#lastWrite + 1;
    const write = (): void => {
      if (moves) this.#move(records, entries);
      else void this.#database.put(number, entryOf(records, entries), number);
      void this.#database.put(STATE, Buffer.from(String(moves ? number : this.#lastMove)), number);
    };
    const done =
      number === 1
        ? this.#database.ifNoExists(STATE, write)
        : this.#database.ifVersion(STATE, this.#lastWrite, write);
    return { results, done };
  }

  #move(records: Edits, entries: Edits): void {
    this.records.write(records);
    this.entries.write(entries);
    for (let number = this.#lastMove + 1; number <= this.#lastWrite; number++)
      void this.#database.remove(number);
  }
}

function entryOf(records: Edits, entries: Edits): Uint8Array {
  const names = [...entries.keys()];
  return encode(JournalEntrySchema, {
    $typeName: "turnstore.store.v1.JournalEntry",
    recordKeys: [...records.keys()],
    recordValues: [...records.values()].map((value) => value ?? NOTHING),
    addedEntries: names.filter((name) => entries.get(name)),
    removedEntries: names.filter((name) => !entries.get(name)),
  });
}
