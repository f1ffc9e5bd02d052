// What keeps an attachment alive and who reaches it, as messages change and conversations change hands.
import { expect, onTestFinished, test } from "vitest";
import { createEngine } from "../../src/engine/index.js";
import { attachmentAddress } from "../../src/storage/layout.js";
import { sending } from "../behaviour/calls.js";
import { HOUR } from "../behaviour/world.js";
import { apiOf, collect, engineTransport } from "../faults/harness/api.js";
import { outcome, replicaOn, said } from "../faults/harness/replicas.js";
import { allText } from "../support/records.js";

const conversationId = "c";
const showing = (attachmentId: string, id = "") =>
  said("", {
    id,
    parts: [{ kind: { case: "media", value: { source: { case: "attachmentId", value: attachmentId } } } }],
  });

/** A conversation of ann's whose message `m` shows a file. */
async function withFile() {
  const replica = await replicaOn();
  const { api } = replica;
  const upload = () => api.uploadAttachment(sending([{ data: Buffer.from("bytes"), userId: "ann" }]));
  const { attachmentId } = await upload();
  await api.append({ conversationId, create: { userId: "ann" }, messages: [showing(attachmentId, "m")] });
  return { replica, api, upload, attachmentId, key: attachmentAddress("default", attachmentId).key };
}

test("a message cannot name an attachment by a misspelt id", async () => {
  const { replica, api, attachmentId } = await withFile();
  for (const prefix of ["att-", "ATT_"]) {
    const messages = [showing(attachmentId.replace("att_", prefix))];
    expect(await outcome(api.append({ conversationId, messages }))).toBe("ATTACHMENT_NOT_FOUND");
  }
  expect(await replica.leftovers()).toEqual([]);
});

test("a sweep ends although a reference is due whose attachment's record is lost", async () => {
  const { replica, api, key } = await withFile();
  await replica.keyv.delete(key);
  replica.now += HOUR;
  let scans = 0;
  replica.meddle = (operation, _argument, perform) =>
    operation === "scan" && ++scans > 100 ? Promise.reject(new Error("it never ends")) : perform();
  expect(await outcome(api.sweep({}))).toBe("ok");
});

test("a message whose attachment is damaged can be redacted, and no other can name that one", async () => {
  const { replica, api, attachmentId, key } = await withFile();
  await api.branch({ conversationId, newConversationId: "twig" });
  await replica.keyv.set(key, Buffer.from("damaged"));
  await expect(api.append({ conversationId, messages: [showing(attachmentId)] })).rejects.toThrow(
    `attachment ${attachmentId} is missing or damaged`,
  );
  await api.redactMessage({ conversationId, messageId: "m" });
  expect((await api.getMessage({ conversationId: "twig", messageId: "m" })).message?.parts).toEqual([]);
});

test.each([
  ["a label", (api) => api.updateMessage({ conversationId, message: { id: "m", labels: { rating: "up" } } })],
  ["a new owner", (api) => api.updateConversation({ conversationId, conversation: { userId: "bo" } })],
])("%s on an older message does not use up a new upload of its file", async (_what, change) => {
  const { api, upload, attachmentId } = await withFile();
  await upload();
  await change(api);
  await api.deleteConversation({ conversationId });
  await api.sweep({});
  expect((await api.listUploads({})).attachments.map(({ id }) => id)).toEqual([attachmentId]);
});

test("a user loses a file within a day of losing the last branch that shares it", async () => {
  const { replica, api, attachmentId } = await withFile();
  const engine = await createEngine(replica.keyv, { sweepIntervalMs: 0, clock: () => replica.now });
  onTestFinished(engine.close);
  const fetchAs = (user: string) =>
    outcome(apiOf(engineTransport(engine, "default", user)).getAttachment({ attachmentId }));
  const sweepAfter = (ms: number) => {
    replica.now += ms;
    return api.sweep({});
  };
  await api.branch({ conversationId, newConversationId: "twig" });
  await api.updateConversation({ conversationId: "twig", conversation: { userId: "bo the second" } });
  await sweepAfter(HOUR);
  await sweepAfter(25 * HOUR);
  expect(await fetchAs("bo the second")).toBe("ok");

  await api.purge({ userId: "bo the second" });
  await api.sweep({});
  await sweepAfter(25 * HOUR);
  expect([await fetchAs("ann"), await fetchAs("bo the second")]).toEqual(["ok", "ATTACHMENT_NOT_FOUND"]);
  expect(await allText(replica.keyv)).not.toContain("second");
});

test("an import refuses an attachment whose bytes do not match its hash, and keeps none of it", async () => {
  const { api } = await withFile();
  const exported = await collect(api.exportConversation({ conversationId }));
  const frames = exported.map(({ conversation, messages, attachmentChunk }) => ({
    conversation: conversation && { ...conversation, id: "copy" },
    messages,
    attachmentChunk: attachmentChunk && { ...attachmentChunk, data: Buffer.from("bytez") },
  }));
  await expect(api.importConversation(sending(frames))).rejects.toThrow("attachment_chunk.attachment.sha256");
  expect((await api.listUploads({})).attachments).toEqual([]);
});
