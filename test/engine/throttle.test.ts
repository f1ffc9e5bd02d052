import { performance } from "node:perf_hooks";
import { setImmediate as nextTurn } from "node:timers/promises";
import { expect, onTestFinished, test, vi } from "vitest";
import { Throttle } from "../../src/engine/records/throttle.js";

/** Time passes only when the throttle sleeps or a step says so. */
const time = vi.hoisted(() => ({ now: 0, onSleep: () => {} }));

vi.mock("node:timers/promises", async (original) => ({
  ...(await original<object>()),
  async setTimeout(ms: number) {
    time.now += ms;
    time.onSleep();
  },
}));

function throttleAt(utilization: number) {
  Object.assign(time, { now: 0, onSleep: () => {} });
  vi.spyOn(performance, "now").mockImplementation(() => time.now);
  vi.spyOn(performance, "eventLoopUtilization").mockImplementation((before) => {
    const elapsed = time.now - (before ? before.idle + before.active : 0);
    return { utilization, idle: elapsed, active: 0 };
  });
  onTestFinished(() => void vi.restoreAllMocks());
  const stop = new AbortController();
  return { throttle: new Throttle(stop.signal), stop };
}

const work = (ms: number) => async () => {
  time.now += ms;
};

test("steps run one at a time and in order, even after one fails", async () => {
  const { throttle } = throttleAt(0);
  const seen: string[] = [];
  const steps = ["a", "b", "c"].map((name) =>
    throttle.run(async () => {
      seen.push(`${name} begins`);
      await nextTurn();
      seen.push(`${name} ends`);
      if (name === "b") throw new Error("failed");
      return name;
    }),
  );
  const outcomes = Promise.all(steps.map((step) => step.catch(({ message }) => message)));
  await throttle.idle();
  expect(seen).toEqual(["a begins", "a ends", "b begins", "b ends", "c begins", "c ends"]);
  expect(await outcomes).toEqual(["a", "failed", "c"]);
});

test.each([
  { utilization: 0.1, workedMs: 100, restMs: 4 },
  { utilization: 0.2, workedMs: 100, restMs: 352 },
  { utilization: 0.9, workedMs: 100, restMs: 1400 },
  { utilization: 0.9, workedMs: 1000, restMs: 3000 },
  { utilization: 0.9, workedMs: 1, restMs: 0 },
])(
  "with the event loop $utilization busy, $workedMs ms of work is followed by $restMs ms of rest",
  async ({ utilization, workedMs, restMs }) => {
    const { throttle } = throttleAt(utilization);
    await throttle.run(work(workedMs));
    expect(await throttle.run(async () => time.now - workedMs)).toBe(restMs);
  },
);

test("an abort ends a rest, and no further step runs", async () => {
  const { throttle, stop } = throttleAt(0.9);
  await throttle.run(work(100));
  time.onSleep = () => stop.abort(new Error("closing"));
  const step = vi.fn(work(100));
  await expect(throttle.run(step)).rejects.toThrow("closing");
  await expect(throttle.run(step)).rejects.toThrow("closing");
  expect([step.mock.calls.length, time.now]).toEqual([0, 104]);
});
