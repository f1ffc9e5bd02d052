import type { BaseMessage } from "@langchain/core/messages";
import {
  type ChannelVersions,
  type Checkpoint,
  type CheckpointMetadata,
  type PendingWrite,
  type SerializerProtocol,
  WRITES_IDX_MAP,
} from "@langchain/langgraph-checkpoint";
import type { DocumentWriteInit, Message } from "../../client/index.js";
import { uniqueId } from "../../client/rpc.js";
import { asId } from "../ids.js";
import type { Identity, KnownMessages, Place } from "./known-messages.js";
import { checkpointKey, valueKey, writesKey } from "./layout.js";
import { identityOf, isStorable, toStored } from "./messages.js";
import { type CheckpointRecord, type Encoding, LANGUAGE, type WritesRecord } from "./records.js";
import { type Locate, takeSpans } from "./spans.js";

/** The input of a run. Its messages have no ids yet, and are stored when they reach their own channel. */
const START = "__start__";

interface PutOptions {
  ifAbsent?: boolean;
  language?: string;
}

/** Builds one commit to a namespace of a thread. */
export class Commit {
  readonly messages: Message[] = [];
  readonly documents: DocumentWriteInit[] = [];
  /** Where `messages` will be. */
  readonly places: Place[] = [];
  headId: string | undefined;
  readonly #serde: SerializerProtocol;
  readonly #known: KnownMessages;
  readonly #namespace: string;
  /** The fingerprints and ids of `messages`. */
  readonly #added = new Set<string>();

  constructor(serde: SerializerProtocol, known: KnownMessages, namespace: string) {
    this.#serde = serde;
    this.#known = known;
    this.#namespace = namespace;
  }

  async addCheckpoint(whole: Checkpoint, metadata: CheckpointMetadata, parent: string): Promise<void> {
    const { channel_values: _, ...checkpoint } = whole;
    const record: CheckpointRecord = { checkpoint, metadata, parent };
    await this.#put(checkpointKey(this.#namespace, checkpoint.id), record, async () => [], {
      language: LANGUAGE,
    });
  }

  /** Adds the values that have changed. The messages of the root graph's `mainChannel` form the main chain. */
  async addValues(values: Record<string, unknown>, versions: ChannelVersions, mainChannel: string) {
    for (const [channel, version] of Object.entries(versions)) {
      if (!Object.hasOwn(values, channel)) continue;
      const value = values[channel];
      const isMain = !this.#namespace && channel === mainChannel;
      const locate: Locate = (list) =>
        list === value && channel !== START ? this.#store(list, isMain) : this.#locate(list);
      await this.#put(valueKey(this.#namespace, channel, version), value, locate);
    }
  }

  /** A task's ordinary writes are kept from its first attempt. Errors, interrupts and resumes are replaced. */
  async addWrites(checkpointId: string, taskId: string, path: string, all: readonly PendingWrite[]) {
    const put = (suffix: number, writes: WritesRecord["writes"]) => {
      const key = writesKey(this.#namespace, checkpointId, taskId, suffix);
      const record: WritesRecord = { path, writes };
      return this.#put(key, record, (list) => this.#locate(list), { ifAbsent: suffix > 0 });
    };
    const ordinary: WritesRecord["writes"] = [];
    for (const [position, [channel, value]] of all.entries()) {
      const special = Object.hasOwn(WRITES_IDX_MAP, channel) && WRITES_IDX_MAP[channel];
      if (special) await put(special, [[special, channel, value]]);
      else ordinary.push([position, channel, value]);
    }
    if (ordinary.length > 0) await put(ordinary.length, ordinary);
  }

  async #put(key: string, whole: unknown, locate: Locate, { ifAbsent, language }: PutOptions = {}) {
    const [rest, spans] = await takeSpans(whole, locate);
    const [type, value] = await this.#serde.dumpsTyped(spans.length > 0 ? [rest, spans] : whole);
    const encoding: Encoding = { type, language, spans: spans.length > 0 || undefined };
    this.documents.push({ put: { key, value, metadataJson: JSON.stringify(encoding), ifAbsent } });
  }

  #identify(list: readonly unknown[]): Promise<(Identity | undefined)[]> {
    return Promise.all(list.map((item) => (isStorable(item) ? identityOf(item, this.#serde) : undefined)));
  }

  async #locate(list: readonly unknown[]): Promise<(Place | undefined)[]> {
    return list.some(isStorable) ? this.#known.locate(await this.#identify(list)) : [];
  }

  /**
   * Stores a list's new messages. In the main channel, what follows the last message of the main chain
   * continues that chain. The others (edits, summaries, a subgraph's messages) are sidechains.
   */
  async #store(list: readonly unknown[], isMain: boolean): Promise<(Place | undefined)[]> {
    if (list.length > 0 && !list.some(isStorable)) return [];
    const identities = await this.#identify(list);
    const places = this.#known.locate(identities);
    const tail = isMain ? places.findLastIndex((place) => place?.sidechain === false) + 1 : list.length;
    let previousId = "";
    let headId = "";
    for (const [index, identity] of identities.entries()) {
      if (!identity) continue;
      const sidechain = index < tail;
      let place = sidechain ? places[index] : undefined;
      if (!place) {
        place = { ...identity, id: uniqueId(), parentId: sidechain ? previousId : headId, sidechain };
        await this.#addMessage(list[index] as BaseMessage, place);
      }
      places[index] = place;
      previousId = place.id;
      if (!place.sidechain) headId = place.id;
    }
    if (isMain) this.headId = headId;
    return places;
  }

  async #addMessage(message: BaseMessage, place: Place): Promise<void> {
    const { id, parentId, sidechain } = place;
    const stored = await toStored(message, this.#serde);
    const name = place.messageId || place.fingerprint;
    const counted = this.#known.hasVersionOf(place) || this.#added.has(name);
    this.#added.add(name);
    this.places.push(place);
    this.messages.push({
      ...stored,
      id,
      parentId,
      sidechain,
      newRoot: !parentId && !sidechain,
      agentId: agentOf(this.#namespace),
      usage: counted ? undefined : stored.usage,
    });
  }
}

/** The node that a subgraph runs as. A namespace is `node:task` for each level, joined by "|". */
function agentOf(namespace: string): string {
  const node = namespace.split("|").findLast((level) => !/^\d+$/.test(level)) ?? "";
  return asId(node.replace(/:.*/s, ""));
}
