import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { MessageStatus, Role } from "turnstore/node";
import { inParallel, quantile, range, textAt } from "../measure.js";
import { figure, megabytes, printTable, progress } from "../report.js";
import { type Server, type Settings, withServer } from "../servers.js";
import { caughtUp, type Frames, typed } from "../subjects/turnstore.js";

const DELTAS_A_SECOND = 50;

/** From sending a delta to each subscriber's having it. The writer and all the readers share this process. */
async function fanOut({ client }: Server, subscribers: number): Promise<string[]> {
  const conversationId = "reply";
  const opened = await client.append({
    conversationId,
    messages: [{ role: Role.ASSISTANT, status: MessageStatus.STREAMING }],
  });
  const [warmUp, total] = [2 * DELTAS_A_SECOND, 10 * DELTAS_A_SECOND];
  const sentAt: number[] = [];
  const delays: number[] = [];
  const readers = (await Promise.all(range(subscribers).map(() => caughtUp(client, conversationId)))).map(
    async (frames) => {
      let next = 0;
      for await (const { frame } of frames) {
        if (frame.case !== "deltas") continue;
        assert.equal(frame.value.index, next);
        const now = performance.now();
        for (const end = next + frame.value.deltas.length; next < end; next++)
          if (next >= warmUp) delays.push(now - (sentAt[next] ?? 0));
        if (next === total) return;
      }
    },
  );
  const start = performance.now();
  const writes = [];
  for (let index = 0; index < total; index++) {
    // Counted from when it was due, so that a late writer does not hide a delay.
    sentAt.push(start + (index * 1000) / DELTAS_A_SECOND);
    await sleep((sentAt[index] ?? 0) - performance.now());
    const deltas = [{ change: { case: "text" as const, value: "token " } }];
    writes.push(client.appendDelta({ conversationId, messageId: opened.headId, index, deltas }));
  }
  await Promise.all([...writes, ...readers]);
  const delay = `delay p50 ${figure(quantile(delays, 0.5))} ms, p99 ${figure(quantile(delays, 0.99))} ms`;
  return [`${DELTAS_A_SECOND} deltas/s to ${figure(subscribers)} subscribers`, delay];
}

async function idle({ client, anonymousBytes }: Server, count: number): Promise<string[]> {
  const before = anonymousBytes();
  const open: Frames[] = [];
  await inParallel(count, 64, async (index) => {
    await client.createConversation({ conversation: { id: `c${index}` } });
    open.push(await caughtUp(client, `c${index}`));
  });
  await sleep(3000);
  const result = `${megabytes(anonymousBytes())}, from ${megabytes(before)}`;
  await Promise.all(open.map((frames) => frames.return()));
  return [`${figure(count)} idle subscriptions, each to its own conversation`, result];
}

/** The reader takes nothing while the writes go on, and must then get them all. */
async function stalled({ client, anonymousBytes }: Server, missedMegabytes: number): Promise<string[]> {
  const conversationId = "stalled";
  await client.createConversation({ conversation: { id: conversationId } });
  const frames = await caughtUp(client, conversationId);
  const messages = range(50).map((index) => typed({ role: "user", text: textAt(index) }));
  const perQuarter = Math.ceil((missedMegabytes * 1e6) / 4 / (50 * 1024));
  const samples: string[] = [];
  for (let quarter = 0; quarter < 4; quarter++) {
    await inParallel(perQuarter, 4, () => client.append({ conversationId, messages }));
    samples.push(megabytes(anonymousBytes()));
  }
  let version = 1n;
  for await (const { frame } of frames) {
    if (frame.case === "event") assert.equal(frame.value.version, ++version);
    if (version > 4 * perQuarter) break;
  }
  return [`A stalled reader misses ${missedMegabytes} MB: memory after each quarter`, samples.join(", ")];
}

export async function live({ shrink }: Settings): Promise<void> {
  progress("live replies");
  const rows = [
    await withServer("folder", [], (server) => fanOut(server, 100 / shrink)),
    await withServer("folder", [], (server) => fanOut(server, 1000 / shrink)),
    await withServer("folder", [], (server) => idle(server, 10_000 / shrink)),
    await withServer("folder", [], (server) => stalled(server, 200 / shrink)),
  ];
  printTable("Subscriptions, on the folder store", ["", "Result"], rows);
}
