// What needs a store of its own: costs, limits, damage, and writers that stall.
import { describe, expect, test, vi } from "vitest";
import { encodeKey } from "../../../src/engine/documents/keys.js";
import { documentDue } from "../../../src/engine/documents/space-editor.js";
import { backendOf } from "../../../src/storage/backend-of.js";
import { spaceKeys, spaceName } from "../../../src/storage/layout.js";
import { collect, refused } from "../../behaviour/calls.js";
import { ms, range, seconds, talk } from "../../behaviour/messages.js";
import { HOUR, ownWorld } from "../../behaviour/world.js";
import { allEntries, allKeys } from "../../support/records.js";

const put = (key: string, text = key, more = {}) => ({ put: { key, value: Buffer.from(text), ...more } });
const [inChat, hers, tenant] = [{ conversationId: "chat" }, { userId: "ann" }, { tenant: true }];

async function documentsWorld(options = {}) {
  const world = await ownWorld({ pollIntervalMs: HOUR, ...options });
  const { api } = world;
  return {
    ...world,
    backend: backendOf(world.keyv),
    write: (scope, writes, more = {}) => api.writeDocuments({ scope, writes, ...more }),
    async read(scope) {
      const { documents } = await api.listDocuments({ scope });
      return Object.fromEntries(documents.map(({ key, value }) => [key, Buffer.from(value).toString()]));
    },
    async expectFreed() {
      await api.purge({ all: true });
      world.clock.advance(25 * HOUR);
      await api.sweep({});
      expect([...(await allKeys(world.keyv)), ...(await allEntries(world.keyv))]).toEqual([]);
    },
  };
}

test("a conversation's put is one commit and no read, and its latest is one scan", async () => {
  const { api, chat, write, backend } = await documentsWorld();
  await write(
    inChat,
    range(300).map((at) => put(`c/${1000 + at}`)),
  );
  const spies = Object.entries({ get: "read", getMany: "read", commit: "commit", keys: "scan" }).map(
    ([name, kind]) => [kind, vi.spyOn(backend, name)] as const,
  );
  async function cost(work: () => Promise<unknown>) {
    for (const [, spy] of spies) spy.mockClear();
    await work();
    return spies.flatMap(([kind, spy]) => spy.mock.calls.map(() => kind));
  }
  const writes = [put("c/1000"), put("c/2000"), put("w", "", { ifAbsent: true }), { delete: "c/1001" }];
  expect(await cost(() => write(inChat, writes, { requestId: "1" }))).toEqual(["commit"]);
  expect(await cost(() => chat.add(talk("u"), { documents: [put("c/3000")], requestId: "2" }))).toEqual([
    "commit",
  ]);
  const latest = () => api.listDocuments({ scope: inChat, prefix: "c/", reverse: true, pageSize: 1 });
  expect(await cost(latest)).toEqual(["read", "read", "scan"]);
  expect((await latest()).documents).toMatchObject([{ key: "c/3000", sizeBytes: 6 }]);
});

test("the longest key, user and tenant fit the store's keys", () => {
  const [id, key] = ["é".repeat(128), "é".repeat(512)];
  const name = spaceName(id, id);
  for (const stored of [
    spaceKeys.documents(name).values + encodeKey(key),
    documentDue({ tenant: id, name }, key, 2 ** 50),
  ])
    expect(stored).toMatch(/^[!-~]{1366,1800}$/);
});

test.each([inChat, tenant])("a delete by prefix takes 10,000, and refuses more whole: %o", async (scope) => {
  const { api, write } = await documentsWorld();
  for (const group of range(10))
    await write(
      scope,
      range(1000).map((at) => put(`a/${group}/${at}`, "")),
    );
  const first = async () => (await api.listDocuments({ scope, pageSize: 1 })).documents[0]?.key;
  await refused(
    write(scope, [put("a/"), { deletePrefix: "a/" }]),
    "LIMIT_EXCEEDED",
    "writes[1].delete_prefix",
  );
  expect(await first()).toBe("a/0/0");
  await write(scope, [{ deletePrefix: "a/" }]);
  expect(await first()).toBeUndefined();
});

test("a purge takes more documents and request ids than fit in a commit, and leaves no trace of the user", async () => {
  const { api, write, keyv } = await documentsWorld();
  for (const group of range(3))
    await write(
      hers,
      range(900).map((at) => put(`${group}/${at}`, "", { ttl: seconds(99) })),
      { requestId: `${group}` },
    );
  expect((await api.purge({ userId: "ann" })).deletedDocuments).toBe(2700);
  expect([...(await allKeys(keyv)), ...(await allEntries(keyv))]).toEqual([]);
});

test("--max-ttl refuses a longer ttl, and shortens a missing or imported one", async () => {
  const { api, write, clock } = await documentsWorld({ maxTtlMs: HOUR });
  for (const ttl of [seconds(3601), seconds(0)])
    await refused(write(hers, [put("a", "", { ttl })]), "LIMIT_EXCEEDED", "writes[0].put.ttl");
  await write(hers, [
    put("a"),
    put("b", "", { ttl: seconds(9999), updateTime: { seconds: 7_000_000_000n } }),
  ]);
  const { documents } = await api.listDocuments({ scope: hers });
  expect(documents.map(({ expireTime }) => ms(expireTime) - clock.now())).toEqual([HOUR, HOUR]);
});

