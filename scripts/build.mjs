// Writes dist/: the compiled sources and the inspector's bundle.
import { execFileSync } from "node:child_process";
import { chmodSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { buildInspector } from "./build-inspector.mjs";

const root = fileURLToPath(new URL("../", import.meta.url));
const manifest = createRequire(import.meta.url).resolve("typescript/package.json");
const tsc = join(dirname(manifest), "bin/tsc");

rmSync(join(root, "dist"), { recursive: true, force: true });
// Its output goes to stderr, because `npm pack` prints the tarball's name on stdout.
execFileSync(process.execPath, [tsc, "-p", "tsconfig.build.json"], { cwd: root, stdio: ["ignore", 2, 2] });
await buildInspector();
chmodSync(join(root, "dist/src/cli/main.js"), 0o755);
writeFileSync(join(root, "dist/.built"), "");
