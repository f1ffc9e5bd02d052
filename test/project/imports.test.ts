import { readdirSync, readFileSync } from "node:fs";
import { dirname, join, relative, resolve } from "node:path";
import { expect, test } from "vitest";
import { projectRoot } from "../support/process.js";

/** The rooms that each may import, besides common. */
const ALLOWED: Record<string, string[]> = {
  common: ["gen"],
  domain: ["gen"],
  formats: ["domain"],
  storage: ["domain", "wire"],
  wire: ["gen"],
  engine: ["domain", "formats", "storage", "wire"],
  server: ["engine", "domain", "storage", "wire", "gen"],
  client: ["wire"],
  integrations: ["client"],
  inspector: ["client"],
  testing: ["server", "client"],
  cli: ["server", "client", "formats", "domain"],
};
/** These run in a browser too, or are pure. */
const WITHOUT_NODE = /^src\/(common|domain|inspector|client(?!\/node))/;

const files = readdirSync(join(projectRoot, "src"), { recursive: true, encoding: "utf8" })
  .filter((file) => /\.tsx?$/.test(file))
  .map((file) => `src/${file.replaceAll("\\", "/")}`);

function importsOf(file: string): string[] {
  const source = readFileSync(join(projectRoot, file), "utf8");
  return [...source.matchAll(/(?:\bfrom |\bimport[ (]\s*)"([^"\s]+)"/g)].map(([, specifier]) => specifier);
}

function roomOf(path: string): string {
  const [top, room] = path.split(/[\\/]/);
  return top === "src" ? room : top;
}

test("imports point one way", () => {
  const crossings = files.flatMap((file) =>
    importsOf(file)
      .filter((specifier) => specifier.startsWith("."))
      .map((specifier) => ({
        file,
        to: roomOf(relative(projectRoot, resolve(projectRoot, dirname(file), specifier))),
      })),
  );
  expect(crossings.length).toBeGreaterThan(files.length);
  const allowed = (file: string) => [roomOf(file), "common", ...ALLOWED[roomOf(file)]];
  expect(crossings.filter(({ file, to }) => !allowed(file).includes(to))).toEqual([]);
});

test("what must run without Node imports none of it", () => {
  const offenders = files.filter(
    (file) => WITHOUT_NODE.test(file) && importsOf(file).some((name) => /^node:|\.\/wire\//.test(name)),
  );
  expect(offenders).toEqual([]);
});
