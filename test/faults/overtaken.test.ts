// Holds a call before each of its store calls in turn, while another replica changes the conversation.
// Its answer, and what is stored afterwards, must be those of some order in which nothing overlaps.
import { hash } from "node:crypto";
import { describe, expect, test } from "vitest";
import { Format, MessageStatus, Role } from "../../src/common/api.js";
import { createEngine } from "../../src/engine/index.js";
import { MemoryDriver } from "../../src/storage/memory.js";
import { allEntries, allKeys } from "../support/records.js";
import { type Api, apiOf, collect, engineTransport, reasonOf } from "./harness/api.js";
import { meddledWith, unmeddled } from "./harness/faulty-store.js";
import { START, said } from "./harness/replicas.js";
import { MUCH_LATER_MS } from "./harness/scenario.js";

type Step = (api: Api) => Promise<unknown>;

const conversationId = "c";
const scope = { conversationId };
const once = { conversationId, requestId: "r" };
const text = (value: string) => [{ kind: { case: "text", value } }];
const file = (fill: string) => [
  {
    kind: {
      case: "media",
      value: { mediaType: "image/png", source: { case: "data", value: Buffer.alloc(70_000, fill) } },
    },
  },
];
const put = (key: string, more = {}) => ({ put: { key, value: Buffer.from(key), ...more } });
const increment = { change: { case: "incrementSequence", value: {} } };
const history = [
  said("a", { id: "a" }),
  { id: "b", role: Role.ASSISTANT, parts: [{ kind: { case: "toolCall", value: { id: "t", name: "f" } } }] },
  {
    id: "c",
    role: Role.TOOL,
    parts: [{ kind: { case: "toolResult", value: { callId: "t", parts: text("c") } } }],
  },
  { id: "d", role: Role.ASSISTANT, parts: text("d"), usage: { outputTokens: 1n } },
  { id: "e", role: Role.USER, parts: file("e") },
];

const reads: Record<string, Step> = {
  GetConversation: (api) => api.getConversation(scope),
  GetChain: (api) => api.getChain(scope),
  "GetChain to a leaf": (api) => api.getChain({ conversationId, leafId: "d" }),
  GetMessage: (api) => api.getMessage({ conversationId, messageId: "e" }),
  ListMessages: (api) => api.listMessages(scope),
  "ListMessages by parent": (api) => api.listMessages({ conversationId, parentId: "a" }),
  ListExchanges: (api) => api.listExchanges(scope),
  GetContext: (api) => api.getContext({ conversationId, format: Format.ANTHROPIC }),
  GetState: (api) => api.getState(scope),
  GetDocuments: (api) => api.getDocuments({ scope, keys: ["one", "two"] }),
  // Its version is the one at which the read began, so the document may be newer.
  async "GetDocuments of one key"(api) {
    const { uid, documents } = await api.getDocuments({ scope, keys: ["one"] });
    return { exists: uid !== "", documents };
  },
  ListDocuments: (api) => api.listDocuments({ scope }),
  "GetChain of a branch": (api) => api.getChain({ conversationId: "twig" }),
  "GetContext of a branch": (api) => api.getContext({ conversationId: "twig", format: Format.ANTHROPIC }),
  BatchGetChains: (api) => api.batchGetChains({ requests: [scope] }),
};

const writes: Record<string, Step> = {
  CreateConversation: (api) => api.createConversation({ requestId: "r", conversation: { id: "c" } }),
  UpdateConversation: (api) =>
    api.updateConversation({ ...once, conversation: { summary: "new", summaryThroughId: "d" } }),
  Append: (api) => api.append({ ...once, messages: [said("f", { id: "f" })] }),
  "Append under a parent": (api) =>
    api.append({ ...once, messages: [said("f", { id: "f", parentId: "d" })] }),
  "Append of a file": (api) =>
    api.append({ ...once, messages: [{ id: "f", role: Role.USER, parts: file("e") }] }),
  "Append of a live reply": (api) =>
    api.append({ ...once, messages: [{ id: "f", role: Role.ASSISTANT, status: MessageStatus.STREAMING }] }),
  StartRun: (api) => api.startRun(once),
  SetHead: (api) => api.setHead({ ...once, messageId: "d" }),
  ReplaceMessages: (api) => api.replaceMessages({ ...once, messages: [history[0], said("f", { id: "f" })] }),
  "ReplaceMessages that erases": (api) =>
    api.replaceMessages({ ...once, messages: history.slice(0, 4), erase: true }),
  UpdateMessage: (api) => api.updateMessage({ ...once, message: { id: "e", parts: file("updated") } }),
  RedactMessage: (api) => api.redactMessage({ ...once, messageId: "d", parts: text("gone") }),
  Branch: (api) => api.branch({ ...once, newConversationId: "new", copyState: true, copyDocuments: true }),
  "Branch of a branch": (api) =>
    api.branch({ conversationId: "twig", requestId: "r", newConversationId: "new" }),
  "UpdateMessage in a branch": (api) =>
    api.updateMessage({
      conversationId: "twig",
      requestId: "r",
      message: { id: "d", labels: { good: "yes" } },
    }),
  "RedactMessage in a branch": (api) =>
    api.redactMessage({ conversationId: "twig", requestId: "r", messageId: "a" }),
  DeleteConversation: (api) => api.deleteConversation(scope),
  UpdateState: (api) => api.updateState({ ...once, changes: [increment] }),
  WriteDocuments: (api) =>
    api.writeDocuments({ scope, requestId: "r", writes: [{ ...put("three"), expectedVersion: 0n }] }),
};

