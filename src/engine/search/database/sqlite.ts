import { hash } from "node:crypto";
import { mkdir, rm, stat } from "node:fs/promises";
import { join } from "node:path";
import { commonSchema, type Database, type Dialect, INDEX_VERSION, type Sql, tables } from "./database.js";
import { type Connection, connect } from "./sqlite-thread.js";

const { terms } = tables;

/** Another process may hold the write lock. The wait is in short tries, so that searches run in between. */
const LOCK_TRY_MS = 50;
const LOCK_WAIT_MS = 30_000;
const PAGES_PER_MERGE = 200;
/** Freed pages are zeroed and given back. The first of these counts only before the file is written. */
const PRAGMAS = ["auto_vacuum = FULL", "journal_mode = WAL", "synchronous = NORMAL", "secure_delete = ON"];

/**
 * FTS5 reads all of a term's list to rank it or to match a prefix. So each term begins with one of these, chosen by
 * its owner, and a search of one user's chats reads a 16th of the index. A tenant's search asks for all 16. With
 * more, the index would grow, since every segment spells each word once for each bucket.
 */
const BUCKETS = [..."0123456789abcdef"];

/** A term for a tenant, or for one of its users. It begins as no bucket does. */
const ownerTerm = (...names: string[]): string => `o${hash("sha1", JSON.stringify(names)).slice(0, 12)}`;
const bucketOf = (owner: string): string => owner.slice(-1);
const labelTerm = (label: string): string => `l${label}`;

const dialect: Dialect = {
  jsonRows: "json_each(?)",
  oneOf: () => "IN (SELECT value FROM json_each(?))",
  indexOf: "instr",

  insertTerms(sql, contents) {
    const rows = contents.map(([id, { tenant, userId, terms, labels }]) => {
      const owner = ownerTerm(tenant, userId);
      const bucket = bucketOf(owner);
      return [
        id,
        terms && bucket + terms,
        ` ${bucket}`,
        [owner, ownerTerm(tenant), ...labels.map(labelTerm)].join(" "),
      ];
    });
    return sql(
      `INSERT INTO ${terms} (rowid, words, filters)
        SELECT value ->> 0, replace(value ->> 1, ' ', value ->> 2), value ->> 3 FROM json_each(?)`,
      JSON.stringify(rows),
    );
  },

  matching({ tenant, userId, phrases, labels }, scored) {
    const owner = userId === undefined ? ownerTerm(tenant) : ownerTerm(tenant, userId);
    const inBucket = (bucket: string) =>
      phrases
        .map(({ terms, prefix }) => `"${terms.map((term) => bucket + term).join(" ")}"${prefix ? "*" : ""}`)
        .join(" AND ");
    const buckets = userId === undefined ? BUCKETS : [bucketOf(owner)];
    const words = phrases.length > 0 ? [`(${buckets.map(inBucket).join(" OR ")})`] : [];
    const score = scored ? `-bm25(${terms}, 1, 0)` : "0";
    // The limit keeps this a query of its own, which bm25 needs.
    return [
      `SELECT rowid AS id, ${score} AS score FROM ${terms} WHERE ${terms} MATCH ? LIMIT -1`,
      [...words, owner, ...labels.map(labelTerm)].join(" AND "),
    ];
  },
};

const SCHEMA = [
  ...commonSchema({ text: "text", id: "INTEGER PRIMARY KEY AUTOINCREMENT", keyed: "WITHOUT ROWID" }),
  // It holds no copy of the text. The terms are already split and folded, so the tokenizer only finds the spaces.
  `CREATE VIRTUAL TABLE ${terms} USING fts5(words, filters, content='', contentless_delete=1, tokenize='ascii')`,
  // How many texts have been deleted since the last compaction.
  "CREATE TABLE deletions (count integer)",
  "INSERT INTO deletions VALUES (0)",
  `CREATE TRIGGER count_deletions AFTER DELETE ON ${tables.texts} BEGIN UPDATE deletions SET count = count + 1; END`,
];

const messageOf = (error: unknown): string => (error instanceof Error ? error.message : "");
const isBusy = (error: unknown): boolean => messageOf(error).includes("database is locked");
const DAMAGE =
  /malformed|not a database|no such (table|column)|corrupt|vtable constructor|invalid fts5|file is gone/;

const inodeOf = (file: string): Promise<number | undefined> =>
  stat(file).then(
    ({ ino }) => ino,
    () => undefined,
  );

