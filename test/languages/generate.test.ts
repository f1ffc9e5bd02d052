import {
  appendFileSync,
  cpSync,
  existsSync,
  readFileSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { AdminService, ConversationService, DocumentService, StateService } from "../../src/common/api.js";
import { projectRoot } from "../support/process.js";
import { read, run, scratchFolder, snippet } from "./toolchain.js";

test("with Node alone, a change to the schema is reported, and then written where it shows", async () => {
  const copy = scratchFolder();
  for (const path of ["proto", "src/server/proto", "scripts", "buf.yaml", "buf.gen.yaml", "gen/ts"]) {
    cpSync(projectRoot + path, join(copy, path), { recursive: true });
  }
  symlinkSync(`${projectRoot}node_modules`, join(copy, "node_modules"));
  symlinkSync(process.execPath, join(copy, "node"));
  const generate = (...args: string[]) =>
    run(process.execPath, [join(copy, "scripts/generate.mjs"), ...args], { PATH: copy });
  const generated = (name: string) => join(copy, `gen/ts/turnstore/v1/${name}_pb.ts`);

  appendFileSync(
    join(copy, "proto/turnstore/v1/usage.proto"),
    "message Added {\n  // Either a|b or <c>.\n  map<string, Usage> by_name = 1;\n}\n",
  );
  writeFileSync(generated("leftover"), "");
  const untouched = statSync(generated("message")).mtimeMs;
  await expect(generate("--only", "ts", "--check")).rejects.toThrow(/stale.*usage_pb.ts.*leftover_pb.ts/s);
  expect(existsSync(generated("leftover"))).toBe(true);

  await generate("--only", "ts,reference");
  expect(readFileSync(generated("usage"), "utf8")).toContain("AddedSchema");
  expect(existsSync(generated("leftover"))).toBe(false);
  expect(statSync(generated("message")).mtimeMs).toBe(untouched);
  expect(readFileSync(join(copy, "docs/reference.md"), "utf8")).toContain(
    "| `by_name` | map of string to [Usage](#usage) | Either a\\|b or \\<c>. |",
  );

  await expect(generate("--only", "go")).rejects.toThrow("go is not installed");
  await expect(generate("--only", "rust")).rejects.toThrow("--only takes ts, reference, python, go");
});

test("the reference has every RPC, and each of its links leads to one heading", () => {
  const page = read("docs/reference.md");
  const anchors = [...page.matchAll(/^#+ (.*)/gm)].map(([, title]) =>
    title.toLowerCase().replaceAll(" ", "-"),
  );
  const links = [...page.matchAll(/\]\(#(.*?)\)/g)].map(([, anchor]) => anchor);
  const rpcs = [ConversationService, StateService, DocumentService, AdminService].flatMap(
    (service) => service.methods,
  );
  expect(new Set(anchors).size).toBe(anchors.length);
  expect(anchors).toEqual(expect.arrayContaining([...links, ...rpcs.map(({ name }) => name.toLowerCase())]));
});

test("the recipe for any other language generates the public schema alone", async () => {
  const out = scratchFolder();
  await run("bash", ["-ec", snippet("sh", "buf generate")], { PLUGIN: "protoc-gen-es", OUT: out });
  expect(existsSync(join(out, "turnstore/v1/conversation_service_pb.js"))).toBe(true);
  expect(existsSync(join(out, "turnstore/store"))).toBe(false);
});

test("the Go snippets are taken from the examples", () => {
  const unindented = (code: string) => code.replace(/^\t+/gm, "");
  for (const call of ["turnstore.New", "client.Reply", "client.Subscribe"]) {
    expect(unindented(read("examples/go/tour/main.go"))).toContain(unindented(snippet("go", call)));
  }
  for (const line of snippet("gomod").split("\n")) {
    expect(read("examples/go/go.mod")).toContain(line.replace("require ", ""));
  }
});
