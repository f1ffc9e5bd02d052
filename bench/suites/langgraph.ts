import assert from "node:assert/strict";
import { TurnstoreSaver } from "../../src/integrations/langgraph/index.js";
import { storeKind } from "../../test/support/stores.js";
import { median, range, textAt } from "../measure.js";
import { importPeer, schemaBytes } from "../peers.js";
import { figure, printTable, progress, ratio } from "../report.js";
import { type Settings, serve } from "../servers.js";
import { folderBytes } from "./disk.js";

/** A rate is taken from the median of this many turns. */
const SAMPLE = 20;

interface Peer {
  postgresSaver(connectionString: string, schema: string): Promise<{ end(): Promise<void> }>;
  chatOn(checkpointer: object): (threadId: string, text: string) => Promise<unknown[]>;
}

/** A checkpointer on a store of its own. */
interface Row {
  readonly name: string;
  readonly checkpointer: object;
  /** Returns the size of the store. */
  close(): Promise<number>;
}

async function theirs(peer: Peer): Promise<Row> {
  const { url, destroy } = await storeKind("postgres").create();
  const checkpointer = await peer.postgresSaver(url, new URL(url).searchParams.get("schema") ?? "");
  const close = () =>
    checkpointer
      .end()
      .then(() => schemaBytes(url))
      .finally(destroy);
  return { name: "LangGraph's PostgresSaver", checkpointer, close };
}

async function ours(kind: string, ...flags: string[]): Promise<Row> {
  const { url, destroy } = await storeKind(kind).create();
  const { client, stop } = await serve(url, ...flags);
  async function size(): Promise<number> {
    // The index counts, so it must have every message. A search waits for it.
    while (!flags.includes("off") && (await client.searchMessages({ query: "a" })).indexBehind);
    await stop();
    return kind === "folder" ? folderBytes(url) : schemaBytes(url);
  }
  return {
    name: ["TurnstoreSaver,", kind, ...flags].join(" "),
    checkpointer: new TurnstoreSaver({ client }),
    close: () => size().finally(destroy),
  };
}

const rateOf = (milliseconds: readonly number[]): number => 1000 / median(milliseconds);

export async function langgraph({ stores, shrink }: Settings): Promise<void> {
  if (!stores.includes("postgres")) return;
  const turns = 200 / shrink;
  const peer = await importPeer<Peer>("langgraph-chat");
  const rows = [await theirs(peer)];
  for (const kind of stores.filter((each) => each !== "redis")) rows.push(await ours(kind));
  rows.push(await ours("postgres", "--search", "off"));
  const runs = rows.map((row) => ({ ...row, chat: peer.chatOn(row.checkpointer), times: [] as number[] }));

  progress(`${turns} turns of a graph`);
  for (const turn of range(turns)) {
    const expected = range(2 * turn + 2).map(textAt);
    for (const { name, chat, times } of runs) {
      const start = performance.now();
      const texts = await chat("thread", textAt(2 * turn));
      times.push(performance.now() - start);
      assert.deepEqual(texts, expected, `${name} misread`);
    }
  }

  const cells: string[][] = [];
  let baseline: { rate: number; bytes: number } | undefined;
  for (const { name, times, close } of runs) {
    const [rate, bytes] = [rateOf(times.slice(-SAMPLE)), await close()];
    baseline ??= { rate, bytes };
    cells.push([
      name,
      figure(rateOf(times.slice(0, SAMPLE))),
      `${figure(rate)} (${ratio(rate, baseline.rate)})`,
      `${figure(bytes / 1e6)} MB (1/${figure(baseline.bytes / bytes)})`,
    ]);
  }
  printTable(`LangGraph, ${turns} turns`, ["", "Turns/s at first", `Turns/s at ${turns}`, "Disk"], cells);
}
