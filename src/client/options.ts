import type { Transport } from "@connectrpc/connect";
import { invalid } from "./errors.js";

export interface TurnstoreOptions {
  /** The server. Default `http://127.0.0.1:7420`. */
  url?: string;
  /** An API key or a JWT. A function is asked before each attempt, and once more if its token is refused. */
  token?: string | (() => string | Promise<string>);
  /** Sent with every call. */
  headers?: Record<string, string>;
  /** A Connect transport to use instead of `url`. */
  transport?: Transport;
  /** How long a call is tried again after its first transient failure. Default 10,000; 0 for never. */
  retryMs?: number;
  /** The size of the cache of chains and contexts. Default 32 MiB; 0 for none. */
  cacheBytes?: number;
}

export interface CallOptions {
  /** Gives the call up. A write may have been applied all the same. */
  signal?: AbortSignal;
  /** The time for the whole call, retries included. Default: no limit. */
  timeoutMs?: number;
  /** Instead of the client's `retryMs`. */
  retryMs?: number;
  /** Added to the client's. */
  headers?: Record<string, string>;
}

/** Refuses a misspelt option, which would otherwise do nothing. */
export function checkKeys<T extends object>(options: T, known: readonly (keyof T & string)[]): void {
  if (typeof options !== "object" || options === null) {
    throw invalid("options", `expected an object with any of ${known.join(", ")}`);
  }
  const stray = Object.keys(options).find((key) => !(known as readonly string[]).includes(key));
  if (stray !== undefined) throw invalid(stray, `is not an option here. The options are ${known.join(", ")}`);
}

export function checkId(id: unknown, name: string): void {
  if (typeof id !== "string" || id === "")
    throw invalid(name, "is required. Give a string that is not empty");
}

export function checkOptions(options: TurnstoreOptions): void {
  checkKeys(options, ["url", "token", "headers", "transport", "retryMs", "cacheBytes"]);
  for (const name of ["retryMs", "cacheBytes"] as const) {
    if (!((options[name] ?? 0) >= 0)) throw invalid(name, "expected a number, 0 or more");
  }
}

export function serverUrl(url = "http://127.0.0.1:7420"): URL {
  const page = globalThis.location?.href;
  const parsed = URL.canParse(url, page) ? new URL(url, page) : undefined;
  if (parsed?.username || parsed?.password) throw invalid("url", "holds a credential. Pass it as `token`");
  if (parsed?.protocol === "http:" || parsed?.protocol === "https:") return parsed;
  throw invalid("url", `expected one like http://127.0.0.1:7420, got ${JSON.stringify(url)}`);
}

/** The URL that a method's path is added to. */
export function baseOf(url: URL): string {
  return url.origin + url.pathname.replace(/\/$/, "");
}
