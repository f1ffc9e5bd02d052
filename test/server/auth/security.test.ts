import { once } from "node:events";
import { writeFile } from "node:fs/promises";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { durationFromMs } from "@bufbuild/protobuf/wkt";
import { createClient } from "@connectrpc/connect";
import { createWritableIterable } from "@connectrpc/connect/protocol";
import { exportJWK, generateKeyPair, SignJWT, UnsecuredJWT } from "jose";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { Health } from "../../../gen/ts/grpc/health/v1/health_pb.js";
import { KeyRole, ListConversationsRequestSchema } from "../../../src/common/api.js";
import { startServer } from "../../../src/server/index.js";
import { createFolder } from "../../support/stores.js";
import {
  bothPorts,
  collect,
  connectTo,
  everyRoute,
  failure,
  frame,
  http1,
  opened,
  operatorToken,
  ownServer,
  rawGrpc,
  rawStatus,
  say,
  servicePath,
  urlOf,
} from "../support.js";
import { selfSigned } from "./certificate.js";

const write = { role: KeyRole.WRITE };

async function folder(files: Record<string, string>) {
  const { url, destroy } = await createFolder();
  onTestFinished(destroy);
  for (const [name, content] of Object.entries(files)) await writeFile(join(url, name), content);
  return url;
}

describe("API keys", () => {
  test("are stored hashed, listed by tenant a page at a time, and logged by id alone", async () => {
    const { client, backend, store, lines } = await ownServer({ operatorToken, logLevel: "debug" });
    const made = [];
    for (const tenant of ["a", "a", "a", "a/b", "ab"])
      made.push(await client.admin.createKey({ ...write, tenant }));
    const first = await client.admin.listKeys({ tenant: "a", pageSize: 2 });
    const second = await client.admin.listKeys({ tenant: "a", pageSize: 2, pageToken: first.nextPageToken });
    expect(new Set([...first.keys, ...second.keys])).toEqual(new Set(made.slice(0, 3).map(({ key }) => key)));
    expect(second.nextPageToken).toBe("");
    expect((await client.admin.listKeys({})).keys).toHaveLength(5);
    await expect(client.admin.listKeys({ tenant: "ab", pageToken: first.nextPageToken })).rejects.toThrow(
      "page_token",
    );

    const records = await store.getMany(await backend.keys({ after: "0:key/", before: "0:key0", limit: 10 }));
    expect(records).toHaveLength(5);
    const kept = Buffer.concat(records).toString("latin1") + JSON.stringify(lines);
    for (const { token } of made) expect(kept).not.toContain(token.split("_")[2]);
    expect(kept).not.toContain(operatorToken);
    expect(lines).toContainEqual(expect.objectContaining({ message: "key created", key: made[0].key.id }));
  });

  test.each(bothPorts)("a revoked key's streams end on the %s, on every replica", async (port) => {
    const one = await ownServer({ operatorToken });
    const two = await ownServer({ operatorToken, store: one.store });
    const { key, token } = await one.client.admin.createKey(write);
    const [near, far] = [connectTo(one, port, token), connectTo(two, port, token)];
    const frames = createWritableIterable();
    const writing = opened(near.streamAppend(frames));
    await frames.write({ requests: [{ request: { case: "append", value: say("c") } }] });
    const streams = [
      await writing,
      await opened(near.watchConversations({})),
      await opened(far.subscribe({ conversationId: "c" })),
    ];

    await one.client.admin.revokeKey({ keyId: key.id });
    expect((await failure(near.append(say("c")))).reason).toBe("UNAUTHENTICATED");
    for (const { rest } of streams) expect((await failure(rest)).reason).toBe("UNAUTHENTICATED");
    expect((await failure(far.append(say("c")))).reason).toBe("UNAUTHENTICATED");
    expect(await one.backend.scan({ after: "key/", before: "key0", limit: 1 })).toEqual([]);
  });

  test("a key stops at the end of its ttl", async () => {
    const server = await ownServer({ operatorToken });
    const { token } = await server.client.admin.createKey({ ...write, ttl: durationFromMs(3_600_000) });
    const client = connectTo(server, "gRPC port", token);
    const { rest } = await opened(client.watchConversations({}));
    skipAhead(3_600_000);
    expect((await failure(client.append(say("c")))).message).toContain("expired");
    expect((await failure(rest)).message).toContain("expired");
  });

  test("a store that is down gives Unavailable, not Unauthenticated", async () => {
    const server = await ownServer({ operatorToken });
    const { token } = await server.client.admin.createKey(write);
    vi.spyOn(server.backend, "get").mockRejectedValue(new Error("down"));
    expect((await failure(connectTo(server, "main port", token).append(say("c")))).reason).toBe(
      "STORAGE_UNAVAILABLE",
    );
  });

  test("a damaged key lets nobody in, and can be revoked", async () => {
    const server = await ownServer({ operatorToken });
    const { key, token } = await server.client.admin.createKey({ role: KeyRole.READ });
    const record = Buffer.from(await server.store.get(`0:key/${key.id}`));
    record[record.length - 1] ^= 1;
    await server.store.set(`0:key/${key.id}`, record);
    expect((await failure(connectTo(server, "main port", token).listSessions({}))).code).toBe(
      "Unauthenticated",
    );
    expect(await server.client.admin.listKeys({})).toMatchObject({ keys: [], damagedIds: [key.id] });
    await server.client.admin.revokeKey({ keyId: key.id });
    expect(await server.client.admin.listKeys({})).toMatchObject({ keys: [], damagedIds: [] });
  });

  test("bad requests name their field, and with auth off no key is made", async () => {
    const client = connectTo(await ownServer(), "main port");
    for (const [field, request] of Object.entries({
      role: {},
      tenant: { ...write, tenant: "a\nb" },
      name: { ...write, name: "n".repeat(300) },
      ttl: { ...write, ttl: { seconds: -1n } },
    })) {
      expect(await failure(client.createKey(request))).toMatchObject({
        code: "InvalidArgument",
        detail: { field },
      });
    }
    expect((await failure(client.createKey(write))).message).toContain("TURNSTORE_OPERATOR_TOKEN");
  });

  test.each(bothPorts)(
    "the %s refuses before any body is sent, yet reports health to anyone",
    async (port) => {
      const server = await ownServer({ operatorToken });
      expect((await rawStatus(rawGrpc(urlOf(server, port), "Append"))).reason).toBe("UNAUTHENTICATED");
      expect((await createClient(Health, connectTo(server, port).transport).check({})).status).toBe(1);
    },
  );
});

