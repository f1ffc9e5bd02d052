import { randomBytes } from "node:crypto";
import { readdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { PassThrough } from "node:stream";
import { createClient } from "@connectrpc/connect";
import { createWritableIterable } from "@connectrpc/connect/protocol";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import {
  Health,
  HealthCheckResponse_ServingStatus as Status,
} from "../../../gen/ts/grpc/health/v1/health_pb.js";
import { run } from "../../../src/cli/program.js";
import { KeyRole } from "../../../src/common/api.js";
import { startServer } from "../../../src/server/index.js";
import { describeFault } from "../../../src/server/operations/log.js";
import { parseAs, settingEntries, variableOf } from "../../../src/server/settings.js";
import { conversationAddress } from "../../../src/storage/layout.js";
import { projectRoot } from "../../support/process.js";
import { spawnServer } from "../../support/server.js";
import { createFolder } from "../../support/stores.js";
import {
  bothPorts,
  connectTo,
  failure,
  holdCommits,
  metric,
  opened,
  operatorToken,
  ownServer,
  say,
  until,
} from "../support.js";

async function turnstore(args: string[], env = {}) {
  const [stdin, stdout, stderr] = [new PassThrough(), new PassThrough(), new PassThrough()];
  const output = { stdout: "", stderr: "" };
  for (const [name, stream] of Object.entries({ stdout, stderr })) {
    stream.on("data", (chunk) => {
      output[name] += chunk;
    });
  }
  return Object.assign(output, { code: await run(args, { stdin, stdout, stderr, env }) });
}

async function tempFolder() {
  const { url, destroy } = await createFolder();
  onTestFinished(destroy);
  return url;
}

const manual = () => readFile(`${projectRoot}docs/operations.md`, "utf8");

describe("settings", () => {
  test("the manual's table and --help have each one", async () => {
    const rows = settingEntries.map(([name, { flag, kind, help, fallback }]) => {
      const shown = fallback === undefined || fallback === false ? "" : kind.show(fallback);
      return `| \`--${flag}\` | \`${name}\` | ${shown && `\`${shown}\``} | ${help} |`;
    });
    expect((await manual()).match(/^\| `--.*/gm)).toEqual(rows);
    const { stdout } = await turnstore(["serve", "--help"]);
    for (const [, { flag }] of settingEntries) expect(stdout).toContain(`  --${flag} `);
  });

  test("each default reads back as itself", () => {
    for (const [, { kind, fallback }] of settingEntries) {
      if (fallback !== undefined && !Array.isArray(fallback))
        expect(kind.parse(kind.show(fallback))).toBe(fallback);
    }
    expect(settingEntries.map(([, setting]) => variableOf(setting))).toContain("TURNSTORE_GRPC_PORT");
  });

  test.each([
    [["--port", "70000"], {}, "--port must be a port"],
    [["--port", "80.5"], {}, "--port must be a port"],
    [["--default-ttl", "30"], {}, "--default-ttl must be a time such as"],
    [[], { TURNSTORE_CACHE_BYTES: "lots" }, "TURNSTORE_CACHE_BYTES must be a size"],
    [[], { TURNSTORE_AUTH: "maybe" }, "TURNSTORE_AUTH must be true or false"],
    [[], { TURNSTORE_OPERATOR_TOKEN: "" }, "TURNSTORE_OPERATOR_TOKEN must be 32 or more"],
    [["--operator-token", "short-secret"], {}, "--operator-token must be 32 or more"],
    [["--cors-origin", "https://app.example/"], {}, "--cors-origin must be origins"],
    [["--cors-origin", "*"], {}, "With auth off, --cors-origin *"],
    [[], { TURNSTORE_SEARCH: "false" }, "TURNSTORE_SEARCH must be off, memory:, a folder"],
    [["--search", "OFF"], {}, "--search must be off, memory:, a folder"],
    [["--search", "memory"], {}, "--search must be off, memory:, a folder"],
    [["--jwt-issuer", "me"], {}, "JWTs need"],
    [["--tls-key", "key.pem"], {}, "TLS needs both"],
  ])("serve %j %j is refused in one line", async (args, env, line) => {
    const { code, stderr } = await turnstore(["serve", "--store", "memory:", ...args], env);
    expect(code).toBe(1);
    expect(stderr).toMatch(/^turnstore: .*\n$/);
    expect(stderr).toContain(line);
    expect(stderr).not.toContain("short-secret");
  });

  test.each(["", "tcp://db:5432"])("TURNSTORE_STORE=%s does not fall back to a folder", async (store) => {
    const { code, stderr } = await turnstore(["serve"], {
      TURNSTORE_STORE: store,
      TURNSTORE_PORT: "0",
      TURNSTORE_GRPC_PORT: "0",
    });
    expect([code, stderr]).toEqual([
      1,
      expect.stringMatching(/TURNSTORE_STORE must be|Unknown kind of store/),
    ]);
  });

  test.each([
    ["defaultTtlMs", "1.1h", 3_960_000],
    ["maxReadBytes", "1.2GiB", 1_288_490_189],
    ["search", "off", "off"],
    ["search", "./false", "./false"],
    ["search", "offline-index", "offline-index"],
  ])("%s reads %s as %s", (name, text, value) => {
    expect(parseAs(new Map(settingEntries).get(name).kind, name, text)).toBe(value);
  });

  test("a misspelt option in code is refused", async () => {
    await expect(startServer({ operatorTokn: operatorToken } as never)).rejects.toThrow(
      "operatorTokn is not an option",
    );
  });
});

