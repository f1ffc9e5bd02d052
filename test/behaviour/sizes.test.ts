import { toBinary } from "@bufbuild/protobuf";
import { describe, expect, test } from "vitest";
import { ConversationService, Format, Role, StateService } from "../../src/common/api.js";
import { collect, pages, refused, sending } from "./calls.js";
import { exported } from "./contract/transfer.js";
import {
  assistant,
  call,
  change,
  delta,
  idsOf,
  live,
  part,
  range,
  result,
  talk,
  textOf,
  user,
  words,
} from "./messages.js";
import { sharedWorld } from "./world.js";

const KiB = 1024;
const MiB = 1024 * KiB;
const PAGE = 3 * MiB;

const world = sharedWorld();
const filler = (bytes: number) => "x".repeat(bytes);
const json = (bytes: number) => `"${filler(bytes - 2)}"`;
const variable = (name: string, bytes: number) => change("setVariable", { name, valueJson: json(bytes) });
const methods = { ...ConversationService.method, ...StateService.method };
const largest = (rpc: string, frames) =>
  Math.max(...frames.map((each) => toBinary(methods[rpc].output, each).length));
const fromStart = { fromBeginning: true, stopWhenCaughtUp: true };

describe("a page or a frame ends before 3 MiB", () => {
  const ids = range(8).map(String);
  const heavy = ids.map((id) => (Number(id) % 2 ? assistant : user)(filler(700 * KiB), { id }));

  test("in every read of messages", async () => {
    const { chat } = world();
    await chat.add(heavy);
    const chain = await pages(chat.getChain);
    const formatted = await pages(chat.getChain, { format: Format.OPENAI_CHAT });
    const listing = await pages(chat.listMessages);
    const exchanges = await pages(chat.listExchanges);
    const frames = await collect(chat.exportConversation());
    const reads = { getChain: [...chain, ...formatted], listMessages: listing, listExchanges: exchanges };
    for (const [rpc, all] of Object.entries({ ...reads, exportConversation: frames }))
      expect(largest(rpc, all), rpc).toBeLessThan(PAGE);
    for (const all of [chain.reverse(), listing, frames])
      expect(all.flatMap(({ messages }) => idsOf(messages))).toEqual(ids);
    expect(formatted.flatMap(({ json }) => JSON.parse(json).messages)).toHaveLength(8);
    expect(exchanges.flatMap((page) => page.exchanges)).toHaveLength(4);
  });

  test("in an event, whose last frame alone has the cursor", async () => {
    const { chat } = world();
    await chat.add(heavy, { stateChanges: [variable("v", MiB)] });
    const frames = await collect(chat.subscribe(fromStart));
    expect(largest("subscribe", frames)).toBeLessThan(PAGE);
    const events = frames.slice(0, -1).map(({ frame }) => frame.value);
    expect(events.flatMap(({ messages }) => idsOf(messages))).toEqual(ids);
    expect(events.pop()).toMatchObject({ more: false, headId: "7", cursor: expect.stringMatching(/./) });
    expect(events).toMatchObject(events.map(() => ({ version: 1n, more: true, cursor: "" })));
  });

  const bulkyChanges = {
    "large state changes": range(5).map(() => variable("v", MiB)),
    "small state changes with large results": range(40).map(() => change("lookUpFormField", { name: "f" })),
  };
  test.each(Object.entries(bulkyChanges))(
    "in an event of %s, unless they are refused",
    async (_, changes) => {
      const { chat } = world();
      const write = chat
        .apply(change("storeFormField", { name: "f", callId: filler(512 * KiB) }))
        .then(() => chat.apply(...changes));
      await write.catch(() => refused(write, "LIMIT_EXCEEDED"));
      await chat.add(talk("u"));
      expect(largest("subscribe", await collect(chat.subscribe(fromStart)))).toBeLessThan(PAGE);
    },
  );

  test("in deltas", async () => {
    const { chat } = world();
    await chat.add([live("a")]);
    const stream = await chat.follow();
    await chat.appendDelta({ messageId: "a", deltas: words(...range(5).map(() => filler(MiB))) });
    const frames = await stream.until(({ frame: { value } }) => value.index + value.deltas.length === 5);
    expect(largest("subscribe", frames)).toBeLessThan(PAGE);
    expect(frames.flatMap(({ frame }) => frame.value.deltas)).toHaveLength(5);
  });

  test("in listings of conversations", async () => {
    const { api, open, named, id: sessionId } = world();
    for (const assistant of "abcdefgh")
      await open(named(assistant)).create({ sessionId, assistant, summary: filler(512 * KiB) });
    const all = await pages(api.listConversations, { sessionId });
    expect(largest("listConversations", all)).toBeLessThan(PAGE);
    expect(all.flatMap(({ conversations }) => conversations)).toHaveLength(8);
    expect(largest("getSession", [await api.getSession({ sessionId })])).toBeLessThan(PAGE);
  });

  test("or, in an export with the largest settings and state, before the 4 MiB that stock clients accept", async () => {
    const { chat } = world();
    const providerFields = [{ format: Format.GEMINI, json: `{"a":${json(MiB - 6)}}` }];
    await chat.create({ summary: filler(512 * KiB), metadataJson: json(64 * KiB), providerFields });
    await chat.add([user(filler(MiB))], { stateChanges: [variable("v", 2 * MiB - KiB)] });
    expect(largest("exportConversation", await collect(chat.exportConversation()))).toBeLessThan(4 * MiB);
  });

  test("but holds one message at least", async () => {
    const { chat } = world();
    await chat.add([user("before"), assistant(filler(5 * MiB)), user("after")]);
    for (const all of [await pages(chat.getChain), await pages(chat.listMessages), await chat.events()])
      expect(all.map(({ messages }) => messages.length)).toEqual([1, 1, 1]);
  });
});

