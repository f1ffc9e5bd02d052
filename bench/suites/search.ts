import assert from "node:assert/strict";
import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { assistantMessage, type Turnstore, userMessage } from "turnstore/node";
import { Random } from "../../test/support/random.js";
import { sql, storeKind } from "../../test/support/stores.js";
import { CONVERSATIONS, inParallel, median, quantile, range, rate, timed } from "../measure.js";
import { paragraphs } from "../prose.js";
import { figure, megabytes, printTable, progress, ratio } from "../report.js";
import { peakBytes, type Server, type Settings, serve, storeFor, using } from "../servers.js";

const MESSAGES_PER_CHAT = 20;
const CHATS_PER_USER = 50;
const SEARCHES = 100;
const TENANT_SEARCHES = 10;
const BACKLOG_ROUNDS = 3;
const WRITER = "writer";

/** A user writes one paragraph, and the assistant three. */
function textsOf(prose: string[], chat: number): string[] {
  const random = new Random(chat);
  return range(MESSAGES_PER_CHAT).map((at) =>
    range(at % 2 ? 3 : 1)
      .map(() => random.pick(prose))
      .join("\n\n"),
  );
}

const usersAt = (size: number): number => size / MESSAGES_PER_CHAT / CHATS_PER_USER;

/** Returns the bytes of text. */
async function fill(client: Turnstore, prose: string[], size: number): Promise<number> {
  let payload = 0;
  await inParallel(size / MESSAGES_PER_CHAT, 64, (chat) => {
    const texts = textsOf(prose, chat);
    payload += Buffer.byteLength(texts.join(""));
    return client.append({
      conversationId: `c${chat}`,
      // Users take turns, so that no user's messages lie together.
      create: { userId: `user${chat % usersAt(size)}` },
      messages: texts.map((text, at) => (at % 2 ? assistantMessage : userMessage)(text)),
    });
  });
  return payload;
}

/** The times of searches for one or two neighbouring words of the text, however common, after as many to warm up. */
async function searchTimes(
  client: Turnstore,
  prose: string[],
  count: number,
  users?: number,
): Promise<number[]> {
  const random = new Random(1);
  const times: number[] = [];
  let hits = 0;
  for (const index of range(2 * count)) {
    const words = random.pick(prose).split(" ");
    const at = random.below(words.length);
    const query = words.slice(at, at + 1 + (index % 2)).join(" ");
    const search = async () => {
      const page = await client.searchMessages({ query, userId: users ? `user${index % users}` : "" });
      assert.equal(page.indexBehind, false);
      hits += page.hits.length;
    };
    times.push(await timed(search));
  }
  assert.ok(hits > count);
  return times.slice(count);
}

async function rebuild(server: Server, messages: number) {
  let indexed = 0n;
  const memory = await peakBytes(server, 50, async () => {
    for await (const frame of server.client.admin.reindex({})) indexed = frame.indexedMessages;
  });
  assert.equal(indexed, BigInt(messages));
  return { memory, cpu: server.cpuMicroseconds() / messages };
}

async function indexBytes(kind: string, url: string): Promise<number> {
  if (kind === "folder") {
    const files = readdirSync(url).filter((file) => file.startsWith("search"));
    return files.reduce((sum, file) => sum + statSync(join(url, file)).size, 0);
  }
  const [{ bytes }] = await sql(
    url,
    `SELECT sum(pg_total_relation_size(oid)) AS bytes FROM pg_class WHERE relkind = 'r' AND relname LIKE 'search%'
      AND relnamespace = '${new URL(url).searchParams.get("schema")}'::regnamespace`,
  );
  return Number(bytes);
}

/** Appends a second, after as long a warm-up. */
async function appendRate(client: Turnstore, prose: string[], seconds: number): Promise<number> {
  const random = new Random(2);
  const writers = range(CONVERSATIONS).map(
    (index) => () =>
      client.append({
        conversationId: `w${index}`,
        create: { userId: WRITER },
        messages: [userMessage(random.pick(prose))],
      }),
  );
  await rate(seconds, writers);
  return rate(seconds, writers);
}

