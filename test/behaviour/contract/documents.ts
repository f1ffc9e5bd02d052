import { expect } from "vitest";
import { EventKind } from "../../../src/common/api.js";
import { collect, invalid, missing, pages, refused, sending } from "../calls.js";
import { live, ms, seconds, talk, user } from "../messages.js";
import { HOUR, SECOND } from "../world.js";

const bytes = (text: string) => new TextEncoder().encode(text);
const put = (key: string, text = key, more = {}) => ({ put: { key, value: bytes(text), ...more } });
const entriesOf = (documents) => documents.map(({ key, value }) => [key, Buffer.from(value).toString()]);
const byBytes = (a: string, b: string) => Buffer.compare(bytes(a), bytes(b));
const LARGE = "L".repeat(20_000);

function inScope(api, scope) {
  const list = async (request = {}) =>
    (await pages(api.listDocuments, { scope, ...request })).flatMap((page) => page.documents);
  return {
    scope,
    list,
    write: (writes, more = {}) => api.writeDocuments({ scope, writes, ...more }),
    get: async (...keys: string[]) => (await api.getDocuments({ scope, keys })).documents,
    keys: async (request = {}) => (await list(request)).map(({ key }) => key),
    all: async () => Object.fromEntries(entriesOf(await list())),
  };
}

const scopes = {
  conversation: (id: string) => ({ conversationId: id }),
  user: (id: string) => ({ userId: id }),
  tenant: () => ({ tenant: true }),
};