function skipAhead(ms: number) {
  vi.useFakeTimers({ toFake: ["Date"], now: Date.now() + ms });
  onTestFinished(() => void vi.useRealTimers());
}

describe("JWTs", () => {
  const named = { jwtIssuer: "https://issuer.example", jwtAudience: "turnstore" };
  const jwtSecret = "s".repeat(32);
  const claims = () => ({
    iss: named.jwtIssuer,
    aud: "turnstore",
    sub: "alice",
    org: "acme",
    exp: Date.now() / 1000 + 600,
  });
  const sign = (changes = {}, key: Uint8Array | CryptoKey = Buffer.from(jwtSecret), alg = "HS256") =>
    new SignJWT({ ...claims(), ...changes }).setProtectedHeader({ alg }).sign(key);

  test("only a token that is right in every way gets in, and its stream ends with it", async () => {
    const server = await ownServer({ ...named, jwtSecret, jwtTenantClaim: "org" });
    const wrong = {
      issuer: sign({ iss: "other" }),
      audience: sign({ aud: "other" }),
      expired: sign({ exp: Date.now() / 1000 - 1 }),
      endless: sign({ exp: undefined }),
      early: sign({ nbf: Date.now() / 1000 + 300 }),
      noUser: sign({ sub: undefined }),
      emptyUser: sign({ sub: "" }),
      noTenant: sign({ org: undefined }),
      listedTenant: sign({ org: ["acme"] }),
      otherSecret: sign({}, Buffer.from("x".repeat(32))),
      unsigned: new UnsecuredJWT(claims()).encode(),
    };
    for (const [name, token] of Object.entries(wrong)) {
      expect((await failure(connectTo(server, "gRPC-Web", await token).append(say("c")))).reason, name).toBe(
        "UNAUTHENTICATED",
      );
    }
    const alice = connectTo(server, "gRPC-Web", await sign());
    await alice.append(say("c"));
    expect((await alice.getConversation({ conversationId: "c" })).conversation?.userId).toBe("alice");
    const namesake = connectTo(server, "gRPC-Web", await sign({ org: "rival" }));
    expect((await failure(namesake.getChain({ conversationId: "c" }))).code).toBe("NotFound");
    const { rest } = await opened(alice.subscribe({ conversationId: "c" }));
    skipAhead(601_000);
    expect(await failure(rest)).toMatchObject({
      reason: "UNAUTHENTICATED",
      message: expect.stringContaining("expired"),
    });
  });

  test("one user cannot take every stream", async () => {
    const server = await ownServer({ ...named, jwtSecret, maxUserCalls: 1 });
    const [alice, bob] = [await sign(), await sign({ sub: "bob" })].map((token) =>
      connectTo(server, "main port", token),
    );
    await alice.listSessions({});
    await opened(alice.watchConversations({}));
    expect((await failure(collect(alice.watchConversations({})))).message).toContain("--max-user-calls");
    await opened(bob.watchConversations({}));
  });

  test("a key set comes from a file or a URL, and one that is down is Unavailable", async () => {
    const [ours, theirs] = [await generateKeyPair("ES256"), await generateKeyPair("ES256")];
    const jwks = JSON.stringify({ keys: [await exportJWK(ours.publicKey)] });
    const issuer = createServer((request, response) =>
      response.writeHead(request.url === "/jwks" ? 200 : 503).end(jwks),
    );
    await once(issuer.listen(0, "127.0.0.1"), "listening");
    onTestFinished(() => void issuer.close());
    const issuerUrl = `http://127.0.0.1:${(issuer.address() as AddressInfo).port}`;
    const good = await sign({}, ours.privateKey, "ES256");

    for (const jwtJwks of [`${issuerUrl}/jwks`, join(await folder({ "jwks.json": jwks }), "jwks.json")]) {
      const server = await ownServer({ ...named, jwtJwks });
      expect((await connectTo(server, "gRPC port", good).append(say("c"))).version).toBe(1n);
      for (const bad of [await sign({}, theirs.privateKey, "ES256"), await sign({}, Buffer.from(jwks))]) {
        expect((await failure(connectTo(server, "gRPC port", bad).append(say("c")))).code).toBe(
          "Unauthenticated",
        );
      }
    }
    const cutOff = await ownServer({ ...named, jwtJwks: `${issuerUrl}/down` });
    expect((await failure(connectTo(cutOff, "gRPC port", good).append(say("c")))).code).toBe("Unavailable");
  });
});

