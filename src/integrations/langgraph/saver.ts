import type { RunnableConfig } from "@langchain/core/runnables";
import {
  BaseCheckpointSaver,
  type ChannelVersions,
  type Checkpoint,
  type CheckpointListOptions,
  type CheckpointMetadata,
  type CheckpointTuple,
  type DeltaChannelHistory,
  getCheckpointId,
  type PendingWrite,
  type SerializerProtocol,
} from "@langchain/langgraph-checkpoint";
import { ConversationOrder, type Turnstore } from "../../client/index.js";
import { pages } from "../../common/pages.js";
import type { CreateSettings } from "../history.js";
import { sameJson } from "../json.js";
import { appendWithOrphans } from "../orphans.js";
import { Commit } from "./commit.js";
import { guardWrite, isOvertaken } from "./guard.js";
import { type KnownMessages, KnownThreads } from "./known-messages.js";
import { checkpointKey } from "./layout.js";
import { keepLatest } from "./prune.js";
import { collect, configOf, type Entry, ThreadReader } from "./reader.js";
import { References } from "./references.js";

export interface TurnstoreSaverOptions {
  client: Turnstore;
  /** The owner of the threads that this saver creates. Default: `configurable.user_id` of the run. */
  userId?: string;
  /** The other settings of those threads: `ttl`, `tags`… */
  create?: CreateSettings;
  /** The channel whose messages are the conversation's main chain. Default: "messages". */
  messagesKey?: string;
  /** Serializes everything but the messages, which are stored as typed ones. */
  serde?: SerializerProtocol;
}

const namespaceOf = (config: RunnableConfig): string => config.configurable?.checkpoint_ns ?? "";

function required(config: RunnableConfig, name: "thread_id" | "checkpoint_id"): string {
  const value = String(config.configurable?.[name] ?? "");
  if (!value) throw new TypeError(`The config has no ${name}; give one in its configurable`);
  return value;
}

/** A LangGraph checkpointer. A thread is the conversation with its id. */
export class TurnstoreSaver extends BaseCheckpointSaver {
  readonly #options: TurnstoreSaverOptions;
  readonly #threads = new KnownThreads();

  constructor(options: TurnstoreSaverOptions) {
    super(options.serde);
    this.#options = options;
  }

  override async getTuple(config: RunnableConfig): Promise<CheckpointTuple | undefined> {
    if (config.configurable?.thread_id === undefined) return undefined;
    return this.#read(required(config, "thread_id"), namespaceOf(config), getCheckpointId(config));
  }

