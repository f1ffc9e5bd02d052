// Writes the Go module under another module path, for a company's own repository. It needs Node alone.
import { cpSync, existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";

const OWN_PATH = "turnstore.invalid/go";

function fail(problem) {
  console.error(`go-module: ${problem}`);
  process.exit(2);
}

const [path, folder, ...others] = process.argv.slice(2);
if (!folder || others.length > 0) fail("usage: node scripts/go-module.mjs MODULE_PATH FOLDER");
if (!/^\w[\w.~-]*(\/\w[\w.~-]*)*$/.test(path)) {
  fail(`${JSON.stringify(path)} is not a module path, such as example.com/acme/turnstore`);
}
if (existsSync(folder) && readdirSync(folder).some((name) => name !== ".git")) {
  fail(`${folder} is not empty. To update a copy, remove its files first`);
}

const source = new URL("../gen/go", import.meta.url);
cpSync(source, folder, { recursive: true });
cpSync(new URL("../LICENSE", import.meta.url), join(folder, "LICENSE"));
for (const name of readdirSync(source, { recursive: true }).filter((name) => /\.(go|mod)$/.test(name))) {
  const file = join(folder, name);
  // Only the module line and imports: the path is also in the embedded descriptors, after its length.
  const code = readFileSync(file, "utf8")
    .replace(`module ${OWN_PATH}\n`, `module ${path}\n`)
    .replaceAll(new RegExp(`^(\\t|\\tpb |import pb )"${OWN_PATH}(/[\\w/]+")$`, "gm"), `$1"${path}$2`);
  writeFileSync(file, code);
}
console.log(`Wrote the module ${path} to ${folder}`);
