import { execFile } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { connect as connectHttp2 } from "node:http2";
import { connect } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { expect, onTestFinished, test, vi } from "vitest";
import { projectRoot } from "../../support/process.js";
import { createFolder } from "../../support/stores.js";
import { selfSigned } from "../auth/certificate.js";
import { bothPorts, connectTo, opened, ownServer, say, urlOf } from "../support.js";

async function tlsFiles() {
  const { url, destroy } = await createFolder();
  onTestFinished(destroy);
  const { cert, key } = selfSigned();
  const files = { tlsCert: `${url}/cert.pem`, tlsKey: `${url}/key.pem` };
  writeFileSync(files.tlsCert, cert);
  writeFileSync(files.tlsKey, key);
  return files;
}

const closed = (socket) => new Promise((resolve) => socket.on("error", () => {}).on("close", resolve));
const dial = (url: string) => connect(Number(new URL(url).port), "127.0.0.1").resume();

test.each(bothPorts)("the %s closes connections that make no call, and no others", async (port) => {
  const server = await ownServer({ firstCallTimeoutMs: 1500 });
  // No time passes until the real clients have made their calls, however slow they are.
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  onTestFinished(() => void vi.useRealTimers());
  const url = urlOf(server, port);
  const clients = [port, "Connect JSON, HTTP/1.1"].map((route) => connectTo(server, route));
  await clients[0].append(say("c"));
  const subscriptions = await Promise.all(
    clients.map((client) => opened(client.subscribe({ conversationId: "c" }))),
  );
  const halfway = dial(url);
  halfway.write("PRI * HT");
  const halfRequest = dial(url);
  halfRequest.write("GET /healthz HTTP/1.1\r\n");
  const passing = setInterval(() => vi.advanceTimersByTime(500), 50);
  onTestFinished(() => clearInterval(passing));
  await Promise.all([dial(url), halfway, halfRequest, connectHttp2(url)].map(closed));
  const ended = subscriptions.map(({ rest }) =>
    rest
      .finally(() => {})
      .then(
        () => "ended",
        () => "ended",
      ),
  );
  expect(await Promise.race([...ended, sleep(100, "open")])).toBe("open");
});

test("a connection that never finishes its TLS handshake is closed", async () => {
  const server = await ownServer({ ...(await tlsFiles()), firstCallTimeoutMs: 200 });
  const sockets = [server.url, server.grpcUrl].map(dial);
  await Promise.all(sockets.map((socket) => once(socket, "close")));
  expect(sockets.map(({ bytesRead }) => bytesRead)).toEqual([0, 0]);
});

test("the Docker image's health check works with and without TLS", async () => {
  const [, ...args] = JSON.parse(
    /^ +CMD (\["node".*)$/m.exec(readFileSync(`${projectRoot}Dockerfile`, "utf8"))[1],
  );
  for (const settings of [{}, await tlsFiles()]) {
    const server = await ownServer(settings);
    const check = () =>
      promisify(execFile)(process.execPath, args, { env: { TURNSTORE_PORT: new URL(server.url).port } });
    await check();
    await server.close();
    await expect(check()).rejects.toMatchObject({ code: 1 });
  }
});