const remove: Step = (api) => api.deleteConversation(scope);
const overtakers: Record<string, Step[]> = {
  "a deletion": [remove],
  "another conversation of that id": [
    remove,
    (api) => api.append({ conversationId, messages: [said("other", { id: "d" })], documents: [put("two")] }),
  ],
  "an erase": [(api) => api.replaceMessages({ conversationId, messages: history.slice(0, 4), erase: true })],
  "a redaction": [(api) => api.redactMessage({ conversationId, messageId: "e" })],
  "a redaction that a branch shares": [(api) => api.redactMessage({ conversationId, messageId: "d" })],
  "a write of everything": [
    (api) =>
      api.append({
        conversationId,
        messages: [said("g", { id: "g", parentId: "a" })],
        stateChanges: [increment],
        documents: [put("one", { value: Buffer.from("changed") }), put("two")],
      }),
  ],
};

const RANDOM = /uid$|Time$|Token$|^cursor$|^run(Id)?$/;

/** Leaves out ids, times and tokens, which differ from run to run. */
function comparable(value) {
  if (value instanceof Uint8Array) return hash("sha1", value);
  if (typeof value !== "object") return value;
  const members = Object.entries(value).filter(([key]) => !RANDOM.test(key));
  return Object.fromEntries(members.map(([key, member]) => [key, comparable(member)]));
}

const answer = (call: Promise<unknown>) => call.catch(reasonOf);

/** An engine with no server around it, since thousands are started. */
async function engineOn(store: MemoryDriver) {
  const control = { now: START, meddle: unmeddled };
  const keyv = await meddledWith(store, (...call) => control.meddle(...call));
  const options = { clock: () => control.now, sweepIntervalMs: 0, cacheBytes: 1024, search: "off" };
  const engine = await createEngine(keyv, options);
  return Object.assign(control, { engine, keyv, api: apiOf(engineTransport(engine, "default")) });
}

/** Sets the scene, lets `play` make the call and the steps, and returns all that can be seen of the result. */
async function outcomeOf(firstAttempt: Step | undefined, play) {
  const store = new MemoryDriver();
  const [slow, fast] = [await engineOn(store), await engineOn(store)];
  const { api, keyv } = fast;
  const create = { summary: "so far", summaryThroughId: "a" };
  await api.append({
    conversationId,
    messages: history,
    create,
    stateChanges: [increment],
    documents: [put("one")],
  });
  // It keeps some of the messages after a deletion.
  await api.branch({ conversationId, newConversationId: "twig", fromMessageId: "d" });
  if (firstAttempt) await answer(firstAttempt(api));
  const take = async (steps: Step[]) => {
    for (const step of steps) await answer(step(api));
    await api.sweep({});
  };
  const given = await play(slow, take);
  const exported = (id: string) => answer(collect(api.exportConversation({ conversationId: id })));
  // Two redactions may reach a branch as one version, so only its messages are compared.
  const { messages } = await api.listMessages({ conversationId: "twig" });
  const stored = [await exported("c"), await exported("new"), messages];

  await api.purge({ all: true });
  fast.now += MUCH_LATER_MS;
  await api.sweep({});
  expect([...(await allKeys(keyv)), ...(await allEntries(keyv))]).toEqual([]);
  await Promise.all([slow.engine.close(), fast.engine.close()]);
  return comparable({ given, stored });
}

async function checkEveryPlace(call: Step, steps: Step[], firstAttempt?: Step) {
  const serial = [];
  for (let before = 0; before <= steps.length; before++) {
    const play = async (slow, take) => {
      await take(steps.slice(0, before));
      const given = await answer(call(slow.api));
      await take(steps.slice(before));
      return given;
    };
    serial.push(await outcomeOf(firstAttempt, play));
  }
  for (let place = 1, calls = 0; calls >= place - 1; place++) {
    const play = async (slow, take) => {
      calls = 0;
      slow.meddle = async (_operation, _argument, perform) => {
        if (++calls === place) await take(steps);
        return perform();
      };
      const given = await answer(call(slow.api));
      if (calls < place) await take(steps);
      return given;
    };
    expect(serial, `held before store call ${place}`).toContainEqual(await outcomeOf(firstAttempt, play));
  }
}

describe.each(Object.entries(overtakers))("overtaken by %s and a sweep", (_name, steps) => {
  test.each(Object.entries({ ...reads, ...writes }))("%s", (_name, call) => checkEveryPlace(call, steps));
  test.each(Object.entries(writes))("a retry of %s", (_name, call) => checkEveryPlace(call, steps, call));
});
