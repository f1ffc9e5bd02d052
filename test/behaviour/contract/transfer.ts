import { expect } from "vitest";
import { ConversationStatus, EventKind, MessageStatus } from "../../../src/common/api.js";
import { collect, invalid, missing, refused, sending } from "../calls.js";
import {
  assistant,
  call,
  callPart,
  change,
  idsOf,
  live,
  result,
  seconds,
  talk,
  user,
  words,
} from "../messages.js";
import { HOUR } from "../world.js";
import { fullState } from "./state.js";
import { everyKind } from "./writes.js";

/** An export as one frame, without the two fields that an import makes anew. */
export async function exported(chat) {
  const frames = await collect(chat.exportConversation());
  const { uid, version, $typeName, ...conversation } = frames[0].conversation;
  return { conversation, state: frames[0].state, messages: frames.flatMap(({ messages }) => messages) };
}

export function transfer(it) {
  it("gives the same export after an import: tree, state, totals and times", async ({
    api,
    chat,
    clock,
    id,
  }) => {
    const side = (text, more) => assistant(text, { sidechain: true, agentId: "x", ...more });
    await chat.add([side("before any head"), ...everyKind], {
      create: { userId: id, title: "T", ttl: seconds(86_400), sessionId: id, assistant: "a" },
    });
    clock.advance(1234);
    await chat.add(
      [user("u", { id: "u", newRoot: true }), call("c", { id: "a" }), side("s", { agentId: "y" })],
      {
        stateChanges: [
          change("replaceState", fullState),
          change("enqueueToolOutput", { callId: "c", output: { case: "text", value: "x" } }),
          change("recordUsage", {
            usage: { costNanoUsd: 5n, timeToFirstToken: { nanos: 334_000 } },
            model: "m",
          }),
        ],
      },
    );
    await chat.add([assistant("b", { parentId: "u" })]);
    await chat.setHead({ messageId: "a" });
    await chat.set({ status: ConversationStatus.COMPLETED, summary: "S", summaryThroughId: "u" });
    const [first, tree] = [await exported(chat), await chat.tree()];
    await chat.deleteConversation();
    clock.advance(HOUR);

    const { messages, ...opening } = first;
    const frames = [opening, ...messages.map((message) => ({ messages: [message] }))];
    const { conversation } = await api.importConversation(sending(frames));
    expect(conversation.version).toBe(1n);
    expect(await exported(chat)).toEqual(first);
    expect(await chat.tree()).toEqual(tree);
    expect(await chat.openCalls()).toEqual(["a:c"]);
    expect(await chat.events()).toMatchObject([{ kind: EventKind.CREATED, messages: tree }]);
    expect((await api.getSession({ sessionId: id })).conversations).toEqual([conversation]);
  });

  it("moves a branch with what it inherited, and one with no head", async ({ api, chat }) => {
    await chat.add([...talk("u", "off"), assistant("a", { parentId: "u", usage: { inputTokens: 9n } })]);
    const copy = await chat.fork();
    await copy.add([user("v")]);
    await chat.setHead();
    for (const each of [copy, chat]) {
      const first = await exported(each);
      await each.deleteConversation();
      await api.importConversation(sending([{ ...first, headId: first.conversation.headId }]));
      expect(await exported(each)).toEqual(first);
    }
    await copy.add([assistant("b")]);
    expect(await copy.texts()).toEqual(["u", "a", "v", "b"]);
    expect(new Set(idsOf(await copy.tree())).size).toBe(4);
  });

  it("exports a live reply as interrupted, and leaves it live", async ({ chat }) => {
    await chat.add([live("a", { parts: [callPart("c", "{")] })]);
    await chat.appendDelta({ messageId: "a", deltas: [{ ...words("Hi")[0], part: 1 }] });
    const parts = [{ kind: { case: "partialToolCall" } }, { kind: { value: "Hi" } }];
    expect((await exported(chat)).messages).toMatchObject([{ status: MessageStatus.INTERRUPTED, parts }]);
    expect((await chat.message("a")).status).toBe(MessageStatus.STREAMING);
  });

  it("derives the head and the totals when they are not given, and can be retried", async ({ api, id }) => {
    const messages = [
      user("u"),
      assistant("a", { id: "a", usage: { inputTokens: 9n } }),
      user("s", { sidechain: true }),
    ];
    const run = (more) =>
      api.importConversation(sending([{ conversation: { id }, requestId: "r", messages, ...more }]));
    const { conversation, repeated } = await run();
    expect(repeated).toBe(false);
    expect(conversation).toMatchObject({ headId: "a", totalExchanges: 1, usage: { inputTokens: 9n } });
    expect(await run()).toMatchObject({ conversation, repeated: true });
    await refused(run({ messages: [] }), "REQUEST_ID_REUSED");
    await refused(run({ requestId: "other" }), "CONVERSATION_EXISTS");
  });

  it("checks a stream by the rules of a live write, and shows nothing of a bad one", async ({
    api,
    chat,
    id,
  }) => {
    const run = (last, first = {}) => {
      const opening = { conversation: { id }, messages: [user("u", { id: "u", seq: 5n })], ...first };
      return api.importConversation(sending([opening, { messages: [last] }]));
    };
    await refused(run(result("c")), "ORPHAN_TOOL_RESULT", "messages[1]");
    await refused(run(user("x", { id: "u" })), "MESSAGE_EXISTS", "messages[1].id");
    await refused(run(user("x", { parentId: "none" })), "MESSAGE_NOT_FOUND", "messages[1].parent_id");
    await refused(run(user("x"), { headId: "none" }), "MESSAGE_NOT_FOUND", "head_id");
    await invalid(run(user("x", { seq: 5n })), "messages[1].seq");
    await invalid(run(live("a")), "messages[1].status");
    await invalid(run(user("x"), { state: { variables: [{ name: "n" }] } }), "state.variables[0]");
    await invalid(run(user("x"), { conversation: { id, usage: { inputTokens: -1n } } }), "usage");
    await invalid(run(user("x"), { conversation: undefined }), "conversation");
    await invalid(api.importConversation(sending([])));
    await missing(chat.get());
  });
}
