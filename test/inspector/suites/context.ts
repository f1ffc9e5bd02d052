import { expect, test } from "vitest";
import { assistantMessage, toolCall, toolResult, userMessage } from "../../../src/client/index.js";
import { button, client, gone, open, page, see, until } from "../harness.js";

const shownJson = () => page.locator(".page > .code");

export function contextTests() {
  test("sends each option, and shows what it does", async () => {
    const conversationId = "options";
    const step = (index) => [
      userMessage(`Task ${index}.`, { id: `task-${index}` }),
      assistantMessage([toolCall(`call_${index}`, "read", {})]),
      toolResult(`call_${index}`, `Result ${index}. ${"word ".repeat(60)}`),
    ];
    const steps = Array.from({ length: 6 }, (_, index) => step(index)).flat();
    await client.append({
      conversationId,
      messages: [...steps, assistantMessage([toolCall("open", "read", {})])],
    });
    await open(conversationId, { view: "context" });
    await page.getByText("More options").click();
    await page.getByLabel("Open calls").selectOption("Refuse");
    await see("The chain ends on tool calls");
    await page.getByLabel("Open calls").selectOption("Answer with an error");
    await page.getByLabel("Tool results kept whole").fill("1");
    await see("[Old result cleared]", shownJson());
    await page.getByLabel("Most messages").fill("6");
    await page.getByLabel("Next user message").fill('And "now"?');
    await see(String.raw`And \"now\"?`, shownJson());
    await gone("Task 0.", shownJson());
    await button("Pin messages…").click();
    await page.getByLabel("First words or id").fill("task 0");
    await page.getByRole("dialog").getByRole("checkbox").check();
    await button("Close").click();
    await see("Task 0.", shownJson());

    await page.getByLabel("Provider").selectOption("OpenRouter");
    await page.getByLabel("Tokens per tool result").fill("30");
    for (const name of ["Place cache marks", "Keep signed thinking", "Convert tool definitions"]) {
      await page.getByLabel(name).check();
    }
    await see('"cache_control"', shownJson());
    await page.getByText("GetContext request").click();
    const request = async () => JSON.parse(await page.locator(".folded pre").innerText());
    expect(await request()).toMatchObject({
      target: "TARGET_OPENROUTER",
      maxToolResultTokens: 30,
      keepThinking: true,
      convertTools: true,
      pinnedMessageIds: ["task-0"],
    });
    // Only OpenAI's chat format takes a target.
    await page.getByLabel("Format").selectOption("gemini");
    await see('"contents"', shownJson());
    await until(request).not.toHaveProperty("target");

    await client.replaceMessages({ conversationId, messages: [userMessage("Anew")] });
    await see("A pinned message is not on this chain");
    await button("Unpin").click();
    await see("Anew", shownJson());
  });
}