test("an export fails, and does not mix versions, if documents change between its frames", async () => {
  const { chat, write, backend } = await documentsWorld();
  await write(
    inChat,
    ["a", "b"].map((key) => put(key, key.repeat(2_000_000))),
  );
  const keys = backend.keys.bind(backend);
  let scans = 0;
  vi.spyOn(backend, "keys").mockImplementation(async (range) => {
    if (++scans === 2) await write(inChat, [{ deletePrefix: "" }]);
    return keys(range);
  });
  await refused(collect(chat.exportConversation()), "CONFLICT");
});

describe("the tenant's guards", () => {
  /** Holds back the next commit that puts this value, until `resume` is called. */
  function stall(backend, text: string) {
    const commit = backend.commit.bind(backend);
    let resume = () => {};
    const reached = new Promise<void>((resolve) => {
      const spy = vi.spyOn(backend, "commit").mockImplementation(async (changes) => {
        if (![...changes.puts.values()].some((value) => Buffer.from(value).includes(text)))
          return commit(changes);
        spy.mockRestore();
        await new Promise<void>((go) => {
          resume = go;
          resolve();
        });
        return commit(changes);
      });
    });
    return { reached, resume: () => resume() };
  }

  test("writes of one key do not wait for each other, and share no guard", async () => {
    const { write, read, backend } = await documentsWorld();
    await write(tenant, [{ deletePrefix: "" }]);
    const stalled = stall(backend, "slow");
    const slow = write(tenant, [put("a", "slow")]);
    await stalled.reached;
    await write(tenant, [put("b")]);
    const commits = vi.spyOn(backend, "commit");
    stalled.resume();
    await slow;
    expect(commits).not.toHaveBeenCalled();
    expect(await read(tenant)).toEqual({ a: "slow", b: "b" });
  });

  test("a write of several keys that stalls holds nobody up, and cannot then undo what they wrote", async () => {
    const { write, read, backend, replica } = await documentsWorld();
    const other = (await replica()).api;
    const { version } = await write(tenant, [put("a")]);
    const stalled = stall(backend, "slow");
    const slow = write(tenant, [{ ...put("a", "slow"), expectedVersion: version }, put("b"), put("c")]);
    await stalled.reached;
    await other.writeDocuments({ scope: tenant, writes: [put("a", "fast")] });
    stalled.resume();
    await refused(slow, "CONFLICT");
    expect(await read(tenant)).toEqual({ a: "fast" });
  });

  test("nor can a write of one key that stalls", async () => {
    const { write, read, backend, replica } = await documentsWorld();
    const other = (await replica()).api;
    const { version } = await write(tenant, [put("a")]);
    const stalled = stall(backend, "slow");
    const slow = write(tenant, [{ ...put("a", "slow"), expectedVersion: version }]);
    await stalled.reached;
    await other.writeDocuments({ scope: tenant, writes: [put("a", "fast"), put("b")] });
    stalled.resume();
    await refused(slow, "CONFLICT");
    expect(await read(tenant)).toEqual({ a: "fast", b: "b" });
  });
});

describe("damage", () => {
  const LARGE = "x".repeat(20_000);

  async function damage({ keyv, backend }, pattern: RegExp) {
    const keys = (await allKeys(keyv)).filter((key) => pattern.test(key));
    expect(keys).not.toEqual([]);
    for (const key of keys) {
      const value = await keyv.get(key);
      const guards = [{ key, revision: value.subarray(0, 16) }];
      const puts = new Map([[key, Buffer.concat([value, Buffer.from("!")])]]);
      await backend.commit({ guards, puts, absent: [], deletes: [], addEntries: [], removeEntries: [] });
    }
  }
  const damagedIn = async ({ server }) =>
    (await collect(server.client.admin.check({}))).flatMap((frame) => frame.damaged);

  test.each([
    [inChat, /\+x/, { conversationId: "chat" }],
    [inChat, /\+y/, { conversationId: "chat" }],
    [hers, /doc\/.*\/x/, { documentsUserId: "ann" }],
    [tenant, /doc\/.*\/y/, { documentsUserId: "" }],
  ])("is named by reads and by Check, and a put repairs it: %o %s", async (scope, pattern, named) => {
    const world = await documentsWorld();
    await world.write(scope, [put("hurt", LARGE, scope === inChat ? {} : { ttl: seconds(60) })]);
    await damage(world, pattern);
    expect((await refused(world.read(scope), "DATA_LOSS")).message).toContain('document "hurt"');
    expect(await damagedIn(world)).toMatchObject([named]);
    await world.write(scope, [put("hurt", "well")]);
    expect(await damagedIn(world)).toEqual([]);
    world.clock.advance(HOUR);
    await world.api.sweep({});
    expect(await world.read(scope)).toEqual({ hurt: "well" });
    await world.expectFreed();
  });

  test.each([hers, tenant])("to guards loses nothing, and repeats no version: %o", async (scope) => {
    const world = await documentsWorld();
    let { version } = await world.write(scope, [put("a")], { requestId: "r" });
    for (const writes of [[put("a")], [put("a"), put("b")]]) {
      await damage(world, /doc\/.*\/[gr][^/]*$/);
      expect(await damagedIn(world)).toHaveLength(1);
      expect(await world.read(scope)).toEqual({ a: "a" });
      await new Promise((resolve) => setTimeout(resolve, 2));
      const after = (await world.write(scope, writes)).version;
      expect(after).toBeGreaterThan(version);
      version = after;
    }
    expect(await damagedIn(world)).toEqual([]);
    await damage(world, /doc\//);
    await world.expectFreed();
  });
});
