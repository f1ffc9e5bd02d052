import { describe, expect, onTestFinished, test } from "vitest";
import { ErrorReason, textOf, userMessage } from "../../src/client/node.js";
import { metric } from "../server/support.js";
import { hasRelease, importReleased } from "../support/release.js";
import { failure, freshId, useServer, ways } from "./support.js";

const shared = useServer();
const say = (client, conversationId, text) =>
  client.append({ conversationId, messages: [userMessage(text)] });
const texts = async (client, conversationId) =>
  (await client.getChain({ conversationId })).messages.map(textOf);
const callsOf = async (rpc) =>
  (await metric(
    shared.server,
    `rpcs_total{service="turnstore.v1.ConversationService",method="${rpc}",code="ok"}`,
  )) || 0;

/** Conversations that each hold their own id, and that the client has read once. */
async function cached(client, count) {
  const ids = Array.from({ length: count }, freshId);
  await Promise.all(ids.map((id) => say(client, id, id).then(() => texts(client, id))));
  return ids;
}

describe.each(ways)("BatchGetChains over %s", (_, create, port) => {
  const connect = () => shared.connect({ url: shared.server[port], cacheBytes: 0 }, create);

  test("answers each read in order, as GetChain does, and each fails alone", async () => {
    const client = connect();
    const [short, long] = [freshId(), freshId()];
    await Promise.all([say(client, short, "a"), say(client, long, "a".repeat(70_000))]);
    const requests = [long, short, "missing", ""].map((conversationId) => ({ conversationId }));
    const results = (await client.batchGetChains({ requests })).results.map(({ result }) => result.value);
    expect(results[1]).toEqual(await client.getChain(requests[1]));
    expect(results.map(({ detail }) => detail && [ErrorReason[detail.reason], detail.field])).toEqual([
      ["LIMIT_EXCEEDED", "requests[0]"],
      undefined,
      ["CONVERSATION_NOT_FOUND", "conversation_id"],
      ["INVALID_ARGUMENT", "conversation_id"],
    ]);
  });

  test("refuses too many reads", async () => {
    const requests = Array(33).fill({ conversationId: "c" });
    expect(await failure(connect().batchGetChains({ requests }))).toMatchObject({
      reason: ErrorReason.LIMIT_EXCEEDED,
      detail: { field: "requests" },
    });
  });
});

describe("cached chains that are read together", () => {
  test("share calls, and each gets its own messages", async () => {
    const client = shared.connect();
    const ids = await cached(client, 40);
    await Promise.all(ids.map((id) => say(shared.direct, id, `after ${id}`)));
    const before = [await callsOf("GetChain"), await callsOf("BatchGetChains")];
    expect(await Promise.all(ids.map((id) => texts(client, id)))).toEqual(
      ids.map((id) => [id, `after ${id}`]),
    );
    expect([await callsOf("GetChain"), await callsOf("BatchGetChains")]).toEqual([before[0], before[1] + 2]);
  });

  test("get a long page and an error as a lone read does, even while the client closes", async () => {
    const client = shared.connect();
    const [plain, long, deleted] = await cached(client, 3);
    await say(shared.direct, long, "a".repeat(70_000));
    await shared.direct.deleteConversation({ conversationId: deleted });
    const reads = Promise.all([texts(client, plain), texts(client, long), failure(texts(client, deleted))]);
    await client.close();
    expect(await reads).toMatchObject([
      [plain],
      [long, "a".repeat(70_000)],
      { reason: ErrorReason.CONVERSATION_NOT_FOUND },
    ]);
  });

  test.skipIf(!hasRelease())("are read from a server of the first release", async () => {
    const server = await (await importReleased("src/testing/index.ts")).startTestServer();
    onTestFinished(() => server.close());
    const client = shared.connect({ url: server.grpcUrl });
    const ids = await cached(client, 3);
    for (const _ of ["finds that it has no batches", "sends none"])
      expect(await Promise.all(ids.map((id) => texts(client, id)))).toEqual(ids.map((id) => [id]));
  });
});