/** The index in SQLite's FTS5: in a folder, which processes may share, or else in memory. */
export class SqliteDatabase implements Database {
  readonly dialect = dialect;
  readonly #file: string | undefined;
  #connection: Connection | undefined;
  /** Of the file that is open. */
  #inode: number | undefined;
  #tail: Promise<unknown> = Promise.resolve();

  constructor(readonly folder?: string) {
    this.#file = folder && join(folder, `search-v${INDEX_VERSION}.db`);
  }

  async open(): Promise<boolean> {
    await this.close();
    await this.#inTurn(async () => {
      if (this.folder) await mkdir(this.folder, { recursive: true, mode: 0o700 });
      this.#connection = connect(this.#file ?? ":memory:");
      const { sql } = this.#connection;
      try {
        await sql(`PRAGMA busy_timeout = ${LOCK_WAIT_MS}`);
        for (const pragma of PRAGMAS) await sql(`PRAGMA ${pragma}`);
        await sql(`PRAGMA busy_timeout = ${LOCK_TRY_MS}`);
      } finally {
        this.#inode = this.#file ? await inodeOf(this.#file) : undefined;
      }
    });
    return this.write(async (sql) => {
      if ((await sql("SELECT 1 FROM sqlite_schema LIMIT 1")).length > 0) return false;
      for (const statement of SCHEMA) await sql(statement);
      return true;
    });
  }

  read<Result>(work: (sql: Sql) => Promise<Result>): Promise<Result> {
    return this.#inTurn(async () => {
      if (!this.#connection) throw new Error("the index is closed");
      if (this.#file && (await inodeOf(this.#file)) !== this.#inode)
        throw new Error("the index's file is gone");
      return work(this.#connection.sql);
    });
  }

  async write<Result>(work: (sql: Sql) => Promise<Result>): Promise<Result> {
    const transaction = async (sql: Sql) => {
      await sql("BEGIN IMMEDIATE");
      try {
        const result = await work(sql);
        await sql("COMMIT");
        return result;
      } catch (error) {
        // Some errors have rolled it back already.
        await sql("ROLLBACK").catch(() => {});
        throw error;
      }
    };
    for (let waitedMs = 0; ; waitedMs += LOCK_TRY_MS) {
      try {
        return await this.read(transaction);
      } catch (error) {
        if (!isBusy(error) || waitedMs >= LOCK_WAIT_MS) throw error;
      }
    }
  }

  isDamage = (error: unknown): boolean => DAMAGE.test(messageOf(error));

  isRefusal = (error: unknown): boolean => !isBusy(error);

  async recreate(): Promise<void> {
    await this.close();
    // Another process that shares the folder may have put a new file there already.
    if (this.#file && [undefined, this.#inode].includes(await inodeOf(this.#file)))
      for (const suffix of ["-wal", "-shm", ""]) await rm(this.#file + suffix, { force: true });
    await this.open();
  }

  /** A deleted text's terms stay in their segment until it is merged, and old pages stay in the log. */
  async *compact(): AsyncGenerator<void> {
    const count = async (sql: Sql, query: string) => (await sql<{ count: number }>(query))[0]?.count ?? 0;
    const deletions = await this.read((sql) => count(sql, "SELECT count FROM deletions"));
    if (deletions === 0) return;
    // A negative size begins a merge of all segments, and a positive one goes on with it.
    for (let pages = -PAGES_PER_MERGE, merging = true; merging; pages = PAGES_PER_MERGE) {
      merging = await this.write(async (sql) => {
        const before = await count(sql, "SELECT total_changes() AS count");
        await sql(`INSERT INTO ${terms} (${terms}, rank) VALUES ('merge', ?)`, pages);
        return (await count(sql, "SELECT total_changes() AS count")) - before > 1;
      });
      yield;
    }
    const [checkpoint] = await this.read((sql) => sql<{ busy: number }>("PRAGMA wal_checkpoint(TRUNCATE)"));
    if (checkpoint?.busy) return;
    await this.write((sql) => sql("UPDATE deletions SET count = max(0, count - ?)", deletions));
  }

  close(): Promise<void> {
    return this.#inTurn(async () => {
      await this.#connection?.close();
      this.#connection = undefined;
    });
  }

  /** There is one connection, so its users take turns. */
  #inTurn<Result>(work: () => Promise<Result>): Promise<Result> {
    const result = this.#tail.then(work);
    this.#tail = result.catch(() => {});
    return result;
  }
}
