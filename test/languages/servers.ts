import { once } from "node:events";
import { createServer } from "node:http";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { startTestServer } from "../../src/testing/index.js";
import type { SpawnedServer } from "../support/server.js";
import { run, scratchFolder } from "./toolchain.js";

/** A server with TLS and a token, for the current test. Returns the variables that describe it. */
export async function startSecureServer() {
  const folder = scratchFolder();
  const [tlsCert, tlsKey] = [join(folder, "cert.pem"), join(folder, "key.pem")];
  const request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test";
  const names = ["-addext", "subjectAltName=IP:127.0.0.1"];
  await run("openssl", [...request.split(" "), ...names, "-out", tlsCert, "-keyout", tlsKey]);
  const operatorToken = crypto.randomUUID();
  const secure = await startTestServer({ tlsCert, tlsKey, operatorToken });
  onTestFinished(() => secure.close());
  return { SECURE_URL: secure.grpcUrl, SECURE_TOKEN: operatorToken, SECURE_CERTIFICATE: tlsCert };
}

/**
 * A server whose clock stands still, so that no stall can lapse a short lease. Any HTTP request to
 * `TICK_ADDRESS` moves the clock on by a second.
 */
export async function startClockedServer() {
  const clocked = await startTestServer();
  onTestFinished(() => clocked.close());
  clocked.clock.advance(0);
  const TICK_ADDRESS = await addressThatDoes(() => clocked.clock.advance(1000));
  return { CLOCKED_URL: clocked.grpcUrl, TICK_ADDRESS };
}

/** Returns an address at which any HTTP request kills the server, and is answered once it is back. */
export function startRestarter(server: SpawnedServer): Promise<string> {
  return addressThatDoes(async () => {
    await server.kill();
    await server.restart();
  });
}

async function addressThatDoes(act: () => unknown): Promise<string> {
  const control = createServer(async (_, response) => {
    await act();
    response.end();
  }).listen(0, "127.0.0.1");
  onTestFinished(() => void control.close());
  await once(control, "listening");
  return `127.0.0.1:${control.address().port}`;
}
