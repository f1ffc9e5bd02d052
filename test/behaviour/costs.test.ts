// Costs are counted as storage calls, records and bytes, which unlike times are the same on every run.
import { expect, test, vi } from "vitest";
import { Format } from "../../src/common/api.js";
import { backendOf } from "../../src/storage/backend-of.js";
import { uidKeys } from "../../src/storage/layout.js";
import { allEntries, allKeys, isMessageKey } from "../support/records.js";
import { reading, refused } from "./calls.js";
import { assistant, call, change, live, range, result, talk, user, words } from "./messages.js";
import { HOUR, ownWorld } from "./world.js";

// A version's random nonce is stored as a varint, so only the upper half of its range always takes the same room.
vi.mock("node:crypto", async (original) => {
  const crypto = await original();
  return { ...crypto, randomInt: (min, max) => crypto.randomInt(max === 2 ** 32 ? 2 ** 31 : min, max) };
});

const KiB = 1024;
const sum = (numbers: number[]) => numbers.reduce((a, b) => a + b, 0);

/** A world with no cache to speak of and no background work, and `cost`, which says what a call asks of storage. */
async function meteredWorld() {
  const world = await ownWorld({ cacheBytes: KiB, pollIntervalMs: HOUR });
  const backend = backendOf(world.keyv);
  const spies = ["get", "getMany", "commit", "scan", "keys"].map((name) => vi.spyOn(backend, name));
  async function cost(work) {
    for (const spy of spies) spy.mockClear();
    await work();
    const [gets, manyGets, commits] = spies.map((spy) => spy.mock.calls.map(([argument]) => argument));
    const puts = commits.flatMap(({ puts }) => [...puts]);
    return {
      calls: sum(spies.map((spy) => spy.mock.calls.length)),
      read: [...gets, ...manyGets.flat()],
      written: puts.map(([key]) => key),
      bytes: sum(puts.map(([, value]) => value.length)),
    };
  }
  return { ...world, cost };
}

async function diskBytes(keyv, chosen = (_key: string) => true) {
  const keys = (await allKeys(keyv)).filter(chosen);
  const values = await keyv.getMany(keys);
  return sum(keys.map((key, index) => key.length + values[index].length));
}

const turns = (count: number, turn) => range(count).flatMap((index) => turn(`${index}`));
const plain = (n) => talk(`u${n}`, `a${n}`);
const histories = {
  "plain turns": plain,
  "regenerated turns": (n) => [...plain(n), assistant("again", { parentId: `u${n}` })],
  "turns with sub-agents": (n) => [...plain(n), assistant("side", { sidechain: true, agentId: n })],
  "turns with tools": (n) => [user(n), call("c"), result("c"), assistant(n)],
  "turns with tools after an abandoned call": (n) =>
    n === "0" ? [call("left")] : [user(n), call("c"), result("c")],
};
const operations = {
  append: (chat) => chat.add([user("u", { id: "new" }), call("z")], { requestId: "r" }),
  "append a result": (chat) => chat.add([result("z")]),
  "read the last 50": (chat) => chat.getChain({ limit: 50 }),
  "get a message": (chat) => chat.message("new"),
  "build a context": (chat) => chat.getContext({ format: Format.OPENAI_CHAT, maxMessages: 20 }),
  branch: (chat) => chat.branch(),
};

test.each(Object.entries(histories))("no cost grows from 100 to 1,600 %s", async (_, turn) => {
  const { open, cost } = await meteredWorld();
  const [short, long] = [open("short"), open("long")];
  await short.add(turns(100, turn));
  await long.add(turns(1600, turn));
  for (const [name, operation] of Object.entries(operations)) {
    const [small, large] = [await cost(() => operation(short)), await cost(() => operation(long))];
    expect.soft(large.calls, `${name}: calls`).toBeLessThanOrEqual(small.calls * 1.5);
    expect.soft(large.read.length, `${name}: records read`).toBeLessThanOrEqual(small.read.length * 1.5);
    expect.soft(large.bytes, `${name}: bytes written`).toBeLessThanOrEqual(small.bytes * 1.5);
  }
});

test("an append to a branch takes no more calls after 30 generations than after 2", async () => {
  const { chat, cost } = await meteredWorld();
  const calls = [];
  for (let generation = 0, current = chat; generation <= 30; generation++) {
    calls.push((await cost(() => current.add(talk(`${generation}`)))).calls);
    current = await current.fork();
  }
  expect(calls[30]).toBeLessThanOrEqual(calls[2]);
});

