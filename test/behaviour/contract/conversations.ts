import { expect } from "vitest";
import { ConversationOrder, ConversationStatus, Format } from "../../../src/common/api.js";
import { collect, invalid, missing, pages, refused } from "../calls.js";
import { call, change, idsOf, ms, range, seconds, talk, user } from "../messages.js";

const { ACTIVE, COMPLETED, ARCHIVED } = ConversationStatus;

export const listed = async (api, request) =>
  (await pages(api.listConversations, request)).flatMap((page) => idsOf(page.conversations));

/** Every RPC that needs the conversation to exist says that it does not. */
export async function expectGone(chat) {
  await Promise.all(
    [
      chat.getConversation(),
      chat.getChain(),
      chat.getMessage({ messageId: "u" }),
      chat.listMessages(),
      chat.listExchanges(),
      chat.getContext({ format: Format.OPENAI_CHAT }),
      chat.set({ title: "x" }),
      chat.setHead(),
      chat.branch(),
      chat.deleteConversation(),
      chat.add([user("x")], { mustExist: true }),
      chat.replaceMessages({ messages: [user("x")], mustExist: true }),
      chat.updateState({ changes: [change("incrementSequence")], mustExist: true }),
      chat.startRun({ mustExist: true }),
      chat.cancelRun(),
      chat.appendDelta({ messageId: "u" }),
      chat.events(),
      collect(chat.exportConversation()),
    ].map(missing),
  );
  expect(await chat.getState()).toMatchObject({ uid: "", version: 0n, state: { sequenceNumber: 0n } });
}

