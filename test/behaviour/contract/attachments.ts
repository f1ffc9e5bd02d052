import { createHash } from "node:crypto";
import { toBinary } from "@bufbuild/protobuf";
import { expect } from "vitest";
import { Format, MessageSchema, NoteKind, Role } from "../../../src/common/api.js";
import { limits } from "../../../src/common/limits.js";
import { collect, invalid, pages, refused, sending } from "../calls.js";
import { assistant, call, delta, live, part, range, seconds, user } from "../messages.js";
import { HOUR } from "../world.js";

const KiB = 1024;
export const MiB = 1024 * KiB;

/** A PNG's first bytes, then bytes that depend on the seed alone. */
export function fileOf(seed: string, size = 100 * KiB) {
  const bytes = new Uint8Array(createHash("shake256", { outputLength: size }).update(seed).digest());
  bytes.set([0x89, 0x50, 0x4e, 0x47].slice(0, size));
  return bytes;
}

export const base64 = (bytes) => Buffer.from(bytes).toString("base64");
/** Comparing large arrays with toEqual is slow, and prints them. */
export const same = (a, b) => expect(Buffer.compare(a, b)).toBe(0);

export const media = (kind: string, value, more = {}) =>
  part("media", { source: { case: kind, value }, ...more });
export const showing = (file, more = {}) => ({
  role: Role.USER,
  parts: [
    typeof file === "string" ? media("attachmentId", file) : media("data", file, { mediaType: "image/png" }),
  ],
  ...more,
});
export const mediaIn = (message, at = 0) => message.parts[at].kind.value;

export async function upload(api, bytes, first = {}) {
  const frames = range(Math.ceil(bytes.length / (700 * KiB))).map((at) => ({
    data: bytes.subarray(at * 700 * KiB, (at + 1) * 700 * KiB),
  }));
  return (await api.uploadAttachment(sending([first, ...frames]))).attachmentId;
}

export async function download(api, attachmentId: string, range = {}) {
  const frames = await collect(api.downloadAttachment({ attachmentId, ...range }));
  return Buffer.concat(frames.map(({ data }) => data));
}

const byReference = { mediaByReference: true };
export const idOfFirst = async (chat) => mediaIn((await chat.chain(byReference))[0]).source.value;

