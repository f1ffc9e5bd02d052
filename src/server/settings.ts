const KiB = 1024;
const MiB = 1024 * KiB;
const DAY_MS = 86_400_000;

/** How a setting is written on a command line, and which values it takes. */
interface Kind<Value> {
  /** Absent for a switch. */
  readonly placeholder?: string;
  /** Completes "must be …". */
  readonly expected: string;
  /** For invalid text, it returns a value that `accepts` refuses. */
  parse(text: string): unknown;
  accepts(value: unknown): value is Value;
  show(value: Value): string;
}

function quantity(
  placeholder: string,
  expected: string,
  [min, max]: [number, number],
  units: Record<string, number> = { "": 1 },
): Kind<number> {
  return {
    placeholder,
    expected,
    parse(text) {
      const [, amount, unit = ""] = /^(\d+(?:\.\d+)?) ?([a-z]*)$/i.exec(text) ?? [];
      const scale = new Map(Object.entries(units)).get(unit) ?? Number.NaN;
      // In floating point, 1.1h is no whole number of milliseconds.
      return text === "0" ? 0 : scale === 1 ? Number(amount) : Math.round(Number(amount) * scale);
    },
    accepts: (value): value is number =>
      typeof value === "number" && Number.isInteger(value) && value >= min && value <= max,
    show(value) {
      const [unit, size] = Object.entries(units).findLast(([, size]) => value % size === 0) ?? ["", 1];
      return value === 0 ? "0" : `${value / size}${unit}`;
    },
  };
}

const count = (min: number) => quantity("n", `a whole number from ${min}`, [min, Number.MAX_SAFE_INTEGER]);

const port = quantity("port", "a port from 0 to 65535", [0, 65_535]);

const size = (min: number, least: string) =>
  quantity("size", `a size such as 64MiB, from ${least}`, [min, Number.MAX_SAFE_INTEGER], {
    "": 1,
    KiB,
    MiB,
    GiB: 1024 * MiB,
  });

const duration = (minMs: number, maxDays: number) =>
  quantity(
    "time",
    `a time such as 500ms, 30s, 15m, 12h or 1d, from ${minMs}ms to ${maxDays}d`,
    [minMs, maxDays * DAY_MS],
    { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: DAY_MS },
  );

export const lifetime = duration(1, 36_500);

function text(
  placeholder: string,
  expected = "some text",
  pattern: Pick<RegExp, "test"> = /\S/,
): Kind<string> {
  return {
    placeholder,
    expected,
    parse: (value) => value,
    accepts: (value): value is string => typeof value === "string" && pattern.test(value),
    show: (value) => value,
  };
}

const token = text("token", "32 or more printable characters: try `openssl rand -hex 32`", /^[!-~]{32,}$/);

/** A URL, or a word that was meant as a switch. YAML, for one, makes "false" of an unquoted off. */
const NO_FOLDER = /^([\w+.-]{2,}:|\s|(off|on|false|true|no|yes|none|0|1|memory)?$)/i;

function list(item: Kind<string>): Kind<readonly string[]> {
  return {
    ...item,
    parse: (value) => value.split(",").map((entry) => entry.trim()),
    accepts: (value): value is string[] => Array.isArray(value) && value.every(item.accepts),
    show: (value) => value.join(","),
  };
}

const toggle: Kind<boolean> = {
  expected: "true or false",
  parse: (value) => (/^(true|1)$/i.test(value) ? true : /^(false|0)$/i.test(value) ? false : value),
  accepts: (value): value is boolean => typeof value === "boolean",
  show: String,
};

interface Definition<Value = unknown> {
  readonly kind: Kind<Value>;
  readonly help: string;
  readonly fallback: Value;
}

export type Setting = Definition & { readonly flag: string };

function setting<Value>(kind: Kind<Value>, help: string, fallback: Value): Definition<Value>;
function setting<Value>(kind: Kind<Value>, help: string): Definition<Value | undefined>;
function setting(kind: Kind<unknown>, help: string, fallback?: unknown): Definition {
  return { kind, help, fallback };
}

