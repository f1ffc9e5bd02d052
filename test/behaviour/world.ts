import { afterAll, beforeAll, onTestFinished } from "vitest";
import { startServer } from "../../src/server/index.js";
import { openStore } from "../../src/storage/index.js";
import { startTestServer } from "../../src/testing/index.js";
import { storeKind } from "../support/stores.js";
import { connect, grpcPort } from "./calls.js";

export const SECOND = 1000;
export const HOUR = 3600 * SECOND;

/** A server whose clock stands still and whose sweeper waits to be asked, with clients for it. */
export async function startWorld({ kind = storeKind("memory"), wire = grpcPort, ...options } = {}) {
  const store = await kind.create();
  const keyv = await openStore(store.url, { timeoutMs: 60 * SECOND });
  const settings = { store: keyv, sweepIntervalMs: 0, pollIntervalMs: 25, logLevel: "silent", ...options };
  const server = await startTestServer(settings);
  server.clock.advance(0);
  const { hangUp, ...clients } = connect(server, wire);
  return {
    ...clients,
    server,
    keyv,
    clock: server.clock,
    /** Another server on the same store, with nothing in its memory. It lasts until the test ends. */
    async replica(more = {}) {
      const ports = { port: 0, grpcPort: 0, shutdownGraceMs: 100 };
      const other = await startServer({ ...settings, ...ports, clock: server.clock.now, ...more });
      const clients = connect(other, wire);
      onTestFinished(async () => {
        clients.hangUp();
        await other.close();
      });
      return clients;
    },
    async close() {
      hangUp();
      await server.close();
      await keyv.disconnect();
      await store.destroy();
    },
  };
}

/** A world for one test. */
export async function ownWorld(options = {}) {
  const world = await startWorld(options);
  onTestFinished(world.close);
  return { ...world, chat: world.open("chat") };
}

/**
 * A world for the tests of a `describe`. Each call of the function returned gives it with a fresh `id`, `chat`
 * as the conversation of that id, and `named` for more ids that no other test uses.
 */
export function sharedWorld(options = {}) {
  let world: Awaited<ReturnType<typeof startWorld>>;
  let tests = 0;
  beforeAll(async () => {
    world = await startWorld(options);
  });
  afterAll(() => world?.close());
  return () => {
    const id = `test-${tests++}`;
    world.clock.advance(SECOND);
    return { ...world, id, chat: world.open(id), named: (name: string) => `${id}-${name}` };
  };
}