export function conversations(it) {
  it("keeps what it is created with, and ignores output fields", async ({ chat, clock }) => {
    const settings = {
      userId: "ann",
      title: "Trip\u0000 😀",
      tags: ["b", "a"],
      model: "m",
      metadataJson: '{"z":9007199254740993, "1":1.0}',
      providerFields: [{ format: Format.OPENAI_CHAT, json: '{"tools":[]}' }],
    };
    const output = { uid: "mine", version: 7n, headId: "h", chainLength: 3, createTime: seconds(5) };
    const made = await chat.create({ ...settings, ...output, usage: { inputTokens: 4n }, run: { id: "r" } });
    expect(made).toMatchObject({ ...settings, status: ACTIVE, version: 1n, headId: "", chainLength: 0 });
    expect(made.uid).not.toBe("mine");
    expect([made.createTime, made.updateTime].map(ms)).toEqual([clock.now(), clock.now()]);
    expect([made.expireTime, made.run, made.usage?.inputTokens ?? 0n]).toEqual([undefined, undefined, 0n]);
    expect(await chat.get()).toEqual(made);
    await refused(chat.create(), "CONVERSATION_EXISTS");
  });

  it("makes an id, from the request id if there is one", async ({ api, id }) => {
    const create = async (requestId) => (await api.createConversation({ requestId })).conversation;
    expect((await create()).id).not.toBe((await create()).id);
    expect(await create(id)).toEqual(await create(id));
    const append = () => api.append({ requestId: `${id}+`, messages: [user("hi")] });
    const first = await append();
    expect(await append()).toEqual(first);
    expect((await api.getChain({ conversationId: first.conversationId })).messages).toHaveLength(1);
  });

  it("compares ids exactly", async ({ api, open, id: userId }) => {
    const ids = [
      "a/b",
      "a_b",
      "A/B",
      "a:b",
      "../a",
      "{a}",
      "\u00e9",
      "e\u0301",
      "~YS9i",
      "a b",
      " a b",
      "a%2Fb",
    ];
    ids.push("__proto__", "\ufeffa", "a", "😀".repeat(64));
    const write = (id) =>
      open(id).add([user(id, { id, agentId: id })], { requestId: id, create: { userId } });
    await Promise.all(ids.map(write));
    const read = async (id) => [await open(id).texts(), (await open(id).message(id)).id];
    expect(await Promise.all(ids.map(read))).toEqual(ids.map((id) => [[id], id]));
    expect((await listed(api, { userId })).sort()).toEqual(ids.toSorted());
  });

  it("refuses what is no id", async ({ open, chat }) => {
    await invalid(open("").get(), "conversation_id");
    for (const id of ["a\nb", "a\u0000", "\u007f", "\u0085", `${"é".repeat(128)}x`]) {
      await invalid(open(id).add([user("x")]), "conversation_id");
      await invalid(chat.add([user("x", { id })]), "messages[0].id");
    }
    await invalid(chat.add([user("x")], { requestId: "\n" }), "request_id");
    await invalid(chat.create({ userId: "\n" }), "user_id");
    await invalid(chat.create({ tags: [""] }), "tags[0]");
    await missing(chat.get());
  });

  it("updates what the mask names or, with none, what is set", async ({ chat, clock }) => {
    const made = await chat.create({ title: "old", model: "m", tags: ["t"] });
    clock.advance(5);
    expect(await chat.set({ title: "new" })).toMatchObject({ title: "new", model: "m", version: 2n });
    const updated = await chat.set({ title: "ignored" }, ["model", "tags"]);
    expect(updated).toMatchObject({ title: "new", model: "", tags: [], createTime: made.createTime });
    expect(ms(updated.updateTime)).toBe(clock.now());
    for (const path of ["nothing", "version", "session_id", "constructor"])
      await invalid(chat.set({}, [path]), "update_mask");
    await invalid(chat.set({ metadataJson: "{" }), "metadata_json");
    await refused(chat.set({ summary: "s", summaryThroughId: "none" }), "MESSAGE_NOT_FOUND");
    expect(await chat.get()).toEqual(updated);
  });

  it("keeps its title through 100 messages", async ({ chat }) => {
    await chat.add([user("first")], { create: { title: "Kept" } });
    await Promise.all(
      range(10).map(() =>
        chat.add(
          range(10).map(() => user("x")),
          { create: { title: "No" } },
        ),
      ),
    );
    expect(await chat.get()).toMatchObject({ title: "Kept", chainLength: 101, version: 11n });
  });

  it("refuses new messages until it is active again", async ({ chat }) => {
    await chat.add([user("u"), call("c")]);
    const output = change("enqueueToolOutput", { callId: "c", output: { case: "text", value: "x" } });
    for (const status of [COMPLETED, ARCHIVED]) {
      await chat.set({ status });
      await refused(chat.add([user("x")]), "CONVERSATION_CLOSED");
      await refused(chat.add([user("x", { sidechain: true })]), "CONVERSATION_CLOSED");
      await refused(chat.replaceMessages({ messages: [user("x")] }), "CONVERSATION_CLOSED");
      await refused(chat.apply(output), "CONVERSATION_CLOSED");
    }
    await chat.apply(change("incrementSequence"));
    await chat.set({ status: ACTIVE });
    await chat.add([user("x")]);
    expect(await chat.texts()).toEqual(["u", "", "x"]);
  });

  it("lists by latest message, or by creation, within one millisecond too", async ({
    api,
    open,
    named,
    id,
  }) => {
    const [c, a, b] = ["c", "a", "b"].map(named);
    for (const each of [c, a, b]) await open(each).create({ userId: id });
    await open(a).add([user("x")]);
    await open(c).set({ title: "not a message" });
    expect(await listed(api, { userId: id, pageSize: 2 })).toEqual([a, b, c]);
    expect(await listed(api, { userId: id, pageSize: 1, order: ConversationOrder.CREATION })).toEqual([
      c,
      a,
      b,
    ]);
    await invalid(api.listConversations({ pageToken: "nonsense" }), "page_token");
  });

  it("combines filters, and follows a change of user", async ({ api, open, named, id }) => {
    const [a, b, c, other] = ["a", "b", "c", "other"].map(named);
    await open(a).create({ userId: id, tags: [id], sessionId: id, assistant: "a" });
    await open(b).create({ userId: id, status: ARCHIVED });
    await open(c).create({ userId: other, tags: [id] });
    expect(await listed(api, { tag: id })).toEqual([c, a]);
    expect(await listed(api, { tag: id, userId: id, pageSize: 1 })).toEqual([a]);
    expect(await listed(api, { userId: id, status: ARCHIVED })).toEqual([b]);
    expect(await listed(api, { sessionId: id })).toEqual([a]);
    expect(await listed(api, { sessionId: id, userId: other })).toEqual([]);
    await open(b).set({ userId: other });
    expect([await listed(api, { userId: id }), await listed(api, { userId: other })]).toEqual([[a], [c, b]]);
  });

  it("lists each exactly once by creation while writes go on", async ({ api, open, named, id }) => {
    const ids = range(6).map((index) => named(`${9 - index}`));
    for (const each of ids) await open(each).create({ userId: id });
    let turns = 0;
    const listThenWrite = async (request) => {
      const page = await api.listConversations(request);
      if (++turns < 4)
        await Promise.all(
          ids.map((each) => open(each).replaceMessages({ messages: talk("u"), erase: true })),
        );
      return page;
    };
    const request = { userId: id, pageSize: 2, order: ConversationOrder.CREATION };
    expect(await listed({ listConversations: listThenWrite }, request)).toEqual(ids);
  });

  it("is gone for every RPC once deleted, and its id starts afresh", async ({ api, chat, id }) => {
    const write = { requestId: "r", stateChanges: [change("incrementSequence")] };
    const old = await chat.add(talk("u", "a"), { ...write, create: { userId: id, title: "old" } });
    await refused(chat.deleteConversation({ expectedVersion: 9n }), "CONFLICT");
    expect((await chat.deleteConversation()).deleted).toBe(true);
    await expectGone(chat);
    expect(await listed(api, { userId: id })).toEqual([]);
    expect((await chat.deleteConversation({ allowMissing: true })).deleted).toBe(false);

    const fresh = await chat.add(talk("u"), write);
    expect(fresh).toMatchObject({ version: 1n, stateResults: [{ sequenceNumber: 1n }] });
    expect(fresh.uid).not.toBe(old.uid);
    await refused(chat.deleteConversation({ expectedUid: old.uid }), "CONFLICT");
    await api.sweep({});
    expect(await chat.get()).toMatchObject({ title: "", userId: "" });
    expect(idsOf(await chat.tree())).toEqual(["u"]);
  });

  it("purges one user's conversations and sessions, and no other's", async ({ api, open, named, id }) => {
    await api.putSession({ session: { id, userId: id } });
    await open(named("a")).create({ userId: id, sessionId: id, assistant: "a" });
    await open(named("b")).create({ userId: id });
    await open(named("c")).create({ userId: `${id}x` });
    await invalid(api.purge({}));
    await invalid(api.purge({ userId: id, all: true }));
    expect(await api.purge({ userId: id })).toMatchObject({ deletedConversations: 2, deletedSessions: 1 });
    expect(await api.purge({ userId: id })).toMatchObject({ deletedConversations: 0, deletedSessions: 0 });
    await missing(open(named("a")).get());
    await refused(api.getSession({ sessionId: id }), "SESSION_NOT_FOUND");
    expect(await listed(api, { userId: `${id}x` })).toEqual([named("c")]);
  });
}
