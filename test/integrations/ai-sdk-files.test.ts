import { randomBytes } from "node:crypto";
import { beforeAll, describe, expect, it, vi } from "vitest";
import { ErrorReason, Format, userMessage } from "../../src/client/index.js";
import { referenceUrl } from "../../src/common/attachments.js";
import { TurnstoreSession } from "../../src/integrations/openai-agents/index.js";
import { loadKit, plain, says } from "./ai-sdk-kit.js";
import { useRestartableServer } from "./server.js";

const server = useRestartableServer();
let kit: Awaited<ReturnType<typeof loadKit>>;
beforeAll(async () => {
  kit = await loadKit("ai");
});

const PDF = "application/pdf";
const dataUrl = (bytes: Buffer, type = PDF) => `data:${type};base64,${bytes.toString("base64")}`;
const file = (url: string, mediaType = PDF) => ({ type: "file", mediaType, filename: "a.pdf", url });
const withFiles = (id: string, ...parts) => ({ id, role: "user", parts });
const fetched = async (url: string) => Buffer.from(await (await fetch(url)).arrayBuffer());
const expired = (url: string) => url.replace(/expires=\d+/, "expires=1");
const notFound = { reason: ErrorReason.ATTACHMENT_NOT_FOUND };

function app(userId = "ada") {
  const id = crypto.randomUUID();
  const model = kit.modelOf(...Array(4).fill([says("Read.")]));
  const client = {
    ...server.client,
    download: vi.fn(server.client.download),
    upload: vi.fn(server.client.upload),
  };
  const routes = kit.chatRoutes(client, model, kit.tools, userId);
  return {
    id,
    client,
    routes,
    chats: new kit.TurnstoreChats({ client }),
    open: async () => kit.browser(id, () => routes, await routes.load(id)),
    tree: async () => (await client.listMessages({ conversationId: id, mediaByReference: true })).messages,
    /** The base64 of the files that each call of the model got. */
    sent: () =>
      model.doStreamCalls.map(({ prompt }) =>
        prompt.flatMap(({ content }) => content.flatMap(({ type, data }) => (type === "file" ? data : []))),
      ),
  };
}

describe("a page with a file", () => {
  it("reloads without its bytes, and keeps it through a regeneration and an edit", async () => {
    const { open, client, tree, sent } = app();
    const bytes = randomBytes(200_000);
    await (await open()).sendMessage({ text: "Summarize.", files: [file(dataUrl(bytes))] });

    client.download.mockClear();
    const page = await open();
    const [{ id: messageId, parts }] = page.messages;
    expect(client.download).not.toHaveBeenCalled();
    expect(JSON.stringify(page.messages).length).toBeLessThan(1000);
    expect((await fetched(parts[0].url)).equals(bytes)).toBe(true);

    parts[0].url = expired(parts[0].url);
    await page.regenerate();
    await page.sendMessage({ messageId, text: "Translate.", files: [parts[0]] });
    await page.sendMessage({ text: "Thanks." });
    expect(page.error).toBeUndefined();
    expect(sent()).toEqual(Array(4).fill([bytes.toString("base64")]));
    expect(await tree()).toHaveLength(7);
    expect(client.upload).toHaveBeenCalledTimes(1);
  });

  it("may upload it itself, and send its signed URL", async () => {
    const { open, client, sent } = app();
    const { id } = await client.upload(Buffer.from("%PDF"), { userId: "ada" });
    await (await open()).sendMessage({ files: [file(await client.attachmentUrl(id))] });
    expect(sent()).toEqual([[btoa("%PDF")]]);
  });

  it("gets no other user's by naming its id", async () => {
    const { id, client, chats, routes, sent } = app("eve");
    const { id: attachmentId } = await client.upload(Buffer.from("Bo's"), { userId: "bo" });
    const reference = referenceUrl({ attachmentId, mediaType: PDF });
    for (const url of [reference, expired(await client.attachmentUrl(attachmentId))]) {
      const messages = [withFiles("u1", file(url))];
      await expect(chats.save(id, messages)).rejects.toMatchObject(notFound);
      const request = new Request("http://127.0.0.1/", {
        method: "POST",
        body: JSON.stringify({ id, messages }),
      });
      expect((await routes.send(request)).status).toBe(409);
    }
    expect(sent()).toEqual([]);

    const json = JSON.stringify([withFiles("u1", file(reference), { type: "text", text: "Hi" })]);
    await client.append({ conversationId: id, provider: { format: Format.AI_SDK_UI, json } });
    expect(await routes.load(id)).toEqual([withFiles("u1", { type: "text", text: "Hi" })]);
  });

  it("gets no other user's through another role, another field or its own signature", async () => {
    const { client, chats } = app("eve");
    const { id: theirs } = await client.upload(Buffer.from("Bo's"), { userId: "bo" });
    const { id: own } = await client.upload(Buffer.from("Eve's"), { userId: "eve" });
    const reference = referenceUrl({ attachmentId: theirs, mediaType: PDF });
    const signed = await client.attachmentUrl(own);
    const parts = [
      file(reference),
      file(signed.replace(own, theirs)),
      file(
        signed.replace("/attachments/", `/attachments/${own}/attachments/`).replace(`${own}?`, `${theirs}?`),
      ),
      file(signed, reference.slice("data:".length)),
      { ...file(reference), type: "reasoning-file" },
      { type: "tool-read", toolCallId: "c", state: "output-available", input: {}, output: file(reference) },
    ];
    for (const role of ["system", "user", "assistant"]) {
      for (const part of parts) {
        const id = crypto.randomUUID();
        await chats.save(id, [{ id: "m", role, parts: [part] }]).catch((error) => {
          expect(error).toMatchObject(notFound);
        });
        await chats.load(id);
      }
    }
    expect(new Set(client.download.mock.calls.map(([id]) => id))).toEqual(new Set([own]));
  });
});

