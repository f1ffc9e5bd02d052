import { once } from "node:events";
import { connect } from "node:net";
import { brotliCompressSync, constants, gzipSync } from "node:zlib";
import { compressionGzip } from "@connectrpc/connect-node";
import { describe, expect, test, vi } from "vitest";
import {
  AppendRequestSchema,
  ErrorReason,
  GetChainRequestSchema,
  KeyRole,
  StreamAppendRequestSchema,
  SubscribeRequestSchema,
} from "../../../src/common/api.js";
import { limits } from "../../../src/common/limits.js";
import {
  bothPorts,
  collect,
  connectTo,
  envelope,
  failure,
  frame,
  holdCommits,
  http1,
  metric,
  opened,
  operatorToken,
  ownServer,
  rawGrpc,
  rawStatus,
  say,
  servicePath,
  streamOf,
  until,
  urlOf,
} from "../support.js";

const MiB = 2 ** 20;
/** Too large even if it were all base64. */
const oversized = Buffer.alloc(limits.encodedRequestBytes + 1);
const bomb = gzipSync(oversized, { level: 1 });
const overLimit = {
  code: "ResourceExhausted",
  reason: "LIMIT_EXCEEDED",
  message: expect.stringContaining("32 MiB"),
};
const overloaded = (flag: string) => ({
  code: "ResourceExhausted",
  reason: "OVERLOADED",
  message: expect.stringContaining(flag),
});
const appending = (id: string, text?: string, follows = false) => ({
  request: { case: "append" as const, value: say(id, text) },
  follows,
});
const outcomes = (frames: { answers: { result }[] }[]) =>
  frames.flatMap(({ answers }) =>
    answers.map(({ result }) =>
      result.case === "error" ? ErrorReason[result.value.detail.reason] : result.value.version,
    ),
  );

