import { execFile } from "node:child_process";
import { readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { ErrorReason } from "../../../src/client/node.js";
import { defaultSearchTarget } from "../../../src/engine/search/target.js";
import { startServer } from "../../../src/server/index.js";
import { openStore } from "../../../src/storage/index.js";
import { MemoryDriver } from "../../../src/storage/memory.js";
import { loadStore, NOW } from "../../behaviour/stored-format.js";
import { meddledWith } from "../../faults/harness/faulty-store.js";
import { backUp } from "../../faults/harness/restore.js";
import { projectRoot } from "../../support/process.js";
import { sql, storeKind, storeKinds, uniqueName } from "../../support/stores.js";
import { engines, nameOf, ownServer, placeFor } from "./support.js";

const folder = storeKind("folder");
const postgres = storeKind("postgres");
const until = (check: () => unknown) => vi.waitFor(check, { timeout: 20_000, interval: 100 });
const indexFiles = (path: string) =>
  readdirSync(path)
    .filter((name) => name.startsWith("search"))
    .map((name) => join(path, name));
const indexBytes = (path: string) => Buffer.concat(indexFiles(path).map((file) => readFileSync(file)));

describe("with no setting", () => {
  for (const kind of storeKinds) {
    test.skipIf(!kind.available)(
      `it finds what the first release wrote to a ${kind.name} store`,
      async () => {
        const url = await placeFor(kind);
        const store = await openStore(url);
        onTestFinished(() => store.disconnect());
        await loadStore(store);
        const s = await ownServer({ store, search: defaultSearchTarget(url) });
        s.clock.set(NOW);
        expect((await s.hits("cold wet")).map(({ snippet }) => snippet)).toEqual(["Cold and wet."]);
        // Two branches have it, and their source is gone.
        expect(new Set((await s.hits("mine")).map(({ conversationId }) => conversationId)).size).toBe(2);
        expect(await s.found("another tenant")).toEqual([]);
      },
    );
  }

  test("a folder's index is built and kept though nobody searches", async () => {
    const store = await placeFor(folder);
    const writer = await ownServer({ store, search: "off" });
    await writer.say("c", { a: "kumquat" });
    const server = await startServer({ store, port: 0, grpcPort: 0, logLevel: "silent" });
    onTestFinished(server.close);
    await until(() => expect(indexBytes(store).includes("kumquat")).toBe(true));
    await expect(writer.hits("kumquat")).rejects.toMatchObject({ reason: ErrorReason.UNSUPPORTED });
  });

  test("an open index does not keep a process alive", async () => {
    const script = `
      import { createTurnstore } from "turnstore";
      import { createService } from "turnstore/server";
      const { transport } = await createService({ store: "memory:", logLevel: "silent" });
      const client = createTurnstore({ transport });
      await client.conversation("c").append("hello");
      let page;
      do page = await client.searchMessages({ query: "hello" });
      while (page.indexBehind);
      console.log(page.hits[0].snippet);`;
    const args = ["--input-type=module", "--eval", script];
    const options = { cwd: projectRoot, timeout: 40_000 };
    expect((await promisify(execFile)(process.execPath, args, options)).stdout).toBe("hello\n");
  });
});

for (const { name, place } of engines) {
  describe.skipIf(!place.available)(name, () => {
    test("replicas that share an index find each other's writes, and a restart indexes nothing again", async () => {
      const store = await placeFor(place);
      const replicas = [await ownServer({ store, search: store }), await ownServer({ store, search: store })];
      await Promise.all(
        replicas.map(async (s, which) => {
          for (let turn = 0; turn < 10; turn++) {
            await s.say("c", { [`${which}-${turn}`]: `melon r${which}t${turn}` });
            expect(await replicas[1 - which].found(`r${which}t${turn}`)).toEqual([`c/${which}-${turn}`]);
          }
        }),
      );
      for (const s of replicas) await s.close();
      const restarted = await ownServer({ store, search: store });
      expect(await restarted.found("melon")).toHaveLength(20);
      expect(await restarted.metric("indexed_texts_total")).toBe(0);
    });

    test("after the store went back in time, it finds what the store has", async () => {
      const store = await openStore("memory:");
      const options = { store, search: await placeFor(place) };
      const s = await ownServer(options);
      await s.say("rewritten", { a: "fruit apple" });
      await s.say("undeleted", { a: "fruit cherry" });
      const restore = await backUp(store);
      await s.say("rewritten", { b: "fruit lost" });
      await s.say("unborn", { a: "fruit lost" });
      await s.client.deleteConversation({ conversationId: "undeleted" });
      await s.client.sweep({});
      expect(await s.found("lost")).toHaveLength(2);
      await restore();
      await s.say("rewritten", { c: "fruit banana" });
      expect(await s.found("lost")).toEqual([]);
      expect(await s.found("banana")).toEqual(["rewritten/c"]);
      expect(await s.found("fruit")).toEqual(["rewritten/a", "rewritten/c", "undeleted/a"]);
    });
  });
}

describe("a lost or damaged index is reported and rebuilt", () => {
  async function expectRepair(s) {
    expect(await s.found("lime")).toEqual(["c/a"]);
    expect(s.logged).toContainEqual(expect.stringContaining("lost or damaged"));
    expect(await s.metric("repairs_total")).toBe(1);
    expect(await s.metric("failing")).toBe(0);
  }

  test.each([
    ["its header", (bytes: Buffer) => bytes.fill("x")],
    ["its tables", (bytes: Buffer) => bytes.fill(0xff, 3 * 4096)],
    ["its length", (bytes: Buffer) => bytes.subarray(0, 6000)],
  ])("in a file, by %s", async (_, damage) => {
    const store = await placeFor(folder);
    const first = await ownServer({ store, search: store });
    await first.say("c", { a: "lime" });
    await first.found("lime");
    await first.close();
    expect(indexFiles(store)).toHaveLength(1);
    for (const file of indexFiles(store)) writeFileSync(file, damage(readFileSync(file)));
    await expectRepair(await ownServer({ store, search: store }));
  });

  test("in a file that is removed while it is open", async () => {
    const search = await placeFor(folder);
    const s = await ownServer({ search });
    await s.say("c", { a: "lime" });
    await s.found("lime");
    rmSync(search, { recursive: true });
    await expectRepair(s);
  });

  test.skipIf(!postgres.available)("in PostgreSQL", async () => {
    const search = await placeFor(postgres);
    const s = await ownServer({ search });
    await s.say("c", { a: "lime" });
    await s.found("lime");
    await sql(search, `DROP TABLE ${new URL(search).searchParams.get("schema")}.search1_terms`);
    await expectRepair(s);
  });
});

describe("where the index cannot be made, the server serves and says why", () => {
  async function expectRefusal(search: string, reason: string) {
    const s = await ownServer({ search });
    await s.say("c", { a: "lime" });
    await expect(s.hits("lime")).rejects.toMatchObject({ reason: ErrorReason.UNSUPPORTED });
    await s.client.sweep({});
    expect(s.logged).toEqual([expect.stringContaining(reason)]);
    expect(await s.metric("failing")).toBe(1);
  }

  test("at a path that is no folder", async () => {
    const file = join(await placeFor(folder), "notes");
    writeFileSync(file, "mine");
    await expectRefusal(file, file);
    expect(readFileSync(file, "utf8")).toBe("mine");
  });

  test.skipIf(!postgres.available)("with a role that may not create it", async () => {
    const admin = await placeFor(postgres);
    const role = uniqueName();
    await sql(admin, `CREATE ROLE ${role} LOGIN`);
    onTestFinished(async () => void (await sql(admin, `DROP ROLE ${role}`)));
    await expectRefusal(Object.assign(new URL(admin), { username: role }).href, "permission denied");
  });
});

test("after a sweep, no file of the index holds deleted, expired, purged or redacted text", async () => {
  const search = await placeFor(folder);
  const s = await ownServer({ search });
  // They differ from the first letter on, because the index stores only where a term differs from the one before.
  const words = { deleted: "aardvark", expired: "bandicoot", purged: "capybara", redacted: "dormouse" };
  const held = () =>
    [...Object.values(words), "elephant"].filter((word) => indexBytes(search).includes(word.slice(1)));
  await s.say("last", { a: "elephant" });
  await s.say("others", Object.fromEntries(Array.from({ length: 100 }, (_, index) => [index, "more"])));
  for (const [id, word] of Object.entries(words))
    await s.say(id, { a: word }, { userId: id, ttl: id === "expired" ? { seconds: 60n } : undefined });
  await s.client.branch({ conversationId: "redacted", newConversationId: "branch" });
  await s.client.sweep({});
  expect(held()).toHaveLength(5);
  await s.client.deleteConversation({ conversationId: "deleted" });
  s.clock.advance(61_000);
  await s.client.purge({ userId: "purged" });
  await s.client.redactMessage({ conversationId: "branch", messageId: "a" });
  await s.client.sweep({});
  expect(held()).toEqual(["elephant"]);
  // The index is one segment now, which has nothing to merge with.
  await s.client.deleteConversation({ conversationId: "last" });
  await s.client.sweep({});
  expect(held()).toEqual([]);
});

test("an index that is behind says so, and gives no hit that the store does not", async () => {
  let stalled = false;
  const store = await meddledWith(new MemoryDriver(), async (operation, range, perform) => {
    const isIndexing = operation === "scan" && range.after.startsWith("w/") && !range.reverse;
    if (stalled && isIndexing) throw new Error("stalled");
    return perform();
  });
  const s = await ownServer({ store });
  for (const id of ["kept", "deleted", "redacted", "given"])
    await s.say(id, { a: "secret" }, { userId: "ann" });
  expect(await s.found("secret")).toHaveLength(4);
  stalled = true;
  await s.client.deleteConversation({ conversationId: "deleted" });
  await s.client.redactMessage({ conversationId: "redacted", messageId: "a" });
  await s.client.updateConversation({ conversationId: "given", conversation: { userId: "bob" } });
  await s.say("new", { a: "secret" }, { userId: "ann" });
  const { hits, indexBehind } = await s.client.searchMessages(
    { query: "secret", userId: "ann" },
    { retryMs: 0 },
  );
  expect([hits.map(nameOf), indexBehind]).toEqual([["kept/a"], true]);
  await until(async () => expect(await s.metric("lag_seconds")).toBeGreaterThan(0.3));
  stalled = false;
  expect(await s.found("secret", { userId: "ann" })).toEqual(["kept/a", "new/a"]);
  await until(async () => expect(await s.metric("lag_seconds")).toBe(0));
});
