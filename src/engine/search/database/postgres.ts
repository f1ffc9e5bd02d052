import pg from "pg";
import { parseUrl } from "../../../storage/driver.js";
import { Database as Pool } from "../../../storage/postgres/database.js";
import { schemaOf } from "../../../storage/postgres/schema.js";
import type { Phrase } from "../text/query.js";
import { type Content, commonSchema, type Database, type Dialect, type Sql, tables } from "./database.js";

const { terms } = tables;

const TIMEOUT_MS = 30_000;
const INSUFFICIENT_PRIVILEGE = "42501";
/** A table or a column is missing, or data or an index is corrupt. */
const DAMAGE = ["42P01", "42703", "XX001", "XX002"];

/** What a tsvector can hold. */
const MAX_POSITION = 16_383;
const MAX_POSITIONS_PER_TERM = 255;
const MAX_VECTOR_BYTES = 900_000;
/** Marks a text that had more positions than that. Any phrase of its terms matches it, and the store then decides. */
const INEXACT = "'#'";

const labelTerm = (label: string): string => `'#${label}'`;

/** Written out by hand, because PostgreSQL's own parser would split and fold words in another way. */
function vectorOf(content: Content): string {
  const terms = content.terms ? content.terms.split(" ") : [];
  const lexemes = content.labels.map(labelTerm);
  // PostgreSQL gathers the positions of a repeated term itself. A text this short reaches none of its limits.
  if (terms.length <= MAX_POSITIONS_PER_TERM)
    return lexemes.concat(terms.map((term, index) => `${term}:${index + 1}`)).join(" ");

  const positions = new Map<string, number[]>();
  let bytes = 0;
  let exact = terms.length < MAX_POSITION;
  for (const [index, term] of terms.entries()) {
    const known = positions.get(term);
    if (known && known.length < MAX_POSITIONS_PER_TERM && index < MAX_POSITION) known.push(index + 1);
    else if (known) exact = false;
    else if (bytes < MAX_VECTOR_BYTES) {
      positions.set(term, [Math.min(index + 1, MAX_POSITION)]);
      bytes += Buffer.byteLength(term) + 5;
    }
  }
  const words = [...positions].map(([term, at]) => `${term}:${at}`);
  return [...lexemes, ...words, exact ? "" : INEXACT].join(" ");
}

const lexemesOf = ({ terms, prefix }: Phrase): string[] =>
  terms.map((term, index) => `'${term}'${prefix && index === terms.length - 1 ? ":*" : ""}`);

function queryOf(phrase: Phrase): string {
  const lexemes = lexemesOf(phrase);
  return lexemes.length > 1
    ? `(${lexemes.join(" <-> ")} | ${INEXACT} & ${lexemes.join(" & ")})`
    : `${lexemes}`;
}

const dialect: Dialect = {
  jsonRows: "jsonb_array_elements(?)",
  // As a join, the planner might read the whole table for it.
  oneOf: (type) => `= ANY (ARRAY(SELECT jsonb_array_elements_text(?)::${type}))`,
  indexOf: "strpos",

  insertTerms: (sql, contents) =>
    sql(
      `INSERT INTO ${terms} SELECT (value ->> 0)::bigint, (value ->> 1)::tsvector FROM jsonb_array_elements(?)`,
      JSON.stringify(contents.map(([id, content]) => [id, vectorOf(content)])),
    ),

  matching({ phrases, labels }, scored) {
    const query = [...phrases.map(queryOf), ...labels.map(labelTerm)].join(" & ");
    const select = (score: string) =>
      `SELECT rowid AS id, ${score} AS score FROM ${terms} WHERE vector @@ ?::tsquery`;
    // With AND, ts_rank would weigh only how near the words are. 1 divides by the log of the length.
    return scored
      ? [select("ts_rank(vector, ?::tsquery, 1)"), phrases.flatMap(lexemesOf).join(" | "), query]
      : [select("0"), query];
  },
};

const SCHEMA = [
  `DROP TABLE IF EXISTS ${Object.values(tables)}`,
  ...commonSchema({
    text: 'text COLLATE "C"',
    id: "bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY",
    keyed: "",
  }),
  `CREATE TABLE ${terms} (rowid bigint PRIMARY KEY, vector tsvector NOT NULL)`,
  // Every search reads all of the pending list.
  `CREATE INDEX ${terms}_vector ON ${terms} USING gin (vector) WITH (gin_pending_list_limit = 512)`,
];

async function createTables(sql: Sql): Promise<void> {
  for (const statement of SCHEMA) await sql(statement);
}

/** Every bigint here is a safe integer. */
const types = new pg.TypeOverrides();
types.setTypeParser(pg.types.builtins.INT8, Number);

const codeOf = (error: unknown): string => Object(error).code;

function numbered(text: string): string {
  let count = 0;
  return text.replaceAll("?", () => `$${++count}`);
}

/** The index in PostgreSQL's full-text search, which all replicas share. */
export class PostgresDatabase implements Database {
  readonly dialect = dialect;
  readonly #pool: Pool;
  readonly #schema: string;

  constructor(target: string) {
    const url = parseUrl(target, "PostgreSQL");
    this.#schema = schemaOf(url);
    this.#pool = new Pool(url, TIMEOUT_MS);
  }

  open(): Promise<boolean> {
    return this.write(async (sql) => {
      const exists = async (query: string, name: string) => (await sql(query, name)).length > 0;
      if (await exists("SELECT WHERE to_regclass(?) IS NOT NULL", tables.positions)) return false;
      if (!(await exists("SELECT FROM pg_namespace WHERE nspname = ?", this.#schema)))
        await sql(`CREATE SCHEMA "${this.#schema}"`);
      await createTables(sql);
      return true;
    });
  }

  read<Result>(work: (sql: Sql) => Promise<Result>): Promise<Result> {
    return this.#transaction([], work);
  }

  write<Result>(work: (sql: Sql) => Promise<Result>): Promise<Result> {
    const setup = [
      // What a crash loses is indexed again, since the position is lost with it.
      "SET LOCAL synchronous_commit = off",
      // The planner's statistics may date from when the tables were empty.
      "SET LOCAL enable_seqscan = off",
      `SELECT pg_advisory_xact_lock(hashtext('turnstore search'), hashtext('${this.#schema}'))`,
    ];
    return this.#transaction(setup, work);
  }

  isDamage = (error: unknown): boolean => DAMAGE.includes(codeOf(error));

  isRefusal = (error: unknown): boolean => codeOf(error) === INSUFFICIENT_PRIVILEGE;

  recreate(): Promise<void> {
    return this.write(createTables);
  }

  close(): Promise<void> {
    return this.#pool.close();
  }

  /** Settings are local to the transaction, because a pooler shares sessions. After an error the pool disconnects. */
  #transaction<Result>(setup: string[], work: (sql: Sql) => Promise<Result>): Promise<Result> {
    const begin = [
      "BEGIN ISOLATION LEVEL READ COMMITTED",
      `SET LOCAL search_path = "${this.#schema}"`,
      "SET LOCAL jit = off",
      `SET LOCAL statement_timeout = ${TIMEOUT_MS}`,
      // A replica that freezes must not keep the lock.
      `SET LOCAL idle_in_transaction_session_timeout = ${TIMEOUT_MS}`,
      ...setup,
    ];
    return this.#pool.use(async (client) => {
      await client.query(begin.join(";"));
      const result = await work(
        async (text, ...values) => (await client.query({ text: numbered(text), values, types })).rows,
      );
      await client.query("COMMIT");
      return result;
    });
  }
}
