import { readdirSync } from "node:fs";
import { afterAll, expect, test } from "vitest";
import * as typescript from "../../src/client/node.js";
import { ReplyWriter } from "../../src/client/reply.js";
import { projectRoot } from "../support/process.js";
import { read } from "./toolchain.js";

const section = /^## Helpers in each language$(.*?)^## /ms.exec(read("docs/languages.md"))[1];
const [header, , ...rows] = section.match(/^\|.*/gm).map((row) => row.slice(2, -2).split(" | "));

const readAll = (folder: string, ending: string) =>
  readdirSync(projectRoot + folder)
    .filter((name) => name.endsWith(ending))
    .map((name) => read(`${folder}/${name}`))
    .join("\n");

const client = typescript.createTurnstore();
afterAll(() => client.close());

const python = "clients/python/turnstore";
const pythonOwners = {
  client: readAll(`${python}/_async`, ".py")
    .split(/^(?=class )/m)
    .filter((code) => /^class \w+Methods\b/.test(code))
    .join(""),
  reply: read(`${python}/_async/reply.py`),
  run: read(`${python}/_async/run.py`),
  change: read(`${python}/change.py`),
};

const go = readAll("gen/go/turnstore", ".go");
const goStubs = readAll("gen/go/turnstore/v1", "_grpc.pb.go");

/** Whether a language has `owner.name`, or `name` alone if the owner is empty. */
const defines = {
  TypeScript: (owner: string, name: string) =>
    owner === "run"
      ? new RegExp(`^  ${name}\\(`, "m").test(read("src/client/run.ts"))
      : name in { "": typescript, client, reply: ReplyWriter.prototype, change: typescript.change }[owner],
  Python: (owner: string, name: string) =>
    owner
      ? new RegExp(`def ${name}\\(|self\\.${name}( =|:)`).test(pythonOwners[owner])
      : read(`${python}/__init__.py`).includes(`"${name}",`),
  Go(owner: string, name: string) {
    if (!owner) return new RegExp(`^(func|type) ${name}\\b`, "m").test(go);
    if (owner === "change") return read("gen/go/turnstore/change/change.gen.go").includes(`func ${name}(`);
    const isRpc = owner === "client" && goStubs.includes(`ServiceClient) ${name}(`);
    return isRpc || go.includes(` *${owner[0].toUpperCase()}${owner.slice(1)}) ${name}(`);
  },
};

test.for(Object.keys(defines))("the table's %s helpers exist, and each gap has a note", (language) => {
  const cells = rows.map((row) => row[header.indexOf(language)]);
  const names = cells.flatMap((cell) => [...cell.matchAll(/`(?:(\w+)\.)?(.+?)`/g)]);
  const missing = names.filter(([, owner = "", name]) => !defines[language](owner, name));
  expect(missing.map(([text]) => text)).toEqual([]);
  expect(defines[language]("client", "noSuchHelper")).toBe(false);

  for (const gap of cells.filter((cell) => !cell.includes("`"))) {
    expect(section).toContain(`\n${/^None \((\d+)\)$/.exec(gap)?.[1]}. `);
  }
});

test("the table has each helper of the TypeScript client", () => {
  const services = Object.values(typescript).filter((value) => value?.kind === "service");
  const rpcs = services.flatMap(({ methods }) => methods.map(({ localName }) => localName));
  const helpers = Object.keys(client).filter((name) => ![...rpcs, "admin", "close"].includes(name));
  expect(helpers.filter((name) => !section.includes(`\`client.${name}\``))).toEqual([]);
});
