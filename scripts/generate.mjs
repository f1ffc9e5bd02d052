// Writes gen/ and docs/reference.md from proto/.
//   --only ts,reference,python,go   some of them; the first two need Node alone
//   --check                         change nothing, and fail if anything is stale
import { existsSync, mkdtempSync, readFileSync, rmSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { renderCodecs } from "./generate/codecs.mjs";
import { generateGo, isGeneratedGo } from "./generate/go.mjs";
import { generatePython } from "./generate/python.mjs";
import { renderReference } from "./generate/reference.mjs";
import { buf, filesIn, root, write } from "./generate/tools.mjs";

/**
 * Each target writes `path` under a scratch folder, so that a failure leaves the project as it was. Other files
 * there are removed, unless `owns` says that they are not the target's.
 */
const targets = {
  ts: {
    path: "gen/ts",
    generate(out) {
      buf(["generate", "--output", out]);
      // gRPC's own health and reflection services, which only the server needs.
      buf(["generate", "src/server/proto", "--output", out]);
      write(join(out, "gen/ts/codecs.ts"), renderCodecs());
    },
  },
  reference: {
    path: "docs/reference.md",
    generate: (out) => write(join(out, "docs/reference.md"), renderReference()),
  },
  python: { path: "gen/python", generate: (out) => generatePython(join(out, "gen/python")) },
  go: { path: "gen/go", generate: generateGo, owns: isGeneratedGo },
};

function filesOf(base, path) {
  if (!existsSync(join(base, path))) return [];
  if (statSync(join(base, path)).isFile()) return [path];
  return filesIn(join(base, path))
    .map((file) => join(path, file))
    .filter((file) => !file.includes("__pycache__"));
}

const contentOf = (file) => (existsSync(file) ? readFileSync(file, "utf8") : undefined);

function main(scratch) {
  const { values } = parseArgs({ options: { only: { type: "string" }, check: { type: "boolean" } } });
  const names = values.only?.split(",") ?? Object.keys(targets);
  const unknown = names.find((name) => !Object.hasOwn(targets, name));
  if (unknown !== undefined) {
    throw new Error(`--only takes ${Object.keys(targets).join(", ")}, not "${unknown}"`);
  }

  const stale = [];
  for (const { path, generate, owns = () => true } of names.map((name) => targets[name])) {
    generate(scratch);
    for (const file of new Set([...filesOf(scratch, path), ...filesOf(root, path).filter(owns)])) {
      const fresh = contentOf(join(scratch, file));
      if (fresh === contentOf(join(root, file))) continue;
      stale.push(file);
      if (values.check) continue;
      if (fresh === undefined) rmSync(join(root, file));
      else write(join(root, file), fresh);
      console.log(`${fresh === undefined ? "removed" : "wrote"} ${file}`);
    }
  }
  if (values.check && stale.length > 0) {
    throw new Error(`these are stale; run \`npm run generate\`:\n  ${stale.join("\n  ")}`);
  }
}

const scratch = mkdtempSync(join(tmpdir(), "turnstore-generate-"));
try {
  main(scratch);
} catch (error) {
  console.error(`generate: ${error.message}`);
  process.exitCode = 1;
} finally {
  rmSync(scratch, { recursive: true, force: true });
}
