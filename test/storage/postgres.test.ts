import { writeFile } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import { describe, expect, onTestFinished, test } from "vitest";
import { openStore, StorageFullError } from "../../src/storage/index.js";
import { selfSigned } from "../server/auth/certificate.js";
import {
  canStartServers,
  createFolder,
  sql,
  startPrivateServer,
  storeKind,
  uniqueName,
} from "../support/stores.js";
import { bytes, create, creation, eventually, everything, hintsBetween, open } from "./helpers.js";

const schemaOf = (url: string) => new URL(url).searchParams.get("schema");
const keys = Array.from("01234567", (shard) => `${shard}:head`);

/** Makes the insertion of one key fail with an SQLSTATE, the first `times` times. */
function failInserts(url: string, key: string, state: string, times = 1000) {
  const schema = schemaOf(url);
  return sql(
    url,
    `CREATE SEQUENCE ${schema}.failures;
     CREATE FUNCTION ${schema}.fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
       IF nextval('${schema}.failures') <= ${times} THEN RAISE SQLSTATE '${state}'; END IF; RETURN new; END $$;
     CREATE TRIGGER fail BEFORE INSERT ON ${schema}.records FOR EACH ROW WHEN (new.key = '${key}')
       EXECUTE FUNCTION ${schema}.fail()`,
  );
}

describe.skipIf(!storeKind("postgres").available)("PostgreSQL", () => {
  test("replicas that start together make one schema, which other schemas do not see", async () => {
    const url = await create("postgres");
    const replicas = await Promise.all(keys.map(() => open(url)));
    const results = await Promise.all(replicas.map(({ backend }) => backend.commit(creation("0:head"))));
    expect(results.filter(Boolean)).toHaveLength(1);
    expect(await (await open(await create("postgres"))).keyv.get("0:head")).toBeUndefined();
  });

  test("concurrent commits share a transaction", async () => {
    const url = await create("postgres");
    const { backend } = await open(url);
    await Promise.all(keys.map((key) => backend.commit(creation(key))));
    const transactions = await sql(
      url,
      `SELECT count(*)::int FROM ${schemaOf(url)}.records GROUP BY xmin::text`,
    );
    expect(transactions).toEqual([{ count: keys.length }]);
  });

  test.each([
    ["a full disk", "53100", StorageFullError],
    ["any other refusal", "22000", Error],
  ])("%s fails one commit and not its neighbours", async (_, state, kind) => {
    const url = await create("postgres");
    const { backend } = await open(url);
    await failInserts(url, "3:head", state);
    const results = await Promise.all(
      keys.map((key) => backend.commit(creation(key)).catch((error) => error)),
    );
    expect(results).toEqual(keys.map((key) => (key === "3:head" ? expect.any(kind) : true)));
    expect(results[3] instanceof StorageFullError).toBe(kind === StorageFullError);
    expect(await backend.scan(everything)).toEqual(keys.toSpliced(3, 1));
  });

  test("tries again after a deadlock", async () => {
    const url = await create("postgres");
    const { backend } = await open(url);
    await failInserts(url, "0:head", "40P01", 2);
    expect(await backend.commit(creation("0:head"))).toBe(true);
  });

  test("refuses a key with a space, and still answers the reads beside it", async () => {
    const { keyv, backend } = await open(await create("postgres"));
    await backend.commit(creation("0:a"));
    const [bad, good] = await Promise.allSettled([keyv.get("0:x 0:y"), keyv.get("0:a")]);
    expect([bad.status, good]).toEqual(["rejected", { status: "fulfilled", value: bytes("0:a") }]);
  });

  test("serves a role that may not create, once the schema is there", async () => {
    const url = await create("postgres");
    const [role, schema] = [uniqueName(), schemaOf(url)];
    await sql(url, `CREATE ROLE ${role} LOGIN PASSWORD 'test'`);
    onTestFinished(async () => void (await sql(url, `DROP OWNED BY ${role}; DROP ROLE ${role}`)));
    const limited = Object.assign(new URL(url), { username: role, password: "test" }).href;
    await expect(openStore(limited)).rejects.toThrow("permission denied");
    await open(url);
    await sql(
      url,
      `GRANT USAGE ON SCHEMA ${schema} TO ${role};
       GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA ${schema} TO ${role}`,
    );
    expect(await (await open(limited)).backend.commit(creation("0:a"))).toBe(true);
  });

  test("says whether commits are flushed", async () => {
    const url = await create("postgres");
    expect((await open(url)).backend.description).toMatch(/on disk before it is acknowledged$/);
    const lax = await open(`${url}&options=${encodeURIComponent("-c synchronous_commit=off")}`);
    expect(lax.backend.description).toContain("can lose acknowledged writes");
  });

  test.skipIf(!storeKind("pgbouncer").available)(
    "behind PgBouncer, listens only through a direct URL",
    async () => {
      const url = await create("pgbouncer");
      const pooled = await open(url);
      expect(pooled.backend.description).toContain("polling");
      const direct = await open(`${url}&direct=${encodeURIComponent(process.env.TEST_POSTGRES_URL ?? "")}`);
      await hintsBetween(pooled, direct)("0:head");
    },
  );
});