describe("serve", () => {
  test("a port in use and a folder that cannot be made get one line each", async () => {
    const taken = new URL((await ownServer()).url).port;
    for (const [flag, other] of [
      ["--port", "--grpc-port"],
      ["--grpc-port", "--port"],
    ]) {
      expect(await turnstore(["serve", "--store", "memory:", flag, taken, other, "0"])).toEqual({
        code: 1,
        stdout: "",
        stderr: `turnstore: Port ${taken} on 127.0.0.1 is in use: stop what holds it, or choose another with ${flag}\n`,
      });
    }
    const file = join(await tempFolder(), "file");
    await writeFile(file, "");
    const { stderr } = await turnstore([
      "serve",
      "--store",
      join(file, "store"),
      "--port",
      "0",
      "--grpc-port",
      "0",
    ]);
    expect(stderr).toMatch(/^turnstore: Cannot open the folder .*\n$/);
  });

  test("its first command works, flags beat variables, it logs JSON, and a signal stops it", async () => {
    const server = await spawnServer({
      store: await tempFolder(),
      args: ["--default-ttl", "2h"],
      env: { TURNSTORE_DEFAULT_TTL: "1h", TURNSTORE_LOG_LEVEL: "debug" },
    });
    onTestFinished(async () => void (await server.kill()));
    const [, url, body] = /curl (\S+) .*-d '(.*)'/s.exec(server.output.stdout) ?? [];
    expect(
      (await fetch(url, { method: "POST", headers: { "content-type": "application/json" }, body })).status,
    ).toBe(200);
    const client = connectTo(server, "gRPC port");
    const { updateTime, expireTime } = (await client.getConversation({ conversationId: "hello" }))
      .conversation;
    expect(expireTime.seconds - updateTime.seconds).toBe(7200n);
    const { rest } = await opened(client.subscribe({ conversationId: "hello" }));
    expect(await server.stop()).toBe(0);
    expect((await failure(rest)).reason).toBe("SHUTTING_DOWN");
    const lines = server.output.stderr
      .trim()
      .split("\n")
      .map((line) => JSON.parse(line));
    expect(lines[0]).toMatchObject({
      level: "debug",
      rpc: "/turnstore.v1.ConversationService/Append",
      code: "Ok",
    });
    expect(server.output.stderr).not.toContain("Hello");
  });
});

test.each(bothPorts)("a shutdown answers the writes in hand on the %s, and ends streams", async (port) => {
  const server = await ownServer({ shutdownGraceMs: 50_000, sweepIntervalMs: 0 });
  const client = connectTo(server, port);
  const watching = await opened(client.watchConversations({}));
  const overHttp1 = await opened(connectTo(server, "gRPC-Web").watchConversations({}));
  const commits = holdCommits(server.backend);
  const frames = createWritableIterable();
  const streamed = opened(client.streamAppend(frames));
  await frames.write({ requests: [{ request: { case: "append", value: say("a") } }] });
  const unary = client.append(say("b"));
  await until(() => expect(commits.held()).toBe(2));

  const closed = server.close();
  for (const { rest } of [watching, overHttp1]) {
    expect(await failure(rest)).toMatchObject({ code: "Unavailable", reason: "SHUTTING_DOWN" });
  }
  commits.release();
  expect((await unary).version).toBe(1n);
  const { first, rest } = await streamed;
  expect(first.answers[0].result.value.version).toBe(1n);
  expect((await failure(rest)).reason).toBe("SHUTTING_DOWN");
  await vi.waitFor(() => closed, { timeout: 20_000 });
  await expect(fetch(`${server.url}/healthz`)).rejects.toThrow();
});

