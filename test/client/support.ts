import { spawn } from "node:child_process";
import { once } from "node:events";
import { afterAll, beforeAll, onTestFinished, vi } from "vitest";
import { createTurnstore as overFetch, textOf } from "../../src/client/index.js";
import { createTurnstore as overHttp2 } from "../../src/client/node.js";
import { startTestServer } from "../../src/testing/index.js";
import { sourceArgs } from "../support/process.js";
import { startProxy } from "./proxy.js";

/** Each way to reach a server: its name, the entry point's function, and the port. */
export const ways = [
  ["fetch", overFetch, "url"],
  ["HTTP/2, main port", overHttp2, "url"],
  ["HTTP/2, gRPC port", overHttp2, "grpcUrl"],
];

/** A server for the whole file, with a client of its own that has no cache. */
export function useServer(options) {
  const shared = {
    /** A client that is closed after the test. */
    connect(options = {}, create = overHttp2) {
      const client = create({ url: shared.server.grpcUrl, ...options });
      onTestFinished(() => client.close());
      return client;
    },
    async behindProxy(create = overHttp2, port = "grpcUrl", options = {}) {
      const proxy = await startProxy(shared.server[port]);
      const client = shared.connect({ url: proxy.url, ...options }, create);
      onTestFinished(() => proxy.close());
      return { proxy, client };
    },
    async texts(conversationId) {
      return (await shared.direct.getChain({ conversationId })).messages.map(textOf);
    },
    async head(conversationId) {
      return (await shared.direct.getChain({ conversationId })).messages.at(-1);
    },
  };
  beforeAll(async () => {
    shared.server = await startTestServer(options);
    shared.direct = overHttp2({ url: shared.server.grpcUrl, cacheBytes: 0 });
  });
  afterAll(async () => {
    await shared.direct.close();
    await shared.server.close();
  });
  return shared;
}

let ids = 0;
export const freshId = () => `c${ids++}`;

export const until = (condition) => vi.waitUntil(condition, { timeout: 40_000, interval: 5 });

export const failure = (promise) =>
  promise.then(
    () => Promise.reject(new Error("expected a failure")),
    (error) => error,
  );

/** Reads a stream in the background. */
export function collect(stream) {
  const items = [];
  const done = (async () => {
    for await (const item of stream) items.push(item);
  })();
  done.catch(() => {});
  return { items, done };
}

/** Runs a file of the project in a process that ends with the test. */
export function runFile(file, args, env) {
  const child = spawn(process.execPath, sourceArgs(file, ...args), { env: { ...process.env, ...env } });
  const run = { child, stdout: "", stderr: "", exit: once(child, "close").then(([code]) => code) };
  for (const name of ["stdout", "stderr"]) {
    child[name].setEncoding("utf8").on("data", (text) => {
      run[name] += text;
    });
  }
  run.printed = (text) =>
    until(() => {
      if (run.stdout.includes(text)) return true;
      if (child.exitCode !== null) throw new Error(`${file} ended early: ${run.stdout}${run.stderr}`);
    });
  onTestFinished(() => child.kill("SIGKILL"));
  return run;
}
