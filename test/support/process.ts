import { fileURLToPath } from "node:url";

export const projectRoot = fileURLToPath(new URL("../../", import.meta.url));

/** Arguments for `node` that run a TypeScript file of this project from its source. */
export function sourceArgs(file: string, ...args: string[]): string[] {
  return [
    "--conditions=turnstore-source",
    "--import",
    import.meta.resolve("tsx"),
    projectRoot + file,
    ...args,
  ];
}

/** Arguments for `node` that run the command line. */
export const cliArgs = (...args: string[]) => sourceArgs("src/cli/main.ts", ...args);
