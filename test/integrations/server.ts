import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll } from "vitest";
import { createTurnstore, type Turnstore } from "../../src/client/index.js";
import { type RunningServer, startServer } from "../../src/server/index.js";

/**
 * One server on a folder for a file's tests. After a restart `client` is a new one, with nothing cached.
 * A restart that is given something to do while the server is down comes back on the same port.
 */
export function useRestartableServer() {
  let store: string;
  let running: RunningServer;
  const start = async (port = 0) => {
    running = await startServer({ store, port, grpcPort: 0, logLevel: "error" });
    server.url = running.url;
    server.client = createTurnstore({ url: running.url });
  };
  const stop = async () => {
    await server.client.close();
    await running.close();
  };
  const server = {
    url: "",
    client: undefined as unknown as Turnstore,
    async restart(whileDown?: () => void) {
      await stop();
      whileDown?.();
      await start(whileDown && Number(new URL(server.url).port));
    },
  };
  beforeAll(async () => {
    store = await mkdtemp(join(tmpdir(), "turnstore-"));
    await start();
  });
  afterAll(async () => {
    await stop();
    await rm(store, { recursive: true });
  });
  return server;
}