  override async *list(
    config: RunnableConfig,
    { before, filter = {}, limit = Number.POSITIVE_INFINITY }: CheckpointListOptions = {},
  ): AsyncGenerator<CheckpointTuple> {
    const { thread_id, checkpoint_ns } = config.configurable ?? {};
    const id = getCheckpointId(config);
    const matches = (entry: Entry) =>
      (!id || entry.id === id) &&
      Object.entries(filter).every(([name, value]) => sameJson(Reflect.get(entry.metadata, name), value));
    let wanted = limit;
    async function* matching(reader: ThreadReader) {
      for await (const entry of reader.entries(checkpoint_ns, before && getCheckpointId(before))) {
        if (!matches(entry)) continue;
        yield entry;
        if (--wanted <= 0) return;
      }
    }
    for await (const reader of thread_id === undefined
      ? this.#allThreads()
      : [this.#reader(String(thread_id))]) {
      if (wanted <= 0) return;
      yield* reader.tuples(matching(reader));
    }
  }

  override async put(
    config: RunnableConfig,
    checkpoint: Checkpoint,
    metadata: CheckpointMetadata,
    newVersions: ChannelVersions,
  ): Promise<RunnableConfig> {
    const threadId = required(config, "thread_id");
    const [namespace, parent] = [namespaceOf(config), getCheckpointId(config)];
    // A run begins with these reads, so they are needed only if the thread has left the cache since.
    for (const each of new Set(["", namespace])) {
      if (!this.#threads.of(threadId).namespaces.has(each))
        await this.#read(threadId, each, each === namespace ? parent : "");
    }
    const known = this.#threads.of(threadId);
    const { id, channel_values: values } = checkpoint;
    const entry = { key: checkpointKey(namespace, id), namespace, id, checkpoint, metadata, parent };
    const references = new References(entry, values, newVersions);
    const store = async (guard: bigint, missing: ChannelVersions = {}) => {
      const commit = new Commit(this.serde, known, namespace);
      await commit.addValues(values, { ...missing, ...newVersions }, this.#options.messagesKey ?? "messages");
      await commit.addCheckpoint(checkpoint, metadata, parent);
      commit.documents.push(guardWrite(guard));
      const version = await this.#send(config, known, commit);
      known.documents.wrote(namespace, { guard: version, keys: references.own }, guard);
    };
    await known.inTurn(async () => {
      // Each refusal means that another writer has committed, so the thread as a whole goes forward.
      for (let held = known.documents.guardFor(namespace, references.needed); ; held = undefined) {
        try {
          if (held !== undefined) return await store(held);
          const { guard, missing } = await references.check(this.#reader(threadId));
          return await store(guard, missing);
        } catch (error) {
          if (!isOvertaken(error)) throw error;
        }
      }
    });
    return configOf(threadId, namespace, checkpoint.id);
  }

  override async putWrites(config: RunnableConfig, writes: PendingWrite[], taskId: string, taskPath = "") {
    const known = this.#threads.of(required(config, "thread_id"));
    const commit = new Commit(this.serde, known, namespaceOf(config));
    await commit.addWrites(required(config, "checkpoint_id"), taskId, taskPath, writes);
    if (writes.length > 0) await this.#send(config, known, commit);
  }

  /** Deletes the conversation, with its messages. */
  override async deleteThread(id: string): Promise<void> {
    // LangGraph takes a number as a thread's id too.
    const threadId = String(id);
    await this.#options.client.deleteConversation({ conversationId: threadId, allowMissing: true });
    this.#threads.forget(threadId);
  }

  /** Deletes the past checkpoints of threads, and so their copies of messages. The messages themselves stay. */
  async prune(threadIds: readonly string[]): Promise<void> {
    if (!Array.isArray(threadIds)) throw new TypeError("threadIds must be an array of strings");
    for (const threadId of threadIds) await keepLatest(this.#reader(String(threadId)));
  }

  /** As the base class's, which makes several calls for each ancestor. This reads them in batches. */
  override async getDeltaChannelHistory({
    config,
    channels,
  }: {
    config: RunnableConfig;
    channels: string[];
  }) {
    const histories = new Map(
      channels.map((channel): [string, DeltaChannelHistory] => [channel, { writes: [] }]),
    );
    const unseeded = new Map(histories);
    const reader = this.#reader(required(config, "thread_id"));
    const id = getCheckpointId(config);
    const target = channels.length > 0 && (await reader.find(namespaceOf(config), id));
    // It was pruned after LangGraph had read it.
    if (target === undefined && id) throw reader.lostHistory(channels);
    for await (const { values, writes } of target ? reader.replay(target, channels) : []) {
      const written = await reader.pendingWrites(writes);
      for (const [channel, history] of unseeded) {
        history.writes = written.filter((write) => write[1] === channel).concat(history.writes);
        const seed = values.get(channel);
        if (!seed) continue;
        history.seed = await reader.decode(seed);
        unseeded.delete(channel);
      }
    }
    return Object.fromEntries(histories);
  }

  /** Values are stored by version, so two forks of a thread must not make the same one. */
  override getNextVersion(current: number | undefined): number {
    return super.getNextVersion(current && Math.floor(current)) + Math.random() / 2;
  }

  #reader(threadId: string): ThreadReader {
    return new ThreadReader(this.#options.client, this.serde, threadId);
  }

  async #read(threadId: string, namespace: string, id: string): Promise<CheckpointTuple | undefined> {
    const reader = this.#reader(threadId);
    for (;;) {
      const hadMessages = this.#threads.of(threadId).size > 0;
      const entry = await reader.find(namespace, id);
      // Its checkpoints have been deleted, and perhaps its messages erased, which leaves the uid as it was.
      if (hadMessages && !entry && !namespace && !id) this.#threads.forget(threadId);
      reader.known = this.#threads.of(threadId, reader.uid);
      const [tuple] = await collect(reader.tuples(entry ? [entry] : []));
      // It was pruned between the two reads.
      if (entry && !tuple) continue;
      if (tuple) reader.known.documents.read(namespace, reader.seen);
      reader.known.namespaces.add(namespace);
      return tuple;
    }
  }

  /** Returns the version of the documents that it put. */
  async #send(config: RunnableConfig, known: KnownMessages, commit: Commit): Promise<bigint> {
    const { client, create, userId = create?.userId || config.configurable?.user_id } = this.#options;
    const { messages, documents, headId, places } = commit;
    const { uid, version } = await appendWithOrphans(client, {
      conversationId: required(config, "thread_id"),
      // Spans would point at nothing in a conversation that was deleted and made again.
      expectedUid: known.uid || undefined,
      create: { ...create, userId: String(userId ?? "") },
      messages,
      documents,
      headId,
    });
    known.uid = uid;
    for (const place of places) known.add(place);
    return version;
  }

  async *#allThreads(): AsyncGenerator<ThreadReader, void> {
    const { client } = this.#options;
    const request = { order: ConversationOrder.CREATION, light: true };
    for await (const page of pages((pageToken) => client.listConversations({ ...request, pageToken }))) {
      for (const reader of page.conversations.map(({ id }) => this.#reader(id)))
        if (await reader.isThread()) yield reader;
    }
  }
}
