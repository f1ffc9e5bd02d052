import { expect } from "vitest";
import { ConversationStatus, EventKind } from "../../../src/common/api.js";
import { missing, refused } from "../calls.js";
import { assistant, call, change, idsOf, live, range, result, seconds, talk, user } from "../messages.js";
import { SECOND } from "../world.js";

export function branches(it) {
  it("copies the path, the user and the settings, but no session or usage", async ({
    chat,
    id,
    named,
    open,
  }) => {
    const settings = { userId: id, title: "T", tags: ["t"], model: "m", metadataJson: "1", ttl: seconds(60) };
    const { uid } = await chat.add(
      [user("u"), assistant("a", { id: "a", usage: { inputTokens: 5n } }), user("v")],
      {
        create: { ...settings, sessionId: id, assistant: "first" },
        stateChanges: [change("incrementSequence")],
      },
    );
    const source = await chat.set({ status: ConversationStatus.ARCHIVED });
    const copy = open(named("copy"));
    const { conversation } = await chat.branch({ newConversationId: copy.id, fromMessageId: "a" });
    expect(conversation).toMatchObject({
      ...settings,
      ...{ status: ConversationStatus.ACTIVE, sessionId: "", assistant: "", version: 1n },
      ...{ headId: "a", chainLength: 2, totalExchanges: 1 },
      branchedFrom: { conversationId: id, uid, messageId: "a" },
    });
    expect(conversation.usage?.inputTokens ?? 0n).toBe(0n);
    expect(await copy.get()).toEqual(conversation);
    const path = await chat.chain({ leafId: "a" });
    expect(await copy.chain()).toEqual(path);
    expect(await copy.events()).toMatchObject([{ kind: EventKind.CREATED, created: true, messages: path }]);
    expect((await copy.state()).sequenceNumber).toBe(0n);
    expect((await (await chat.fork({ copyState: true })).state()).sequenceNumber).toBe(1n);
    expect(await chat.get()).toEqual(source);
  });

  it("Isolated: neither side sees the other's writes or what lay off the path", async ({ chat }) => {
    await chat.add([...talk("u", "off"), call("c", { id: "a", parentId: "u" })]);
    await chat.add([assistant("s", { id: "s", sidechain: true, agentId: "x" }), result("c", { id: "t" })]);
    const copy = await chat.fork({ fromMessageId: "a" });
    await chat.add(talk("later"));
    expect(idsOf(await copy.tree())).toEqual(["u", "a"]);
    expect(await copy.ids({ includeSidechains: true })).toEqual(["u", "a"]);
    expect((await copy.getChain({ includeSiblings: true })).siblings).toEqual([]);
    expect(await copy.openCalls()).toEqual(["a:c"]);
    for (const id of ["off", "s", "t", "later"]) await refused(copy.message(id), "MESSAGE_NOT_FOUND");
    await refused(copy.add(talk("u")), "MESSAGE_EXISTS");
    await copy.add([result("c", { id: "off" }), assistant("mine", { id: "later", parentId: "u" })]);
    expect((await copy.getChain({ includeSiblings: true })).siblings).toMatchObject([
      { ids: ["a", "later"] },
    ]);
    expect((await copy.setHead({ messageId: "a", latestDescendant: true })).headId).toBe("off");
    expect(await chat.texts()).toEqual(["u", "", "", "later"]);
    await copy.deleteConversation();
    await copy.sweep();
    expect(await chat.tree()).toHaveLength(6);
  });

  const endings = {
    "is deleted": (chat) => chat.deleteConversation(),
    "is erased": (chat) => chat.replaceMessages({ erase: true }),
    expires: async (chat, clock) => {
      await chat.set({ ttl: seconds(1) });
      clock.advance(SECOND);
    },
  };
  for (const [ending, end] of Object.entries(endings)) {
    it(`is whole when its source ${ending}, whose later messages are freed`, async ({
      api,
      chat,
      clock,
      replica,
    }) => {
      const freed = async () => (await api.sweep({})).freedMessages;
      clock.advance(SECOND);
      await freed();
      await chat.add(talk("u", "a", "v", "b", "w"));
      const child = await chat.fork({ fromMessageId: "v" });
      await child.add(talk("mine"));
      const grandchild = await child.fork({ fromMessageId: "a" });
      await end(chat, clock);
      expect(await freed()).toBe(2);
      const { open } = await replica({ cacheBytes: 1024 });
      expect(await open(child.id).ids()).toEqual(["u", "a", "v", "mine"]);
      await child.deleteConversation();
      expect(await freed()).toBe(2);
      expect(await open(grandchild.id).ids()).toEqual(["u", "a"]);
      expect((await open(grandchild.id).message("u")).id).toBe("u");
      await grandchild.deleteConversation();
      expect(await freed()).toBe(2);
    });
  }

  it("can be retried, at once and after its source has gone", async ({ chat }) => {
    await chat.add(talk("u"));
    const branch = () => chat.branch({ requestId: "r", expectedVersion: 1n });
    const answers = await Promise.all(range(3).map(branch));
    expect(answers).toEqual(range(3).map(() => answers[0]));
    await chat.deleteConversation();
    expect(await branch()).toEqual(answers[0]);
  });

  it("refuses a bad starting point or a used id, and leaves nothing", async ({ chat, named, open }) => {
    const newConversationId = named("copy");
    await chat.add([user("u", { id: "u" }), live("a")]);
    await refused(chat.branch({ newConversationId }), "MESSAGE_STREAMING");
    await refused(
      chat.branch({ newConversationId, fromMessageId: "none" }),
      "MESSAGE_NOT_FOUND",
      "from_message_id",
    );
    await refused(chat.branch({ newConversationId, fromMessageId: "u", expectedHeadId: "u" }), "CONFLICT");
    await refused(chat.branch({ newConversationId: chat.id, fromMessageId: "u" }), "CONVERSATION_EXISTS");
    await missing(open(newConversationId).get());
    expect((await chat.branch({ newConversationId, fromMessageId: "u" })).conversation.run).toBeUndefined();
  });

  it("copies an empty conversation, and no summary of what it leaves behind", async ({ chat }) => {
    await chat.create();
    expect(await (await chat.fork()).chain()).toEqual([]);
    await chat.add(talk("u", "a"));
    await chat.set({ summary: "All of it", summaryThroughId: "a" });
    expect(await (await chat.fork()).get()).toMatchObject({ summary: "All of it", summaryThroughId: "a" });
    expect(await (await chat.fork({ fromMessageId: "u" })).get()).toMatchObject({
      summary: "",
      summaryThroughId: "",
    });
  });
}
