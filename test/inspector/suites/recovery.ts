import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { assistantMessage, createTurnstore, userMessage } from "../../../src/client/index.js";
import { steadyPort } from "../../support/ports.js";
import {
  button,
  client,
  gone,
  intercept,
  link,
  open,
  ownServer,
  page,
  see,
  server,
  tools,
  until,
} from "../harness.js";

const setCounter = (conversationId, value, writer = client) =>
  writer.updateState({
    conversationId,
    changes: [{ change: { case: "setVariable", value: { name: "counter", valueJson: `"tick ${value}"` } } }],
  });

/** A temporary error that the client library leaves to the page. */
const timedOut = (route) => route.fulfill({ status: 504, json: { code: "deadline_exceeded" } });

export function recoveryTests() {
  test.each([
    ["state", "GetState"],
    ["context", "GetContext"],
  ])("moves the %s on while writes outpace its reads", async (view, method) => {
    const conversationId = `busy-${view}`;
    await client.append({ conversationId, messages: [userMessage("Begin")] });
    await intercept(method, async (route) => {
      await sleep(700);
      await route.continue();
    });
    let writing = true;
    const writes = (async () => {
      for (let tick = 0; writing; tick++) {
        await setCounter(conversationId, tick);
        await client.append({ conversationId, messages: [userMessage(`tick ${tick}`)] });
        await sleep(50);
      }
    })();
    try {
      await open(conversationId, { view });
      await see(/tick \d/);
      const text = () => page.locator("pre").first().innerText();
      const first = await text();
      await until(text).not.toBe(first);
    } finally {
      writing = false;
      await writes;
    }
  });

  test.each([
    ["GetContext", "/c/flaky?view=context", '"messages"'],
    ["ListMessages", "/c/flaky?view=tree", "Active chain"],
    ["GetChain", "/c/flaky", "Still here"],
    ["ListConversations", "/?find=flaky", "flaky"],
  ])("recovers by itself from a failed %s", async (method, path, text) => {
    await client.append({ conversationId: "flaky", messages: [userMessage("Still here")] });
    await page.goto("about:blank");
    const restore = await intercept(method, timedOut);
    await page.goto(`${server.url}/#${path}`);
    await see("The server cannot be reached");
    await restore();
    await gone("The server cannot be reached");
    await see(text);
    await see(/^Live$/);
  });

  test("reads the state again after the server restarts during a read", async () => {
    const store = join(tools.folder, "restarted");
    const first = await ownServer({ store, port: await steadyPort() });
    const writer = createTurnstore({ url: first.url });
    await writer.append({ conversationId: "kept", messages: [userMessage("Hi")] });
    await setCounter("kept", 1, writer);
    const restore = await intercept("GetState", (route) => first.close().then(() => route.continue()));
    await page.goto(`${first.url}/#/c/kept?view=state`);
    await see("The server cannot be reached");
    await restore();
    await ownServer({ store, port: Number(new URL(first.url).port) });
    await see("tick 1");
    await see(/^Live$/);
    await gone("The server cannot be reached");
  });

  test("never offers one format's JSON for copying while another is chosen", async () => {
    await open("order-1042", { view: "context" });
    await see('"messages"');
    let release: () => void;
    const released = new Promise<void>((resolve) => {
      release = resolve;
    });
    await intercept("GetContext", (route) => released.then(() => route.continue()));
    await page.getByLabel("Format").selectOption("gemini");
    await gone('"messages"');
    expect(await button("Copy").count()).toBe(0);
    release();
    await button("Copy").click();
    await until(() => page.evaluate(() => navigator.clipboard.readText())).toContain('"contents"');
  });

  test("explains a refusal, and clears it when its cause has gone", async () => {
    const conversationId = "held";
    await client.append({
      conversationId,
      messages: [
        userMessage("Pick", { id: "pick" }),
        assistantMessage("Heads", { id: "heads" }),
        assistantMessage("Tails", { parentId: "pick" }),
      ],
    });
    const { run } = await client.startRun({ conversationId });
    await open(conversationId, { message: "heads" });
    await see(/^Live$/);
    await button("Make active").click();
    await see("A run is in progress", page.getByRole("alert"));
    expect(await page.getByRole("alert").innerText()).not.toContain("run_id");
    await client.endRun({ conversationId, runId: run.id });
    await gone("A run is in progress");

    await link("Context").click();
    await page.getByLabel("Most tokens").fill("1");
    await see("Raise the limit");
    await page.getByLabel("Most tokens").fill("1000");
    await see("Heads");
    expect(await page.getByRole("alert").count()).toBe(0);
  });
}
