// The ledger between its commits: folds that race reports and each other, die half way, or meet damage.

import { create } from "@bufbuild/protobuf";
import { timestampFromMs } from "@bufbuild/protobuf/wkt";
import { expect, onTestFinished, test, vi } from "vitest";
import { PurgeRequestSchema, UsageGroup } from "../../../src/common/api.js";
import { limits } from "../../../src/common/limits.js";
import { createEngine } from "../../../src/engine/index.js";
import { backendOf } from "../../../src/storage/backend-of.js";
import { ledgerKeys } from "../../../src/storage/layout.js";
import { collect, sending } from "../../behaviour/calls.js";
import { assistant, range, result, talk } from "../../behaviour/messages.js";
import { HOUR, ownWorld } from "../../behaviour/world.js";
import { connectTo } from "../../server/support.js";
import { Random, seeds } from "../../support/random.js";
import { allEntries, allKeys } from "../../support/records.js";

const { DAY, MODEL, USER } = UsageGroup;
const answer = (outputTokens: bigint, more = {}) => assistant("a", { usage: { outputTokens }, ...more });
const tokens = async (api, request = {}) => (await api.getUsage(request)).total.outputTokens;
const isEntry = (key: string) => key.includes(":spent/");

test("an append without usage leaves nothing in the ledger, and a report writes nothing", async () => {
  const { api, chat, keyv } = await ownWorld();
  await chat.add(talk("u", "a"));
  expect((await allKeys(keyv)).filter(isEntry)).toEqual([]);
  await chat.add([answer(1n), answer(2n)]);
  const commit = vi.spyOn(backendOf(keyv), "commit");
  expect(await tokens(api)).toBe(3n);
  expect(commit).not.toHaveBeenCalled();
  expect((await allKeys(keyv)).filter(isEntry)).toHaveLength(1);
  await api.sweep({});
  expect((await allKeys(keyv)).filter(isEntry)).toEqual([]);
});

test("the writes of one commit share an entry, but for one that is refused or is another owner's", async () => {
  const { api, chat, keyv } = await ownWorld({ search: "off" });
  await chat.add(talk("u"), { create: { userId: "ann" } });
  const backend = backendOf(keyv);
  const commit = backend.commit.bind(backend);
  const queued = [];
  const commits = vi.spyOn(backend, "commit").mockImplementationOnce(async (first) => {
    const writes = [
      () => chat.add([answer(1n)]),
      () => chat.add([answer(2n), result("no call")]).catch(() => "refused"),
      () => chat.add([answer(4n, { model: "other" })]),
      () => chat.set({ userId: "bob" }),
      () => chat.add([answer(8n)]),
      () => chat.add([answer(16n)]),
    ];
    for (const write of writes) {
      queued.push(write());
      // Calls on one connection are taken in order, so the write is in its queue once this is answered.
      await chat.chain();
    }
    return commit(first);
  });
  await chat.add(talk("held"));
  expect(await Promise.all(queued)).toContain("refused");
  expect(commits).toHaveBeenCalledTimes(2);
  expect((await allKeys(keyv)).filter(isEntry)).toHaveLength(2);
  const spent = () => Promise.all(["ann", "bob"].map((userId) => tokens(api, { userId })));
  expect(await spent()).toEqual([5n, 24n]);
  await api.sweep({});
  expect(await spent()).toEqual([5n, 24n]);
});

test.each(["sweep", "purge"])(
  "a report is exact whichever of its reads another replica's %s comes before",
  async (rpc) => {
    const { api, chat, keyv, replica } = await ownWorld({ search: "off" });
    const other = (await replica()).api;
    const backend = backendOf(keyv);
    let countdown = -1;
    for (const name of ["get", "getMany", "scan", "keys"]) {
      const read = backend[name].bind(backend);
      vi.spyOn(backend, name).mockImplementation(async (argument) => {
        if (countdown-- === 0) await other[rpc](rpc === "purge" ? { userId: "ann" } : {});
        return read(argument);
      });
    }
    let reads = 0;
    for (let overtaken = true; overtaken; reads++) {
      await chat.add([answer(1n)], { create: { userId: "ann" } });
      await api.sweep({});
      await chat.add([answer(1n)]);
      countdown = reads;
      const { rows, damaged } = await api.getUsage({ groupBy: [DAY, USER], timeZone: "Asia/Kolkata" });
      overtaken = countdown < 0;
      countdown = -1;
      expect([rows.reduce((sum, row) => sum + row.responses, 0), damaged]).toEqual([2 * (reads + 1), false]);
    }
    expect(reads).toBeGreaterThan(7);
  },
);

