import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import {
  assistantMessage,
  createTurnstore,
  durationFromMs,
  ErrorReason,
  MessageStatus,
  systemMessage,
  toolCall,
  toolResult,
  userMessage,
} from "../../src/client/index.js";
import { cli } from "../cli/support.js";
import { needs } from "../support/needs.js";
import { steadyPort } from "../support/ports.js";
import { chromiumPath } from "./browser.js";
import {
  button,
  client,
  gone,
  headOf,
  intercept,
  inView,
  link,
  message,
  open,
  outside,
  ownServer,
  page,
  pixel,
  recordRequests,
  see,
  server,
  setUpInspector,
  tools,
  until,
  usePhone,
} from "./harness.js";
import { attachmentTests } from "./suites/attachments.js";
import { contextTests } from "./suites/context.js";
import { documentTests } from "./suites/documents.js";
import { editingTests } from "./suites/editing.js";
import { navigationTests } from "./suites/navigation.js";
import { recoveryTests } from "./suites/recovery.js";
import { searchTests } from "./suites/search.js";
import { signInTests } from "./suites/sign-in.js";
import { spendTests } from "./suites/spend.js";
import { transcriptTests } from "./suites/transcript.js";
import { usageTests } from "./suites/usage.js";

describe.skipIf(!needs("chromium", chromiumPath))("the inspector", () => {
  setUpInspector();

  test("opens imported conversations, in every view", async () => {
    await page.goto(`${server.url}/#/`);
    await see("order-1042");
    await page.getByLabel("Tag").fill("incident");
    await gone("order-1042");
    await link("Why is checkout slow?").click();

    await see("CREATE INDEX CONCURRENTLY");
    await page.keyboard.press("g");
    const step = page.getByRole("article").filter({ hasText: "delegate" });
    await see("p95_ms_after", step.getByLabel("Tool result"));
    expect(await step.getByText("Seq Scan").count()).toBe(0);
    await step.getByText("Sub-agent").click();
    await see("Seq Scan", step);
    await button("Raw JSON", step).click();
    await see('"ROLE_ASSISTANT"', step);

    await link("Tree").click();
    await see("Roll the deploy back", page.locator(".node.other"));
    await see("head", page.locator(".node.active"));
    await link("Usage").click();
    await page.getByLabel("Turn", { exact: true }).fill("0");
    // The first turn's two responses, and its sub-agent's two.
    await see("Output 410");
    await see("example-small");
    await link("State").click();
    await see("incident-report");
    await link("Context").click();
    await page.getByLabel("Format").selectOption("gemini");
    await see('"systemInstruction"');
    await page.getByLabel("Most messages").fill("4");
    await gone("Checkout has been slow");
    await page.getByRole("list", { name: "Notes" }).waitFor();
  });

  test("shows a live reply through a reload, and stops a run", async () => {
    await open("live");
    await see("No conversation has this id");
    const reply = await client.startReply({ conversationId: "live", messages: [userMessage("Count")] });
    reply.text("One, **two");
    await see("One, **two");
    await page.reload();
    await see("One, **two");
    reply.text("**, three");
    await see("two", page.locator("strong"));
    reply.text("\n\nmore".repeat(80));
    reply.text("\n\nthe end");
    await until(() => inView(page.getByText("the end"))).toBe(true);
    await reply.finish();
    await gone("Stop run");
    expect(await message("One, two, three").getByText("more").count()).toBe(80);

    const second = await client.startReply({ conversationId: "live", messages: [userMessage("Again")] });
    second.text("Half a thought");
    await see("Half a thought");
    await button("Stop run").click();
    await see("cancelled", message("Half a thought"));
    const { messages } = await client.getChain({ conversationId: "live" });
    expect(messages.at(-1).status).toBe(MessageStatus.CANCELLED);
    await expect(second.finish()).rejects.toMatchObject({ reason: ErrorReason.RUN_CANCELLED });
  });

  test("steps between alternatives, and writes only when one is made active", async () => {
    const conversationId = "forks";
    await client.append({
      conversationId,
      messages: [
        userMessage("Name a colour", { id: "ask" }),
        assistantMessage("Red", { id: "red" }),
        userMessage("Why red?", { id: "why" }),
        assistantMessage("Blue", { id: "blue", parentId: "ask" }),
      ],
    });
    await open(conversationId);
    await see("2 of 2");
    await button("Previous alternative").click();
    await see("Why red?");
    await see("This is not the active chain");
    await page.keyboard.press("l");
    await see("Blue");
    await page.keyboard.press("h");
    await see("1 of 2");
    expect(await headOf(conversationId)).toBe("blue");

    await page.reload();
    await button("Make active").click();
    await gone("This is not the active chain");
    expect(await headOf(conversationId)).toBe("why");
  });

  test("branches, follows the branch to its source, exports and deletes", async () => {
    await open("slow-checkout", { message: "m6" });
    await button("Branch from here", message("without downtime")).click();
    await page.getByLabel("New id").fill("weekend");
    await button("Create branch").click();
    await see("Another conversation already has this id", page.getByRole("alert"));
    await page.getByLabel("New id").fill(" what if/2? ");
    await gone("already has this id");
    await button("Create branch").click();
    await see("Branched here from");
    expect(await headOf("what if/2?")).toBe("m6");
    await link("slow-checkout").click();
    await see("CREATE INDEX");
    await see("without downtime", page.locator("article[aria-current]"));
    await page.goBack();
    await see("Branched here from");

    const exported = async (format) => {
      await button("Export").click();
      await page.getByLabel("Format").selectOption(format);
      const [download] = await Promise.all([page.waitForEvent("download"), button("Download").click()]);
      return readFile(await download.path(), "utf8");
    };
    expect(await exported("turnstore")).toBe((await cli(server.url, ["export", "what if/2?"])).stdout);
    expect(JSON.parse(await exported("anthropic")).system).toContain("on-call");
    await button("Close").click();

    await button("Delete").click();
    await button("Cancel").click();
    expect(await headOf("what if/2?")).toBe("m6");
    await button("Delete").click();
    await button("Delete for good").click();
    await see("order-1042");
    await expect(headOf("what if/2?")).rejects.toMatchObject({ reason: ErrorReason.CONVERSATION_NOT_FOUND });
  });

  test("shows markup as text, and loads a remote image only when asked", async () => {
    const markup = '<b onclick="go()">bold</b> <img src="https://example.com/tag.png"> &amp;';
    const script = '<script>document.title = "ran"</script>';
    const media = (source) => ({ kind: { case: "media", value: { mediaType: "image/png", source } } });
    await client.append({
      conversationId: markup,
      create: { title: script, tags: [markup] },
      messages: [
        assistantMessage([
          `Inline ${markup}\n\n${script}\n\n[run](javascript:go()) [site](https://example.com/)`,
          "![chart](https://example.com/markdown.png)",
          media({ case: "url", value: "https://example.org/part.png" }),
          media({ case: "data", value: new Uint8Array(pixel) }),
        ]),
        assistantMessage([toolCall("c1", "<i>", markup), toolCall("c2", "count", '{"id":9007199254740993}')]),
        toolResult("c1", script),
      ],
    });
    await page.goto(`${server.url}/#/`);
    await link(script).click();
    for (const text of [`Inline ${markup}`, script, "[run](javascript:go())"])
      await see(text, message("Inline"));
    await see(script, page.getByLabel("Tool result"));
    await see("open", page.getByLabel("Tool call").filter({ hasText: "9007199254740993" }));
    expect(await page.locator("main :is(script, [onclick], i)").count()).toBe(0);
    expect(await page.title()).toBe(`${script} · Turnstore`);
    expect(await link("site").getAttribute("rel")).toBe("noopener noreferrer");

    const loadedImages = () =>
      page.locator("main img").evaluateAll((images) => images.map((image) => image.naturalWidth));
    await until(loadedImages).toEqual([1]);
    expect(outside).toEqual([]);
    await intercept("part.png", (route) => route.fulfill({ body: pixel, contentType: "image/png" }));
    await button("Load from example.org").click();
    await until(loadedImages).toEqual([1, 1]);
    expect(outside.splice(0)).toEqual(["https://example.org/part.png"]);
  });

  test("reads and draws only a part of 10,000 messages", async () => {
    const usage = { inputTokens: 10n, timeToLastToken: durationFromMs(900) };
    const messages = Array.from({ length: 10_000 }, (_, index) =>
      index % 2
        ? assistantMessage(`Line ${index}.`, { usage })
        : userMessage(`Line ${index}.`, { id: `m${index}` }),
    );
    await client.append({ conversationId: "long", messages });
    // Or the first search would have to index them.
    onTestFinished(async () => void (await client.deleteConversation({ conversationId: "long" })));
    const calls = recordRequests();
    await open("long");
    await until(() => inView(page.getByText("Line 9999."))).toBe(true);
    expect(await page.getByRole("article").count()).toBeLessThan(50);

    const size = () => page.locator("[data-index]").first().getAttribute("aria-setsize");
    expect(await size()).toBe("100");
    await page.getByLabel("Transcript").evaluate((list) => list.scrollTo(0, 0));
    await until(size).toBe("600");
    expect(await inView(page.getByText("Line 9900."))).toBe(true);

    // An edit of a message that the page has not read.
    await client.append({
      conversationId: "long",
      messages: [assistantMessage("Other", { parentId: "m8000" })],
    });
    await until(size).toBe("501");
    await page.keyboard.press("G");
    await see("2 of 2", message("Other"));
    expect(calls.join()).not.toContain("ListMessages");

    await open("long", { message: "m5000" });
    await until(() => inView(page.getByText("Line 5000."))).toBe(true);
    await link("Tree").click();
    await see("4,996 more messages");
    await link("Usage").click();
    await see("Mean of turns");

    await open("long");
    await page.reload();
    await see("Other");
    await page.keyboard.press("g");
    await until(() => inView(page.getByText("Line 0."))).toBe(true);
  });

  test("opens a long prompt from its start, and not at its end", async () => {
    const prompt = systemMessage(`First rule.${"\n\nAnother rule.".repeat(200)}`);
    await client.append({ conversationId: "rules", messages: [prompt, userMessage("Hi")] });
    await open("rules");
    await page.getByText("Prompt").click();
    await until(() => page.getByLabel("Transcript").evaluate((list) => list.scrollHeight)).toBeGreaterThan(
      5000,
    );
    expect(await inView(page.getByText(/^First rule/))).toBe(true);
  });

  test("shows Markdown that is too deep or too wide as plain text", async () => {
    const texts = [
      `${"> ".repeat(1000)}deep`,
      `${"- ".repeat(9000)}deeper`,
      `${"|a".repeat(2500)}|\n${"|-".repeat(2500)}|\n${"x\n".repeat(4000)}wide`,
    ];
    await client.append({ conversationId: "heavy", messages: [assistantMessage([...texts, "**light**"])] });
    await open("heavy");
    await see("light", page.locator("strong"));
    expect((await page.locator(".markdown > p").allTextContents()).slice(0, 3)).toEqual(texts);
  });

  test("keeps the list live, and finds a conversation by its first words", async () => {
    await page.goto(`${server.url}/#/?user=newcomer`);
    await see("No conversation matches");
    const usage = { inputTokens: 1200n, costNanoUsd: 1_250_000_000n };
    const reply = await client.startReply({
      conversationId: "fresh",
      create: { userId: "newcomer", ttl: durationFromMs(7_200_000) },
      messages: [userMessage("Any news?")],
    });
    await see("running", link("fresh"));
    await reply.finish({ usage });
    for (const text of ["Any news?", "active", "1.2K", "$1.25", "in 2 h"]) await see(text, link("fresh"));
    await client.deleteConversation({ conversationId: "fresh" });
    await link("Clear the filters").click();
    await page.getByLabel("Title or id").fill("bergen");
    await gone("order-1042");
    await see("weekend");
  });

  test("follows an erased history, and a deleted conversation whose id is used again", async () => {
    const conversationId = "lives";
    await client.append({ conversationId, messages: [userMessage("A secret")] });
    await open(conversationId);
    await see("A secret");
    await client.replaceMessages({ conversationId, messages: [userMessage("Redacted")], erase: true });
    await see("Redacted");
    expect(await page.getByText("of 2").count()).toBe(0);
    await see(/^Live$/);
    await client.deleteConversation({ conversationId });
    await see("This conversation was deleted");
    await client.append({ conversationId, messages: [userMessage("Born again")] });
    await see("Born again");
    expect(await page.getByRole("article").count()).toBe(1);
  });

  test("takes a message off the page when it is redacted", async () => {
    const chat = client.conversation("redacted-here");
    const { messageIds } = await chat.append([userMessage("Card 4111"), userMessage("Thanks")]);
    await open(chat.id);
    await see("Card 4111");
    await see(/^Live$/);
    await chat.redactMessage(messageIds[0], "Card removed");
    await see("Card removed");
    await gone("Card 4111");
  });

  test("lets go of its stream in a hidden tab, and catches up", async () => {
    const setHidden = (value) =>
      page.evaluate((value) => {
        Object.defineProperty(document, "hidden", { value, configurable: true });
        document.dispatchEvent(new Event("visibilitychange", { bubbles: true }));
      }, value);
    const reply = await client.startReply({ conversationId: "tabs" });
    reply.text("Seen");
    await open("tabs");
    await see("Seen");
    await see(/^Live$/);
    await Promise.all([
      page.waitForEvent("requestfailed", (call) => call.url().endsWith("/Subscribe")),
      setHidden(true),
    ]);
    reply.text(", then unseen");
    await reply.flush();
    await setHidden(false);
    await see("Seen, then unseen");
    await reply.finish();
  });

  test("works by keyboard, in the dark, on a narrow screen", async () => {
    await usePhone();
    await page.emulateMedia({ colorScheme: "dark" });
    await page.goto(`${server.url}/#/`);
    await page.getByLabel("Title or id").waitFor();
    await page.keyboard.press("/");
    await page.keyboard.type("checkout");
    await see(/^1 of \d+$/);
    await see("slow-checkout");
    for (const key of ["Escape", "j", "Enter"]) await page.keyboard.press(key);
    await page.getByRole("article").first().waitFor();
    await page.keyboard.press("g");
    await page.keyboard.press("j");
    await see("Checkout has been slow", page.locator("article:focus"));
    await page.keyboard.press("r");
    await see('"ROLE_USER"');

    for (const [key, text] of [
      ["2", "Active chain"],
      ["3", "By model"],
      ["4", "Variables"],
      ["5", '"messages"'],
      ["$", "Last 30 days"],
    ]) {
      await page.keyboard.press(key);
      await until(() => page.locator("main").innerText()).toContain(text);
      const overflow = (boxes) => boxes.map((box) => box.scrollWidth - box.clientWidth);
      expect(await page.locator("html, .page, .virtual-list").evaluateAll(overflow)).toEqual([0, 0]);
    }
    const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
    expect(await background()).toBe("rgb(19, 22, 24)");
    await button("Light or dark").click();
    await until(background).toBe("rgb(255, 255, 255)");
    await button("Light or dark").click();
  });

  test("begins with a command that works, and says when it is reconnecting", async () => {
    const store = join(tools.folder, "store");
    const first = await ownServer({ store, port: await steadyPort() });
    await page.goto(first.url);
    const [, url, body] = /^curl (\S+).* -d '(.*)'$/s.exec(await page.locator("pre").first().innerText());
    await fetch(url, { method: "POST", headers: { "content-type": "application/json" }, body });
    await link("hello").click();
    await see("Hello", page.getByRole("article"));
    await see(/^Live$/);

    await first.close();
    await see("Reconnecting");
    await ownServer({ store, port: Number(new URL(first.url).port) });
    const writer = createTurnstore({ url: first.url });
    await writer.append({ conversationId: "hello", messages: [assistantMessage("Back again")] });
    await see("Back again");
    await see(/^Live$/);
  });

  test("asks for a token when auth is on", async () => {
    const operatorToken = "t".repeat(32);
    const guarded = await ownServer({ operatorToken });
    await page.goto(guarded.url);
    await page.getByLabel("Token").fill("wrong");
    await button("Sign in").click();
    await see("This token was not accepted");
    await page.getByLabel("Token").fill(operatorToken);
    await gone("This token was not accepted");
    await button("Sign in").click();
    await see("No conversations yet");
    await page.reload();
    await button("Sign out").click();
    await see("This server needs a token");
  });

  describe("transcript", transcriptTests);
  describe("usage", usageTests);
  describe("search", searchTests);
  describe("spend", spendTests);
  describe("attachments", attachmentTests);
  describe("editing", editingTests);
  describe("documents", documentTests);
  describe("context", contextTests);
  describe("navigation", navigationTests);
  describe("reads and errors", recoveryTests);
  describe("sign-in", signInTests);
});