describe("a saved file", () => {
  it("is an attachment of the chat's owner whatever its size, and comes back as it was", async () => {
    const { id, client, chats, tree } = app();
    const messages = [
      withFiles(
        "u1",
        file(dataUrl(Buffer.from("a"))),
        file(dataUrl(randomBytes(70_000), "application/octet-stream"), ""),
        file(dataUrl(Buffer.from("c"), "text/plain;charset=utf-8"), "text/plain"),
        file(dataUrl(Buffer.from("d"), "image/*"), "image/*"),
        file("https://example.com/a.pdf"),
        file("data:text/plain,plain", "text/plain"),
      ),
    ];
    await chats.save(id, messages, { create: { userId: "cy" } });
    expect(await chats.load(id)).toEqual(messages);
    const sources = (await tree())[0].parts.map(({ kind }) => kind.value.source);
    expect(sources.map((source) => source.case)).toEqual([...Array(4).fill("attachmentId"), "url", "url"]);

    await chats.save(id, messages);
    await chats.save(id, (await chats.loadPage(id, { signedUrls: true })).messages);
    expect(await tree()).toHaveLength(1);
    expect(client.upload).toHaveBeenCalledTimes(4);

    const [item] = await new TurnstoreSession({ client, sessionId: id }).getItems();
    expect(item.content[0].file).toBe(messages[0].parts[0].url);
    await client.purge({ userId: "cy" });
    await expect(client.download(sources[0].value)).rejects.toMatchObject(notFound);
  });

  it("that differs from the stored one by a byte makes an alternative", async () => {
    const { id, chats, tree } = app();
    for (const text of ["aa", "ab"])
      await chats.save(id, [withFiles("u1", file(dataUrl(Buffer.from(text))))]);
    expect(await tree()).toHaveLength(2);
  });

  it("that another writer stored is not written again", async () => {
    const { id, client, chats, tree } = app();
    const media = (value) => ({
      kind: { case: "media", value: { mediaType: PDF, source: { case: "data", value } } },
    });
    const [small, large] = [randomBytes(10), randomBytes(70_000)];
    await client.append({ conversationId: id, messages: [userMessage([media(small), media(large)])] });
    const [inline, linked] = [await chats.load(id), await chats.load(id, { signedUrls: true })];
    expect(inline[0].parts.map(({ url }) => url)).toEqual([dataUrl(small), dataUrl(large)]);
    expect((await fetched(linked[0].parts[1].url)).equals(large)).toBe(true);
    for (const messages of [inline, linked]) await chats.save(id, plain(messages));
    expect(await tree()).toHaveLength(1);
  });
});

it("only the UI format takes media by reference", async () => {
  const fields = { format: Format.ANTHROPIC, mediaByReference: true };
  const conversationId = "formats";
  await expect(server.client.getChain({ conversationId, ...fields })).rejects.toThrow(
    /\bmedia_by_reference: /,
  );
  await expect(server.client.append({ conversationId, provider: { ...fields, json: "[]" } })).rejects.toThrow(
    "provider.media_by_reference: ",
  );
});