test("entries that a fold has added and failed to delete count once", async () => {
  const { api, chat, keyv } = await ownWorld();
  await chat.add([answer(1n)]);
  const backend = backendOf(keyv);
  const commit = backend.commit.bind(backend);
  const failing = vi
    .spyOn(backend, "commit")
    .mockImplementation((each) =>
      each.deletes.some(isEntry) ? Promise.reject(new Error("down")) : commit(each),
    );
  await expect(api.sweep({})).rejects.toThrow("[unavailable]");
  failing.mockRestore();
  await chat.add([answer(2n)]);
  expect(await tokens(api)).toBe(3n);
  await api.sweep({});
  expect(await tokens(api)).toBe(3n);
  expect((await allKeys(keyv)).filter(isEntry)).toEqual([]);
});

test("replicas fold a backlog together, while reports are read", async () => {
  const { api, open, keyv, replica } = await ownWorld({ search: "off" });
  const other = (await replica()).api;
  for (const _ of range(7))
    await Promise.all(
      range(300).map((at) => open(`c${at}`).add([answer(1n)], { create: { userId: `u${at % 30}` } })),
    );
  const [all, one] = await Promise.all([
    tokens(api),
    tokens(other, { userId: "u0" }),
    api.sweep({}),
    other.sweep({}),
  ]);
  expect([all, one, await tokens(other)]).toEqual([2100n, 70n, 2100n]);
  expect((await allEntries(keyv)).filter((entry) => entry.includes("/usage/"))).toEqual([]);
});

test.each(seeds(2))("any report equals a plain sum over the responses, at seed %i", async (seed) => {
  const random = new Random(seed);
  const { api, clock } = await ownWorld({ search: "off" });
  const QUARTER = HOUR / 4;
  const sometime = () =>
    clock.now() - random.below(random.pick([3, 40, 1200]) * 24) * HOUR - random.below(HOUR);
  const responses = range(300).map(() => ({
    userId: random.pick(["", "ann", "bo"]),
    model: random.pick(["", "m", "n"]),
    time: sometime(),
    tokens: BigInt(1 + random.below(1e6)),
  }));
  for (const userId of ["", "ann", "bo"]) {
    const messages = responses
      .filter((each) => each.userId === userId)
      .map(({ model, time, tokens }) => answer(tokens, { model, createTime: timestampFromMs(time) }));
    await api.importConversation(sending([{ conversation: { userId }, messages }]));
  }
  for (const _ of range(20)) {
    const timeZone = random.pick([
      "UTC",
      "America/St_Johns",
      "Australia/Lord_Howe",
      "Pacific/Chatham",
      "America/Santiago",
    ]);
    const groupBy = [DAY, MODEL, USER].filter(() => random.chance(0.6));
    const userId = random.pick(["", "", "ann"]);
    const [start, end] = [sometime(), sometime()]
      .map((time) => time - (time % QUARTER))
      .sort((a, b) => a - b);
    const format = new Intl.DateTimeFormat("sv", { timeZone });
    const expected = {};
    for (const { time, tokens, ...of } of responses) {
      if (time < start || time >= end || (userId && of.userId !== userId)) continue;
      const parts = { [DAY]: format.format(time), [USER]: of.userId, [MODEL]: of.model };
      const key = [DAY, USER, MODEL].map((group) => (groupBy.includes(group) ? parts[group] : "")).join();
      expected[key] = (expected[key] ?? 0n) + tokens;
    }
    const span = { startTime: timestampFromMs(start), endTime: timestampFromMs(end) };
    const { rows, total } = await api.getUsage({ userId, groupBy, timeZone, ...span });
    const found = (groupBy.length > 0 ? rows : [total]).filter(({ responses }) => responses > 0);
    expect(
      Object.fromEntries(found.map((row) => [[row.day, row.userId, row.model].join(), row.outputTokens])),
    ).toEqual(expected);
  }
});

/** Imports an export's conversation and messages. */
function restore(api, frames, changes = {}) {
  const conversation = { ...frames[0].conversation, ...changes };
  return api.importConversation(
    sending([{ conversation, messages: frames.flatMap(({ messages }) => messages) }]),
  );
}

test("usage that follows an import counts, though a replica with a slower clock wrote it", async () => {
  const { api, clock, replica } = await ownWorld({ search: "off" });
  const slow = await replica({ clock: () => clock.now() - 50 });
  await api.importConversation(sending([{ conversation: { id: "moved" }, messages: [answer(8n)] }]));
  await slow.open("moved").add([answer(1n)]);
  expect(await tokens(api)).toBe(9n);
  await restore(api, await collect(api.exportConversation({ conversationId: "moved" })), { id: "copy" });
  expect(await tokens(api)).toBe(9n);
});

