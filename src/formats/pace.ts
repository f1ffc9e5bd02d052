import { setImmediate as nextTurn } from "node:timers/promises";

/** How long work may hold the event loop before it yields. */
const SLICE_MS = 5;
let busySince: number | undefined;

/** Lets other requests run, if the event loop has not turned for a while. Undefined if there is no need to. */
export function yieldIfBusy(): Promise<void> | undefined {
  const now = performance.now();
  if (busySince !== undefined) return now - busySince > SLICE_MS ? nextTurn() : undefined;
  busySince = now;
  setImmediate(() => {
    busySince = undefined;
  });
  return undefined;
}

/** Long work as a generator, which yields at each point where it can be paused. */
export type Steps<T> = Generator<void, T, void>;

export function runSync<T>(steps: Steps<T>): T {
  for (;;) {
    const step = steps.next();
    if (step.done) return step.value;
  }
}

export async function paced<T>(steps: Steps<T>): Promise<T> {
  for (;;) {
    const step = steps.next();
    if (step.done) return step.value;
    const turn = yieldIfBusy();
    if (turn) await turn;
  }
}
