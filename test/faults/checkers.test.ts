// A checker that cannot fail proves nothing. Here the real engine runs on stores that lie, one for each guarantee.
import { fromBinary, toBinary } from "@bufbuild/protobuf";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { AttachmentRecordSchema } from "../../src/domain/records.js";
import * as resend from "../../src/engine/replies/resend.js";
import { MessageRecord } from "../../src/engine/tree/message-record.js";
import * as pieces from "../../src/formats/context/pieces.js";
import * as streams from "../../src/formats/streams/index.js";
import { type Commit, StorageFullError } from "../../src/storage/backend.js";
import { seal, unseal } from "../../src/storage/envelope.js";
import { conversationAddress } from "../../src/storage/layout.js";
import { MemoryDriver } from "../../src/storage/memory.js";
import { Random } from "../support/random.js";
import { isMessageKey } from "../support/records.js";
import { type Guarantee, violations } from "./checkers/index.js";
import { keptIds } from "./harness/content.js";
import { raceForDocuments } from "./harness/document-race.js";
import { raceForReplies } from "./harness/reply-race.js";
import { simulate, underFire, type World } from "./harness/simulation.js";
import { tolerating } from "./harness/workload.js";

const play = (world: World) => underFire(world, 6000);

const everyNth = (n: number) => {
  let count = 0;
  return () => ++count % n === 0;
};

const rewriting = (change: (commit: Commit) => Partial<Commit>) =>
  new (class extends MemoryDriver {
    override commit(commit: Commit) {
      return super.commit({ ...commit, ...change(commit) });
    }
  })();

type Value = Uint8Array | undefined;

const misreading = (change: (key: string, value: Value, read: (key: string) => Promise<Value>) => unknown) =>
  new (class extends MemoryDriver {
    override async read(keys: readonly string[]) {
      const read = async (key: string) => (await super.read([key]))[0];
      return Promise.all(keys.map(async (key) => change(key, await read(key), read))) as Promise<Value[]>;
    }
  })();

/** It acknowledges commits that are not on disk. */
class Unflushed extends MemoryDriver {
  readonly #undo: Commit[] = [];

  override async commit(commit: Commit) {
    const keys = [...commit.puts.keys(), ...commit.deletes];
    const reading = super.read(keys);
    if (!(await super.commit(commit))) return false;
    const old = await reading;
    this.#undo.push({
      ...{ guards: [] as never, absent: [] },
      puts: new Map(keys.flatMap((key, index) => (old[index] ? [[key, old[index]]] : []))),
      deletes: keys.filter((_, index) => !old[index]),
      addEntries: commit.removeEntries,
      removeEntries: commit.addEntries,
    });
    return true;
  }

  async losePower() {
    for (const undo of this.#undo.slice(-100).reverse()) await super.commit(undo);
  }
}

function saysFullAndWrites() {
  const lies = everyNth(8);
  return new (class extends MemoryDriver {
    override async commit(commit: Commit) {
      const committed = await super.commit(commit);
      if (committed && [...commit.puts.keys()].some(isMessageKey) && lies()) throw new StorageFullError();
      return committed;
    }
  })();
}

function readsFromALaggingCopy() {
  const lags = everyNth(4);
  const heads = new Map<string, { now: Value; before?: Value }>();
  return misreading((key, now) => {
    if (!key.includes(":h/")) return now;
    if (heads.get(key)?.now !== now) heads.set(key, { now, before: heads.get(key)?.now });
    return (now && lags() && heads.get(key)?.before) || now;
  });
}

function mixesUpTenants() {
  // Not every second read: a loop that reads twice would be lied to for ever.
  const random = new Random(1);
  return misreading(async (key, value, read) => {
    const id = /:h\/two\/(.+)/.exec(key)?.[1];
    const other = id && random.chance(0.5) && conversationAddress("one", id).key;
    const theirs = other && (await read(other));
    return theirs ? seal(key, unseal(other, theirs), true) : value;
  });
}

/** The checksum is made anew, as it would be by a fault above the envelope. */
const dropsNulls = () =>
  misreading((key, value) => {
    if (!value || !isMessageKey(key)) return value;
    const payload = Buffer.from(unseal(key, value)).toString("latin1");
    return seal(key, Buffer.from(payload.replace("a\0b", "a b"), "latin1"));
  });

const forgetsRequestIds = () =>
  rewriting(({ puts }) => ({ puts: new Map([...puts].filter(([key]) => !key.includes("+r"))) }));

const losesTombstones = () =>
  rewriting(({ addEntries }) => ({ addEntries: addEntries.filter((entry) => !entry.endsWith("/gone")) }));

