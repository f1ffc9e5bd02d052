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

/** Returns an address at which any HTTP request kills the server, and is answered once it is back. */
export async function startRestarter(server: SpawnedServer): Promise<string> {
  const restarter = createServer(async (_, response) => {
    await server.kill();
    await server.restart();
    response.end();
  }).listen(0, "127.0.0.1");
  onTestFinished(() => void restarter.close());
  await once(restarter, "listening");
  return `127.0.0.1:${restarter.address().port}`;
}
