import { expect, test } from "vitest";
import { assistantMessage, durationFromMs, userMessage } from "../../../src/client/index.js";
import { client, open, page, see, server, until } from "../harness.js";

const costing = (dollars, fields = {}) =>
  assistantMessage("Done", { usage: { costNanoUsd: BigInt(dollars * 1e9) }, ...fields });

async function expectLegend(turn, chart, entries) {
  await page.getByLabel("Turn", { exact: true }).fill(String(turn - 1));
  const legend = page
    .getByRole("figure")
    .filter({ hasText: `${chart} per turn` })
    .locator(".legend > span");
  await until(() => legend.allTextContents()).toEqual(entries);
}
const totals = () => page.getByRole("row").last().getByRole("cell").allTextContents();

export function usageTests() {
  test("charges each sub-agent call to its own turn, and shows all that was spent", async () => {
    const helper = { sidechain: true, agentId: "helper" };
    await client.append({
      conversationId: "charged",
      messages: [
        costing(0.25, { sidechain: true, agentId: "early" }),
        userMessage("One"),
        costing(0.02, helper),
        assistantMessage("First"),
        userMessage("Two", { id: "two" }),
        costing(2, helper),
        costing(0.5),
        assistantMessage("Second", { parentId: "two" }),
      ],
    });
    await open("charged", { view: "usage" });
    await expectLegend(1, "Cost", ["Recorded $0.27", "Alternatives –"]);
    await expectLegend(2, "Cost", ["Recorded $2.00", "Alternatives $0.50"]);
    expect(await totals()).toContain("$2.77");
    await client.replaceMessages({ conversationId: "charged", messages: [userMessage("Anew")], erase: true });
    await see("The charts leave out 4 responses");
  });

  test("gives long times in full, and calls what was not recorded unknown", async () => {
    const usage = { inputTokens: 5n, timeToLastToken: durationFromMs(89_000) };
    await client.append({
      conversationId: "untimed",
      messages: [userMessage("Hi"), assistantMessage("Hello", { usage })],
    });
    await open("untimed", { view: "usage" });
    await expectLegend(1, "Latency", [
      "To first token unknown",
      "Writing unknown",
      "Whole response 1 min 29 s",
    ]);
    expect((await totals()).slice(-3)).toEqual(["unknown", "unknown", "1 min 29 s"]);
  });

  test("counts estimates, and tells them from recorded costs", async () => {
    const estimated = assistantMessage("Done", { usage: { estimatedCostNanoUsd: 500_000_000n } });
    await client.append({
      conversationId: "guessed",
      messages: [userMessage("One"), costing(1), userMessage("Two"), estimated],
    });
    await open("guessed", { view: "usage" });
    await expectLegend(2, "Cost", ["Recorded –", "Estimated $0.50"]);
    expect(await totals()).toContain("~$1.50");
  });

  test("marks what a branch inherited, so that its bars agree with its totals", async () => {
    const messages = [userMessage("One"), costing(1), userMessage("Two"), costing(2)];
    await client.append({ conversationId: "trunk", messages });
    await client.branch({ conversationId: "trunk", newConversationId: "twig" });
    await open("twig", { view: "usage" });
    await expectLegend(1, "Cost", ["Recorded –", "Inherited $1.00"]);
    await see("inherited", page.locator(".bar-picker"));
    await client.append({ conversationId: "twig", messages: [costing(4), userMessage("Three"), costing(8)] });
    await see("$12.00", page.getByRole("table"));
    await expectLegend(2, "Cost", ["Recorded $4.00", "Inherited $2.00"]);
    await expectLegend(3, "Cost", ["Recorded $8.00", "Inherited –"]);
    expect(await page.locator(".bar-picker .badge").count()).toBe(0);
  });

  test("says that the charts leave out usage which no message has", async () => {
    await client.append({ conversationId: "aside", messages: [userMessage("One"), costing(1)] });
    await client.conversation("aside").recordUsage({ costNanoUsd: 2_000_000_000n });
    await open("aside", { view: "usage" });
    await see("$3.00", page.getByRole("table"));
    await see("The charts leave out 1 response recorded without a message, or");
  });

  test("does not call a cost of zero unknown, in a conversation or in spend", async () => {
    const free = assistantMessage("Done", { usage: { inputTokens: 5n, estimatedCostNanoUsd: 0n } });
    const messages = [userMessage("One"), free];
    await client.append({ conversationId: "free", create: { userId: "thrifty" }, messages });
    await open("free", { view: "usage" });
    await expectLegend(1, "Cost", ["Recorded –", "Estimated $0"]);
    await see("Unknown: none was recorded", page.getByRole("figure").filter({ hasText: "Latency" }));
    await page.goto(`${server.url}/#/spend?user=thrifty`);
    await see("Estimated $0", page.getByRole("figure").filter({ hasText: "Cost per day" }));
  });
}
