import { spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { MessageStatus } from "../../src/client/node.js";
import { freshId, until, useServer } from "../client/support.js";
import { lines } from "../formats/streams/samples.js";
import { sseOf } from "../formats/streams/support.js";
import { chromiumPath, launchBrowser } from "../inspector/browser.js";
import { needs } from "../support/needs.js";
import { projectRoot } from "../support/process.js";
import { mockProvider } from "../support/providers.js";

const shared = useServer();
const read = (file) => readFileSync(join(projectRoot, file), "utf8");
const blocks = (language) =>
  [...read("docs/tutorial.md").matchAll(new RegExp(`^\`\`\`${language}\n(.*?)^\`\`\``, "gms"))].map(
    ([, code]) => code,
  );
const [startTurnstore, startMock, startReal] = blocks("sh");
const backendFile = /^npx tsx (\S+)$/m.exec(startMock)[1];

/** Starts the backend of the project in `cwd` on a free port, and gives its address. */
async function startBackend(cwd = projectRoot, settings = {}) {
  const env = {
    ...process.env,
    TURNSTORE_URL: shared.server.url,
    TURNSTORE_TOKEN: "",
    PORT: "0",
    ...settings,
  };
  const args = ["--import", import.meta.resolve("tsx"), backendFile];
  const child = spawn(process.execPath, args, { cwd, env, stdio: ["ignore", "pipe", "inherit"] });
  onTestFinished(() => child.kill("SIGKILL"));
  const [line] = await once(child.stdout, "data");
  return /http\S+/.exec(line)[0];
}

test("the tutorial prints the example's own code", () => {
  const unindented = (code) => code.replace(/^ +/gm, "");
  expect(startTurnstore).toBe("npm start\n");
  expect(startReal).toContain(startMock);
  expect([blocks("ts").length, blocks("js").length]).toEqual([3, 1]);
  for (const code of blocks("ts")) expect(read(backendFile)).toContain(code);
  expect(unindented(read("examples/web-chat/index.html"))).toContain(unindented(blocks("js")[0]));
});

test.skipIf(!needs("chromium", chromiumPath))(
  "a reply survives a reload, and stops from a tab on another backend",
  async () => {
    const [browser, one, other] = await Promise.all([launchBrowser(), startBackend(), startBackend()]);
    onTestFinished(() => browser.close());
    const [tab, secondTab] = await Promise.all([browser.newPage(), browser.newPage()]);
    await tab.goto(one);
    const { search, searchParams } = new URL(tab.url());
    await secondTab.goto(other + search);

    await tab.getByLabel("Message").fill("<b>Hi</b> 🙂");
    await tab.getByRole("button", { name: "Send" }).click();
    await tab.getByText("You said: <b>Hi</b> 🙂").waitFor();
    await tab.reload();
    const reloaded = await tab.locator(".ASSISTANT.STREAMING").textContent();
    await until(async () => (await tab.locator(".ASSISTANT").textContent()).length > reloaded.length);

    await secondTab.getByRole("button", { name: "Stop" }).click();
    const [, stored] = await until(async () => {
      const { status } = await shared.head(searchParams.get("chat"));
      return status === MessageStatus.CANCELLED && shared.texts(searchParams.get("chat"));
    });
    for (const page of [tab, secondTab]) {
      expect(await page.locator(".CANCELLED").textContent()).toBe(stored);
      expect(await page.getByRole("alert").textContent()).toBe("");
    }
  },
);

test("with the printed change, a copy in another project calls a real API", async () => {
  const project = mkdtempSync(join(tmpdir(), "turnstore-tutorial-"));
  onTestFinished(() => rmSync(project, { recursive: true }));
  for (const path of ["examples/web-chat", "examples/model.ts"])
    cpSync(join(projectRoot, path), join(project, path), { recursive: true });
  mkdirSync(join(project, "node_modules"));
  symlinkSync(projectRoot, join(project, "node_modules/turnstore"));
  writeFileSync(join(project, "package.json"), '{"type":"module"}');
  const [, before, after] = /^-(.*)\n\+(.*)/.exec(blocks("diff")[0]);
  writeFileSync(join(project, backendFile), read(backendFile).replace(before, after));

  const hello = sseOf(lines([{ choices: [{ delta: { content: "Hello!" }, finish_reason: "stop" }] }]));
  const answers = [
    (response) => response.setHeader("content-type", "text/event-stream").end(hello),
    (response) => response.writeHead(401).end("Wrong key"),
    () => {},
  ];
  const model = await mockProvider((response) => answers.shift()(response));
  const printed = Object.fromEntries([...startReal.matchAll(/(\w+)=(\S+)/g)].map((match) => match.slice(1)));
  const url = await startBackend(project, { ...printed, OPENAI_BASE_URL: model.url });
  const id = freshId();
  const post = (path, body, headers) => fetch(`${url}/${path}?chat=${id}`, { method: "POST", body, headers });

  expect((await post("send", "Spam", { origin: "http://other.example" })).status).toBe(403);
  expect((await post("send", "Hi")).status).toBe(200);
  expect(model.requests[0].body).toMatchObject({ model: "gpt-5", messages: [{ content: "Hi" }] });
  expect(await shared.texts(id)).toEqual(["Hi", "Hello!"]);

  expect(await (await post("send", "Refused")).text()).toContain("Wrong key");

  // Stop also ends a call whose model has yet to send anything.
  const silent = post("send", "Think hard");
  await until(() => model.requests.length === 3);
  await post("stop");
  expect((await silent).status).toBe(200);
  await until(() => model.requests[2].closed);
});
