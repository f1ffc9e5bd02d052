import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { RunState } from "../../src/common/api.js";
import { durationOfMs } from "../../src/domain/time.js";
import { Random, seeds } from "../support/random.js";
import { canStartServers, clusterNodes, redis, sql, startPrivateServer } from "../support/stores.js";
import { violations } from "./checkers/index.js";
import { apiOf } from "./harness/api.js";
import { Fleet } from "./harness/fleet.js";
import { outcomesOf } from "./harness/outcomes.js";
import { outcome } from "./harness/replicas.js";

/** The load goes on until it has had all of these. */
const MUST_HAPPEN = ["STORAGE_UNAVAILABLE", "deltas", "LAPSED", "Branch", "ERASED"];

const eventually = (check: () => Promise<unknown>) => vi.waitFor(check, { timeout: 60_000, interval: 50 });

/** Each cuts the connections on which replicas listen for hints, and says how many there were. */
const CUT_LISTENERS = {
  async postgres(url: string) {
    const cut = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE query LIKE 'LISTEN %'";
    return (await sql(url, cut)).length;
  },
  async "redis-cluster"(url: string) {
    const nodes = await clusterNodes(url);
    const cut = await Promise.all(
      nodes.map((node) => redis<number>(node, "CLIENT", "KILL", "TYPE", "pubsub")),
    );
    return cut.reduce((sum, count) => sum + count);
  },
};

describe.skipIf(!canStartServers()).each(["postgres", "redis-cluster"] as const)(
  "three replicas on %s",
  (kind) => {
    test.each(seeds(1))(
      "keep every guarantee through kills, a crash of the store and lost hints, at seed %i",
      async (seed) => {
        const store = await startPrivateServer(kind);
        const fleet = new Fleet({ store: store.url, args: ["--sweep-interval", "200ms"] }, new Random(seed));
        onTestFinished(() => fleet.close().finally(store.destroy));
        await Promise.all([fleet.add(), fleet.add(), fleet.add()]);
        const api = () => apiOf(fleet.transport());
        const health = () =>
          Promise.all(fleet.servers.map(async ({ url }) => (await fetch(`${url}/healthz`)).status));
        const conversationId = "across-the-outage";

        async function crashStore() {
          await api().createConversation({ conversation: { id: conversationId } });
          const stream = api().subscribe({ conversationId })[Symbol.asyncIterator]();
          await stream.next();
          await store.stop();
          await eventually(async () => expect(await health()).toEqual([503, 503, 503]));
          expect(await outcome(api().getChain({ conversationId }))).toBe("STORAGE_UNAVAILABLE");
          await store.start();
          await eventually(async () => expect(await health()).toEqual([200, 200, 200]));

          // The stream that was open all along goes on, and all three sweepers make one event of a lapse.
          await eventually(() =>
            api().startRun({ conversationId, requestId: "r", lease: durationOfMs(100) }),
          );
          const states: RunState[] = [];
          while (states.length < 2) {
            const { frame } = (await stream.next()).value;
            if (frame.case === "event") states.push(frame.value.runs[0].state);
          }
          expect(states).toEqual([RunState.STARTED, RunState.LAPSED]);
          await eventually(async () => expect((await api().getState({ conversationId })).version).toBe(3n));
          await eventually(() => api().deleteConversation({ conversationId, allowMissing: true }));
        }

        const history = await fleet.record(9, async (scenario) => {
          await scenario.acknowledged(100);
          await fleet.remove("SIGKILL");
          await Promise.all([fleet.add(), scenario.acknowledged(50)]);

          for (let cut = 0; cut < 6; await sleep(100)) cut += await CUT_LISTENERS[kind](store.url);
          await scenario.acknowledged(50);

          await crashStore();
          await scenario.acknowledged(100);
          await fleet.remove("SIGKILL");
          await scenario.acknowledged(100);
          await eventually(async () => {
            const seen = new Set(outcomesOf(scenario.history));
            expect(MUST_HAPPEN.filter((name) => !seen.has(name))).toEqual([]);
          });
        });

        expect(violations(history)).toEqual({});
      },
      300_000,
    );
  },
);
