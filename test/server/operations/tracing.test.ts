import { once } from "node:events";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { promisify } from "node:util";
import { Server as GrpcServer, ServerCredentials } from "@grpc/grpc-js";
import { afterEach, expect, onTestFinished, test, vi } from "vitest";
import { createTurnstore, userMessage } from "../../../src/client/node.js";
import { startTestServer } from "../../../src/testing/index.js";
import { spawnServer } from "../../support/server.js";

afterEach(() => vi.unstubAllEnvs());

const CALLER_SPAN = "00f067aa0ba902b7";
const traceId = (index) => `${index}`.padStart(32, "a");
const under = (index, flags = "01") => ({
  headers: { traceparent: `00-${traceId(index)}-${CALLER_SPAN}-${flags}` },
});
const secret = { conversationId: "secret-id", messages: [userMessage("secret words")] };

async function httpCollector(status = 200) {
  const bodies: Buffer[] = [];
  const server = createServer(async (request, response) => {
    bodies.push(await buffer(request));
    response.writeHead(status).end();
  }).listen(0, "127.0.0.1");
  onTestFinished(() => void server.close());
  await once(server, "listening");
  return { bodies, url: `http://127.0.0.1:${server.address().port}` };
}

async function grpcCollector() {
  const bodies: Buffer[] = [];
  const server = new GrpcServer();
  const same = (bytes) => bytes;
  const take = ({ request }, done) => done(null, Buffer.alloc(0, bodies.push(request)));
  server.register("/opentelemetry.proto.collector.trace.v1.TraceService/Export", take, same, same, "unary");
  const port = await promisify(server.bindAsync.bind(server))(
    "127.0.0.1:0",
    ServerCredentials.createInsecure(),
  );
  onTestFinished(() => server.forceShutdown());
  return { bodies, url: `http://127.0.0.1:${port}` };
}

/** Runs `work` on a server, and closes it, which sends the spans. */
async function traced(env, work, options = {}) {
  for (const [name, value] of Object.entries(env)) vi.stubEnv(`OTEL_${name}`, value);
  const server = await startTestServer({ sweepIntervalMs: 0, ...options });
  await Promise.resolve(work(server)).finally(server.close);
}

async function spansOf(work, env = {}, options = {}) {
  const { bodies, url } = await httpCollector();
  await traced({ EXPORTER_OTLP_ENDPOINT: url, EXPORTER_OTLP_PROTOCOL: "http/json", ...env }, work, options);
  const resources = bodies.flatMap((body) => JSON.parse(`${body}`).resourceSpans);
  const spans = resources.flatMap(({ scopeSpans }) => scopeSpans[0].spans);
  for (const span of spans)
    span.attributes = Object.fromEntries(
      span.attributes.map(({ key, value }) => [key, Object.values(value)[0]]),
    );
  return { spans, text: bodies.join() };
}

test("each of many calls at once has its span under the caller's, and its commit under that", async () => {
  const indexes = [0, 1, 2, 3, 4, 5, 6, 7];
  const { spans, text } = await spansOf(async ({ url, grpcUrl }) => {
    const clients = [url, grpcUrl].map((url) => createTurnstore({ url }));
    await Promise.all(indexes.map((index) => clients[index % 2].append(secret, under(index))));
    await Promise.all(clients.map((client) => client.close()));
  });
  for (const index of indexes) {
    const commits = spans.filter((span) => span.traceId === traceId(index));
    const call = commits.pop();
    expect(call).toMatchObject({
      name: "turnstore.v1.ConversationService/Append",
      parentSpanId: CALLER_SPAN,
    });
    for (const commit of commits) expect(commit).toMatchObject({ name: "commit", parentSpanId: call.spanId });
    expect(commits.at(-1).attributes).toEqual({ "turnstore.outcome": "committed" });
  }
  expect(text).toContain('"key":"service.name","value":{"stringValue":"turnstore"}');
  expect(text).not.toContain("secret");
});

test("a stream's commits are under its span, and a refusal gives its reason without its words", async () => {
  const { spans, text } = await spansOf(async ({ grpcUrl }) => {
    const client = createTurnstore({ url: grpcUrl, ...under(1) });
    await expect(client.getConversation({ conversationId: "secret-id" }, under(2))).rejects.toThrow(
      "secret-id",
    );
    for (let count = 0; count < 3; count++) await client.append(secret);
    await client.append(secret, under(3, "00"));
    await client.close();
  });
  const stream = spans.find(({ name }) => name.endsWith("/StreamAppend"));
  expect(spans.filter(({ parentSpanId }) => parentSpanId === stream.spanId)).toHaveLength(3);
  expect(spans.find((span) => span.traceId === traceId(2)).attributes).toMatchObject({
    "rpc.grpc.status_code": 5,
    "turnstore.reason": "CONVERSATION_NOT_FOUND",
  });
  expect(spans.filter((span) => span.traceId === traceId(3))).toEqual([]);
  expect(text).not.toContain("secret");
});