describe.each(bothPorts)("%s", (port) => {
  test("a request over 32 MiB is refused, before or after decompression", async () => {
    const server = await ownServer();
    for (const rpc of ["Append", "StreamAppend"]) {
      const plain = rawGrpc(urlOf(server, port), rpc);
      // The main port refuses at the length. grpc-js shows a message only once it is whole.
      plain.write(envelope(port === "main port" ? Buffer.alloc(0) : oversized, 0, oversized.length));
      expect(await rawStatus(plain)).toEqual(overLimit);
      const compressed = rawGrpc(urlOf(server, port), rpc, { "grpc-encoding": "gzip" });
      expect(await rawStatus(compressed.end(envelope(bomb, 1)))).toEqual(overLimit);
    }
    const client = connectTo(server, port, undefined, { sendCompression: compressionGzip });
    expect((await client.append(say("zipped", "a".repeat(MiB)))).version).toBe(1n);
    expect(await metric(server, "queued_request_bytes")).toBe(0);
  });

  test("a request just under it is stored and read back", async () => {
    const client = connectTo(await ownServer(), port);
    const words = "a".repeat(limits.requestBytes - 1000);
    await client.append(say("large", words));
    const { messages } = await client.getChain({ conversationId: "large" });
    expect(messages[0]?.parts[0]?.kind.value === words).toBe(true);
  });

  test("millions of empty messages are refused before they are built", async () => {
    const stream = rawGrpc(urlOf(await ownServer(), port), "Append");
    const emptyMessage = Buffer.from([(AppendRequestSchema.field.messages.number << 3) | 2, 0]);
    stream.end(envelope(Buffer.alloc(4 * MiB, emptyMessage)));
    expect(await rawStatus(stream)).toEqual({
      ...overLimit,
      message: expect.stringContaining("1000000 values"),
    });
  });

  test("each kind of call has its own bound, and a place that is freed is used again", async () => {
    const server = await ownServer({ maxCalls: 1, maxSubscriptions: 1, maxWriteStreams: 1 });
    const client = connectTo(server, port);
    await opened(client.watchConversations({}));
    expect(await failure(collect(client.watchConversations({})))).toMatchObject(
      overloaded("--max-subscriptions"),
    );
    rawGrpc(urlOf(server, port), "StreamAppend");
    await until(async () => expect(await metric(server, 'open_calls{kind="write_stream"}')).toBe(1));
    expect(await failure(client.importConversation(streamOf()))).toMatchObject(
      overloaded("--max-write-streams"),
    );

    const commits = holdCommits(server.backend);
    const slow = client.append(say("c"));
    await until(() => expect(commits.held()).toBeGreaterThan(0));
    expect(await failure(client.listSessions({}))).toMatchObject(overloaded("--max-calls"));
    commits.release();
    await slow;
    expect((await client.append(say("c"))).version).toBe(2n);
  });

  test("a request that does not fit the bytes in hand is refused until there is room", async () => {
    const server = await ownServer({ maxQueuedBytes: MiB, sweepIntervalMs: 0 });
    const client = connectTo(server, port);
    const commits = holdCommits(server.backend);
    const large = say("c", "a".repeat(700_000));
    const first = client.append(large);
    await until(() => expect(commits.held()).toBe(1));
    expect(await failure(client.append(large))).toMatchObject(overloaded("--max-queued-bytes"));
    commits.release();
    await first;
    expect((await client.append(large)).version).toBe(2n);
    expect(await metric(server, "queued_request_bytes")).toBe(0);
  });

  test("a call that needs no credential cannot fill the queue", async () => {
    const server = await ownServer({ operatorToken });
    const stream = rawGrpc(urlOf(server, port), "", { ":path": "/grpc.health.v1.Health/Check" });
    stream.write(envelope(Buffer.alloc(MiB), 0, 2 * MiB));
    expect(await rawStatus(stream)).toEqual({ ...overLimit, message: expect.stringContaining("16 KiB") });
  });

  test("a request that never arrives is given up", async () => {
    const server = await ownServer();
    const stream = rawGrpc(urlOf(server, port), "Append");
    await until(async () => expect(await metric(server, 'open_calls{kind="unary"}')).toBe(1));
    const clock = vi.spyOn(performance, "now").mockReturnValue(performance.now() + 121_000);
    const status = await rawStatus(stream).finally(() => clock.mockRestore());
    expect(status.message).toContain("120 s");
  });

  test("a stalled subscriber holds one frame, delays nobody, and is freed when it leaves", async () => {
    const server = await ownServer();
    const client = connectTo(server, port);
    const stalled = rawGrpc(urlOf(server, port), "Subscribe");
    stalled.end(frame(SubscribeRequestSchema, { conversationId: "c", wait: true }));
    await until(async () => expect(await metric(server, "subscribers")).toBe(1));
    for (let count = 0; count < 20; count++) await client.append(say("c", "a".repeat(300_000)));
    const request = { conversationId: "c", fromBeginning: true, stopWhenCaughtUp: true };
    expect(await collect(client.subscribe(request))).toHaveLength(21);
    expect(await metric(server, "queued_response_bytes")).toBeCloseTo(300_000, -4);
    stalled.session?.destroy();
    await until(async () => expect(await metric(server, "subscribers")).toBe(0));
    await until(async () => expect(await metric(server, "queued_response_bytes")).toBe(0));
  });

  test("many large reads at once wait their turn, and a client that reads is not cut off", async () => {
    const server = await ownServer({ maxQueuedBytes: 4 * MiB, maxReadBytes: MiB });
    await server.client.append(say("c", "a".repeat(900_000)));
    const client = connectTo(server, port);
    const pages = await Promise.all(
      Array.from({ length: 60 }, () => client.getChain({ conversationId: "c" })),
    );
    expect(pages.map(({ messages }) => messages.length)).toEqual(pages.map(() => 1));
    expect(await metric(server, "dropped_readers_total")).toBe(0);
  });

  test("stalled readers together are bounded too: the oldest are cut off", async () => {
    const server = await ownServer({ maxQueuedBytes: MiB });
    await server.client.append(say("c", "a".repeat(900_000)));
    for (let count = 0; count < 8; count++) {
      rawGrpc(urlOf(server, port), "GetChain").end(frame(GetChainRequestSchema, { conversationId: "c" }));
    }
    await until(async () => expect(await metric(server, "dropped_readers_total")).toBeGreaterThanOrEqual(4));
    expect(await metric(server, "queued_response_bytes")).toBeLessThanOrEqual(4 * MiB);
    expect((await connectTo(server, port).getChain({ conversationId: "c" })).messages).toHaveLength(1);
  });

  test("StreamAppend answers in order, several to a frame, and goes on after an error", async () => {
    const client = connectTo(await ownServer({ maxPendingWrites: 64 }), port);
    const many = Array.from({ length: 300 }, (_, index) => appending(`c${index % 3}`));
    const refused = { request: { case: "append" as const, value: { ...say("c0"), expectedVersion: 1n } } };
    const frames = await collect(
      client.streamAppend(
        streamOf(
          { requests: many },
          {},
          { requests: [refused, appending("c0", "x", true), {}, appending("c0")] },
        ),
      ),
    );
    expect(outcomes(frames)).toEqual([
      ...many.map((_, index) => BigInt(Math.floor(index / 3) + 1)),
      ...["CONFLICT", "PREVIOUS_REFUSED", "INVALID_ARGUMENT", 101n],
    ]);
    expect(frames.length).toBeLessThan(100);
  });

  test("StreamAppend takes no more writes than it may leave unanswered", async () => {
    const server = await ownServer({ maxPendingWrites: 4, sweepIntervalMs: 0 });
    const commits = holdCommits(server.backend);
    const requests = Array.from({ length: 20 }, (_, index) => appending(`c${index}`));
    const frames = collect(connectTo(server, port).streamAppend(streamOf({ requests })));
    await until(() => expect(commits.held()).toBe(4));
    await metric(server, "streamed_writes_total");
    expect(commits.held()).toBe(4);
    commits.release();
    expect(outcomes(await frames)).toEqual(requests.map(() => 1n));
  });

  test("StreamAppend stops reading while too many bytes are unanswered", async () => {
    const server = await ownServer();
    const commits = holdCommits(server.backend);
    const stream = rawGrpc(urlOf(server, port), "StreamAppend");
    const large = frame(StreamAppendRequestSchema, { requests: [appending("c", "a".repeat(MiB))] });
    for (let count = 0; count < 14; count++) stream.write(large);
    stream.end();
    await until(async () => expect(await metric(server, "queued_request_bytes")).toBeGreaterThan(8 * MiB));
    for (let look = 0; look < 5; look++)
      expect(await metric(server, "queued_request_bytes")).toBeLessThan(10 * MiB);
    commits.release();
    expect((await rawStatus(stream)).code).toBe("Ok");
    expect(await metric(server, "streamed_writes_total")).toBe(14);
    expect(await metric(server, "queued_request_bytes")).toBe(0);
  });

  test("the rate limit is per tenant and per write or batched read, and `follows` still holds", async () => {
    const server = await ownServer({ operatorToken, rateLimit: 3 });
    const tenantClient = async (tenant: string) =>
      connectTo(server, port, (await server.client.admin.createKey({ tenant, role: KeyRole.WRITE })).token);
    const [busy, quiet] = [await tenantClient("busy"), await tenantClient("quiet")];
    const now = performance.now();
    const clock = vi.spyOn(performance, "now").mockReturnValue(now);
    try {
      const requests = [appending("c"), appending("c"), appending("c"), appending("c", "x", true)];
      expect(outcomes(await collect(busy.streamAppend(streamOf({ requests }))))).toEqual([
        ...[1n, 2n],
        ...["RATE_LIMITED", "PREVIOUS_REFUSED"],
      ]);
      expect(await failure(busy.append(say("c")))).toMatchObject({
        code: "ResourceExhausted",
        reason: "RATE_LIMITED",
      });
      expect((await quiet.append(say("c"))).version).toBe(1n);
      clock.mockReturnValue(now + 400);
      expect((await busy.append(say("c"))).version).toBe(3n);
      const { results } = await quiet.batchGetChains({ requests: Array(4).fill({ conversationId: "c" }) });
      expect(results.map(({ result }) => ErrorReason[result.value.detail?.reason] ?? "OK")).toEqual([
        ...["OK", "OK", "OK"],
        "RATE_LIMITED",
      ]);
    } finally {
      clock.mockRestore();
    }
  });
});

