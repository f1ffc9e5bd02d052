import { appendFileSync, existsSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { expect } from "vitest";

/**
 * Passes `present` through, for `describe.skipIf(!needs(…))`. A missing thing is named on stderr, and in
 * CI it is an error: nothing may skip there.
 */
export function needs(what: string, present: unknown): boolean {
  if (present) return true;
  if (process.env.CI) throw new Error(`${what} is missing, and tests may not skip in CI`);
  console.warn(`Skipping tests that need ${what}`);
  // .ci/run runs the files of this list again, with all that they need.
  const list = process.env.LIST_SKIPPING_FILES;
  if (list) appendFileSync(list, `${expect.getState().testPath}\n`);
  return false;
}

/** Public conversations, which are kept beside the project and not in it. */
export const sharedData = fileURLToPath(new URL("../../../shared/data/", import.meta.url));

export const hasSharedData = () => needs("../shared/data", existsSync(sharedData));
