import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { assistantMessage, type Turnstore, userMessage } from "turnstore/node";
import { median, range, rate, textAt, timed, WINDOW } from "../measure.js";
import { schemaBytes } from "../peers.js";
import { figure, megabytes, printTable, progress, ratio } from "../report.js";
import { peakBytes, type Server, type Settings, withServer } from "../servers.js";
import { folderBytes } from "./disk.js";

const MiB = 1024 * 1024;
const ROUNDS = 5;
const PDF_BYTES = 20e6;

const inline = (value: Uint8Array, mediaType: string) => ({
  kind: { case: "media", value: { mediaType, source: { case: "data", value } } } as const,
});

async function writeChat(
  client: Turnstore,
  conversationId: string,
  files: ReturnType<typeof inline>[],
  length = WINDOW,
) {
  const messages = range(length).map((at) =>
    at % 2 ? assistantMessage(textAt(at)) : userMessage([textAt(at), ...files.slice(at / 2, at / 2 + 1)]),
  );
  await client.append({ conversationId, create: { userId: "ada" }, messages });
}

/** The time to read a chat with a 5 MB image and a 20 MB PDF by reference, over that of the same chat without. */
async function readRatio({ client }: Server, seconds: number): Promise<string> {
  await writeChat(client, "text", []);
  await writeChat(client, "media", [
    inline(randomBytes(5e6), "image/png"),
    inline(randomBytes(PDF_BYTES), "application/pdf"),
  ]);
  const readsOf = (conversationId: string) =>
    rate(seconds / ROUNDS, [
      async () => {
        const request = { conversationId, limit: WINDOW, mediaByReference: conversationId === "media" };
        assert.equal((await client.getChain(request)).messages.length, WINDOW);
      },
    ]);
  const ratios: number[] = [];
  for (const _ of range(ROUNDS)) ratios.push((await readsOf("text")) / (await readsOf("media")));
  return ratio(median(ratios), 1);
}

/** The whole store with its search index, once ten chats are in both, over the size of the PDF. */
function diskRatio(kind: string, files: ReturnType<typeof inline>[], length: number): Promise<string> {
  return withServer(kind, [], async ({ client }, { url }) => {
    for (const chat of range(10)) await writeChat(client, `c${chat}`, files, length);
    // A sweep waits for the index.
    await client.sweep({});
    return ratio(kind === "folder" ? folderBytes(url) : await schemaBytes(url), PDF_BYTES);
  });
}

/** How far the server's memory rises while a file goes up and comes down again, and how fast it does. */
async function passThrough(server: Server, mebibytes: number): Promise<string[]> {
  const { client } = server;
  const piece = randomBytes(MiB);
  const before = server.anonymousBytes();
  let [attachmentId, received] = ["", 0];
  async function* pieces() {
    for (const _ of range(mebibytes)) yield piece;
  }
  const upload = async () => {
    attachmentId = (await client.upload(pieces())).id;
  };
  const download = async () => {
    for await (const { data } of client.downloadAttachment({ attachmentId })) received += data.length;
  };
  const times: number[] = [];
  const peak = await peakBytes(server, 10, async () =>
    times.push(await timed(upload), await timed(download)),
  );
  assert.equal(received, mebibytes * MiB);
  return [megabytes(peak - before), ...times.map((ms) => `${figure(received / ms / 1000)} MB/s`)];
}

export async function attachments({ stores, seconds, shrink }: Settings): Promise<void> {
  const mebibytes = Math.floor(512 / shrink);
  const rows: string[][] = [];
  const diskRows: string[][] = [];
  for (const kind of stores) {
    progress(`attachments on ${kind}`);
    rows.push([
      kind,
      await withServer(kind, [], (server) => readRatio(server, seconds)),
      ...(await withServer(kind, [], (server) => passThrough(server, mebibytes))),
    ]);
    if (kind === "redis") continue;
    const pdf = [inline(randomBytes(PDF_BYTES), "application/pdf")];
    diskRows.push([
      kind,
      await diskRatio(kind, pdf, 2),
      await diskRatio(kind, pdf, WINDOW),
      await diskRatio(kind, [], WINDOW),
    ]);
  }
  if (process.env.TEST_S3_URL) {
    progress("attachments in a bucket");
    Object.assign(process.env, { AWS_ACCESS_KEY_ID: "turnstore", AWS_SECRET_ACCESS_KEY: "turnstore-tests" });
    const flags = ["--attachments", `s3://turnstore/bench?endpoint=${process.env.TEST_S3_URL}`];
    await withServer("folder", flags, async (server) => {
      rows.push(["folder and a bucket", "", ...(await passThrough(server, mebibytes))]);
      await server.client.purge({ all: true });
      await server.client.sweep({});
    });
  }
  const header = ["Last 50 by reference ÷ text", `Extra memory for ${mebibytes} MiB`];
  printTable("Attachments", ["", ...header, "Upload", "Download"], rows);
  printTable(
    "Disk of ten chats ÷ the size of the PDF that they share",
    ["", "A question and an answer", `${WINDOW} messages`, `${WINDOW} messages, no PDF`],
    diskRows,
  );
}
