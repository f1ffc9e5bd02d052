import { expect, test } from "vitest";
import { missing, refused, sending } from "../behaviour/calls.js";
import { ms, seconds, talk } from "../behaviour/messages.js";
import { HOUR, ownWorld } from "../behaviour/world.js";

test("--max-ttl refuses a request for longer, or for ever, and is the default", async () => {
  const { api, chat } = await ownWorld({ maxTtlMs: HOUR });
  for (const ttl of [seconds(0), seconds(3601)]) {
    await refused(chat.add(talk("u"), { create: { ttl } }), "LIMIT_EXCEEDED", "create.ttl");
    await refused(chat.create({ ttl }), "LIMIT_EXCEEDED", "conversation.ttl");
    await refused(api.putSession({ session: { id: "s", ttl } }), "LIMIT_EXCEEDED", "session.ttl");
  }
  expect((await chat.create()).ttl).toMatchObject(seconds(3600));
  expect((await api.putSession({ session: { id: "s" } })).session.ttl).toMatchObject(seconds(3600));
  await refused(chat.set({ ttl: seconds(0) }), "LIMIT_EXCEEDED", "conversation.ttl");
  await refused(chat.set({}, ["ttl"]), "LIMIT_EXCEEDED", "conversation.ttl");
  expect((await chat.set({ ttl: seconds(60) })).ttl).toMatchObject(seconds(60));
});

test("--max-ttl cannot be escaped by a branch, an import or an older conversation", async () => {
  const { chat, clock, replica } = await ownWorld();
  await chat.add(talk("u"));
  const { api, open } = await replica({ maxTtlMs: HOUR });
  await open("chat").branch({ newConversationId: "branch" });
  const updateTime = seconds(Math.floor(clock.now() / 1000) + 1e8);
  await api.importConversation(sending([{ conversation: { id: "future", updateTime, ttl: seconds(60) } }]));
  await api.importConversation(sending([{ conversation: { id: "old", updateTime: seconds(1e9) } }]));
  await open("chat").add(talk("v"));
  const ids = ["branch", "future", "old", "chat"];
  for (const id of ids) expect(ms((await open(id).get()).expireTime), id).toBe(clock.now() + HOUR);
  clock.advance(HOUR);
  for (const id of ids) await missing(open(id).get());
});

test("--max-ttl shortens an older session when a conversation joins it", async () => {
  const { api: before, clock, replica } = await ownWorld();
  await before.putSession({ session: { id: "s" } });
  const { api, open } = await replica({ maxTtlMs: HOUR });
  await open("chat").create({ sessionId: "s", assistant: "a" });
  expect((await api.getSession({ sessionId: "s" })).session.ttl).toMatchObject(seconds(3600));
  clock.advance(HOUR);
  expect((await api.sweep({})).expiredSessions).toBe(1);
});
