import { create } from "@bufbuild/protobuf";
import { expect, onTestFinished, test } from "vitest";
import {
  AppendRequestSchema,
  DeleteConversationRequestSchema,
  SweepRequestSchema,
} from "../../src/common/api.js";
import { currentHead } from "../../src/engine/conversations/read.js";
import { ChangeConsumer, type ChangeSink, stampOf } from "../../src/engine/events/consumer.js";
import { createEngine } from "../../src/engine/index.js";
import { Throttle } from "../../src/engine/records/throttle.js";
import { Services } from "../../src/engine/services.js";
import { conversationAddress } from "../../src/storage/layout.js";
import { MemoryDriver } from "../../src/storage/memory.js";
import { user } from "../behaviour/messages.js";
import { meddledWith, unmeddled } from "../faults/harness/faulty-store.js";

const MINUTE = 60_000;

/** A writer whose clock can lag, and a consumer whose sink notes each conversation that it is given. */
async function setUp() {
  const store = new MemoryDriver();
  const time = { now: Date.UTC(2030, 0) };
  const storeAt = (lagMs: number) => meddledWith(store, unmeddled, { now: () => time.now - lagMs });
  const call = { caller: { tenant: "t" }, signal: new AbortController().signal };
  async function writer(lagMs = 0) {
    const { handlers, close } = await createEngine(await storeAt(lagMs), { sweepIntervalMs: 0 });
    onTestFinished(close);
    return {
      write: (conversationId: string) =>
        handlers.append(create(AppendRequestSchema, { conversationId, messages: [user("text")] }), call),
      remove: (conversationId: string) =>
        handlers.deleteConversation(create(DeleteConversationRequestSchema, { conversationId }), call),
      sweep: () => handlers.sweep(create(SweepRequestSchema), call),
    };
  }

  const services = new Services(await storeAt(0), {});
  const stamps = new Map<string, string>();
  const applied: string[] = [];
  let position = 0;
  const held = () =>
    [...stamps].map(([id, stamp]) => ({ id, stamp })).sort((a, b) => (a.stamp < b.stamp ? -1 : 1));
  const sink: ChangeSink = {
    position: async () => position,
    async advance(_tenant, from, to) {
      if (position === from) position = to;
    },
    lookUp: async (_tenant, ids) => held().filter(({ id }) => ids.includes(id)),
    list: async (_tenant, after, limit) =>
      held()
        .filter(({ stamp }) => stamp > after)
        .slice(0, limit),
    tenants: async () => ["t"],
    async apply(tenant, [id, ...rest]) {
      const address = conversationAddress(tenant, id);
      const head = await currentHead(services, address);
      if (head) stamps.set(id, stampOf(address, head));
      else stamps.delete(id);
      applied.push(id);
      return rest;
    },
  };
  const throttle = new Throttle(call.signal);
  const consumer = new ChangeConsumer({
    services,
    sink,
    throttle,
    storedTenants: async () => [],
    onError: expect.unreachable,
  });
  onTestFinished(() => consumer.close());
  /** What a step of the consumer gives the sink. */
  const appliedBy = async (step: Promise<void>) => step.then(() => applied.splice(0).sort());
  const rewind = () => {
    position = 0;
  };
  return { ...(await writer()), writer, rewind, time, consumer, stamps, appliedBy };
}

test("each change is applied once, across pages, though rounds overlap", async () => {
  const { write, remove, time, consumer, appliedBy } = await setUp();
  const ids = Array.from({ length: 600 }, (_, index) => `c${index}`).sort();
  await Promise.all(ids.map(write));
  expect(await appliedBy(consumer.catchUp("t"))).toEqual(ids);
  time.now += 1000;
  await write("c1");
  await remove("c2");
  expect(await appliedBy(consumer.catchUp("t"))).toEqual(["c1", "c2"]);
  expect(await appliedBy(consumer.audit())).toEqual([]);
});

test("a commit that lands late is found by the overlap or, later than that, by the audit", async () => {
  const { write, writer, consumer, appliedBy } = await setUp();
  await write("first");
  await appliedBy(consumer.catchUp("t"));
  await (await writer(10_000)).write("late");
  await (await writer(MINUTE)).write("very late");
  expect(await appliedBy(consumer.catchUp("t"))).toEqual(["late"]);
  expect(await appliedBy(consumer.audit())).toEqual(["very late"]);
});

test("the audit finds a deletion whose tombstone has gone", async () => {
  const { write, remove, sweep, time, consumer, stamps } = await setUp();
  for (const id of ["a", "b", "c"]) await write(id);
  await consumer.catchUp("t");
  await remove("b");
  time.now += 25 * 60 * MINUTE;
  await sweep();
  await consumer.catchUp("t");
  expect(stamps.size).toBe(3);
  await consumer.audit();
  expect([...stamps.keys()]).toEqual(["a", "c"]);
});

test("a sink that was emptied, and then given the latest changes, does not pass for current", async () => {
  const { write, time, consumer, stamps, rewind } = await setUp();
  for (let index = 0; index < 20; index++, time.now += 1000) await write(`c${index}`);
  await consumer.catchUp("t");
  stamps.delete("c0");
  rewind();
  expect([await consumer.isCurrent("t", {}, MINUTE), stamps.size]).toEqual([true, 20]);
});
