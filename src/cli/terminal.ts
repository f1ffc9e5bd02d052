import type { Readable, Writable } from "node:stream";

export type Output = Writable & { isTTY?: boolean; columns?: number };

/** What a command may touch of its process. */
export interface Io {
  stdin: Readable & { isTTY?: boolean };
  stdout: Output;
  stderr: Output;
  env: NodeJS.ProcessEnv;
}

/** C0 and C1 controls, line and paragraph separators, and the marks that reorder text. */
const controls = /[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu;
const shortEscapes: Record<string, string> = { "\n": "\\n", "\r": "\\r", "\t": "\\t" };

/** Text that cannot steer a terminal: its control characters, but for those in `keep`, are JSON escapes. */
export function escapeControls(text: string, keep = ""): string {
  return text.replace(controls, (character) =>
    keep.includes(character)
      ? character
      : (shortEscapes[character] ?? `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`),
  );
}

export function oneLine(text: string): string {
  return escapeControls(text.trim().replace(/\s+/g, " "));
}
