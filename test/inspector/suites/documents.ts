import { readFile } from "node:fs/promises";
import { expect, test } from "vitest";
import { userMessage } from "../../../src/client/index.js";
import { button, client, gone, open, page, recordRequests, see, until } from "../harness.js";

const keys = () => page.getByLabel("Documents").locator("summary code").allTextContents();

export function documentTests() {
  test("lists a conversation's documents live, and shows, downloads and deletes one", async () => {
    const conversationId = "checkpoints";
    await client.append({ conversationId, messages: [userMessage("Hi")] });
    await open(conversationId, { view: "documents" });
    await see("No documents");
    const documents = client.documents({ conversationId });
    const binary = Uint8Array.of(0xff, 1, 2);
    await documents.write([
      ...Array.from({ length: 110 }, (_, step) => ({ put: { key: `step/${100 + step}`, value: binary } })),
      { put: { key: "<i>notes", value: Buffer.from('{"mood":"calm"}'), metadataJson: '{"by":"ada"}' } },
    ]);
    await page.getByText("<i>notes").click();
    await see('"calm"');
    await see('"ada"');
    await documents.put("<i>notes", "Now plain");
    await see("Now plain");
    await page.getByText("Show more").click();
    await until(async () => (await keys()).length).toBe(111);

    await page.getByLabel("Key prefix").fill("step/20");
    await page.getByLabel("Order").selectOption("Last key first");
    await until(keys).toEqual(Array.from({ length: 10 }, (_, index) => `step/${209 - index}`));
    await page.getByText("step/209").click();
    await see("Binary data");
    const [download] = await Promise.all([page.waitForEvent("download"), button("Download").click()]);
    expect(new Uint8Array(await readFile(await download.path()))).toEqual(binary);
    await button("Delete document").click();
    await button("Delete for good").click();
    await gone("step/209");
    expect(await documents.get("step/209")).toBeUndefined();
  });

  test("reads a very large document only to download it", async () => {
    const conversationId = "large-document";
    await client.append({ conversationId, messages: [userMessage("Hi")] });
    const documents = client.documents({ conversationId });
    const text = "0123456789".repeat(500_000);
    await documents.put("log", text);
    const requests = recordRequests();
    await open(conversationId, { view: "documents" });
    await page.getByLabel("Documents").getByText("log").click();
    await see("Too large to show here");
    expect(requests.join()).not.toContain("GetDocuments");
    const [download] = await Promise.all([page.waitForEvent("download"), button("Download").click()]);
    expect((await readFile(await download.path(), "utf8")) === text).toBe(true);
    await documents.put("log", "Short now");
    await see("Short now");
  });
}