export function attachments(it) {
  const gone = (api, attachmentId) => refused(api.getAttachment({ attachmentId }), "ATTACHMENT_NOT_FOUND");
  const sweptAway = async (api, attachmentId) => {
    await api.sweep({});
    await gone(api, attachmentId);
  };
  const kept = async (api, attachmentId, bytes) => {
    await api.sweep({});
    same(await download(api, attachmentId), bytes);
  };

  it("stores an upload once for each user, and streams any range of it", async ({ api, id }) => {
    const bytes = fileOf(id, 2.5 * MiB);
    const first = await upload(api, bytes, { userId: id, filename: "a.png" });
    expect(await upload(api, bytes, { userId: id, filename: "b.png" })).toBe(first);
    expect(await upload(api, bytes, { userId: `${id}-other` })).not.toBe(first);
    expect((await api.getAttachment({ attachmentId: first })).attachment).toMatchObject({
      id: first,
      sizeBytes: bytes.length,
      mediaType: "image/png",
      filename: "b.png",
    });
    same(await download(api, first), bytes);
    same(
      await download(api, first, { offset: MiB - 5, length: MiB + 9 }),
      bytes.subarray(MiB - 5, 2 * MiB + 4),
    );
    expect(await download(api, first, { offset: bytes.length })).toHaveLength(0);
    await invalid(download(api, first, { offset: bytes.length + 1 }), "offset");
    expect(await download(api, await upload(api, new Uint8Array()))).toHaveLength(0);
  });

  it("refuses bad uploads and unknown ids, and names the field", async ({ api, chat, id }) => {
    await invalid(upload(api, fileOf(id), { mediaType: "a\r\nb" }), "media_type");
    await invalid(upload(api, fileOf(id), { sizeBytes: 5n }), "size_bytes");
    await refused(
      upload(api, new Uint8Array(), { sizeBytes: 2n ** 29n + 1n }),
      "LIMIT_EXCEEDED",
      "size_bytes",
    );
    for (const unknown of [`att_${"0".repeat(32)}`, "../ x", ""]) {
      const field = "messages[1].parts[0].media.attachment_id";
      await refused(chat.add([user("a"), showing(unknown)]), "ATTACHMENT_NOT_FOUND", field);
    }
    await gone(api, "../ x");
  });

  it("gives a message the upload's size, type and name, and a provider its bytes", async ({
    api,
    chat,
    id,
  }) => {
    const bytes = fileOf(id, 10);
    const attachmentId = await upload(api, bytes, { filename: "cat.png" });
    await chat.add([showing(attachmentId)]);
    expect(mediaIn((await chat.chain())[0])).toMatchObject({
      source: { case: "attachmentId", value: attachmentId },
      sizeBytes: 10,
      mediaType: "image/png",
      filename: "cat.png",
    });
    for (const read of [chat.getContext, chat.getChain])
      expect((await read({ format: Format.OPENAI_CHAT })).json).toContain(
        `data:image/png;base64,${base64(bytes)}`,
      );
    expect((await chat.replaceMessages({ messages: [showing(attachmentId)] })).kept).toBe(1);
  });

  it("reads large inline media back as it was written, or by reference, in every read", async ({
    api,
    chat,
    id,
  }) => {
    const bytes = fileOf(id, 64 * KiB + 1);
    const small = media("data", fileOf(id, 64 * KiB));
    const subscribers = [
      await chat.follow({ wait: true }),
      await chat.follow({ wait: true, ...byReference }),
    ];
    await chat.add([{ id: "m", role: Role.USER, parts: [media("data", bytes), small] }, assistant("nice")]);
    const [providerFields, updateMask] = [{ json: "{}" }, { paths: ["provider_fields"] }];
    const reads = async (form, subscriber) => [
      (await subscriber.event()).messages[0],
      (await chat.chain(form))[0],
      (await chat.tree(form))[0],
      (await chat.getMessage({ messageId: "m", ...form })).message,
      (await chat.listExchanges(form)).exchanges[0].userMessage,
      (await collect(chat.exportConversation(form)))[0].messages[0],
      (await chat.updateMessage({ message: { id: "m", providerFields }, updateMask, ...form })).message,
    ];
    const labelled = await chat.updateMessage({ message: { id: "m", labels: { a: "b" } } });
    expect(mediaIn(labelled.message).source.case).toBe("attachmentId");
    for (const message of await reads({}, subscribers[0])) {
      const { source, ...rest } = mediaIn(message);
      same(source.value, bytes);
      expect(rest).toMatchObject({ mediaType: "", sizeBytes: 0, writtenInline: false });
    }
    for (const message of await reads(byReference, subscribers[1])) {
      expect(mediaIn(message)).toMatchObject({ source: { case: "attachmentId" }, sizeBytes: bytes.length });
      same(await download(api, mediaIn(message).source.value), bytes);
      expect(mediaIn(message, 1).source.case).toBe("data");
    }
  });

  it("stores base64 inside a provider's own blocks once, and gives the same text back", async ({
    api,
    chat,
    id,
  }) => {
    const bytes = fileOf(id);
    const text = base64(bytes);
    const json = `{"a": "${text}", "b":"data:image/png;base64,${text}", "uneven": "${text}A"}`;
    const providerFields = { format: Format.OPENAI_CHAT, json: `{"audio":{"data":"${text}"}}` };
    const inner = [part("json", `["${text}"]`), media("url", `data:image/png;base64,${text}`)];
    await chat.add([
      call("c", { providerFields }),
      { role: Role.TOOL, parts: [part("toolResult", { callId: "c", parts: inner })] },
      { role: Role.ASSISTANT, parts: [part("opaque", { format: Format.OPENAI_RESPONSES, json })] },
    ]);
    const check = (messages) => {
      expect(messages[0].providerFields.json === providerFields.json).toBe(true);
      const [first, second] = messages[1].parts[0].kind.value.parts;
      expect(first.kind.value === `["${text}"]` && second.kind.value.source.value.endsWith(text)).toBe(true);
      expect(messages[2].parts[0].kind.value.json === json).toBe(true);
      expect(messages[2].parts[0].embeddedAttachments).toEqual([]);
    };
    check(await chat.chain());

    const light = await chat.chain(byReference);
    const [{ attachmentId, sizeBytes }] = light[0].embeddedAttachments;
    expect(light[0].providerFields.json).toBe(`{"audio":{"data":"turnstore-attachment:${attachmentId}"}}`);
    expect([sizeBytes, toBinary(MessageSchema, light[1]).length < KiB]).toEqual([bytes.length, true]);
    same(await download(api, attachmentId), bytes);

    const copy = { conversationId: `${id}-copy` };
    await api.replaceMessages({ ...copy, messages: light });
    check((await api.getChain(copy)).messages);
    const own = part("json", `["turnstore-attachment:${attachmentId}", "${text}"]`);
    await chat.add([{ role: Role.USER, parts: [own] }]);
    expect((await chat.chain()).at(-1).parts[0].kind.value === own.kind.value).toBe(true);
  });

  it("keeps each page and frame within its limit once the bytes are back", async ({ chat, id }) => {
    await chat.add(
      range(6).flatMap((at) => [showing(fileOf(`${id}${at % 2}`, 1.25 * MiB)), assistant("ok")]),
    );
    const sizeOf = (messages) =>
      messages.reduce((sum, each) => sum + toBinary(MessageSchema, each).length, 0);
    for (const all of [
      (await pages(chat.getChain)).map(({ messages }) => messages),
      (await pages(chat.listMessages)).map(({ messages }) => messages),
      (await pages(chat.listExchanges)).map(({ exchanges }) => exchanges.map((each) => each.userMessage)),
      (await chat.events()).map(({ messages }) => messages),
      (await collect(chat.exportConversation())).map(({ messages }) => messages),
    ]) {
      expect(all.flat().filter(({ role }) => role === Role.USER)).toHaveLength(6);
      expect(Math.max(...all.map(sizeOf))).toBeLessThan(limits.pageBytes);
    }
    const inJson = await pages(chat.getChain, { format: Format.ANTHROPIC });
    expect(Math.max(...inJson.map(({ json }) => json.length))).toBeLessThan(limits.pageBytes);
    expect(await pages(chat.getChain, byReference)).toHaveLength(1);
  });

  it("keeps an unused upload for 24 hours, and a used one as long as its messages", async ({
    api,
    chat,
    clock,
    id,
  }) => {
    const bytes = fileOf(id, 10);
    const [used, unused] = [await upload(api, bytes), await upload(api, fileOf(id, 11))];
    await chat.add([showing(used)], { create: { ttl: seconds(48 * 3600) } });
    clock.advance(24 * HOUR - 1);
    await kept(api, unused, fileOf(id, 11));
    clock.advance(1);
    await gone(api, unused);
    await refused(chat.add([showing(unused)]), "ATTACHMENT_NOT_FOUND");
    await kept(api, used, bytes);
    clock.advance(24 * HOUR);
    await sweptAway(api, used);
  });

  it("lists a user's uploads until they are used or lapse", async ({ api, chat, clock, id: userId }) => {
    const listed = async () =>
      (await pages(api.listUploads, { userId, pageSize: 2 })).flatMap((page) =>
        page.attachments.map(({ id }) => id),
      );
    const ids = [];
    for (const size of [10, 11, 12]) {
      ids.push(await upload(api, fileOf(userId, size), { userId }));
      clock.advance(1);
    }
    await upload(api, fileOf(userId, 13));
    expect(await listed()).toEqual(ids);
    await chat.add([showing(ids[0])], { create: { userId } });
    expect(await listed()).toEqual(ids.slice(1));
    clock.advance(24 * HOUR);
    expect(await listed()).toEqual([]);
    await invalid(api.listUploads({ pageToken: "nonsense" }), "page_token");
  });

  it("frees a used upload with its conversation, unless it was uploaded again since", async ({
    api,
    chat,
    id,
  }) => {
    const bytes = fileOf(id, 10);
    const attachmentId = await upload(api, bytes);
    await chat.add([showing(attachmentId)]);
    await upload(api, bytes);
    await chat.deleteConversation();
    await kept(api, attachmentId, bytes);
    await chat.add([showing(attachmentId)]);
    await chat.deleteConversation();
    expect((await api.sweep({})).freedAttachments).toBe(1);
    await gone(api, attachmentId);
  });

  it("keeps what branches of branches inherit, and frees the rest", async ({ api, chat, id }) => {
    const files = range(3).map((at) => fileOf(`${id}${at}`));
    await chat.add(files.map((bytes, at) => showing(bytes, { id: `m${at}` })));
    const ids = (await chat.chain(byReference)).map((message) => mediaIn(message).source.value);
    const child = await chat.fork({ fromMessageId: "m1" });
    const grandchild = await child.fork({ fromMessageId: "m0" });
    await chat.deleteConversation();
    await sweptAway(api, ids[2]);
    await kept(api, ids[1], files[1]);
    await child.deleteConversation();
    await sweptAway(api, ids[1]);
    same(mediaIn((await grandchild.chain())[0]).source.value, files[0]);
    await grandchild.deleteConversation();
    await sweptAway(api, ids[0]);
  });

  it("knows resent bytes, and frees what an erase leaves out", async ({ api, chat, id }) => {
    const [first, second] = [fileOf(id), fileOf(`${id}+`)];
    await chat.add([showing(first), showing(second)]);
    const ids = (await chat.chain(byReference)).map((message) => mediaIn(message).source.value);
    expect((await chat.replaceMessages({ messages: [showing(first), showing(second)] })).kept).toBe(2);
    expect((await chat.replaceMessages({ messages: [showing(first), user("b")], erase: true })).kept).toBe(1);
    await sweptAway(api, ids[1]);
    same(mediaIn((await chat.chain())[0]).source.value, first);
  });

  it("frees what an update drops, once no branch has the old message", async ({ api, chat, id }) => {
    const [old, fresh] = [fileOf(id), fileOf(`${id}+`)];
    const signed = { ...showing(old).parts[0], signature: "s", signatureFormat: Format.GEMINI };
    await chat.add([{ id: "m", role: Role.ASSISTANT, parts: [signed] }]);
    const oldId = await idOfFirst(chat);
    const { message } = await chat.updateMessage({
      message: { id: "m", parts: [signed, part("text", "t")] },
    });
    expect(message.parts[0].signature).toBe("s");
    await chat.updateMessage({ message: showing(fresh, { id: "m" }) });
    await sweptAway(api, oldId);

    const branch = await chat.fork();
    await branch.updateMessage({ message: showing(old, { id: "m" }) });
    const later = await branch.fork();
    await branch.deleteConversation();
    await kept(api, oldId, old);
    await later.updateMessage({ message: user("none", { id: "m" }) });
    await sweptAway(api, oldId);
    same(mediaIn((await chat.chain())[0]).source.value, fresh);
  });

  it("frees what a redaction removes from every branch, and keeps the rest", async ({ api, chat, id }) => {
    const [secret, harmless, echoed] = [fileOf(id), fileOf(`${id}+`), fileOf(`${id}++`)];
    const secretId = await upload(api, secret);
    const providerFields = { format: Format.OPENAI_CHAT, json: `{"x":"${base64(echoed)}"}` };
    const parts = [media("attachmentId", secretId), media("data", harmless)];
    await chat.add([{ id: "m", role: Role.USER, parts, providerFields }]);
    const echoedId = (await chat.chain(byReference))[0].embeddedAttachments[0].attachmentId;
    const [branch, other] = [await chat.fork(), await chat.fork()];
    await chat.deleteConversation();
    await branch.redactMessage({ messageId: "m", parts: parts.slice(1) });
    await sweptAway(api, secretId);
    await gone(api, echoedId);
    same(mediaIn((await other.chain())[0]).source.value, harmless);
  });

  it("takes attachments in a live reply", async ({ api, chat, clock, id }) => {
    const [named, replaced, inline] = [fileOf(id, 10), fileOf(id, 11), fileOf(id)];
    const ids = [await upload(api, named), await upload(api, replaced)];
    await chat.add([live("r")], { lease: seconds(3600) });
    const deltas = ids.map((each, at) => delta("wholePart", media("attachmentId", each), at));
    const unknown = [delta("wholePart", media("attachmentId", "x"))];
    const field = "deltas[0].whole_part.media.attachment_id";
    await refused(chat.appendDelta({ messageId: "r", deltas: unknown }), "ATTACHMENT_NOT_FOUND", field);
    for (const _ of ["sent", "resent"]) await chat.appendDelta({ messageId: "r", deltas });
    clock.advance(HOUR / 2);
    await kept(api, ids[1], replaced);
    const last = [delta("wholePart", media("data", inline), 1)];
    await chat.appendDelta({ messageId: "r", index: 2, deltas: last, finish: {} });
    same(await download(api, mediaIn((await chat.chain(byReference))[0], 1).source.value), inline);
    clock.advance(25 * HOUR);
    await sweptAway(api, ids[1]);
    await kept(api, ids[0], named);
  });

  it("carries attachments through an export and an import for another user", async ({
    api,
    chat,
    open,
    id,
  }) => {
    const [named, inline] = [fileOf(id, 2.5 * MiB), fileOf(id)];
    const attachmentId = await upload(api, named, { filename: "n.png" });
    await chat.add([user("a"), showing(attachmentId), showing(attachmentId), showing(inline)]);
    const frames = await collect(chat.exportConversation());
    expect(frames.filter(({ attachmentChunk }) => attachmentChunk)).toHaveLength(3);
    await chat.deleteConversation();
    await sweptAway(api, attachmentId);

    Object.assign(frames[0].conversation, { id: `${id}-copy`, userId: id });
    const plain = frames.map(({ $typeName, ...frame }) => frame);
    await invalid(api.importConversation(sending(plain.toSpliced(2, 1))), "attachment_chunk");
    await api.importConversation(sending(plain));
    const [, first, second, third] = await open(`${id}-copy`).chain();
    expect(mediaIn(first)).toEqual(mediaIn(second));
    expect(mediaIn(first).filename).toBe("n.png");
    await kept(api, mediaIn(first).source.value, named);
    same(mediaIn(third).source.value, inline);
  });

  it("purges a user's attachments at once, but not those of a conversation that has changed hands", async ({
    api,
    chat,
    open,
    id,
  }) => {
    const [given, own] = [fileOf(id), fileOf(`${id}+`)];
    const unusedId = await upload(api, fileOf(id, 10), { userId: id });
    await chat.add([showing(given)], { create: { userId: id } });
    await open(`${id}-own`).add([showing(own)], { create: { userId: id } });
    const [givenId, ownId] = [await idOfFirst(chat), await idOfFirst(open(`${id}-own`))];
    await chat.set({ userId: `${id}-heir` });
    expect((await api.purge({ userId: id })).deletedAttachments).toBe(2);
    await gone(api, unusedId);
    await gone(api, ownId);
    await kept(api, givenId, given);
    await api.purge({ userId: `${id}-heir` });
    await sweptAway(api, givenId);
  });
}

