import { expect } from "vitest";
import { invalid, missing, pages, refused } from "../calls.js";
import { idsOf, ms, range, seconds, user } from "../messages.js";
import { SECOND } from "../world.js";

export function sessions(it) {
  it("merges top-level fields, and keeps the rest", async ({ api, id, clock }) => {
    const put = async (session, more) =>
      (await api.putSession({ session: { id, ...session }, ...more })).session;
    const fieldsJson = '{"big":9007199254740993,"deep":{"a":1},"__proto__":1,"old":0}';
    const first = await put({ userId: "ann", templateId: "t", fieldsJson });
    clock.advance(5);
    const merged = await put({ fieldsJson: '{"deep":{"b":2},"1":null}' }, { removeFields: ["old"] });
    expect(merged).toMatchObject({ userId: "ann", templateId: "t", createTime: first.createTime });
    expect(merged.fieldsJson).toBe('{"big":9007199254740993,"deep":{"b":2},"__proto__":1,"1":null}');
    expect(ms(merged.updateTime)).toBe(clock.now());
    await invalid(put({ id: "" }), "session.id");
    await invalid(put({ fieldsJson: "[]" }), "session.fields_json");
    expect((await api.getSession({ sessionId: id })).session).toEqual(merged);
    const times = { createTime: seconds(5), updateTime: seconds(6) };
    expect(await put(times, { restore: true })).toMatchObject(times);
  });

  it("loses no field to saves at the same time", async ({ api, id, replica }) => {
    const apis = [api, (await replica()).api];
    await Promise.all(
      range(10).map((n) => apis[n % 2].putSession({ session: { id, fieldsJson: `{"${n}":0}` } })),
    );
    const { session } = await api.getSession({ sessionId: id });
    expect(Object.keys(JSON.parse(session.fieldsJson))).toHaveLength(10);
  });

  it("has one conversation for each assistant name", async ({ api, open, named, id: sessionId }) => {
    const join = (name, assistant) =>
      open(named(name)).add([user("u")], { create: { sessionId, assistant } });
    await join("1", "coach");
    await join("2", "writer");
    await refused(join("3", "coach"), "ASSISTANT_EXISTS");
    await missing(open(named("3")).get());
    await invalid(join("3", ""), "assistant");
    const { session, conversations } = await api.getSession({ sessionId });
    expect(session.assistants).toMatchObject([
      { assistant: "coach", conversationId: named("1") },
      { assistant: "writer", conversationId: named("2") },
    ]);
    expect(conversations).toEqual([await open(named("1")).get(), await open(named("2")).get()]);
    await open(named("1")).deleteConversation();
    await open(named("1")).create();
    expect((await api.getSession({ sessionId })).session.assistants).toHaveLength(1);
    await join("3", "coach");
  });

  it("gives a contested name to exactly one conversation", async ({
    api,
    open,
    named,
    id: sessionId,
    replica,
  }) => {
    const opens = [open, (await replica()).open];
    const joins = range(6).map((n) => opens[n % 2](named(`${n}`)).create({ sessionId, assistant: "a" }));
    const outcomes = await Promise.allSettled(joins);
    const losers = joins.filter((_, index) => outcomes[index].status === "rejected");
    expect(losers).toHaveLength(5);
    for (const loser of losers) await refused(loser, "ASSISTANT_EXISTS");
    expect((await api.listConversations({ sessionId })).conversations).toHaveLength(1);
  });

  it("accepts every writer that creates the same member at once", async ({
    api,
    chat,
    id: sessionId,
    replica,
  }) => {
    const writers = [chat, (await replica()).open(chat.id)];
    await Promise.all(
      range(6).map((n) => writers[n % 2].add([user("u")], { create: { sessionId, assistant: "a" } })),
    );
    expect((await api.getSession({ sessionId })).conversations).toMatchObject([{ chainLength: 6 }]);
  });

  it("is not created by a refused request", async ({ api, chat, id: sessionId }) => {
    const create = { sessionId, assistant: "a" };
    await refused(chat.add([user("u", { parentId: "none" })], { create }), "MESSAGE_NOT_FOUND");
    await chat.create();
    await refused(chat.create(create), "CONVERSATION_EXISTS");
    await refused(api.getSession({ sessionId }), "SESSION_NOT_FOUND");
  });

  it("is listed oldest first, by user", async ({ api, named, id: userId }) => {
    const ids = ["c", "a", "b"].map(named);
    for (const id of [...ids, ids[0]]) await api.putSession({ session: { id, userId } });
    const listed = async () =>
      (await pages(api.listSessions, { userId, pageSize: 2 })).flatMap((page) => idsOf(page.sessions));
    expect(await listed()).toEqual(ids);
    await api.putSession({ session: { id: ids[1], userId: named("other") } });
    expect(await listed()).toEqual([ids[0], ids[2]]);
  });

  it("is deleted with its conversations, but not their branches", async ({ api, chat, id: sessionId }) => {
    await chat.add([user("u")], { create: { sessionId, assistant: "a" } });
    const copy = await chat.fork();
    expect(await api.deleteSession({ sessionId })).toMatchObject({ deleted: true, deletedConversations: 1 });
    expect(await api.deleteSession({ sessionId })).toMatchObject({ deleted: false, deletedConversations: 0 });
    await missing(chat.get());
    await refused(api.getSession({ sessionId }), "SESSION_NOT_FOUND");
    expect(await copy.texts()).toEqual(["u"]);
  });

  it("is purged with its conversations, those from before it had a user too", async ({ api, chat, id }) => {
    await chat.add([user("u")], { create: { sessionId: id, assistant: "a" } });
    const others = await api.createConversation({
      conversation: { sessionId: id, assistant: "b", userId: "other" },
    });
    await api.putSession({ session: { id, userId: id } });
    expect(await api.purge({ userId: id })).toMatchObject({ deletedSessions: 1, deletedConversations: 1 });
    expect(await api.getConversation({ conversationId: others.conversation.id })).toMatchObject({
      conversation: { userId: "other" },
    });
    await missing(chat.get());
  });

  it("expires after its last save, and starts afresh", async ({ api, id, clock }) => {
    const { session } = await api.putSession({
      session: { id, userId: id, ttl: seconds(10), templateId: "t" },
    });
    expect(ms(session.expireTime)).toBe(clock.now() + 10 * SECOND);
    clock.advance(10 * SECOND - 1);
    await api.getSession({ sessionId: id });
    clock.advance(1);
    expect((await api.listSessions({ userId: id })).sessions).toEqual([]);
    await refused(api.getSession({ sessionId: id }), "SESSION_NOT_FOUND");
    expect((await api.putSession({ session: { id } })).session.templateId).toBe("");
  });

  it("never expires before its last conversation", async ({ api, chat, id, clock }) => {
    const expiry = async () => (await api.getSession({ sessionId: id })).session.expireTime;
    await api.putSession({ session: { id, ttl: seconds(1) } });
    await chat.create({ sessionId: id, assistant: "a" });
    clock.advance(5 * SECOND);
    await api.sweep({});
    expect(await expiry()).toBeUndefined();
    const { expireTime } = await chat.set({ ttl: seconds(10) });
    expect(await expiry()).toEqual(expireTime);
    clock.advance(10 * SECOND);
    await refused(expiry(), "SESSION_NOT_FOUND");
  });
}
