// Updates and redactions that race other calls, stop half-way, or meet another user's conversation.
import { expect, onTestFinished, test } from "vitest";
import { Format } from "../../src/common/api.js";
import { textOf } from "../../src/common/turns.js";
import { createEngine } from "../../src/engine/index.js";
import { digestsOf } from "../../src/engine/replies/event-digests.js";
import { uidKeys } from "../../src/storage/layout.js";
import { MemoryDriver } from "../../src/storage/memory.js";
import { sending } from "../behaviour/calls.js";
import { type Api, apiOf, collect, engineTransport } from "../faults/harness/api.js";
import { type Meddle, unmeddled } from "../faults/harness/faulty-store.js";
import { outcome, replicaOn, said, twoReplicas } from "../faults/harness/replicas.js";
import { allKeys, allText, isOverlayKey } from "../support/records.js";

const conversationId = "c";
const first = { conversationId, messages: [said("secret", { id: "m" }), said("later")] };
const partsOf = (text: string) => said(text).parts;

const textIn = async (api: Api, conversationId: string) =>
  textOf((await api.getMessage({ conversationId, messageId: "m" })).message);
const redact = (api: Api, conversationId: string, text: string, requestId = "") =>
  api.redactMessage({ conversationId, requestId, messageId: "m", parts: partsOf(text) });
const update = (api: Api, conversationId: string, text: string) =>
  api.updateMessage({ conversationId, message: { id: "m", parts: partsOf(text) } });
const branch = (api: Api, newConversationId: string, from = conversationId) =>
  api.branch({ conversationId: from, newConversationId });

test.each([
  ["its reservation", /^[0-9a-f]:[\w-]{12}$/],
  ["its pin", /\/p/],
  ["its head", /:h\/default\/twig/],
])("a branch that a redaction overtakes before %s has the new text", async (_step, key) => {
  const { slow, fast } = await twoReplicas();
  await fast.api.append(first);
  const held = slow.holdUp("commit", key);
  const branching = branch(slow.api, "twig");
  const release = await held;
  await redact(fast.api, conversationId, "gone");
  release();
  await branching;
  expect(await textIn(slow.api, "twig")).toBe("gone");
  await fast.api.sweep({});
  expect(await allText(fast.keyv)).not.toContain("secret");
  expect(await fast.leftovers()).toEqual([]);
});

test("an update that a branch overtakes leaves the branch as it was", async () => {
  const { slow, fast } = await twoReplicas();
  await fast.api.append(first);
  const held = slow.holdUp("commit", /\/m/);
  const updating = update(slow.api, conversationId, "new");
  const release = await held;
  await branch(fast.api, "twig");
  release();
  await updating;
  expect([await textIn(fast.api, conversationId), await textIn(fast.api, "twig")]).toEqual(["new", "secret"]);
});

test("a read that an update overtakes gives one version, and an export is told to start again", async () => {
  const { slow, fast } = await twoReplicas();
  await fast.api.append(first);
  async function overtaken<Result>(call: () => Promise<Result>, text: string) {
    const held = slow.holdUp("read", /\/m/);
    const calling = call();
    const release = await held;
    await update(fast.api, conversationId, text);
    release();
    return calling;
  }
  const { version, messages } = await overtaken(() => slow.api.getChain({ conversationId }), "two");
  expect([version, textOf(messages[0])]).toEqual([2n, "two"]);
  await update(fast.api, conversationId, "three");
  const exporting = () => outcome(collect(slow.api.exportConversation({ conversationId })));
  expect(await overtaken(exporting, "four")).toBe("CURSOR_EXPIRED");
});

const failingToListBranches: Meddle = (operation, argument, perform) =>
  operation === "keys" && "reverse" in argument ? Promise.reject(new Error("down")) : perform();

async function halfRedacted() {
  const replica = await replicaOn();
  await replica.api.append(first);
  await branch(replica.api, "twig");
  replica.meddle = failingToListBranches;
  expect(await outcome(redact(replica.api, conversationId, "half gone", "r"))).toBe("STORAGE_UNAVAILABLE");
  replica.meddle = unmeddled;
  expect(await textIn(replica.api, "twig")).toBe("secret");
  return replica;
}

test.each<[string, (api: Api) => Promise<unknown>]>([
  ["a retry", (api) => redact(api, conversationId, "half gone", "r")],
  ["the sweeper", (api) => api.sweep({})],
  [
    "the sweeper, after a deletion",
    (api) => api.deleteConversation({ conversationId }).then(() => api.sweep({})),
  ],
])("a redaction that stopped half-way is finished by %s", async (_who, finish) => {
  const { api, keyv, leftovers } = await halfRedacted();
  await finish(api);
  expect(await textIn(api, "twig")).toBe("half gone");
  expect(await allText(keyv)).not.toContain("secret");
  expect(await leftovers()).toEqual([]);
});

test("a redaction that is finished late does not undo a later one", async () => {
  const { api, keyv } = await halfRedacted();
  await redact(api, "twig", "all gone");
  await api.sweep({});
  expect([await textIn(api, conversationId), await textIn(api, "twig")]).toEqual(["all gone", "all gone"]);
  expect(await allText(keyv)).not.toContain("half gone");
});

