import { afterAll, describe, expect, test } from "vitest";
import { IfBusy } from "../../src/common/api.js";
import { seeds } from "../support/random.js";
import { violations } from "./checkers/index.js";
import { briefIds, keptIds } from "./harness/content.js";
import { raceForDocuments } from "./harness/document-race.js";
import { MUST_HAPPEN, outcomesOf } from "./harness/outcomes.js";
import { raceForReplies } from "./harness/reply-race.js";
import { type CommitFault, simulate, underFire, type World } from "./harness/simulation.js";
import { tolerating } from "./harness/workload.js";

const USUAL_SEEDS = 4;

const MUST_STRIKE = [
  ...["commit before", "commit after", "commit late", "failed read", "stall"],
  ...["lost hint", "crash", "clock jump"],
];

describe("under fire", () => {
  const seen = new Set<string>();
  let runs = 0;

  test.each(seeds(USUAL_SEEDS))("every guarantee holds at seed %i", async (seed) => {
    const { history, struck } = await simulate(seed);
    for (const name of [...struck, ...outcomesOf(history)]) seen.add(name);
    runs++;
    expect(violations(history), `replay this with SEED=${seed}`).toEqual({});
  });

  // One seed alone may miss something.
  afterAll(() => {
    if (runs >= USUAL_SEEDS)
      expect(
        [...MUST_STRIKE, ...MUST_HAPPEN, "STORAGE_UNAVAILABLE"].filter((name) => !seen.has(name)),
      ).toEqual([]);
  });
});

test.each(seeds(2))(
  "every guarantee holds while all race for the tenant's documents, at seed %i",
  async (seed) => {
    const { history } = await simulate(seed, { play: raceForDocuments });
    expect([...outcomesOf(history)]).toEqual(
      expect.arrayContaining(["WriteDocuments", "CONFLICT", "STORAGE_UNAVAILABLE"]),
    );
    expect(violations(history), `replay this with SEED=${seed}`).toEqual({});
  },
);

test.each(seeds(2))("every guarantee holds while writers race for one reply, at seed %i", async (seed) => {
  const { history } = await simulate(seed, { play: raceForReplies });
  expect([...outcomesOf(history)]).toEqual(
    expect.arrayContaining(["AppendDelta", "CONFLICT", "MESSAGE_FINISHED"]),
  );
  expect(violations(history), `replay this with SEED=${seed}`).toEqual({});
});

test("a seed gives the same history each time", async () => {
  const trace = async (seed: number) => {
    const { history } = await simulate(seed, { play: (world) => underFire(world, 5000) });
    return history.calls.map(({ method, end, replies }) => `${method} ${end} ${replies[0]?.message.uid}`);
  };
  const first = await trace(1);
  expect(await trace(2)).not.toEqual(first);
  expect(await trace(1)).toEqual(first);
});

/** Everything that takes several commits, and the sweeps that trim a source as its branches go. */
async function story({ scenario }: World) {
  const client = scenario.client(0);
  const [, source = "", branch = ""] = keptIds;
  const [twig = "", member = "", imported = ""] = briefIds;
  const steps = [
    () => client.appendSecret(source),
    () => client.appendDocuments(source),
    () => client.reply(source),
    () => client.append(source, { ifBusy: IfBusy.CANCEL }),
    () => client.branch(source, branch),
    () => client.append(branch),
    () => client.updateMessage(branch),
    () => client.branch(branch, twig),
    () => client.erase(source),
    () => client.sweep(),
    () => client.delete(branch),
    () => client.redactMessage(twig),
    () => client.sweep(),
    () => client.create(member, { sessionId: "s0", assistant: "a" }),
    () => client.import(imported, true),
    () => client.deleteSession(member, "s0"),
    () => client.delete(imported),
    () => client.sweep(),
  ];
  for (const step of steps) await tolerating(step());
}

test.each<CommitFault>(["before", "after", "late"])(
  "every guarantee holds whichever commit of a story fails: %s",
  async (fault) => {
    let target = 0;
    for (let commits = 1; target < commits; target++) {
      commits = 0;
      const play = (world: World) => {
        world.commitFault = () => {
          if (commits++ !== target) return undefined;
          // Its replica dies of it, so that nothing is tidied up.
          for (const index of [0, 1, 2]) void world.restart(index);
          return fault;
        };
        return story(world);
      };
      const { history } = await simulate(1, { play, sweepIntervalMs: 0 });
      expect(violations(history), `with commit ${target} failing`).toEqual({});
      const left = history.calls.filter(({ phase, method, failure }) => {
        return phase === "audit" && method === "ExportConversation" && !failure;
      });
      expect(left.map(({ request }) => request.conversationId)).toEqual(
        expect.arrayContaining([keptIds[1], briefIds[0]]),
      );
    }
    expect(target).toBeGreaterThan(30);
  },
);
