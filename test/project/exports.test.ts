import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { projectRoot } from "../support/process.js";

const json = (file: string) => JSON.parse(readFileSync(projectRoot + file, "utf8"));
const released: Record<string, string[]> = json("test/fixtures/exports.json");
const { exports } = json("package.json");
const generated = await import("../../src/common/api.js");

test("every entry point is listed", () => {
  expect(Object.keys(released)).toEqual(Object.keys(exports).filter((path) => path !== "./package.json"));
});

// What is generated from the schema is held by `buf breaking`.
test.for(Object.keys(released))("%s exports the names that were released, and no others", async (path) => {
  const names = Object.keys(await import(projectRoot + exports[path]["turnstore-source"]));
  expect(names.filter((name) => !(name in generated)).sort()).toEqual(released[path]);
});
