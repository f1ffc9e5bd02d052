import { expect, onTestFinished, test } from "vitest";
import { createTurnstore, Format, userMessage } from "../../src/client/node.js";
import { startTestServer } from "../../src/testing/index.js";
import { createFolder } from "../support/stores.js";

const request = { conversationId: "c", format: Format.ANTHROPIC, maxTokens: 300, cacheBreakpoints: true };
const said = (index) => userMessage(`Message ${index}: ${"é😀 ".repeat(5)}`);

async function start(options = {}) {
  const server = await startTestServer(options);
  const plain = createTurnstore({ url: server.grpcUrl, cacheBytes: 0 });
  onTestFinished(() => plain.close().then(server.close));
  const append = (...indexes) => plain.append({ conversationId: "c", messages: indexes.map(said) });
  return { ...server, plain, append };
}

test("the client's contexts equal whole ones while the window slides and messages change", async () => {
  const { client, plain, append } = await start();
  for (let index = 0; index < 30; index++) {
    const { headId: messageId } = await append(index);
    await client.getContext(request);
    if (index % 7 === 3) await plain.redactMessage({ conversationId: "c", messageId, parts: said(-1).parts });
    const whole = await plain.getContext(request);
    expect(await Promise.all([client.getContext(request), client.getContext(request)])).toEqual([
      whole,
      whole,
    ]);
  }
  expect((await client.getContext(request)).json).not.toContain("Message 24");
});

test("only what is new is sent, once for each id, and only for the id's own conversation", async () => {
  const { client, append } = await start();
  const sent = async (previousContextId, conversationId = "c") => {
    const asked = { conversationId, format: Format.OPENAI_CHAT, previousContextId };
    const { pieces, contextId, json } = await client.getContext(asked);
    expect(json).toBe("");
    return { contextId, messages: pieces.flatMap(({ json }) => json.match(/Message \d/g) ?? []) };
  };
  await append(1, 2);
  await client.branch({ conversationId: "c", newConversationId: "other" });
  const first = await sent("");
  expect(first.messages).toEqual(["Message 1", "Message 2"]);
  expect((await sent(first.contextId, "other")).messages).toHaveLength(2);
  await append(3);
  expect((await sent(first.contextId)).messages).toEqual(["Message 3"]);
  expect((await sent(first.contextId)).messages).toHaveLength(3);
});

test("a replica that did not give the id, or has no room to keep it, sends every piece", async () => {
  const store = await createFolder();
  onTestFinished(store.destroy);
  const [one, other] = [
    await start({ store: store.url }),
    await start({ store: store.url, cacheBytes: 1024 }),
  ];
  await one.append(1, 2, 3);
  const { json } = await one.plain.getContext(request);
  let previousContextId = "";
  for (const { plain } of [one, other, other]) {
    const { pieces, contextId } = await plain.getContext({ ...request, previousContextId });
    expect(pieces.map((piece) => piece.json).join("")).toBe(json);
    previousContextId = contextId;
  }
});
