import type { RunnableConfig } from "@langchain/core/runnables";
import {
  type CheckpointPendingWrite,
  type CheckpointTuple,
  compareWritesSortKeys,
  maxChannelVersion,
  type SerializerProtocol,
  TASKS,
  type WritesSortKey,
  writesSortKey,
} from "@langchain/langgraph-checkpoint";
import type { Document, Documents, Turnstore } from "../../client/index.js";
import { Chains } from "./chains.js";
import type { Seen } from "./guard.js";
import type { KnownMessages } from "./known-messages.js";
import { checkpointKey, GUARD_KEY, segmentsOf, valueKey, writesKey } from "./layout.js";
import { fromStored, identityOf } from "./messages.js";
import {
  type CheckpointRecord,
  type Encoding,
  LANGUAGE,
  type WithSpans,
  type WritesRecord,
} from "./records.js";
import { fillSpans } from "./spans.js";

/** How many checkpoints are loaded together. */
const BATCH = 50;

/** A checkpoint without its values and writes. */
export interface Entry extends CheckpointRecord {
  key: string;
  namespace: string;
  id: string;
}

/** A checkpoint with its documents, not yet decoded. */
export interface Loaded extends Entry {
  values: Map<string, Document>;
  writes: Document[];
}

export const configOf = (threadId: string, namespace: string, id: string): RunnableConfig => ({
  configurable: { thread_id: threadId, checkpoint_ns: namespace, checkpoint_id: id },
});

/** Each channel of a checkpoint, with the key of its value. An empty channel has no document. */
export const valueKeysOf = ({ namespace, checkpoint }: Entry): [channel: string, key: string][] =>
  Object.entries(checkpoint.channel_versions).map(([channel, version]) => [
    channel,
    valueKey(namespace, channel, version),
  ]);

/** The delta channels that a checkpoint rebuilds from its ancestors' writes. */
export const replayedBy = ({ checkpoint, metadata }: Entry): string[] =>
  Object.keys(metadata.counters_since_delta_snapshot ?? {}).filter((channel) =>
    Object.hasOwn(checkpoint.channel_versions, channel),
  );

const isOwn = ({ metadataJson }: Document): boolean =>
  (JSON.parse(metadataJson || "{}") as Encoding).language === LANGUAGE;

export async function collect<T>(items: AsyncIterable<T>, most = Number.POSITIVE_INFINITY): Promise<T[]> {
  const all: T[] = [];
  for await (const item of items) if (all.push(item) >= most) break;
  return all;
}

/** Reads the checkpoints of one thread, for one call of the checkpointer. */
export class ThreadReader {
  /** The conversation's uid as `find` last saw it. */
  uid = "";
  /** Is told of the messages that are read. */
  known: KnownMessages | undefined;
  /** What `look` or `load` last found. */
  seen: Seen = { guard: 0n, keys: new Set() };
  readonly threadId: string;
  readonly documents: Documents;
  readonly #client: Turnstore;
  readonly #serde: SerializerProtocol;
  readonly #chains: Chains;

  constructor(client: Turnstore, serde: SerializerProtocol, threadId: string) {
    this.documents = client.documents({ conversationId: threadId });
    this.#client = client;
    this.#serde = serde;
    this.threadId = threadId;
    this.#chains = new Chains(client, threadId);
  }

  /** Whether it has checkpoints, in this language. */
  async isThread(): Promise<boolean> {
    const [first] = await collect(this.documents.list({ prefix: checkpointKey(""), pageSize: 1 }), 1);
    return first !== undefined && isOwn(first);
  }

  /** The checkpoint with this id or, with none, the latest. */
  async find(namespace: string, id: string): Promise<Entry | undefined> {
    const prefix = checkpointKey(namespace, id);
    const scope = { conversationId: this.threadId };
    const page = await this.#client.listDocuments({ scope, prefix, reverse: !id, pageSize: 1 });
    this.uid = page.uid;
    const [document] = page.documents;
    return document && (!id || document.key === prefix) ? this.#entryOf(document) : undefined;
  }

