import { readdirSync, readFileSync } from "node:fs";
import { expect, it } from "vitest";
import { projectRoot } from "../support/process.js";

const read = (path: string) => readFileSync(projectRoot + path, "utf8");
const unindented = (code: string) => code.replace(/^ +/gm, "");

it("takes each snippet of docs/frameworks.md from an example", () => {
  const examples = readdirSync(`${projectRoot}examples/frameworks`).map((file) =>
    read(`examples/frameworks/${file}`),
  );
  const snippets = [...read("docs/frameworks.md").matchAll(/```ts\n(.*?)```/gs)].map(([, code]) => code);
  expect(snippets).toHaveLength(examples.length);
  for (const snippet of snippets) expect(unindented(examples.join(""))).toContain(unindented(snippet));
});
