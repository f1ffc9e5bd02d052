import { fileURLToPath } from "node:url";

export const projectRoot = fileURLToPath(new URL("../../", import.meta.url));

/** Arguments for `node` that run a TypeScript file of this project. Its imports of "turnstore" get dist/. */
export const sourceArgs = (file: string, ...args: string[]) => [
  "--import",
  import.meta.resolve("tsx"),
  projectRoot + file,
  ...args,
];

/** Arguments for `node` that run the command line from dist/, which starts in a third of the source's time. */
export const cliArgs = (...args: string[]) => [`${projectRoot}dist/src/cli/main.js`, ...args];
