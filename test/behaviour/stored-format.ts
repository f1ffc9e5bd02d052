// Reads and writes the files of test/fixtures/store-v1, for its test and for the script that makes them.
import { readFileSync } from "node:fs";
import { fromJson, toJson } from "@bufbuild/protobuf";
import { ConnectError, createClient } from "@connectrpc/connect";
import { createConnectTransport } from "@connectrpc/connect-node";
import { AdminService, ConversationService, StateService } from "../../src/common/api.js";
import { backendOf } from "../../src/storage/backend-of.js";
import { startTestServer } from "../../src/testing/index.js";

export const storeFile = new URL("../fixtures/store-v1/store.txt", import.meta.url);
export const callsFile = new URL("../fixtures/store-v1/calls.json", import.meta.url);

/** The time at which the store was left, and is opened again. */
export const NOW = Date.UTC(2025, 0, 1, 12);
const OPERATOR_TOKEN = "the-operator-of-the-fixture-store";

/** Each line is `record KEY BASE64`, or `entry ENTRY SHARD` with the shard whose commit added it. */
export const storeLines = () =>
  readFileSync(storeFile, "utf8")
    .trim()
    .split(/\r?\n/)
    .map((line) => line.split(" "));

export async function loadStore(keyv) {
  const lines = storeLines();
  for (const shard of "0123456789abcdef") {
    const records = lines.filter(([kind, key]) => kind === "record" && key.startsWith(shard));
    if (records.length === 0) continue;
    const committed = await backendOf(keyv).commit({
      guards: [{ key: records[0][1], revision: undefined }],
      puts: new Map(records.map(([, key, value]) => [key, Buffer.from(value, "base64")])),
      addEntries: lines.filter(([kind, , of]) => kind === "entry" && of === shard).map(([, entry]) => entry),
      ...{ absent: [], deletes: [], removeEntries: [] },
    });
    if (!committed) throw new Error("The store is not empty");
  }
}

/** A server on a store, and `ask`, which makes one call in proto JSON. A stream answers with its frames. */
export async function serve(keyv) {
  const settings = { operatorToken: OPERATOR_TOKEN, sweepIntervalMs: 0, logLevel: "silent" };
  const server = await startTestServer({ store: keyv, ...settings });
  server.clock.set(NOW);
  const transport = createConnectTransport({
    baseUrl: server.url,
    httpVersion: "1.1",
    acceptCompression: [],
  });

  async function answer(rpc: string, request, token: string) {
    const services = [ConversationService, StateService, AdminService];
    const method = services.flatMap(({ methods }) => methods).find(({ name }) => name === rpc);
    const headers = { authorization: `Bearer ${token}` };
    const call = createClient(method.parent, transport)[method.localName];
    const abort = new AbortController();
    const response = call(fromJson(method.input, request), { headers, signal: abort.signal });
    if (method.methodKind === "unary") return toJson(method.output, await response);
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

  /** The calls with the answers that they get now. A watch's cursors follow the real clock, and are left out. */
  async function replay(calls) {
    const answered = [];
    for (const call of calls) {
      const answer = await ask(call);
      const isWatch = call.rpc === "WatchConversations";
      answered.push({ ...call, answer: isWatch ? answer.flatMap(({ notices = [] }) => notices) : answer });
    }
    return answered;
  }
  return { server, ask, replay };
}
