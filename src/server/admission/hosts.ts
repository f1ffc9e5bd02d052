import { BlockList, isIP } from "node:net";
import { hostname } from "node:os";
import { quote } from "../../domain/errors.js";
import type { Settings } from "../settings.js";
import { denied } from "../transport/errors.js";

const loopback = new BlockList();
loopback.addSubnet("127.0.0.0", 8, "ipv4");
loopback.addAddress("::1", "ipv6");

export function isLoopback(host: string): boolean {
  const address = host.replace(/^\[(.*)\]$/, "$1");
  const family = isIP(address);
  return family === 0 ? address === "localhost" : loopback.check(address, family === 4 ? "ipv4" : "ipv6");
}

/** The name in a Host header, or undefined if that is malformed. */
export const hostOf = (authority: string): string | undefined =>
  /^([\w.~%-]+|\[[\da-f:.]+\])(?::\d{0,5})?$/i.exec(authority)?.[1]?.toLowerCase();

/** A browser leaves out a default port, and writes a name in punycode. */
const asBrowsersSend = (origin: string): string =>
  /^https?:/i.test(origin) && URL.canParse(origin) ? new URL(origin).origin : origin;

/**
 * With auth off, only the listening address keeps strangers out. A web page could get round that with a
 * cross-origin request or by DNS rebinding, so unknown origins and host names are refused.
 */
export class HostGuard {
  readonly #authIsOn: boolean;
  readonly #onLoopback: boolean;
  readonly #names: Set<string>;
  readonly #proxies: Set<string>;
  readonly #origins: Set<string>;
  #lastAccepted: string | undefined;

  constructor({ auth, host, allowedHosts, corsOrigins }: Settings) {
    const lowerCase = (names: readonly string[]) => new Set(names.map((name) => name.toLowerCase()));
    this.#authIsOn = auth;
    this.#onLoopback = isLoopback(host);
    this.#proxies = lowerCase(allowedHosts);
    this.#names = lowerCase([host, ...allowedHosts, ...(this.#onLoopback ? [] : [hostname()])]);
    this.#origins = lowerCase(corsOrigins.map(asBrowsersSend));
  }

  allowsCors(origin: string): boolean {
    return this.#origins.has(origin) || this.#origins.has("*");
  }

  check(authority: string, origin: string | undefined): void {
    if (this.#authIsOn) return;
    if (authority !== this.#lastAccepted && !this.#isOwn(hostOf(authority) ?? "")) {
      throw denied(`the host ${quote(authority)} is not this server's; add it with --allowed-host`);
    }
    this.#lastAccepted = authority;
    if (origin === undefined || this.allowsCors(origin)) return;
    const originAuthority = /^https?:\/\/(.*)$/.exec(origin)?.[1] ?? "";
    if (originAuthority === authority.toLowerCase() || this.#proxies.has(originAuthority)) return;
    throw denied(`pages of ${quote(origin)} may not call this server; add it with --cors-origin`);
  }

  #isOwn(host: string): boolean {
    if (this.#names.has(host) || this.#names.has("*") || isLoopback(host)) return true;
    // Behind a port mapping the server cannot know its addresses, and only a name can be rebound.
    return !this.#onLoopback && (isIP(host) !== 0 || host.startsWith("["));
  }
}
