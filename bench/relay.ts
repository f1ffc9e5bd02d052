// The load of the replies table: many models streaming at once, each to one reader.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { type CpuTime, cpuTime, SPENDERS } from "./cpu.js";
import { inParallel, quantile } from "./measure.js";
import { paragraphs } from "./prose.js";
import { peakBytes, type Started } from "./servers.js";

export const EVENTS_A_SECOND = 50;
const EVENT_MS = 1000 / EVENTS_A_SECOND;
/** The events before and after the measured ones, so that all replies are running throughout. */
const [LEAD_IN, LEAD_OUT] = [EVENTS_A_SECOND, EVENTS_A_SECOND / 2];

/** What a subscriber needs of a chunk of OpenAI's chat stream. */
export interface Chunk {
  readonly choices: readonly {
    readonly delta: { readonly content?: string };
    readonly finish_reason: string | null;
  }[];
}

/** Stores a provider's stream. Resolves when it is durable and its subscriber has seen it end. */
export type Pipe = (chunks: AsyncIterable<Chunk>) => Promise<unknown>;

/** A server that stores streams and passes them on to subscribers. */
export interface Relay {
  readonly server: Started;
  /** Opens a reply, and a subscription to it that gives `onText` each new piece. */
  open(id: string, onText: (text: string) => void): Promise<Pipe>;
  close(): Promise<unknown>;
}

export interface Trial {
  /** Delays in ms, from when an event was due until its subscriber had it. */
  readonly p50: number;
  readonly p99: number;
  /** For each event, with its share of ending the reply. */
  readonly cpu: CpuTime;
  readonly anonymousBytes: number;
}

let words: string[] | undefined;
let replyCount = 0;

function nextWords(count: number): string[] {
  words ??= paragraphs().join(" ").split(/(?= )/);
  const from = (replyCount++ * count) % (words.length - count);
  return words.slice(from, from + count);
}

const timers = new Map<number, Promise<unknown>>();

/** One timer for each millisecond, however many replies wait for it. */
function until(time: number): Promise<unknown> {
  const ms = Math.ceil(time);
  const timer = timers.get(ms) ?? sleep(ms - performance.now()).then(() => timers.delete(ms));
  timers.set(ms, timer);
  return timer;
}

const chunkOf = (delta: object, finishReason: string | null = null) => ({
  id: "chatcmpl-B9MHDbslfkBeAs8l4bebGdFOJ6PeG",
  object: "chat.completion.chunk",
  created: 1_741_570_283,
  model: "gpt-4o-2024-08-06",
  service_tier: "default",
  system_fingerprint: "fp_fc9f1d7035",
  choices: [{ index: 0, delta, logprobs: null, finish_reason: finishReason }],
});

/** A word in each chunk. It keeps to its schedule however slowly it is read, as a model does. */
async function* model(pieces: readonly string[], start: number): AsyncGenerator<Chunk> {
  yield chunkOf({ role: "assistant", content: "" });
  for (const [index, content] of pieces.entries()) {
    const due = start + index * EVENT_MS;
    if (due > performance.now()) await until(due);
    yield chunkOf({ content });
  }
  yield chunkOf({}, "stop");
}

/** Streams so many replies at once, and checks the text that each subscriber gets. */
export async function trial(relay: Relay, replies: number, seconds: number): Promise<Trial> {
  const measured = Math.round(seconds * EVENTS_A_SECOND);
  const length = LEAD_IN + measured + LEAD_OUT;
  const delays: number[] = [];
  const runs: (() => Promise<void>)[] = [];
  let start = 0;
  await inParallel(replies, 64, async (index) => {
    const pieces = nextWords(length);
    const offset = (index * EVENT_MS) / replies;
    let [received, next, covered] = ["", 0, 0];
    const pipe = await relay.open(`reply-${replyCount}`, (text) => {
      const elapsed = performance.now() - start - offset;
      received += text;
      for (; covered < received.length && next < pieces.length; next++) {
        covered += pieces[next]?.length ?? 0;
        if (next >= LEAD_IN && next < LEAD_IN + measured) delays.push(elapsed - next * EVENT_MS);
      }
    });
    runs.push(async () => {
      await pipe(model(pieces, start + offset));
      assert.equal(received, pieces.join(""));
    });
  });

  start = performance.now();
  const before = cpuTime([relay.server]);
  const anonymousBytes = await peakBytes(relay.server, 200, () => Promise.all(runs.map((run) => run())));
  const cpu = cpuTime([relay.server]);
  for (const spender of SPENDERS) cpu[spender] = (cpu[spender] - before[spender]) / (replies * length);
  return { p50: quantile(delays, 0.5), p99: quantile(delays, 0.99), cpu, anonymousBytes };
}
