import { expect, test } from "vitest";
import { assistantMessage, createTurnstore } from "../../../src/client/index.js";
import { cli, jsonLines } from "../../cli/support.js";
import { cells, link, ownServer, page, see, until } from "../harness.js";

const figures = async (name) =>
  (await cells(page.getByRole("table", { name }))).map((row) => row.slice(0, 5));
const tiles = () => page.locator(".figure").allTextContents();

export function spendTests() {
  test("reports by day, model and user, and tells recorded, estimated and unpriced apart", async () => {
    const { url } = await ownServer();
    const spent = (userId, createTime, model, usage) => ({
      turnstore: 1,
      conversation: { id: model, userId, createTime, updateTime: createTime },
      messages: [{ role: "ROLE_ASSISTANT", parts: [{ text: "Hi" }], createTime, model, usage }],
    });
    // The browser is in Tokyo, where a day begins at 15:00 UTC.
    const input = jsonLines(
      spent("ada", "2024-03-01T14:00:00Z", "billed", { costNanoUsd: "2000000000" }),
      spent("<b>", "2024-03-01T16:00:00Z", "guessed", { estimatedCostNanoUsd: "500000000" }),
      spent("ada", "2024-03-01T17:00:00Z", "homemade", { inputTokens: "7" }),
    );
    expect(await cli(url, ["import", "-"], { input })).toMatchObject({ code: 0 });
    await page.goto(`${url}/#/spend`);
    await see("Nothing was spent in this period");
    await link("Show all time").click();
    await until(tiles).toEqual(["~$2.50", "$2.00", "$0.50", "1"]);
    expect(await figures("By model")).toEqual([
      ["billed", "$2.00", "$2.00", "–", "–"],
      ["guessed", "~$0.50", "–", "$0.50", "–"],
      ["homemade", "unknown", "–", "–", "1"],
    ]);
    expect(await figures("By user")).toEqual([
      ["ada", "$2.00", "$2.00", "–", "1"],
      ["<b>", "~$0.50", "–", "$0.50", "–"],
    ]);
    expect(await figures("By day")).toEqual([
      ["Mar 2, 2024", "~$0.50", "–", "$0.50", "1"],
      ["Mar 1, 2024", "$2.00", "$2.00", "–", "–"],
    ]);
    await page.getByLabel("Bar").fill("0");
    await see("Recorded $2.00", page.getByRole("figure"));

    await link("Mar 2, 2024").click();
    await until(tiles).toEqual(["~$0.50", "$0", "$0.50", "1"]);
    await link("ada").click();
    await until(tiles).toEqual(["unknown", "$0", "$0", "1"]);

    await page.getByLabel("Period").selectOption("Last 7 days");
    await see("Nothing was spent in this period");
    const messages = [assistantMessage("Now", { usage: { costNanoUsd: 4_000_000_000n } })];
    await createTurnstore({ url }).append({ conversationId: "billed", messages });
    await until(tiles).toEqual(["$4.00", "$4.00", "$0", "0"]);
  });
}
