import { readFile } from "node:fs/promises";
import { expect, test } from "vitest";
import { assistantMessage, attachmentPart, createTurnstore, userMessage } from "../../../src/client/index.js";
import { button, inView, ownServer, page, pixel, recordRequests, see, until } from "../harness.js";

/** A valid image of a size that is stored as an attachment. */
const largeImage = (fill) => Buffer.concat([pixel, Buffer.alloc(70_000, fill)]);
const media = (source) => ({ kind: { case: "media", value: { mediaType: "image/png", source } } });
const loadedImages = () =>
  page.locator("main img").evaluateAll((images) => images.filter((image) => image.naturalWidth).length);

export function attachmentTests() {
  test("loads each kind of attachment only when it is seen, whatever the server's public address", async () => {
    const { url } = await ownServer({ publicUrl: "http://127.0.0.1:1/elsewhere" });
    const client = createTurnstore({ url });
    const upload = await client.upload(pixel, { mediaType: "image/png", filename: "<i>.png" });
    const report = await client.upload(Buffer.from("<script>1</script>"), {
      mediaType: "text/html",
      filename: "report.html",
    });
    const generated = {
      json: JSON.stringify({ type: "image_generation_call", result: largeImage(3).toString("base64") }),
    };
    await client.append({
      conversationId: "files",
      messages: [
        userMessage([
          attachmentPart(upload),
          media({ case: "data", value: new Uint8Array(largeImage(1)) }),
          media({ case: "url", value: `data:image/png;base64,${largeImage(2).toString("base64")}` }),
          { kind: { case: "opaque", value: generated } },
          attachmentPart(report),
        ]),
        assistantMessage(`${"Line\n\n".repeat(60)}The end`),
      ],
    });
    const requests = recordRequests();
    const chain = page.waitForResponse("**/GetChain*");
    await page.goto(`${url}/#/c/files`);
    expect((await (await chain).body()).length).toBeLessThan(5000);
    await until(() => inView(page.getByText("The end"))).toBe(true);
    await see(/^Live$/);
    // Its row is drawn, above the screen.
    await see("<i>.png");
    expect(requests.filter((url) => /attachment/i.test(url))).toEqual([]);

    await page.keyboard.press("g");
    await until(loadedImages).toBe(4);
    expect(requests.join()).not.toContain(`/attachments/${report.id}`);
    const [download] = await Promise.all([
      page.waitForEvent("download"),
      button("Download", page.locator(".attachment").filter({ hasText: "report.html" })).click(),
    ]);
    expect(download.suggestedFilename()).toBe("report.html");
    expect(await readFile(await download.path(), "utf8")).toBe("<script>1</script>");
  });
}