describe("hosts and origins", () => {
  const list = ({ url }: { url: string }, headers: Record<string, string>, method?: string) =>
    http1(
      `${url}${servicePath}/ListConversations`,
      { "content-type": "application/json", ...headers },
      "{}",
      method,
    );

  test("with auth off, the server stays on loopback", async () => {
    await expect(startServer({ store: "memory:", host: "0.0.0.0", port: 0, grpcPort: 0 })).rejects.toThrow(
      "--allow-unauthenticated",
    );
  });

  test("with auth off, it answers to its own names and pages only", async () => {
    const server = await ownServer({ allowedHosts: ["store.example"] });
    for (const headers of [
      { host: "localhost:1" },
      { host: "[::1]:1" },
      { origin: server.url },
      { host: "Store.Example", origin: "https://store.example" },
      { origin: "https://store.example" },
    ]) {
      expect((await list(server, headers)).status, JSON.stringify(headers)).toBe(200);
    }
    for (const headers of [
      { host: "rebound.example" },
      { host: "localhost.example" },
      { host: "rebound.example", origin: "http://rebound.example" },
      { origin: "https://page.example" },
      { origin: "http://127.0.0.1:1" },
      { origin: "null" },
    ]) {
      const response = await list(server, headers);
      expect(response.status, JSON.stringify(headers)).toBe(403);
      expect(response.headers["access-control-allow-origin"]).toBeUndefined();
    }
    const host = "rebound.example";
    for (const path of ["/", "/metrics"]) expect((await http1(server.url + path, { host })).status).toBe(403);
    expect((await http1(`${server.url}/healthz`, { host })).status).toBe(200);
    for (const port of bothPorts) {
      const stream = rawGrpc(urlOf(server, port), "ListConversations", { ":authority": host });
      stream.end(frame(ListConversationsRequestSchema, {}));
      expect((await rawStatus(stream)).message).toContain("--allowed-host");
    }
  });

  test.each([
    ["https://app.example:443", "https://app.example"],
    ["https://bücher.example", "https://xn--bcher-kva.example"],
    ["capacitor://localhost", "capacitor://localhost"],
  ])("--cors-origin %s lets in a browser that sends %s", async (given, origin) => {
    const { status, headers } = await list(await ownServer({ corsOrigins: [given] }), { origin });
    expect([status, headers["access-control-allow-origin"]]).toEqual([200, origin]);
  });

  test("CORS is for the named origins only", async () => {
    const origin = "https://app.example";
    const server = await ownServer({ operatorToken, corsOrigins: [origin] });
    const preflight = (from: string) =>
      http1(`${server.url}${servicePath}/Append`, { origin: from }, undefined, "OPTIONS");
    expect(await preflight(origin)).toMatchObject({
      status: 204,
      headers: {
        "access-control-allow-origin": origin,
        "access-control-allow-headers": expect.stringMatching(/Authorization.*traceparent/),
      },
    });
    expect((await preflight("https://other.example")).headers["access-control-allow-origin"]).toBeUndefined();
    expect(await list(server, { origin })).toMatchObject({
      status: 401,
      headers: { "access-control-expose-headers": expect.stringContaining("turnstore-reason") },
    });
  });
});

