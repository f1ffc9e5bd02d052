import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { createClient } from "@connectrpc/connect";
import { createConnectTransport } from "@connectrpc/connect-node";
import { describe, expect, onTestFinished, test } from "vitest";
import { createTurnstore as overFetch } from "../../src/client/index.js";
import { ConversationService, createTurnstore, ErrorReason, userMessage } from "../../src/client/node.js";
import { needs } from "../support/needs.js";
import { steadyPort } from "../support/ports.js";
import { projectRoot } from "../support/process.js";
import { createFolder } from "../support/stores.js";
import { useServer } from "./support.js";

const shared = useServer();
const say = (conversationId: string, text: string) => ({ conversationId, messages: [userMessage(text)] });
const large = "x".repeat(2_000_000);

/** Starts nginx with one `server` block, made for a free port, and returns its URL. */
async function startNginx(serverBlock: (port: number) => string) {
  const port = await steadyPort();
  const folder = await createFolder();
  const paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(
    (name) => `${name}_temp_path ${name};`,
  );
  const http = `access_log off; ${paths.join(" ")} ${serverBlock(port)}`;
  writeFileSync(
    `${folder.url}/nginx.conf`,
    `daemon off; master_process off; pid nginx.pid; events {} http { ${http} }`,
  );
  const nginx = spawn("nginx", ["-p", folder.url, "-c", "nginx.conf", "-e", "error.log"], {
    stdio: "inherit",
  });
  onTestFinished(() => (nginx.kill() ? once(nginx, "exit").then(folder.destroy) : folder.destroy()));
  return `http://127.0.0.1:${port}`;
}

describe.skipIf(!needs("nginx", spawnSync("nginx", ["-v"]).status === 0))("behind nginx", () => {
  test.each(["url", "grpcUrl"])(
    "with its defaults, to %s, a write that is too large fails alone",
    async (upstream) => {
      const { host } = new URL(shared.server[upstream]);
      const url = await startNginx(
        (port) => `server { listen 127.0.0.1:${port} http2; location / { grpc_pass grpc://${host}; } }`,
      );
      // A retry for ever would hang the test.
      const client = shared.connect({ url, retryMs: 3_600_000 }, createTurnstore);
      await client.append(say(upstream, "first"));
      const texts = Array.from({ length: 60 }, (_, index) => `${index} ${"y".repeat(50_000)}`);
      const writes = texts
        .map((text) => say(upstream, text))
        .toSpliced(30, 0, say(`${upstream}-large`, large));
      const outcomes = await Promise.allSettled(writes.map((write) => client.append(write)));
      expect(outcomes.filter(({ status }) => status === "rejected")).toMatchObject([
        { reason: { reason: ErrorReason.LIMIT_EXCEEDED, message: expect.stringContaining("413") } },
      ]);
      expect(
        (await shared.direct.getConversation({ conversationId: upstream })).conversation.chainLength,
      ).toBe(61);
      expect((await shared.texts(upstream)).slice(-40)).toEqual(texts.slice(-40));
      expect(outcomes.flatMap(({ value }) => (value ? Number(value.version) : []))).toEqual(
        texts.map((_, index) => index + 2),
      );
    },
  );

  test("with its defaults, the fetch client does not retry a write that is too large", async () => {
    const url = await startNginx(
      (port) => `server { listen 127.0.0.1:${port}; location / { proxy_pass ${shared.server.url}; } }`,
    );
    const client = shared.connect({ url, retryMs: 3_600_000 }, overFetch);
    await client.append(say("fetch", "first"));
    await expect(client.append(say("fetch", large))).rejects.toMatchObject({
      reason: ErrorReason.LIMIT_EXCEEDED,
    });
  });

  test("with the manual's settings, large writes and subscriptions pass, in gRPC and in Connect", async () => {
    const [, block] = /```nginx\n(.*?)```/s.exec(readFileSync(`${projectRoot}docs/operations.md`, "utf8"));
    const { host } = new URL(shared.server.url);
    const url = await startNginx((port) =>
      block.replace("8443", `127.0.0.1:${port}`).replaceAll("127.0.0.1:7420", host),
    );
    await shared.connect({ url }, createTurnstore).append(say("manual", large));
    const stock = createClient(
      ConversationService,
      createConnectTransport({ baseUrl: url, httpVersion: "2" }),
    );
    expect((await stock.append(say("manual", large))).version).toBe(2n);
    const abort = new AbortController();
    onTestFinished(() => abort.abort());
    const frames = stock
      .subscribe({ conversationId: "manual" }, { signal: abort.signal })
      [Symbol.asyncIterator]();
    expect((await frames.next()).value.frame.case).toBe("caughtUp");
  });
});

test("a write with headers of its own is one unary call, and leaves the write stream open", async () => {
  const client = shared.connect();
  const calls = async (rpc: string) => {
    const metrics = await (await fetch(`${shared.server.url}/metrics`)).text();
    const lines = metrics
      .split("\n")
      .filter((line) => line.startsWith("turnstore_rpcs_total") && line.includes(`"${rpc}"`));
    return lines.reduce((sum, line) => sum + Number(line.split(" ").at(-1)), 0);
  };
  await client.append(say("headers", "streamed"));
  const before = [await calls("Append"), await calls("StreamAppend")];
  for (const n of [1, 2, 3])
    await client.append(say("headers", "traced"), { headers: { traceparent: `00-${n}` } });
  expect([await calls("Append"), await calls("StreamAppend")]).toEqual([before[0] + 3, before[1]]);
});
