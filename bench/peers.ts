import { execSync } from "node:child_process";
import { existsSync } from "node:fs";
import { projectRoot } from "../test/support/process.js";
import { sql, storeKind } from "../test/support/stores.js";
import type { Relay } from "./relay.js";
import { progress } from "./report.js";
import type { Subject } from "./subject.js";
import { plainTable } from "./subjects/table.js";

type Open = (connectionString: string, schema: string) => Promise<Subject>;

export const TABLE = "Plain PostgreSQL table";

/** The peers' packages are their own, installed on first use, so their modules are loaded by name. */
export function importPeer<Module>(name: string): Promise<Module> {
  const cwd = `${projectRoot}bench/peers`;
  if (!existsSync(`${cwd}/node_modules`)) {
    progress("installing the peers");
    execSync("npm ci --ignore-scripts --no-audit --no-fund --loglevel=error", {
      cwd,
      stdio: ["ignore", 2, 2],
    });
  }
  return import(`./peers/${name}.js`);
}

const installed =
  (name: string): Open =>
  async (...place) =>
    (await importPeer<{ open: Open }>(name)).open(...place);

export const ON_POSTGRES: Record<string, Open> = {
  [TABLE]: plainTable,
  Mastra: installed("mastra"),
  LangGraph: installed("langgraph"),
};

export const durableStreams = (): Promise<Subject> => installed("durable-streams")("", "");

export const durableStreamsRelay = async (): Promise<Relay> =>
  (await importPeer<{ relay(): Promise<Relay> }>("durable-streams")).relay();

export async function schemaBytes(url: string): Promise<number> {
  const schema = new URL(url).searchParams.get("schema");
  const size = `SELECT sum(pg_total_relation_size(oid)) AS bytes FROM pg_class WHERE relkind = 'r' AND relnamespace = '${schema}'::regnamespace`;
  return Number((await sql(url, size))[0].bytes);
}

/** A peer in a schema of its own, which goes when it is closed. */
export async function inFreshSchema(open: Open): Promise<Subject & { url: string }> {
  const { url, destroy } = await storeKind("postgres").create();
  const subject = await open(url, new URL(url).searchParams.get("schema") ?? "");
  return { ...subject, url, close: () => subject.close().then(destroy) };
}
