import assert from "node:assert/strict";
import { createFolder } from "../../test/support/stores.js";
import { fill } from "../fill.js";
import { inParallel, median } from "../measure.js";
import { figure, printTable, progress, ratio, withSpread } from "../report.js";
import { type Settings, serve } from "../servers.js";

const PER_CONVERSATION = 200;

async function msToReady(folder: string): Promise<number> {
  const start = performance.now();
  const server = await serve(folder);
  assert((await fetch(`${server.url}/healthz`)).ok);
  const ms = performance.now() - start;
  await server.stop();
  return ms;
}

/** From spawning the process to a good answer from /healthz. */
export async function start({ shrink }: Settings): Promise<void> {
  const messages = 1_000_000 / shrink;
  const [empty, full] = [await createFolder(), await createFolder()];
  progress(`storing ${figure(messages)} messages`);
  const server = await serve(full.url);
  await inParallel(messages / PER_CONVERSATION, 8, (index) =>
    fill(server.client, `c${index}`, PER_CONVERSATION),
  );
  await server.stop();
  await msToReady(empty.url);
  const times = { empty: [] as number[], full: [] as number[] };
  for (let round = 0; round < 7; round++) {
    times.empty.push(await msToReady(empty.url));
    times.full.push(await msToReady(full.url));
  }
  await Promise.all([empty.destroy(), full.destroy()]);
  const row = [
    "folder",
    withSpread(times.empty),
    `${withSpread(times.full)} (${ratio(median(times.full), median(times.empty))})`,
  ];
  printTable("Start to ready, in ms", ["Store", "Empty", `${figure(messages)} messages`], [row]);
}
