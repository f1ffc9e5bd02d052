import { once } from "node:events";
import { request } from "node:http";
import { expect, test, vi } from "vitest";
import { refused } from "../behaviour/calls.js";
import {
  download,
  fileOf,
  idOfFirst,
  MiB,
  same,
  showing,
  upload,
} from "../behaviour/contract/attachments.js";
import { seconds } from "../behaviour/messages.js";
import { ownWorld } from "../behaviour/world.js";
import { connectTo, operatorToken, ownServer } from "../server/support.js";
import { allEntries, allKeys } from "../support/records.js";
import { chunkKeys, jwt, tokenFor } from "./support.js";

const post = (server, body, headers = {}, query = "") =>
  fetch(`${server.url}/attachments${query}`, { method: "POST", body, headers });
const idIn = async (response) => (await (await response).json()).attachmentId;
const bytesOf = async (response) => new Uint8Array(await (await response).arrayBuffer());

test("POST stores a body, and GET serves it whole, by range, or not again", async () => {
  const server = await ownServer();
  const bytes = fileOf("a", 2.5 * MiB);
  const url = `${server.url}/attachments/${await idIn(post(server, bytes))}`;
  const whole = await fetch(url);
  expect(whole.headers.get("content-type")).toBe("image/png");
  same(await bytesOf(whole), bytes);

  const { length } = bytes;
  for (const [range, from, to] of [
    ["0-0", 0, 1],
    [`${MiB - 2}-${MiB + 1}`, MiB - 2, MiB + 2],
    [`${length - 3}-`, length - 3, length],
    ["-7", length - 7, length],
    [`5-${2 * length}`, 5, length],
  ]) {
    const response = await fetch(url, { headers: { range: `bytes=${range}` } });
    expect([response.status, response.headers.get("content-range")]).toEqual([
      206,
      `bytes ${from}-${to - 1}/${length}`,
    ]);
    same(await bytesOf(response), bytes.subarray(from, to));
  }
  const head = async (headers) => (await fetch(url, { method: "HEAD", headers })).status;
  expect(await head({ range: `bytes=${length}-` })).toBe(416);
  expect(await head({ range: "bytes=0-1,4-5" })).toBe(200);
  expect(await head({ range: "bytes=0-1", "if-range": '"other"' })).toBe(200);
  expect(await head({ "if-none-match": whole.headers.get("etag") })).toBe(304);
  expect((await fetch(`${server.url}/attachments/nothing`)).status).toBe(404);
  expect((await post(server, new FormData())).status).toBe(400);
});

test.each([
  ["image/png", "image/png", "inline"],
  ["text/html", "text/html", "attachment"],
  ["image/svg+xml", "image/svg+xml", "attachment"],
  ["text/plain;a=b,text/html", "text/plain;a=b,text/html", "attachment"],
  ["text/javascript", "application/octet-stream", "attachment"],
])("%s is served so that nothing in it runs", async (type, served, disposition) => {
  const server = await ownServer();
  const query = `?filename=${encodeURIComponent("é'\"\r\n.x")}`;
  const id = await idIn(post(server, "<script></script>", { "content-type": type }, query));
  expect(Object.fromEntries((await fetch(`${server.url}/attachments/${id}`)).headers)).toMatchObject({
    "content-type": served,
    "content-disposition": `${disposition}; filename*=UTF-8''%C3%A9%27%22%0D%0A.x`,
    "content-security-policy": expect.stringMatching(/^sandbox; default-src 'none'/),
    "x-content-type-options": "nosniff",
  });
});

test("a signed URL needs no credential, works on any replica, and ends", async () => {
  const server = await ownServer({ operatorToken });
  const replica = await ownServer({
    operatorToken,
    store: server.store,
    publicUrl: "https://files.example/x/",
  });
  const api = connectTo(server, "gRPC port", operatorToken);
  const bytes = fileOf("a");
  const [attachmentId, otherId] = [await upload(api, bytes), await upload(api, fileOf("b"))];
  const { url } = await api.getAttachment({ attachmentId, urlTtl: seconds(60) });
  same(await bytesOf(fetch(url)), bytes);
  same(await bytesOf(fetch(url.replace(server.url, replica.url))), bytes);
  expect(
    (await connectTo(replica, "main port", operatorToken).getAttachment({ attachmentId })).url,
  ).toContain(`https://files.example/x/attachments/${attachmentId}?`);

  const statusOf = async (url) => (await fetch(url, { method: "HEAD" })).status;
  expect(await statusOf(url.split("?")[0])).toBe(401);
  const answerFor = async (id) => {
    const response = await fetch(url.replace(attachmentId, id));
    return [response.status, (await response.text()).replace(id, "")];
  };
  expect(await answerFor(otherId)).toEqual(await answerFor(`att_${"0".repeat(32)}`));
  expect(await statusOf(url.replace("expires=", "expires=9"))).toBe(404);
  server.clock.advance(62_000);
  expect(await statusOf(url)).toBe(403);
  const fresh = (await api.getAttachment({ attachmentId })).url;
  await api.purge({ all: true });
  expect(await statusOf(fresh)).toBe(404);
});

