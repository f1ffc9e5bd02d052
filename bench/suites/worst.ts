// The heaviest requests that a caller can make: how long they make others wait, and the memory that they take.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { Worker } from "node:worker_threads";
import { assistantMessage, Format, MessageStatus, Role, type Turnstore, userMessage } from "turnstore/node";
import { storeKind } from "../../test/support/stores.js";
import { inParallel, range, textAt, timed } from "../measure.js";
import { figure, megabytes, printTable, progress } from "../report.js";
import { peakBytes, type Server, type Settings, serve } from "../servers.js";

interface Scene {
  readonly name: string;
  fill(client: Turnstore): Promise<unknown>;
  /** Each runs on a fresh server. `second` starts another replica. One may return the time that matters. */
  readonly requests: Record<
    string,
    (client: Turnstore, second: () => Promise<Turnstore>) => Promise<unknown>
  >;
}

const conversationId = "heavy";
const atOnce = (count: number, call: () => Promise<unknown>) => Promise.all(range(count).map(call));
const token = { change: { case: "text" as const, value: "tok " } };

/** A PNG's signature and size, then noise. */
function image(): Uint8Array {
  const header = Buffer.from("89504e470d0a1a0a0000000d4948445200000400000003000806000000", "hex");
  return Buffer.concat([header, randomBytes(300_000)]);
}

async function cancelFromAnotherReplica(client: Turnstore, second: Turnstore, from: number): Promise<number> {
  let stopped = false;
  const writing = (async () => {
    for (let index = from; !stopped; index++) {
      client.appendDelta({ conversationId, messageId: "reply", index, deltas: [token] }).catch(() => {
        stopped = true;
      });
      await sleep(10);
    }
  })();
  await sleep(1000);
  const ms = await timed(async () => assert((await second.cancelRun({ conversationId })).cancelled));
  await writing;
  return ms;
}

function scenes(shrink: number): Scene[] {
  const [deltas, steps, depth, ids] = [100_000 / shrink, 200_000 / shrink, 500 / shrink, 10_000 / shrink];
  return [
    {
      name: `A live reply of ${figure(deltas)} deltas`,
      async fill(client) {
        const messages = [{ id: "reply", role: Role.ASSISTANT, status: MessageStatus.STREAMING }];
        await client.append({ conversationId, messages, lease: { seconds: 3600n } });
        await inParallel(deltas, 200, (index) =>
          client.appendDelta({ conversationId, messageId: "reply", index, deltas: [token] }),
        );
      },
      requests: {
        read: (client) => client.getChain({ conversationId }),
        "CancelRun from another replica, at 100 more a second": async (client, second) =>
          cancelFromAnotherReplica(client, await second(), deltas),
      },
    },
    {
      name: "100 images of 300 KB",
      fill: (client) =>
        inParallel(100, 1, () => {
          const media = { mediaType: "image/png", source: { case: "data" as const, value: image() } };
          return client.append({
            conversationId,
            messages: [userMessage([{ kind: { case: "media", value: media } }])],
          });
        }),
      requests: {
        "16 GetContext at once": (client) =>
          atOnce(
            16,
            async () => void (await client.getContext({ conversationId, format: Format.OPENAI_CHAT })),
          ),
      },
    },
    {
      name: "100 texts of 300 KB",
      fill: (client) =>
        inParallel(100, 1, (index) =>
          client.append({ conversationId, messages: [userMessage(textAt(index).repeat(293))] }),
        ),
      requests: {
        "200 GetChain at once": (client) =>
          atOnce(200, async () => void (await client.getChain({ conversationId }))),
      },
    },
    {
      name: `One turn of ${figure(steps)} messages`,
      async fill(client) {
        const opening = [userMessage("Old", { id: "old" }), userMessage("Go", { newRoot: true })];
        await client.append({ conversationId, messages: opening });
        const messages = range(1000).map((index) => assistantMessage(textAt(index).slice(0, 200)));
        await inParallel(steps / 1000, 2, () => client.append({ conversationId, messages }));
      },
      requests: {
        async Check(client) {
          for await (const { damaged } of client.admin.check({})) assert.equal(damaged.length, 0);
        },
        ListExchanges: (client) => client.listExchanges({ conversationId }),
        "SetHead to a latest descendant": (client) =>
          client.setHead({ conversationId, messageId: "old", latestDescendant: true }),
      },
    },
    {
      name: `A branch at depth ${depth}`,
      fill: (client) =>
        inParallel(depth, 1, async (index) => {
          await client.append({
            conversationId: `b${index}`,
            messages: [userMessage("u", { id: `u${index}` })],
          });
          await client.branch({ conversationId: `b${index}`, newConversationId: `b${index + 1}` });
        }),
      requests: {
        [`append ${figure(ids)} chosen ids`]: (client) =>
          client.append({
            conversationId: `b${depth}`,
            messages: range(ids).map((n) => userMessage("u", { id: `n${n}` })),
          }),
      },
    },
  ];
}

async function measure(server: Server, request: () => Promise<unknown>): Promise<string[]> {
  const bystander = new Worker(new URL("../bystander.mjs", import.meta.url), {
    workerData: server.url,
    execArgv: [],
  });
  await once(bystander, "message");
  let ms = 0;
  try {
    const peak = await peakBytes(server, 10, async () => {
      const start = performance.now();
      const result = await request();
      ms = typeof result === "number" ? result : performance.now() - start;
    });
    bystander.postMessage("stop");
    const [longestWait] = await once(bystander, "message");
    return [`${figure(ms)} ms`, `${figure(longestWait)} ms`, megabytes(peak)];
  } finally {
    await bystander.terminate();
  }
}

export async function worst({ shrink, only = "" }: Settings): Promise<void> {
  const rows: string[][] = [];
  for (const { name, fill, requests } of scenes(shrink).filter((scene) =>
    new RegExp(only, "i").test(scene.name),
  )) {
    progress(name);
    const store = await storeKind("folder").create();
    const running: Server[] = [];
    const start = async (): Promise<Server> => {
      const server = await serve(store.url);
      running.push(server);
      // The gRPC port loads its modules on its first connection.
      await server.client.getState({ conversationId: "bystander" });
      return server;
    };
    const stopAll = () => Promise.all(running.splice(0).map((server) => server.stop()));
    await fill((await start()).client).finally(stopAll);
    for (const [what, request] of Object.entries(requests)) {
      const server = await start();
      const second = async () => (await start()).client;
      rows.push([
        `${name}: ${what}`,
        ...(await measure(server, () => request(server.client, second)).finally(stopAll)),
      ]);
    }
    await store.destroy();
  }
  printTable(
    "The worst requests, on the folder store",
    ["", "Takes", "Others' longest wait", "Peak memory"],
    rows,
  );
}