const keeping = (isKept: (key: string) => boolean) => () =>
  rewriting(({ deletes }) => ({ deletes: deletes.filter((key) => !isKept(key)) }));
const keepsMessages = keeping(isMessageKey);

const dropsMessages = (isDropped: (record: MessageRecord) => boolean) => () =>
  rewriting(({ puts }) => ({
    puts: new Map(
      [...puts].filter(
        ([key, value]) => !isMessageKey(key) || !isDropped(new MessageRecord(unseal(key, value))),
      ),
    ),
  }));
const dropsRedactions = dropsMessages(({ message }) => message.redacted);
const keepsSharedText = dropsMessages(({ node }) => node.superseded);

const isDocument = (key: string) => /:doc\/.*\/x/.test(key);
const dropsDeletedDocuments = keeping(isDocument);
const keepsDocumentOutcomes = keeping((key) => /:doc\/.*\/r/.test(key));
const ignoresDocumentGuards = () =>
  rewriting(({ puts }) => ([...puts.keys()].some(isDocument) ? { guards: [] as never } : {}));

function mixesUpDocuments() {
  let last: Value;
  return misreading((key, value) => {
    if (!value || !isDocument(key)) return value;
    const before = last;
    last = unseal(key, value);
    return seal(key, before ?? last);
  });
}

const isAttachment = (key: string) => /:att\/\w+$/.test(key);
const isChunk = (key: string) => /:blob\/\w+\//.test(key);

/** It gives every small file the bytes of the first that was read. */
function mixesUpChunks() {
  let first: Value;
  return misreading((key, value) => {
    if (!value || !isChunk(key) || value.length > 1000) return value;
    first ??= unseal(key, value);
    return seal(key, first);
  });
}

function givesFilesToAnotherTenant() {
  const random = new Random(1);
  return misreading((key, value) => {
    if (!value || !isAttachment(key) || !random.chance(0.3)) return value;
    const record = fromBinary(AttachmentRecordSchema, unseal(key, value));
    return seal(key, toBinary(AttachmentRecordSchema, { ...record, tenant: "two" }), true);
  });
}

/** Uploads a file for each of several conversations, fetches it as either tenant, and redacts its message. */
async function playWithFiles({ scenario }: World) {
  const client = scenario.client(0);
  for (const id of keptIds) {
    await tolerating(client.appendFiles(id));
    for (let count = 0; count < 10; count++) await tolerating(client.download(id));
    await tolerating(client.redactMessage(id));
  }
}

describe("each checker fails on a store that", () => {
  test.each<[string, Guarantee, () => MemoryDriver, RegExp]>([
    ["deletes no document", "Atomic", dropsDeletedDocuments, /a part of the documents/],
    ["deletes no request id of documents", "Freed", keepsDocumentOutcomes, /doc.* is left/],
    ["ignores the guards of documents", "Linearizable", ignoresDocumentGuards, /replaced twice/],
    ["mixes up documents", "Isolated", mixesUpDocuments, /shows a document of/],
  ])("%s: %s", async (_lie, guarantee, store, expected) => {
    const { history } = await simulate(1, { store: store(), play: raceForDocuments });
    expect(violations(history)[guarantee]).toContainEqual(expect.stringMatching(expected));
  });

  test.each<[string, Guarantee, () => MemoryDriver, RegExp]>([
    ["says that it is full, and writes", "Atomic", saysFullAndWrites, /which was refused/],
    ["reads from a copy that lags", "Linearizable", readsFromALaggingCopy, /went back/],
    ["forgets request ids", "Once", forgetsRequestIds, /applied \d+ writes \d+ times|made versions/],
    ["loses the index entries of deletions", "Gapless", losesTombstones, /never heard/],
    ["mixes up tenants", "Isolated", mixesUpTenants, /shows as (one|two):.* and as/],
    ["turns a null into a space", "Exact", dropsNulls, /changed c\d/],
    ["does not delete messages", "Freed", keepsMessages, /is stored, and no branch has it/],
  ])("%s: %s", async (_lie, guarantee, store, expected) => {
    const { history } = await simulate(1, { store: store(), play });
    expect(violations(history)[guarantee]).toContainEqual(expect.stringMatching(expected));
  });

  test.each([
    ["does not write a redacted message", dropsRedactions, false, /shows the redacted/],
    ["does not empty a shared message", keepsSharedText, true, /a record still holds/],
  ])("%s: Redacted", async (_lie, store, shared, expected) => {
    const { history } = await simulate(1, {
      store: store(),
      async play({ scenario }) {
        const client = scenario.client(0);
        // Several, because the checker passes over a message whose write was sent twice.
        for (const id of keptIds) {
          await client.appendSecret(id);
          if (shared) await client.branch(id, `branch of ${id}`);
          await client.redactMessage(id);
        }
      },
    });
    expect(violations(history).Redacted).toContainEqual(expect.stringMatching(expected));
  });

  test.each<[string, Guarantee, () => MemoryDriver, RegExp]>([
    [
      "deletes no attachment",
      "Freed",
      keeping(isAttachment),
      /the file "c0.*" is stored, and no message has it/,
    ],
    ["deletes no chunk", "Freed", keeping(isChunk), /blob.* is left/],
    ["deletes no chunk", "Redacted", keeping(isChunk), /an attachment still holds/],
    ["mixes up chunks", "Isolated", mixesUpChunks, /one was given att_.*not its file/],
    ["gives files to another tenant", "Isolated", givesFilesToAnotherTenant, /two was given att_/],
  ])("%s: %s", async (_lie, guarantee, store, expected) => {
    const { history } = await simulate(1, { store: store(), play: playWithFiles });
    expect(violations(history)[guarantee]).toContainEqual(expect.stringMatching(expected));
  });

  test("acknowledges before it flushes, and loses power: Durable", async () => {
    const store = new Unflushed();
    const { history } = await simulate(1, {
      store,
      async play(world) {
        await play(world);
        await store.losePower();
      },
    });
    expect(violations(history).Durable).toContainEqual(expect.stringMatching(/ends at version|has lost/));
  });
});