test("an id gives no access, and access follows a conversation's owner", async () => {
  const server = await ownServer({ ...jwt, operatorToken });
  const tokens = [
    await tokenFor("alice"),
    await tokenFor("bob"),
    await tokenFor("alice", "other"),
    operatorToken,
  ];
  const [alice, bob, namesake, backend] = tokens.map((token) => connectTo(server, "gRPC port", token));
  const bytes = fileOf("a");
  const attachmentId = await idIn(post(server, bytes, { authorization: `Bearer ${tokens[0]}` }));
  const shutOut = async (api) => {
    await refused(api.getAttachment({ attachmentId }), "ATTACHMENT_NOT_FOUND");
    await refused(download(api, attachmentId), "ATTACHMENT_NOT_FOUND");
    await refused(api.append({ messages: [showing(attachmentId)] }), "ATTACHMENT_NOT_FOUND");
  };
  await shutOut(bob);
  await shutOut(namesake);
  const headers = { authorization: `Bearer ${tokens[1]}` };
  expect((await fetch(`${server.url}/attachments/${attachmentId}`, { headers })).status).toBe(404);
  expect((await post(server, "x", headers, "?userId=alice")).status).toBe(403);
  expect(await upload(bob, bytes)).not.toBe(attachmentId);

  await alice.append({ conversationId: "c", messages: [showing(attachmentId)] });
  await backend.updateConversation({ conversation: { id: "c", userId: "bob" } });
  same(await download(bob, attachmentId), bytes);
  await backend.sweep({});
  await shutOut(alice);

  await bob.branch({ conversationId: "c", newConversationId: "branch" });
  await backend.updateConversation({ conversation: { id: "branch", userId: "alice" } });
  await backend.sweep({});
  for (const api of [alice, bob]) same(await download(api, attachmentId), bytes);
});

test("a new owner does not reach a file that was redacted from the conversation", async () => {
  const server = await ownServer({ ...jwt, operatorToken });
  const [bob, backend] = [await tokenFor("bob"), operatorToken].map((token) =>
    connectTo(server, "gRPC port", token),
  );
  const attachmentId = await upload(backend, fileOf("a"), { userId: "alice" });
  for (const conversationId of ["given", "kept"])
    await backend.append({
      conversationId,
      create: { userId: "alice" },
      messages: [showing(attachmentId, { id: "m" })],
    });
  await backend.redactMessage({ conversationId: "given", messageId: "m" });
  await backend.updateConversation({ conversation: { id: "given", userId: "bob" } });
  await refused(bob.getAttachment({ attachmentId }), "ATTACHMENT_NOT_FOUND");
});

test("inline media in a session's conversation is stored for the session's user", async () => {
  const { api, chat } = await ownWorld();
  await api.putSession({ session: { id: "s", userId: "alice" } });
  await chat.add([showing(fileOf("a"))], { create: { sessionId: "s", assistant: "a" } });
  expect(await idOfFirst(chat)).toBe(await upload(api, fileOf("a"), { userId: "alice" }));
});

test("an upload with a misspelt parameter is refused, not stored for nobody", async () => {
  const server = await ownServer();
  const response = await post(server, "x", {}, "?userid=ada");
  expect([response.status, await response.text()]).toEqual([400, expect.stringContaining('"userid"')]);
  for (const name of ["userId", "user_id"])
    expect((await post(server, name, {}, `?${name}=ada`)).status).toBe(200);
  expect((await server.client.purge({ userId: "ada" })).deletedAttachments).toBe(2);
});

test("an upload that is cut off, or declared too large, leaves nothing", async () => {
  const server = await ownServer();
  const begin = (headers) =>
    request(`${server.url}/attachments`, { method: "POST", headers }).on("error", () => {});
  const cut = begin({});
  cut.write(fileOf("a", 2.5 * MiB));
  await vi.waitFor(async () => expect(await chunkKeys(server.store)).toHaveLength(2), 10_000);
  cut.destroy();
  await vi.waitFor(async () => expect(await allKeys(server.store)).toEqual([]), 10_000);

  const huge = begin({ "content-length": 512 * MiB + 1 });
  huge.write("x");
  const [response] = await once(huge, "response");
  huge.destroy();
  expect(response.headers["turnstore-reason"]).toBe("LIMIT_EXCEEDED");
  expect([await allKeys(server.store), await allEntries(server.store)]).toEqual([[], []]);
});