  /** The checkpoints of one namespace or of all, newest first. */
  async *entries(namespace?: string, before = ""): AsyncGenerator<Entry, void> {
    if (namespace !== undefined) {
      yield* this.#scan(checkpointKey(namespace, ""), before && checkpointKey(namespace, before));
      return;
    }
    const all = await collect(this.#scan(checkpointKey("")));
    yield* all.filter(({ id }) => !before || id < before).sort((a, b) => (a.id < b.id ? 1 : -1));
  }

  /** The checkpoints that `entry` descends from, nearest first, up to a value of each of these channels. */
  async *ancestors({ namespace, parent }: Entry, channels: readonly string[]): AsyncGenerator<Loaded, void> {
    let batch = new Map<string, Loaded>();
    for (let [id, unseeded] = [parent, channels]; id && unseeded.length > 0; ) {
      if (!batch.has(id)) {
        const upToIt = this.#scan(checkpointKey(namespace, ""), checkpointKey(namespace, id, ""));
        const loaded = await this.load(await collect(upToIt, BATCH), channels);
        batch = new Map(loaded.map((each) => [each.id, each]));
      }
      const ancestor = batch.get(id);
      if (!ancestor) return;
      yield ancestor;
      id = ancestor.parent;
      unseeded = unseeded.filter((channel) => !ancestor.values.has(channel));
    }
  }

  /** As `ancestors`, but it fails if they end early, which would shorten a channel. */
  async *replay(entry: Entry, channels: readonly string[]): AsyncGenerator<Loaded, void> {
    let [last, unseeded] = [entry, channels];
    for await (const ancestor of this.ancestors(entry, channels)) {
      yield ancestor;
      last = ancestor;
      unseeded = unseeded.filter((channel) => !ancestor.values.has(channel));
    }
    const lost = replayedBy(last).filter((channel) => unseeded.includes(channel));
    if (last.parent && lost.length > 0) throw this.lostHistory(lost);
  }

  lostHistory(channels: readonly string[]): Error {
    const names = channels.map((channel) => JSON.stringify(channel)).join(", ");
    return new Error(
      `DeltaChannel ${names} of thread ${JSON.stringify(this.threadId)} replays checkpoints that a prune or a deletion has removed. Go on from the thread's latest checkpoint`,
    );
  }

  /** Fetches documents after the guard, so that its version vouches for them even if they take several pages. */
  async look(keys: readonly string[]): Promise<Map<string, Document>> {
    const found = await this.documents.getMany([GUARD_KEY, ...keys]);
    this.seen = { guard: found.get(GUARD_KEY)?.version ?? 0n, keys: new Set(found.keys()) };
    return found;
  }

  /** Fetches the documents of checkpoints. One that has been deleted meanwhile is left out. */
  async load(entries: readonly Entry[], channels?: readonly string[]): Promise<Loaded[]> {
    if (entries.length === 0) return [];
    const wanted = (entry: Entry) => valueKeysOf(entry).filter(([name]) => channels?.includes(name) ?? true);
    const valueKeys = new Set(entries.flatMap(wanted).map(([, key]) => key));
    const writes = await this.#writesOf(entries);
    // Checkpoints are deleted before their values and writes, so one that is still there was read whole.
    const found = await this.look([...valueKeys, ...entries.map(({ key }) => key)]);
    return entries
      .filter(({ key }) => found.has(key))
      .map((entry) => {
        const values = new Map<string, Document>();
        for (const [channel, key] of wanted(entry)) {
          const document = found.get(key);
          if (document) values.set(channel, document);
        }
        const prefix = writesKey(entry.namespace, entry.id, "");
        return { ...entry, values, writes: writes.filter(({ key }) => key.startsWith(prefix)) };
      });
  }

  async *tuples(entries: AsyncIterable<Entry> | Iterable<Entry>): AsyncGenerator<CheckpointTuple, void> {
    const batch: Entry[] = [];
    for await (const entry of entries)
      if (batch.push(entry) === BATCH) yield* this.#tuplesOf(batch.splice(0));
    yield* this.#tuplesOf(batch);
  }

  /** A document's value, with its messages. */
  async decode<T>({ metadataJson, value: bytes }: Document): Promise<T> {
    const { type, spans }: Encoding = JSON.parse(metadataJson);
    const value = await this.#serde.loadsTyped(type, bytes);
    if (!spans) return value;
    const [rest, its]: WithSpans = value;
    await fillSpans(rest, its, (leafId, count) => this.#messages(leafId, count));
    return rest as T;
  }

  /** In the order in which LangGraph applies them. Of two writes with one index, the first counts. */
  async pendingWrites(documents: readonly Document[]): Promise<CheckpointPendingWrite[]> {
    const first = new Map<string, [WritesSortKey, CheckpointPendingWrite]>();
    for (const document of documents.toSorted((a, b) => Number(a.version - b.version))) {
      const [, , taskId = ""] = segmentsOf(document.key);
      const { path, writes } = await this.decode<WritesRecord>(document);
      for (const [index, channel, value] of writes) {
        const id = `${index} ${taskId}`;
        if (!first.has(id)) first.set(id, [writesSortKey(path, taskId, index), [taskId, channel, value]]);
      }
    }
    return [...first.values()].sort(([a], [b]) => compareWritesSortKeys(a, b)).map(([, write]) => write);
  }

  async *#tuplesOf(entries: readonly Entry[]): AsyncGenerator<CheckpointTuple, void> {
    for (const { namespace, id, parent, metadata, values, writes, ...entry } of await this.load(entries)) {
      const checkpoint = { ...entry.checkpoint, channel_values: {} as Record<string, unknown> };
      for (const [channel, document] of values)
        checkpoint.channel_values[channel] = await this.decode(document);
      if (checkpoint.v < 4 && parent) {
        // Before format 4, a checkpoint's sends were only among its parent's writes.
        const written = await this.pendingWrites(await this.#writesOf([{ namespace, id: parent }]));
        checkpoint.channel_values[TASKS] = written
          .filter(([, name]) => name === TASKS)
          .map(([, , send]) => send);
        checkpoint.channel_versions[TASKS] = maxChannelVersion(
          1,
          ...Object.values(checkpoint.channel_versions),
        );
      }
      yield {
        config: configOf(this.threadId, namespace, id),
        checkpoint,
        metadata,
        pendingWrites: await this.pendingWrites(writes),
        ...(parent && { parentConfig: configOf(this.threadId, namespace, parent) }),
      };
    }
  }

  async *#scan(prefix: string, endKey = ""): AsyncGenerator<Entry, void> {
    const range = { prefix, endKey, reverse: true, pageSize: BATCH };
    for await (const document of this.documents.list(range)) yield this.#entryOf(document);
  }

  async #entryOf(document: Document): Promise<Entry> {
    if (!isOwn(document))
      throw new Error(
        `Thread ${JSON.stringify(this.threadId)} has the checkpoints of another language's LangGraph. Use another thread id, or read its messages with getChain`,
      );
    const [namespace = "", id = ""] = segmentsOf(document.key);
    return { ...(await this.decode<CheckpointRecord>(document)), key: document.key, namespace, id };
  }

  /** One scan for each namespace, from the first checkpoint's writes to the last one's. */
  async #writesOf(entries: readonly Pick<Entry, "namespace" | "id">[]): Promise<Document[]> {
    const scans = [...new Set(entries.map(({ namespace }) => namespace))].map((namespace) => {
      const prefixes = entries
        .filter((entry) => entry.namespace === namespace)
        .map(({ id }) => writesKey(namespace, id, ""))
        .sort();
      // "0" is the character after the "/" that ends a prefix.
      const range = { startKey: prefixes[0], endKey: prefixes.at(-1)?.replace(/.$/, "0") };
      return collect(this.documents.list(range));
    });
    return (await Promise.all(scans)).flat();
  }

  async #messages(leafId: string, count: number): Promise<unknown[]> {
    const messages: unknown[] = [];
    for (const stored of await this.#chains.read(leafId, count)) {
      const { id, parentId, sidechain, redacted } = stored;
      if (redacted && stored.parts.length === 0) continue;
      const message = await fromStored(stored, this.#serde);
      this.known?.add({ ...(await identityOf(message, this.#serde)), id, parentId, sidechain, redacted });
      messages.push(message);
    }
    return messages;
  }
}
