import assert from "node:assert/strict";
import { timestampFromMs } from "@bufbuild/protobuf/wkt";
import { Role, type Turnstore, UsageGroup } from "turnstore/node";
import { inParallel, median, range, timed } from "../measure.js";
import { figure, printTable, progress } from "../report.js";
import { type Settings, serve, storeFor, using } from "../servers.js";

const { DAY, MODEL, USER } = UsageGroup;
const DAY_MS = 86_400_000;
const YEAR_MS = 365 * DAY_MS;
const MODELS = ["gpt-4o", "claude-sonnet-4-5", "gemini-2.5-flash"];
const RESPONSES_PER_CHAT = 10;
const CHATS_PER_USER = 50;
const PER_USER = RESPONSES_PER_CHAT * CHATS_PER_USER;
const SAMPLES = 9;

/**
 * Spreads the responses evenly over the past year, with users taking turns to chat. At full size every quarter of
 * an hour has every model. Only an import can date them, and one for each user is the quickest.
 */
async function fillYear(client: Turnstore, responses: number): Promise<void> {
  const start = Date.now() - YEAR_MS;
  const users = responses / PER_USER;
  await inParallel(users, 4, (user) => {
    const messages = range(PER_USER).map((at) => {
      const chat = Math.floor(at / RESPONSES_PER_CHAT) * users + user;
      const index = chat * RESPONSES_PER_CHAT + (at % RESPONSES_PER_CHAT);
      return {
        role: Role.ASSISTANT,
        model: MODELS[index % MODELS.length],
        usage: { inputTokens: 1000n, outputTokens: 100n, costNanoUsd: 3_500_000n },
        createTime: timestampFromMs(start + Math.floor((index * YEAR_MS) / responses)),
      };
    });
    return client.importConversation([{ conversation: { userId: `user${user}` }, messages }]);
  });
  await client.sweep({});
}

const reports = {
  "By model": { groupBy: [MODEL] },
  "By day and model, UTC": { groupBy: [DAY, MODEL] },
  "New York": { groupBy: [DAY, MODEL], timeZone: "America/New_York" },
  Kathmandu: { groupBy: [DAY, MODEL], timeZone: "Asia/Kathmandu" },
  "By user": { groupBy: [USER] },
};

async function reportTimes(client: Turnstore, responses: number): Promise<string[]> {
  // A day's margin, for a store that was filled earlier.
  const year = {
    startTime: timestampFromMs(Date.now() - YEAR_MS - DAY_MS),
    endTime: timestampFromMs(Date.now()),
  };
  const medians: string[] = [];
  for (const request of Object.values(reports)) {
    const times: number[] = [];
    const report = async () =>
      assert.equal((await client.getUsage({ ...request, ...year })).total?.responses, responses);
    for (const _ of range(2 * SAMPLES)) times.push(await timed(report));
    medians.push(figure(median(times.slice(SAMPLES))));
  }
  return medians;
}

/** A year's report for a tenant that has 1,000,000 messages, of which every other one is a response. */
export async function spend({ stores, shrink, only = "", keep }: Settings): Promise<void> {
  const responses = 500_000 / shrink;
  const rows: string[][] = [];
  for (const kind of stores) {
    progress(`spend on ${kind}`);
    const wanted = (part: string) => new RegExp(only).test(`${part} at ${responses} on ${kind}`);
    const { url, destroy } = await storeFor(kind, keep && `${keep}_spend_${responses}`);
    await using(serve(url, "--search", "off"), async ({ client }) => {
      if (wanted("build")) await fillYear(client, responses);
      if (wanted("report")) rows.push([kind, ...(await reportTimes(client, responses))]);
    }).finally(destroy);
  }
  printTable(
    `A year's report of ${figure(responses)} responses, in ms`,
    ["Store", ...Object.keys(reports)],
    rows,
  );
}
