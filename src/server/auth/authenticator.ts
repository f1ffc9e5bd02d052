import { timingSafeEqual } from "node:crypto";
import { LRUCache } from "lru-cache";
import { KeyRole } from "../../common/api.js";
import { microsOf } from "../../domain/time.js";
import { digestOf, type KeyStore, TOKEN_PREFIX } from "../../engine/keys/key-store.js";
import type { Settings } from "../settings.js";
import { unauthenticated } from "../transport/errors.js";
import { anyone, type Credential, operator, type Role, type TokenHolder } from "./access.js";

/** How long a token's check is cached. A revoked key works for at most this long on another replica. */
const CACHE_MS = 1_000;
const CACHE_BYTES = 8 * 1024 * 1024;
const ENTRY_BYTES = 512;

const roles = new Map<KeyRole, Role>([
  [KeyRole.READ, "read"],
  [KeyRole.WRITE, "write"],
  [KeyRole.ADMIN, "admin"],
]);

interface CacheEntry {
  readonly staleAt: number;
  credential: Promise<Credential> | (Credential & TokenHolder);
}

/** Turns `authorization` headers into credentials. */
export class Authenticator {
  readonly #cache = new LRUCache<string, CacheEntry>({
    maxSize: CACHE_BYTES,
    sizeCalculation: (_entry, token) => ENTRY_BYTES + token.length,
  });

  constructor(
    private readonly settings: Settings,
    private readonly keys: KeyStore,
    private readonly verifyJwt: ((token: string) => Promise<TokenHolder>) | undefined,
  ) {}

  /** Throws or rejects as UNAUTHENTICATED. It is synchronous for a token in the cache. */
  authenticate(needed: Role, authorization: string | undefined): Credential | Promise<Credential> {
    const { auth, metricsToken, operatorToken } = this.settings;
    // Metrics cover all tenants, so no tenant's key reads them.
    if (needed === "metrics" && (auth || metricsToken)) {
      const token = bearerToken(authorization);
      if (!isSame(token, metricsToken) && !isSame(token, operatorToken)) {
        throw unauthenticated("/metrics takes the metrics token or the operator token");
      }
    }
    if (needed === "public" || needed === "metrics") return anyone;
    return auth ? this.#credentialOf(bearerToken(authorization)) : operator;
  }

  /** Makes a revocation take effect from the next call. */
  clearCache(): void {
    this.#cache.clear();
  }

  #credentialOf(token: string): Credential | Promise<Credential> {
    const known = this.#cache.get(token);
    if (known && performance.now() < known.staleAt) {
      return known.credential instanceof Promise ? known.credential : unexpired(known.credential);
    }
    const entry: CacheEntry = {
      staleAt: performance.now() + CACHE_MS,
      credential: this.#identify(token).then((holder) => {
        const revocable = token.startsWith(TOKEN_PREFIX);
        const recheck = async () => (revocable ? this.#credentialOf(token) : unexpired(holder));
        entry.credential = { ...holder, recheck };
        return unexpired(entry.credential);
      }),
    };
    this.#cache.set(token, entry);
    return entry.credential;
  }

  async #identify(token: string): Promise<TokenHolder> {
    const expiresAt = Number.POSITIVE_INFINITY;
    if (isSame(token, this.settings.operatorToken)) return { ...operator, expiresAt };
    if (this.verifyJwt && !token.startsWith(TOKEN_PREFIX)) return this.verifyJwt(token);
    const key = await this.keys.verify(token);
    const role = key && roles.get(key.role);
    if (!role) throw unauthenticated("the token is unknown or has been revoked");
    const { tenant, id: label, expireTime } = key;
    return { tenant, role, label, expiresAt: expireTime ? microsOf(expireTime) / 1000 : expiresAt };
  }
}

function bearerToken(authorization: string | undefined): string {
  const token = /^bearer +(\S+)$/i.exec(authorization ?? "")?.[1];
  if (!token) throw unauthenticated("this server needs a credential: send `Authorization: Bearer TOKEN`");
  return token;
}

function unexpired<Held extends TokenHolder>(holder: Held): Held {
  if (Date.now() >= holder.expiresAt) throw unauthenticated("the token has expired; get a new one");
  return holder;
}

const isSame = (token: string, secret: string | undefined): boolean =>
  secret !== undefined && timingSafeEqual(digestOf(token), digestOf(secret));
