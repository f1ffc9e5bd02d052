import type { Keyv, KeyvStoreAdapter } from "keyv";
import { createEngine } from "../engine/index.js";
import { KeyStore } from "../engine/keys/key-store.js";
import { defaultSearchTarget } from "../engine/search/target.js";
import type { Engine } from "../engine/types.js";
import { backendOf, isKeyv } from "../storage/backend-of.js";
import { openStore } from "../storage/index.js";
import { Gateway } from "./admission/gateway.js";
import { Authenticator } from "./auth/authenticator.js";
import { Health } from "./operations/health.js";
import { createLog, type Log } from "./operations/log.js";
import { Metrics } from "./operations/metrics.js";
import { wantsTraces } from "./operations/otel-variables.js";
import { httpRoutes, type Parts, rpcEndpoints } from "./routes.js";
import { resolveSettings, type Settings } from "./settings.js";
import type { Endpoint } from "./transport/endpoint.js";
import type { HttpRoute } from "./transport/http-route.js";

/** Each flag of `turnstore serve` under its name in code, and the options that have no flag. */
export interface ServerOptions extends Partial<Omit<Settings, "store">> {
  /** A folder, a URL or a keyv adapter, which the server closes; or a Keyv, which it leaves open. */
  readonly store?: string | Keyv | KeyvStoreAdapter;
  /** Unix milliseconds, for everything but credentials. Default: the store's clock. */
  readonly clock?: () => number;
  /** Takes the log's lines. Default: JSON on standard error. */
  readonly log?: Log;
  /** The folder of files to serve at `/`. Default: the package's inspector. */
  readonly inspectorDir?: string;
}

/** A server without its ports. */
export interface App extends Parts {
  readonly endpoints: readonly Endpoint[];
  readonly httpRoutes: readonly HttpRoute[];
  /** Ends the calls, then closes the engine and the store. */
  close(): Promise<void>;
}

export function settingsOf({ store, clock, log, inspectorDir, ...settings }: ServerOptions): Settings {
  return resolveSettings(typeof store === "string" ? { ...settings, store } : settings);
}

export async function openApp(options: ServerOptions): Promise<App> {
  const { inspectorDir } = options;
  const settings = settingsOf(options);
  const log = createLog(settings.logLevel, options.log);
  if (settings.jwtIssuer && !settings.jwtDefaultRole)
    log(
      "warn",
      "a JWT that grants no turnstore role may write; set --jwt-default-role to none, read or write",
    );
  const { allowEviction, storeTimeoutMs: timeoutMs } = settings;
  const bucket = settings.attachments
    ? (await import("../storage/s3.js")).openS3(settings.attachments)
    : undefined;
  const keyv = await openStore(options.store ?? settings.store, { allowEviction, timeoutMs });
  const closers: (() => unknown)[] = isKeyv(options.store) ? [] : [() => keyv.disconnect()];
  const closeAll = async () => {
    for (const close of closers.toReversed()) await close();
  };
  try {
    const backend = backendOf(keyv);
    const metrics = new Metrics();
    const keys = new KeyStore(keyv);
    const verifyJwt = settings.jwtIssuer
      ? await (await import("./auth/jwt.js")).jwtVerifier(settings)
      : undefined;
    const tracing = wantsTraces(log)
      ? await (await import("./operations/tracing.js")).Tracing.open(log)
      : undefined;
    closers.push(() => tracing?.close());
    const authenticator = new Authenticator(settings, keys, verifyJwt);
    const gateway = new Gateway(settings, authenticator, metrics, log, tracing);
    closers.push(
      keys.onRevoke(() => {
        authenticator.clearCache();
        gateway.recheckCalls();
      }),
    );
    let engine: Engine | undefined;
    closers.push(
      () => engine?.close(),
      () => gateway.close(),
    );
    engine = await createEngine(keyv, {
      ...settings,
      search: settings.search ?? defaultSearchTarget(options.store ?? settings.store),
      log,
      bucket,
      clock: options.clock,
      backpressure: () => gateway.responseBudget.drained(),
      onError: (error) => gateway.report(error),
      onCommit(outcome, seconds) {
        metrics.commitSeconds.observe({ outcome }, seconds);
        tracing?.commit(outcome, seconds);
      },
      causes: tracing?.causes,
    });
    const health = new Health(backend, log);
    const parts = { addresses: {}, engine, backend, keys, settings, log, gateway, health, inspectorDir };
    let closed: Promise<void> | undefined;
    return {
      ...parts,
      endpoints: rpcEndpoints(parts),
      httpRoutes: httpRoutes(parts),
      close: () => (closed ??= closeAll()),
    };
  } catch (error) {
    await closeAll();
    throw error;
  }
}
