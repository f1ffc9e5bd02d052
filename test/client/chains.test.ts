import { isDeepStrictEqual } from "node:util";
import { fromBinary, toBinary } from "@bufbuild/protobuf";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { copyMessage } from "../../src/client/copy.js";
import { ErrorReason, IfBusy, MessageStatus, Role, textOf, userMessage } from "../../src/client/node.js";
import { MessageSchema } from "../../src/common/api.js";
import { messagesOf } from "../support/arbitrary.js";
import { seeded } from "./proxy.js";
import { collect, failure, freshId, until, useServer } from "./support.js";

const shared = useServer();
const numbered = (count, text = "") => Array.from({ length: count }, (_, n) => userMessage(`${n}${text}`));

const objectsIn = (value) =>
  typeof value !== "object"
    ? []
    : [value, ...(ArrayBuffer.isView(value) ? [] : Object.values(value)).flatMap(objectsIn)];

test("the copy of a cached message has every field, unknown ones too, and shares no object", () => {
  fc.assert(
    fc.property(messagesOf(MessageSchema), (random) => {
      const message = fromBinary(MessageSchema, toBinary(MessageSchema, random));
      for (const each of [message, ...message.parts])
        each.$unknown = [{ no: 99, wireType: 0, data: new Uint8Array([1]) }];
      const copied = copyMessage(message);
      const originals = new Set(objectsIn(message));
      return isDeepStrictEqual(copied, message) && !objectsIn(copied).some((each) => originals.has(each));
    }),
    { seed: 1, numRuns: 100 },
  );
});

/** Each call makes one random change of a kind that moves or alters a chain. */
function randomWriter(seed, conversationId) {
  const { direct } = shared;
  const random = seeded(seed);
  const pick = (list) => list[Math.floor(random() * list.length)];
  const write = { conversationId, ifBusy: IfBusy.CANCEL };
  const some = () => numbered(pick([1, 1, 2, 7]), ` é${random()}`);
  const append = (messages) => direct.append({ ...write, messages });
  const anyId = async () =>
    pick((await direct.listMessages({ conversationId, sidechain: false })).messages)?.id;
  const extend = async (finish) => {
    const head = await shared.head(conversationId);
    if (head?.status !== MessageStatus.STREAMING)
      return append([{ role: Role.ASSISTANT, status: MessageStatus.STREAMING }]);
    const deltas = [{ change: { case: "text", value: `${random()}` } }];
    await direct.appendDelta({
      conversationId,
      messageId: head.id,
      index: head.nextDeltaIndex,
      deltas,
      finish,
    });
  };
  const changes = [
    ...Array(5).fill(() => append(some())),
    ...Array(5).fill(() => extend()),
    ...Array(2).fill(() => extend({})),
    async () => append([userMessage("edit", { parentId: await anyId() })]),
    () => append([userMessage("root", { newRoot: true })]),
    () => append([userMessage("aside", { sidechain: true, agentId: "helper" })]),
    async () => direct.setHead({ ...write, messageId: await anyId(), latestDescendant: random() < 0.5 }),
    () => direct.setHead({ ...write, messageId: "" }),
    () => direct.updateConversation({ conversationId, conversation: { title: `${random()}` } }),
    () => direct.replaceMessages({ ...write, messages: some(), erase: random() < 0.5 }),
    async () => {
      await direct.deleteConversation({ conversationId });
      await append(some());
    },
  ];
  return { pick, step: () => pick(changes)() };
}

/** A page, with the older page that its token leads to in place of the token. */
async function twoPages(client, request) {
  const { nextPageToken: pageToken, ...page } = await client.getChain(request);
  return { ...page, older: pageToken && (await client.getChain({ ...request, pageToken })).messages };
}

