import assert from "node:assert/strict";
import type { Turnstore } from "turnstore/node";
import { inParallel, median, range, timed } from "../measure.js";
import { figure, megabytes, printTable, progress, ratio } from "../report.js";
import { type Settings, withServer } from "../servers.js";
import { messagesFrom } from "../subject.js";
import { typed } from "../subjects/turnstore.js";

const PER_USER = 20;
const SWEPT = 10;
const SAMPLES = 40;

const start = (client: Turnstore, conversationId: string, userId: string) =>
  client.append({
    conversationId,
    create: { userId, ttl: { seconds: 86_400n } },
    messages: messagesFrom(0, 1).map(typed),
  });

async function costs(client: Turnstore): Promise<{ list: number; sweep: number }> {
  const lists: number[] = [];
  const sweeps: number[] = [];
  for (let sample = 0; sample < 2 * SAMPLES; sample++) {
    const list = async () =>
      assert.equal(
        (await client.listConversations({ userId: `user${sample % 5}` })).conversations.length,
        PER_USER,
      );
    lists.push(await timed(list));
    await Promise.all(range(SWEPT).map((index) => start(client, `doomed${index}`, "doomed")));
    await client.purge({ userId: "doomed" });
    sweeps.push(await timed(async () => assert.equal((await client.sweep({})).freedMessages, SWEPT)));
  }
  return { list: median(lists.slice(SAMPLES)), sweep: median(sweeps.slice(SAMPLES)) };
}

/** What listing and sweeping cost, and what the server holds, as a tenant grows. */
export async function population({ stores, shrink }: Settings): Promise<void> {
  const sizes = [1000, 10_000, 100_000].map((size) => size / shrink);
  const rows: string[][] = [];
  for (const kind of stores) {
    progress(`population on ${kind}`);
    await withServer(kind, ["--sweep-interval", "0"], async ({ client, anonymousBytes }) => {
      const stages = [];
      for (const [stage, size] of sizes.entries()) {
        const first = sizes[stage - 1] ?? 0;
        await inParallel(size - first, 64, (index) =>
          start(client, `c${first + index}`, `user${Math.floor((first + index) / PER_USER)}`),
        );
        stages.push({ memory: anonymousBytes(), ...(await costs(client)) });
      }
      for (const [name, title] of [
        ["list", `list a user's ${PER_USER}`],
        ["sweep", `sweep ${SWEPT}`],
      ] as const) {
        const times = stages.map((stage) => stage[name]);
        rows.push([
          `${kind}: ${title}`,
          ...times.map((time, at) => `${figure(time)} ms${at ? ` (${ratio(time, times[0] ?? 0)})` : ""}`),
        ]);
      }
      rows.push([`${kind}: anonymous memory`, ...stages.map(({ memory }) => megabytes(memory))]);
    });
  }
  printTable("As conversations multiply", ["", ...sizes.map(figure)], rows);
}
