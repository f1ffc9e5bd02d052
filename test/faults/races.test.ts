// Interleavings that chance seldom finds: one replica is held at a chosen call to the store while another goes on.
import { describe, expect, onTestFinished, test } from "vitest";
import { EventKind, Format, MessageStatus, Role } from "../../src/common/api.js";
import { storedAttachments } from "../support/records.js";
import { type Api, streamOf } from "./harness/api.js";
import { outcome, said, twoReplicas } from "./harness/replicas.js";

const conversationId = "c";
const MESSAGE_ID = /\/n[^/]+$/;
const REQUEST_ID = /\+r[^/]+$/;
const HEAD = /:h\//;
const HOUR_MS = 3_600_000;

function frames<Frame>(open: (options: { signal: AbortSignal }) => AsyncIterable<Frame>) {
  const leaving = new AbortController();
  onTestFinished(() => leaving.abort());
  const iterator = open({ signal: leaving.signal })[Symbol.asyncIterator]();
  return async (): Promise<Frame> => (await iterator.next()).value;
}

describe("a call that an erase and a sweep overtake", () => {
  const messages = ["a", "b", "c"].map((id) => said(id, { id }));

  test.each<[string, (api: Api) => Promise<unknown>]>([
    ["GetMessage", (api) => api.getMessage({ conversationId, messageId: "a" })],
    ["GetChain", (api) => api.getChain({ conversationId, leafId: "a" })],
    ["ListMessages", (api) => api.listMessages({ conversationId, parentId: "a" })],
    ["Append", (api) => api.append({ conversationId, messages: [said("d", { parentId: "a" })] })],
    ["SetHead", (api) => api.setHead({ conversationId, messageId: "a" })],
    ["Branch", (api) => api.branch({ conversationId, fromMessageId: "a" })],
    [
      "GetContext",
      async (api) =>
        expect((await api.getContext({ conversationId, format: Format.ANTHROPIC })).json).toContain("so far"),
    ],
  ])("still finds the messages that were kept: %s", async (_name, call) => {
    const { slow, fast } = await twoReplicas();
    await fast.api.append({ conversationId, messages, create: { summary: "so far", summaryThroughId: "a" } });
    const held = slow.holdUp("read", MESSAGE_ID);
    const calling = call(slow.api);
    const release = await held;
    await fast.api.replaceMessages({ conversationId, messages: messages.slice(0, 2), erase: true });
    await fast.api.sweep({});
    release();
    await calling;
    expect(await fast.leftovers()).toEqual([]);
  });
});

describe("a retry that its first attempt overtakes on another replica", () => {
  const request = { conversationId, requestId: "r" };
  const conversation = { summary: "so far", summaryThroughId: "a" };

  test.each<[string, (api: Api) => Promise<unknown>]>([
    ["ReplaceMessages", (api) => api.replaceMessages({ ...request, messages: [said("a"), said("b")] })],
    ["an erase", (api) => api.replaceMessages({ ...request, messages: [said("b"), said("c")], erase: true })],
    ["UpdateConversation", (api) => api.updateConversation({ ...request, conversation })],
  ])("gets the same answer: %s", async (_name, call) => {
    const { slow, fast } = await twoReplicas();
    await fast.api.append({ conversationId, messages: [said("a", { id: "a" })] });
    // An attempt reads the request id only after an earlier one has lost its commit.
    const committing = slow.holdUp("commit", HEAD);
    const retry = call(slow.api);
    const releaseCommit = await committing;
    await fast.api.updateConversation({ conversationId, conversation: { title: "moved" } });
    const reading = slow.holdUp("read", REQUEST_ID);
    releaseCommit();
    const releaseRead = await reading;
    const first = await call(fast.api);
    releaseRead();
    expect(await retry).toEqual(first);
  });
});