describe("the main port counts a message before it is whole", () => {
  const port = "main port";

  test("a large request takes its room at once, leaves some for small ones, and lets it go with its caller", async () => {
    const server = await ownServer({ maxQueuedBytes: MiB });
    const client = connectTo(server, port);
    const unfinished = rawGrpc(urlOf(server, port), "Append");
    unfinished.write(envelope(Buffer.alloc(1000), 0, 700_000));
    await until(async () => expect(await metric(server, "queued_request_bytes")).toBe(700_005));
    const large = say("c", "a".repeat(500_000));
    expect(await failure(client.append(large))).toMatchObject(overloaded("--max-queued-bytes"));
    const zipping = connectTo(server, port, undefined, { sendCompression: compressionGzip });
    expect(await failure(zipping.append(large))).toMatchObject(overloaded("--max-queued-bytes"));
    expect((await client.append(say("small", "a".repeat(200_000)))).version).toBe(1n);
    unfinished.session?.destroy();
    await until(async () => expect(await metric(server, "queued_request_bytes")).toBe(0));
    expect((await client.append(large)).version).toBe(1n);
  });

  test("of large requests that arrive side by side, as many as fit get in, and the rest hear at once", async () => {
    const server = await ownServer({ maxQueuedBytes: 2 * MiB });
    const whole = frame(AppendRequestSchema, say("c", "a".repeat(700_000)));
    const streams = Array.from({ length: 6 }, () => rawGrpc(urlOf(server, port), "Append"));
    const reasons: unknown[] = [];
    const answered = streams.map(async (stream) => reasons.push((await rawStatus(stream)).reason));
    for (const stream of streams) stream.write(whole.subarray(0, 1000));
    await until(() => expect(reasons).toEqual(Array(4).fill("OVERLOADED")));
    for (const stream of streams) stream.end(whole.subarray(1000));
    await Promise.all(answered);
    expect((await server.client.getChain({ conversationId: "c" })).messages).toHaveLength(2);
    expect(await metric(server, "queued_request_bytes")).toBe(0);
  });
});

