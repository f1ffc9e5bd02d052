import pg from "pg";
import { withDeadline } from "../driver.js";
import type { Subscription } from "../hints.js";

const POOL_SIZE = 8;
const LOCK_NOT_AVAILABLE = "55P03";
const READ_ONLY_TRANSACTION = "25006";
/** False on a standby too. */
const IS_WRITABLE = "current_setting('transaction_read_only') = 'off'";

/** For `error` events: a lost connection also fails its query, and is reported there. */
const ignore = (): void => {};

export const turnedReadOnly = (): Error => new Error("the database has turned read-only, or is a standby");

/** A standby, or a former primary that was made read-only, would serve stale and deleted data. */
async function checkPrimary(client: pg.ClientBase): Promise<void> {
  const { rows } = await client.query(`SELECT pg_is_in_recovery() AS standby, ${IS_WRITABLE} AS writable`);
  if (rows[0].standby) throw new Error("the database is a standby; name the primary");
  if (!rows[0].writable) throw new Error("the database is read-only; name a primary that accepts writes");
}

/** A pool of connections to a writable primary, in which every operation has a timeout. */
export class Database {
  /**
   * The WHERE clause of every read, which PostgreSQL evaluates once, before the read. It yields no rows on a
   * read-only server. It also makes the server stop waiting for a lock before the client does: a server process
   * that waits does not notice a closed socket, so each client timeout would leave one more behind. Session
   * settings would not do, because a pooler shares sessions and may switch servers under an open connection.
   */
  readonly readGuard: string;
  readonly #config: pg.ClientConfig;
  readonly #pool: pg.Pool;
  readonly #timeoutMs: number;
  /** Counts the failures after which every older connection is suspect: it may be dead, or to a former primary. */
  #failures = 0;
  /** The value of `#failures` when each connection was first used. */
  readonly #openedAt = new WeakMap<pg.PoolClient, number>();

  constructor(url: URL, timeoutMs: number) {
    this.#timeoutMs = timeoutMs;
    const limitLockWait = `set_config('lock_timeout', '${Math.ceil(timeoutMs * 0.8)}', true) <> ''`;
    this.readGuard = `WHERE (SELECT ${limitLockWait} AND ${IS_WRITABLE})`;
    this.#config = {
      connectionString: url.href,
      connectionTimeoutMillis: timeoutMs,
      fallback_application_name: "turnstore",
      keepAlive: true,
    };
    this.#pool = new pg.Pool({ ...this.#config, max: POOL_SIZE, idleTimeoutMillis: 60_000 });
    this.#pool.on("error", ignore).on("connect", (client) => client.on("error", ignore));
  }

  async use<Result>(work: (client: pg.PoolClient) => Promise<Result>): Promise<Result> {
    const client = await this.#pool.connect();
    const openedAt = this.#openedAt.get(client);
    if (openedAt !== undefined && openedAt !== this.#failures) {
      client.release(true);
      return this.use(work);
    }
    this.#openedAt.set(client, this.#failures);
    try {
      const working = openedAt === undefined ? checkPrimary(client).then(() => work(client)) : work(client);
      const result = await withDeadline(working, this.#timeoutMs);
      client.release();
      return result;
    } catch (error) {
      const code = error instanceof pg.DatabaseError ? error.code : undefined;
      // After most errors the connection may be mid-query or mid-transaction, so it is closed.
      client.release(code !== LOCK_NOT_AVAILABLE);
      if (code === undefined || code === READ_ONLY_TRANSACTION) this.#failures++;
      throw error;
    }
  }

  /** The one value that a query returns. If it has `readGuard`, no row means a read-only server. */
  value<Value>(text: string, values: unknown[] = []): Promise<Value> {
    return this.use(async (client) => {
      const [row] = (await client.query<[Value]>({ text, values, rowMode: "array" })).rows;
      if (!row) throw turnedReadOnly();
      return row[0];
    });
  }

  /** Listens on a connection of its own. */
  subscribe(channel: string, onHint: (message: string) => void): Subscription {
    const client = new pg.Client(this.#config);
    client.on("error", ignore).on("notification", ({ payload }) => onHint(payload ?? ""));
    const close = () => void client.end().catch(ignore);
    // Listening again changes nothing, so it also serves as the heartbeat.
    const listen = () =>
      withDeadline(
        checkPrimary(client).then(() => client.query(`LISTEN "${channel}"`)),
        this.#timeoutMs,
      );
    return { start: () => client.connect().then(listen), ping: listen, close };
  }

  close(): Promise<void> {
    return this.#pool.end();
  }
}
