import { setTimeout as sleep } from "node:timers/promises";
import Database from "libsql";
import { beforeEach, expect, onTestFinished, test, vi } from "vitest";
import { SearchOrder } from "../../../src/common/api.js";
import * as content from "../../../src/engine/search/text/content.js";
import { violations } from "../../faults/checkers/index.js";
import { Redacted } from "../../faults/checkers/redacted.js";
import { apiOf, collect } from "../../faults/harness/api.js";
import { keptIds } from "../../faults/harness/content.js";
import { Facts } from "../../faults/harness/facts.js";
import { REPLICAS, simulate, underFire, type World } from "../../faults/harness/simulation.js";
import { tolerating } from "../../faults/harness/workload.js";
import { seeds } from "../../support/random.js";

/** The open databases, oldest first. */
const databases: Database.Database[] = [];
// A simulation that fails leaves its own open.
beforeEach(() => void databases.splice(0));

// A thread would answer in real time, while the simulation's time races on. This is the same SQLite without one.
vi.mock("../../../src/engine/search/database/sqlite-thread.js", () => ({
  connect(path: string) {
    const database = new Database(path);
    databases.push(database);
    return {
      async sql(text, ...values) {
        const statement = database.prepare(text);
        const bound = values.map((value) => (typeof value === "number" ? BigInt(value) : value));
        if (statement.columns().length > 0) return statement.all(bound);
        statement.run(bound);
        return [];
      },
      close: async () => void databases.splice(databases.indexOf(database), 1),
    };
  },
}));

/** All that an index holds, without the ids, which depend on the order of its work. */
function contentsOf(database: Database.Database) {
  const rows = (query: string) => database.prepare(query).raw().all();
  database.exec(
    "CREATE VIRTUAL TABLE IF NOT EXISTS temp.postings USING fts5vocab(main, search1_terms, instance)",
  );
  const termsOf = new Map<number, string>();
  for (const [id, term] of rows("SELECT doc, term FROM postings ORDER BY doc, col, offset"))
    termsOf.set(id, `${termsOf.get(id) ?? ""} ${term}`);
  const texts = rows(`SELECT t.id, c.tenant, c.name, c.user_id, c.tags, c.stamp, t.slot, t.role, t.create_ms
    FROM search1_texts t LEFT JOIN search1_spans s ON s.source = t.source AND t.slot BETWEEN s.low AND s.high
    LEFT JOIN search1_conversations c ON c.id = s.conversation`);
  expect(new Set(termsOf.keys())).toEqual(new Set(texts.map(([id]) => id)));
  return texts.map(([id, ...fields]) => `${fields.join(" ")}:${termsOf.get(id)}`).sort();
}

/** The marks of the secrets among an index's terms, which all begin with their owner's bucket. */
const secretsAmong = (contents: string[]) =>
  [...contents.join("\n").matchAll(/ (\S*)secret \1(c\d+) \1(\d+) /g)].map(
    ([, _bucket, client, write]) => `${client}-${write}.0`,
  );

/** The usual load and faults, while each replica is searched. Its first search starts its index. */
async function searchUnderFire(world: World, ms: number) {
  let firing = true;
  const searching = Array.from({ length: REPLICAS }, async (_, replica) => {
    const search = () => {
      const api = world.scenario.history.recording(world.transportTo(replica, "one"), "one");
      return tolerating(api.searchMessages({ query: "secret", pageSize: 100 }));
    };
    for (; firing; await sleep(200)) await search();
    // It may have been replaced during its last search.
    await search();
  });
  await underFire(world, ms);
  firing = false;
  await Promise.all(searching);
}

test("a seed gives the same history on a busy machine, with the indexes at work", async () => {
  const trace = async (heldMs: number) => {
    const play = async (world: World) => {
      const hold = () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, heldMs);
      const holding = setInterval(hold, 250);
      await searchUnderFire(world, 5000);
      clearInterval(holding);
    };
    const { history } = await simulate(1, { play });
    return history.calls.map(({ method, end }) => `${method} ${end}`);
  };
  expect(await trace(60)).toEqual(await trace(0));
});

test.each(seeds(1))(
  "under fire, no search finds redacted text, and each replica's index ends up equal to a rebuilt one, at seed %i",
  async (seed) => {
    const play = async (world: World) => {
      await searchUnderFire(world, 20_000);
      await world.calm();
      // Past every ttl and lease, and then past a poll.
      await sleep(60_000);
      const kept = databases.map(contentsOf);
      world.scenario.history.indexedSecrets = secretsAmong(kept.flat());

      const api = apiOf(world.scenario.stage.transport("one"));
      await collect(api.reindex({}));
      const rebuilt = contentsOf(databases.at(-1));
      expect(kept).toHaveLength(REPLICAS);
      expect(kept, `replay this with SEED=${seed}`).toEqual(kept.map(() => rebuilt));

      const { conversations } = await api.listConversations({});
      expect(conversations.length).toBeGreaterThan(0);
      for (const { id: conversationId } of conversations) {
        const { messages } = await api.listMessages({ conversationId, pageSize: 1000 });
        const { hits } = await api.searchMessages({
          conversationId,
          order: SearchOrder.NEWEST,
          pageSize: 100,
        });
        const stored = messages.filter(({ redacted }) => !redacted).map(({ id }) => id);
        expect(hits.map(({ messageId }) => messageId)).toEqual(expect.arrayContaining(stored));
      }
    };
    const { history } = await simulate(seed, { play });
    expect(history.indexedSecrets).not.toEqual([]);
    expect(violations(history), `replay this with SEED=${seed}`).toEqual({});
  },
);

test("the Redacted checker fails on a search that reads a message as it first was", async () => {
  const { searchedText } = content;
  const firstTexts = new Map<string, string | undefined>();
  const spy = vi.spyOn(content, "searchedText").mockImplementation((message) => {
    if (!firstTexts.has(message.groupId)) firstTexts.set(message.groupId, searchedText(message));
    return firstTexts.get(message.groupId);
  });
  onTestFinished(() => spy.mockRestore());
  const { history } = await simulate(1, {
    async play({ scenario }) {
      const client = scenario.client(0);
      for (const id of keptIds) await client.appendSecret(id);
      await client.search();
      await sleep(5000);
      for (const id of keptIds) await client.redactMessage(id);
      await sleep(5000);
      for (const _ of keptIds) await client.search();
      scenario.history.indexedSecrets = secretsAmong(databases.flatMap(contentsOf));
    },
  });
  expect([...Redacted(new Facts(history))]).toEqual(
    expect.arrayContaining([
      expect.stringMatching(/SearchMessages .* shows the redacted/),
      expect.stringMatching(/a search index still holds/),
    ]),
  );
});