/** Waits for the audit that follows a start. */
async function untilIdle({ client, cpuMicroseconds }: Server): Promise<void> {
  await client.searchMessages({ userId: WRITER });
  for (let before = 0; cpuMicroseconds() - before > 20_000; await sleep(500)) before = cpuMicroseconds();
}

/** A store of one size. */
interface Sample {
  readonly kind: string;
  readonly url: string;
  readonly size: number;
  readonly prose: string[];
  readonly seconds: number;
}

/** Each part gives some rows of the table. Other work on the machine disturbs all but the first. */
const PARTS: Record<string, (sample: Sample) => Promise<Record<string, string>>> = {
  async build({ kind, url, size, prose }) {
    const payload = await using(serve(url, "--search", "off"), ({ client }) => fill(client, prose, size));
    progress("filled");
    const { memory, cpu } = await using(serve(url), (server) => rebuild(server, size));
    return {
      "Text of a message": `${figure(payload / size)} bytes`,
      "Index ÷ text": ratio(await indexBytes(kind, url), payload),
      "Rebuild: peak anonymous memory": megabytes(memory),
      "Rebuild: the server's CPU time for a message": `${figure(cpu)} µs`,
    };
  },

  user: ({ url, size, prose }) =>
    using(serve(url), async (server) => {
      await untilIdle(server);
      const times = await searchTimes(server.client, prose, SEARCHES, usersAt(size));
      return {
        "One user's chats: median": `${figure(median(times))} ms`,
        "One user's chats: 95th percentile": `${figure(quantile(times, 0.95))} ms`,
      };
    }),

  tenant: ({ url, prose }) =>
    using(serve(url), async (server) => {
      await untilIdle(server);
      const times = await searchTimes(server.client, prose, TENANT_SEARCHES);
      return {
        "The whole tenant: median": `${figure(median(times))} ms`,
        "The whole tenant: slowest": `${figure(Math.max(...times))} ms`,
      };
    }),

  /** An empty index elsewhere makes the whole store a backlog. */
  async backlog({ kind, url, prose, seconds }) {
    const appendsOf = ({ client }: Server) => appendRate(client, prose, seconds);
    const rates = { off: 0, on: 0 };
    for (const _ of range(BACKLOG_ROUNDS)) {
      rates.off += await using(serve(url, "--search", "off"), appendsOf);
      const index = await storeKind(kind).create();
      await using(serve(url, "--search", index.url), async (server) => {
        const isBehind = async () => (await server.client.searchMessages({ userId: WRITER })).indexBehind;
        assert.ok(await isBehind());
        rates.on += await appendsOf(server);
        assert.ok(await isBehind());
      }).finally(index.destroy);
    }
    await using(serve(url, "--search", "off"), ({ client }) => client.purge({ userId: WRITER }));
    return { "Appends with a backlog ÷ with search off": ratio(rates.on, rates.off) };
  },
};

/** What a search, the index and its rebuild cost as a tenant grows. Redis has the same engine as a folder. */
export async function search({ stores, shrink, seconds, only = "", keep }: Settings): Promise<void> {
  const sizes = [100_000, 1_000_000].map((size) => size / shrink);
  const prose = paragraphs();
  for (const kind of stores.filter((each) => each !== "redis")) {
    const rows = new Map<string, string[]>();
    for (const [column, size] of sizes.entries()) {
      const { url, destroy } = await storeFor(kind, keep && `${keep}_${size}`);
      for (const [name, part] of Object.entries(PARTS)) {
        const title = `${name} at ${size} on ${kind}`;
        if (!new RegExp(only).test(title)) continue;
        progress(title);
        for (const [row, cell] of Object.entries(await part({ kind, url, size, prose, seconds })))
          rows.set(row, (rows.get(row) ?? sizes.map(() => "")).with(column, cell));
      }
      await destroy();
    }
    printTable(
      `Search on ${kind}`,
      ["Messages", ...sizes.map(figure)],
      [...rows].map(([row, cells]) => [row, ...cells]),
    );
  }
}