for (const kind of ["postgres", "pgbouncer"]) {
  test.skipIf(!storeKind(kind).available)(
    `${kind}: reads that time out on a lock leave no connections behind`,
    async () => {
      const url = await create(kind);
      const { keyv, backend } = await eventually(() => open(url, { timeoutMs: 500 }));
      const locker = new pg.Client(process.env.TEST_POSTGRES_URL);
      await locker.connect();
      onTestFinished(() => locker.end());
      const tables = ["records", "entries"].map((table) => `${schemaOf(url)}.${table}`);
      await locker.query(`BEGIN; LOCK ${tables}`);

      const waiting = `SELECT DISTINCT pid FROM pg_locks
      WHERE NOT granted AND relation IN (${tables.map((table) => `'${table}'::regclass`)})`;
      let most = 0;
      for (let round = 0; round < 4; round++) {
        const calls = keys.flatMap((key) => [keyv.get(key), backend.scan(everything)]);
        const outcomes = Promise.allSettled(calls);
        for (
          let running = true;
          running;
          running = await Promise.race([outcomes.then(() => false), sleep(20, true)])
        )
          most = Math.max(most, (await locker.query(waiting)).rows.length);
        expect((await outcomes).filter(({ status }) => status === "fulfilled")).toEqual([]);
      }
      expect(most).toBeGreaterThan(0);
      expect(most).toBeLessThanOrEqual(8);

      await locker.query("ROLLBACK");
      // A commit that timed out may have landed, so each attempt has a key of its own.
      let attempts = 0;
      expect(await eventually(() => backend.commit(creation(`f:after-${attempts++}`)))).toBe(true);
    },
  );
}

test.skipIf(!canStartServers())(
  "a self-signed certificate is refused with two ways out, and both work",
  async () => {
    const [server, folder] = await Promise.all([startPrivateServer("postgres"), createFolder()]);
    onTestFinished(() => server.destroy().then(folder.destroy));
    const { cert, key } = selfSigned();
    await writeFile(`${folder.url}/root.crt`, cert);
    // The server writes its own files, so that it owns them. It wants its key private.
    for (const [file, pem] of Object.entries({ "server.crt": cert, "server.key": key })) {
      const lines = `SELECT unnest(string_to_array('${pem}', E'\\n'))`;
      await sql(server.url, `COPY (${lines}) TO PROGRAM 'umask 077; cat >${file}'`);
    }
    await sql(server.url, "ALTER SYSTEM SET ssl = on");
    await server.restart();

    await expect(openStore(`${server.url}?sslmode=require`)).rejects.toThrow(
      /self.signed certificate.*sslrootcert=.*sslmode=no-verify/,
    );
    await open(`${server.url}?sslmode=require&sslrootcert=${folder.url}/root.crt`);
    await open(`${server.url}?sslmode=no-verify`);
  },
);
