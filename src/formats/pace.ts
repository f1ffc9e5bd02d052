import { setImmediate } from "node:timers/promises";

const SLICE_MS = 5;
let sliceEnd = 0;

/** Lets other requests run, if long work has held the event loop for a while. */
export async function breathe(): Promise<void> {
  if (performance.now() < sliceEnd) return;
  await setImmediate();
  sliceEnd = performance.now() + SLICE_MS;
}

/** Work that yields wherever it may pause. */
export type Steps<T> = Generator<void, T, void>;

export function atOnce<T>(steps: Steps<T>): T {
  for (;;) {
    const step = steps.next();
    if (step.done) return step.value;
  }
}

export async function paced<T>(steps: Steps<T>): Promise<T> {
  for (;;) {
    const step = steps.next();
    if (step.done) return step.value;
    if (performance.now() >= sliceEnd) await breathe();
  }
}
