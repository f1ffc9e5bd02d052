// The store goes back in time under running servers, and no connection breaks. Histories then grow again, so that
// the same uid, version and slot name other content. failover.test.ts does the same with real databases.

import { describe, expect, onTestFinished, test, vi } from "vitest";
import { createTurnstore } from "../../src/client/node.js";
import { TurnstoreSession } from "../../src/integrations/openai-agents/index.js";
import { TurnstoreStateAccessor } from "../../src/integrations/openrouter/index.js";
import { backendOf } from "../../src/storage/backend-of.js";
import { openStore } from "../../src/storage/index.js";
import { conversationAddress } from "../../src/storage/layout.js";
import { collect, reading, refused } from "../behaviour/calls.js";
import { assistant, live, range, talk, textOf, user, words } from "../behaviour/messages.js";
import { loadStore, NOW } from "../behaviour/stored-format.js";
import { HOUR, ownWorld } from "../behaviour/world.js";
import { isMessageKey } from "../support/records.js";
import { backUp } from "./harness/restore.js";

const expired = (pending) => refused(pending, "CURSOR_EXPIRED");
const numbered = (name: string, count: number) => range(count).map((index) => `${name}${index}`);

/** One version for each text. The ids depend only on the position, so they do not tell histories apart. */
async function say(chat, texts: string[]) {
  for (const [index, text] of texts.entries()) await chat.add([user(text, { id: `m${index}` })]);
}

/** A conversation whose last three versions are about to be lost. `goBack` also regrows it, on another replica. */
async function doomed(options = {}) {
  const world = await ownWorld(options);
  const { chat } = world;
  await chat.add(talk("q", "a"));
  const keptCursor = (await chat.getChain()).cursor;
  const restore = await backUp(world.keyv);
  await say(chat, numbered("lost", 3));
  const other = await world.replica();
  async function goBack(regrown: number) {
    await restore();
    await say(other.open("chat"), numbered("new", regrown));
    return ["q", "a", ...numbered("new", regrown)];
  }
  return { ...world, other, keptCursor, goBack };
}

describe.each([0, 2, 3, 5, 20])("three versions are lost and %i are written", (regrown) => {
  test("cached messages and events are not served", async () => {
    const { chat, goBack } = await doomed();
    await Promise.all([chat.texts(), chat.events()]);
    const truth = await goBack(regrown);
    expect((await chat.events()).flatMap(({ messages }) => messages.map(textOf))).toEqual(truth);
    expect(await chat.texts()).toEqual(truth);
  });

  test("an erase keeps what the store has, not what was cached", async () => {
    const { chat, other, goBack } = await doomed();
    await chat.texts();
    const truth = await goBack(regrown);
    await chat.replaceMessages({ messages: await chat.chain(), erase: true });
    expect(await other.open("chat").texts()).toEqual(truth);
  });

  test("cursors and page tokens of the lost versions are refused on every replica, and older ones work", async () => {
    const { chat, other, keptCursor, goBack } = await doomed();
    const { cursor, nextPageToken } = await chat.getChain({ limit: 1 });
    const events = await chat.events();
    const listed = await chat.listMessages({ pageSize: 3 });
    const truth = await goBack(regrown);
    for (const replica of [chat, other.open("chat")]) {
      const afresh = await replica.getChain({ cursor });
      expect([afresh.reset, afresh.messages.map(textOf)]).toEqual([true, truth]);
      await expired(replica.getChain({ pageToken: nextPageToken }));
      await expired(replica.listMessages({ pageToken: listed.nextPageToken }));
      for (const lost of [cursor, events[1].cursor, events[3].cursor])
        await expired(replica.events({ cursor: lost }));

      const rest = await replica.getChain({ cursor: keptCursor });
      expect([rest.reset, rest.messages.map(textOf)]).toEqual([false, truth.slice(2)]);
      expect(await replica.events({ cursor: events[0].cursor })).toHaveLength(regrown);
    }
  });

  test("an open subscription is told, though it sees only the regrown head", async () => {
    const { chat, goBack } = await doomed({ pollIntervalMs: HOUR });
    const stream = await chat.follow();
    const truth = await goBack(regrown);
    // With no hints and no polling, it is this second subscriber that makes the server read the head.
    expect((await chat.events()).flatMap(({ messages }) => messages.map(textOf))).toEqual(truth);
    await expired(stream.next());
  });

  test("a watcher is told, whether it is open or resumes", async () => {
    const { api, other, goBack } = await doomed({ pollIntervalMs: HOUR });
    const watch = (client, request) => reading((options) => client.watchConversations(request, options));
    const open = watch(api, { fromBeginning: true });
    const cursorOf = async (stream) => (await stream.until(({ caughtUp }) => caughtUp)).at(-1).cursor;
    const cursors = [await cursorOf(open), await cursorOf(watch(api, {}))];
    await goBack(regrown);
    for (const cursor of cursors) await expired(cursorOf(watch(other.api, { cursor })));
    await api.createConversation({ conversation: { id: "wakes the watcher" } });
    await expired(open.until(() => true));
  });

  test("the client's chain cache and its followed view show the store's history", async () => {
    const { server, goBack } = await doomed();
    const client = createTurnstore({ url: server.url });
    onTestFinished(() => client.close());
    const read = async () => (await client.getChain({ conversationId: "chat" })).messages.map(textOf);
    const view = client.follow("chat")[Symbol.asyncIterator]();
    await Promise.all([read(), view.next()]);
    const truth = await goBack(regrown);
    expect(await read()).toEqual(truth);
    const shown = async () => (await view.next()).value.messages.map(textOf).join();
    while ((await shown()) !== truth.join());
  });
});