test("a page of a chain with its sidechains does not read all that an edit left behind", async () => {
  const { chat, cost } = await meteredWorld();
  await chat.add(turns(2000, plain));
  await chat.add([user("edited", { parentId: "a0" })]);
  const { read } = await cost(() => chat.getChain({ includeSidechains: true, limit: 50 }));
  expect(read.length).toBeLessThan(1000);
});

test("a plain append is one commit, and neither reads nor rewrites the state or the settings", async () => {
  const { chat, cost } = await meteredWorld();
  const stateChanges = [change("incrementSequence")];
  const { uid } = await chat.add(talk("u"), { create: { title: "T" }, stateChanges });
  const append = await cost(() =>
    chat.add([assistant("a", { usage: { inputTokens: 1n } })], { requestId: "r" }),
  );
  expect(append).toMatchObject({ calls: 1, read: [] });
  expect(append.written).not.toContain(uidKeys.state(uid));
  expect(append.written).not.toContain(uidKeys.settings(uid));
  expect((await cost(() => chat.apply(...stateChanges))).written).toContain(uidKeys.state(uid));
});

test("saving a whole history writes only what is new", async () => {
  const { chat, cost } = await meteredWorld();
  await chat.replaceMessages({ messages: turns(100, plain) });
  const { written } = await cost(() => chat.replaceMessages({ messages: turns(101, plain) }));
  expect(written.filter(isMessageKey)).toHaveLength(2);
});

test("a delta costs the same late in a reply as early", async () => {
  const { chat, cost } = await meteredWorld();
  await chat.add([live("a")]);
  const costs = [];
  for (const index of range(100))
    costs.push(await cost(() => chat.appendDelta({ messageId: "a", index, deltas: words("x".repeat(100)) })));
  expect(costs[99]).toMatchObject({ calls: 1, read: [] });
  // The head holds the lengths of the last 16 deltas, so it is full from then on.
  expect(costs[99].bytes - costs[15].bytes).toBeLessThan(8);
});

test("a subscriber gets the deltas that its own replica commits, with no read", async () => {
  const { chat, cost } = await meteredWorld();
  await chat.add([live("a")]);
  const frames = reading((options) => chat.subscribe({}, options));
  await frames.until(({ frame }) => frame.case === "caughtUp");
  const { read } = await cost(async () => {
    await chat.appendDelta({ messageId: "a", index: 0, deltas: words("Hello") });
    const [{ frame }] = await frames.until(({ frame }) => frame.case === "deltas");
    expect(frame.value.deltas).toMatchObject(words("Hello"));
  });
  expect(read).toEqual([]);
});

test("a finished reply takes the same space as one appended whole", async () => {
  const [streamed, whole] = [await ownWorld(), await ownWorld()];
  await streamed.chat.add([live("a")]);
  for (const index of range(50))
    await streamed.chat.appendDelta({ messageId: "a", index, deltas: words("x".repeat(20)) });
  await streamed.chat.appendDelta({ messageId: "a", index: 50, finish: {} });
  await whole.chat.add(await streamed.chat.chain());

  const extra = async (chosen?) =>
    (await diskBytes(streamed.keyv, chosen)) - (await diskBytes(whole.keyv, chosen));
  // It remembers how many deltas it took and the lengths of the last 16, and has one more event.
  const lengthsBytes = 3 + 16;
  expect((await extra(isMessageKey)) - lengthsBytes).toBeLessThan(8);
  expect((await allKeys(streamed.keyv)).length).toBe((await allKeys(whole.keyv)).length + 1);
  expect((await extra()) - lengthsBytes).toBeLessThan(150);
});

test("disk grows linearly, and the index not at all", async () => {
  const { chat, keyv } = await ownWorld();
  const sizes = [];
  for (const round of range(3)) {
    await Promise.all(
      range(100).map((n) => chat.add([user("x".repeat(KiB))], { requestId: `${round}-${n}` })),
    );
    sizes.push({ bytes: await diskBytes(keyv), entries: (await allEntries(keyv)).length });
  }
  expect(sizes[2].bytes / sizes[0].bytes).toBeCloseTo(3, 1);
  expect(sizes[2].bytes).toBeLessThan(1.5 * 300 * KiB);
  expect(sizes[2].entries).toBe(sizes[0].entries);
});