test("a Sweep finishes the work that another replica's sweeper took from it and left half done", async () => {
  const { slow, fast } = await twoReplicas();
  const source = { case: "data", value: Buffer.alloc(70_000, "file") };
  const parts = [{ kind: { case: "media", value: { mediaType: "image/png", source } } }];
  await fast.api.append({ conversationId, messages: [{ ...said("a"), parts }] });
  await fast.api.deleteConversation({ conversationId });
  const readingTree = slow.holdUp("read", /^[0-9a-f]:[\w-]{12}$/);
  const sweeping = slow.api.sweep({});
  const releaseSlow = await readingTree;
  const readingRelease = fast.holdUp("read", /:release\//);
  const overtaking = fast.api.sweep({});
  const releaseFast = await readingRelease;
  expect(await storedAttachments(slow.keyv)).toHaveLength(1);
  releaseSlow();
  await sweeping;
  expect(await storedAttachments(slow.keyv)).toEqual([]);
  releaseFast();
  await overtaking;
});

test("a retry of ReplaceMessages that a deletion and a sweep overtake does not lose its ids", async () => {
  const { slow, fast } = await twoReplicas();
  const messages = ["a", "b"].map((id) => said(id, { id }));
  const request = { conversationId, requestId: "r", messages };
  const { uid } = await fast.api.replaceMessages(request);
  // Only an attempt that follows a lost commit reads the request id.
  const committing = slow.holdUp("commit", HEAD);
  const retry = slow.api.replaceMessages(request);
  const releaseCommit = await committing;
  const reading = slow.holdUp("read", MESSAGE_ID);
  releaseCommit();
  const releaseRead = await reading;
  await fast.api.deleteConversation({ conversationId });
  await fast.api.sweep({});
  releaseRead();
  // As if it had come after the deletion, it makes a new conversation.
  expect(await retry).toMatchObject({ messageIds: ["a", "b"], uid: expect.not.stringMatching(uid) });
});

describe("a retry that a deletion and a sweep overtake is not refused for what its first attempt did", () => {
  const request = { conversationId, requestId: "r" };
  const reply = { role: Role.ASSISTANT, status: MessageStatus.STREAMING };

  test.each<[string, (api: Api) => Promise<unknown>]>([
    ["taking an id", (api) => api.append({ ...request, messages: [said("a", { id: "a" })] })],
    ["opening a reply", (api) => api.append({ ...request, messages: [reply] })],
    ["beginning a run", (api) => api.startRun(request)],
    [
      "creating it",
      (api) => api.createConversation({ requestId: "r", conversation: { id: conversationId } }),
    ],
  ])("%s", async (_, call) => {
    const { slow, fast } = await twoReplicas();
    await call(fast.api);
    // A branch keeps the messages, though the request id goes. None can be made from a live reply.
    await outcome(fast.api.branch({ conversationId }));
    const reading = slow.holdUp("read", REQUEST_ID);
    const retry = outcome(call(slow.api));
    const release = await reading;
    await fast.api.deleteConversation({ conversationId });
    await fast.api.sweep({});
    release();
    expect(await retry).toBe("ok");
  });
});

test.each([
  { reverse: false, pageSize: 1, first: undefined },
  { reverse: true, pageSize: 1000, first: undefined },
  { reverse: true, pageSize: 1, first: "2199" },
])("a list shows no part of what a half-done sweep has left: %o", async ({ first, ...paging }) => {
  const { slow, fast } = await twoReplicas();
  const scope = { conversationId };
  for (const from of [1000, 1600]) {
    const writes = Array.from({ length: 600 }, (_, at) => ({ put: { key: `${from + at}` } }));
    await fast.api.writeDocuments({ scope, writes });
  }
  const scanning = slow.holdUp("keys", /\+x/);
  const listing = slow.api.listDocuments({ scope, ...paging });
  const releaseList = await scanning;
  await fast.api.deleteConversation(scope);
  const firstStep = fast.holdUp("keys", /\+$/);
  const sweeping = fast.api.sweep({});
  const releaseFirst = await firstStep;
  const secondStep = fast.holdUp("keys", /\+$/);
  releaseFirst();
  const releaseSweep = await secondStep;
  releaseList();
  expect((await listing).documents[0]?.key).toBe(first);
  releaseSweep();
  await sweeping;
});

test("a refusal is not held back by another replica's steady writes", async () => {
  const { slow, fast } = await twoReplicas();
  const append = (api: Api, id = "") => api.append({ conversationId, messages: [said("a", { id })] });
  await append(fast.api, "taken");
  let calls = 0;
  slow.meddle = async (_operation, _argument, perform) => {
    if (++calls < 50) await append(fast.api);
    return perform();
  };
  expect(await outcome(append(slow.api, "taken"))).toBe("MESSAGE_EXISTS");
  expect(calls).toBeLessThan(20);
});

describe("a branch", () => {
  const request = { conversationId, newConversationId: "twig", requestId: "r" };

  test.each([
    ["its reservation", /^[0-9a-f]:[\w-]{12}$/, "CONVERSATION_NOT_FOUND"],
    ["its pin", /\/p/, "CONVERSATION_NOT_FOUND"],
    ["its head", /:h\/default\/twig/, "ok"],
  ])("whose source is deleted and swept before %s is whole or absent", async (_step, key, expected) => {
    const { slow, fast } = await twoReplicas();
    await fast.api.append({ conversationId, messages: [said("a"), said("b")] });
    const held = slow.holdUp("commit", key);
    const branching = outcome(slow.api.branch(request));
    const release = await held;
    await fast.api.deleteConversation({ conversationId });
    await fast.api.sweep({});
    release();
    expect(await branching).toBe(expected);
    expect(await outcome(fast.api.getChain({ conversationId: "twig" }))).toBe(expected);
    expect(await fast.leftovers()).toEqual([]);
  });

  test("that stalls until its reservation is swept starts again, and is not told that data is lost", async () => {
    const { slow, fast } = await twoReplicas();
    const create = { summary: "so far", summaryThroughId: "a" };
    await fast.api.append({ conversationId, create, messages: [said("a", { id: "a" })] });
    const pinning = slow.holdUp("commit", /\/p/);
    const branching = outcome(slow.api.branch(request));
    const releasePin = await pinning;
    const held = slow.holdUp("read", /:h\/default\/twig/);
    releasePin();
    const release = await held;
    await fast.api.deleteConversation({ conversationId });
    fast.now += HOUR_MS;
    await fast.api.sweep({});
    release();
    expect(await branching).toBe("CONVERSATION_NOT_FOUND");
    expect(await fast.leftovers()).toEqual([]);
  });
});

test("an import that stalls until its reservation is swept is told to try again, not that data is lost", async () => {
  const { slow, fast } = await twoReplicas();
  const held = slow.holdUp("read", MESSAGE_ID);
  const importing = outcome(
    slow.api.importConversation(
      streamOf([
        {
          conversation: { id: conversationId },
          messages: [said("x".repeat(1_100_000), { id: "a" }), said("b")],
        },
        { messages: [said("c", { parentId: "a" })] },
      ]),
    ),
  );
  const release = await held;
  fast.now += HOUR_MS;
  await fast.api.sweep({});
  release();
  expect(await importing).toBe("CONFLICT");
  expect(await fast.leftovers()).toEqual([]);
});

describe("a session's member", () => {
  const conversation = { id: conversationId, sessionId: "s", assistant: "a" };

  test("whose session is deleted before its head is written joins the session anew", async () => {
    const { slow, fast } = await twoReplicas();
    const held = slow.holdUp("commit", HEAD);
    const creating = slow.api.createConversation({ conversation });
    const release = await held;
    await fast.api.deleteSession({ sessionId: "s" });
    release();
    const { uid } = (await creating).conversation ?? {};
    expect((await fast.api.getSession({ sessionId: "s" })).conversations).toMatchObject([{ uid }]);
    expect(await fast.leftovers()).toEqual([]);
  });

  test("is created although another incarnation of its id comes and goes meanwhile", async () => {
    const { slow, fast } = await twoReplicas();
    const joining = slow.holdUp("read", /:s\//);
    const creating = outcome(slow.api.createConversation({ conversation }));
    const release = await joining;
    await fast.api.createConversation({ conversation });
    let headReads = 0;
    slow.meddle = async (operation, keys, perform) => {
      const result = await perform();
      if (operation === "read" && HEAD.test(String(keys)) && ++headReads === 1)
        await fast.api.deleteConversation({ conversationId });
      return result;
    };
    release();
    expect(await creating).toBeOneOf(["ok", "CONVERSATION_EXISTS"]);
    expect(await fast.leftovers()).toEqual([]);
  });
});

test("the last event of a subscriber that an erase and a deletion overtake is not given another's version", async () => {
  const { slow, fast } = await twoReplicas();
  await fast.api.append({ conversationId, messages: [said("a")] });
  const next = frames((options) => slow.api.subscribe({ conversationId }, options));
  await next();
  const release = await slow.holdUp("read", HEAD);
  await fast.api.replaceMessages({ conversationId, messages: [said("b")], erase: true });
  await fast.api.deleteConversation({ conversationId });
  release();
  expect((await next()).frame.value).toMatchObject({ kind: EventKind.DELETED, version: 3n });
});

describe("a watcher", () => {
  test("from the beginning hears of a deletion between two of its pages", async () => {
    const { slow, fast, storeClock } = await twoReplicas();
    const ids = Array.from({ length: 520 }, (_, index) => `c${index}`);
    await Promise.all(ids.map((id) => fast.api.createConversation({ conversation: { id } })));
    const next = frames((options) => slow.api.watchConversations({ fromBeginning: true }, options));
    let scans = 0;
    slow.meddle = async (operation, _range, perform) => {
      if (operation === "scan" && ++scans === 2) {
        storeClock.now++;
        await fast.api.deleteConversation({ conversationId: "c0" });
      }
      return perform();
    };
    const heard = [];
    for (let frame = await next(); !frame.caughtUp; frame = await next()) heard.push(...frame.notices);
    expect(heard.filter((notice) => notice.conversationId === "c0")).toMatchObject([
      { gone: false },
      { gone: true },
    ]);
  });

  test.each([
    ["another replica's commit that lands 14 s after its stamp", "fast", 14_000],
    ["its own replica's commit, however late", "slow", HOUR_MS],
  ] as const)("hears of %s", async (_what, watching, lateMs) => {
    const replicas = await twoReplicas();
    const { slow, storeClock } = replicas;
    const { api } = replicas[watching];
    const held = slow.holdUp("commit", HEAD);
    const creating = slow.api.createConversation({ conversation: { id: "late" } });
    const release = await held;
    storeClock.now += lateMs;
    const { cursor } = await frames((options) => api.watchConversations({}, options))();
    release();
    await creating;
    const { notices } = await frames((options) => api.watchConversations({ cursor }, options))();
    expect(notices).toMatchObject([{ conversationId: "late" }]);
  });
});
