import { describe, expect, onTestFinished, test } from "vitest";
import { ChainView } from "../../src/client/follow.js";
import { conversationHandle } from "../../src/client/handle.js";
import * as current from "../../src/client/node.js";
import { textOf, userMessage } from "../../src/client/node.js";
import { hasRelease, importReleased } from "../support/release.js";
import { useServer } from "./support.js";

const shared = useServer();
const said = (...ids: string[]) => ids.map((id) => ({ ...userMessage(id), id }));

describe.each([
  ["this client", async () => current, true],
  ["the first release's client", () => importReleased("src/client/node.ts"), hasRelease()],
])("%s", (name, load, available) => {
  test.skipIf(!available)("stays right in its chain cache and in `follow` when messages change", async () => {
    const client = shared.connect({}, (await load()).createTurnstore);
    const source = shared.direct.conversation(name);
    await source.append(said("a", "b", "c"));
    const { id: conversationId } = (await shared.direct.branch({ conversationId: name })).conversation;
    const branch = shared.direct.conversation(conversationId);
    const cached = async () => (await client.getChain({ conversationId })).messages.map(textOf);
    const snapshots = client.follow(conversationId)[Symbol.asyncIterator]();
    onTestFinished(() => snapshots.return());
    const followed = async (version: bigint) => {
      for (;;) {
        const { value } = await snapshots.next();
        if (value.version === version) return value.messages.map(textOf);
      }
    };
    expect([await cached(), await followed(1n)]).toEqual([[..."abc"], [..."abc"]]);

    const steps = [
      [() => branch.updateMessage("b", { parts: "B" }), ["a", "B", "c"]],
      [() => branch.updateMessage("c", { parts: "C" }), ["a", "B", "C"]],
      [() => source.redactMessage("a", "A"), ["A", "B", "C"]],
      [() => source.redactMessage("b"), ["A", "", "C"]],
      [() => branch.append("d"), ["A", "", "C", "d"]],
    ];
    for (const [index, [change, texts]] of steps.entries()) {
      await change();
      expect([await cached(), await followed(BigInt(index + 2))]).toEqual([texts, texts]);
    }
  });
});

test("a handle replaces the fields that it is given, empty ones too, and loads afresh", async () => {
  const chat = shared.connect().conversation("handle");
  await chat.append([{ ...userMessage("a"), id: "a", metadataJson: "1" }]);
  await chat.load();
  await chat.updateMessage("a", { labels: { rating: "up" }, metadataJson: "" });
  const [message] = (await chat.load()).messages;
  expect([textOf(message), message.labels, message.metadataJson]).toEqual(["a", { rating: "up" }, ""]);
  await chat.redactMessage("a");
  expect((await chat.load()).messages).toMatchObject([{ redacted: true, parts: [] }]);
  await expect(chat.updateMessage("a", { labels: { rating: 1 } })).rejects.toThrow(
    'message.labels["rating"]',
  );
});

test("a handle's snapshot outlasts another client's append, but not its redaction or deletion", async () => {
  const source = shared.direct.conversation("loaded");
  await source.append(said("a", "b"));
  const { conversation } = await shared.direct.branch({ conversationId: "loaded" });
  const branch = shared.connect().conversation(conversation.id);
  const texts = async () => (await branch.load()).messages.map(textOf);
  expect(await texts()).toEqual(["a", "b"]);
  await source.redactMessage("a", "A");
  expect(await Promise.all([texts(), texts()])).toEqual([
    ["A", "b"],
    ["A", "b"],
  ]);
  await shared.direct.conversation(branch.id).append("c");
  expect(await texts()).toEqual(["A", "b"]);
  await source.redactMessage("b");
  expect(await texts()).toEqual(["A", "", "c"]);
  await shared.direct.deleteConversation({ conversationId: branch.id });
  expect(await texts()).toEqual([]);
});

test("a load does not take the result of an earlier one that a redaction overtook", async () => {
  const chat = shared.direct.conversation("overtaken");
  await chat.append(said("a"));
  let second: Promise<current.LoadedConversation> | undefined;
  const getChain = async (request) => {
    const page = await shared.direct.getChain(request);
    if (!second) {
      await chat.redactMessage("a", "A");
      second = handle.load();
    }
    return page;
  };
  const handle = conversationHandle({ ...shared.direct, getChain }, chat.id);
  expect((await handle.load()).messages.map(textOf)).toEqual(["a"]);
  expect((await second).messages.map(textOf)).toEqual(["A"]);
});

test("`follow` gives media by reference in its first read, its events and its older pages", async () => {
  const chat = shared.direct.conversation("media");
  const source = { case: "data", value: new Uint8Array(100_000) };
  const message = userMessage([{ kind: { case: "media", value: { mediaType: "image/png", source } } }]);
  await chat.append([message, message]);
  const view = shared.connect().follow(chat.id, { limit: 1, mediaByReference: true });
  const snapshots = view[Symbol.asyncIterator]();
  onTestFinished(() => snapshots.return());
  const sources = ({ messages }) => messages.map(({ parts }) => parts[0].kind.value.source.case);
  expect(sources((await snapshots.next()).value)).toEqual(["attachmentId"]);
  await chat.append([message]);
  while ((await snapshots.next()).value.version < 2n);
  expect(sources(await view.loadOlder())).toEqual(Array(3).fill("attachmentId"));
});

test("an older page that a redaction overtakes is read again", async () => {
  const chat = shared.direct.conversation("older");
  await chat.append(said("a", "b"));
  let afterRead = async () => {};
  const calls = {
    ...shared.direct,
    getChain: (request) => shared.direct.getChain(request).finally(() => afterRead()),
  };
  const view = new ChainView(calls, "older", { limit: 1 });
  const snapshots = view[Symbol.asyncIterator]();
  onTestFinished(() => snapshots.return());
  await snapshots.next();
  afterRead = async () => {
    afterRead = async () => {};
    await chat.redactMessage("a", "A");
    while ((await snapshots.next()).value.version < 2n);
  };
  expect((await view.loadOlder()).messages.map(textOf)).toEqual(["A", "b"]);
});