test("subscriptions that were pipelined on HTTP/1.1 go with their connection", async () => {
  const server = await ownServer();
  const body = frame(SubscribeRequestSchema, { conversationId: "c", wait: true });
  const headers = `host: localhost\r\ncontent-type: application/connect+proto\r\ncontent-length: ${body.length}`;
  const request = [Buffer.from(`POST ${servicePath}/Subscribe HTTP/1.1\r\n${headers}\r\n\r\n`), body];
  const socket = connect(Number(new URL(server.url).port), "127.0.0.1");
  socket.write(Buffer.concat([...request, ...request, ...request]));
  await once(socket, "data");
  socket.destroy();
  await until(async () => expect(await metric(server, 'open_calls{kind="subscription"}')).toBe(0));
});

test("a plain HTTP body is bounded, however it comes", async () => {
  const { url } = await ownServer();
  const brotli = brotliCompressSync(oversized, { params: { [constants.BROTLI_PARAM_QUALITY]: 1 } });
  for (const [headers, body, named] of [
    [{}, oversized, "32 MiB"],
    [{}, oversized.subarray(0, limits.requestBytes + 1), "32 MiB"],
    [{ "transfer-encoding": "chunked" }, oversized, "32 MiB"],
    [{ "content-encoding": "gzip" }, bomb, "32 MiB once decompressed"],
    [{ "content-encoding": "br" }, brotli, "32 MiB once decompressed"],
    [{}, `{"messages":[${"{},".repeat(600_000)}{}]}`, "1000000 values"],
  ] as const) {
    expect(
      await http1(`${url}${servicePath}/Append`, { "content-type": "application/json", ...headers }, body),
    ).toMatchObject({
      status: 429,
      headers: { "turnstore-reason": "LIMIT_EXCEEDED" },
      body: expect.stringContaining(named),
    });
  }
  const commas = JSON.stringify({
    messages: [{ role: "ROLE_USER", parts: [{ text: '",'.repeat(1_100_000) }] }],
  });
  expect(
    (await http1(`${url}${servicePath}/Append`, { "content-type": "application/json" }, commas)).status,
  ).toBe(200);
});
