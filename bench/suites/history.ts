import assert from "node:assert/strict";
import type { Turnstore } from "turnstore/node";
import { Format } from "turnstore/node";
import { fill } from "../fill.js";
import { median, timed, WINDOW } from "../measure.js";
import { figure, printTable, progress, ratio } from "../report.js";
import { type Settings, withServer } from "../servers.js";
import { messagesFrom } from "../subject.js";
import { typed } from "../subjects/turnstore.js";

const SAMPLES = 150;
const WARM_UP = 50;
const REGENERATIONS = 1000;
const IDS = ["short", "long", "regenerated"];

/** Appends come last, since they lengthen the short conversation. */
const OPERATIONS: Record<string, (client: Turnstore, conversationId: string) => Promise<unknown>> = {
  "last 50": async (client, conversationId) =>
    assert.equal((await client.getChain({ conversationId, limit: WINDOW })).messages.length, WINDOW),
  context: async (client, conversationId) =>
    assert(
      (await client.getContext({ conversationId, format: Format.OPENAI_CHAT, maxTokens: 8000 })).tokenCount >
        4000,
    ),
  Branch: (client, conversationId) => client.branch({ conversationId }),
  append: (client, conversationId) =>
    client.append({ conversationId, messages: messagesFrom(0, 1).map(typed) }),
};

/** Every answer is regenerated once, so the chain forks at each turn. */
async function regenerate(client: Turnstore, conversationId: string): Promise<void> {
  for (let turn = 0; turn < REGENERATIONS; turn++) {
    const [question, answer] = messagesFrom(2 * turn, 2).map(typed);
    const id = `question${turn}`;
    await client.append({
      conversationId,
      messages: [{ ...question, id }, { ...answer }, { ...answer, parentId: id }],
    });
  }
}

/** What one call costs as a conversation grows. The server's cache holds nothing, so each reads the store. */
export async function history({ stores, shrink }: Settings): Promise<void> {
  const long = 100_000 / shrink;
  const rows: string[][] = [];
  for (const kind of stores) {
    progress(`history on ${kind}`);
    await withServer(kind, ["--cache-bytes", "1KiB"], async ({ client }) => {
      await Promise.all([
        fill(client, "short", 100),
        fill(client, "long", long),
        regenerate(client, "regenerated"),
      ]);
      for (const [name, operation] of Object.entries(OPERATIONS)) {
        const times: number[][] = IDS.map(() => []);
        for (let sample = 0; sample < WARM_UP + SAMPLES; sample++) {
          for (const [index, id] of IDS.entries())
            times[index]?.push(await timed(() => operation(client, id)));
        }
        const [short = 0, ...others] = times.map((each) => median(each.slice(WARM_UP)));
        rows.push([
          `${kind}: ${name}`,
          figure(short),
          ...others.map((time) => `${figure(time)} (${ratio(time, short)})`),
        ]);
      }
    });
  }
  printTable(
    "One call, in ms",
    ["", "100 messages", `${figure(long)} messages`, `${figure(REGENERATIONS)} regenerations`],
    rows,
  );
}