describe("limits", () => {
  test("a field may be at its limit, and no byte over", async () => {
    const { api, chat, id } = world();
    await chat.create();
    const writes = [
      ["title", 4 * KiB, (size) => chat.set({ title: `é${filler(size - 2)}` })],
      ["tags", 64, (size) => chat.set({ tags: range(size).map(String) })],
      ["summary", 512 * KiB, (size) => chat.set({ summary: filler(size) })],
      ["metadata_json", 64 * KiB, (size) => chat.set({ metadataJson: json(size) })],
      ["messages[0].metadata_json", 64 * KiB, (size) => chat.add([user("u", { metadataJson: json(size) })])],
      ["messages[0].model", 256, (size) => chat.add([user("u", { model: filler(size) })])],
      [
        "fields_json",
        64 * KiB,
        (size) => api.putSession({ session: { id, fieldsJson: `{"a":${json(size - 6)}}` } }),
      ],
      ["changes", 1000, (size) => chat.apply(...range(size).map(() => change("incrementSequence")))],
    ];
    for (const [field, limit, write] of writes) {
      await write(limit);
      await refused(write(limit + 1), "LIMIT_EXCEEDED", field);
    }
  });

  test("a request takes 10,000 messages, and a read gives 1,000 by default", async () => {
    const { chat } = world();
    const messages = range(10_001).map((index) => user(`${index}`));
    await refused(chat.add(messages), "LIMIT_EXCEEDED", "messages");
    await chat.add(messages.slice(1));
    const texts = await chat.texts();
    expect([texts.length, texts[0], texts.at(-1)]).toEqual([1000, "9001", "10000"]);
  });

  test("the working state stops at 2 MiB, and can still shrink", async () => {
    const { chat } = world();
    await chat.apply(variable("a", MiB), variable("b", MiB - KiB));
    await refused(chat.add([user("u")], { stateChanges: [variable("c", 2 * KiB)] }), "LIMIT_EXCEEDED");
    await chat.apply(variable("c", 2 * KiB), change("deleteVariable", { name: "a" }));
    expect(await chat.get()).toMatchObject({ version: 2n, chainLength: 0 });
  });

  test("a live reply stops at 32 MiB and at 4,096 parts, and can still be finished", async () => {
    const { chat } = world();
    await chat.add([live("a")]);
    const parts = range(4097).map((index) => delta("text", "x", index));
    await refused(chat.appendDelta({ messageId: "a", deltas: parts }), "LIMIT_EXCEEDED");
    const half = words(filler(16 * MiB));
    await chat.appendDelta({ messageId: "a", deltas: half });
    await refused(chat.appendDelta({ messageId: "a", index: 1, deltas: half }), "LIMIT_EXCEEDED");
    await chat.appendDelta({ messageId: "a", index: 1, finish: {} });
    expect(textOf(await chat.message("a")).length).toBe(16 * MiB);
  });

  test("a list in the working state stops at 10,000 entries", async () => {
    const { chat } = world();
    const variables = range(10_000).map((index) => ({ name: `${index}`, valueJson: "0" }));
    await chat.apply(change("replaceState", { variables }));
    await refused(chat.apply(variable("more", 2)), "LIMIT_EXCEEDED");
  });

  test("a request that forks again and again behind many open calls is refused", async () => {
    const { chat } = world();
    const { headId: parentId } = await chat.add(range(400).map((index) => call(`${index}`)));
    await refused(chat.add(range(400).map(() => result("0", { parentId }))), "LIMIT_EXCEEDED");
    await chat.add(range(400).map((index) => result(`${index}`)));
    expect(await chat.openCalls()).toEqual([]);
  });

  test("a conversation has at most 64 live replies", async () => {
    const { chat } = world();
    const replies = range(65).map((index) => live(`${index}`, { sidechain: true, agentId: `${index}` }));
    await chat.add(replies.slice(1));
    await refused(chat.add(replies.slice(0, 1)), "LIMIT_EXCEEDED");
  });

  test("the newest 1,000 open calls are listed", async () => {
    const { chat } = world();
    const parts = range(1001).map((index) => part("toolCall", { id: `${index}`, name: "f" }));
    await chat.add([{ id: "a", role: Role.ASSISTANT, parts }]);
    expect(await chat.openCalls()).toEqual(range(1000).map((index) => `a:${index + 1}`));
  });

  test("an open call is listed behind any number of answered ones", async () => {
    const { chat } = world();
    await chat.add([call("open", { id: "a" }), ...range(1100).flatMap(() => [call("c"), result("c")])]);
    expect(await chat.openCalls({ limit: 1 })).toEqual(["a:open"]);
  });
});

test("a large import shows nothing until it has ended well", async () => {
  const { api, chat, id, open, named } = world();
  const source = open(named("source"));
  await source.add(range(6).map((index) => user(filler(600 * KiB), { id: `${index}` })));
  const { conversation, messages } = await exported(source);
  const frames = [
    { conversation: { ...conversation, id, userId: id } },
    ...messages.map((each) => ({ messages: [each] })),
  ];

  await refused(
    api.importConversation(sending([...frames, { messages: [result("none")] }])),
    "ORPHAN_TOOL_RESULT",
  );
  expect((await api.listConversations({ userId: id })).conversations).toEqual([]);
  expect((await api.sweep({})).freedMessages).toBe(6);
  await api.importConversation(sending(frames));
  expect(await chat.tree()).toEqual(await source.tree());
});
