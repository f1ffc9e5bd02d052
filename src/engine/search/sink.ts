import type { ChangeSink, Held } from "../events/consumer.js";
import type { Services } from "../services.js";
import { RecordCache } from "../tree/cache.js";
import { tables } from "./database/database.js";
import type { ManagedDatabase } from "./database/managed.js";
import { IndexWriter, UNFINISHED } from "./database/writer.js";
import { stepTogether } from "./steps.js";

const { positions, conversations, spans } = tables;

/** A transaction takes no further conversation after this long, since searches may be waiting for it. */
const TRANSACTION_MS = 50;
const STEPS_AT_ONCE = 32;
const CACHE_BYTES = 1024 * 1024;

/** The search index as the consumer of changes sees it. */
export class IndexSink implements ChangeSink {
  /** Texts that it has read and indexed. */
  indexedTexts = 0;
  /** With a cache of its own, so that a rebuild does not evict what callers are reading. */
  readonly #services: Services;

  constructor(
    services: Services,
    readonly database: ManagedDatabase,
  ) {
    this.#services = { ...services, cache: new RecordCache(CACHE_BYTES) };
  }

  async position(tenant: string): Promise<number> {
    const [row] = await this.database.read((sql) =>
      sql<{ changed_ms: number }>(`SELECT changed_ms FROM ${positions} WHERE tenant = ?`, tenant),
    );
    if (row) return row.changed_ms;
    await this.database.write((sql) =>
      sql(`INSERT INTO ${positions} VALUES (?, 0) ON CONFLICT DO NOTHING`, tenant),
    );
    return 0;
  }

  async advance(tenant: string, from: number, to: number): Promise<void> {
    await this.database.write((sql) =>
      sql(`UPDATE ${positions} SET changed_ms = ? WHERE tenant = ? AND changed_ms = ?`, to, tenant, from),
    );
  }

  lookUp(tenant: string, ids: string[]): Promise<Held[]> {
    return this.database.read((sql) =>
      sql<Held>(
        `SELECT name AS id, stamp FROM ${conversations}
          WHERE tenant = ? AND name ${this.database.dialect.oneOf("text")}`,
        ...[tenant, JSON.stringify(ids)],
      ),
    );
  }

  list(tenant: string, afterStamp: string, limit: number): Promise<Held[]> {
    return this.database.read((sql) =>
      sql<Held>(
        `SELECT name AS id, stamp FROM ${conversations} WHERE tenant = ? AND stamp > ? ORDER BY stamp LIMIT ?`,
        ...[tenant, afterStamp, limit],
      ),
    );
  }

  async tenants(): Promise<string[]> {
    const rows = await this.database.read((sql) =>
      sql<{ tenant: string }>(`SELECT tenant FROM ${positions}`),
    );
    return rows.map(({ tenant }) => tenant);
  }

  /** The store is read inside the transaction, so that replicas which share the index never put back older text. */
  apply(tenant: string, ids: string[]): Promise<string[]> {
    return this.database.write(async (sql) => {
      const index = new IndexWriter(sql, this.database.dialect, tenant);
      const deadline = performance.now() + TRANSACTION_MS;
      const left = [...ids];
      do left.push(...(await stepTogether(this.#services, index, left.splice(0, STEPS_AT_ONCE))));
      while (left.length > 0 && performance.now() < deadline);
      this.indexedTexts += await index.flush();
      return left;
    });
  }

  /** Has each of a tenant's conversations indexed anew when its turn comes. Until then it can still be found. */
  async invalidate(tenant: string): Promise<void> {
    await this.database.write(async (sql) => {
      await sql(
        `UPDATE ${conversations} SET tree = '', stamp = stamp || ? WHERE tenant = ?`,
        UNFINISHED,
        tenant,
      );
      await sql(
        `UPDATE ${spans} SET inherited = 0
          WHERE inherited = 1 AND conversation IN (SELECT id FROM ${conversations} WHERE tenant = ?)`,
        tenant,
      );
      await sql(`DELETE FROM ${positions} WHERE tenant = ?`, tenant);
    });
  }

  /** What is fully indexed, of one tenant or of all. */
  async totals(tenant = ""): Promise<{ conversations: number; messages: number } | undefined> {
    const [totals] = await this.database.read((sql) =>
      sql<{ conversations: number; messages: number }>(
        `SELECT count(*) AS conversations, CAST(coalesce(sum(indexed), 0) AS bigint) AS messages
          FROM ${conversations} WHERE ? IN ('', tenant) AND stamp NOT LIKE ?`,
        ...[tenant, `%${UNFINISHED}`],
      ),
    );
    return totals;
  }
}
