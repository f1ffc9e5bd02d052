import { isDeepStrictEqual } from "node:util";
import { expect, test } from "vitest";
import { Format, MessageStatus, Role } from "../../src/common/api.js";
import { MemoryDriver } from "../../src/storage/memory.js";
import { Random } from "../support/random.js";
import { allEntries, allKeys } from "../support/records.js";
import { type Api, collect, reasonOf } from "./harness/api.js";
import { journalChanges } from "./harness/content.js";
import { outcome, replicaOn, said } from "./harness/replicas.js";

const KINDS = {
  head: /:h\//,
  session: /:s\//,
  tombstone: /:g\//,
  settings: /\+c$/,
  state: /\+s$/,
  outcome: /\+r/,
  "lost run": /\+l/,
  "agent tip": /\/a/,
  child: /\/c/,
  "sidechain child": /\/h/,
  deltas: /\/d/,
  event: /\/e/,
  lineage: /\/o/,
  message: /\/m/,
  "message id": /\/n/,
  pin: /\/p/,
  tree: /^[^/+]+$/,
};
const kindOf = (key: string) => Object.entries(KINDS).find(([, pattern]) => pattern.test(key))?.[0];

const NAMES = ["root", "twig", "orphan"];
const HEIRS = { root: "twig", gone: "orphan" };

/** A conversation with every kind of record, its branch, and a branch of a deleted one. Gives each one's uid. */
async function plant(api: Api, family: string): Promise<Record<string, string>> {
  const conversationId = `${family}-root`;
  const { uid: root } = await api.append({
    conversationId,
    requestId: "r",
    create: { title: family, summary: "so far", summaryThroughId: "a", sessionId: family, assistant: "one" },
    messages: [said(family, { id: "a" }), said("b"), said("fork", { id: "c", parentId: "a" })],
    stateChanges: journalChanges("r"),
  });
  await api.append({
    conversationId,
    messages: [said("aside", { sidechain: true, agentId: "x", parentId: "a" })],
  });
  const twig = await api.branch({ conversationId, newConversationId: `${family}-twig` });
  await api.startRun({ conversationId });
  await api.cancelRun({ conversationId });
  await api.append({
    conversationId,
    messages: [{ id: "d", role: Role.ASSISTANT, status: MessageStatus.STREAMING }],
  });
  await api.appendDelta({
    conversationId,
    messageId: "d",
    deltas: [{ change: { case: "text", value: family } }],
  });

  const source = { conversationId: `${family}-gone` };
  const { uid: gone } = await api.append({ ...source, messages: [said(family, { id: "a" })] });
  const orphan = await api.branch({ ...source, newConversationId: `${family}-orphan` });
  await api.deleteConversation(source);
  await api.sweep({});
  return { root, gone, twig: twig.conversation?.uid ?? "", orphan: orphan.conversation?.uid ?? "" };
}

/** What each way of reading a conversation gives. */
function readAll(api: Api, conversationId: string) {
  const reads = [
    api.getConversation({ conversationId }),
    api.getChain({ conversationId, includeSidechains: true, includeSiblings: true }),
    api.getMessage({ conversationId, messageId: "a" }),
    api.getContext({ conversationId, format: Format.OPENAI_CHAT, agentId: "x" }),
    api.getState({ conversationId }),
    collect(api.exportConversation({ conversationId })),
    collect(api.subscribe({ conversationId, fromBeginning: true, stopWhenCaughtUp: true })),
  ];
  return Promise.all(reads.map((read) => read.catch(reasonOf)));
}

const random = new Random(1);

const HARMS: Record<string, (value: Uint8Array, ofAnother: Uint8Array) => Uint8Array> = {
  "has a flipped bit"(value) {
    const at = random.below(value.length);
    return value.with(at, (value[at] ?? 0) ^ (1 << random.below(8)));
  },
  "is another conversation's": (_value, ofAnother) => ofAnother,
};

test.each(Object.keys(HARMS))(
  "any one record that %s harms only what reaches it, and can be deleted",
  async (harm) => {
    const { api: sound, keyv } = await replicaOn();
    await plant(sound, "b");
    const others = await allKeys(keyv);
    const uids = await plant(sound, "a");
    const [keys, addEntries] = [await allKeys(keyv), await allEntries(keyv)];
    const records = new Map((await keyv.getMany(keys)).map((value, index) => [keys[index], value]));
    const ids = [...NAMES.map((name) => `a-${name}`), "b-root"];
    const before = await Promise.all(ids.map((id) => readAll(sound, id)));
    const targets = keys.filter((key) => !others.includes(key));
    expect(new Set(targets.map(kindOf))).toEqual(new Set(Object.keys(KINDS)));

    for (const key of targets) {
      const kind = kindOf(key);
      const owner = Object.keys(uids).find(
        (name) => key.endsWith(`/a-${name}`) || key.replace(":", "").startsWith(uids[name]),
      );
      const label = `${kind} of ${owner}`;
      const store = new MemoryDriver();
      const ofAnother = records.get(others.find((other) => kindOf(other) === kind));
      const puts = new Map(records).set(key, HARMS[harm](records.get(key), ofAnother));
      await store.commit({ guards: [], absent: [], puts, deletes: [], addEntries, removeEntries: [] });
      const replica = await replicaOn(store);
      const { api } = replica;

      const damaged = (await collect(api.check({}))).flatMap((frame) => frame.damaged);
      const named = damaged.map(({ conversationId, sessionId }) => conversationId || `session ${sessionId}`);
      const must = kind === "session" ? ["session a"] : NAMES.includes(owner) ? [`a-${owner}`] : [];
      const may = kind?.startsWith("message") ? [`a-${HEIRS[owner]}`] : [];
      expect
        .soft(
          named.filter((id) => !may.includes(id)),
          label,
        )
        .toEqual(must);

      for (const [index, id] of ids.entries()) {
        const changed = (await readAll(api, id)).filter(
          (read, at) => !isDeepStrictEqual(read, before[index][at]),
        );
        expect
          .soft(
            changed.filter((read) => read !== "DATA_LOSS" || !named.includes(id)),
            label,
          )
          .toEqual([]);
        if (named.includes(id) && ["head", "message", "deltas", "event", "state", "settings"].includes(kind))
          expect.soft(changed, label).toContain("DATA_LOSS");
      }
      const listing = await api.listConversations({});
      expect.soft([...listing.conversations, ...listing.damagedIds], label).toHaveLength(2 * NAMES.length);
      const sessions = await api.listSessions({});
      expect.soft([...sessions.sessions, ...sessions.damagedIds], label).toHaveLength(2);

      for (const { conversationId, sessionId } of damaged) {
        if (sessionId) await api.deleteSession({ sessionId });
        else await api.deleteConversation({ conversationId });
      }
      expect
        .soft(
          (await collect(api.check({}))).flatMap((frame) => frame.damaged),
          label,
        )
        .toEqual([]);
      expect
        .soft(await outcome(api.append({ conversationId: "b-twig", messages: [said("on")] })), label)
        .toBe("ok");
      expect.soft(await replica.leftovers(), label).toEqual([]);
    }
  },
);
