import assert from "node:assert/strict";
import pg from "pg";
import { createTurnstore, Format } from "turnstore/node";
import { storeKind } from "../../test/support/stores.js";
import { Comparison } from "../comparison.js";
import { CONVERSATIONS, MESSAGE_BYTES, range, rate } from "../measure.js";
import { paragraphs } from "../prose.js";
import { type Settings, withServers } from "../servers.js";

const TABLE = "A jsonb table";
const MAX_TOKENS = 100_000;
/** More than a context holds, so that every step cuts. */
const PRELOADED_STEPS = 300;

/** Where an agent keeps its history, in OpenAI's chat format. */
interface History {
  append(id: string, messages: readonly object[]): Promise<unknown>;
  /** The request body for the next call to the model. */
  context(id: string): Promise<string>;
  close(): Promise<unknown>;
}

const prose = paragraphs().join(" ").toWellFormed();

function proseAt(index: number): string {
  const from = (index * MESSAGE_BYTES) % (prose.length - MESSAGE_BYTES);
  return prose.slice(from, from + MESSAGE_BYTES).toWellFormed();
}

/** A reply with a call, and the call's result. */
function stepAt(index: number): object[] {
  const id = `call_${index}`;
  const call = { id, type: "function", function: { name: "read", arguments: `{"page":${index}}` } };
  return [
    { role: "assistant", content: proseAt(2 * index), tool_calls: [call] },
    { role: "tool", tool_call_id: id, content: proseAt(2 * index + 1) },
  ];
}

function turnstore(url: string, cacheBytes?: number): History {
  const client = createTurnstore({ url, cacheBytes });
  const format = Format.OPENAI_CHAT;
  return {
    append: (conversationId, messages) =>
      client.append({ conversationId, provider: { format, json: JSON.stringify({ messages }) } }),
    context: async (conversationId) =>
      (await client.getContext({ conversationId, format, maxTokens: MAX_TOKENS })).json,
    close: () => client.close(),
  };
}

/** It counts no tokens: it is told how many messages to read. */
async function jsonbTable(limit: number): Promise<History> {
  const { url, destroy } = await storeKind("postgres").create();
  const schema = new URL(url).searchParams.get("schema");
  const pool = new pg.Pool({ connectionString: url, max: CONVERSATIONS, idleTimeoutMillis: 0 });
  await pool.query(`CREATE SCHEMA ${schema}; CREATE TABLE ${schema}.messages (
    conversation text, seq bigserial, message jsonb NOT NULL, PRIMARY KEY (conversation, seq))`);
  return {
    append: (id, messages) =>
      pool.query({
        name: "append",
        text: `INSERT INTO ${schema}.messages (conversation, message) SELECT $1, jsonb_array_elements($2)`,
        values: [id, JSON.stringify(messages)],
      }),
    async context(id) {
      const text = `SELECT message FROM ${schema}.messages WHERE conversation = $1 ORDER BY seq DESC LIMIT ${limit}`;
      const { rows } = await pool.query<{ message: object }>({ name: "context", text, values: [id] });
      return JSON.stringify({ messages: rows.map(({ message }) => message).reverse() });
    },
    close: () => pool.end().then(destroy),
  };
}

interface Agent {
  readonly id: string;
  /** The index of its next step. */
  next: number;
}

async function startAgents(history: History): Promise<Agent[]> {
  const task = { role: "user", content: "Read every page, and list what it says." };
  const agents = range(CONVERSATIONS).map((index) => ({ id: `agent-${index}`, next: 1000 * index }));
  for (const agent of agents)
    await history.append(agent.id, [task, ...range(PRELOADED_STEPS).flatMap(() => stepAt(agent.next++))]);
  return agents;
}

async function rowOf(name: string, history: History, agents: readonly Agent[]) {
  const steps = agents.map((agent) => async () => {
    // As bytes, which is how the body goes to the model.
    const body = Buffer.from(await history.context(agent.id));
    assert(
      body.length > 3 * MAX_TOKENS && body.lastIndexOf(`"call_${agent.next - 1}"`) > 0,
      `${name} misread`,
    );
    await history.append(agent.id, stepAt(agent.next++));
    return body;
  });
  const bodies = await Promise.all(steps.map((step) => step()));
  const entries = bodies.reduce((sum, body) => sum + JSON.parse(body.toString()).messages.length, 0);
  return {
    name,
    messages: Math.round(entries / bodies.length),
    workloads: { steps: (seconds: number) => rate(seconds, steps) },
    close: history.close,
  };
}

export function agent(settings: Settings): Promise<void> {
  return withServers(settings, async (servers) => {
    const comparison = new Comparison<"steps">(TABLE, servers);
    let messages = 0;
    try {
      for (const server of servers) {
        const { kind, grpcUrl } = server;
        const history = turnstore(grpcUrl);
        const agents = await startAgents(history);
        const row = await rowOf(`Turnstore, ${kind}: our client`, history, agents);
        const uncached = await rowOf(`Turnstore, ${kind}: whole contexts`, turnstore(grpcUrl, 0), agents);
        comparison.rows.push({ ...row, server }, { ...uncached, server });
        messages = row.messages;
      }
      if (settings.stores.includes("postgres")) {
        const table = await jsonbTable(messages);
        comparison.rows.unshift(await rowOf(TABLE, table, await startAgents(table)));
      }
      await comparison.measure(["steps"], settings.seconds);
    } finally {
      await comparison.close();
    }
    comparison.printRates(`An agent's step, with ${messages} messages in a context`, { steps: "Steps/s" });
    comparison.printCpuTimes("steps");
    comparison.printMemory();
  });
}