test("health follows the store down and up again", async () => {
  const server = await ownServer({ logLevel: "info" });
  const health = createClient(Health, connectTo(server, "gRPC port").transport);
  const watch = health.watch({})[Symbol.asyncIterator]();
  expect((await watch.next()).value.status).toBe(Status.SERVING);
  const ping = vi
    .spyOn(server.backend, "ping")
    .mockRejectedValue(new Error("no route to postgres://me:pw@db"));
  expect((await watch.next()).value.status).toBe(Status.NOT_SERVING);
  expect((await fetch(`${server.url}/healthz`)).status).toBe(503);
  expect((await health.check({})).status).toBe(Status.NOT_SERVING);
  expect(await metric(server, "healthy")).toBe(0);
  ping.mockRestore();
  expect((await watch.next()).value.status).toBe(Status.SERVING);
  expect((await fetch(`${server.url}/healthz`)).status).toBe(200);
  expect(server.lines.map(({ message }) => message)).toEqual(["the store is down", "the store is back"]);
  expect(JSON.stringify(server.lines)).not.toContain("me:pw");
});

test("a fault is logged without what a parser quoted, and a flood of them is cut short", async () => {
  const fault = await Promise.resolve("private")
    .then(JSON.parse)
    .catch((error) => error);
  expect(fault.message).toContain("private");
  expect(JSON.stringify(describeFault(new Error("outer", { cause: fault })))).toMatch(
    /^(?!.*private).*SyntaxError/,
  );

  const server = await ownServer({ sweepIntervalMs: 0 });
  vi.spyOn(server.backend, "commit").mockRejectedValue(new Error("down"));
  const client = connectTo(server, "gRPC port");
  const failures = await Promise.all(
    Array.from({ length: 100 }, (_, id) => failure(client.append(say(`${id}`)))),
  );
  expect(new Set(failures.map(({ reason }) => reason))).toEqual(new Set(["STORAGE_UNAVAILABLE"]));
  expect(await metric(server, "faults_total")).toBe(100);
  expect(server.lines[0]).toMatchObject({ level: "error", reason: "STORAGE_UNAVAILABLE" });
  expect(server.lines.length).toBeLessThan(100);
});

