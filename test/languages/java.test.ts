import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { startTestServer } from "../../src/testing/index.js";
import { needs } from "../support/needs.js";
import { projectRoot } from "../support/process.js";
import { run, snippet } from "./toolchain.js";

const isSetUp =
  existsSync(`${projectRoot}examples/java/target/classes`) && spawnSync("mvn", ["-v"]).status === 0;

test.skipIf(!needs("Java and Maven (`.ci/languages setup`)", isSetUp))(
  "the Java example appends, reads and subscribes",
  async () => {
    const operatorToken = crypto.randomUUID();
    const server = await startTestServer({ operatorToken });
    onTestFinished(() => server.close());
    const output = await run("bash", ["-ec", `${snippet("sh", "mvn ").trim()} --offline --batch-mode`], {
      TURNSTORE_URL: server.grpcUrl,
      TURNSTORE_TOKEN: operatorToken,
      // These suit a short run.
      MAVEN_OPTS: `${process.env.MAVEN_OPTS ?? ""} -XX:TieredStopAtLevel=1 -XX:+UseSerialGC`,
    });
    expect(output).toContain(
      "asked: Weather in Oslo?\nversion 2: Snow.\nERROR_REASON_CONFLICT: it is at version 2\n",
    );
  },
  240_000,
);
