// The generators, at pinned versions, and the schema as they see it.
import { spawnSync } from "node:child_process";
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { createFileRegistry, fromBinary } from "@bufbuild/protobuf";
import { FileDescriptorSetSchema } from "@bufbuild/protobuf/wkt";

export const root = fileURLToPath(new URL("../../", import.meta.url));

// These set the oldest runtimes that users can have: see pyproject.toml and gen/go/go.mod.
const pythonPins = ["grpcio-tools==1.71.2", "protobuf==5.29.6", "mypy-protobuf==3.6.0"];
const goPins = [
  "google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.11",
  "google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.5.1",
];

/** Runs a program in the project's folder, with `bin` first on the PATH, and returns its output. */
export function run(program, args, bin = "", env = {}) {
  const PATH = [bin, join(root, "node_modules/.bin"), process.env.PATH].filter(Boolean).join(delimiter);
  const { error, status, stdout } = spawnSync(program, args, {
    cwd: root,
    env: { ...process.env, ...env, PATH },
    stdio: ["ignore", "pipe", "inherit"],
    maxBuffer: 2 ** 28,
  });
  if (error?.code === "ENOENT") {
    throw new Error(`${program} is not installed; \`--only ts,reference\` needs neither Python nor Go`);
  }
  if (status !== 0) throw error ?? new Error(`${program} ${args[0]} failed`);
  return stdout;
}

export const buf = (args, bin) => run("buf", args, bin);

/** Installs into .tools/NAME unless these very pins are there, and returns its bin folder. */
function installed(name, pins, install) {
  const folder = join(root, ".tools", name);
  const stamp = join(folder, "pins");
  if (!existsSync(stamp) || readFileSync(stamp, "utf8") !== pins.join("\n")) {
    console.error(`Installing ${pins.join(", ")} into .tools/${name}`);
    rmSync(folder, { recursive: true, force: true });
    install(folder);
    write(stamp, pins.join("\n"));
  }
  return join(folder, "bin");
}

export const pythonPlugins = () =>
  installed("python-plugins", pythonPins, (folder) => {
    run("python3", ["-m", "venv", folder]);
    const quietly = ["--quiet", "--disable-pip-version-check", "--no-compile"];
    run(join(folder, "bin/pip"), ["install", ...quietly, ...pythonPins]);
  });

export const goPlugins = () =>
  installed("go-plugins", goPins, (folder) => {
    for (const pin of goPins) run("go", ["install", pin], "", { GOBIN: join(folder, "bin") });
  });

/** The files of the packages that match, with their comments. */
export function schemaFiles(packages) {
  const image = buf(["build", "--as-file-descriptor-set", "--output", "-"]);
  const { files } = createFileRegistry(fromBinary(FileDescriptorSetSchema, image));
  return [...files]
    .filter((file) => packages.test(file.proto.package))
    .sort((a, b) => (a.name < b.name ? -1 : 1));
}

export const publicSchema = () => schemaFiles(/^turnstore\.v1$/);

export const filesIn = (folder) =>
  readdirSync(folder, { recursive: true }).filter((file) => statSync(join(folder, file)).isFile());

export function write(file, content) {
  mkdirSync(dirname(file), { recursive: true });
  writeFileSync(file, content);
}
