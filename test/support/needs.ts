import { existsSync } from "node:fs";
import { fileURLToPath } from "node:url";

/**
 * Passes `present` through, for `describe.skipIf(!needs(…))`. A missing thing is named on stderr, and in
 * CI it is an error: nothing may skip there.
 */
export function needs(what: string, present: unknown): boolean {
  if (present) return true;
  if (process.env.CI) throw new Error(`${what} is missing, and tests may not skip in CI`);
  console.warn(`Skipping tests that need ${what}`);
  return false;
}

/** Public conversations, which are kept beside the project and not in it. */
export const sharedData = fileURLToPath(new URL("../../../shared/data/", import.meta.url));

export const hasSharedData = () => needs("../shared/data", existsSync(sharedData));
