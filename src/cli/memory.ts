import { getHeapStatistics, setFlagsFromString } from "node:v8";

/** How far the heap may grow between two full collections. */
const HEADROOM_BYTES = 40 * 1024 * 1024;
const MIN_GROWTH_PERCENT = 25;
/** A heap that was small at the last adjustment may be large by the next collection. */
const MAX_GROWTH_PERCENT = 75;
const ADJUST_MS = 1000;

/**
 * On a large machine V8 lets the heap reach four times what is alive. It takes only a percentage instead, and any one
 * would have a small heap collected constantly or let a large one swell.
 */
function limitHeapGrowth(): void {
  const wanted = Math.round((100 * HEADROOM_BYTES) / getHeapStatistics().used_heap_size);
  const percent = Math.min(Math.max(wanted, MIN_GROWTH_PERCENT), MAX_GROWTH_PERCENT);
  setFlagsFromString(`--heap-growing-percent=${percent}`);
}

/** These settings are process-wide, so only the command applies them, not an embedded server. */
export function tuneMemory(): void {
  limitHeapGrowth();
  setInterval(limitHeapGrowth, ADJUST_MS).unref();
  // Requests that wait for a commit look long-lived to V8, which would then allocate all later ones in old space.
  setFlagsFromString("--no-allocation-site-pretenuring");
  // Two appends use up the default pool.
  Buffer.poolSize = Math.max(Buffer.poolSize, 64 * 1024);
}
