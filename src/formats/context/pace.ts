import { setImmediate } from "node:timers/promises";

const SLICE_MS = 5;
let sliceEnd = 0;

/** Lets other requests run, if long work has held the event loop for a while. */
export async function breathe(): Promise<void> {
  if (performance.now() < sliceEnd) return;
  await setImmediate();
  sliceEnd = performance.now() + SLICE_MS;
}