test("a subscriber that had seen nothing of the lost versions goes on", async () => {
  const { chat, keyv, replica } = await ownWorld({ pollIntervalMs: HOUR });
  await chat.add([user("kept")]);
  const stream = await chat.follow();
  const restore = await backUp(keyv);
  await (await replica()).open("chat").add([user("lost")]);
  await restore();
  await chat.add([user("next")]);
  expect((await stream.event()).messages.map(textOf)).toEqual(["next"]);
});

test("a conversation of the first release goes back to before the upgrade, and its old cursor still works", async () => {
  const keyv = await openStore("memory:");
  await loadStore(keyv);
  const { api, open, clock, replica } = await ownWorld({ store: keyv });
  clock.set(NOW);
  const { id } = (await api.listConversations({})).conversations.find(({ chainLength }) => chainLength === 6);
  const [chat, restore] = [open(id), await backUp(keyv)];
  const old = await chat.getChain();
  expect(old.cursor).not.toContain("~");
  await say(chat, ["lost"]);
  const { cursor } = await chat.getChain();
  await restore();
  await say((await replica()).open(id), numbered("new", 12));

  expect(await chat.texts({ cursor })).toEqual([...old.messages.map(textOf), ...numbered("new", 12)]);
  expect(await chat.texts({ cursor: old.cursor })).toEqual(numbered("new", 12));
  expect(await chat.events({ cursor: old.cursor })).toHaveLength(12);
});

test.each([0, 3])(
  "an export fails if the store goes back during it, and %i versions follow",
  async (regrown) => {
    const { chat, keyv, goBack } = await doomed({ cacheBytes: 1024 });
    const backend = backendOf(keyv);
    const getMany = backend.getMany.bind(backend);
    const spy = vi.spyOn(backend, "getMany").mockImplementation(async (keys) => {
      if (keys.some(isMessageKey)) {
        spy.mockRestore();
        await goBack(regrown);
      }
      return getMany(keys);
    });
    await expired(collect(chat.exportConversation()));
  },
);

test("with no loss, a turn reads only the head, and another replica's many writes cost no cached message", async () => {
  const { chat, keyv, replica } = await ownWorld({ pollIntervalMs: HOUR });
  const other = (await replica()).open("chat");
  await chat.add(talk("q", "a"));
  const { cursor } = await chat.getChain();
  const getMany = vi.spyOn(backendOf(keyv), "getMany");
  const get = vi.spyOn(backendOf(keyv), "get");
  const keysRead = () => [...get.mock.calls, ...getMany.mock.calls].flat(2);

  await chat.add([user("q2"), assistant("a2")]);
  await chat.set({ title: "Another version" });
  for (const spy of [get, getMany]) spy.mockClear();
  expect(await chat.texts({ cursor })).toEqual(["q2", "a2"]);
  expect(keysRead()).toEqual([conversationAddress("default", "chat").key]);

  await say(other, numbered("more", 20));
  expect(await chat.texts()).toHaveLength(24);
  expect(keysRead().filter(isMessageKey)).toHaveLength(20);
});