describe("getChain", () => {
  test.each([1, 2])("gives what a client with no cache gives, whatever happens (seed %i)", async (seed) => {
    const client = shared.connect();
    const conversationId = freshId();
    await client.append({ conversationId, messages: numbered(9) });
    const { pick, step } = randomWriter(seed, conversationId);
    for (let n = 0; n < 80; n++) {
      for (let steps = pick([0, 1, 1, 2]); steps > 0; steps--) await step();
      const request = { conversationId, limit: pick([0, 1, 5, 5, 5, 8]) };
      expect(await twoPages(client, request)).toStrictEqual(await twoPages(shared.direct, request));
    }
  });

  test("reads only what is new, within cacheBytes", async () => {
    const { proxy, client } = await shared.behindProxy(undefined, undefined, { cacheBytes: 150_000 });
    const [a, b, c] = [freshId(), freshId(), freshId()];
    for (const conversationId of [a, b, c])
      await client.append({ conversationId, messages: numbered(60, "x".repeat(1_000)) });
    const cost = async (conversationId) => {
      await shared.direct.append({ conversationId, messages: numbered(1) });
      const before = proxy.answerBytes;
      expect((await client.getChain({ conversationId, limit: 50 })).messages).toHaveLength(50);
      return proxy.answerBytes - before > 10_000 ? "whole" : "new";
    };
    const costs = [];
    for (const id of [a, b, a, c, a, b]) costs.push(await cost(id));
    expect(costs).toEqual(["whole", "whole", "new", "whole", "new", "whole"]);
  });

  test("hands out copies", async () => {
    const client = shared.connect();
    const conversationId = freshId();
    const media = {
      kind: { case: "media", value: { source: { case: "data", value: new Uint8Array([1]) } } },
    };
    await client.append({
      conversationId,
      messages: [userMessage(["a", media], { usage: { inputTokens: 1n } })],
    });
    const expected = await shared.direct.getChain({ conversationId });
    for (let n = 0; n < 3; n++) {
      const chain = await client.getChain({ conversationId });
      expect(chain).toStrictEqual(expected);
      const { parts, usage, createTime } = chain.messages.pop();
      usage.inputTokens++;
      createTime.seconds++;
      parts[0].kind.value = "changed";
      parts[1].kind.value.source.value[0] = 2;
    }
  });

  test("ends a page where the server would, as a chain outgrows it", async () => {
    const client = shared.connect();
    const conversationId = freshId();
    for (let n = 0; n < 5; n++) {
      await client.append({ conversationId, messages: numbered(1, "x".repeat(900_000)) });
      const [cached, plain] = [
        await client.getChain({ conversationId }),
        await shared.direct.getChain({ conversationId }),
      ];
      expect([cached.messages.length, cached.nextPageToken]).toEqual([
        plain.messages.length,
        plain.nextPageToken,
      ]);
    }
    expect((await client.conversation(conversationId).load()).messages).toHaveLength(5);
  });
});

describe("follow", () => {
  test.each([
    [3, 4],
    [4, undefined],
  ])("shows what a read shows, whatever happens (seed %i, limit %s)", async (seed, limit) => {
    const { proxy, client } = await shared.behindProxy();
    const conversationId = freshId();
    const view = client.follow(conversationId, { limit, wait: true });
    const snapshots = collect(view);
    await until(() => snapshots.items.length > 0);
    await shared.direct.append({ conversationId, messages: numbered(9) });
    const { pick, step } = randomWriter(seed, conversationId);
    for (let n = 0; n < 60; n++) {
      if (n % 8 === 7) proxy.cut();
      for (let steps = pick([1, 1, 3]); steps > 0; steps--) await step();
      const { messages, chainLength, uid, version } = await shared.direct.getChain({ conversationId, limit });
      await Promise.race([
        snapshots.done,
        expect
          .poll(() => ({ ...view.current, frame: undefined }), { timeout: 20_000, interval: 2 })
          .toEqual({ messages, older: chainLength - messages.length, uid, version }),
      ]);
    }
  });

  test("holds the newest messages, loads older ones, and ends with the conversation", async () => {
    const client = shared.connect();
    const conversationId = freshId();
    await client.append({ conversationId, messages: numbered(6) });
    const view = client.follow(conversationId, { limit: 2 });
    const snapshots = collect(view);
    const shown = ({ older, messages }) => [older, ...messages.map(textOf)];
    await until(() => snapshots.items.length > 0);
    expect(shown(await view.loadOlder(3))).toEqual([1, "1", "2", "3", "4", "5"]);
    await client.append({ conversationId, messages: [userMessage("6")] });
    await until(() => view.current.version === 2n);
    expect(shown(view.current)).toEqual([2, "2", "3", "4", "5", "6"]);
    expect(shown(await view.loadOlder())).toEqual([0, "0", "1", "2", "3", "4", "5", "6"]);
    expect(shown(snapshots.items[0])).toEqual([4, "4", "5"]);
    await client.deleteConversation({ conversationId });
    await snapshots.done;
    expect(view.current).toMatchObject({ uid: "", messages: [] });
  });

  test("a missing conversation is an error, unless it is awaited", async () => {
    const error = await failure(collect(shared.connect().follow(freshId())).done);
    expect(error.reason).toBe(ErrorReason.CONVERSATION_NOT_FOUND);
  });
});
