import { execFile } from "node:child_process";
import { existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { onTestFinished } from "vitest";
import { needs } from "../support/needs.js";
import { projectRoot } from "../support/process.js";

export const python = `${projectRoot}.tools/python/bin/python`;
export const goExamples = `${projectRoot}.tools/go-examples/`;

export const hasToolchain = () =>
  needs("Python and Go (`.ci/languages setup`)", existsSync(python) && existsSync(goExamples));

/** Runs a program in the project's folder and returns what it printed. A failure carries all its output. */
export async function run(program: string, args: string[], env = {}): Promise<string> {
  try {
    const options = { cwd: projectRoot, env: { ...process.env, ...env } };
    return (await promisify(execFile)(program, args, options)).stdout;
  } catch (error) {
    const { message, stdout } = error as Error & { stdout: string };
    throw new Error(`${message}\n${stdout}`);
  }
}

/** An empty folder, which is removed when the test ends. */
export function scratchFolder(): string {
  const folder = mkdtempSync(join(tmpdir(), "turnstore-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  return folder;
}

export const read = (file: string) => readFileSync(projectRoot + file, "utf8");

/** The code block of docs/languages.md that is in this language and holds this text. */
export function snippet(language: string, holding = ""): string {
  const blocks = [...read("docs/languages.md").matchAll(/^```(\w+)\n(.*?)^```/gms)];
  const code = blocks.find((block) => block[1] === language && block[2]?.includes(holding))?.[2];
  if (!code) throw new Error(`docs/languages.md has no ${language} block with "${holding}"`);
  return code;
}
