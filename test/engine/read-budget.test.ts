import { setImmediate as nextTurn } from "node:timers/promises";
import { create } from "@bufbuild/protobuf";
import { expect, onTestFinished, test, vi } from "vitest";
import { Format, GetContextRequestSchema, ListExchangesRequestSchema } from "../../src/common/api.js";
import { createEngine } from "../../src/engine/index.js";
import { ReadBudget } from "../../src/engine/records/read-budget.js";
import { backendOf } from "../../src/storage/backend-of.js";
import { assistant, range, user } from "../behaviour/messages.js";
import { ownWorld } from "../behaviour/world.js";

const KiB = 1024;
const MiB = 1024 * KiB;

test("the oldest reader never waits, and heavy readers leave room for light ones", async () => {
  const budget = new ReadBudget(100);
  const [oldest, heavy, waiting, light] = [{}, {}, {}, {}];
  expect(budget.take(oldest, 500, true)).toBeUndefined();
  expect(budget.take(heavy, 70, true)).toBeUndefined();
  const granted = vi.fn();
  budget.take(waiting, 10, true)?.then(granted);
  expect(budget.take(light, 30, false)).toBeUndefined();
  await nextTurn();
  expect(granted).not.toHaveBeenCalled();
  budget.release(oldest);
  await nextTurn();
  expect(granted).toHaveBeenCalled();
});

test("a reader whose caller goes stops waiting, and holds up nobody", async () => {
  const budget = new ReadBudget(100);
  const [oldest, gone, next] = [{}, {}, {}];
  const abort = new AbortController();
  budget.take(oldest, 1, false);
  const waiting = [budget.take(gone, 200, false, abort.signal), budget.take(next, 200, false)];
  abort.abort(new Error("gone"));
  await expect(waiting[0]).rejects.toThrow("gone");
  budget.release(oldest);
  await waiting[1];
});

/** An engine with no cache on a world's store, and the bytes that each of its fetches returned. */
async function engineOn({ keyv, clock }, options = {}) {
  const engine = await createEngine(keyv, {
    clock: clock.now,
    sweepIntervalMs: 0,
    cacheBytes: KiB,
    ...options,
  });
  onTestFinished(() => engine.close());
  const getMany = vi.spyOn(backendOf(keyv), "getMany");
  const fetched = async () =>
    (await Promise.all(getMany.mock.results.map(({ value }) => value)))
      .flat()
      .reduce((sum, value) => sum + (value?.length ?? 0), 0);
  return { handlers: engine.handlers, getMany, fetched };
}

const callWith = (signal = new AbortController().signal) => ({ caller: { tenant: "default" }, signal });
const large = (count: number, bytes: number) => range(count).map(() => user("word ".repeat(bytes / 5)));

test.each([
  [100, 300 * KiB],
  [300, 50 * KiB],
])("a page of %i messages of %i bytes fetches about a page", async (count, bytes) => {
  const world = await ownWorld({ cacheBytes: KiB });
  await world.chat.add(large(count, bytes));
  const { fetched } = await engineOn(world);
  expect((await world.chat.getChain()).nextPageToken).not.toBe("");
  expect(await fetched()).toBeLessThan(4.5 * MiB);
});

test("contexts that do not fit the budget together are built one after another", async () => {
  const world = await ownWorld();
  await world.chat.add(large(40, 25 * KiB));
  const take = vi.spyOn(ReadBudget.prototype, "take");
  onTestFinished(() => take.mockRestore());
  const waited = () =>
    new Set(take.mock.calls.filter((_, at) => take.mock.results[at].value).map(([reader]) => reader)).size;
  // The first to hold bytes stalls, or it might be done before the last has begun.
  const backpressure = vi.fn().mockImplementationOnce(() => vi.waitUntil(() => waited() === 3, 30_000));
  const { handlers } = await engineOn(world, { maxReadBytes: 2 * MiB, backpressure });
  const request = create(GetContextRequestSchema, { conversationId: "chat", format: Format.OPENAI_CHAT });
  const contexts = await Promise.all(range(4).map(() => handlers.getContext(request, callWith())));
  expect(new Set(contexts.map(({ json }) => json)).size).toBe(1);
  expect(waited()).toBe(3);
});

test("a long walk lets other work run, and stops when its caller has gone", async () => {
  const world = await ownWorld();
  await world.chat.add([user("go"), ...range(9999).map(() => assistant("step"))]);
  const { handlers, getMany } = await engineOn(world);
  const request = create(ListExchangesRequestSchema, { conversationId: "chat" });
  await handlers.listExchanges(request, callWith());
  const whole = getMany.mock.calls.length;
  getMany.mockClear();

  const abort = new AbortController();
  const walk = handlers.listExchanges(request, callWith(abort.signal));
  while (getMany.mock.calls.length < 2) await nextTurn();
  abort.abort(new Error("gone"));
  await expect(walk).rejects.toThrow("gone");
  expect(getMany.mock.calls.length).toBeLessThan(whole / 2);
});