test("a redaction is finished although a file in its replacement has been freed meanwhile", async () => {
  const replica = await replicaOn();
  const { api } = replica;
  await api.append(first);
  await branch(api, "twig");
  const { attachmentId } = await api.uploadAttachment(sending([{ data: Buffer.from("blurred") }]));
  const file = { kind: { case: "media", value: { source: { case: "attachmentId", value: attachmentId } } } };
  replica.meddle = failingToListBranches;
  const redacting = api.redactMessage({ conversationId, messageId: "m", parts: [...partsOf("gone"), file] });
  expect(await outcome(redacting)).toBe("STORAGE_UNAVAILABLE");
  await update(api, conversationId, "without the file");
  expect(await outcome(api.sweep({}))).toBe("STORAGE_UNAVAILABLE");
  expect(await outcome(api.getAttachment({ attachmentId }))).toBe("ATTACHMENT_NOT_FOUND");

  replica.meddle = unmeddled;
  await api.sweep({});
  expect(await textIn(api, "twig")).toBe("gone");
  expect(await allText(replica.keyv)).not.toContain("secret");
  expect(await replica.leftovers()).toEqual([]);
});

test("a branch keeps a replacement part that only lists a file which is gone", async () => {
  const { api } = await replicaOn();
  await api.append(first);
  await branch(api, "twig");
  const attachmentId = `att_${"0".repeat(32)}`;
  const providerFields = { format: Format.GEMINI, json: `{"data":"turnstore-attachment:${attachmentId}"}` };
  const parts = [{ ...partsOf("gone")[0], providerFields, embeddedAttachments: [{ attachmentId }] }];
  await api.redactMessage({ conversationId, messageId: "m", parts });
  expect([await textIn(api, conversationId), await textIn(api, "twig")]).toEqual(["gone", "gone"]);
});

test("a damaged branch holds up no other, and the redaction ends once it is deleted", async () => {
  const { api, keyv } = await replicaOn();
  await api.append(first);
  for (const id of ["broken", "whole"]) await branch(api, id);
  await api.updateConversation({ conversationId: "broken", conversation: { title: "t" } });
  const { uid } = await api.getState({ conversationId: "broken" });
  await keyv.set(uidKeys.settings(uid), Buffer.from("damaged"));
  await expect(redact(api, conversationId, "gone")).rejects.toThrow('"broken" shares this message');
  expect(await textIn(api, "whole")).toBe("gone");
  await api.deleteConversation({ conversationId: "broken" });
  await api.sweep({});
  expect(await allText(keyv)).not.toContain("secret");
});

test("a user's redaction changes that user's conversations alone", async () => {
  const { api, keyv } = await replicaOn();
  await api.append({ ...first, create: { userId: "ann" } });
  await branch(api, "bo's");
  await branch(api, "bo's other");
  await branch(api, "ann's", "bo's");
  for (const id of ["bo's", "bo's other"])
    await api.updateConversation({ conversationId: id, conversation: { userId: "bo" } });
  const engine = await createEngine(keyv, { sweepIntervalMs: 0 });
  onTestFinished(engine.close);
  await redact(apiOf(engineTransport(engine, "default", "bo")), "bo's", "gone");

  const ids = [conversationId, "ann's", "bo's", "bo's other"];
  expect(await Promise.all(ids.map((id) => textIn(api, id)))).toEqual(["secret", "secret", "gone", "gone"]);
  expect((await api.getState({ conversationId })).version).toBe(1n);
  await api.purge({ userId: "ann" });
  await api.sweep({});
  expect(await allText(keyv)).not.toContain("secret");
});

test("a subscriber that is behind at a deletion is not shown redacted text", async () => {
  const { slow, fast } = await twoReplicas();
  await fast.api.append(first);
  await branch(fast.api, "twig");
  const frames = slow.api.subscribe({ conversationId, fromBeginning: true })[Symbol.asyncIterator]();
  for (const _frame of ["event", "caught up"]) await frames.next();
  const held = slow.holdUp("read", /:h\/default\/c$/);
  const release = await held;
  await redact(fast.api, conversationId, "gone");
  await fast.api.deleteConversation({ conversationId });
  release();
  expect((await frames.next()).value.frame.value.messages.map(textOf)).toEqual(["gone"]);
  await frames.next();
});

test("a message that no branch shares is changed in place, and reads cost what they did", async () => {
  const store = new MemoryDriver();
  const { api, keyv } = await replicaOn(store);
  await api.append(first);
  async function keysReadAfresh() {
    const replica = await replicaOn(store);
    const keys: string[] = [];
    replica.meddle = (operation, argument, perform) => {
      if (operation === "read") keys.push(...(argument as string[]));
      return perform();
    };
    await replica.api.getChain({ conversationId });
    return keys;
  }
  const before = await keysReadAfresh();
  await update(api, conversationId, "new");
  expect(await keysReadAfresh()).toEqual(before);
  expect((await allKeys(keyv)).filter(isOverlayKey)).toEqual([]);
  expect(await allText(keyv)).not.toContain("secret");
});

test("a redacted reply keeps no checksum of the provider's events, in any record", async () => {
  const { api, keyv } = await replicaOn();
  await api.append({ conversationId, reply: { id: "m" } });
  const event = JSON.stringify({
    choices: [{ index: 0, delta: { content: "4111" }, finish_reason: "stop" }],
  });
  const providerEvents = { format: Format.OPENAI_CHAT, events: [event] };
  await api.appendDelta({ conversationId, messageId: "m", providerEvents, finish: {} });
  await branch(api, "twig");
  const isStored = async () =>
    (await keyv.getMany(await allKeys(keyv))).some((value) =>
      Buffer.from(value).includes(digestsOf([event])),
    );
  expect(await isStored()).toBe(true);
  await redact(api, "twig", "gone");
  expect(await isStored()).toBe(false);
});
