import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { steadyPorts } from "../support/ports.js";
import { spawnServer } from "../support/server.js";
import { startClockedServer, startRestarter, startSecureServer } from "./servers.js";
import { hasToolchain, read, run, scratchFolder, snippet } from "./toolchain.js";

const SLOW = 240_000;

describe.skipIf(!hasToolchain())("Go", { timeout: SLOW }, () => {
  test("the client passes its own tests", async () => {
    const server = await spawnServer({ store: scratchFolder(), ...(await steadyPorts()) });
    onTestFinished(() => server.stop());
    const report = await run("go", ["-C", "test/languages/go", "test", "-count=1", "-vet=off"], {
      ...(await startSecureServer()),
      ...(await startClockedServer()),
      TURNSTORE_URL: server.grpcUrl,
      TURNSTORE_TOKEN: "",
      RESTART_ADDRESS: await startRestarter(server),
    });
    expect(report).toMatch(/^PASS$/m);
  });

  test("the tour appends, streams and resumes, on a module written under another path", async () => {
    const FOLDER = join(scratchFolder(), "module");
    await run("bash", ["-ec", snippet("sh", "go-module.mjs")], { FOLDER });
    const tour = read("examples/go/tour/main.go");
    mkdirSync(join(FOLDER, "tour"));
    writeFileSync(
      join(FOLDER, "tour/main.go"),
      tour.replaceAll("turnstore.invalid/go", "example.com/acme/turnstore-go"),
    );

    const secure = await startSecureServer();
    let env: object = {
      TURNSTORE_URL: secure.SECURE_URL,
      TURNSTORE_TOKEN: secure.SECURE_TOKEN,
      SSL_CERT_FILE: secure.SECURE_CERTIFICATE,
    };
    // On macOS, Go takes its authorities from the keychain alone.
    if (process.platform === "darwin") {
      const plain = await spawnServer({ store: scratchFolder() });
      onTestFinished(() => plain.stop());
      env = { TURNSTORE_URL: plain.grpcUrl, TURNSTORE_TOKEN: "" };
    }
    expect((await run("go", ["-C", FOLDER, "run", "./tour"], env)).split("\n")).toEqual([
      "asked: Weather in Oslo?",
      "version 2 EVENT_KIND_APPENDED It is 3 °C.",
      "version 3 EVENT_KIND_REPLY_FINISHED It is 3 °C.",
      "conflict: it is at version 3",
      "",
    ]);
  });
});

test("go-module refuses a bad path and a folder that is in use, and writes nothing", async () => {
  const folder = scratchFolder();
  const write = (...args: string[]) => run(process.execPath, ["scripts/go-module.mjs", ...args]);
  await expect(write("example.com/acme")).rejects.toThrow("usage:");
  await expect(write("https://example.com/acme", folder)).rejects.toThrow("is not a module path");
  writeFileSync(join(folder, "go.mod"), "module mine\n");
  await expect(write("example.com/acme", folder)).rejects.toThrow("is not empty");
  expect(existsSync(join(folder, "turnstore"))).toBe(false);
});