/** Too heavy to run on every transport and store. */
export function largeAttachments(it) {
  it("takes a 5 MiB image and a 20 MiB PDF in one request of provider JSON", async ({ chat }) => {
    const [image, pdf] = [fileOf("image", 5 * MiB), fileOf("pdf", 20 * MiB)];
    const block = (type, media_type, bytes) => ({
      type,
      source: { type: "base64", media_type, data: base64(bytes) },
    });
    const content = [block("image", "image/png", image), block("document", "application/pdf", pdf)];
    const json = JSON.stringify({ messages: [{ role: "user", content }] });
    expect(json.length).toBeGreaterThan(limits.requestBytes);
    await chat.append({ provider: { format: Format.ANTHROPIC, json } });
    const { parts } = (await chat.chain(byReference))[0];
    expect(parts.map(({ kind }) => kind.value.sizeBytes)).toEqual([5 * MiB, 20 * MiB]);
    expect((await chat.getChain({ format: Format.ANTHROPIC })).json === json).toBe(true);
  });

  it("leaves out of a context, with a note, an attachment that no message could hold", async ({
    api,
    chat,
  }) => {
    const attachmentId = await upload(api, new Uint8Array(33 * MiB), { mediaType: "application/pdf" });
    await chat.add([
      { role: Role.USER, parts: [media("attachmentId", attachmentId), part("text", "read it")] },
    ]);
    const { json, notes } = await chat.getContext({ format: Format.GEMINI });
    expect(notes.map(({ kind }) => kind)).toEqual([NoteKind.MEDIA_LEFT_OUT]);
    expect(json.length).toBeLessThan(KiB);
    const claimed = media("attachmentId", attachmentId, { writtenInline: true, sizeBytes: 1 });
    await refused(chat.add([{ role: Role.USER, parts: [claimed] }]), "LIMIT_EXCEEDED", "messages[0]");
  });
}
