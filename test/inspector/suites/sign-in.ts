import { expect, test } from "vitest";
import { assistantMessage, createTurnstore, KeyRole, userMessage } from "../../../src/client/index.js";
import { button, link, ownServer, page, see, until } from "../harness.js";

async function guardedServer() {
  const operatorToken = "t".repeat(32);
  const { url } = await ownServer({ operatorToken });
  const operator = createTurnstore({ url, token: operatorToken });
  await operator.append({
    conversationId: "ada-diary",
    create: { userId: "ada" },
    messages: [
      userMessage("Dear diary", { id: "dear" }),
      assistantMessage("Old", { id: "old" }),
      assistantMessage("New", { parentId: "dear" }),
    ],
  });
  return { url, operator };
}

async function signIn(token) {
  await page.getByLabel("Token").fill(token);
  await Promise.all([page.waitForEvent("load"), button("Sign in").click()]);
}

export function signInTests() {
  test.each(["signs out", "has their key revoked"])("keeps nothing of a user who %s", async (how) => {
    const { url, operator } = await guardedServer();
    const first = await operator.admin.createKey({ role: KeyRole.WRITE });
    const second = await operator.admin.createKey({ role: KeyRole.WRITE, tenant: "other" });
    await page.goto(`${url}/#/?user=ada&find=diary`);
    await signIn(first.token);
    await link("Search all messages").click();
    await link("Dear diary").click();
    await see("New");
    if (how === "signs out") await button("Sign out").click();
    else await operator.admin.revokeKey({ keyId: first.key.id });
    await signIn(second.token);

    await see("No conversations yet");
    expect(page.url()).toBe(`${url}/#/`);
    expect(await page.content()).not.toMatch(/\bada\b|diary/);
    for (let step = 0; step < 2; step++) {
      await page.goBack();
      await until(() => page.url()).toBe(`${url}/#/`);
      await see("No conversations yet");
      expect(await page.content()).not.toMatch(/\bada\b|diary/);
    }
  });

  test("offers writes to a write key, and none to a read key", async () => {
    const { url, operator } = await guardedServer();
    await operator.documents({ conversationId: "ada-diary" }).put("secret", "1");
    await operator.startRun({ conversationId: "ada-diary" });
    const writes = page.getByRole("button", {
      name: /^(Delete|Stop run|Make active|Branch from here|Label|Edit|Redact)$/,
    });
    for (const [role, count] of [
      [KeyRole.WRITE, 11],
      [KeyRole.READ, 0],
    ]) {
      await page.goto(`${url}/#/c/ada-diary?m=old`);
      const checked = page.waitForResponse("**/CancelRun");
      await signIn((await operator.admin.createKey({ role })).token);
      await checked;
      await see("This is not the active chain");
      await until(() => writes.count()).toBe(count);
      await link("Documents").click();
      await page.getByText("secret").click();
      await button("Download").waitFor();
      expect(await button("Delete document").count()).toBe(Math.min(count, 1));
      await Promise.all([page.waitForEvent("load"), button("Sign out").click()]);
    }
    expect((await operator.getConversation({ conversationId: "ada-diary" })).conversation.run).toBeDefined();
  });
}
