import type { Capability, Commit } from "./backend.js";
import { sameRevision } from "./envelope.js";

/** What only a database server has. Without it, hints go nowhere and the clock is this process's. */
export type ServerCapability = Pick<Capability, "notify" | "listen" | "now">;

/** What each built-in database supplies. `DriverAdapter` makes a keyv adapter of it. */
export interface Driver extends Omit<Capability, keyof ServerCapability>, Partial<ServerCapability> {
  /** One result for each key, in order. Each has its own buffer, so that caching one retains nothing else. */
  read(keys: readonly string[]): Promise<(Uint8Array | undefined)[]>;
  disconnect(): Promise<void>;
}

export interface StoreOptions {
  /** Serve from a Redis whose `maxmemory-policy` may evict records. */
  readonly allowEviction?: boolean;
  /** How long a store across the network has to answer before the call fails. 5,000 by default. */
  readonly timeoutMs?: number;
}

/** Whether a commit's guards and `absent` keys hold for the records that `read` sees. */
export function guardsHold(commit: Commit, read: (key: string) => Uint8Array | undefined): boolean {
  return (
    commit.guards.every(({ key, revision }) => sameRevision(read(key), revision)) &&
    commit.absent.every((key) => read(key) === undefined)
  );
}

/** An error as one line. Node reports a host with several addresses as an AggregateError with no message. */
export function reasonOf(error: unknown): string {
  if (error instanceof AggregateError && !error.message) return reasonOf(error.errors[0]);
  const text = error instanceof Error ? error.message || error.name : String(error);
  return text.replace(/\s*\n[\s\S]*/, "").replace(/(:\/\/[^\s:/@]*:)\S*@/g, "$1***@");
}

/** Rejects if `work` has not settled in time. The work itself goes on. */
export function withDeadline<Result>(work: Promise<Result>, timeoutMs: number): Promise<Result> {
  return new Promise((resolve, reject) => {
    // setImmediate lets a response that arrived while the event loop was blocked be read first.
    const expire = () => setImmediate(() => reject(new Error(`The store did not answer in ${timeoutMs} ms`)));
    const timer = setTimeout(expire, timeoutMs);
    work.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}

/** Node's own error for a bad URL carries the text, password and all. */
export function parseUrl(text: string, what: string): URL {
  if (URL.canParse(text)) return new URL(text);
  throw new Error(`The ${what} URL is malformed: check its port, and percent-encode its password`);
}
