import { cpus } from "node:os";
import type { Started } from "./servers.js";

/** Microseconds of CPU time. `other` is the rest of the machine: the database, or a client in Go. */
export type CpuTime = Record<(typeof SPENDERS)[number], number>;

export const SPENDERS = ["client", "server", "other", "idle"] as const;

/** What has been spent so far. This process is the client. */
export function cpuTime(servers: readonly Started[]): CpuTime {
  const { user, system } = process.cpuUsage();
  const client = user + system;
  const server = servers.reduce((sum, each) => sum + each.cpuMicroseconds(), 0);
  const cores = cpus().map(({ times }) => times);
  const busy = cores.reduce((sum, { user, nice, sys, irq }) => sum + 1000 * (user + nice + sys + irq), 0);
  return {
    client,
    server,
    other: busy - client - server,
    idle: 1000 * performance.now() * cores.length - busy,
  };
}
