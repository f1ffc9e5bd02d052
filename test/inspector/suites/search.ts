import { expect, test } from "vitest";
import { assistantMessage, toolCall, toolResult, userMessage } from "../../../src/client/index.js";
import { button, client, gone, intercept, link, ownServer, page, see, server, until } from "../harness.js";

const search = (query) => page.goto(`${server.url}/#/search?${query}`);
const snippets = () => page.locator(".snippet").allTextContents();
/** The highlighted text, if it is on the screen. */
const highlighted = () =>
  page.evaluate(() => {
    const [range] = CSS.highlights.get("found") ?? [];
    const top = range?.getBoundingClientRect().top;
    return top > 100 && top < innerHeight ? range.toString() : undefined;
  });

export function searchTests() {
  test("goes from the list to a word on an old fork, in a sub-agent and deep in a result", async () => {
    const aside = (text, fields) => assistantMessage(text, { sidechain: true, agentId: "scout", ...fields });
    await client.append({
      conversationId: "flights",
      messages: [
        aside("Before all: quokka"),
        userMessage("Fly me", { id: "fly" }),
        assistantMessage("From <b>Denver</b> to Houston"),
        assistantMessage([toolCall("c", "list", {})], { id: "other", parentId: "fly" }),
        toolResult("c", `${"row\n".repeat(200)}narwhal`),
        aside("Seen: wombat", { parentId: "other" }),
        ...Array.from({ length: 110 }, (_, index) => userMessage(`Filler ${index}`)),
      ],
    });
    await page.goto(`${server.url}/#/`);
    await page.getByLabel("Title or id").fill("houston denver");
    await page.keyboard.press("Enter");
    await until(snippets).toEqual(["From <b>Denver</b> to Houston"]);
    expect(await page.locator("mark").allTextContents()).toEqual(["Denver", "Houston"]);
    await page.locator(".hit").click();
    await see("This is not the active chain");
    await until(highlighted).toBe("Denver");

    for (const word of ["wombat", "narwhal", "quokka"]) {
      await page.goBack();
      await page.getByLabel("Search all messages").fill(word.slice(0, -1));
      await link(word).click();
      await until(highlighted).toBe(word);
    }
  });

  test("reads more results on scrolling, keeps them for Back, and filters", async () => {
    const messages = Array.from({ length: 70 }, (_, index) =>
      (index === 3 ? assistantMessage : userMessage)(`Gecko ${index}.`, {
        labels: index === 5 ? { "x=y": "a=b" } : {},
      }),
    );
    await client.append({ conversationId: "geckos", messages });
    await search("q=gecko&order=newest");
    await see("50+ results");
    await page.getByLabel("Results", { exact: true }).evaluate((list) => list.scrollTo(0, 2200));
    await see("70 results");
    const hit = link("Gecko 36.");
    await hit.scrollIntoViewIfNeeded();
    const { y } = await hit.boundingBox();
    await hit.click();
    await until(highlighted).toBe("Gecko");
    await page.goBack();
    await until(async () => (await hit.boundingBox()).y).toBeCloseTo(y, -1);

    await page.getByLabel("Role").selectOption("assistant");
    await until(snippets).toEqual(["Gecko 3."]);
    await page.getByLabel("To", { exact: true }).fill("2020-01-01");
    await see("No message matches");
    await page.goto(
      `${server.url}/#/c/geckos?m=${(await client.listMessages({ conversationId: "geckos" })).messages[5].id}`,
    );
    await link("x=y: a=b").click();
    await until(snippets).toEqual(["Gecko 5."]);
    await button("Filters (1)").waitFor();
  });

  test("says while the index is behind, and drops a result that is redacted", async () => {
    await client.append({ conversationId: "lagging", messages: [userMessage("Axolotl 4111", { id: "m" })] });
    // SearchMessagesResponse with nothing but index_behind.
    const behind = { contentType: "application/proto", body: Buffer.of(0x18, 1) };
    const catchUp = await intercept("SearchMessages*", (route) => route.fulfill(behind));
    await search("q=axolotl");
    await see("The search index is catching up");
    await catchUp();
    await see("4111");
    await gone("catching up");
    await client.redactMessage({ conversationId: "lagging", messageId: "m" });
    await see("No message matches");
  });

  test("says when search is off", async () => {
    const { url } = await ownServer({ search: "off" });
    await page.goto(`${url}/#/search`);
    await see("Search is off on this server");
    await see("restart the server without --search off");
  });
}