test.each([
  ["http/protobuf", httpCollector],
  ["grpc", grpcCollector],
])("spans reach a collector over %s", async (protocol, start) => {
  const { bodies, url } = await start();
  const env = { EXPORTER_OTLP_ENDPOINT: url, EXPORTER_OTLP_PROTOCOL: protocol, SERVICE_NAME: "chat-store" };
  await traced(env, ({ client }) => client.append(secret, under(1)));
  const sent = Buffer.concat(bodies);
  expect([sent.includes(traceId(1), 0, "hex"), sent.includes("chat-store")]).toEqual([true, true]);
});

test.each([
  { SDK_DISABLED: "TRUE" },
  { TRACES_EXPORTER: "none" },
  { TRACES_SAMPLER: "always_off" },
  { TRACES_SAMPLER: "traceidratio", TRACES_SAMPLER_ARG: "0" },
])("%o sends nothing", async (env) =>
  expect((await spansOf(({ client }) => client.append(secret), env)).spans).toEqual([]),
);

test.each([
  [{ TRACES_EXPORTER: "OTLP", EXPORTER_OTLP_PROTOCOL: "HTTP/JSON" }, true],
  [{ TRACES_SAMPLER: "parentbased_traceidratio", TRACES_SAMPLER_ARG: "0" }, true],
  [{ PROPAGATORS: "baggage, tracecontext" }, true],
  [{ PROPAGATORS: "none" }, false],
])("with %o, that a span is in its caller's trace is %s", async (env, joined) => {
  const { spans } = await spansOf(({ client }) => client.append(secret, under(1)), env);
  expect(spans.at(-1).traceId === traceId(1)).toBe(joined);
});

test.each([
  ["TRACES_EXPORTER", { TRACES_EXPORTER: "zipkin" }],
  ["PROPAGATORS", { PROPAGATORS: "b3" }],
])("an unknown value of OTEL_%s is ignored, with a warning", async (name, env) => {
  const log = vi.fn();
  const { spans } = await spansOf(({ client }) => client.append(secret, under(1)), env, { log });
  expect(spans.at(-1).traceId).toBe(traceId(1));
  expect(log.mock.calls).toEqual([
    ["warn", expect.stringMatching(`^OTEL_${name}\\b.* is ignored`), undefined],
  ]);
});

test("a download by signed URL has a span, without its signature, and a probe has none", async () => {
  const { spans, text } = await spansOf(async ({ client, url }) => {
    const { id } = await client.upload(Buffer.from("secret"));
    for (const address of [await client.attachmentUrl(id), `${url}/healthz`])
      await (await fetch(address, under(1))).text();
  });
  expect(spans.filter((span) => span.traceId === traceId(1))).toMatchObject([{ name: "GET /attachments/*" }]);
  expect(text).not.toMatch(/signature|att_/);
});

test("a collector that refuses spans costs a warning, and an unknown protocol stops the start", async () => {
  const { url } = await httpCollector(400);
  const log = vi.fn();
  await traced({ EXPORTER_OTLP_ENDPOINT: url }, ({ client }) => client.append(secret), {
    log,
    logLevel: "warn",
  });
  expect(log).toHaveBeenCalledWith("warn", "the trace collector did not take spans", expect.anything());
  await expect(traced({ EXPORTER_OTLP_PROTOCOL: "udp" }, () => {})).rejects.toThrow(
    'OTEL_EXPORTER_OTLP_PROTOCOL: "udp" is not one of',
  );
});

test("only a server with an endpoint loads the SDK", async () => {
  const loadsSdk = async (endpoint) => {
    const env = { OTEL_EXPORTER_OTLP_ENDPOINT: endpoint, NODE_DEBUG: "module" };
    const server = await spawnServer({ store: "memory:", env });
    await server.stop();
    return /@opentelemetry\/(sdk|core|exporter)/.test(server.output.stderr);
  };
  expect([await loadsSdk(undefined), await loadsSdk((await httpCollector()).url)]).toEqual([false, true]);
});