test("a cursor from before versions had nonces is refused for a version written since", async () => {
  const { chat, keptCursor } = await doomed();
  const cursor = keptCursor.replace(/~.*/, "");
  expect((await chat.getChain({ cursor })).reset).toBe(true);
  await expired(chat.events({ cursor }));
});

test("a branch does not inherit cached messages that its source has lost", async () => {
  const { chat, open, other, goBack } = await doomed();
  await chat.texts();
  const truth = await goBack(3);
  const { id } = await other.open("chat").fork();
  expect(await open(id).texts()).toEqual(truth);
});

test("a branch whose source's shard goes back alone is DataLoss, not the source's new messages", async () => {
  const { chat, keyv, replica } = await ownWorld();
  await chat.add([user("kept")]);
  const intact = await chat.fork({ newConversationId: "intact" });
  const restore = await backUp(keyv);
  await chat.add([user("lost")]);
  const branch = await chat.fork({ newConversationId: "branch" });
  await branch.add([user("own")]);
  await branch.fork({ newConversationId: "second branch" });
  const shardOf = (id: string) => conversationAddress("default", id).key.slice(0, 2);
  await restore((name) => name.startsWith(shardOf("chat")));
  await chat.add([user("new")]);

  const { open } = await replica();
  for (const id of ["branch", "second branch"]) await refused(open(id).getChain(), "DATA_LOSS");
  expect(await open(intact.id).texts()).toEqual(["kept"]);
});

test("an erase that is lost and made again at the same version shows the second", async () => {
  const { chat, keyv, replica } = await ownWorld();
  await chat.add(talk("q", "a"));
  const restore = await backUp(keyv);
  await chat.replaceMessages({ messages: [user("lost")], erase: true });
  const { cursor } = await chat.getChain();
  await restore();
  await (await replica()).open("chat").replaceMessages({ messages: [user("new")], erase: true });
  expect(await chat.texts({ cursor })).toEqual(["new"]);
});

test("a reply whose end is lost is live again", async () => {
  const { chat, keyv } = await ownWorld();
  const { runId } = await chat.add([user("q"), live("r")]);
  await chat.appendDelta({ messageId: "r", runId, deltas: words("Yes") });
  const restore = await backUp(keyv);
  await chat.appendDelta({ messageId: "r", runId, index: 1, deltas: words(", lost"), finish: {} });
  expect(await chat.texts()).toEqual(["q", "Yes, lost"]);
  await restore();
  expect(await chat.texts()).toEqual(["q", "Yes"]);
});

test.each([1, 2, 4])(
  "lost deltas, sent again in %i batches, reach a subscriber without a gap",
  async (batches) => {
    const { chat, keyv, replica } = await ownWorld({ pollIntervalMs: HOUR });
    const { runId } = await chat.add([live("r")]);
    const send = (to, index, texts) =>
      to.appendDelta({ messageId: "r", runId, index, deltas: words(...texts) });
    const restore = await backUp(keyv);
    await send(chat, 0, "a");
    await send(chat, 1, "bc");
    const stream = await chat.follow();
    await restore();
    const other = (await replica()).open("chat");
    const size = 8 / batches;
    for (const batch of range(batches))
      await send(other, batch * size, "abcdefgh".substr(batch * size, size));

    expect(textOf((await chat.follow()).backlog[0].value)).toBe("abcdefgh");
    const { case: kind, value } = await stream.next();
    const texts = () => value.deltas.map(({ change }) => change.value).join("");
    expect(kind === "reply" ? textOf(value) : "abc".slice(0, value.index) + texts()).toBe("abcdefgh");
  },
);

