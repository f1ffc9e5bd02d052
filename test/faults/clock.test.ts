import { expect, test } from "vitest";
import { MessageStatus, Role } from "../../src/common/api.js";
import { durationOfMs } from "../../src/domain/time.js";
import { OUTCOME_MS } from "../../src/engine/documents/outcomes.js";
import { allKeys, isMessageKey } from "../support/records.js";
import { outcome, replicaOn, START, said, twoReplicas } from "./harness/replicas.js";

const conversationId = "c";
const MINUTE_MS = 60_000;
const YEAR_MS = 365 * 86_400_000;

test("order comes from no clock", async () => {
  const replica = await replicaOn();
  const times = [START, START + 50 * YEAR_MS, 0, START - YEAR_MS, START];
  for (const [index, now] of times.entries()) {
    replica.now = now;
    await replica.api.append({ conversationId, messages: [said("", { id: `m${index}` })] });
  }
  const { messages, version } = await replica.api.getChain({ conversationId });
  expect([version, ...messages.map(({ id }) => id)]).toEqual([5n, "m0", "m1", "m2", "m3", "m4"]);
  expect((await replica.api.listConversations({})).conversations).toHaveLength(1);
  expect(await replica.leftovers()).toEqual([]);
});

test("what one replica has shown as expired stays so for one whose clock is behind", async () => {
  const { slow, fast } = await twoReplicas();
  const ttl = durationOfMs(MINUTE_MS);
  await slow.api.append({ conversationId, create: { ttl }, messages: [said("a")] });
  await slow.api.putSession({ session: { id: "s", ttl } });
  fast.now += MINUTE_MS;
  for (const { api } of [fast, slow]) {
    expect(await outcome(api.getChain({ conversationId }))).toBe("CONVERSATION_NOT_FOUND");
    expect(await outcome(api.getSession({ sessionId: "s" }))).toBe("SESSION_NOT_FOUND");
  }
  expect(await slow.api.append({ conversationId, messages: [said("b")] })).toMatchObject({ version: 1n });
});

test("a lease that one replica has shown as lapsed is lost on one whose clock is behind", async () => {
  const { slow, fast } = await twoReplicas();
  const messages = [{ id: "m", role: Role.ASSISTANT, status: MessageStatus.STREAMING }];
  await slow.api.append({ conversationId, messages });
  fast.now += MINUTE_MS;
  const { message } = await fast.api.getMessage({ conversationId, messageId: "m" });
  expect(message?.status).toBe(MessageStatus.INTERRUPTED);
  expect(await outcome(slow.api.appendDelta({ conversationId, messageId: "m" }))).toBe("RUN_LAPSED");
});

test("a sweep frees what was deleted while a clock was a year ahead", async () => {
  const { slow, fast } = await twoReplicas();
  await fast.api.append({ conversationId, messages: [said("a")] });
  await fast.api.branch({ conversationId, newConversationId: "twig" });
  fast.now += YEAR_MS;
  for (const id of [conversationId, "twig"]) await fast.api.deleteConversation({ conversationId: id });
  await slow.api.sweep({});
  expect((await allKeys(slow.keyv)).filter(isMessageKey)).toEqual([]);
});

test("a member that has just expired can be made again while the clock steps back", async () => {
  const replica = await replicaOn();
  const conversation = { id: conversationId, sessionId: "s", assistant: "a", ttl: durationOfMs(MINUTE_MS) };
  await replica.api.createConversation({ conversation });
  replica.now += MINUTE_MS;
  const held = replica.holdUp("read", /:s\//);
  const creating = outcome(replica.api.createConversation({ conversation }));
  const release = await held;
  replica.now -= 1000;
  release();
  expect(await creating).toBeOneOf(["ok", "CONVERSATION_EXISTS"]);
});

test.each([
  ["document", { writes: [{ put: { key: "k", ttl: durationOfMs(MINUTE_MS) } }] }, MINUTE_MS, /:doc\/.+\/x/],
  ["request id", { writes: [{ put: { key: "k" } }], requestId: "r" }, OUTCOME_MS, /:doc\/.+\/r/],
])("a user's %s is freed though the clock steps back during its sweep", async (_, request, ms, kind) => {
  const replica = await replicaOn();
  const records = async () => (await allKeys(replica.keyv)).filter((key) => kind.test(key));
  await replica.api.writeDocuments({ scope: { userId: "ann" }, ...request });
  expect(await records()).toHaveLength(1);
  replica.now += ms;
  const held = replica.holdUp("read", /:doc\//);
  const sweeping = replica.api.sweep({});
  const release = await held;
  replica.now -= 1000;
  release();
  await sweeping;
  replica.now += MINUTE_MS;
  await replica.api.sweep({});
  expect(await records()).toEqual([]);
});