test.each([
  ["a replica with a slower clock imports it", { behindMs: 50, userId: "ann" }],
  ["it has another owner, whose entries come first in a backlog", { behindMs: 0, userId: "cy" }],
])("a copy adds nothing to usage that is not folded yet, when %s", async (_, { behindMs, userId }) => {
  const { api, chat, open, clock, replica } = await ownWorld({ search: "off" });
  const importer = await replica({ clock: () => clock.now() - behindMs });
  const spend = (conversation, userId) => conversation.add([answer(1n)], { create: { userId } });
  await Promise.all(range(500).map((at) => spend(open(`c${at}`), "ann")));
  clock.advance(1);
  await spend(chat, "ann");
  await restore(importer.api, await collect(chat.exportConversation()), { id: "copy", userId });
  expect(await tokens(api)).toBe(501n);
});

test("a copy of an import adds nothing, though a replica with a slower clock makes it", async () => {
  const { api, clock, replica } = await ownWorld({ search: "off" });
  const slow = await replica({ clock: () => clock.now() - 50 });
  await api.importConversation(sending([{ conversation: { id: "moved" }, messages: [answer(8n)] }]));
  await restore(slow.api, await collect(api.exportConversation({ conversationId: "moved" })), { id: "copy" });
  expect(await tokens(api)).toBe(8n);
});

test("an import adds nothing for the models that a conversation's totals do not name", async () => {
  const { api, chat } = await ownWorld({ search: "off" });
  const count = limits.modelsInTotals + 5;
  await chat.add(range(count).map((at) => answer(1n, { model: `m${at}` })));
  await restore(api, await collect(chat.exportConversation()), { id: "copy" });
  expect(await tokens(api)).toBe(BigInt(count));
});

const guard = ledgerKeys("default").guard;

test.each([
  ["an entry that is damaged", isEntry, Buffer.from("rubbish")],
  ["an entry that is missing", isEntry, undefined],
  ["damaged sums", (key) => key.startsWith(`${guard}/0/t/`), Buffer.from("rubbish")],
  ["a damaged guard", (key) => key === guard, Buffer.from("rubbish")],
])("reports and Check tell of %s, and later usage still counts", async (_, isVictim, value) => {
  const { api, chat, keyv, server } = await ownWorld();
  const admin = connectTo(server, "gRPC port");
  await chat.add([answer(1n)]);
  await api.sweep({});
  await chat.add([answer(2n)]);
  const key = (await allKeys(keyv)).find(isVictim);
  const revision = (await keyv.get(key)).subarray(0, 16);
  const change = value ? { puts: new Map([[key, value]]), deletes: [] } : { puts: new Map(), deletes: [key] };
  await backendOf(keyv).commit({
    guards: [{ key, revision }],
    absent: [],
    addEntries: [],
    removeEntries: [],
    ...change,
  });
  if (value) expect((await api.getUsage({})).damaged).toBe(true);

  await api.sweep({});
  const before = await tokens(api);
  await chat.add([answer(4n)]);
  await api.sweep({});
  expect(await api.getUsage({})).toMatchObject({ damaged: true, total: { outputTokens: before + 4n } });
  expect((await allEntries(keyv)).filter((entry) => entry.includes("/usage/"))).toEqual([]);
  const found = (await collect(admin.check({}))).flatMap(({ damaged }) => damaged);
  expect(found).toMatchObject([{ tenant: "default", cause: expect.stringContaining("spend ledger") }]);
  await api.purge({ all: true });
  expect(await api.getUsage({})).toMatchObject({ damaged: false, total: { responses: 0 } });
});

test("a user's own purge leaves their spend under their name, so that it resets no quota", async () => {
  const { api, chat, keyv } = await ownWorld();
  await chat.add([answer(5n)], { create: { userId: "ann" } });
  const { handlers, close } = await createEngine(keyv, { sweepIntervalMs: 0 });
  onTestFinished(close);
  const asAnn = { caller: { tenant: "default", userId: "ann" }, signal: new AbortController().signal };
  const purged = await handlers.purge(create(PurgeRequestSchema, { userId: "ann" }), asAnn);
  expect([purged.deletedConversations, await tokens(api, { userId: "ann" })]).toEqual([1, 5n]);
  await api.purge({ userId: "ann" });
  expect(await tokens(api, { userId: "ann" })).toBe(0n);
});
