import { expect, onTestFinished, test } from "vitest";
import {
  assistantMessage,
  attachmentPart,
  textOf,
  toolCall,
  toolResult,
  userMessage,
} from "../../../src/client/index.js";
import { button, client, gone, link, message, open, page, pixel, see, server, until } from "../harness.js";

const stored = async (conversationId, messageId) =>
  (await client.getMessage({ conversationId, messageId })).message;
const field = (label) => page.getByRole("dialog").getByLabel(label, { exact: true });

export function editingTests() {
  test("labels, edits and redacts, and a second tab shows each at once", async () => {
    const conversationId = "revised";
    const file = attachmentPart(await client.upload(pixel, { filename: "card.png" }));
    await client.append({
      conversationId,
      messages: [
        userMessage(["Card 4111\r\nThanks", file], { id: "card", labels: { stale: "1" } }),
        assistantMessage(["Teh answer", toolCall("c", "lookup", {})], { id: "answer" }),
        toolResult("c", "PIN 1234", { id: "pin" }),
      ],
    });
    const other = await page.context().newPage();
    onTestFinished(() => other.close());
    await Promise.all([open(conversationId), other.goto(`${server.url}/#/c/${conversationId}`)]);
    await page.bringToFront();

    await button("Label", message("Card")).click();
    await page.keyboard.type("rating");
    await field("Value").nth(1).fill("<b>down</b>");
    await button("Remove stale").click();
    // Someone else's label, given meanwhile, stays.
    await client.conversation(conversationId).updateMessage("card", { labels: { stale: "1", flag: "pii" } });
    await button("Save labels").click();
    await until(() => other.getByLabel("Labels").locator("li").allTextContents()).toEqual([
      "flag: pii",
      "rating: <b>down</b>",
    ]);

    await button("Edit", message("Teh")).click();
    await field("Text").fill("The answer");
    await field("Arguments of lookup").fill('{"edited":true}');
    await button("Save changes").click();
    await see("The answer", other);
    await see('"edited"', other);

    await button("Redact", message("Card")).click();
    // Enter alone does not confirm.
    await page.keyboard.press("Enter");
    await gone("This cannot be undone");
    expect((await stored(conversationId, "card")).redacted).toBe(false);
    await button("Redact", message("Card")).click();
    await field("Remove only a part").check();
    await button("Redact for good").click();
    await see("Nothing has been changed yet");
    await field("Text").fill("Card [removed]\nThanks");
    await field("Remove [card.png]").check();
    await button("Redact for good").click();
    await see("Card [removed]", other);
    await gone(/4111|card\.png/, other);
    expect(textOf(await stored(conversationId, "card"))).toBe("Card [removed]\r\nThanks");

    await button("Redact", page.getByLabel("Tool result")).click();
    await button("Redact for good").click();
    await see("redacted", other.getByLabel("Tool result"));
    await gone("1234", other);
  });

  test("never brings back what was redacted meanwhile, by an edit or in the list", async () => {
    const conversationId = "raced";
    await client.append({
      conversationId,
      create: { userId: "racer" },
      messages: [userMessage("Secrte 4111", { id: "m" }), assistantMessage("Noted")],
    });
    await page.goto(`${server.url}/#/?user=racer`);
    await link("Secrte 4111").click();
    await button("Edit").click();
    await field("Text").fill("Secret 4111");
    await client.conversation(conversationId).redactMessage("m", "Gone");
    await button("Save changes").click();
    await see("Someone else has changed this message");
    expect(textOf(await stored(conversationId, "m"))).toBe("Gone");
    await page.goBack();
    await see("Gone", page.locator("a.listed"));
  });

  test("does not redact a result's neighbours unasked", async () => {
    const calls = assistantMessage([toolCall("a", "search"), toolCall("b", "lookup")]);
    const parts = [toolResult("a", "Harmless"), toolResult("b", "PIN 1234")].flatMap(({ parts }) => parts);
    await client.append({ conversationId: "parallel", messages: [calls, userMessage(parts)] });
    await open("parallel");
    await button("Redact", page.getByLabel("Tool result").last()).click();
    await see("This message holds 2 tool results");
    expect(await field("Remove only a part").isChecked()).toBe(true);
    await field("Remove Result").last().check();
    await button("Redact for good").click();
    await gone("1234");
    await see("Harmless", page.getByLabel("Tool result"));
  });

  test("keeps a label's line breaks, and the spaces around a key that was not typed", async () => {
    const labels = { " padded ": "1", comment: "Wrong.\nTry again" };
    await client.append({
      conversationId: "remarks",
      messages: [userMessage("Remarked", { id: "m", labels })],
    });
    await open("remarks");
    await button("Label", message("Remarked")).click();
    await field("Value").nth(1).press("Control+End");
    await page.keyboard.type("!");
    await button("Save labels").click();
    await gone("Save labels");
    expect((await stored("remarks", "m")).labels).toEqual({ ...labels, comment: "Wrong.\nTry again!" });
  });

  test("does not change or remove a label that someone else changed meanwhile", async () => {
    const conversationId = "rated";
    await client.append({
      conversationId,
      messages: [userMessage("Rated", { id: "m", labels: { score: "1" } })],
    });
    await open(conversationId);
    await button("Label", message("Rated")).click();
    await client.conversation(conversationId).updateMessage("m", { labels: { score: "5" } });
    await field("Value").first().fill("2");
    await button("Save labels").click();
    await see("Someone else has changed the label “score”");
    await field("Value").first().fill("3");
    await gone("Someone else");
    await button("Remove score").click();
    await button("Save labels").click();
    await see("Someone else has changed the label “score”");
    expect((await stored(conversationId, "m")).labels).toEqual({ score: "5" });
    await button("Cancel").click();
  });
}
