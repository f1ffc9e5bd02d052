import { readdirSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { projectRoot } from "../support/process.js";

const read = (file: string) => readFileSync(projectRoot + file, "utf8");
const json = (file: string) => JSON.parse(read(file));
const { python, go, ...released } = json("test/fixtures/exports.json");
const { exports } = json("package.json");
const generated = await import("../../src/common/api.js");

test("every entry point is listed", () => {
  expect(Object.keys(released)).toEqual(Object.keys(exports).filter((path) => path !== "./package.json"));
});

/** Types leave nothing to import, so they are read from the entry point's source. */
function typesOf(file: string): string[] {
  const source = read(file);
  const listed = [...source.matchAll(/^export (type )?\{([^}]*)\}/gm)].flatMap(([, all = "", names]) =>
    names.split(",").map((name) => all + name.trim()),
  );
  const declared = [...source.matchAll(/^export (?:interface|type) (\w+)/gm)].map(
    ([, name]) => `type ${name}`,
  );
  return [...listed, ...declared].filter((name) => /^type \w/.test(name));
}

// What is generated from the schema is held by `buf breaking`.
test.for(Object.keys(released))("%s exports the names that were released, and no others", async (path) => {
  const file = exports[path]["turnstore-source"];
  const values = Object.keys(await import(projectRoot + file)).filter((name) => !(name in generated));
  expect([...values, ...typesOf(file)].sort()).toEqual(released[path]);
});

test.for([".", "./node"])("%s exports the generated names too, such as Target", async (path) => {
  const names = Object.keys(await import(projectRoot + exports[path]["turnstore-source"]));
  expect(names).toEqual(expect.arrayContaining(["Target", ...Object.keys(generated)]));
});

const namesIn = (source: string, pattern: RegExp) =>
  [...source.matchAll(pattern)].map(([, ...parts]) => parts.filter(Boolean).join("."));

test("each public Python module exports the names that were released, and no others", () => {
  const folder = "clients/python/turnstore/";
  const files = readdirSync(projectRoot + folder, { recursive: true, encoding: "utf8" });
  const modules = files
    .filter((file) => /^([a-z]\w*\/)*([a-z]\w*|__init__)\.py$/.test(file))
    .map((file) => {
      const source = read(folder + file);
      const listed = /__all__ = \[([^\]]*)/.exec(source)?.[1].match(/\w+/g);
      const name = `turnstore/${file}`.replace(/(\/__init__)?\.py$/, "").replaceAll("/", ".");
      return [name, (listed ?? namesIn(source, /^(?:def|class) ([a-zA-Z]\w*)/gm)).sort()];
    });
  expect(Object.fromEntries(modules)).toEqual(python);
});

test("the Go client exports the names and methods that were released, and no others", () => {
  const folder = "gen/go/turnstore/";
  const files = readdirSync(projectRoot + folder).filter((file) => /^\w+\.go$/.test(file));
  const source = files.map((file) => read(folder + file)).join("\n");
  const groups = namesIn(source, /^(?:var|const) \($(.*?)^\)/gms).join("\n");
  const names = [
    ...namesIn(source, /^(?:func|type|var|const) (?:\(\w+ \*?([A-Z]\w*)\) )?([A-Z]\w*)/gm),
    ...namesIn(groups, /^\t([A-Z]\w*)/gm),
  ];
  expect(names.sort()).toEqual(go);
});