/** What holds in every scope. */
export function documents(it) {
  for (const [name, scopeOf] of Object.entries(scopes)) {
    const each = (title: string, body) =>
      it(`${name}: ${title}`, async (world) => {
        const docs = inScope(world.api, scopeOf(world.id));
        if (docs.scope.tenant) await docs.write([{ deletePrefix: "" }]);
        await body(docs, world);
      });

    each("applies writes in order, and keeps values of any size", async (docs, { clock }) => {
      expect(await docs.get("a")).toEqual([]);
      const first = await docs.write([put("a", LARGE), put("b", "", { metadataJson: "[1]" }), put("c/1")]);
      expect(await docs.get("b", "nothing", "a")).toMatchObject([
        { key: "b", sizeBytes: 0, metadataJson: "[1]", version: first.version },
        { key: "a", sizeBytes: LARGE.length, version: first.version },
      ]);
      clock.advance(SECOND);
      const second = await docs.write([put("c/2"), { deletePrefix: "c/" }, put("c/3"), put("a", "small")]);
      await docs.write([put("b", LARGE), { delete: "nothing" }]);
      expect(second.version).toBeGreaterThan(first.version);
      expect(await docs.all()).toEqual({ a: "small", b: LARGE, "c/3": "c/3" });
      const [a, b] = await docs.list({ keysOnly: true });
      expect([b.value.length, b.sizeBytes, b.metadataJson]).toEqual([0, LARGE.length, ""]);
      expect(ms(a.updateTime)).toBe(clock.now());
      expect(a.createTime && ms(a.createTime)).toBe(
        docs.scope.conversationId ? undefined : clock.now() - SECOND,
      );
    });

    each("lists keys in byte order, by prefix and range, both ways", async (docs) => {
      const long = "é".repeat(511);
      const keys = [
        "a",
        "a\0",
        "a\0b",
        "a/",
        "a/b",
        "a0",
        "ab",
        "abc",
        "abd",
        "b",
        "~",
        "\uffff",
        "😀",
        "😀x",
      ]
        .concat(`${long}a`, `${long}ab`)
        .sort(byBytes);
      await docs.write(
        keys.toReversed().map((key) => put(key, "", docs.scope.conversationId ? {} : { ttl: seconds(9) })),
      );
      expect(await docs.keys({ pageSize: 3 })).toEqual(keys);
      for (const prefix of ["a", "a\0", "ab", "abc", "😀", long, "c"]) {
        const under = keys.filter((key) => key.startsWith(prefix));
        expect(await docs.keys({ prefix })).toEqual(under);
        expect(await docs.keys({ prefix, reverse: true, pageSize: 2 })).toEqual(under.toReversed());
      }
      expect(await docs.keys({ prefix: "a", startKey: "a/", endKey: "abc" })).toEqual([
        "a/",
        "a/b",
        "a0",
        "ab",
      ]);
      expect(await docs.keys({ startKey: "b", endKey: "a" })).toEqual([]);
    });

    each("fails whole on a stale version, and skips a put that is only for an absent key", async (docs) => {
      const { version } = await docs.write([{ ...put("a"), expectedVersion: 0n }]);
      const stale = docs.write([put("b"), { ...put("a", "lost"), expectedVersion: 0n }]);
      expect((await refused(stale, "CONFLICT", "writes[1].expected_version")).version).toBe(version);
      const once = (key: string, text: string) => put(key, text, { ifAbsent: true });
      expect((await docs.write([once("a", "no"), once("c", "yes"), once("c", "no")])).skippedWrites).toEqual([
        0, 2,
      ]);
      expect(await docs.all()).toEqual({ a: "a", c: "yes" });
      await docs.write([{ delete: "a", expectedVersion: version }]);
      await docs.write([once("a", "again")]);
      await refused(docs.write([{ delete: "a", expectedVersion: version }]), "CONFLICT");
    });

    each("answers a repeat with the first outcome, on any replica", async (docs, { replica, id }) => {
      const other = inScope((await replica()).api, docs.scope);
      const writes = [{ ...put("a"), expectedVersion: 0n }, put("a", "no", { ifAbsent: true })];
      const first = await docs.write(writes, { requestId: id });
      await docs.write([put("a", "later")]);
      expect(await other.write(writes, { requestId: id })).toEqual(first);
      await refused(other.write([put("b")], { requestId: id }), "REQUEST_ID_REUSED");
      expect(await docs.all()).toEqual({ a: "later" });
    });

    each("loses no update and shows no half of one, while two replicas race", async (docs, { replica }) => {
      const other = inScope((await replica()).api, docs.scope);
      await docs.write(["a", "b", "c"].map((key) => put(key, "0")));
      const numbersIn = (found) => entriesOf(found).map(([, text]) => Number(text));
      async function increment(from, keys: string[]) {
        for (let done = 0; done < 5; ) {
          const found = await from.get(...keys);
          const writes = numbersIn(found).map((value, at) => ({
            ...put(keys[at], String(value + 1)),
            expectedVersion: found[at].version,
          }));
          done += await from.write(writes).then(
            () => 1,
            (error) => refused(Promise.reject(error), "CONFLICT").then(() => 0),
          );
          const [, b, c] = numbersIn(await from.list());
          expect(b).toBe(c);
        }
      }
      await Promise.all(
        [docs, other].flatMap((from) => [increment(from, ["a"]), increment(from, ["a", "b", "c"])]),
      );
      expect(await docs.all()).toEqual({ a: "20", b: "10", c: "10" });
    });

    each("ends a page before 3 MiB", async (docs, { api }) => {
      const keys = ["a", "b", "c"];
      await docs.write(keys.map((key) => put(key, key.repeat(1_200_000))));
      const sizes = (all) => all.map((page) => page.documents.map(({ value }) => value.length));
      const expected = [[1_200_000, 1_200_000], [1_200_000]];
      expect(sizes(await pages(api.listDocuments, { scope: docs.scope }))).toEqual(expected);
      expect(sizes(await pages(api.getDocuments, { scope: docs.scope, keys }))).toEqual(expected);
    });
  }

  it("names the field of a bad request", async ({ api, id }) => {
    const [chat, hers] = [inScope(api, { conversationId: id }), inScope(api, { userId: id })];
    await invalid(inScope(api, {}).get("a"), "scope");
    await invalid(inScope(api, { userId: id, tenant: true }).list(), "scope");
    await invalid(chat.write([]), "writes");
    await invalid(chat.write([put("a"), {}]), "writes[1]");
    await invalid(chat.write([put("")]), "writes[0].put.key");
    await invalid(chat.write([put("a", "", { metadataJson: "{" })]), "writes[0].put.metadata_json");
    await invalid(chat.write([put("a", "", { ttl: seconds(1) })]), "writes[0].put.ttl");
    await invalid(chat.write([{ deletePrefix: "a", expectedVersion: 1n }]), "writes[0].expected_version");
    await invalid(hers.write([put("a")], { expectedVersion: 0n }), "expected_version");
    await invalid(hers.list({ pageToken: "f.!" }), "page_token");
    await refused(hers.write([put("k".repeat(1025))]), "LIMIT_EXCEEDED", "writes[0].put.key");
    await missing(api.getConversation({ conversationId: id }));
  });

  it("commits with messages and a move of the head, and events name the keys", async ({ api, chat, id }) => {
    const docs = inScope(api, { conversationId: id });
    await missing(docs.write([put("w")], { mustExist: true }));
    await docs.write([put("w")], { create: { title: "made" } });
    await chat.add(talk("u", "a"), { documents: [put("c/1")] });
    const failing = { documents: [{ ...put("c/1"), expectedVersion: 0n }] };
    await refused(chat.add([user("lost")], failing), "CONFLICT", "documents[0].expected_version");
    const documents = [{ deletePrefix: "c/" }, put("w", "no", { ifAbsent: true }), put("c/2")];
    expect(await chat.append({ headId: "u", documents })).toMatchObject({
      headId: "u",
      skippedDocuments: [1],
    });
    expect([(await chat.get()).title, await chat.ids(), await docs.keys()]).toEqual([
      "made",
      ["u"],
      ["c/2", "w"],
    ]);
    expect(await chat.events()).toMatchObject([
      { kind: EventKind.DOCUMENTS_CHANGED, created: true, documents: { keys: ["w"] } },
      { kind: EventKind.APPENDED, headId: "a", documents: { keys: ["c/1"] } },
      { headId: "u", documents: { keys: ["c/2"], deletedPrefixes: ["c/"] } },
    ]);
  });

  it("is not held back by a run, outlasts an erase, and goes with its conversation", async ({
    api,
    chat,
    id,
  }) => {
    const docs = inScope(api, { conversationId: id });
    const { runId } = await chat.add([user("u"), live("a")]);
    await docs.write([put("a")]);
    await chat.append({ documents: [put("b", LARGE)] });
    await refused(chat.append({ documents: [put("c")], headId: "u" }), "RUN_IN_PROGRESS");
    await chat.cancelRun();
    await refused(docs.write([put("c")], { runId }), "RUN_CANCELLED");
    await chat.replaceMessages({ messages: talk("v"), erase: true });
    await api.sweep({});
    expect(await docs.all()).toEqual({ a: "a", b: LARGE });
    await chat.deleteConversation();
    expect(await docs.all()).toEqual({});
    await docs.write([put("new")]);
    expect(await docs.keys()).toEqual(["new"]);
  });

  it("is copied by a branch that asks, and by an export and import", async ({ api, chat, id }) => {
    const docs = inScope(api, { conversationId: id });
    const huge = "h".repeat(2_000_000);
    await chat.add(talk("u"));
    await docs.write([put("a", huge), put("b", huge), put("c", "small", { metadataJson: "7" })]);
    const contentOf = async (conversationId: string) =>
      (await inScope(api, { conversationId }).list()).map(({ version, value, ...rest }) => ({
        ...rest,
        value: Buffer.from(value).toString(),
      }));
    const original = await contentOf(id);
    const [bare, branch] = [await chat.fork(), await chat.fork({ copyDocuments: true })];
    const frames = await collect(chat.exportConversation());
    expect(frames.map((frame) => frame.documents.length)).toEqual([1, 2]);
    await chat.deleteConversation();
    await api.sweep({});
    expect([await contentOf(bare.id), await contentOf(branch.id)]).toEqual([[], original]);
    await api.importConversation(sending(frames.map(({ $typeName, ...frame }) => frame)));
    expect([await contentOf(id), await chat.ids()]).toEqual([original, ["u"]]);
  });

  it("expires by its own ttl, with or without the sweeper, on every replica", async ({
    api,
    clock,
    id,
    replica,
  }) => {
    clock.advance(HOUR);
    await api.sweep({});
    const docs = inScope(api, { userId: id });
    const behind = inScope((await replica({ clock: () => clock.now() - 5 * SECOND })).api, docs.scope);
    await docs.write(["read", "swept", "kept", "taken"].map((key) => put(key, LARGE, { ttl: seconds(10) })));
    await docs.write([put("kept")]);
    expect(ms((await docs.get("read"))[0].expireTime)).toBe(clock.now() + 10 * SECOND);
    clock.advance(10 * SECOND);
    expect(await behind.get("read")).toHaveLength(1);
    expect([await docs.get("read"), await behind.get("read")]).toEqual([[], []]);
    expect((await docs.write([put("taken", "anew", { ifAbsent: true })])).skippedWrites).toEqual([]);
    expect((await api.sweep({})).expiredDocuments).toBe(1);
    expect(await docs.all()).toEqual({ kept: "kept", taken: "anew" });
  });

  it("goes with its user in a purge, and nobody else's does", async ({ api, id }) => {
    const [hers, his, shared] = [{ userId: id }, { userId: `${id}2` }, { tenant: true }].map((scope) =>
      inScope(api, scope),
    );
    for (const docs of [hers, his, shared])
      await docs.write([put(id, LARGE, { ttl: seconds(99) })], { requestId: id });
    const users = async () =>
      (await pages(api.listDocumentUsers, { pageSize: 2 })).flatMap((page) => page.userIds);
    expect((await users()).filter((each) => each === id || each === `${id}2`)).toHaveLength(2);
    expect((await api.purge({ userId: id })).deletedDocuments).toBe(1);
    expect(await users()).not.toContain(id);
    expect(await Promise.all([hers, his, shared].map(async (docs) => (await docs.get(id)).length))).toEqual([
      0, 1, 1,
    ]);
  });
}
