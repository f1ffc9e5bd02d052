// What the search index needs of SQLite or PostgreSQL. All other SQL is the same for both.
import type { Phrase } from "../text/query.js";

export type Value = string | number;

/** Runs one statement, with `?` for each value. Its text must be one of a fixed few, since it may be cached. */
export type Sql = <Row = unknown>(text: string, ...values: Value[]) => Promise<Row[]>;

/** What the full-text table holds of one message or title. */
export interface Content {
  readonly tenant: string;
  readonly userId: string;
  /** With a space between them. */
  readonly terms: string;
  /** Digests of its labels, of letters and digits. */
  readonly labels: readonly string[];
}

export interface Match {
  readonly tenant: string;
  /** Undefined for the whole tenant. */
  readonly userId: string | undefined;
  readonly phrases: readonly Phrase[];
  readonly labels: readonly string[];
}

export interface Dialect {
  /** A table with a row for each element of a JSON array, in the column `value`. It takes one value. */
  readonly jsonRows: string;
  /** Follows a column, which must equal one of the elements of a JSON array. It takes one value. */
  oneOf(type: "text" | "bigint"): string;
  /** The function that gives the position of its second argument in its first, or 0. */
  readonly indexOf: string;
  insertTerms(sql: Sql, contents: [id: number, content: Content][]): Promise<unknown>;
  /** A query for the `id` and `score` of at least the matching texts. The caller narrows it to the owner. */
  matching(match: Match, scored: boolean): [text: string, ...values: Value[]];
}

export interface Database {
  readonly dialect: Dialect;
  /** Connects, and creates the tables if there are none. True if it did. */
  open(): Promise<boolean>;
  read<Result>(work: (sql: Sql) => Promise<Result>): Promise<Result>;
  /** A transaction. There is one at a time, across all processes. */
  write<Result>(work: (sql: Sql) => Promise<Result>): Promise<Result>;
  /** Whether an error means that the index is lost or damaged. */
  isDamage(error: unknown): boolean;
  /** Whether an error of `open` will last until someone changes a setting or a permission. */
  isRefusal(error: unknown): boolean;
  /** Replaces the index with an empty one. */
  recreate(): Promise<void>;
  /** Wipes deleted text from the files. Each step is short. */
  compact?(): AsyncGenerator<void>;
  close(): Promise<void>;
}

/** Part of each file's and table's name. Raise it when the tables or the splitting of words change. */
export const INDEX_VERSION = 1;

export const tables = {
  /** For each tenant, the consumer's position. */
  positions: `search${INDEX_VERSION}_positions`,
  /** Each has its filters, and how far it is indexed. */
  conversations: `search${INDEX_VERSION}_conversations`,
  /** A numbering of slots, as one user has it: a tree's messages, or its overlays. */
  sources: `search${INDEX_VERSION}_sources`,
  /** One message or title, however many conversations have it. */
  texts: `search${INDEX_VERSION}_texts`,
  /** A run of a source's slots that a conversation has. A text lasts while a span covers it. */
  spans: `search${INDEX_VERSION}_spans`,
  /** The full-text table. Its `rowid` is the id of a text. */
  terms: `search${INDEX_VERSION}_terms`,
} as const;

/** The tables other than `terms`. `text` compares by bytes, `id` is never reused, and `keyed` ends a table without one. */
export function commonSchema({ text, id, keyed }: Record<"text" | "id" | "keyed", string>): string[] {
  const { positions, conversations, sources, texts, spans } = tables;
  return [
    `CREATE TABLE ${positions} (tenant ${text} PRIMARY KEY, changed_ms bigint NOT NULL) ${keyed}`,
    `CREATE TABLE ${conversations} (id ${id}, tenant ${text}, name ${text}, user_id ${text}, tags ${text},
      stamp ${text}, tree ${text}, version bigint, nonce bigint, settings_version bigint, indexed bigint,
      UNIQUE (tenant, name))`,
    `CREATE INDEX ${conversations}_user ON ${conversations} (tenant, user_id)`,
    `CREATE INDEX ${conversations}_stamp ON ${conversations} (tenant, stamp)`,
    `CREATE TABLE ${sources} (id ${id}, name ${text} UNIQUE)`,
    `CREATE TABLE ${texts} (id ${id}, source bigint, create_ms bigint, slot integer, role integer,
      UNIQUE (source, slot))`,
    `CREATE TABLE ${spans} (conversation bigint, source bigint, low integer, high integer, inherited integer,
      PRIMARY KEY (conversation, source, low)) ${keyed}`,
    `CREATE INDEX ${spans}_source ON ${spans} (source, low, high)`,
  ];
}