describe("metrics", () => {
  test("count calls on both ports, and the manual names each", async () => {
    const server = await ownServer();
    for (const port of bothPorts) await connectTo(server, port).append(say("c"));
    await failure(connectTo(server, "gRPC port").append({}));
    const append = 'service="turnstore.v1.ConversationService",method="Append"';
    expect(await metric(server, `rpcs_total{${append},code="ok"}`)).toBe(2);
    expect(await metric(server, `rpcs_total{${append},code="invalid_argument"}`)).toBe(1);
    expect(await metric(server, `rpc_duration_seconds_bucket{le="+Inf",${append}}`)).toBe(3);
    expect(await metric(server, 'commit_duration_seconds_count{outcome="committed"}')).toBeGreaterThanOrEqual(
      2,
    );
    expect(server.lines).toEqual([]);
    const page = await (await fetch(`${server.url}/metrics`)).text();
    expect(page).toContain("process_resident_memory_bytes");
    const documented = (await manual()).match(/(?<=`)turnstore_\w+/g);
    expect(new Set(documented)).toEqual(new Set(page.match(/(?<=^# TYPE )turnstore_\w+/gm)));
  });

  test("count a failed probe as failed", async () => {
    const server = await ownServer();
    vi.spyOn(server.backend, "ping").mockRejectedValue(new Error("down"));
    const response = await fetch(`${server.url}/healthz`);
    expect([response.status, await response.text()]).toEqual([503, "the store is down\n"]);
    expect(await metric(server, 'http_requests_total{route="GET /healthz",code="unavailable"}')).toBe(1);
  });

  test("with auth on are for the operator and the metrics token, which opens nothing else", async () => {
    const metricsToken = "m".repeat(32);
    const server = await ownServer({ operatorToken, metricsToken });
    const { token } = await server.client.admin.createKey({ role: KeyRole.ADMIN });
    const readable = [undefined, token, metricsToken, operatorToken].map((each) =>
      metric(server, "healthy", each),
    );
    expect(await Promise.all(readable)).toEqual([Number.NaN, Number.NaN, 1, 1]);
    expect((await failure(connectTo(server, "main port", metricsToken).listSessions({}))).code).toBe(
      "Unauthenticated",
    );
  });
});

describe("commands", () => {
  test("keys makes, lists and revokes", async () => {
    const server = await ownServer({ operatorToken });
    const keys = (token: string, ...args: string[]) =>
      turnstore(["keys", ...args, "--url", server.url, "--token", token]);
    const admin = (await keys(operatorToken, "create", "--tenant", "acme", "--role", "admin")).stdout.trim();
    const reader = JSON.parse(
      (await keys(admin, "create", "--role", "read", "--name", "dashboard", "--ttl", "90d", "--json")).stdout,
    );
    expect(reader.key).toMatchObject({
      tenant: "acme",
      role: "KEY_ROLE_READ",
      expireTime: expect.any(String),
    });
    expect((await keys(admin, "list")).stdout).toMatch(new RegExp(`${reader.key.id} +acme +read +dashboard`));
    expect(await keys(reader.token, "list")).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("admin role"),
    });
    expect((await keys(admin, "revoke", reader.token)).code).toBe(0);
    expect((await keys(admin, "list", "--json")).stdout.trim().split("\n")).toHaveLength(1);
    expect((await keys(admin, "revoke", reader.key.id)).code).toBe(1);
  });

  test("check names each damaged conversation of every tenant, and fails", async () => {
    const server = await ownServer({ operatorToken });
    const { token } = await server.client.admin.createKey({ tenant: "acme", role: KeyRole.ADMIN });
    for (const id of ["sound", "hurt"]) await connectTo(server, "main port", token).append(say(id));
    await server.client.append(say("mine"));
    const check = (...args: string[]) =>
      turnstore(["check", "--url", server.url, "--token", operatorToken, ...args]);
    expect(await check()).toEqual({
      code: 0,
      stdout: "",
      stderr: "Checked 3 conversations, 3 messages and 0 sessions: no damage.\n",
    });
    await server.store.set(conversationAddress("acme", "hurt").key, Buffer.from("not what was written"));
    expect(await check()).toMatchObject({
      code: 1,
      stdout: expect.stringMatching(/^conversation hurt \(tenant acme\): .*\n$/),
    });
    expect(JSON.parse((await check("--json", "--token", token)).stdout).conversationId).toBe("hurt");
    expect((await check("--tenant", "default")).code).toBe(0);
  });

  test("backup copies a folder store while it is written to, and the copy serves", async () => {
    const [store, copy, scratch] = [await tempFolder(), join(await tempFolder(), "copy"), await tempFolder()];
    vi.stubEnv("TMPDIR", scratch);
    onTestFinished(() => void vi.unstubAllEnvs());
    const server = await ownServer({ operatorToken, store });
    const { token } = await server.client.admin.createKey({ tenant: "acme", role: KeyRole.ADMIN });
    const client = connectTo(server, "gRPC port", token);
    await client.append(say("c", randomBytes(2_000_000).toString("base64")));
    const backup = () => turnstore(["backup", copy, "--url", server.url, "--token", operatorToken]);
    let copying = true;
    const writing = (async () => {
      while (copying) await client.append(say("c"));
    })();
    expect((await backup()).code).toBe(0);
    copying = false;
    await writing;
    expect(await readdir(copy)).toEqual(["data.mdb"]);
    await until(async () => expect(await readdir(scratch)).toEqual([]));
    expect((await backup()).stderr).toContain("is not empty");

    const restored = await ownServer({ auth: true, store: copy });
    const { conversation } = await connectTo(restored, "main port", token).getConversation({
      conversationId: "c",
    });
    expect(BigInt(conversation.chainLength)).toBe(conversation.version);
    expect((await turnstore(["check", "--url", restored.url, "--token", token])).code).toBe(0);
  });

  test("backup of another kind of store says what to use", async () => {
    const { url } = await ownServer();
    expect(await turnstore(["backup", await tempFolder(), "--url", url])).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("turnstore export"),
    });
  });
});

test("the test server's clock is settable, and reset empties every tenant", async () => {
  const server = await ownServer({ operatorToken, defaultTtlMs: 60_000 });
  const { client, clock } = server;
  clock.set(new Date("2040-01-01T00:00:00Z"));
  await client.append(say("c"));
  clock.advance(59_999);
  expect((await client.getConversation({ conversationId: "c" })).conversation.createTime.seconds).toBe(
    2_208_988_800n,
  );
  clock.advance(1);
  await expect(client.getConversation({ conversationId: "c" })).rejects.toMatchObject({ code: 5 });

  const acme = connectTo(
    server,
    "main port",
    (await client.admin.createKey({ tenant: "acme", role: KeyRole.WRITE })).token,
  );
  await acme.append(say("c"));
  await client.putSession({ session: { id: "s" } });
  await server.reset();
  expect((await acme.listConversations({})).conversations).toEqual([]);
  expect((await client.listSessions({})).sessions).toEqual([]);
  expect(Math.abs(clock.now() - Date.now())).toBeLessThan(60_000);
  expect((await acme.append(say("c"))).version).toBe(1n);
  const { createTime } = (await acme.getConversation({ conversationId: "c" })).conversation;
  expect(Number(createTime.seconds)).toBeLessThan(Date.now() / 1000 + 60);
});
