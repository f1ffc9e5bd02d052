import { readFileSync } from "node:fs";
import { transform } from "esbuild";
import { expect, test } from "vitest";
import * as turnstore from "../../src/client/node.js";
import { projectRoot } from "../support/process.js";
import { useServer } from "./support.js";

const shared = useServer();

test.each(["client", "documents", "recipes", "spend"])(
  "the snippets of %s.md run, and print what their comments say",
  async (name) => {
    const page = readFileSync(`${projectRoot}docs/${name}.md`, "utf8");
    const source = [...page.matchAll(/```ts\n(.*?)```/gs)].map(([, code]) => code).join("");
    // The import becomes a destructuring, which cannot name a type.
    const program = source
      .replace(/(?<=^import .*)type \w+, /gm, "")
      .replace(/import (\{.*\}) from "turnstore\/node"/, "const $1 = turnstore")
      .replace("http://127.0.0.1:7420", shared.server.url);
    const { code } = await transform(program, { loader: "ts" });
    const printed = [];
    const AsyncFunction = (async () => {}).constructor;
    await AsyncFunction(
      "turnstore",
      "console",
      code,
    )(turnstore, { log: (line) => printed.push(String(line)) });
    expect(printed).toEqual([...source.matchAll(/\); \/\/ (.*)/g)].map(([, comment]) => comment));
    expect(printed).not.toEqual([]);
  },
);
