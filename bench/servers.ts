import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { createTurnstore, type Turnstore } from "turnstore/node";
import { projectRoot } from "../test/support/process.js";
import { storeKind, type TestStore } from "../test/support/stores.js";

export interface Settings {
  /** How long each measurement of a rate lasts. */
  readonly seconds: number;
  /** The kinds of store that are there to be measured. */
  readonly stores: readonly string[];
  /** Divides the size of what is stored, for a quick look. */
  readonly shrink: number;
  /** Given to the servers of the speed, agent and replies tables. */
  readonly flags: readonly string[];
  readonly chart?: string | undefined;
  readonly keep?: string | undefined;
  readonly only?: string | undefined;
}

const children = new Set<ChildProcess>();
process.once("exit", () => {
  for (const child of children) child.kill("SIGKILL");
});

export interface Started {
  readonly urls: string[];
  /** Resident memory that no file backs. A mapped database is page cache, which the system takes back. */
  anonymousBytes(): number;
  /** The CPU time of all its threads so far. */
  cpuMicroseconds(): number;
  setPaused(paused: boolean): void;
  stop(): Promise<void>;
}

/** Runs Node, and waits until it has printed so many addresses. */
export async function startNode(args: readonly string[], addresses: number): Promise<Started> {
  const child = spawn(process.execPath, args, { cwd: projectRoot, stdio: ["ignore", "pipe", "inherit"] });
  const exited = once(child, "exit");
  children.add(child);
  const urls: string[] = [];
  for await (const line of createInterface(child.stdout)) {
    urls.push(...(line.match(/http:\/\/\S+$/) ?? []));
    if (urls.length === addresses) break;
  }
  if (urls.length < addresses) throw new Error(`node ${args.join(" ")} did not start`);
  child.stdout.resume();
  return {
    urls,
    anonymousBytes: () =>
      1024 * Number(/RssAnon:\s*(\d+)/.exec(readFileSync(`/proc/${child.pid}/status`, "utf8"))?.[1]),
    cpuMicroseconds() {
      // User and system time, in hundredths of a second.
      const [user, system] = readFileSync(`/proc/${child.pid}/stat`, "utf8").split(" ").slice(13);
      return 10_000 * (Number(user) + Number(system));
    },
    setPaused: (paused) => void child.kill(paused ? "SIGSTOP" : "SIGCONT"),
    async stop() {
      child.kill("SIGTERM");
      await exited;
      children.delete(child);
    },
  };
}

/** The most anonymous memory that a server has during some work, sampled at an interval and at the end. */
export async function peakBytes(
  server: Started,
  everyMs: number,
  work: () => Promise<unknown>,
): Promise<number> {
  let peak = 0;
  const sampler = setInterval(() => {
    peak = Math.max(peak, server.anonymousBytes());
  }, everyMs);
  await work().finally(() => clearInterval(sampler));
  return Math.max(peak, server.anonymousBytes());
}

export interface Server extends Started {
  readonly url: string;
  readonly grpcUrl: string;
  /** On the gRPC port, with no cache of its own, so that every read reaches the server whole. */
  readonly client: Turnstore;
}

/** The built server in a process of its own. */
export async function serve(store: string, ...flags: string[]): Promise<Server> {
  const ports = ["--port", "0", "--grpc-port", "0", "--log-level", "warn"];
  const started = await startNode(["dist/src/cli/main.js", "serve", "--store", store, ...ports, ...flags], 2);
  const [url = "", grpcUrl = ""] = started.urls;
  const client = createTurnstore({ url: grpcUrl, cacheBytes: 0 });
  return { ...started, url, grpcUrl, client, stop: () => client.close().then(started.stop) };
}

export async function using<Result>(
  server: Promise<Server>,
  work: (server: Server) => Promise<Result>,
): Promise<Result> {
  const started = await server;
  return work(started).finally(started.stop);
}

/** A fresh store or, given a name, the folder or PostgreSQL schema of that name, which outlasts the run. */
export async function storeFor(kind: string, name: string | undefined): Promise<TestStore> {
  if (!name) return storeKind(kind).create();
  if (kind === "redis") throw new Error("--keep takes --stores folder,postgres");
  const url = kind === "folder" ? join(tmpdir(), name) : `${process.env.TEST_POSTGRES_URL}?schema=${name}`;
  return { url, destroy: async () => {} };
}

/** Runs `work` with a server on a fresh store. */
export async function withServer<Result>(
  kind: string,
  flags: readonly string[],
  work: (server: Server, store: TestStore) => Promise<Result>,
): Promise<Result> {
  const store = await storeKind(kind).create();
  return using(serve(store.url, ...flags), (server) => work(server, store)).finally(store.destroy);
}

export type StoreServer = Server & { readonly kind: string };

/** Runs `work` with a server on each kind of store. */
export function withServers(
  { stores: [kind, ...others], flags }: Pick<Settings, "stores" | "flags">,
  work: (servers: StoreServer[]) => Promise<void>,
): Promise<void> {
  if (!kind) return work([]);
  return withServer(kind, flags, (server) =>
    withServers({ stores: others, flags }, (servers) => work([{ ...server, kind }, ...servers])),
  );
}
