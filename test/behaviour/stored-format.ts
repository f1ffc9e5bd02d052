// Reads the stores in test/fixtures, for their test and for the script that makes them.
import { hash } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { inflateSync } from "node:zlib";
import { fromJson, toJson } from "@bufbuild/protobuf";
import { ConnectError, createClient } from "@connectrpc/connect";
import { createConnectTransport } from "@connectrpc/connect-node";
import * as api from "../../src/common/api.js";
import { backendOf } from "../../src/storage/backend-of.js";
import { startTestServer } from "../../src/testing/index.js";

export const fileOf = (format: number, name: string) =>
  new URL(`../fixtures/store-v${format}/${name}`, import.meta.url);

/** The time at which each store was left, and is opened again. */
export const NOW = Date.UTC(2025, 0, 1, 12);
/** A longer value is stored deflated, and a longer string of an answer is recorded as its hash. */
export const LONG = 4096;
const OPERATOR_TOKEN = "the-operator-of-the-fixture-store";

const methods = Object.values(api).flatMap((each) => (each.kind === "service" ? each.methods : []));

/**
 * Each line is `record KEY BASE64`, then `deflated` if it is; `entry ENTRY SHARD`, with the shard whose commit
 * added it; or `object PATH BASE64`, for the bucket.
 */
export const storeLines = (format: number) =>
  readFileSync(fileOf(format, "store.txt"), "utf8")
    .trim()
    .split(/\r?\n/)
    .map((line) => line.split(" "));

function bytesOf([, , base64, deflated]: string[]): Buffer {
  const bytes = Buffer.from(base64, "base64");
  return deflated ? inflateSync(bytes) : bytes;
}

/** Fills an empty store, and returns the objects of its bucket. */
export async function loadStore(keyv, format = 1) {
  const lines = storeLines(format);
  for (const shard of "0123456789abcdef") {
    const records = lines.filter(([kind, key]) => kind === "record" && key.startsWith(shard));
    if (records.length === 0) continue;
    const committed = await backendOf(keyv).commit({
      guards: [{ key: records[0][1], revision: undefined }],
      puts: new Map(records.map((line) => [line[1], bytesOf(line)])),
      addEntries: lines.filter(([kind, , of]) => kind === "entry" && of === shard).map(([, entry]) => entry),
      ...{ absent: [], deletes: [], removeEntries: [] },
    });
    if (!committed) throw new Error("The store is not empty");
  }
  return new Map(lines.filter(([kind]) => kind === "object").map((line) => [line[1], bytesOf(line)]));
}

/** Enough of S3 to serve these objects on loopback. */
async function startBucket(objects: Map<string, Buffer>) {
  const bucket = createServer(async (request, response) => {
    const { method, url } = request;
    if (method === "PUT") objects.set(url, await buffer(request));
    if (method === "DELETE") objects.delete(url);
    if (method !== "GET") response.end();
    else if (objects.has(url)) response.end(objects.get(url));
    else response.writeHead(404).end("<Code>NoSuchKey</Code>");
  });
  await once(bucket.listen(0, "127.0.0.1"), "listening");
  Object.assign(process.env, { AWS_ACCESS_KEY_ID: "a", AWS_SECRET_ACCESS_KEY: "b", AWS_SESSION_TOKEN: "" });
  return { bucket, attachments: `s3://bucket/prefix?endpoint=http://127.0.0.1:${bucket.address().port}` };
}

const hashLong = (_key: string, value) =>
  typeof value === "string" && value.length > LONG ? `sha256 ${hash("sha256", value)}` : value;

/**
 * A server on a store and, if there are `objects`, a bucket. `ask` makes one call in proto JSON: a request
 * stream is a list of frames, and so is the answer of a stream.
 */
export async function serve(keyv, objects?: Map<string, Buffer>) {
  const { bucket, attachments } = objects ? await startBucket(objects) : {};
  const settings = { operatorToken: OPERATOR_TOKEN, sweepIntervalMs: 0, logLevel: "silent" };
  const server = await startTestServer({
    store: keyv,
    attachments,
    publicUrl: "http://turnstore.invalid",
    ...settings,
  });
  server.clock.set(NOW);
  const transport = createConnectTransport({
    baseUrl: server.url,
    httpVersion: "1.1",
    acceptCompression: [],
  });

  async function answer(rpc: string, request, token: string) {
    const method = methods.find(({ name }) => name === rpc);
    const headers = { authorization: `Bearer ${token}` };
    const call = createClient(method.parent, transport)[method.localName];
    const abort = new AbortController();
    const parse = (json) => fromJson(method.input, json);
    const input = Array.isArray(request) ? Readable.from(request.map(parse)) : parse(request);
    const response = call(input, { headers, signal: abort.signal });
    if (method.methodKind !== "server_streaming") return toJson(method.output, await response);
    const frames = [];
    for await (const frame of response) {
      frames.push(toJson(method.output, frame));
      if (frame.caughtUp) break;
    }
    abort.abort();
    return frames;
  }

  async function ask({ rpc, request = {}, token = OPERATOR_TOKEN }) {
    try {
      return await answer(rpc, request, token);
    } catch (error) {
      const refused = ConnectError.from(error).metadata.get("turnstore-reason");
      if (!refused) throw error;
      return { refused };
    }
  }

  /**
   * The calls with the answers that they get now. A call's `at` moves the clock, and `hasNewIds` leaves out the
   * random part of message ids. A watch's cursors follow the real clock, and are left out too.
   */
  async function replay(calls) {
    const answered = [];
    for (const call of calls) {
      if (call.at) server.clock.set(call.at);
      const json = JSON.stringify(await ask(call), hashLong);
      const answer = JSON.parse(call.hasNewIds ? json.replace(/"m[0-9a-f]{10}-/g, '"new-') : json);
      const isWatch = call.rpc === "WatchConversations";
      answered.push({ ...call, answer: isWatch ? answer.flatMap(({ notices = [] }) => notices) : answer });
    }
    return answered;
  }

  async function close() {
    await server.close();
    bucket?.close().closeAllConnections();
  }
  return { clock: server.clock, ask, replay, close };
}
