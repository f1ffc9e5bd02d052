import { createHash } from "node:crypto";

/** A short name that is the same for the same text. */
export function digest(text: string, length = 24): string {
  return createHash("sha256").update(text).digest("hex").slice(0, length);
}