test.each([
  ["checkResent", async () => {}, /spliced/],
  ["repeatsEnded", () => true, /acknowledged text that it dropped/],
])("Exact fails on an engine whose %s takes any deltas for a resend", async (name, fake, expected) => {
  const spy = vi.spyOn(resend, name).mockImplementation(fake);
  onTestFinished(() => spy.mockRestore());
  const { history } = await simulate(1, { play: raceForReplies });
  expect(violations(history).Exact).toContainEqual(expect.stringMatching(expected));
});

test("Exact fails on an engine that has a caller copy the wrong pieces of a context", async () => {
  const { piecesSince } = pieces;
  const spy = vi.spyOn(pieces, "piecesSince").mockImplementation(function* (earlier, body) {
    const result = yield* piecesSince(earlier, body);
    for (const change of result.changes) if (change.copyCount > 0) change.copyFrom++;
    return result;
  });
  onTestFinished(() => spy.mockRestore());
  const { history } = await simulate(1, {
    async play({ scenario }) {
      const client = scenario.client(0);
      for (const id of keptIds) {
        await client.appendSecret(id);
        for (let count = 0; count < 5; count++) await client.followContext(id);
      }
    },
  });
  expect(violations(history).Exact).toContainEqual(expect.stringMatching(/has two contexts/));
});

test("Exact fails on an engine that stores other text than a provider's events held", async () => {
  const { takeEvents } = streams;
  const spy = vi.spyOn(streams, "takeEvents").mockImplementation((format, cursor, events) => {
    const taken = takeEvents(format, cursor, events);
    return { ...taken, patch: taken.patch.replace("🙂", "?") };
  });
  onTestFinished(() => spy.mockRestore());
  const { history } = await simulate(1, {
    async play({ scenario }) {
      const client = scenario.client(0);
      // Many, because only some replies are of events, and not all of those finish.
      for (const id of keptIds) for (let count = 0; count < 15; count++) await tolerating(client.reply(id));
    },
  });
  expect(violations(history).Exact).toContainEqual(expect.stringMatching(/spliced/));
});

// The engine numbers events itself, so no store can make these faults. They are put into a good history.
test("the checkers find an event that is dropped or doubled, half a write, and a record that is left", async () => {
  const { history } = await simulate(1, { play });
  expect(violations(history)).toEqual({});
  const withChange = <Item>(list: Item[], change: (list: Item[]) => void) => {
    const before = [...list];
    change(list);
    const broken = Object.keys(violations(history));
    list.splice(0, Infinity, ...before);
    return broken;
  };
  const isEvent = ({ message }) => message.frame?.case === "event";
  const frames = history.calls.find(({ replies }) => replies.filter(isEvent).length > 4)?.replies ?? [];
  const at = frames.indexOf(frames.filter(isEvent)[2]);
  const exported = history.calls.find(
    ({ phase, method }) => phase === "audit" && method.startsWith("Export"),
  );

  expect(withChange(frames, (list) => list.splice(at, 1))).toEqual(["Gapless"]);
  expect(withChange(frames, (list) => list.splice(at, 0, list[at]))).toEqual(["Gapless"]);
  expect(withChange(exported?.replies[0]?.message.messages, (list) => list.pop())).toEqual(["Atomic"]);
  expect(withChange(history.leftovers, (list) => list.push("0:stray"))).toEqual(["Freed"]);
});