test("TLS serves every protocol on both ports", async () => {
  const { cert, key } = selfSigned();
  const files = await folder({ cert, key });
  const server = await ownServer({ tlsCert: join(files, "cert"), tlsKey: join(files, "key") });
  expect([server.url, server.grpcUrl]).toEqual([
    expect.stringMatching(/^https:/),
    expect.stringMatching(/^https:/),
  ]);
  await expect(fetch(`${server.url.replace("https", "http")}/healthz`)).rejects.toThrow();
  for (const route of everyRoute) {
    const client = connectTo(server, route, undefined, { nodeOptions: { ca: cert } });
    await client.append(say(route, "x".repeat(300_000)));
    expect((await client.getChain({ conversationId: route })).messages).toHaveLength(1);
  }
  await expect(startServer({ tlsCert: join(files, "key"), tlsKey: join(files, "key") })).rejects.toThrow(
    "--tls-cert",
  );
});

test("the inspector's files need no credential, run no inline script, and are all that is served", async () => {
  const inspectorDir = await folder({ "index.html": "<p>page</p>", "app.js": "1", ".hidden.js": "2" });
  const { url } = await ownServer({ operatorToken, inspectorDir });
  const page = await fetch(`${url}/?from=link`);
  expect(await page.text()).toBe("<p>page</p>");
  expect(page.headers.get("content-security-policy")).toMatch(/^default-src 'none'; script-src 'self';/);
  expect((await fetch(`${url}/app.js`)).headers.get("content-type")).toContain("text/javascript");
  for (const path of ["/.hidden.js", "/..%2Fapp.js", "/sub/app.js", "/missing.js"]) {
    expect((await fetch(url + path)).status, path).toBe(404);
  }
  const unbuilt = await ownServer({ inspectorDir: join(inspectorDir, "none") });
  expect(await (await fetch(unbuilt.url)).text()).toContain("not built");
});
