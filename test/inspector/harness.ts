// The browser, server and page that all the inspector's browser tests share.
import type { Page } from "playwright-core";
import { afterAll, afterEach, beforeAll, expect, onTestFinished } from "vitest";
import { createTurnstore, type Turnstore } from "../../src/client/index.js";
import { conversationLink } from "../../src/inspector/route.js";
import { type RunningServer, startServer } from "../../src/server/index.js";
import { agentSample, chatSample, cli } from "../cli/support.js";
import { startBrowser } from "./browser.js";

export const pixel = Buffer.from(
  "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==",
  "base64",
);

export let tools: Awaited<ReturnType<typeof startBrowser>>;
export let server: RunningServer;
export let client: Turnstore;
export let page: Page;
/** What the page threw, what its policy refused, and what it asked of other servers. */
const faults: string[] = [];
export const outside: string[] = [];

const serve = (options = {}) =>
  startServer({
    store: "memory:",
    port: 0,
    grpcPort: 0,
    logLevel: "silent",
    inspectorDir: tools.inspectorDir,
    ...options,
  });
export const ownServer = async (options) => {
  const own = await serve(options);
  onTestFinished(() => own.close());
  return own;
};

export const open = (id, place = {}) => page.goto(`${server.url}/${conversationLink({ id, ...place })}`);
// Polled, since Playwright's own waits soon slow down to two looks a second.
export const until = (read, message?: string) =>
  expect.poll(read, { timeout: 20_000, interval: 30, message });
export const see = (text, within = page) =>
  until(() => within.getByText(text).first().isVisible(), `see ${text}`).toBe(true);
export const gone = (text, within = page) =>
  until(() => within.getByText(text).count(), `${text} is gone`).toBe(0);
export const button = (name, within = page) => within.getByRole("button", { name, exact: true }).first();
export const link = (name) => page.getByRole("link", { name }).first();
export const message = (text) => page.getByRole("article").filter({ hasText: text }).last();
export const inView = async (locator) => {
  const box = await locator.boundingBox();
  return box.y > 0 && box.y < page.viewportSize().height;
};
export const headOf = async (conversationId) =>
  (await client.getConversation({ conversationId })).conversation.headId;

/** Handles the page's calls of one RPC at a time, until the test ends or the returned function is called. */
export async function intercept(method, handler) {
  await page.route(`**/${method}`, handler);
  // A plain `unroute` sends on the requests that a handler still holds, and the handler then throws.
  const stop = () => page.unrouteAll({ behavior: "wait" });
  onTestFinished(stop);
  return stop;
}

/** The addresses that the page requests from now until the test ends. */
export function recordRequests() {
  const urls: string[] = [];
  const record = (request) => urls.push(request.url());
  page.on("request", record);
  onTestFinished(() => void page.off("request", record));
  return urls;
}

export const cells = (table) =>
  table
    .locator("tbody tr")
    .evaluateAll((rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent)));

export async function usePhone() {
  const wide = page.viewportSize();
  onTestFinished(() => page.setViewportSize(wide));
  await page.setViewportSize({ width: 360, height: 700 });
}

export function setUpInspector() {
  beforeAll(async () => {
    tools = await startBrowser();
    server = await serve();
    client = createTurnstore({ url: server.url });
    const context = await tools.browser.newContext({
      viewport: { width: 1280, height: 900 },
      reducedMotion: "reduce",
      locale: "en-US",
      timezoneId: "Asia/Tokyo",
      permissions: ["clipboard-read", "clipboard-write"],
    });
    context.setDefaultTimeout(20_000);
    // Watched and not intercepted, which would slow every request. The browser resolves no other host.
    context.on("request", (request) => {
      if (/^https?:\/\/(?!127\.0\.0\.1:)/.test(request.url())) outside.push(request.url());
    });
    context.on("weberror", (event) => faults.push(event.error().message));
    context.on(
      "console",
      (entry) => entry.text().includes("Content Security Policy") && faults.push(entry.text()),
    );
    page = await context.newPage();
    expect(await cli(server.url, ["import", chatSample, agentSample])).toMatchObject({ code: 0 });
  });

  afterAll(async () => {
    await client?.close();
    await Promise.all([tools?.close(), server?.close()]);
  });

  afterEach(() => expect([...faults.splice(0), ...outside.splice(0)]).toEqual([]));
}
