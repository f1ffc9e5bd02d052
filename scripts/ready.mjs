// Makes a fresh or updated checkout runnable: installs what is missing and, with --build, builds what is stale.
import { spawnSync } from "node:child_process";
import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

const root = fileURLToPath(new URL("../", import.meta.url));
const changedAt = (path) => statSync(join(root, path), { throwIfNoEntry: false })?.mtimeMs ?? 0;

function npm(command) {
  const { status } = spawnSync(`npm ${command}`, { cwd: root, shell: true, stdio: ["ignore", 2, 2] });
  if (status !== 0) process.exit(status ?? 1);
}

const [major, minor] = process.versions.node.split(".").map(Number);
if (major < 20 || (major === 20 && minor < 19)) {
  console.error(`Turnstore needs Node 20.19 or later, and this is ${process.version}.`);
  process.exit(1);
}

if (changedAt("node_modules/.package-lock.json") < changedAt("package-lock.json") - 5000) {
  npm("ci --include=dev --no-audit --no-fund --loglevel=error");
}

if (process.argv.includes("--build")) {
  const built = changedAt("dist/.built");
  const sources = ["src", "gen/ts"].flatMap((folder) =>
    readdirSync(join(root, folder), { recursive: true }).map((file) => join(folder, file)),
  );
  if (sources.some((file) => changedAt(file) > built)) npm("run --silent build");
}