/** Every setting, under its name in code. Flags, variables, `--help` and the manual's table come from here. */
const settingsTable = {
  store: setting(text("url"), "a folder, memory:, postgres://…, redis://… or module:…", "./turnstore-data"),
  search: setting(
    text("where", "off, memory:, a folder or a postgres:// URL", {
      test: (value) => /^(off$|memory:$|postgres(ql)?:\/\/)/.test(value) || !NO_FOLDER.test(value),
    }),
    "the search index: off, memory:, a folder or postgres://…; without it, with a folder or PostgreSQL store, else in memory",
  ),
  attachments: setting(
    text("url", "s3://bucket/prefix", /^s3:\/\/[a-z\d][a-z\d.-]*(\/[\w./-]*)?(\?\S*)?$/),
    "keep the bytes of attachments in s3://bucket/prefix, and not in the store",
  ),
  host: setting(text("address"), "the address to listen on", "127.0.0.1"),
  port: setting(port, "Connect, gRPC, gRPC-Web and the inspector; 0 picks a free port", 7420),
  grpcPort: setting(port, "gRPC alone; 0 picks a free port", 7421),
  publicUrl: setting(
    text("url", "a URL such as https://turnstore.example.com", /^https?:\/\/[^\s?#]+$/),
    "how others reach the main port, for signed URLs; by default, as their caller did",
  ),
  defaultTtlMs: setting(
    lifetime,
    "the ttl of new conversations and sessions that set none; stored ones keep theirs",
  ),
  maxTtlMs: setting(lifetime, "the longest ttl that a write may ask for or leave in place"),
  prices: setting(text("file"), "a JSON file of model prices, which go before the bundled ones"),

  auth: setting(toggle, "require a credential; an operator token or a JWT setting implies it", false),
  operatorToken: setting(token, "the credential that makes any tenant's keys and backups"),
  metricsToken: setting(token, "a credential that reads /metrics and nothing else"),
  jwtJwks: setting(text("url"), "accept users' JWTs signed by these keys: a URL or a file"),
  jwtSecret: setting(
    text("secret", "32 or more characters", /^.{32,}$/s),
    "accept users' JWTs signed with this shared secret",
  ),
  jwtIssuer: setting(text("iss"), "the issuer that a JWT must name"),
  jwtAudience: setting(text("aud"), "the audience that a JWT must name"),
  jwtAudienceClaim: setting(
    text("claim"),
    "the claim that names the audience; without it, aud or, if there is none, client_id or azp",
  ),
  jwtRoleClaim: setting(text("claim"), "the claim that grants a JWT's role; without it, scope or scp"),
  jwtDefaultRole: setting(
    text("role", "none, read, organize or write", /^(none|read|organize|write)$/),
    "none, read, organize or write, for a JWT that grants no role; without it, write",
  ),
  jwtTenantClaim: setting(
    text("claim"),
    'the claim that names a JWT\'s tenant; without it, all users are in "default"',
  ),
  tlsCert: setting(text("file"), "serve TLS on both ports with this PEM certificate chain"),
  tlsKey: setting(text("file"), "the certificate's PEM private key"),
  corsOrigins: setting(
    list(
      text("origin", "origins such as https://app.example.com, or *", /^(\*|[a-z][\w+.-]*:\/\/[^\s/*]+)$/i),
    ),
    "let pages of these origins call the server",
    [],
  ),
  allowedHosts: setting(
    list(text("name", "host names without a port, or *", /^(\*|[\w.-]+|\[[\da-f:.]+\])$/i)),
    "with auth off, also answer to these names, as behind a proxy",
    [],
  ),
  allowUnauthenticated: setting(toggle, "listen beyond loopback with auth off", false),

  rateLimit: setting(count(0), "calls and streamed writes a second for each tenant; 0: any", 0),
  maxCalls: setting(count(1), "unary calls in progress", 10_000),
  maxSubscriptions: setting(count(1), "open subscriptions, watches and exports", 20_000),
  maxWriteStreams: setting(count(1), "open StreamAppend and import calls", 1_000),
  maxUserCalls: setting(count(1), "open calls and streams of one JWT user", 200),
  maxPendingWrites: setting(
    count(1),
    "unanswered writes on a StreamAppend call before it is read no further",
    1_024,
  ),
  maxQueuedBytes: setting(
    size(MiB, "1MiB"),
    "request bytes in hand, and likewise response bytes that readers have not taken",
    128 * MiB,
  ),
  maxReadBytes: setting(size(MiB, "1MiB"), "stored bytes that all reads may hold at once", 64 * MiB),

  cacheBytes: setting(size(KiB, "1KiB"), "the record cache", 32 * MiB),
  sweepIntervalMs: setting(duration(0, 1), "how often the sweeper looks; 0: never", 1_000),
  pollIntervalMs: setting(
    duration(1, 1),
    "how often subscriptions look for changes that no hint announced",
    1_000,
  ),
  heartbeatIntervalMs: setting(duration(1, 1), "a subscription's longest silence", 15_000),
  firstCallTimeoutMs: setting(
    duration(1, 1),
    "how long a new connection may stay open without making a call",
    60_000,
  ),
  storeTimeoutMs: setting(duration(1, 1), "how long PostgreSQL or Redis may take", 5_000),
  allowEviction: setting(toggle, "serve from a Redis whose policy may evict records", false),
  shutdownGraceMs: setting(duration(0, 1), "how long a shutdown waits for callers", 5_000),
  logLevel: setting(
    text("level", "debug, info, warn, error or silent", /^(debug|info|warn|error|silent)$/),
    "debug (a line for each call), info, warn, error or silent",
    "info",
  ),
};

type Table = typeof settingsTable;
export type Settings = { readonly [Name in keyof Table]: Table[Name]["fallback"] };

/** `maxTtlMs` is `--max-ttl`, since its value names a unit. `corsOrigins` is `--cors-origin`, since a list's flag repeats. */
function flagOf(name: string, { fallback }: Definition): string {
  const stem = name.replace(Array.isArray(fallback) ? /s$/ : /Ms$/, "");
  return stem.replace(/[A-Z]/g, "-$&").toLowerCase();
}

export const settingEntries = Object.entries(settingsTable).map(
  ([name, definition]): [keyof Settings, Setting] => [
    name as keyof Settings,
    { ...definition, flag: flagOf(name, definition) },
  ],
);

export const variableOf = ({ flag }: Setting): string =>
  `TURNSTORE_${flag.toUpperCase().replaceAll("-", "_")}`;

/** Reads a flag's or a variable's text. The error leaves the text out, as it may be a secret. */
export function parseAs<Value>(kind: Kind<Value>, source: string, value: string): Value {
  const parsed = kind.parse(value);
  if (!kind.accepts(parsed)) throw new Error(`${source} must be ${kind.expected}`);
  return parsed;
}

/** Fills in the defaults, and refuses values and combinations that cannot work. */
export function resolveSettings(given: Partial<Settings>): Settings {
  // A misspelt option could be the one that turns auth on.
  const stray = Object.keys(given).find((name) => !Object.hasOwn(settingsTable, name));
  if (stray) throw new Error(`${stray} is not an option; they are ${Object.keys(settingsTable).join(", ")}`);
  const settings = Object.fromEntries(
    settingEntries.map(([name, { kind, fallback }]) => {
      const value = given[name];
      if (value !== undefined && !kind.accepts(value)) throw new Error(`${name} must be ${kind.expected}`);
      return [name, value ?? fallback];
    }),
  ) as Settings;
  const { jwtJwks, jwtSecret, jwtIssuer, jwtAudience, defaultTtlMs = 0, maxTtlMs = defaultTtlMs } = settings;
  const jwt = settingEntries.some(([name]) => name.startsWith("jwt") && settings[name] !== undefined);
  if (defaultTtlMs > maxTtlMs) throw new Error("--default-ttl must not be longer than --max-ttl");
  const auth = settings.auth || jwt || settings.operatorToken !== undefined;
  if (jwt && !(jwtIssuer && jwtAudience && !jwtJwks !== !jwtSecret)) {
    throw new Error("JWTs need --jwt-issuer, --jwt-audience, and one of --jwt-jwks and --jwt-secret");
  }
  if (!settings.tlsCert !== !settings.tlsKey) throw new Error("TLS needs both --tls-cert and --tls-key");
  if (!auth && settings.corsOrigins.includes("*")) {
    throw new Error(
      "With auth off, --cors-origin * would open the store to every web page: name the origins",
    );
  }
  return { ...settings, auth };
}
