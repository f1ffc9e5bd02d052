import { existsSync } from "node:fs";
import { copyFile, readFile, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const root = fileURLToPath(new URL("../", import.meta.url));
const source = join(root, "src/inspector");

/** Replaces `outdir` with the inspector: index.html and the flat assets that it loads. */
export async function buildInspector(outdir = join(root, "dist/inspector")) {
  await rm(outdir, { recursive: true, force: true });
  const { metafile } = await build({
    absWorkingDir: root,
    entryPoints: [
      { in: join(source, "main.tsx"), out: "inspector" },
      { in: join(source, "styles/index.css"), out: "inspector" },
    ],
    outdir,
    bundle: true,
    minify: true,
    format: "esm",
    target: "es2022",
    metafile: true,
    banner: { js: "/*! The notices of the libraries in this file are in licenses.txt. */" },
  });
  for (const file of ["index.html", "icon.svg"]) await copyFile(join(source, file), join(outdir, file));
  await writeFile(join(outdir, "licenses.txt"), await notices(Object.keys(metafile.inputs)));
}

/** Each bundled package's licence file or, where it ships none, the licence comments of its bundled files. */
async function notices(inputs) {
  const read = (...path) => readFile(join(root, ...path), "utf8");
  const folderOf = (input) => input.match(/^.*node_modules\/(@[^/]+\/)?[^/]+/)?.[0];
  const sections = [];
  for (const folder of new Set(inputs.map(folderOf).filter(Boolean).sort())) {
    const { name, version, license } = JSON.parse(await read(folder, "package.json"));
    const texts = new Set();
    const file = ["LICENSE", "LICENSE.md"].find((each) => existsSync(join(root, folder, each)));
    if (file) texts.add(await read(folder, file));
    else {
      for (const input of inputs.filter((each) => folderOf(each) === folder)) {
        const comment = (await read(input)).match(/^\/\/ Copyright.*\n(\/\/.*\n)*/m)?.[0];
        if (comment) texts.add(comment.replace(/^\/\/ ?/gm, ""));
      }
    }
    if (texts.size === 0) throw new Error(`Found no licence notice in ${folder}`);
    sections.push(`${name} ${version}: ${license}\n\n${[...texts].join("\n")}`);
  }
  // Apache-2.0 asks for a copy of itself, which Connect and protobuf-es do not ship. grpc-js has the plain text.
  sections.push(await read("node_modules/@grpc/grpc-js/LICENSE"));
  return sections.join(`\n${"-".repeat(80)}\n\n`);
}

if (process.argv[1] === fileURLToPath(import.meta.url)) await buildInspector();
