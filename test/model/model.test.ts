import { describe, expect, onTestFinished, test } from "vitest";
import { openStore } from "../../src/storage/index.js";
import { startTestServer } from "../../src/testing/index.js";
import { Random, seeds } from "../support/random.js";
import { allEntries, allKeys, isMessageKey, storedAttachments } from "../support/records.js";
import { storeKinds } from "../support/stores.js";
import { compare } from "./compare.js";
import { compareDocuments } from "./documents.js";
import { Driver } from "./driver.js";
import { attachmentIdOf } from "./files.js";

const STEPS = 300;
const DAY_MS = 86_400_000;
const MUST_TRY = [
  "append",
  "setHead",
  "replace",
  "erase",
  "updateState",
  "branch",
  "delete",
  "updateMessage",
  "redactShared",
  "writeDocuments",
  "writeShared",
  "ORPHAN_TOOL_RESULT",
];

for (const kind of storeKinds) {
  describe.skipIf(!kind.available)(`the model on ${kind.name}`, () => {
    test.each(seeds(kind.name === "memory" ? 3 : 1))(
      "agrees with the server, which frees all, at seed %i",
      async (seed) => {
        const store = await kind.create();
        const keyv = await openStore(store.url);
        // A cache that holds next to nothing, so that a record which is freed too early is missed.
        const server = await startTestServer({
          store: keyv,
          sweepIntervalMs: 0,
          cacheBytes: seed % 2 ? 4096 : 2 ** 20,
        });
        onTestFinished(async () => {
          await server.close();
          await keyv.disconnect();
          await store.destroy();
        });
        const { client, clock } = server;
        clock.set(Date.UTC(2030, 0));
        const random = new Random(seed);
        const driver = new Driver(server, random);
        const { conversations } = driver;
        const untried = () => MUST_TRY.filter((outcome) => !driver.outcomes.has(outcome));

        for (let step = 1, last = STEPS; step <= last; step++) {
          const id = await driver.step();
          if (random.chance(0.15)) await compare(client, random, id, conversations.get(id));
          if (step % 25 > 0) continue;
          for (const [userId, documents] of driver.shared)
            await compareDocuments(client, random, { userId, tenant: !userId }, documents, clock.now());
          await client.sweep({});
          const reached = new Set(
            [...conversations.values()].flatMap(({ messages }) => messages.map(({ record }) => record)),
          );
          expect(
            (await allKeys(keyv)).filter(isMessageKey),
            `stored messages after step ${step}`,
          ).toHaveLength(reached.size);
          const files = [...conversations.values()].flatMap(({ messages }) =>
            messages.flatMap(({ file }) => file ?? []),
          );
          expect(await storedAttachments(keyv), `stored attachments after step ${step}`).toEqual(
            [...new Set([...files, ...driver.unusedUploads])].map(attachmentIdOf).sort(),
          );
          for (const [each, model] of conversations) await compare(client, random, each, model);
          const listed = (await client.listConversations({})).conversations.map((each) => each.id);
          expect(listed.sort()).toEqual([...conversations.keys()].sort());
          // Some seeds need longer to come upon a rare step.
          if (step === last && last < 10 * STEPS && untried().length > 0) last += STEPS;
        }
        expect(untried()).toEqual([]);

        await client.purge({ all: true });
        clock.advance(2 * DAY_MS);
        await client.sweep({});
        expect([...(await allKeys(keyv)), ...(await allEntries(keyv))]).toEqual([]);
      },
    );
  });
}