describe("our own clients", () => {
  async function worldWithClient() {
    const world = await ownWorld();
    const client = createTurnstore({ url: world.server.url });
    onTestFinished(() => client.close());
    return { ...world, client, other: (await world.replica()).open("chat") };
  }

  test("watchTurns yields the turns that take the place of lost ones, each time that the store goes back", async () => {
    const { chat, client, clock, keyv } = await worldWithClient();
    const turns = client.watchTurns();
    async function answer(...texts: string[]) {
      clock.advance(1000);
      for (const text of texts) await chat.add([user("q"), assistant(text)]);
      for (const text of texts) expect(textOf((await turns.next()).value.message)).toBe(text);
    }
    await answer("kept");
    for (const round of range(2)) {
      const restore = await backUp(keyv);
      await answer(...numbered(`lost ${round}.`, 3));
      await restore();
      await answer(...numbered(`new ${round}.`, 2));
    }
    await turns.return();
  });

  test("an Agents session pops what the store has, not what was cached", async () => {
    const { client, other, keyv } = await worldWithClient();
    const session = new TurnstoreSession({ client, sessionId: "chat" });
    await session.addItems([{ role: "user", content: "kept" }]);
    const restore = await backUp(keyv);
    await session.addItems([{ role: "user", content: "lost" }]);
    await session.getItems();
    await restore();
    await other.add([user("new")]);
    expect(JSON.stringify(await session.popItem())).toContain("new");
    expect(await other.texts()).toEqual(["kept"]);
  });

  test("an OpenRouter accessor loads what the store has, and a save from before only forks", async () => {
    const { client, other, keyv } = await worldWithClient();
    const [saver, loader] = range(2).map(
      () => new TurnstoreStateAccessor({ client, conversationId: "chat" }),
    );
    const save = (...texts: string[]) =>
      saver.save({ id: "", messages: texts.map((content) => ({ role: "user", content })) });
    await save("kept");
    const restore = await backUp(keyv);
    await save("kept", "lost");
    await loader.load();
    await restore();
    await other.add([user("new")]);
    expect((await loader.load()).messages.map(({ content }) => content)).toEqual(["kept", "new"]);
    await save("kept", "lost", "next");
    expect(await other.texts()).toEqual(["kept", "lost", "next"]);
    expect((await other.listMessages({})).messages.map(textOf)).toContain("new");
  });
});

describe("a watcher", () => {
  async function cursorAfter(api, request) {
    const stream = reading((options) => api.watchConversations(request, options));
    return (await stream.until(({ caughtUp }) => caughtUp)).at(-1).cursor;
  }

  test("is told of a lost creation, and of a lost deletion", async () => {
    const { api, chat, keyv } = await ownWorld();
    for (const lose of [() => chat.create(), () => chat.deleteConversation()]) {
      const restore = await backUp(keyv);
      const start = await cursorAfter(api, {});
      await lose();
      const cursor = await cursorAfter(api, { cursor: start });
      await restore();
      await expired(cursorAfter(api, { cursor }));
      await lose();
    }
  });

  test("is told when only one shard goes back, and not the one that changed last", async () => {
    const { api, chat, open, keyv } = await ownWorld();
    const shard = conversationAddress("default", "chat").key.slice(0, 2);
    expect(conversationAddress("default", "later").key.slice(0, 2)).not.toBe(shard);
    await chat.add([user("kept")]);
    const restore = await backUp(keyv);
    await chat.add([user("lost")]);
    await open("later").add([user("kept")]);
    const cursor = await cursorAfter(api, { fromBeginning: true });
    await restore((name) => name.startsWith(shard) || name.includes("/chat/"));
    await expired(cursorAfter(api, { cursor }));
  });

  test("takes no erase, deletion or long absence for a loss, and accepts a cursor of the first release", async () => {
    const { api, chat, clock } = await ownWorld();
    await chat.add([user("q")]);
    let cursor = await cursorAfter(api, { fromBeginning: true });
    const steps = [
      () => say(chat, numbered("more", 20)),
      () => chat.replaceMessages({ messages: [assistant("a")], erase: true }),
      () => chat.deleteConversation(),
      () => clock.advance(20 * HOUR),
      () => clock.advance(20 * HOUR),
      () => chat.create(),
    ];
    for (const step of steps) {
      await step();
      await api.sweep({});
      cursor = await cursorAfter(api, { cursor });
    }
    expect(await cursorAfter(api, { cursor: /^w\d+\.\d+/.exec(cursor)[0] })).toMatch(/^w/);
  });
});
