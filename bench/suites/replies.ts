import { durableStreamsRelay } from "../peers.js";
import { EVENTS_A_SECOND, type Relay, trial } from "../relay.js";
import { figure, megabytes, printTable, progress, ratio } from "../report.js";
import { type Settings, withServers } from "../servers.js";
import { ownRelay } from "../subjects/turnstore.js";

const PEER = "Durable Streams";
const REPLIES = 1000;
const P99_MS = 250;
const BISECTIONS = 5;

interface Result {
  readonly name: string;
  readonly cells: string[];
  /** 0 if no trial kept to the limit. */
  readonly sustained: number;
}

async function measure(name: string, relay: Relay, { seconds, shrink }: Settings): Promise<Result> {
  const run = async (replies: number) => {
    const result = await trial(relay, replies, seconds);
    progress(`${name}, ${replies} replies: p99 ${figure(result.p99)} ms`);
    return result;
  };
  try {
    const replies = REPLIES / shrink;
    await trial(relay, replies / 10, 0);
    const { p50, p99, cpu, anonymousBytes } = await run(replies);
    let sustained = p99 < P99_MS ? replies : 0;
    let [low, high] = sustained ? [replies, 4 * replies] : [replies / 64, replies];
    for (let step = 0; step < BISECTIONS; step++) {
      const middle = Math.round(Math.sqrt(low * high));
      if ((await run(middle)).p99 < P99_MS) low = sustained = middle;
      else high = middle;
    }
    const cells = [...[p50, p99, cpu.client, cpu.server, cpu.other].map(figure), megabytes(anonymousBytes)];
    return { name, cells, sustained };
  } finally {
    await relay.close();
  }
}

export async function replies(settings: Settings): Promise<void> {
  const results: Result[] = [];
  const add = async (name: string, open: () => Relay | Promise<Relay>) => {
    if (new RegExp(settings.only ?? "", "i").test(name))
      results.push(await measure(name, await open(), settings));
  };
  await add(PEER, durableStreamsRelay);
  await withServers(settings, async (servers) => {
    for (const server of servers) {
      for (const each of servers) each.setPaused(each !== server);
      await add(`Turnstore, ${server.kind}`, () => ownRelay(server)).finally(() => {
        for (const each of servers) each.setPaused(false);
      });
    }
  });
  const peer = results.find(({ name }) => name === PEER)?.sustained;
  printTable(
    `${figure(REPLIES / settings.shrink)} replies at once, at ${EVENTS_A_SECOND} events a second each`,
    [
      "",
      "Delay p50, ms",
      "p99, ms",
      "Client µs/event",
      "Server",
      "Other",
      "Memory",
      `Most replies with p99 under ${P99_MS} ms`,
    ],
    results.map(({ name, cells, sustained }) => [
      name,
      ...cells,
      figure(sustained) + (peer && name !== PEER ? ` (${ratio(sustained, peer)})` : ""),
    ]),
  );
}
