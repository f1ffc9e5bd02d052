import { expect, test } from "vitest";
import { assistantMessage, toolCall, toolResult, userMessage } from "../../../src/client/index.js";
import {
  button,
  client,
  inView,
  link,
  message,
  open,
  page,
  see,
  server,
  until,
  usePhone,
} from "../harness.js";

const call = (id, fields = {}) => assistantMessage([toolCall(id, "lookup", {})], fields);
const lines = (length) => Array.from({ length }, (_, index) => userMessage(`Line ${index}.`));
const scrollTop = () => page.locator("[data-scroller]").evaluate((list) => list.scrollTop);

export function transcriptTests() {
  test("keeps two runs of one sub-agent apart, by their links", async () => {
    const helper = (id, parentId) => ({ id, parentId, sidechain: true, agentId: "helper" });
    await client.append({
      conversationId: "twins",
      messages: [
        userMessage("Compare", { id: "ask" }),
        assistantMessage(["Oslo?", toolCall("call_1", "weather", {})], helper("a1", "ask")),
        assistantMessage(["Rome?", toolCall("call_1", "weather", {})], helper("b1", "ask")),
        { ...toolResult("call_1", "snow"), ...helper("a2", "a1") },
        { ...toolResult("call_1", "sun"), ...helper("b2", "b1") },
      ],
    });
    await open("twins");
    const runs = page.getByText("Sub-agent");
    await until(() => runs.count()).toBe(2);
    for (const run of await runs.all()) await run.click();
    await see("snow", message("Oslo?"));
    await see("sun", message("Rome?"));
  });

  test("shows a sub-agent's call in its turn, and offers it in Context, however old its sidechain", async () => {
    const aside = (text, agentId) => assistantMessage(text, { sidechain: true, agentId });
    const start = [userMessage("Start"), aside("Early work", "veteran"), ...lines(120)];
    await client.append({
      conversationId: "recalled",
      messages: [...start, aside("Late work", "veteran"), userMessage("End")],
    });
    await open("recalled");
    await see("Late work", message("Line 119."));

    await client.append({ conversationId: "retired", messages: start });
    await open("retired", { view: "context" });
    await page.getByLabel(/^For(?!mat)/).selectOption("veteran");
    await see("Early work");
  });

  test("stays on the message being read when older tool steps load", async () => {
    const step = (index) => [
      userMessage(`Step ${index}.`),
      call(`c${index}`),
      toolResult(`c${index}`, "ok", { id: `r${index}` }),
    ];
    await client.append({
      conversationId: "steps",
      messages: Array.from({ length: 100 }, (_, index) => step(index)).flat(),
    });
    await open("steps");
    await see("Step 99.");
    await page.getByLabel("Transcript").evaluate((list) => list.scrollTo(0, 0));
    await page.locator('[aria-setsize="200"]').first().waitFor();
    await until(() => inView(page.getByText("Step 67."))).toBe(true);

    // The newest page begins with this result.
    await open("steps", { message: "r66" });
    await page.reload();
    await until(() => inView(page.locator("section[aria-current]"))).toBe(true);
  });

  test("drops no characters as Markdown, and has a plain-text switch", async () => {
    const text = String.raw`5~10 days or 20~30 days, ~5 or 6~, 2*3*4, __init__.py, \\server\share`;
    const styled = "**bold** *slanted* ~~struck~~";
    const messages = [userMessage([text, styled]), assistantMessage([text, styled])];
    await client.append({ conversationId: "symbols", messages });
    await open("symbols");
    const shown = () => page.locator(".markdown").allTextContents();
    await until(shown).toEqual([text, styled, text, "bold slanted struck"]);
    await button("Plain text").click();
    await until(shown).toEqual([text, styled, text, styled]);
    await page.reload();
    await until(shown).toEqual([text, styled, text, styled]);
    await page.keyboard.press("p");
    await see("struck", page.locator("del"));
  });

  test("marks the calls of a stopped run as cancelled, also after a reload", async () => {
    const conversationId = "stopped";
    await client.append({ conversationId, messages: [userMessage("Earlier"), call("forgotten")] });
    const { run } = await client.startRun({ conversationId });
    const calls = assistantMessage([toolCall("quick", "lookup", {}), toolCall("slow", "lookup", {})]);
    await client.append({
      conversationId,
      runId: run.id,
      messages: [userMessage("Go"), calls, toolResult("quick", "ok")],
    });
    await open(conversationId);
    const badges = () => page.getByLabel("Tool call").locator(".badge").allTextContents();
    await until(badges).toEqual(["open", "open"]);
    await button("Stop run").click();
    await until(badges).toEqual(["open", "cancelled"]);
    await page.reload();
    await until(badges).toEqual(["open", "cancelled"]);
  });

  test("leaves a long reply open when it ends", async () => {
    const reply = await client.startReply({ conversationId: "essay" });
    reply.text(`${"word ".repeat(7400)}\n\nThe last line.`);
    await open("essay");
    await see("The last line.");
    await reply.finish();
    await page.locator('article[aria-busy="false"]').waitFor();
    expect(await message("word").innerText()).toContain("The last line.");
  });

  test("copies a link to a message", async () => {
    await client.append({ conversationId: "linked", messages: [userMessage("Share me", { id: "it" })] });
    await open("linked");
    await see("Share me");
    await link("Link to this message").click();
    await until(() => page.evaluate(() => navigator.clipboard.readText())).toBe(
      `${server.url}/#/c/linked?m=it`,
    );
  });

  test("scrolls by Page Up and Page Down without a click first", async () => {
    await client.append({ conversationId: "paged", messages: lines(80) });
    await open("paged");
    await until(() => inView(page.getByText("Line 79."))).toBe(true);
    // The list keeps scrolling to its end for a few frames, while it measures its rows.
    await page.evaluate(async () => {
      for (let frame = 0; frame < 20; frame++) await new Promise(requestAnimationFrame);
    });
    const end = await scrollTop();
    await page.keyboard.press("PageUp");
    await until(scrollTop).toBeLessThan(end - 500);
    await link("Context").click();
    await see('"messages"');
    await page.keyboard.press("PageDown");
    await until(scrollTop).toBeGreaterThan(500);
  });

  test("covers nothing on a phone", async () => {
    await usePhone();
    const conversationId = "a-conversation-whose-id-is-much-wider-than-a-phone-screen";
    const messages = [userMessage("Count"), call("c"), toolResult("c", "3,112 ".repeat(30), { id: "rows" })];
    await client.append({ conversationId, messages });
    await client.branch({ conversationId, newConversationId: "narrow" });
    await open("narrow");
    await see("3,112");
    const linesUnderCopy = await page
      .getByLabel("Tool result")
      .locator(".code")
      .evaluate((code) => {
        const copy = code.querySelector("button").getBoundingClientRect();
        const range = document.createRange();
        range.selectNodeContents(code.querySelector("pre"));
        const middle = copy.left + copy.width / 2;
        return [...range.getClientRects()].filter((line) => line.right > middle && line.top < copy.bottom)
          .length;
      });
    expect(linesUnderCopy).toBe(0);

    await link("Tree").click();
    const row = page.locator(".node").filter({ hasText: "3,112" });
    const [text, head, label] = await Promise.all(
      [".hint", ".badge.accent", ".badge.origin"].map((part) => row.locator(part).boundingBox()),
    );
    expect(text.width).toBeGreaterThan(40);
    expect(label.x).toBeGreaterThanOrEqual(head.x + head.width);
    expect(label.x + label.width).toBeLessThanOrEqual(360);
  });

  test("shows every result of a call that is still running, and leaves the call open", async () => {
    const interim = toolResult("c", "Compiling");
    interim.parts[0].kind.value.running = true;
    const conversationId = "interim";
    await client.append({ conversationId, messages: [assistantMessage([toolCall("c", "build")]), interim] });
    await open(conversationId);
    await see("Compiling");
    expect(await page.getByRole("article").locator(".badge").allTextContents()).toEqual(["open", "running"]);
    await client.append({ conversationId, messages: [toolResult("c", "Built")] });
    await see("Built", message("build"));
    await see("Compiling");
  });
}