test("a small change of settings does not store the large ones again", async () => {
  const { chat, keyv } = await ownWorld();
  await chat.create({ summary: "x".repeat(100 * KiB) });
  const before = await diskBytes(keyv);
  for (const n of range(10))
    await chat.updateConversation({ conversation: { title: `${n}` }, requestId: `${n}` });
  expect((await diskBytes(keyv)) - before).toBeLessThan(100 * KiB);
});

test("a branch copies no message", async () => {
  const { chat, keyv } = await ownWorld();
  await chat.add(turns(50, plain));
  await (await chat.fork()).fork();
  expect((await allKeys(keyv)).filter(isMessageKey)).toHaveLength(100);
});

test("saving the whole history at each turn, with request ids, takes linear space, and a retry gets every id", async () => {
  const { chat, keyv } = await ownWorld();
  const save = (count: number) =>
    chat.replaceMessages({ requestId: `r${count}`, messages: turns(count, plain) });
  const sizes = [];
  for (const count of range(121).slice(1)) {
    await save(count);
    if (count % 40 === 0) sizes.push(await diskBytes(keyv));
  }
  expect(sizes[2] - sizes[1]).toBeLessThan(1.1 * (sizes[1] - sizes[0]));
  expect(await save(3)).toMatchObject({
    version: 3n,
    kept: 4,
    messageIds: ["u0", "a0", "u1", "a1", "u2", "a2"],
  });
  await chat.replaceMessages({ erase: true, messages: turns(2, plain) });
  expect((await save(2)).messageIds).toEqual(["u0", "a0", "u1", "a1"]);
  expect(await save(3)).toMatchObject({ version: 3n, messageIds: [] });
});

test("branches of branches take linear space, and many ids are checked without asking each ancestor for each", async () => {
  const { api, open, keyv, cost } = await meteredWorld();
  const sizes = [];
  for (const depth of range(192)) {
    await open(`b${depth}`).add([user("u", { id: `u${depth}` })]);
    await open(`b${depth}`).branch({ newConversationId: `b${depth + 1}` });
    if (depth % 64 === 63) sizes.push(await diskBytes(keyv));
  }
  expect(sizes[2] - sizes[1]).toBeLessThan(1.1 * (sizes[1] - sizes[0]));

  for (const depth of range(192)) await open(`b${depth}`).deleteConversation();
  await api.sweep({});
  const last = open("b192");
  expect(await last.ids()).toEqual(range(192).map((depth) => `u${depth}`));
  const fresh = range(1000).map((n) => user("new", { id: `n${n}` }));
  await refused(last.add([...fresh, user("again", { id: "u7" })]), "MESSAGE_EXISTS", "messages[1000]");
  expect((await cost(() => last.add(fresh))).read.length).toBeLessThan(100);
});

test("a deep branch outlives the ancestors from before its chain's root", async () => {
  const { api, open } = await meteredWorld();
  for (const depth of range(70)) {
    await open(`b${depth}`).add([user("u", { id: `u${depth}`, newRoot: depth === 68 })]);
    await open(`b${depth}`).branch({ newConversationId: `b${depth + 1}` });
  }
  for (const depth of range(70)) await open(`b${depth}`).deleteConversation();
  await api.sweep({});
  await open("b70").add([user("u", { id: "u70" })]);
  const fork = await open("b70").fork();
  expect(await fork.ids()).toEqual(["u68", "u69", "u70"]);
});

test("many watchers share the reads that tell them whether the store went back", async () => {
  const { api, open, cost } = await meteredWorld();
  for (const index of range(64)) await open(`c${index}`).add([user("u")]);
  const watchers = range(50).map(() => reading((options) => api.watchConversations({}, options)));
  const allHear = (check) => Promise.all(watchers.map((watcher) => watcher.until(check)));
  await allHear(({ caughtUp }) => caughtUp);
  const { read } = await cost(async () => {
    await open("next").add([user("u")]);
    await allHear(({ notices }) => notices.some(({ conversationId }) => conversationId === "next"));
  });
  // Each has 16 witnesses. They do not all wake at once, so some reads are repeated.
  expect(read.length).toBeLessThan(16 * 10);
});
