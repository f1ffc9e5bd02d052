import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { text } from "node:stream/consumers";
import { expect, onTestFinished, test } from "vitest";
import { startTestServer } from "../../src/testing/index.js";
import { steadyPorts } from "../support/ports.js";
import { cliArgs, projectRoot } from "../support/process.js";
import { spawnServer } from "../support/server.js";
import { createFolder } from "../support/stores.js";
import {
  agentSample,
  chat,
  chatSample,
  cli,
  jsonLines,
  linesOf,
  setUp,
  valuesIn,
  valuesOf,
} from "./support.js";

const it = setUp();

async function withClosedOutput(args: string[], input = "") {
  const child = spawn(process.execPath, cliArgs(...args), {
    env: { ...process.env, TURNSTORE_URL: it.server.url },
  });
  child.stdout.destroy();
  child.stdin.end(input);
  const [stderr, [code]] = await Promise.all([text(child.stderr), once(child, "close")]);
  return { code, stderr };
}

test("what was imported is exported again after the server is killed", async () => {
  const store = await createFolder();
  const server = await spawnServer({ store: store.url, ...(await steadyPorts()) });
  onTestFinished(() => server.stop().then(store.destroy));
  expect((await cli(server.grpcUrl, ["import", chatSample])).code).toBe(0);
  await server.kill("SIGKILL");

  const { code, stderr } = await cli(server.url, ["list"]);
  expect([code, linesOf(stderr)]).toEqual([
    1,
    [expect.stringContaining("Start a server with `turnstore serve`")],
  ]);

  await server.restart();
  expect(valuesOf((await cli(server.url, ["export", "--format", "openai-chat"])).stdout)).toEqual(
    valuesIn(chatSample),
  );
});

test("a closed pipe ends an export quietly, and does not cut an import short", async () => {
  const input = jsonLines(...Array.from({ length: 40 }, (_, n) => chat(`${n}`)));
  expect(await withClosedOutput(["import"], input)).toEqual({
    code: 0,
    stderr: "Imported 40 conversations (openai-chat).\n",
  });
  expect(await withClosedOutput(["export"])).toEqual({ code: 0, stderr: "" });
});

test("a missing token is one line that says how to give one", async () => {
  const operatorToken = "a-token-that-is-long-enough-for-the-server";
  const server = await startTestServer({ operatorToken });
  onTestFinished(server.close);
  const { code, stderr } = await cli(server.url, ["import", chatSample]);
  expect([code, linesOf(stderr)]).toEqual([1, [expect.stringContaining("--token")]]);
  expect((await cli(server.url, ["import", chatSample, "--token", operatorToken])).code).toBe(0);
});

test("--version, --help with examples, and one line for a misspelt flag", async () => {
  const { version } = JSON.parse(readFileSync(`${projectRoot}package.json`, "utf8"));
  expect(await it.cli(["--version"])).toEqual({ code: 0, stdout: `${version}\n`, stderr: "" });
  for (const name of ["import", "export", "list", "show", "tail", "delete"]) {
    expect((await it.cli([name, "--help"])).stdout).toContain(`Examples:\n  turnstore ${name}`);
  }
  expect(await it.cli(["list", "--jsno"])).toEqual({
    code: 1,
    stdout: "",
    stderr: "turnstore: unknown option '--jsno' (Did you mean --json?)\n",
  });
});

test("the commands and the file in docs/cli.md work", async () => {
  const page = readFileSync(`${projectRoot}docs/cli.md`, "utf8");
  const commands = [...page.matchAll(/^turnstore (.*?)(?: [>|].*| +#.*)?$/gm)].map(([, line]) =>
    line.split(" ").map((word) => word.replace(/^samples\//, `${projectRoot}samples/`)),
  );
  expect(commands.length).toBeGreaterThan(5);
  for (const args of commands) expect([args, (await it.cli(args)).code]).toEqual([args, 0]);

  await it.cli(["import", agentSample]);
  const drawn = /```text\n(.*?)```/s.exec(page)?.[1];
  expect(
    (await it.cli(["show", "slow-checkout", "--tree"], { columns: 80, env: { NO_COLOR: "1" } })).stdout,
  ).toBe(drawn);
  const input = /```json\n(.*?)```/s.exec(page)?.[1];
  expect((await it.cli(["import"], { input })).stderr).toBe(
    "Imported 1 conversation and 1 session (turnstore).\n",
  );
});
