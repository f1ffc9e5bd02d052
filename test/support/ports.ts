import { randomInt } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:net";

/**
 * A port for a server that starts later, or stops and comes back. One that the system chose could meanwhile
 * go to another test's `listen(0)`, so this one lies below the system's range, and below `.ci/services`'.
 */
export async function steadyPort(): Promise<number> {
  for (;;) {
    // Above 10,080, the last port that browsers and fetch refuse.
    const port = randomInt(11_000, 20_000);
    const probe = createServer().listen(port, "127.0.0.1");
    try {
      await once(probe, "listening");
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code === "EADDRINUSE") continue;
      throw error;
    }
    await once(probe.close(), "close");
    return port;
  }
}

/** Both ports of a server that is restarted. */
export async function steadyPorts() {
  const port = await steadyPort();
  let grpcPort = port;
  while (grpcPort === port) grpcPort = await steadyPort();
  return { port, grpcPort };
}
